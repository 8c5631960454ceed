//! What `DUMP` returns: a type, a value, the RDB version in two bytes, and a checksum in eight.

use std::io;

use super::input::{CRC, Input, malformed};
use super::value::{Decoded, read_value};

pub fn is_intact(payload: &[u8]) -> bool {
    let parts = payload.split_last_chunk();
    parts.is_some_and(|(body, sum)| {
        body.len() >= 2 && CRC.checksum(body) == u64::from_le_bytes(*sum)
    })
}

/// It takes no more than about `allowance` bytes of memory. The checksum is left to [`is_intact`].
pub fn read_payload(payload: &[u8], allowance: u64) -> io::Result<Decoded> {
    let (body, &[low, high, ..]) = payload
        .split_last_chunk::<10>()
        .ok_or_else(|| malformed("it is too short"))?;
    let mut input = Input::new(body, u16::from_le_bytes([low, high]), allowance);
    let encoding = input.byte()?;
    let decoded = read_value(&mut input, encoding)?;
    if !input.is_at_end()? {
        return Err(malformed("more follows the value"));
    }
    Ok(decoded)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::api::content::Content;

    fn read(body: &[u8]) -> io::Result<Decoded> {
        read_payload(&[body, &[11, 0], &[0; 8]].concat(), 1 << 20)
    }

    #[test]
    fn a_compressed_string_cannot_claim_more_than_it_could_hold() {
        // One literal `a`, and then a copy of it of length 9.
        let lzf = [0, b'a', 0xe0, 0, 0];
        let with_length = |length: &[u8]| [&[0, 0xc3, 5], length, &lzf].concat();
        let Some(Content::Value(siblings)) = read(&with_length(&[10])).unwrap().content else {
            panic!("it is a string");
        };
        assert_eq!(siblings[0].value.bytes, "aaaaaaaaaa");
        for length in [&[11][..], &[0x7f, 0xff], &[0x81, 0x7f, 0, 0, 0, 0, 0, 0, 0]] {
            assert!(read(&with_length(length)).is_err());
        }
    }

    proptest! {
        #[test]
        fn no_payload_panics_or_outgrows_itself(encoding in 0..28u8, rest in prop::collection::vec(prop_oneof![0..16u8, any::<u8>()], 0..64)) {
            if let Ok(Decoded { content: Some(Content::List(items)), .. }) = read(&[&[encoding], &rest[..]].concat()) {
                prop_assert!(items.len() <= rest.len());
            }
        }
    }
}
