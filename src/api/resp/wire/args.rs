//! A command's arguments, read as Redis reads them.

use std::collections::VecDeque;

use bytes::Bytes;

use super::number::parse_integer;
use super::reply::{Fault, Outcome};

/// The words after a command's name. Each method takes what it reads off the front.
#[derive(Clone)]
pub struct Args {
    /// The command's name in lower case. A handler that serves several commands tells them apart by
    /// it.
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

    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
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
            .map(|word| printable(&word).to_ascii_uppercase())
    }

    /// Takes the next argument if it is this word.
    pub fn flag(&mut self, name: &str) -> bool {
        self.words
            .pop_front_if(|word| word.eq_ignore_ascii_case(name.as_bytes()))
            .is_some()
    }

    /// Takes the next argument, which must be one of two words, and tells whether it is the first.
    pub fn either(&mut self, first: &str, second: &str) -> Outcome<bool> {
        if self.flag(first) {
            Ok(true)
        } else if self.flag(second) {
            Ok(false)
        } else {
            Err(Fault::SYNTAX)
        }
    }

    pub fn integer(&mut self) -> Outcome<i64> {
        parse_integer(&self.bytes()?).ok_or(Fault::NOT_INTEGER)
    }

    /// An integer whose sign is a direction. `i64::MIN` is refused, since it cannot be negated.
    pub fn signed(&mut self) -> Outcome<i64> {
        let number = self.integer()?;
        if number == i64::MIN {
            let max = i64::MAX;
            return Err(Fault::new(format_args!(
                "value is out of range, value must between -{max} and {max}"
            )));
        }
        Ok(number)
    }

    /// An integer that is no less than `least`, or else an error with this message.
    pub fn at_least(&mut self, least: i64, message: &str) -> Outcome<u64> {
        let number = parse_integer(&self.bytes()?).filter(|&number| number >= least);
        number
            .map(|number| number as u64)
            .ok_or_else(|| Fault::new(message))
    }

    /// The optional count of a pop.
    pub fn pop_count(&mut self) -> Outcome<Option<u64>> {
        if self.is_empty() {
            return Ok(None);
        }
        self.at_least(0, "value is out of range, must be positive")
            .map(Some)
    }

    /// The destination key, which comes first in the commands whose name ends in `STORE`.
    pub fn destination(&mut self) -> Option<Bytes> {
        if self.command.ends_with("store") {
            self.optional()
        } else {
            None
        }
    }

    /// The next `count` arguments, if there are so many.
    pub fn take(&mut self, count: u64) -> Option<Vec<Bytes>> {
        (count <= self.len() as u64).then(|| self.words.drain(..count as usize).collect())
    }

    /// Refuses any argument that is left over.
    pub fn finish(&self) -> Outcome<()> {
        if self.words.is_empty() {
            Ok(())
        } else {
            Err(Fault::SYNTAX)
        }
    }
}

/// The first 128 bytes of a word as text, for a message or a name.
pub fn printable(word: &[u8]) -> String {
    String::from_utf8_lossy(&word[..word.len().min(128)]).into_owned()
}
