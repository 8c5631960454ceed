//! Which module imports which, by the paths in the source.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::syntax::{
    Import, RustPath, group_length, is_name, nesting, parse_path, parse_use_tree, skip_item,
    tokenize,
};

/// The text of each Rust file, by its path under src/.
pub type Sources = BTreeMap<String, String>;

/// The modules of a library, by their paths from its root.
#[derive(Default)]
pub struct Crate(BTreeMap<RustPath, Module>);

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
    pub fn parse(sources: &Sources) -> Self {
        let mut parsed = Self::default();
        parsed.add_module(sources, &[], "lib.rs", &tokenize(&sources["lib.rs"]));
        parsed
    }

    /// Every path that names a module, or an item of one, that is later in `order` than its own.
    pub fn forward_imports(&self, order: &[String]) -> Vec<String> {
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
    pub fn circles(&self, top: &str) -> Vec<String> {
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
