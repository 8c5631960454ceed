//! Picks samples of the messages that runs send, for `tests/formats`.

use std::collections::BTreeSet;
use std::fmt::{Debug, Write};
use std::sync::OnceLock;

use parking_lot::Mutex;
use ringkv::internal::{Style, encode};
use serde::Serialize;

const LONGEST: usize = 4096;

/// It is set only while samples are wanted.
static SAMPLES: OnceLock<Mutex<Samples>> = OnceLock::new();

#[derive(Default)]
struct Samples {
    /// The types, variants and fields that the lines have.
    seen: BTreeSet<String>,
    lines: String,
}

/// A line with its kind and its bytes in hex, for each message of `play` that has something new.
pub fn sample_messages(play: impl FnOnce()) -> String {
    let samples = SAMPLES.get_or_init(Mutex::default);
    play();
    std::mem::take(&mut samples.lock().lines)
}

pub(super) fn offer(kind: &str, message: &(impl Serialize + Debug), style: Style) {
    let Some(samples) = SAMPLES.get() else { return };
    let Some(bytes) = encode(message, style).filter(|it| it.len() <= LONGEST) else {
        return;
    };
    let Samples { seen, lines } = &mut *samples.lock();
    let known = seen.len();
    let text = format!("{message:?}");
    seen.extend(names_in(&text).map(|name| format!("{kind} {name}")));
    if seen.len() > known {
        lines.push_str(kind);
        lines.push(' ');
        bytes
            .iter()
            .for_each(|byte| _ = write!(lines, "{byte:02x}"));
        lines.push('\n');
    }
}

/// Each capitalised name outside the quotes of a debug text, with the word before it, as in `ticket Some`.
fn names_in(text: &str) -> impl Iterator<Item = String> {
    let text = text.replace("\\\\", "").replace("\\\"", "");
    let unquoted = String::from_iter(text.split('"').step_by(2));
    let words = unquoted.split(|it: char| !it.is_alphabetic() && it != '_');
    let words = Vec::from_iter(words.filter(|word| word.len() > 2));
    let named = words
        .windows(2)
        .filter(|it| it[1].starts_with(char::is_uppercase));
    Vec::from_iter(named.map(|pair| pair.join(" "))).into_iter()
}
