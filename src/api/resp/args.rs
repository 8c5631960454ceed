//! A command's arguments, read as Redis reads them.

use std::collections::VecDeque;

use bytes::Bytes;

use super::reply::{Fault, Outcome};

#[derive(Clone)]
pub(super) struct Args {
    /// In lower case.
    pub command: &'static str,
    words: VecDeque<Bytes>,
}

impl Args {
    pub fn new(command: &'static str, words: impl Into<VecDeque<Bytes>>) -> Self {
        Self {
            command,
            words: words.into(),
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Bytes> {
        self.words.iter()
    }

    pub fn optional(&mut self) -> Option<Bytes> {
        self.words.pop_front()
    }

    pub fn bytes(&mut self) -> Outcome<Bytes> {
        self.optional().ok_or(Fault::SYNTAX)
    }

    pub fn rest(&mut self) -> Vec<Bytes> {
        std::mem::take(&mut self.words).into()
    }

    /// The remaining arguments, two at a time.
    pub fn pairs(&mut self) -> Outcome<Vec<(Bytes, Bytes)>> {
        if self.len() % 2 == 1 {
            return Err(Fault::arity(self.command));
        }
        Ok(std::iter::from_fn(|| self.optional().zip(self.optional())).collect())
    }

    /// The next argument as the name of an option, in upper case.
    pub fn option(&mut self) -> Option<String> {
        self.optional()
            .map(|word| shown(&word).to_ascii_uppercase())
    }

    /// Takes the next argument if it is this word.
    pub fn flag(&mut self, name: &str) -> bool {
        self.words
            .pop_front_if(|word| word.eq_ignore_ascii_case(name.as_bytes()))
            .is_some()
    }

    /// Tells whether the next argument is the first of two words.
    pub fn either(&mut self, first: &str, second: &str) -> Outcome<bool> {
        if self.flag(first) {
            Ok(true)
        } else {
            self.flag(second).then_some(false).ok_or(Fault::SYNTAX)
        }
    }

    pub fn integer(&mut self) -> Outcome<i64> {
        integer(&self.bytes()?).ok_or(Fault::NOT_INTEGER)
    }

    /// An integer whose sign is a direction, so that it must have an opposite.
    pub fn signed(&mut self) -> Outcome<i64> {
        let range = format_args!(
            "value is out of range, value must between {} and {}",
            -i64::MAX,
            i64::MAX
        );
        Some(self.integer()?)
            .filter(|&number| number != i64::MIN)
            .ok_or_else(|| Fault::new(range))
    }

    /// An integer that is no less than `least`, or else this complaint.
    pub fn at_least(&mut self, least: i64, complaint: &str) -> Outcome<u64> {
        let number = integer(&self.bytes()?).filter(|&number| number >= least);
        number
            .map(|number| number as u64)
            .ok_or_else(|| Fault::new(complaint))
    }

    /// The optional count of a pop.
    pub fn count(&mut self) -> Outcome<Option<u64>> {
        (self.len() > 0)
            .then(|| self.at_least(0, "value is out of range, must be positive"))
            .transpose()
    }

    /// So many arguments, as they follow a count.
    pub fn take(&mut self, count: u64) -> Option<Vec<Bytes>> {
        (count <= self.len() as u64).then(|| self.words.drain(..count as usize).collect())
    }

    pub fn finish(&self) -> Outcome<()> {
        if self.words.is_empty() {
            Ok(())
        } else {
            Err(Fault::SYNTAX)
        }
    }
}

/// Only the plainest spelling counts: no plus, no blanks and no leading zeros.
pub(super) fn integer(text: &[u8]) -> Option<i64> {
    let is_plain = matches!(text, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    str::from_utf8(text).ok().filter(|_| is_plain)?.parse().ok()
}

/// Digits that are too large for a double are no infinity.
pub(super) fn float(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    (number.is_finite() || number.is_infinite() && !text.iter().any(u8::is_ascii_digit))
        .then_some(number)
}

/// The start of an argument, for a message.
pub(super) fn shown(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).into_owned()
}
