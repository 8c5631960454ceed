//! A write-ahead log: one file that makes a batch durable with one write and one sync.
//!
//! The file is a chain of frames, each `checksum (8 bytes), length (8), MessagePack`,
//! little-endian. The first holds the log's number and a random salt. Each later one holds the
//! previous frame's checksum and a batch. A checksum is also seeded with the previous one, so the
//! chain ends at a torn frame, or at the frames left over from before the log was last reset.
//!
//! The file is overwritten in place and grown ahead of need. A sync that allocates no blocks does
//! not have to wait for the filesystem's own journal.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::Path;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::disk::Write;
use super::memtable::{Memtable, weight};

const FRAME_HEADER: usize = 16;
/// The file grows by multiples of this.
const GROWTH_STEP: u64 = 256 << 10;
const MAX_KEPT_BUFFER: usize = 8 << 20;

pub struct Wal {
    file: File,
    file_len: u64,
    number: u64,
    /// The offset of the next frame.
    end: u64,
    last_checksum: u64,
    weight: u64,
    /// Kept between frames, since the kernel would have to clear the pages of each large new one.
    buffer: Vec<u8>,
}

impl Wal {
    pub fn create(path: &Path, number: u64) -> io::Result<()> {
        let file = File::create_new(path)?;
        let mut log = Self {
            file,
            file_len: 0,
            number,
            end: 0,
            last_checksum: 0,
            weight: 0,
            buffer: Vec::new(),
        };
        log.reset(number, GROWTH_STEP)
    }

    /// Opens a log, and replays every complete batch into a memtable.
    pub fn open(path: &Path) -> io::Result<(Self, Memtable)> {
        let damaged = || {
            let advice = "empty the data directory and join again";
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("{} is damaged; {advice}", path.display()),
            )
        };
        let mut file = File::options().read(true).write(true).open(path)?;
        // A killed process may have left a batch that is not on disk yet, and we are about to show
        // it.
        file.sync_data()?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;

        let mut last = Frame::split(&bytes)
            .filter(|frame| frame.is_chained_to(0))
            .ok_or_else(damaged)?;
        let (number, _salt): (u64, u64) =
            rmp_serde::from_slice(last.body()).map_err(|_| damaged())?;
        let memtable = Memtable::default();
        let mut weight = 0;
        while let Some(frame) = Frame::split(last.rest) {
            if !frame.is_chained_to(last.checksum) {
                // A crash can tear only the last frame. If an intact frame follows this one, this
                // one had been synced, and to stop here would silently drop acknowledged writes.
                let next =
                    Frame::split(frame.rest).filter(|next| next.is_chained_to(frame.checksum));
                if next.is_some() && frame.claims_to_follow(last.checksum) {
                    return Err(damaged());
                }
                break;
            }
            let (_, batch): (u64, Vec<Write>) =
                rmp_serde::from_slice(frame.body()).map_err(|_| damaged())?;
            memtable.apply(&batch);
            weight += batch_weight(&batch);
            last = frame;
        }
        let log = Self {
            file,
            file_len: bytes.len() as u64,
            number,
            end: (bytes.len() - last.rest.len()) as u64,
            last_checksum: last.checksum,
            weight,
            buffer: Vec::new(),
        };
        Ok((log, memtable))
    }

    /// Of two logs, the one with the higher number holds the later writes.
    pub fn number(&self) -> u64 {
        self.number
    }

    /// The total weight of the log's entries, which bounds both its length and its memtable's
    /// memory.
    pub fn weight(&self) -> u64 {
        self.weight
    }

    /// An upper bound on the free space needed to append a batch, including the filesystem's own
    /// blocks.
    pub fn room_for(&self, batch: &[Write]) -> u64 {
        (self.end + batch_weight(batch))
            .next_multiple_of(GROWTH_STEP)
            .saturating_sub(self.file_len)
            + GROWTH_STEP / 16
    }

    /// Appends a batch and syncs it. After an error the log is unchanged, and the next batch
    /// overwrites whatever part was written.
    pub fn append(&mut self, batch: &[Write]) -> io::Result<()> {
        let weight = batch_weight(batch);
        self.write_frame(&(self.last_checksum, batch), weight as usize)?;
        self.weight += weight;
        Ok(())
    }

    /// Empties the log and renumbers it. At most `keep_bytes` of the file stay allocated.
    pub fn reset(&mut self, number: u64, keep_bytes: u64) -> io::Result<()> {
        self.number = number;
        self.end = 0;
        self.last_checksum = 0;
        self.weight = 0;

        // The salt gives the new chain other checksums than any frames left in the file.
        #[expect(
            clippy::disallowed_methods,
            reason = "real files lie outside the simulator"
        )]
        let salt: u64 = rand::random();
        self.write_frame(&(number, salt), 0)?;
        self.truncate(keep_bytes)
    }

    /// Gives back the part of the file, and the memory, that earlier frames needed.
    pub fn trim(&mut self) -> io::Result<()> {
        self.buffer = Vec::new();
        self.truncate(self.end.next_multiple_of(GROWTH_STEP))
    }

    fn truncate(&mut self, max_bytes: u64) -> io::Result<()> {
        if self.file_len > max_bytes {
            self.file.set_len(max_bytes)?;
            self.file_len = max_bytes;
        }
        Ok(())
    }

    fn write_frame(&mut self, body: &impl Serialize, size_hint: usize) -> io::Result<()> {
        let mut frame = std::mem::take(&mut self.buffer);
        frame.clear();
        frame.reserve(FRAME_HEADER + size_hint);
        let checksum = encode_frame(&mut frame, body, self.last_checksum)?;

        let end = self.end + frame.len() as u64;
        if end > self.file_len {
            // Pad with zeros, to grow the file ahead of need.
            frame.resize((end.next_multiple_of(GROWTH_STEP) - self.end) as usize, 0);
        }
        self.write_and_sync(&frame)?;

        self.file_len = self.file_len.max(self.end + frame.len() as u64);
        self.end = end;
        self.last_checksum = checksum;
        if frame.capacity() <= MAX_KEPT_BUFFER {
            self.buffer = frame;
        }
        Ok(())
    }

    fn write_and_sync(&self, frame: &[u8]) -> io::Result<()> {
        let written = self
            .file
            .write_all_at(frame, self.end)
            .and_then(|()| self.file.sync_data());
        if written.is_err() && self.end > 0 {
            // The kernel may go on showing a frame that it could not store. Erase its header, or a
            // restarted node would chain new frames to one that is not on disk.
            let _ = self.file.write_all_at(&[0; FRAME_HEADER], self.end);
        }
        written
    }
}

/// Encodes a frame into an empty buffer, and returns its checksum.
fn encode_frame(
    frame: &mut Vec<u8>,
    body: &impl Serialize,
    previous_checksum: u64,
) -> io::Result<u64> {
    frame.resize(FRAME_HEADER, 0);
    rmp_serde::encode::write(frame, body).map_err(io::Error::other)?;
    let length = (frame.len() - FRAME_HEADER) as u64;
    frame[8..FRAME_HEADER].copy_from_slice(&length.to_le_bytes());
    let checksum = xxh3_64_with_seed(&frame[8..], previous_checksum);
    frame[..8].copy_from_slice(&checksum.to_le_bytes());
    Ok(checksum)
}

fn batch_weight(batch: &[Write]) -> u64 {
    batch
        .iter()
        .map(|(key, value)| weight(key, value.as_deref()))
        .sum()
}

struct Frame<'a> {
    checksum: u64,
    /// The bytes that the checksum covers: the length and the body.
    covered: &'a [u8],
    /// The file after this frame.
    rest: &'a [u8],
}

impl<'a> Frame<'a> {
    /// Splits off the frame at the start of `bytes`, without verifying it.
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

    /// Whether this frame is intact, and was written after the frame with the checksum `previous`.
    fn is_chained_to(&self, previous: u64) -> bool {
        xxh3_64_with_seed(self.covered, previous) == self.checksum
    }

    /// Whether the body names `previous` as the checksum before it. That distinguishes a damaged
    /// frame of this chain from an intact one left over from an earlier chain.
    fn claims_to_follow(&self, previous: u64) -> bool {
        let after_array_marker = self.body().get(1..).unwrap_or_default();
        rmp_serde::from_slice::<u64>(after_array_marker).is_ok_and(|named| named == previous)
    }
}
