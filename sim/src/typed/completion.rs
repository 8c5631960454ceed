//! From a node's response to the numbers that the checkers judge.

use std::fmt;
use std::time::SystemTime;

use ringkv::internal::Response;

use super::invocation::Invocation;
use crate::world::START_WALL_TIME;

/// The answer to an [`Invocation`] that succeeded.
#[derive(Clone, Default)]
pub struct Completion {
    /// For a write, whether its condition held. For a read, whether it found anything.
    pub met: bool,
    /// What was read, popped or replaced, or the sum after an addition.
    pub numbers: Vec<i64>,
    /// The value's ETag after a conditional request.
    pub etag: Option<String>,
    /// The key's revision after a conditional request.
    pub revision: Option<u64>,
    /// When the value expires, in microseconds since the run began on a clock that is right.
    pub expires: Option<i64>,
}

impl Completion {
    fn of_numbers(numbers: Vec<i64>) -> Self {
        Self {
            met: !numbers.is_empty(),
            numbers,
            ..Self::default()
        }
    }
}

impl Invocation {
    /// Reads a node's response to this invocation.
    pub fn interpret(&self, response: Response) -> Completion {
        match response {
            Response::Read(read) => {
                let numbers = read.entries.iter().map(|entry| number(&entry.value.bytes));
                let expires = read.entries.last().and_then(|entry| entry.expires);
                Completion {
                    expires: expires.map(micros_since_start),
                    ..Completion::of_numbers(numbers.collect())
                }
            }
            Response::Page(page) => {
                Completion::of_numbers(page.items.iter().map(|item| number(&item.name)).collect())
            }
            Response::Count(count) if matches!(self, Self::Erase | Self::Prolong) => Completion {
                met: count > 0,
                ..Completion::default()
            },
            Response::Count(count) => Completion::of_numbers(vec![count]),
            Response::Decision(decision) => {
                let previous = decision
                    .entries
                    .iter()
                    .map(|entry| number(&entry.value.bytes));
                let items = decision.pieces.iter().map(|piece| number(&piece.bytes));
                let numbers = match self {
                    Self::Add(_) => Vec::from_iter(decision.number),
                    Self::Push(..) => Vec::new(),
                    _ => previous.chain(items).collect(),
                };
                Completion {
                    met: if self.is_write() {
                        decision.met
                    } else {
                        decision.existed
                    },
                    numbers,
                    etag: decision.etag,
                    revision: Some(decision.revision),
                    expires: None,
                }
            }
            _ => Completion {
                met: true,
                ..Completion::default()
            },
        }
    }
}

/// This text goes into the trace hash, so any change to it changes the trace of every seed.
impl fmt::Debug for Completion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Told")
            .field("met", &self.met)
            .field("numbers", &self.numbers)
            .field("etag", &self.etag)
            .field("revision", &self.revision)
            .field("expires", &self.expires)
            .finish()
    }
}

/// The words by which a scenario expects this answer.
impl fmt::Display for Completion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.numbers.is_empty() {
            return f.write_str(if self.met { "done" } else { "absent" });
        }
        let mut numbers: Vec<_> = self.numbers.iter().map(i64::to_string).collect();
        numbers.sort_unstable();
        f.write_str(&numbers.join(" "))
    }
}

pub fn micros_since_start(time: SystemTime) -> i64 {
    let since_1970 = time
        .duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default();
    since_1970.as_micros() as i64 - START_WALL_TIME as i64
}

/// The number that a value begins with. Anything else reads as a number that no client writes, so
/// that a checker reports it.
pub fn number(bytes: &[u8]) -> i64 {
    let digits = bytes.split(|&byte| byte == b' ').next().unwrap_or_default();
    str::from_utf8(digits)
        .ok()
        .and_then(|digits| digits.parse().ok())
        .unwrap_or(i64::MIN)
}

#[cfg(test)]
mod tests {
    use super::Completion;

    #[test]
    fn the_text_that_is_hashed_into_the_trace_is_pinned() {
        assert_eq!(
            format!("{:?}", Completion::of_numbers(vec![7])),
            "Told { met: true, numbers: [7], etag: None, revision: None, expires: None }"
        );
    }
}
