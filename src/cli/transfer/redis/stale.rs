//! What a server's commands have changed since it was last copied.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bytes::Bytes;

use super::source::{Connection, Reply, command};

/// The most memory for the names of the keys that wait to be copied again.
const MAX_BYTES: usize = 2 << 30;
const KEY_OVERHEAD: usize = 64;

#[derive(Default)]
pub struct Stale {
    /// By database.
    pub keys: BTreeMap<u64, BTreeSet<Bytes>>,
    /// Whether keys may be gone that are not listed.
    pub was_flushed: bool,
    /// The databases in which any key may be new.
    pub swapped: BTreeSet<u64>,
    /// Whether more has happened than expiries, which a server passes on as deletes.
    pub has_writes: bool,
    /// The commands whose effect cannot be carried.
    pub left_out: BTreeSet<String>,
    /// How far into the server's stream of commands all this goes.
    pub offset: u64,
    bytes: usize,
}

/// Finds the keys of commands, by what the server itself says of them.
pub struct KeyFinder {
    server: Connection,
    /// `None` for a command whose keys have no fixed places.
    places: BTreeMap<String, Option<Places>>,
    database: u64,
}

/// The indexes of the words that are keys. A `last` below zero counts from the end.
#[derive(Clone, Copy)]
struct Places {
    first: usize,
    last: i64,
    step: usize,
}

impl Stale {
    pub fn is_empty(&self) -> bool {
        self.keys.is_empty() && !self.was_flushed && self.swapped.is_empty()
    }

    fn add(&mut self, database: u64, keys: &[Bytes]) -> io::Result<()> {
        for key in keys {
            if self.keys.entry(database).or_default().insert(key.clone()) {
                self.bytes += KEY_OVERHEAD + key.len();
            }
        }
        if self.bytes > MAX_BYTES {
            return Err(io::Error::other(
                "its keys change faster than they can be copied",
            ));
        }
        Ok(())
    }
}

impl KeyFinder {
    pub fn new(server: Connection, database: u64) -> Self {
        Self {
            server,
            places: BTreeMap::new(),
            database,
        }
    }

    /// Adds what one command has changed.
    pub fn note(&mut self, words: &[Bytes], stale: &mut Stale) -> io::Result<()> {
        let name = words.first().map(text).unwrap_or_default();
        match (&*name, words) {
            ("SELECT", [_, database]) => self.database = number(database)?,
            // The server's `timeout` must not close the other connection.
            ("PING", _) => _ = self.server.call(&["PING"])?,
            ("MULTI" | "EXEC" | "REPLCONF" | "PUBLISH" | "SPUBLISH" | "SCRIPT", _) => {}
            _ => self.note_write(name, words, stale)?,
        }
        Ok(())
    }

    fn note_write(&mut self, name: String, words: &[Bytes], stale: &mut Stale) -> io::Result<()> {
        stale.has_writes |= !matches!(&*name, "DEL" | "UNLINK" | "HDEL");
        match (&*name, words) {
            ("FLUSHDB" | "FLUSHALL", _) => stale.was_flushed = true,
            ("SWAPDB", [_, first, second]) => {
                stale.was_flushed = true;
                stale.swapped.extend([number(first)?, number(second)?]);
            }
            ("MOVE", [_, key, database, ..]) => {
                for database in [self.database, number(database)?] {
                    stale.add(database, std::slice::from_ref(key))?;
                }
            }
            ("COPY", [_, _, key, options @ ..]) => {
                let other = options.iter().skip_while(|it| text(it) != "DB").nth(1);
                let database = other.map_or(Ok(self.database), number)?;
                stale.add(database, std::slice::from_ref(key))?;
            }
            _ => match &self.keys_of(&name, words)?[..] {
                [] => _ = stale.left_out.insert(name),
                keys => stale.add(self.database, keys)?,
            },
        }
        Ok(())
    }

    fn keys_of(&mut self, name: &str, words: &[Bytes]) -> io::Result<Vec<Bytes>> {
        if !self.places.contains_key(name) {
            let places = Places::of(self.server.call(&["COMMAND", "INFO", name])?);
            self.places.insert(name.into(), places);
        }
        if let Some(Places { first, last, step }) = self.places[name] {
            let end = last + 1 + if last < 0 { words.len() as i64 } else { 0 };
            let keys = words
                .iter()
                .take(end.max(0) as usize)
                .skip(first)
                .step_by(step);
            return Ok(keys.cloned().collect());
        }
        // It is an error if the command has none.
        let ask = [&["COMMAND".into(), "GETKEYS".into()], words].concat();
        self.server.send(&command(&ask))?;
        Ok(self.server.read()?.texts())
    }
}

fn text(word: &Bytes) -> String {
    String::from_utf8_lossy(word).to_uppercase()
}

fn number(word: &Bytes) -> io::Result<u64> {
    text(word).parse().map_err(io::Error::other)
}

impl Places {
    fn of(info: Reply) -> Option<Self> {
        use Reply::{Array, Integer, Text};
        let Array(commands) = info else { return None };
        let Some(Array(info)) = commands.first() else {
            return None;
        };
        let [
            _,
            _,
            Array(flags),
            Integer(first @ 1..),
            Integer(last),
            Integer(step @ 1..),
            ..,
        ] = &info[..]
        else {
            return None;
        };
        let are_movable = flags
            .iter()
            .any(|flag| matches!(flag, Text(it) if it == "movablekeys"));
        (!are_movable).then_some(Self {
            first: *first as usize,
            last: *last,
            step: *step as usize,
        })
    }
}
