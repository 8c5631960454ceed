//! The numbers of `INCRBYFLOAT`. Redis adds them as C's `long double`, which on x86 has 80 bits.

use num_bigint::BigUint;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

pub type LongDouble = X87DoubleExtended;

const DECIMALS: usize = 17;
const MAX_TEXT: usize = 5 << 10;
const EXPONENT_BIAS: i32 = 16_383;
const FRACTION_BITS: i32 = 63;

/// `None` also for a number that is too large or too small for the type.
pub fn parse(text: &[u8]) -> Option<LongDouble> {
    if text.len() >= MAX_TEXT {
        return None;
    }
    let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
    let text = match text.trim_start_matches(['+', '-']) {
        "inf" | "infinity" => {
            // With digits in place of the letters, the library checks the sign.
            let signed = text.replace(char::is_alphabetic, "1").parse().ok()?;
            return Some(LongDouble::INFINITY.copy_sign(signed));
        }
        // C needs no exponent in hexadecimal, but the library does.
        digits if digits.starts_with("0x") && !digits.contains('p') => format!("{text}p0"),
        digits if digits.starts_with("0x") || text.parse::<f64>().is_ok() => text,
        _ => return None,
    };

    let parsed = LongDouble::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let has_underflowed = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
    (parsed.value.is_finite() && !has_underflowed).then_some(parsed.value)
}

/// Whether an increment, of integers or of floats, would take this value.
pub fn is_number(text: &[u8]) -> bool {
    parse(text).is_some()
}

/// Formats a finite number, rounded to 17 decimals and without trailing zeros.
pub fn format(number: LongDouble) -> String {
    // The magnitude is `mantissa * 2^exponent`.
    let bits = number.to_bits();
    let mantissa = BigUint::from(bits as u64);
    let exponent = (bits >> 64 & 0x7fff) as i32 - EXPONENT_BIAS - FRACTION_BITS;

    // `exact` is the magnitude times `10^DECIMALS`, with `shift` bits after the binary point.
    let shift = (-exponent).max(1) as u32;
    let exact = (mantissa * 10u64.pow(DECIMALS as u32)) << (exponent + shift as i32);

    // Round to the nearest, and a tie to the even neighbour.
    let just_under_half = (BigUint::from(1u8) << (shift - 1)) - 1u8;
    let is_odd = exact.bit(shift.into());
    let rounded = (exact + just_under_half + u8::from(is_odd)) >> shift;

    let digits = format!("{rounded:0>width$}", width = DECIMALS + 1);
    let (integer, decimals) = digits.split_at(digits.len() - DECIMALS);
    let is_negative = number.is_negative() && rounded.bits() > 0;
    let sign = if is_negative { "-" } else { "" };
    format!("{sign}{integer}.{decimals}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}
