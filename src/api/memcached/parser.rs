//! Cuts a client's bytes into commands: a line each, and for those that store, a value of the length that it gives.
//!
//! The bytes of a value never pass for commands, whatever was wrong with its line.

use bytes::{Buf, Bytes, BytesMut};

use super::command::{Command, Line, MetaVerb, Mode};
use super::syntax::{self, Follows};
use crate::protocol::MAX_VALUE;

pub const MAX_LINE: usize = 8 << 10;
/// That of a get has room for 8,000 of the longest keys.
pub const MAX_GET_LINE: usize = 2 << 20;
/// Every request of the binary protocol begins with this.
const BINARY_MAGIC: u8 = 0x80;

#[derive(Default)]
pub struct Parser {
    state: State,
}

enum State {
    /// So many bytes of the next line have been searched for its end.
    InLine {
        searched: usize,
    },
    BeforeValue {
        line: Line,
        length: usize,
    },
    Skipping {
        length: usize,
    },
    /// Nothing more can be read.
    Lost,
}

impl Default for State {
    fn default() -> Self {
        Self::InLine { searched: 0 }
    }
}

impl Parser {
    /// `None` until a whole command has arrived. What cannot be read ends with [`Command::Quit`].
    pub fn next(&mut self, input: &mut BytesMut) -> Option<Line> {
        loop {
            match std::mem::take(&mut self.state) {
                State::InLine { searched } => {
                    let line = match self.take_line(input, searched)? {
                        Ok(line) => line,
                        Err(reply) => return Some(self.give_up(reply)),
                    };
                    if let Some(line) = self.begin(&line) {
                        return Some(line);
                    }
                }
                State::BeforeValue { line, length } if input.len() < length + 2 => {
                    self.state = State::BeforeValue { line, length };
                    return None;
                }
                State::BeforeValue { mut line, length } => {
                    let Some(value) = input[..length + 2].strip_suffix(b"\r\n") else {
                        return Some(self.give_up("CLIENT_ERROR bad data chunk"));
                    };
                    // A copy, so that a stored value does not keep the whole input buffer alive.
                    line.command.set_bytes(Bytes::copy_from_slice(value));
                    input.advance(length + 2);
                    return Some(line);
                }
                State::Skipping { length } => {
                    let skipped = length.min(input.len());
                    input.advance(skipped);
                    if skipped < length {
                        self.state = State::Skipping {
                            length: length - skipped,
                        };
                        return None;
                    }
                }
                State::Lost => {
                    self.state = State::Lost;
                    return Some(reply_to(Command::Quit));
                }
            }
        }
    }

    /// The most bytes that the input may have to hold before the next command is whole.
    pub fn room_needed(&self) -> usize {
        match self.state {
            State::BeforeValue { length, .. } => length + 2,
            State::InLine { searched } if searched > MAX_LINE => MAX_GET_LINE,
            _ => MAX_LINE,
        }
    }

    /// Whether a command has begun, of which more is to come.
    pub fn is_in_command(&self) -> bool {
        !matches!(self.state, State::InLine { searched: 0 })
    }

    fn take_line(
        &mut self,
        input: &mut BytesMut,
        searched: usize,
    ) -> Option<Result<BytesMut, &'static str>> {
        if input.first() == Some(&BINARY_MAGIC) {
            return Some(Err(
                "CLIENT_ERROR ringkv does not speak the binary protocol",
            ));
        }
        let limit = if syntax::may_be_long(input) {
            MAX_GET_LINE
        } else {
            MAX_LINE
        };
        let allowed = &input[..input.len().min(limit)];
        let Some(end) = memchr::memchr(b'\n', &allowed[searched.min(allowed.len())..]) else {
            self.state = State::InLine {
                searched: input.len(),
            };
            return (input.len() >= limit).then_some(Err("CLIENT_ERROR line too long"));
        };
        Some(Ok(input.split_to(searched + end + 1)))
    }

    /// `None` if the command has yet to get its value.
    fn begin(&mut self, text: &[u8]) -> Option<Line> {
        let text = text.strip_suffix(b"\n").unwrap_or(text);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if is_http(text) {
            return Some(self.give_up("ERROR"));
        }
        let (mut line, follows) = syntax::parse(text);
        match follows {
            Follows::Command => {}
            Follows::Garbage => self.state = State::Lost,
            Follows::Value(length) if matches!(line.command, Command::Fixed(_)) => {
                self.state = State::Skipping { length: length + 2 };
            }
            Follows::Value(length) if length > MAX_VALUE => {
                self.state = State::Skipping { length: length + 2 };
                let stale_key = line
                    .command
                    .key()
                    .filter(|_| is_plain_set(&line.command))
                    .cloned();
                line.command = Command::TooLarge { stale_key };
            }
            Follows::Value(length) => {
                self.state = State::BeforeValue { line, length };
                return None;
            }
        }
        Some(line)
    }

    fn give_up(&mut self, reply: &'static str) -> Line {
        self.state = State::Lost;
        reply_to(Command::Fixed(reply))
    }
}

fn reply_to(command: Command) -> Line {
    Line {
        command,
        noreply: false,
    }
}

pub fn is_plain_set(command: &Command) -> bool {
    match command {
        Command::Store(store) => store.mode == Mode::Set && store.token.is_none(),
        Command::Meta(meta) => {
            meta.verb == MetaVerb::Set
                && !meta.has(b'C')
                && meta.argument(b'M').is_none_or(|it| it == b"S")
        }
        _ => false,
    }
}

/// Any web page can make a browser post to this port, with commands in the body.
fn is_http(line: &[u8]) -> bool {
    let name = line.split(|&byte| byte == b' ').next().unwrap_or_default();
    name == b"POST" || name.eq_ignore_ascii_case(b"Host:")
}
