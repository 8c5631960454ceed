//! The lengths, numbers and strings that RDB is made of.

use std::io::{self, Read};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use crc::{CRC_64_REDIS, Crc, Digest};
use rdb::constants::{encoding, module_op_code};
use rdb::{RdbDecoder, RdbValue};

pub(super) static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_REDIS);
/// Valkey 9 went on from this version, and gives some numbers another meaning than Redis does.
const FIRST_VALKEY_VERSION: u16 = 80;
/// Three bytes of LZF stand for 264 at most.
const MAX_LZF_RATIO: u64 = 88;
/// About what a string takes in memory besides its bytes.
const STRING_OVERHEAD: u64 = 64;

pub(super) struct Input<R> {
    reader: R,
    pub version: u16,
    /// How many more bytes of memory it may fill.
    allowance: u64,
    digest: Digest<'static, u64>,
}

enum Length {
    Plain(u64),
    /// Names the encoding of the string that follows.
    Encoded(u64),
}

impl<R: Read> Input<R> {
    pub fn new(reader: R, version: u16, allowance: u64) -> Self {
        Self {
            reader,
            version,
            allowance,
            digest: CRC.digest(),
        }
    }

    pub fn is_valkey(&self) -> bool {
        self.version >= FIRST_VALKEY_VERSION
    }

    /// That of all that has been read.
    pub fn checksum(&self) -> u64 {
        self.digest.clone().finalize()
    }

    pub fn is_at_end(&mut self) -> io::Result<bool> {
        Ok(self.reader.read(&mut [0])? == 0)
    }

    pub fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.reader.read_exact(&mut bytes)?;
        self.digest.update(&bytes);
        Ok(bytes)
    }

    pub fn byte(&mut self) -> io::Result<u8> {
        self.array().map(u8::from_le_bytes)
    }

    /// Milliseconds since 1970.
    pub fn millis(&mut self) -> io::Result<i64> {
        self.array().map(i64::from_le_bytes)
    }

    pub fn length(&mut self) -> io::Result<u64> {
        match self.length_or_encoding()? {
            Length::Plain(length) => Ok(length),
            Length::Encoded(_) => Err(malformed("a length is missing")),
        }
    }

    /// A length, and then so many of what `read` reads.
    pub fn sequence<T>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> io::Result<T>,
    ) -> io::Result<Vec<T>> {
        (0..self.length()?).map(|_| read(self)).collect()
    }

    pub fn string(&mut self) -> io::Result<Bytes> {
        let digits = |number: i32| number.to_string().into_bytes();
        let bytes = match self.length_or_encoding()? {
            Length::Plain(length) => self.bytes(length)?,
            Length::Encoded(encoding::INT8) => digits(i8::from_le_bytes(self.array()?).into()),
            Length::Encoded(encoding::INT16) => digits(i16::from_le_bytes(self.array()?).into()),
            Length::Encoded(encoding::INT32) => digits(i32::from_le_bytes(self.array()?)),
            Length::Encoded(encoding::LZF) => self.compressed()?,
            Length::Encoded(_) => return Err(malformed("a string has an unknown encoding")),
        };
        self.charge(1, 0)?;
        Ok(bytes.into())
    }

    pub fn bytes(&mut self, length: u64) -> io::Result<Vec<u8>> {
        self.charge(0, length)?;
        let mut bytes = Vec::new();
        if self.reader.by_ref().take(length).read_to_end(&mut bytes)? as u64 != length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.digest.update(&bytes);
        Ok(bytes)
    }

    /// The items of a string in an older compact encoding, which `packed_as` names by a type that has it.
    pub fn unpacked(&mut self, packed_as: u8) -> io::Result<Vec<Bytes>> {
        let packed = self.string()?;
        // An item takes two bytes at least.
        let most_items = packed.len() as u64 / 2;
        self.charge(most_items, 0)?;

        // The library reads only files. This one has one key, with an empty name and a length of 64 bits.
        let length = (packed.len() as u64).to_be_bytes();
        let head = [b"REDIS0011", &[packed_as, 0, 0x81][..], &length].concat();
        let file = RdbDecoder::new(head.chain(&packed[..]), rdb::Simple::new());
        let items = match file.and_then(|mut file| file.next().transpose()) {
            Ok(Some(
                RdbValue::Set { members: items, .. } | RdbValue::List { values: items, .. },
            )) => items,
            Ok(Some(RdbValue::Hash { values, .. })) => {
                values.into_iter().flat_map(<[_; 2]>::from).collect()
            }
            _ => return Err(malformed("a packed collection is damaged")),
        };
        self.allowance += most_items.saturating_sub(items.len() as u64) * STRING_OVERHEAD;
        Ok(items.into_iter().map(Bytes::from).collect())
    }

    /// Passes over what a module has stored.
    pub fn skip_module_data(&mut self) -> io::Result<()> {
        loop {
            match self.length()? {
                module_op_code::EOF => return Ok(()),
                module_op_code::SINT | module_op_code::UINT => _ = self.length()?,
                module_op_code::FLOAT => _ = self.array::<4>()?,
                module_op_code::DOUBLE => _ = self.array::<8>()?,
                module_op_code::STRING => _ = self.string()?,
                _ => return Err(malformed("a module's data is damaged")),
            }
        }
    }

    /// Counts memory against the allowance.
    pub fn charge(&mut self, strings: u64, bytes: u64) -> io::Result<()> {
        let charge = strings
            .saturating_mul(STRING_OVERHEAD)
            .saturating_add(bytes);
        let left = self.allowance.checked_sub(charge);
        self.allowance =
            left.ok_or_else(|| malformed("it is too large, or a length is damaged"))?;
        Ok(())
    }

    fn compressed(&mut self) -> io::Result<Vec<u8>> {
        let (stored, length) = (self.length()?, self.length()?);
        let bytes = self.bytes(stored)?;
        self.charge(0, length)?;
        let is_possible = length <= stored.saturating_mul(MAX_LZF_RATIO);
        let string = is_possible.then(|| lzf::decompress(&bytes, length as usize).ok());
        let string = string.flatten().filter(|it| it.len() as u64 == length);
        string.ok_or_else(|| malformed("a compressed string is damaged"))
    }

    fn length_or_encoding(&mut self) -> io::Result<Length> {
        let first = self.byte()?;
        let low_bits = u64::from(first & 0x3f);
        Ok(match first {
            0x00..0x40 => Length::Plain(low_bits),
            0x40..0x80 => Length::Plain(low_bits << 8 | u64::from(self.byte()?)),
            0x80 => Length::Plain(u32::from_be_bytes(self.array()?).into()),
            0x81 => Length::Plain(u64::from_be_bytes(self.array()?)),
            0xc0.. => Length::Encoded(low_bits),
            _ => return Err(malformed("a length is damaged")),
        })
    }
}

/// A number that is stored as text.
pub(super) fn number<T: std::str::FromStr>(text: &[u8]) -> io::Result<T> {
    let number = str::from_utf8(text).ok().and_then(|it| it.parse().ok());
    number.ok_or_else(|| malformed("a number is damaged"))
}

pub(super) fn time_of(millis: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(millis.max(0) as u64)
}

pub(super) fn malformed(cause: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.into())
}
