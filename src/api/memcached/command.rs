//! What a Memcached client can ask.

use std::str::FromStr;

use bytes::Bytes;

#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub command: Command,
    /// The client reads no reply, not even an error.
    pub noreply: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    /// `get`, `gets`, and with an `exptime`, `gat` and `gats`.
    Get {
        keys: Vec<Bytes>,
        options: GetOptions,
    },
    Store(Store),
    Delete {
        key: Bytes,
    },
    /// `incr` and `decr`.
    Adjust {
        key: Bytes,
        step: Step,
    },
    Touch {
        key: Bytes,
        exptime: i64,
    },
    Meta(Meta),
    Flush,
    Stats {
        group: Option<Bytes>,
    },
    /// A command whose reply is always this line.
    Fixed(&'static str),
    Quit,
    /// A value that is over the limit, and is skipped. A `set` of one deletes the key, which would be stale.
    TooLarge {
        stale_key: Option<Bytes>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct GetOptions {
    pub with_token: bool,
    pub exptime: Option<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Store {
    pub mode: Mode,
    pub key: Bytes,
    pub flags: u32,
    pub exptime: i64,
    /// Only if the item has this one.
    pub token: Option<u64>,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Up(u64),
    Down(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Meta {
    pub verb: MetaVerb,
    /// Decoded, if it came in base64.
    pub key: Bytes,
    /// Each a letter with its argument, if any. The reply has them in this order.
    pub flags: Vec<Bytes>,
    /// Only `ms` has any.
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetaVerb {
    Get,
    Set,
    Delete,
    Arithmetic,
}

impl Command {
    /// The one key that it may change.
    pub fn key(&self) -> Option<&Bytes> {
        match self {
            Self::Store(Store { key, .. })
            | Self::Meta(Meta { key, .. })
            | Self::Delete { key }
            | Self::Adjust { key, .. }
            | Self::Touch { key, .. } => Some(key),
            _ => None,
        }
    }

    pub(super) fn set_bytes(&mut self, value: Bytes) {
        if let Self::Store(Store { bytes, .. }) | Self::Meta(Meta { bytes, .. }) = self {
            *bytes = value;
        }
    }
}

impl Meta {
    pub fn has(&self, letter: u8) -> bool {
        self.argument(letter).is_some()
    }

    pub fn argument(&self, letter: u8) -> Option<&[u8]> {
        self.flags
            .iter()
            .find_map(|flag| flag.strip_prefix(&[letter]))
    }

    /// The parser has checked that it is one.
    pub fn number<T: FromStr>(&self, letter: u8) -> Option<T> {
        number(self.argument(letter)?)
    }
}

pub fn number<T: FromStr>(word: &[u8]) -> Option<T> {
    str::from_utf8(word).ok()?.parse().ok()
}
