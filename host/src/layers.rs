//! Tests of the source text, which keep the imports pointing one way.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
};

/// Each top-level module, with those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

fn in_host(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The code of a file, or of all the files in a folder, without its comment lines.
fn code_of(path: &Path) -> String {
    if path.is_dir() {
        let entries = fs::read_dir(path).unwrap();
        return entries
            .map(|entry| code_of(&entry.unwrap().path()))
            .collect();
    }
    if path.extension().is_none_or(|extension| extension != "rs") {
        return String::new();
    }
    let text = fs::read_to_string(path).unwrap();
    text.split_inclusive('\n')
        .filter(|line| !line.trim_start().starts_with("//"))
        .collect()
}

fn first_word(text: &str) -> String {
    text.trim_start()
        .chars()
        .take_while(|&c| c.is_alphanumeric() || c == '_')
        .collect()
}

/// The first segment of each path from the crate's root, such as `a` and `c` in `crate::{a::b, c}`.
fn imported_by(code: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for path in code.split("crate::").skip(1) {
        if !path.starts_with('{') {
            names.insert(first_word(path));
            continue;
        }
        let mut depth = 0;
        for (index, character) in path.char_indices() {
            match character {
                '{' => depth += 1,
                '}' => depth -= 1,
                ',' => {}
                _ => continue,
            }
            if depth == 0 {
                break;
            }
            if depth == 1 && character != '}' {
                names.insert(first_word(&path[index + 1..]));
            }
        }
    }
    names.remove("");
    names
}

fn imports_in(source_folder: &Path) -> Imports {
    let mut imports = Imports::new();
    for entry in fs::read_dir(source_folder).unwrap() {
        let path = entry.unwrap().path();
        let module = path.file_stem().unwrap().to_string_lossy().into_owned();
        let mut imported = imported_by(&code_of(&path));
        imported.remove(&module);
        imports.entry(module).or_default().extend(imported);
    }
    imports
}

/// Takes away each module that imports none of the others, for as long as there is one. What is
/// left is in a cycle, or imports one.
fn cycles(mut imports: Imports) -> Imports {
    loop {
        let remaining: BTreeSet<String> = imports.keys().cloned().collect();
        imports.retain(|_, imported| !imported.is_disjoint(&remaining));
        if imports.len() == remaining.len() {
            return imports;
        }
    }
}

#[test]
fn a_cycle_is_found_in_either_form_of_import() {
    let imports = Imports::from([
        ("a".to_owned(), imported_by("use crate::{c::{x, y}, b::z};")),
        ("b".to_owned(), imported_by("crate::a::run()")),
        ("c".to_owned(), imported_by("use std::fs;")),
    ]);
    assert_eq!(
        imports["a"],
        BTreeSet::from(["b".to_owned(), "c".to_owned()])
    );
    assert_eq!(Vec::from_iter(cycles(imports).into_keys()), ["a", "b"]);
}

#[test]
fn the_programs_modules_form_no_cycle() {
    assert_eq!(cycles(imports_in(&in_host("src"))), Imports::new());
}

#[test]
fn the_engines_modules_form_no_cycle() {
    assert_eq!(
        cycles(imports_in(&in_host("crates/engine/src"))),
        Imports::new()
    );
}

#[test]
fn the_engine_depends_on_no_driver_sandbox_or_http_library() {
    const FORBIDDEN: [&str; 14] = [
        "amqp",
        "andon-sandbox",
        "andon-store",
        "axum",
        "http",
        "hyper",
        "lapin",
        "lettre",
        "postgres",
        "redis",
        "reqwest",
        "sql",
        "ureq",
        "wasmtime",
    ];
    let manifest = fs::read_to_string(in_host("crates/engine/Cargo.toml")).unwrap();
    let manifest: toml::Table = manifest.parse().unwrap();
    for dependency in manifest["dependencies"].as_table().unwrap().keys() {
        let is_forbidden = FORBIDDEN.iter().any(|word| dependency.contains(word));
        assert!(
            !is_forbidden,
            "the engine does no I/O, so it must not depend on {dependency}"
        );
    }
}
