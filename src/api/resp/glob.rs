//! The patterns of `KEYS` and `MATCH`.

/// It goes back only to the last star, so no pattern takes more than length times length.
pub(super) fn matches(mut pattern: &[u8], mut text: &[u8]) -> bool {
    let mut retry: Option<(&[u8], &[u8])> = None;
    while let Some((&byte, after)) = text.split_first() {
        if let Some(rest) = pattern.strip_prefix(b"*") {
            (pattern, retry) = (rest, Some((rest, after)));
        } else if let Some(rest) = step(pattern, byte) {
            (pattern, text) = (rest, after);
        } else if let Some((rest, later)) = retry {
            (pattern, text, retry) = (rest, later, later.get(1..).map(|later| (rest, later)));
        } else {
            return false;
        }
    }
    pattern.iter().all(|&byte| byte == b'*')
}

/// What every match begins with.
pub(super) fn prefix(pattern: &[u8]) -> &[u8] {
    pattern
        .split(|byte| b"*?[\\".contains(byte))
        .next()
        .unwrap_or_default()
}

/// The rest of the pattern, if its first part takes this byte.
fn step(pattern: &[u8], byte: u8) -> Option<&[u8]> {
    match pattern {
        [] => None,
        [b'?', rest @ ..] => Some(rest),
        [b'[', class @ ..] => {
            let (is_negated, mut class) = class
                .strip_prefix(b"^")
                .map_or((false, class), |class| (true, class));
            let mut is_in = false;
            loop {
                let (low, high, rest) = match class {
                    [b'\\', only, rest @ ..] => (only, only, rest),
                    [] | [b']', ..] => {
                        return (is_in != is_negated).then(|| class.get(1..).unwrap_or_default());
                    }
                    [low, b'-', high, rest @ ..] => (low.min(high), low.max(high), rest),
                    [only, rest @ ..] => (only, only, rest),
                };
                (is_in, class) = (is_in || (*low..=*high).contains(&byte), rest);
            }
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => (*literal == byte).then_some(rest),
    }
}
