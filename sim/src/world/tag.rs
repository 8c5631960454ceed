//! Makes every written value unique, and finds it again in a reply or in a disk's raw bytes.

use std::fmt;

use bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const MAGIC: &[u8; 6] = b"\xfftag\xfe\x01";

/// The number of a request, and of the value that it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub usize);

impl Tag {
    /// A value of at least `size` bytes that carries this tag.
    pub fn value(self, size: usize) -> Bytes {
        let tag = [MAGIC.as_slice(), &(self.0 as u32).to_be_bytes()].concat();
        // Noise, which no compression shortens.
        let mut bytes = vec![0; size.max(tag.len())];
        Xoshiro256PlusPlus::seed_from_u64(self.0 as u64).fill(&mut bytes[..]);
        bytes[..tag.len()].copy_from_slice(&tag);
        bytes.into()
    }

    /// The tag of a whole value. One that is not intact gets a tag that no request has.
    pub fn of(value: &[u8]) -> Self {
        Self::find_all(value)
            .next()
            .filter(|tag| tag.value(value.len()) == value)
            .unwrap_or(Self(usize::MAX))
    }

    /// Every tag in these bytes. The search needs no knowledge of the node's formats, and so cannot
    /// share their bugs.
    pub fn find_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        memchr::memmem::find_iter(bytes, MAGIC)
            .filter_map(|at| bytes[at + MAGIC.len()..].first_chunk())
            .map(|number| Self(u32::from_be_bytes(*number) as usize))
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
