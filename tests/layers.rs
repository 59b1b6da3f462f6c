//! Imports in `src/` go one way, as `docs/architecture.md` says.

use std::fs;
use std::path::{Path, PathBuf};

const BELOW_BACKEND: &[&str] = &[
    "runtime",
    "lower::loops",
    "lower::math",
    "lower::plan",
    "lower::thresholds",
    "lower::target",
];

/// Each entry of `src/`, and what it may import besides itself and `error`.
const LAYERS: &[(&str, &[&str])] = &[
    ("error", &[]),
    ("runtime", &[]),
    ("lower", &["runtime"]),
    ("backend", BELOW_BACKEND),
    ("program", &["runtime", "lower", "backend"]),
    ("tensor", &["runtime", "program"]),
    ("transforms", &["runtime", "program", "tensor"]),
    ("library", &["runtime", "tensor", "transforms"]),
    ("interop", &["runtime", "program", "tensor", "transforms", "library"]),
    ("testing", &["runtime", "lower::thresholds", "program", "tensor", "transforms", "library"]),
    ("cli", &["runtime", "lower", "backend", "program", "tensor", "library", "interop", "testing"]),
];

/// Cargo keeps these from importing any layer.
const CRATES: [&str; 2] = ["derive", "kernels"];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn files_under(path: &Path) -> Vec<PathBuf> {
    if path.is_file() {
        return vec![path.into()];
    }
    fs::read_dir(path).unwrap().flat_map(|entry| files_under(&entry.unwrap().path())).collect()
}

/// The code of a file, without its comments and its unit tests.
fn code_of(file: &Path) -> String {
    let text = fs::read_to_string(file).unwrap();
    let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
    code.lines().map(|line| line.split("//").next().unwrap()).collect::<Vec<_>>().join("\n")
}

/// The paths of the `use` tree that `text` begins with, and what follows it.
fn paths_at(text: &str) -> (Vec<String>, &str) {
    let text = text.trim_start();
    let end = text.find(|c: char| !c.is_alphanumeric() && !"_:".contains(c)).unwrap_or(text.len());
    let (stem, rest) = text.split_at(end);
    let Some(mut rest) = rest.strip_prefix('{') else { return (vec![stem.into()], rest) };
    let mut paths = Vec::new();
    loop {
        let (inner, after) = paths_at(rest);
        paths.extend(
            inner.iter().filter(|path| !path.is_empty()).map(|path| format!("{stem}{path}")),
        );
        let (separator, next) = after[after.find([',', '}']).unwrap()..].split_at(1);
        if separator == "}" {
            return (paths, next);
        }
        rest = next;
    }
}

fn paths_after(prefix: &str, code: &str) -> Vec<String> {
    code.match_indices(prefix).flat_map(|(at, _)| paths_at(&code[at + prefix.len()..]).0).collect()
}

/// What `code`, in a module `depth` below the root, names from the root. `exports` are the root's.
fn imports(code: &str, depth: usize, exports: &[String]) -> Vec<String> {
    let defined_at = |path: String| {
        let name = format!("::{}", path.split("::").next().unwrap());
        let is_it = |export: &&String| export.trim_end_matches("::self").ends_with(&name);
        exports.iter().find(is_it).cloned().unwrap_or(path)
    };
    let prefixes = ["crate::", "cranegrad::", &"super::".repeat(depth)];
    let paths = prefixes.into_iter().flat_map(|prefix| paths_after(prefix, code));
    paths.map(defined_at).collect()
}

fn is_within(path: &str, module: &str) -> bool {
    path == module || path.starts_with(&format!("{module}::"))
}

fn is_allowed(path: &str, layer: &str, below: &[&str]) -> bool {
    let is_in_a_layer = LAYERS.iter().any(|(other, _)| is_within(path, other));
    !is_in_a_layer || [layer, "error"].iter().chain(below).any(|module| is_within(path, module))
}

#[test]
fn each_layer_imports_only_from_those_below() {
    let exports = paths_after("pub use ", &code_of(&source().join("lib.rs")));
    let mut faults = Vec::new();
    for entry in fs::read_dir(source()).unwrap() {
        let path = entry.unwrap().path();
        let name = path.file_stem().unwrap().to_str().unwrap();
        if name == "lib" || CRATES.contains(&name) {
            continue;
        }
        let (layer, below) = LAYERS.iter().find(|layer| layer.0 == name).expect("a known layer");
        for file in files_under(&path).iter().filter(|file| !file.ends_with("cli/main.rs")) {
            let relative = file.strip_prefix(source()).unwrap();
            let depth = relative.iter().count() - usize::from(file.ends_with("mod.rs"));
            for import in imports(&code_of(file), depth, &exports) {
                if !is_allowed(&import, layer, below) {
                    faults.push(format!("{} imports {import}", relative.display()));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn an_upward_import_is_seen_however_it_is_written() {
    let exports = ["tensor::Tensor".to_string()];
    for code in [
        "use crate::tensor::trace;",
        "use crate::{runtime::{lock, memory}, tensor::trace as tracing};",
        "use super::super::tensor::Tensor;",
        "fn f(x: &crate::Tensor) {}",
        "use crate::lower::{fusion::fuse, plan::Plan};",
    ] {
        let found = imports(code, 2, &exports);
        let faults = found.iter().filter(|path| !is_allowed(path, "backend", BELOW_BACKEND));
        assert_eq!(faults.count(), 1, "{code}: {found:?}");
    }
}
