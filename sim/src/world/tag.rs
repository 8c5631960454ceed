//! Makes every written value unique, and finds it again in a reply or in a disk's raw bytes.

use std::fmt;

use bytes::Bytes;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use xxhash_rust::xxh3::xxh3_64;

const MAGIC: &[u8; 6] = b"\xfftag\xfe\x01";
const DOCUMENT_START: &str = "{\"tag\":";

/// The number of a request, and of the value that it wrote.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(pub usize);

/// What the document with some tag says.
pub struct Content {
    pub number: Option<u64>,
    pub letters: Vec<char>,
    pub words: Vec<&'static str>,
}

impl Content {
    pub const LETTERS: [char; 3] = ['x', 'y', 'z'];
    pub const WORDS: [&str; 3] = ["thé", "vert", "茶"];
}

impl Tag {
    pub(crate) fn content(self) -> Content {
        let bits = xxh3_64(&(self.0 as u64).to_le_bytes());
        fn chosen<T>(all: [T; 3], bits: u64) -> Vec<T> {
            let numbered = all.into_iter().enumerate();
            numbered
                .filter(|(bit, _)| bits >> bit & 1 == 1)
                .map(|(_, it)| it)
                .collect()
        }
        Content {
            number: Some((bits >> 8) % 12).filter(|&it| it < 10),
            letters: chosen(Content::LETTERS, bits),
            words: chosen(Content::WORDS, bits >> 3),
        }
    }

    /// A JSON value that carries this tag, and has its content.
    pub(crate) fn document(self) -> Bytes {
        let Content {
            number,
            letters,
            words,
        } = self.content();
        let number = number.map_or("\"none\"".into(), |it| it.to_string());
        let letters = Vec::from_iter(letters.iter().map(char::to_string));
        let words = words.join(" ");
        format!(
            "{DOCUMENT_START}{},\"n\":{number},\"s\":{letters:?},\"t\":\"{words}\"}}",
            self.0
        )
        .into()
    }

    /// The media type of a large value that carries this tag.
    pub(crate) fn media_type(self) -> String {
        format!("sim/large;{DOCUMENT_START}{},", self.0)
    }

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
            .filter(|tag| {
                tag.value(value.len()) == value
                    || tag.document() == value
                    || tag.media_type().as_bytes() == value
            })
            .unwrap_or(Self(usize::MAX))
    }

    /// Every tag in these bytes. The search needs no knowledge of the node's formats, and so cannot
    /// share their bugs.
    pub fn find_all(bytes: &[u8]) -> impl Iterator<Item = Self> {
        let of_values = memchr::memmem::find_iter(bytes, MAGIC)
            .filter_map(|at| bytes[at + MAGIC.len()..].first_chunk())
            .map(|number| u32::from_be_bytes(*number) as usize);
        let of_documents = memchr::memmem::find_iter(bytes, DOCUMENT_START).filter_map(|at| {
            let digits = bytes[at + DOCUMENT_START.len()..]
                .split(|&byte| byte == b',')
                .next()?;
            str::from_utf8(digits).ok()?.parse().ok()
        });
        of_values.chain(of_documents).map(Self)
    }
}

impl fmt::Display for Tag {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "#{}", self.0)
    }
}
