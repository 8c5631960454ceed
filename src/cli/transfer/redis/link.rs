//! Passes for a replica of a Redis server, to get its snapshot and then to hear of its changes.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use super::source::{Connection, Source, command, unexpected};
use super::stale::{KeyFinder, Stale};
use crate::api::resp::rdb::FileReader;

const ACK_INTERVAL: Duration = Duration::from_secs(1);

/// A replica that has its snapshot.
pub struct Link {
    connection: Connection,
    /// Where in the server's stream of commands the snapshot was taken.
    offset: u64,
    /// That of the commands before the first `SELECT`.
    database: u64,
}

/// Two threads read the server's commands and acknowledge them, however long a copy takes.
pub struct Listener {
    stale: Mutex<io::Result<Stale>>,
    copied_offset: AtomicU64,
}

impl Link {
    /// Returns the snapshot in a temporary file.
    pub fn open(source: &Source) -> io::Result<(Self, File)> {
        let mut connection = source.connect()?;
        // Valkey sends an older format to a replica that names no version, and older servers know neither option.
        for option in [
            ["REPLCONF", "capa", "eof"],
            ["REPLCONF", "version", "9.1.0"],
        ] {
            connection.send(&command(&option))?;
            connection.read()?;
        }
        connection.send(&command(&["PSYNC", "?", "-1"]))?;
        let answer = connection.read_line()?;
        let offset = answer
            .strip_prefix("+FULLRESYNC ")
            .and_then(|it| it.split(' ').nth(1)?.parse().ok());
        let offset = offset.ok_or_else(|| {
            io::Error::other(format!(
                "it takes no replica ({answer:.200}); import an RDB file of it instead"
            ))
        })?;

        let mut snapshot = tempfile::tempfile()?;
        let header = connection.read_line()?;
        match header.strip_prefix("$EOF:") {
            Some(mark) => copy_until(&mut connection.stream, mark.as_bytes(), &mut snapshot)?,
            None => {
                let length = header.strip_prefix('$').and_then(|it| it.parse().ok());
                let mut bytes = connection
                    .stream
                    .by_ref()
                    .take(length.ok_or_else(unexpected)?);
                io::copy(&mut bytes, &mut snapshot)?;
            }
        }
        connection.bytes_read = 0;
        let link = Self {
            connection,
            offset,
            database: stream_database(&snapshot)?,
        };
        Ok((link, snapshot))
    }

    /// The threads end with the process, or with the connection.
    pub fn listen(self, source: &Source) -> io::Result<Arc<Listener>> {
        let mut stale = Stale::default();
        stale.offset = self.offset;
        let listener = Arc::new(Listener {
            stale: Mutex::new(Ok(stale)),
            copied_offset: self.offset.into(),
        });

        let finder = KeyFinder::new(source.connect()?, self.database);
        let (mut socket, shared) = (
            self.connection.stream.get_ref().try_clone()?,
            listener.clone(),
        );
        std::thread::spawn(move || -> io::Result<()> {
            loop {
                let offset = shared.copied_offset.load(Relaxed).to_string();
                socket.write_all(&command(&["REPLCONF", "ACK", &offset]))?;
                std::thread::sleep(ACK_INTERVAL);
            }
        });
        let shared = listener.clone();
        std::thread::spawn(move || {
            let Err(cause) = self.read_commands(finder, &shared);
            *shared.stale.lock() = Err(cause);
        });
        Ok(listener)
    }

    fn read_commands(
        mut self,
        mut finder: KeyFinder,
        listener: &Listener,
    ) -> io::Result<std::convert::Infallible> {
        loop {
            let words = self.connection.read()?.checked()?.texts();
            if let Ok(stale) = &mut *listener.stale.lock() {
                finder.note(&words, stale)?;
                stale.offset = self.offset + self.connection.bytes_read;
            }
        }
    }
}

impl Listener {
    /// What has changed since the last call.
    pub fn take(&self) -> io::Result<Stale> {
        match &mut *self.stale.lock() {
            Ok(stale) => {
                let taken = std::mem::take(stale);
                stale.offset = taken.offset;
                Ok(taken)
            }
            Err(cause) => Err(io::Error::other(format!(
                "{cause}; to go on, run this again with --prune"
            ))),
        }
    }

    /// The server is told no more than this, so that its `WAIT` means what it says.
    pub fn note_copied(&self, offset: u64) {
        self.copied_offset.store(offset, Relaxed);
    }
}

fn stream_database(mut snapshot: &File) -> io::Result<u64> {
    snapshot.rewind()?;
    let mut reader = FileReader::new(BufReader::new(snapshot))?;
    // The facts about the server come before the first item.
    reader.next_item()?;
    Ok(reader.stream_database)
}

/// Nothing follows the mark until the replica has acknowledged the snapshot.
fn copy_until(from: &mut impl BufRead, mark: &[u8], to: &mut File) -> io::Result<()> {
    let mut tail = Vec::new();
    while !tail.ends_with(mark) {
        let bytes = from.fill_buf()?;
        if bytes.is_empty() {
            return Err(io::Error::other(
                "the connection was closed during the snapshot",
            ));
        }
        tail.extend_from_slice(bytes);
        let count = bytes.len();
        from.consume(count);
        let certain = tail.len().saturating_sub(mark.len());
        to.write_all(&tail[..certain])?;
        tail.drain(..certain);
    }
    Ok(())
}
