//! `docs/operations.md` lists the operations that `src/library/` has, and no others.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

const PAGE: &str = include_str!("../docs/operations.md");

/// The macros whose lines, such as `exp = Exp;`, each declare a method.
const DECLARING: [&str; 3] = ["primitives! {", "binary_ops! {", "in_place! {"];

fn listed(section: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for row in section.lines().filter(|line| line.starts_with('|')) {
        for pair in row.split('`').skip(1).collect::<Vec<_>>().chunks(2) {
            assert!(names.insert(pair[0].to_owned()), "{} is listed twice", pair[0]);
            names.extend(pair[1].starts_with('†').then(|| format!("{}_with", pair[0])));
        }
    }
    names
}

/// The public methods of `Tensor` that are declared under `path`.
fn declared(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| declared(&entry.unwrap().path()))
            .collect();
    }
    let (source, mut names) = (fs::read_to_string(path).unwrap(), BTreeSet::new());
    let mut block = "";
    for line in source.lines() {
        let Some(item) = line.strip_prefix("    ") else {
            block = if line.is_empty() { block } else { line };
            continue;
        };
        let name = match block {
            _ if item.starts_with("//") => None,
            "impl Tensor {" => {
                item.strip_prefix("pub fn ").and_then(|rest| rest.split(['(', '<']).next())
            }
            _ if DECLARING.iter().any(|own| block.starts_with(own)) => {
                item.split_once(" = ").map(|own| own.0)
            }
            _ => None,
        };
        names.extend(name.map(|name| name.trim_start_matches("r#").to_owned()));
    }
    names
}

#[test]
fn the_manual_lists_each_operation_and_none_that_it_calls_absent_exists() {
    let (present, absent) = PAGE.split_once("## Absent").unwrap();
    let declared = declared(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/library"));
    let (present, absent) = (listed(present), listed(absent));
    let differing: Vec<_> = present.symmetric_difference(&declared).collect();
    assert!(differing.is_empty(), "only one of the page and the source has {differing:?}");
    assert_eq!(absent.intersection(&declared).next(), None);
}
