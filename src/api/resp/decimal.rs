//! The numbers of `INCRBYFLOAT`. Redis adds them as C's `long double`, which on x86 has 80 bits.

use num_bigint::BigUint;
use rustc_apfloat::ieee::X87DoubleExtended;
use rustc_apfloat::{Float, Round, Status};

pub(super) type Wide = X87DoubleExtended;

const DECIMALS: usize = 17;
const MAX_TEXT: usize = 5 << 10;

/// `None` also for what is too large or too small for the type.
pub(super) fn parse(text: &[u8]) -> Option<Wide> {
    let text = str::from_utf8(text)
        .ok()
        .filter(|text| text.len() < MAX_TEXT)?
        .to_ascii_lowercase();
    let text = match text.trim_start_matches(['+', '-']) {
        "inf" | "infinity" => {
            return Some(
                Wide::INFINITY.copy_sign(text.replace(char::is_alphabetic, "1").parse().ok()?),
            );
        }
        // C needs no exponent in hexadecimal, and the library does.
        digits if digits.starts_with("0x") && !digits.contains('p') => format!("{text}p0"),
        digits if digits.starts_with("0x") || text.parse::<f64>().is_ok() => text,
        _ => return None,
    };
    let parsed = Wide::from_str_r(&text, Round::NearestTiesToEven).ok()?;
    let has_vanished = parsed.status.contains(Status::UNDERFLOW) && parsed.value.is_zero();
    (parsed.value.is_finite() && !has_vanished).then_some(parsed.value)
}

/// A finite number, rounded to 17 decimals and without trailing zeros.
pub(super) fn spell(number: Wide) -> String {
    let (bits, one) = (number.to_bits(), BigUint::from(1u8));
    let exponent = (bits >> 64 & 0x7fff) as i32 - 16_383 - 63;
    let shift = (-exponent).max(1) as u32;
    let exact =
        (BigUint::from(bits as u64) * 10u64.pow(DECIMALS as u32)) << (exponent + shift as i32);
    // Half goes to the even neighbour.
    let rounded =
        (&exact + (&one << (shift - 1)) - &one + u8::from(exact.bit(shift.into()))) >> shift;
    let digits = format!("{rounded:0>width$}", width = DECIMALS + 1);
    let (whole, decimals) = digits.split_at(digits.len() - DECIMALS);
    let sign = if number.is_negative() && rounded.bits() > 0 {
        "-"
    } else {
        ""
    };
    format!("{sign}{whole}.{decimals}")
        .trim_end_matches('0')
        .trim_end_matches('.')
        .to_owned()
}
