//! The sort keys of numbers. They hold the decimal digits, so nothing is rounded, and `1`, `1.0` and `10e-1` are one.
//!
//! ```text
//! positive   3   exponent   digits           0.digits × 10^exponent, with no zero at either end
//! zero       2
//! negative   1   the same with every bit flipped, and then 255
//! ```

use bigdecimal::BigDecimal;
use num_bigint::BigInt;

const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
/// Beyond every double. The bounds keep a sum short, since that has all digits from the largest to the smallest.
const MAX_EXPONENT: i64 = 400;
const MAX_DIGITS: usize = 400;

/// `None` unless the text is a decimal number. White space around it, a plus sign and leading zeros are allowed.
pub fn sort_key(text: &str) -> Option<Vec<u8>> {
    let text = text.trim();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits.clone().all(|it| it.is_ascii_digit()) {
        return None;
    }
    let exponent: i32 = exponent.parse().ok()?;

    let count_zeros =
        |digits: &mut dyn Iterator<Item = u8>| digits.take_while(|&it| it == b'0').count();
    let leading_zeros = count_zeros(&mut digits.clone());
    let trailing_zeros = count_zeros(&mut digits.clone().rev());
    let significant = (whole.len() + fraction.len()).saturating_sub(leading_zeros + trailing_zeros);
    if significant == 0 {
        return Some(vec![ZERO]);
    }
    let exponent = i64::from(exponent) + whole.len() as i64 - leading_zeros as i64;
    if exponent.abs() > MAX_EXPONENT || significant > MAX_DIGITS {
        return None;
    }

    let mut key = Vec::with_capacity(significant + 4);
    key.push(POSITIVE);
    key.extend(((exponent + MAX_EXPONENT) as u16).to_be_bytes());
    key.extend(digits.skip(leading_zeros).take(significant));
    if text.starts_with('-') {
        key.iter_mut().for_each(|byte| *byte = !*byte);
        key[0] = NEGATIVE;
        // So that -0.1 comes after -0.12.
        key.push(u8::MAX);
    }
    Some(key)
}

/// The number of a key that [`sort_key`] has made.
pub fn decimal(sort_key: &[u8]) -> BigDecimal {
    match sort_key {
        [NEGATIVE, flipped @ .., _] => -magnitude(&Vec::from_iter(flipped.iter().map(|it| !it))),
        [POSITIVE, rest @ ..] => magnitude(rest),
        _ => BigDecimal::default(),
    }
}

/// With no exponent, and no zero at the end of its fraction.
pub fn spell(number: &BigDecimal) -> String {
    number.normalized().to_plain_string()
}

fn magnitude(bytes: &[u8]) -> BigDecimal {
    let (exponent, digits) = bytes
        .split_first_chunk()
        .expect("a sort key has an exponent");
    let exponent = i64::from(u16::from_be_bytes(*exponent)) - MAX_EXPONENT;
    let integer = BigInt::parse_bytes(digits, 10).expect("a sort key has digits");
    BigDecimal::new(integer, digits.len() as i64 - exponent)
}
