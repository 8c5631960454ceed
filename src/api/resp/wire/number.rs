//! Numbers as Redis parses and formats them.

/// Accepts only the canonical form: no plus sign, no blanks and no leading zeros.
pub fn parse_integer(text: &[u8]) -> Option<i64> {
    let is_canonical = matches!(text, [b'0'] | [b'1'..=b'9', ..] | [b'-', b'1'..=b'9', ..]);
    if !is_canonical {
        return None;
    }
    str::from_utf8(text).ok()?.parse().ok()
}

/// Accepts `inf`, but neither NaN nor digits that overflow a double.
pub fn parse_double(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.parse().ok()?;
    let is_named_infinity = number.is_infinite() && !text.iter().any(u8::is_ascii_digit);
    (number.is_finite() || is_named_infinity).then_some(number)
}

/// The fewest digits that parse back to the number, with an exponent where Valkey writes one.
pub fn format_double(number: f64) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific;
    };
    let Ok(exponent) = exponent.parse::<i32>() else {
        return scientific;
    };

    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let decimals = digits - 1 - exponent;
    let is_plain = if decimals <= 0 {
        -decimals < 8 || number.abs() < 2f64.powi(62)
    } else {
        decimals < 7 || exponent.abs() < 4
    };
    if is_plain {
        number.to_string()
    } else {
        format!("{mantissa}e{exponent:+}")
    }
}
