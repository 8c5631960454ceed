//! The backup file.
//!
//! ```text
//! file  = MAGIC, version (4 bytes), block...
//! block = length (4 bytes), checksum (8 bytes), LZ4 of a MessagePack array of entries
//! ```
//!
//! Numbers are little-endian. The last block holds an empty array, so a file that was cut short is
//! noticed. Each checksum is seeded with the one before, so a lost or moved block is noticed too.

use std::io::{self, ErrorKind, Read, Write};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::part::{HistoryPart, Part};
use crate::protocol::{Library, StoredToken};
use crate::quic::frame::decode;
use crate::{IndexDefinition, NamespaceSettings};

const MAGIC: &[u8; 14] = b"ringkv backup\n";
/// Format 1 lacks histories, large values, indexes, libraries and tokens, and is otherwise the same.
const VERSION: u32 = 2;
/// A block is written once its entries weigh this much.
const BLOCK_BYTES: usize = 1 << 20;
/// Room for a value with the most siblings.
const MAX_BLOCK_BYTES: usize = 1200 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ArchiveEntry {
    /// Starts a namespace. The parts that follow belong to it.
    Namespace(String, NamespaceSettings),
    Part(Part),
    History(HistoryPart),
    /// Of a large value.
    Chunk {
        upload: u64,
        index: u32,
        bytes: Bytes,
    },
    Index(String, IndexDefinition),
    /// These two come before the first namespace.
    Library(String, Library),
    Tokens(Vec<StoredToken>),
}

pub struct Writer<W> {
    file: W,
    /// The entries of the next block.
    entries: Vec<ArchiveEntry>,
    weight: usize,
    /// The checksum of the previous block.
    checksum: u64,
}

pub struct Reader<R> {
    file: R,
    /// The checksum of the previous block.
    checksum: u64,
    position: u64,
}

/// The beginning of a block.
#[derive(Clone, Copy)]
pub struct Bookmark {
    pub position: u64,
    checksum: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            file,
            entries: Vec::new(),
            weight: 0,
            checksum: 0,
        })
    }

    pub fn add(&mut self, entry: ArchiveEntry) -> io::Result<()> {
        self.weight += match &entry {
            ArchiveEntry::Part(part) => part.weight(),
            ArchiveEntry::History(part) => part.weight(),
            ArchiveEntry::Chunk { bytes, .. } => bytes.len(),
            _ => 0,
        };
        self.entries.push(entry);
        if self.weight >= BLOCK_BYTES {
            self.write_block()?;
        }
        Ok(())
    }

    /// Has the next entry begin a block.
    pub fn end_block(&mut self) -> io::Result<()> {
        if !self.entries.is_empty() {
            self.write_block()?;
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.end_block()?;
        // The empty block that marks the end.
        self.write_block()?;
        Ok(self.file)
    }

    fn write_block(&mut self) -> io::Result<()> {
        let entries = std::mem::take(&mut self.entries);
        self.weight = 0;
        let encoded = rmp_serde::to_vec_named(&entries).map_err(io::Error::other)?;
        self.write_packed(&lz4_flex::compress_prepend_size(&encoded))
    }

    /// Writes a block whose content is already compressed.
    pub fn write_packed(&mut self, packed: &[u8]) -> io::Result<()> {
        self.checksum = xxh3_64_with_seed(packed, self.checksum);
        let length = (packed.len() as u32).to_le_bytes();
        let header = [&length[..], &self.checksum.to_le_bytes()].concat();
        self.file.write_all(&header)?;
        self.file.write_all(packed)
    }
}

impl<R: Read> Reader<R> {
    pub fn new(file: R) -> io::Result<Self> {
        let mut reader = Self {
            file,
            checksum: 0,
            position: 0,
        };
        if !reader
            .read_bytes(MAGIC.len())
            .is_ok_and(|magic| magic == MAGIC)
        {
            return Err(invalid("it is not a ringkv backup".into()));
        }
        match u32::from_le_bytes(reader.read_array()?) {
            1..=VERSION => Ok(reader),
            other => Err(invalid(format!(
                "it has format {other}, and this release reads up to format {VERSION}"
            ))),
        }
    }

    /// `file` must be at the bookmark's position.
    pub fn resume(file: R, bookmark: Bookmark) -> Self {
        Self {
            file,
            checksum: bookmark.checksum,
            position: bookmark.position,
        }
    }

    /// That of the next block.
    pub fn bookmark(&self) -> Bookmark {
        Bookmark {
            position: self.position,
            checksum: self.checksum,
        }
    }

    /// The entries of the next block. There are none only after the last.
    pub fn next_block(&mut self) -> io::Result<Vec<ArchiveEntry>> {
        let start = self.position;
        let damaged = || invalid(format!("it is damaged in the block at byte {start}"));
        let length = u32::from_le_bytes(self.read_array()?) as usize;
        let checksum = u64::from_le_bytes(self.read_array()?);
        if length > MAX_BLOCK_BYTES {
            return Err(damaged());
        }

        let packed = self.read_bytes(length)?;
        let seed = std::mem::replace(&mut self.checksum, checksum);
        if xxh3_64_with_seed(&packed, seed) != checksum {
            return Err(damaged());
        }

        let entries = unpack(&packed).ok_or_else(damaged)?;
        if entries.is_empty() && self.read_bytes(1).is_ok() {
            return Err(invalid("it goes on after its end".into()));
        }
        Ok(entries)
    }

    fn read_array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let bytes = self.read_bytes(N)?;
        Ok(bytes
            .try_into()
            .expect("`read_bytes` gives exactly N bytes"))
    }

    /// Allocates only for the bytes that the file really has.
    fn read_bytes(&mut self, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.position += (&mut self.file)
            .take(length as u64)
            .read_to_end(&mut bytes)? as u64;
        if bytes.len() < length {
            Err(invalid(format!(
                "it is cut short at byte {}",
                self.position
            )))
        } else {
            Ok(bytes)
        }
    }
}

fn unpack(packed: &[u8]) -> Option<Vec<ArchiveEntry>> {
    // LZ4 packs 255 bytes into one at best, which bounds what a forged size can make us allocate.
    let claimed_size = u32::from_le_bytes(*packed.first_chunk()?) as usize;
    if claimed_size > MAX_BLOCK_BYTES.min(256 * packed.len()) {
        return None;
    }
    decode(&lz4_flex::decompress_size_prepended(packed).ok()?).ok()
}

fn invalid(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
