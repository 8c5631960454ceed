//! The backup file.
//!
//! It is [`MAGIC`], the format's version in 4 bytes, and a chain of blocks, each `length (4 bytes),
//! checksum (8), LZ4`, little-endian. A block unpacks to a MessagePack array of [`Chapter`]s, and the last
//! holds an empty one. Each checksum is seeded with the one before, so no block can be lost or moved unseen.

use std::io::{self, ErrorKind, Read, Write};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::part::Part;
use crate::NamespaceSettings;
use crate::quic::frame::decode;

const MAGIC: &[u8; 14] = b"ringkv backup\n";
const VERSION: u32 = 1;
const BLOCK_BYTES: usize = 1 << 20;
/// Room for a value with the most siblings.
const MAX_BLOCK_BYTES: usize = 1200 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Chapter {
    /// The parts that follow are in it.
    Namespace(String, NamespaceSettings),
    Part(Part),
}

pub struct Writer<W> {
    file: W,
    chapters: Vec<Chapter>,
    weight: usize,
    checksum: u64,
}

pub struct Reader<R> {
    file: R,
    checksum: u64,
    position: u64,
}

impl<W: Write> Writer<W> {
    pub fn new(mut file: W) -> io::Result<Self> {
        file.write_all(&[&MAGIC[..], &VERSION.to_le_bytes()].concat())?;
        Ok(Self {
            file,
            chapters: Vec::new(),
            weight: 0,
            checksum: 0,
        })
    }

    pub fn add(&mut self, chapter: Chapter) -> io::Result<()> {
        self.weight += if let Chapter::Part(part) = &chapter {
            part.weight()
        } else {
            0
        };
        self.chapters.push(chapter);
        if self.weight >= BLOCK_BYTES {
            self.write_block()
        } else {
            Ok(())
        }
    }

    pub fn finish(mut self) -> io::Result<W> {
        if !self.chapters.is_empty() {
            self.write_block()?;
        }
        self.write_block().map(|()| self.file)
    }

    fn write_block(&mut self) -> io::Result<()> {
        let packed = lz4_flex::compress_prepend_size(
            &rmp_serde::to_vec_named(&self.chapters).map_err(io::Error::other)?,
        );
        (self.chapters, self.weight) = (Vec::new(), 0);
        self.write_packed(&packed)
    }

    pub fn write_packed(&mut self, packed: &[u8]) -> io::Result<()> {
        self.checksum = xxh3_64_with_seed(packed, self.checksum);
        self.file.write_all(
            &[
                &(packed.len() as u32).to_le_bytes()[..],
                &self.checksum.to_le_bytes(),
            ]
            .concat(),
        )?;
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
        if !reader.take(MAGIC.len()).is_ok_and(|magic| magic == MAGIC) {
            return Err(invalid("it is not a ringkv backup".into()));
        }
        match u32::from_le_bytes(reader.array()?) {
            VERSION => Ok(reader),
            other => Err(invalid(format!(
                "it has format {other}, and this release reads format {VERSION}"
            ))),
        }
    }

    /// The chapters of the next block. There are none only after the last.
    pub fn next_block(&mut self) -> io::Result<Vec<Chapter>> {
        let start = self.position;
        let damaged = || invalid(format!("it is damaged in the block at byte {start}"));
        let (length, checksum) = (
            u32::from_le_bytes(self.array()?) as usize,
            u64::from_le_bytes(self.array()?),
        );
        let packed = self.take(
            Some(length)
                .filter(|&length| length <= MAX_BLOCK_BYTES)
                .ok_or_else(damaged)?,
        )?;
        // LZ4 packs 255 bytes into one at best, which bounds what a forged size can make us allocate.
        let is_plausible = |size: &[u8; 4]| {
            u32::from_le_bytes(*size) as usize <= MAX_BLOCK_BYTES.min(256 * length)
        };
        if xxh3_64_with_seed(&packed, std::mem::replace(&mut self.checksum, checksum)) != checksum
            || !packed.first_chunk().is_some_and(is_plausible)
        {
            return Err(damaged());
        }
        let chapters: Vec<Chapter> = lz4_flex::decompress_size_prepended(&packed)
            .ok()
            .and_then(|bytes| decode(&bytes).ok())
            .ok_or_else(damaged)?;
        if chapters.is_empty() && self.take(1).is_ok() {
            return Err(invalid("it goes on after its end".into()));
        }
        Ok(chapters)
    }

    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        Ok(self
            .take(N)?
            .try_into()
            .expect("`take` gives as many bytes as it is asked for"))
    }

    fn take(&mut self, length: usize) -> io::Result<Vec<u8>> {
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

fn invalid(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
