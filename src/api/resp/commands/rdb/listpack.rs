//! The compact encoding of Redis 7 and later: a header, entries that each end with their own length, and an end mark.

use std::io::{self, Read};

use bytes::{Buf, Bytes};

use super::input::{Input, malformed};

const END: u8 = 0xff;
/// In the header, it stands for any number of entries.
const MANY: u16 = u16::MAX;

/// Numbers are given as their digits.
pub(super) fn read_listpack(input: &mut Input<impl Read>) -> io::Result<Vec<Bytes>> {
    let damaged = || malformed("a packed collection is damaged");
    let packed = input.string()?;
    let mut rest = &packed[..];
    let (Ok(size), Ok(count)) = (rest.try_get_u32_le(), rest.try_get_u16_le()) else {
        return Err(damaged());
    };

    let mut items = Vec::new();
    while rest != [END] {
        input.charge(1, 0)?;
        let before = rest.len();
        items.push(take_item(&mut rest).ok_or_else(damaged)?);
        let length = before - rest.len();
        take_back_length(&mut rest, length).ok_or_else(damaged)?;
    }
    let is_whole =
        size as usize == packed.len() && (count == MANY || items.len() == usize::from(count));
    is_whole.then_some(items).ok_or_else(damaged)
}

fn take_item(rest: &mut &[u8]) -> Option<Bytes> {
    let digits = |number: i64| Some(number.to_string().into());
    let first = rest.try_get_u8().ok()?;
    let length = match first {
        0x00..0x80 => return digits(first.into()),
        0x80..0xc0 => usize::from(first & 0x3f),
        0xc0..0xe0 => {
            let thirteen_bits = i16::from_be_bytes([first, rest.try_get_u8().ok()?]) << 3 >> 3;
            return digits(thirteen_bits.into());
        }
        0xe0..0xf0 => u16::from_be_bytes([first & 0x0f, rest.try_get_u8().ok()?]).into(),
        0xf0 => rest.try_get_u32_le().ok()? as usize,
        0xf1 => return digits(rest.try_get_i16_le().ok()?.into()),
        0xf2 => return digits(rest.try_get_uint_le(3).ok()?.cast_signed() << 40 >> 40),
        0xf3 => return digits(rest.try_get_i32_le().ok()?.into()),
        0xf4 => return digits(rest.try_get_i64_le().ok()?),
        _ => return None,
    };
    rest.split_off(..length).map(Bytes::copy_from_slice)
}

/// Each byte has seven bits of it. Servers differ in whether some lengths, such as 16,383, get a leading zero.
fn take_back_length(rest: &mut &[u8], length: usize) -> Option<()> {
    let mut stated = usize::from(rest.try_get_u8().ok()?);
    while stated < length {
        let next = rest.try_get_u8().ok()?.checked_sub(0x80)?;
        stated = stated << 7 | usize::from(next);
    }
    (stated == length).then_some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(count: u16, entries: &[&[u8]]) -> io::Result<Vec<Bytes>> {
        let entries = entries.concat();
        let size = entries.len() as u32 + 7;
        let head = [&[0x80], &size.to_be_bytes()[..], &size.to_le_bytes()].concat();
        let string = [&head[..], &count.to_le_bytes(), &entries, &[END]].concat();
        read_listpack(&mut Input::new(&string[..], 11, u64::MAX))
    }

    #[test]
    fn numbers_keep_their_sign() {
        let entries: [&[u8]; 3] = [&[0x7f, 1], &[0xdf, 0xff, 2], &[0xf2, 0, 0, 0x80, 4]];
        assert_eq!(read(3, &entries).unwrap(), ["127", "-1", "-8388608"]);
        assert!(read(2, &entries).is_err());
    }

    #[test]
    fn a_back_length_may_have_a_leading_zero_and_must_be_right() {
        let long = [&[0xf0], &16_378_u32.to_le_bytes()[..], &[b'a'; 16_378]].concat();
        let next = |back: &[u8]| read(2, &[&long, back, &[0x81, b'x', 2]]).map(|it| it[1].clone());
        assert_eq!(next(&[0x7f, 0xff]).unwrap(), "x");
        assert_eq!(next(&[0, 0xff, 0xff]).unwrap(), "x");
        assert!(next(&[0x7f, 0xfe]).is_err());
    }
}
