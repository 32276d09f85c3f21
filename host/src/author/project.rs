//! Makes a plugin's project from the kit, or opens one that exists.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use include_dir::{Dir, DirEntry, include_dir};

/// A project in each language, with its SDK and the contract. A file that ends in `.in` is a
/// template.
static KIT: Dir = include_dir!("$CARGO_MANIFEST_DIR/kit");

#[derive(Clone, Copy, ValueEnum)]
pub enum Language {
    Rust,
    #[value(alias = "py")]
    Python,
    #[value(alias = "javascript")]
    Js,
}

impl Language {
    fn kit_folder(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::Python => "python",
            Self::Js => "js",
        }
    }

    /// A project that has this file is in this language.
    fn marker_file(self) -> &'static str {
        match self {
            Self::Rust => "Cargo.toml",
            Self::Python => "plugin.py",
            Self::Js => "component.js",
        }
    }

    pub fn test_command(self) -> &'static str {
        match self {
            Self::Rust => "cargo test",
            Self::Python => "python3 -m unittest",
            Self::Js => "npm install && npm test",
        }
    }
}

/// Its folder's name is the plugin's.
#[derive(Clone)]
pub struct Project {
    pub name: String,
    pub folder: PathBuf,
    pub(super) language: Language,
}

impl Project {
    pub fn create(folder: &Path, language: Language) -> Result<Self> {
        let absolute = std::path::absolute(folder)?;
        let name = name_of(&absolute)?;
        ensure!(
            name.starts_with(|c: char| c.is_ascii_alphabetic())
                && name
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '_')),
            "{name:?} cannot name a project: begin with a letter, and use letters, digits, - and _"
        );
        ensure!(
            !folder.exists()
                || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none()),
            "{} already exists",
            folder.display()
        );
        let project = Self {
            name,
            folder: folder.to_owned(),
            language,
        };
        let kit = language.kit_folder();
        let written = project.write(KIT.get_dir(kit).context("the binary has no kit")?, kit);
        written.with_context(|| format!("cannot write {}", folder.display()))?;
        Ok(project)
    }

    fn write(&self, dir: &Dir, kit: &str) -> Result<()> {
        fs::create_dir_all(self.folder.join(dir.path().strip_prefix(kit)?))?;
        for entry in dir
            .entries()
            .iter()
            .filter(|entry| !entry.path().ends_with("__pycache__"))
        {
            let path = self.folder.join(entry.path().strip_prefix(kit)?);
            match entry {
                DirEntry::Dir(inner) => self.write(inner, kit)?,
                DirEntry::File(file)
                    if path.extension().is_some_and(|extension| extension == "in") =>
                {
                    let text = str::from_utf8(file.contents())?
                        .replace("{{name}}", &self.name)
                        .replace("{{version}}", env!("CARGO_PKG_VERSION"));
                    fs::write(path.with_extension(""), text)?;
                }
                DirEntry::File(file) => fs::write(path, file.contents())?,
            }
        }
        Ok(())
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let folder = fs::canonicalize(folder)
            .with_context(|| format!("cannot open {}", folder.display()))?;
        let is_marked = |language: &&Language| folder.join(language.marker_file()).exists();
        let language = *Language::value_variants().iter().find(is_marked).with_context(|| {
            format!(
                "{} has no Cargo.toml, plugin.py or component.js: name a plugin's folder, or make one with `andon new`",
                folder.display()
            )
        })?;
        Ok(Self {
            name: name_of(&folder)?,
            folder,
            language,
        })
    }
}

fn name_of(folder: &Path) -> Result<String> {
    let name = folder.file_name().and_then(|name| name.to_str());
    Ok(name
        .with_context(|| format!("{} has no name for a plugin to take", folder.display()))?
        .to_owned())
}
