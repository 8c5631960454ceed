//! As much of Rust's syntax as it takes to find its paths.

/// The segments of a path: `crate::a::B` is `["crate", "a", "B"]`. A glob ends in `"*"`.
pub type RustPath = Vec<String>;

/// One leaf of a `use` tree.
pub struct Import {
    pub name: String,
    pub path: RustPath,
}

/// Flattens a tree such as `a::{b, c::{self, D as E}}`. Returns the tokens after it.
pub fn parse_use_tree<'a>(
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
pub fn parse_path<'a>(tokens: &'a [&'a str]) -> (RustPath, &'a [&'a str]) {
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
pub fn skip_item<'a>(mut tokens: &'a [&'a str]) -> &'a [&'a str] {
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
pub fn group_length(tokens: &[&str]) -> usize {
    let mut depth = 0;
    let last = tokens.iter().position(|token| {
        depth += nesting(token);
        depth == 0
    });
    last.expect("brackets are balanced") + 1
}

pub fn nesting(token: &str) -> i32 {
    match token {
        "{" | "(" | "[" => 1,
        "}" | ")" | "]" => -1,
        _ => 0,
    }
}

pub fn is_name(token: &str) -> bool {
    token.starts_with(is_word_character)
}

fn is_word_character(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Splits Rust source into words, `::` and single signs. Drops comments, strings and characters.
pub fn tokenize(mut text: &str) -> Vec<&str> {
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
