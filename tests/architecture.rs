//! Checks the shape of the source, which the compiler does not care about.
//!
//! - Every module is in the table of docs/design.md, and names only modules that come before it.
//! - Within the modules in [`ACYCLIC`], files do not import each other in a circle.
//!
//! The checks read paths such as `crate::a::B`, in imports and in code, and follow re-exports to
//! the file that defines the item. They skip `#[cfg(test)]` code. They know no types, so a method
//! call on a value is not an import.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fs;
use std::path::Path;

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

/// The text of each Rust file, by its path under src/.
type Sources = BTreeMap<String, String>;

fn read_sources() -> Sources {
    let mut sources = Sources::new();
    let mut directories = vec![String::new()];
    while let Some(directory) = directories.pop() {
        for entry in fs::read_dir(Path::new(ROOT).join("src").join(&directory)).unwrap() {
            let entry = entry.unwrap();
            let path = format!("{directory}{}", entry.file_name().to_string_lossy());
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

/// The segments of a path: `crate::a::B` is `["crate", "a", "B"]`. A glob ends in `"*"`.
type RustPath = Vec<String>;

/// The modules of a library, by their paths from its root.
#[derive(Default)]
struct Crate(BTreeMap<RustPath, Module>);

/// What a file, or an inline `mod`, declares and mentions.
#[derive(Default)]
struct Module {
    file: String,
    defined: BTreeSet<String>,
    /// What each `use` brings into scope, by the name that it has here.
    imports: BTreeMap<String, RustPath>,
    /// The modules from which it imports `*`.
    globs: Vec<RustPath>,
    /// The paths in its code and in its private imports.
    used: BTreeSet<RustPath>,
    /// The paths in its `pub use` lines. To pass an item on is not to depend on it.
    re_exported: BTreeSet<RustPath>,
}

/// What a path names.
enum Target {
    Module(RustPath),
    /// An item that this module defines.
    ItemOf(RustPath),
}

impl Crate {
    fn parse(sources: &Sources) -> Self {
        let mut parsed = Self::default();
        parsed.add_module(sources, &[], "lib.rs", &tokenize(&sources["lib.rs"]));
        parsed
    }

    /// Every path that names a module, or an item of one, that is later in `order` than its own.
    fn forward_imports(&self, order: &[String]) -> Vec<String> {
        let rank = |module: &RustPath| order.iter().position(|name| Some(name) == module.first());
        let mut faults = Vec::new();
        for (at, module) in &self.0 {
            let Some(own_rank) = rank(at) else { continue };
            for path in module.used.union(&module.re_exported) {
                let mut visited = Vec::new();
                self.resolve(at, path, &mut visited);
                let latest = visited.iter().filter_map(rank).max();
                // A single name was reported already, at its import.
                if let Some(later) = latest.filter(|&rank| rank > own_rank && path.len() > 1) {
                    faults.push(format!(
                        "{}: `{}` names the later module `{}`",
                        module.file,
                        path.join("::"),
                        order[later]
                    ));
                }
            }
        }
        faults
    }

    /// The shortest circle through each file of a top-level module, each circle once.
    fn circles(&self, top: &str) -> Vec<String> {
        let graph = self.file_graph(top);
        let mut circles = BTreeMap::new();
        for &start in graph.keys() {
            if let Some(circle) = shortest_circle(&graph, start) {
                let files = BTreeSet::from_iter(circle.clone());
                circles.entry(files).or_insert(circle);
            }
        }

        let describe = |circle: Vec<&str>| {
            let steps = circle.windows(2).map(|pair| {
                let item = graph[pair[0]][pair[1]];
                format!(" -> {} ({item})", pair[1])
            });
            circle[0].to_owned() + &steps.collect::<String>()
        };
        circles.into_values().map(describe).collect()
    }

    fn file_graph(&self, top: &str) -> FileGraph<'_> {
        let is_inside = |module: &RustPath| module.first().is_some_and(|name| name == top);
        let mut graph = FileGraph::new();
        for (at, module) in self.0.iter().filter(|(at, _)| is_inside(at)) {
            let edges = graph.entry(&module.file).or_default();
            for path in &module.used {
                if let Some(Target::ItemOf(owner)) = self.resolve(at, path, &mut Vec::new())
                    && is_inside(&owner)
                    && self.0[&owner].file != module.file
                {
                    edges.insert(&self.0[&owner].file, path.last().unwrap());
                }
            }
        }
        graph
    }

    /// Follows a path as written in module `at`, and adds each step on the way to `visited`.
    /// `None` for a name from another crate or a local one.
    fn resolve(
        &self,
        at: &[String],
        path: &[String],
        visited: &mut Vec<RustPath>,
    ) -> Option<Target> {
        let mut current = at.to_vec();
        for (index, name) in path.iter().enumerate() {
            match name.as_str() {
                "crate" => current.clear(),
                "super" => _ = current.pop(),
                "self" => {}
                "*" => return Some(Target::ItemOf(current)),
                _ => {
                    let is_last = index + 1 == path.len();
                    match self.look_up(&current, name, is_last, visited) {
                        Some(Target::Module(module)) => current = module,
                        other => return other,
                    }
                }
            }
            visited.push(current.clone());
        }
        Some(Target::Module(current))
    }

    /// What one name means in module `at`.
    fn look_up(
        &self,
        at: &[String],
        name: &str,
        may_be_item: bool,
        visited: &mut Vec<RustPath>,
    ) -> Option<Target> {
        let module = &self.0[at];
        let is_defined = module.defined.contains(name);
        let import = module.imports.get(name);

        // A function may share its name with a module. Only the module can have more path after it.
        let full_path = [at, &[name.to_owned()]].concat();
        if self.0.contains_key(&full_path) && !(may_be_item && (is_defined || import.is_some())) {
            return Some(Target::Module(full_path));
        }
        if is_defined {
            return Some(Target::ItemOf(at.to_vec()));
        }

        // Globs can lead round in a circle, and `use log::log` leads to itself.
        if visited.contains(&full_path) {
            return None;
        }
        visited.push(full_path);

        if let Some(path) = import {
            return self.resolve(at, path, visited);
        }
        for glob in &module.globs {
            let mut detour = visited.clone();
            if let Some(Target::Module(source)) = self.resolve(at, glob, &mut detour)
                && let Some(target) = self.look_up(&source, name, may_be_item, &mut detour)
            {
                *visited = detour;
                return Some(target);
            }
        }
        None
    }

    /// Reads the tokens of one module, and the files of those that it declares.
    fn add_module(&mut self, sources: &Sources, at: &[String], file: &str, tokens: &[&str]) {
        let mut module = Module {
            file: file.to_owned(),
            ..Module::default()
        };
        let mut depth = 0;
        let mut is_public = false;
        let mut rest = tokens;
        while !rest.is_empty() {
            let follows_pub = std::mem::take(&mut is_public);
            rest = match rest {
                ["#", "[", "cfg", "(", "test", ")", "]", item @ ..] => skip_item(item),
                ["pub", after @ ..] => {
                    is_public = true;
                    match after {
                        ["(", "crate" | "super" | "in", ..] => &after[group_length(after)..],
                        _ => after,
                    }
                }
                ["mod", name, ";", after @ ..] => {
                    self.add_file(sources, &[at, &[name.to_string()]].concat());
                    after
                }
                ["mod", name, body @ ..] => {
                    let (body, after) = body.split_at(group_length(body));
                    let child = [at, &[name.to_string()]].concat();
                    self.add_module(sources, &child, file, &body[1..body.len() - 1]);
                    after
                }
                ["use", first, ..] if *first != "<" => {
                    let mut imports = Vec::new();
                    let after = parse_use_tree(&rest[1..], Vec::new(), &mut imports);
                    for import in imports {
                        let paths = if follows_pub {
                            &mut module.re_exported
                        } else {
                            &mut module.used
                        };
                        paths.insert(import.path.clone());
                        module.bring_into_scope(import);
                    }
                    after
                }
                [
                    "const" | "enum" | "fn" | "static" | "struct" | "trait" | "type",
                    name,
                    after @ ..,
                ] if is_name(name) && *name != "fn" => {
                    if depth == 0 {
                        module.defined.insert(name.to_string());
                    }
                    after
                }
                // A field or a method, unless the dot is part of `..`.
                [".", ".", after @ ..] => after,
                ["." | "::", name, after @ ..] if is_name(name) => after,
                [name, ":", after @ ..] if is_name(name) => after,
                [name, ..] if is_name(name) => {
                    let (path, after) = parse_path(rest);
                    module.used.insert(path);
                    after
                }
                [token, after @ ..] => {
                    depth += nesting(token);
                    after
                }
                [] => rest,
            };
        }
        self.0.insert(at.to_vec(), module);
    }

    fn add_file(&mut self, sources: &Sources, at: &[String]) {
        let stem = at.join("/");
        let (file, text) = [format!("{stem}.rs"), format!("{stem}/mod.rs")]
            .iter()
            .find_map(|file| sources.get_key_value(file))
            .unwrap_or_else(|| panic!("module {stem} has no file"));
        self.add_module(sources, at, file, &tokenize(text));
    }
}

impl Module {
    fn bring_into_scope(&mut self, Import { name, mut path }: Import) {
        if name == "*" {
            path.pop();
            self.globs.push(path);
        } else {
            self.imports.insert(name, path);
        }
    }
}

/// For each file, the files that it imports, each with one of the imported items.
type FileGraph<'a> = BTreeMap<&'a str, BTreeMap<&'a str, &'a str>>;

/// The files on a shortest way from `start` back to it, both ends included.
fn shortest_circle<'a>(graph: &FileGraph<'a>, start: &'a str) -> Option<Vec<&'a str>> {
    let mut reached = BTreeSet::new();
    let mut ways = VecDeque::from([vec![start]]);
    while let Some(way) = ways.pop_front() {
        for &next in graph[way[way.len() - 1]].keys() {
            let longer = [&way[..], &[next]].concat();
            if next == start {
                return Some(longer);
            }
            if reached.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

/// One leaf of a `use` tree.
struct Import {
    name: String,
    path: RustPath,
}

/// Flattens a tree such as `a::{b, c::{self, D as E}}`. Returns the tokens after it.
fn parse_use_tree<'a>(
    mut tokens: &'a [&'a str],
    mut path: RustPath,
    imports: &mut Vec<Import>,
) -> &'a [&'a str] {
    loop {
        match tokens {
            [name, "::", after @ ..] => {
                path.push(name.to_string());
                tokens = after;
            }
            // A leading `::` names another crate, and no module is called that.
            ["::", after @ ..] => {
                path.push("::".into());
                tokens = after;
            }
            _ => break,
        }
    }

    if tokens[0] == "{" {
        while tokens[0] != "}" && tokens[1] != "}" {
            tokens = parse_use_tree(&tokens[1..], path.clone(), imports);
        }
        let closing_brace = usize::from(tokens[0] != "}");
        return &tokens[closing_brace + 1..];
    }

    if tokens[0] != "self" {
        path.push(tokens[0].to_owned());
    }
    let (name, after) = match &tokens[1..] {
        ["as", alias, after @ ..] => (alias.to_string(), after),
        after => (path[path.len() - 1].clone(), after),
    };
    imports.push(Import { name, path });
    after
}

/// Reads `a::b::C`, and returns it with the tokens after it.
fn parse_path<'a>(tokens: &'a [&'a str]) -> (RustPath, &'a [&'a str]) {
    let mut path = vec![tokens[0].to_owned()];
    let mut rest = &tokens[1..];
    while let ["::", name, after @ ..] = rest
        && is_name(name)
    {
        path.push(name.to_string());
        rest = after;
    }
    (path, rest)
}

/// The tokens after one item, which ends at `;` or with its braces.
fn skip_item<'a>(mut tokens: &'a [&'a str]) -> &'a [&'a str] {
    loop {
        match tokens {
            [] | ["}" | ")" | "]", ..] => return tokens,
            [";", after @ ..] => return after,
            ["{", ..] => return &tokens[group_length(tokens)..],
            _ => tokens = &tokens[group_length(tokens)..],
        }
    }
}

/// How many tokens the bracket at the start spans, its partner included. One for any other token.
fn group_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    let last = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0
    });
    last.expect("brackets are balanced") + 1
}

fn nesting(token: &str) -> i32 {
    match token {
        "{" | "(" | "[" => 1,
        "}" | ")" | "]" => -1,
        _ => 0,
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Splits Rust source into words, `::` and single signs. Drops comments, strings and characters.
fn tokenize(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    loop {
        text = text.trim_start();
        let Some(first) = text.chars().next() else {
            return tokens;
        };
        if let Some(length) = comment_length(text).or_else(|| literal_length(text)) {
            text = &text[length..];
            continue;
        }
        let length = if is_word_character(first) {
            text.find(|c| !is_word_character(c)).unwrap_or(text.len())
        } else if text.starts_with("::") {
            2
        } else {
            first.len_utf8()
        };
        tokens.push(&text[..length]);
        text = &text[length..];
    }
}

fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        Some(text.find('\n').unwrap_or(text.len()))
    } else if text.starts_with("/*") {
        Some(text.find("*/")? + 2)
    } else {
        None
    }
}

/// The length of the string, character or lifetime at the start of `text`.
fn literal_length(text: &str) -> Option<usize> {
    if let Some(raw) = text.strip_prefix('r').or(text.strip_prefix("br")) {
        let hashes = &raw[..raw.len() - raw.trim_start_matches('#').len()];
        let body = raw[hashes.len()..].strip_prefix('"')?;
        let (_, after) = body.split_once(&format!("\"{hashes}"))?;
        return Some(text.len() - after.len());
    }

    let quote = text.chars().next().filter(|c| ['"', '\''].contains(c))?;
    if quote == '\'' {
        let after_name = text[1..].trim_start_matches(is_word_character);
        if is_name(&text[1..]) && !after_name.starts_with('\'') {
            return Some(text.len() - after_name.len());
        }
    }
    let mut characters = text.char_indices().skip(1);
    while let Some((index, character)) = characters.next() {
        if character == quote {
            return Some(index + 1);
        }
        if character == '\\' {
            characters.next();
        }
    }
    None
}

/// Each check fails on a small crate that breaks its rule.
mod self_tests {
    use super::*;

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
}
