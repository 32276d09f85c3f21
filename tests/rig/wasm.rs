//! Plugin files: those that were built, and others made from them.

use std::fs;

use crate::provided;

const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";

pub fn built(name: &str) -> Vec<u8> {
    fs::read(provided("ANDON_TEST_PLUGINS").join(format!("{name}.wasm"))).unwrap()
}

/// The same code under another hash.
pub fn edition(name: &str, number: u64) -> Vec<u8> {
    [
        built(name),
        section(0, &sized(number.to_string().as_bytes())),
    ]
    .concat()
}

/// The plugin as if it had been built for another version of the contract.
pub fn for_contract(name: &str, version: &str) -> Vec<u8> {
    let mut wasm = component(name);
    for at in 0..wasm.len() {
        if wasm[at..].starts_with(b"@0.1.0") {
            wasm[at + 1..][..5].copy_from_slice(version.as_bytes());
        }
    }
    wasm
}

/// The plugin as a ready-made component.
pub fn component(name: &str) -> Vec<u8> {
    wit_component::ComponentEncoder::default()
        .module(&built(name))
        .unwrap()
        .encode()
        .unwrap()
}

/// An 18 MB component with seconds' worth of extra code to compile.
pub fn huge(name: &str) -> Vec<u8> {
    const FUNCTIONS: usize = 1500;
    // x = x * x + 7, over and over.
    let step = [0x20, 0, 0x20, 0, 0x6C, 0x41, 7, 0x6A, 0x21, 0];
    let body = sized(&[&[0][..], &step.repeat(100), &[0x20, 0, 0x0B]].concat());
    let module = [
        CORE_MODULE.to_vec(),
        section(1, &[1, 0x60, 1, 0x7F, 1, 0x7F]),
        section(3, &sized(&[0; FUNCTIONS])),
        section(10, &[leb128(FUNCTIONS), body.repeat(FUNCTIONS)].concat()),
    ];
    [
        component(name),
        section(1, &module.concat()),
        section(0, &[sized(b"padding"), vec![7; 16_400_000]].concat()),
    ]
    .concat()
}

/// A core module that does nothing but import one function.
pub fn importing(module: &str, function: &str) -> Vec<u8> {
    let import = [
        vec![1],
        sized(module.as_bytes()),
        sized(function.as_bytes()),
        vec![0, 0],
    ]
    .concat();
    [
        CORE_MODULE.to_vec(),
        section(1, &[1, 0x60, 0, 0]),
        section(2, &import),
    ]
    .concat()
}

fn section(id: u8, contents: &[u8]) -> Vec<u8> {
    [vec![id], sized(contents)].concat()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&leb128(bytes.len()), bytes].concat()
}

fn leb128(number: usize) -> Vec<u8> {
    if number < 0x80 {
        vec![number as u8]
    } else {
        [vec![number as u8 | 0x80], leb128(number >> 7)].concat()
    }
}
