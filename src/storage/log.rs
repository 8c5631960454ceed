//! A write-ahead log: one file that makes a batch durable with one write and one sync.
//!
//! The file is a chain of frames, each `checksum (8 bytes), length (8), MessagePack`, little-endian.
//! The first holds the log's number and a random salt, and each later one a batch. A checksum is seeded
//! with the one before it, so the chain ends at a torn frame or at what an earlier use left behind.
//!
//! The file is overwritten in place and grown ahead of need. A sync that allocates no blocks does not
//! have to wait for the filesystem's own journal.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Write;
use super::table::{Table, weight};

const FRAME_HEADER: usize = 16;
const GROWTH: u64 = 256 << 10;
const MAX_KEPT_BUFFER: usize = 8 << 20;

pub struct Log {
    file: File,
    file_len: u64,
    number: u64,
    end: u64,
    last_checksum: u64,
    weight: u64,
    /// Kept between frames, since the kernel would have to clear the pages of each large new one.
    buffer: Vec<u8>,
}

impl Log {
    pub fn create(path: &Path, number: u64) -> io::Result<()> {
        let file = File::create_new(path)?;
        Self {
            file,
            file_len: 0,
            number,
            end: 0,
            last_checksum: 0,
            weight: 0,
            buffer: Vec::new(),
        }
        .restart(number, GROWTH)
    }

    /// Reads back every whole batch.
    pub fn open(path: &Path) -> io::Result<(Self, Table)> {
        let damaged = || {
            let advice = "empty the data directory and join again";
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} is damaged; {advice}", path.display()),
            )
        };
        let mut file = File::options().read(true).write(true).open(path)?;
        // A killed process may have left a batch that is not on disk yet, and we are about to show it.
        file.sync_data()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;

        let mut last = Frame::split(&bytes)
            .filter(|frame| frame.follows(0))
            .ok_or_else(damaged)?;
        let (number, _salt): (u64, u64) =
            rmp_serde::from_slice(last.body()).map_err(|_| damaged())?;
        let (table, mut weight) = (Table::default(), 0);
        while let Some(frame) = Frame::split(last.rest) {
            if !frame.follows(last.checksum) {
                // A crash tears only the last frame, but the next one shows that this one was synced.
                let next = Frame::split(frame.rest).filter(|next| next.follows(frame.checksum));
                if next.is_some() && frame.names(last.checksum) {
                    return Err(damaged());
                }
                break;
            }
            let (_, batch): (u64, Vec<Write>) =
                rmp_serde::from_slice(frame.body()).map_err(|_| damaged())?;
            table.apply(&batch);
            weight += weigh(&batch);
            last = frame;
        }
        let (file_len, end) = (bytes.len() as u64, (bytes.len() - last.rest.len()) as u64);
        Ok((
            Self {
                file,
                file_len,
                number,
                end,
                last_checksum: last.checksum,
                weight,
                buffer: Vec::new(),
            },
            table,
        ))
    }

    /// Of two logs, the one with the higher number holds the later writes.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// A bound on both the log's length and the memory of its table.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// The most free space that a batch needs, with that for the filesystem's own blocks.
    pub fn room_for(&self, batch: &[Write]) -> u64 {
        (self.end + weigh(batch))
            .next_multiple_of(GROWTH)
            .saturating_sub(self.file_len)
            + GROWTH / 16
    }

    /// After an error the log is as it was, and the next batch overwrites whatever got through.
    pub fn append(&mut self, batch: &[Write]) -> io::Result<()> {
        let weight = weigh(batch);
        self.write_frame(&(self.last_checksum, batch), weight as usize)?;
        self.weight += weight;
        Ok(())
    }

    /// Forgets every batch, and keeps at most `keep_bytes` of the file for the next ones.
    pub fn restart(&mut self, number: u64, keep_bytes: u64) -> io::Result<()> {
        (self.number, self.end, self.last_checksum, self.weight) = (number, 0, 0, 0);
        #[expect(
            clippy::disallowed_methods,
            reason = "real files lie outside the simulator"
        )]
        let salt: u64 = rand::random();
        self.write_frame(&(number, salt), 0)?;
        if self.file_len > keep_bytes {
            self.file.set_len(keep_bytes)?;
            self.file_len = keep_bytes;
        }
        Ok(())
    }

    fn write_frame(&mut self, body: &impl Serialize, size_hint: usize) -> io::Result<()> {
        let mut frame = std::mem::take(&mut self.buffer);
        frame.clear();
        frame.reserve(FRAME_HEADER + size_hint);
        frame.resize(FRAME_HEADER, 0);
        rmp_serde::encode::write(&mut frame, body).map_err(io::Error::other)?;
        let length = (frame.len() - FRAME_HEADER) as u64;
        frame[8..FRAME_HEADER].copy_from_slice(&length.to_le_bytes());
        let checksum = xxh3_64_with_seed(&frame[8..], self.last_checksum);
        frame[..8].copy_from_slice(&checksum.to_le_bytes());

        let end = self.end + frame.len() as u64;
        if end > self.file_len {
            frame.resize((end.next_multiple_of(GROWTH) - self.end) as usize, 0);
        }
        let written = self
            .file
            .write_all_at(&frame, self.end)
            .and_then(|()| self.file.sync_data());
        if written.is_err() && self.end > 0 {
            // The kernel may go on showing a frame that it could not store. A restart must not build on it.
            let _ = self.file.write_all_at(&[0; FRAME_HEADER], self.end);
        }
        written?;
        self.file_len = self.file_len.max(self.end + frame.len() as u64);
        (self.end, self.last_checksum) = (end, checksum);
        if frame.capacity() <= MAX_KEPT_BUFFER {
            self.buffer = frame;
        }
        Ok(())
    }
}

fn weigh(batch: &[Write]) -> u64 {
    batch
        .iter()
        .map(|(key, value)| weight(key, value.as_deref()))
        .sum()
}

struct Frame<'a> {
    checksum: u64,
    /// The length and the body.
    covered: &'a [u8],
    /// The file after this frame.
    rest: &'a [u8],
}

impl<'a> Frame<'a> {
    fn split(bytes: &'a [u8]) -> Option<Self> {
        let (checksum, bytes) = bytes.split_first_chunk()?;
        let length = usize::try_from(u64::from_le_bytes(*bytes.first_chunk()?)).ok()?;
        let (covered, rest) = bytes.split_at_checked(length.checked_add(8)?)?;
        Some(Self {
            checksum: u64::from_le_bytes(*checksum),
            covered,
            rest,
        })
    }

    fn body(&self) -> &'a [u8] {
        &self.covered[8..]
    }

    fn follows(&self, previous: u64) -> bool {
        xxh3_64_with_seed(self.covered, previous) == self.checksum
    }

    /// A batch starts by naming the checksum before it. That tells a damaged frame of this chain from a
    /// sound one of an earlier chain.
    fn names(&self, previous: u64) -> bool {
        let after_array_marker = self.body().get(1..).unwrap_or_default();
        rmp_serde::from_slice::<u64>(after_array_marker).is_ok_and(|named| named == previous)
    }
}
