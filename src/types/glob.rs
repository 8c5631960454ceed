//! The glob patterns of `KEYS` and `MATCH`: `*`, `?`, `[a-z]`, `[^a]`, and `\` to escape.

/// Backtracks only to the last star, which bounds the work by the product of the two lengths.
pub fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    // The pattern after the last star, and the text that is left if that star takes one more byte.
    let mut after_star: &[u8] = &[];
    let mut retry_text: Option<&[u8]> = None;

    while let Some((&byte, later_text)) = text.split_first() {
        if let Some(rest) = pattern.strip_prefix(b"*") {
            pattern = rest;
            after_star = rest;
            retry_text = Some(later_text);
        } else if let Some(rest) = match_byte(pattern, byte) {
            pattern = rest;
            text = later_text;
        } else if let Some(retry) = retry_text {
            pattern = after_star;
            text = retry;
            retry_text = retry.get(1..);
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// The literal bytes with which every match begins.
pub fn prefix(pattern: &[u8]) -> &[u8] {
    let mut literals = pattern.split(|byte| b"*?[\\".contains(byte));
    literals.next().unwrap_or_default()
}

/// The rest of the pattern, if its first token matches `byte`.
fn match_byte(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', class @ ..] => match_class(class, byte),
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}

/// The same for the pattern after a `[`. A class that is never closed ends with the pattern.
fn match_class(class: &[u8], byte: u8) -> Option<&[u8]> {
    let is_negated = class.starts_with(b"^");
    let mut class = &class[usize::from(is_negated)..];
    let mut is_in_class = false;
    loop {
        let (low, high, rest) = match class {
            [b'\\', only, rest @ ..] => (only, only, rest),
            [] | [b']', ..] => break,
            [low, b'-', high, rest @ ..] => (low.min(high), low.max(high), rest),
            [only, rest @ ..] => (only, only, rest),
        };
        is_in_class |= (*low..=*high).contains(&byte);
        class = rest;
    }
    (is_in_class != is_negated).then(|| class.get(1..).unwrap_or_default())
}
