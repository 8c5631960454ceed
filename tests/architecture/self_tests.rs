//! Each check fails on a small crate that breaks its rule.

use crate::imports::{Crate, Sources};
use crate::{parse_order, table_mismatches};

fn sources(files: &[(&str, &str)]) -> Sources {
    let owned = |(path, text): &(&str, &str)| (path.to_string(), text.to_string());
    files.iter().map(owned).collect()
}

fn order() -> Vec<String> {
    parse_order("| Module | Job |\n|---|---|\n| `low`, `high` | Not `this` |\n\n| `nor` |")
}

/// The faults of a crate in which `low` has this code.
fn forward_imports(low: &str) -> Vec<String> {
    let lib = "mod low; mod high; pub use high::Node; pub use low::Error;
                   pub mod internal { pub use crate::high::*; }";
    let high = "pub struct Node; pub use crate::low::Error;";
    let files = [("lib.rs", lib), ("low.rs", low), ("high/mod.rs", high)];
    Crate::parse(&sources(&files)).forward_imports(&order())
}

/// The circles of a module with two files, whose mod.rs re-exports `A` and `B` from them.
fn circles(parent: &str, a: &str, b: &str) -> Vec<String> {
    let parent = format!("mod a; mod b; pub use a::A; pub(crate) use self::b::*; {parent}");
    let files = [
        ("lib.rs", "mod m;"),
        ("m/mod.rs", &parent),
        ("m/a.rs", &format!("pub struct A; {a}")),
        ("m/b.rs", &format!("pub struct B; {b}")),
    ];
    Crate::parse(&sources(&files)).circles("m")
}

#[test]
fn a_table_that_differs_from_the_source_is_noticed() {
    assert_eq!(order(), ["low", "high"]);
    let files = ["lib.rs", "fuzz/mod.rs", "low.rs", "new/mod.rs"].map(|path| (path, ""));
    assert_eq!(
        table_mismatches(&sources(&files), &order()),
        [
            "`new` is missing from the table in docs/design.md",
            "`high` is in docs/design.md, but not in src/"
        ]
    );
}

#[test]
fn a_forward_import_is_noticed_in_every_spelling() {
    for code in [
        "use crate::high::Node;",
        "use crate::high;",
        "pub use crate::high::*;",
        "use crate::Node;",
        "use crate::internal::Node;",
        "use crate::high::Error;",
        "use super::high::Node as Other;",
        "use crate::{Error, high::{self},};",
        "use {std::fmt, crate::{low::{Error}, Node}};",
        "fn f<'a>(_: &'a u8) { let _ = ('\"', '\\'', crate::high::Node::new()); }",
        "fn f() { let _ = Node { ..crate::Node::new() }; }",
        "mod inner { use super::super::Node; }",
        "#[cfg(test)] mod tests { } use crate::Node;",
    ] {
        assert_eq!(forward_imports(code).len(), 1, "{code}");
    }
}

#[test]
fn tests_comments_and_other_crates_are_no_imports() {
    for code in [
        "pub struct Error; fn f(_: crate::Error) {}",
        "use high::Node;",
        "// crate::Node\n/* crate::Node */",
        r##"const A: [&str; 2] = ["\" crate::Node", r#"" crate::Node"#];"##,
        "#[cfg(test)] use crate::Node;",
        "#[cfg(test)] mod tests;",
        "#[cfg(test)] mod tests { fn f() {} use crate::Node; }",
    ] {
        assert_eq!(forward_imports(code), [""; 0], "{code}");
    }
}

#[test]
fn a_circle_is_noticed_through_re_exports() {
    assert_eq!(
        circles("", "use super::B;", "fn f(_: crate::m::A) {}"),
        ["m/a.rs -> m/b.rs (B) -> m/a.rs (A)"]
    );
    assert_eq!(
        circles("", "use super::b; type T = b::B;", "use super::a::*;").len(),
        1
    );
}

#[test]
fn a_circle_through_the_parent_is_noticed() {
    assert_eq!(
        circles("struct Shared(A);", "use super::B;", "use super::Shared;"),
        ["m/a.rs -> m/b.rs (B) -> m/mod.rs (Shared) -> m/a.rs (A)"]
    );
}

#[test]
fn a_re_export_alone_closes_no_circle() {
    let found = circles(
        "struct Shared;",
        "use super::{B, Shared};",
        "use super::Shared;",
    );
    assert_eq!(found, [""; 0]);
}
