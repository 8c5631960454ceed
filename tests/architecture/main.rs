//! Checks the shape of the source, which the compiler does not care about.
//!
//! - Every module is in the table of docs/design.md, and names only modules that come before it.
//! - Within the modules in [`ACYCLIC`], files do not import each other in a circle.
//!
//! The checks read paths such as `crate::a::B`, in imports and in code, and follow re-exports to
//! the file that defines the item. They skip `#[cfg(test)]` code. They know no types, so a method
//! call on a value is not an import.

mod imports;
mod self_tests;
mod syntax;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use self::imports::{Crate, Sources};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The two crate roots, and code that exists only for tests.
const UNORDERED: [&str; 4] = ["lib", "main", "fuzz", "pinned"];

/// The modules whose files must not import each other in a circle.
const ACYCLIC: &[&str] = &[
    "protocol", "quic", "version", "ring", "config", "storage", "cluster", "replica", "repair",
    "types", "api", "node", "cli",
];

#[test]
fn the_design_lists_every_module() {
    assert_none(table_mismatches(&read_sources(), &read_order()));
}

#[test]
fn modules_import_only_earlier_ones() {
    assert_none(Crate::parse(&read_sources()).forward_imports(&read_order()));
}

#[test]
fn files_do_not_import_each_other_in_a_circle() {
    let parsed = Crate::parse(&read_sources());
    let circles = ACYCLIC.iter().flat_map(|module| parsed.circles(module));
    assert_none(circles.collect());
}

#[track_caller]
fn assert_none(faults: Vec<String>) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}

fn read_sources() -> Sources {
    let mut sources = Sources::new();
    let mut directories = vec![String::new()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(Path::new(ROOT).join("src").join(&directory)).unwrap() {
            let entry = entry.unwrap();
            let path = format!("{directory}{}", entry.file_name().to_string_lossy());
            // The C library is a package of its own, which sees only the public API.
            if entry.path().join("Cargo.toml").exists() {
                continue;
            }
            if entry.path().is_dir() {
                directories.push(path + "/");
            } else if path.ends_with(".rs") {
                sources.insert(path, fs::read_to_string(entry.path()).unwrap());
            }
        }
    }
    sources
}

fn read_order() -> Vec<String> {
    parse_order(&fs::read_to_string(Path::new(ROOT).join("docs/design.md")).unwrap())
}

/// The backquoted names in the first column of the table that is headed "Module".
fn parse_order(design: &str) -> Vec<String> {
    design
        .lines()
        .skip_while(|line| !line.starts_with("| Module |"))
        .take_while(|line| line.starts_with('|'))
        .filter_map(|row| row.split('|').nth(1))
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .map(String::from)
        .collect()
}

/// The modules that are in src/ and not in the table, or the other way round.
fn table_mismatches(sources: &Sources, order: &[String]) -> Vec<String> {
    let listed: BTreeSet<&str> = order.iter().map(String::as_str).collect();
    let present: BTreeSet<&str> = sources
        .keys()
        .filter_map(|path| path.split(['/', '.']).next())
        .filter(|module| !UNORDERED.contains(module))
        .collect();

    let unlisted = present
        .difference(&listed)
        .map(|module| format!("`{module}` is missing from the table in docs/design.md"));
    let absent = listed
        .difference(&present)
        .map(|module| format!("`{module}` is in docs/design.md, but not in src/"));
    unlisted.chain(absent).collect()
}
