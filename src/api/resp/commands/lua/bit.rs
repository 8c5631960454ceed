//! The library `bit`: operations on signed integers of 32 bits.

use super::native::{Call, Natives, Returned};

/// 2^52 + 2^51. To add it rounds a number, and leaves the integer in the low bits of the double.
const ROUNDER: f64 = 6_755_399_441_055_744.0;

pub fn install(natives: &Natives) -> mlua::Result<()> {
    let bit = natives.library("bit")?;
    natives.add(&bit, "tobit", |call| bits(call, 1))?;
    natives.add(&bit, "bnot", |call| Ok(!bits(call, 1)?))?;
    natives.add(&bit, "bswap", |call| Ok(bits(call, 1)?.swap_bytes()))?;
    natives.add(&bit, "band", |call| fold(call, |a, b| a & b))?;
    natives.add(&bit, "bor", |call| fold(call, |a, b| a | b))?;
    natives.add(&bit, "bxor", |call| fold(call, |a, b| a ^ b))?;
    natives.add(&bit, "lshift", |call| shift(call, i32::wrapping_shl))?;
    natives.add(&bit, "arshift", |call| shift(call, i32::wrapping_shr))?;
    natives.add(&bit, "rshift", |call| {
        shift(call, |bits, by| (bits as u32).wrapping_shr(by) as i32)
    })?;
    natives.add(&bit, "rol", |call| shift(call, i32::rotate_left))?;
    natives.add(&bit, "ror", |call| shift(call, i32::rotate_right))?;
    natives.add(&bit, "tohex", to_hex)
}

fn bits(call: &Call, position: usize) -> Returned<i32> {
    Ok((call.number(position)? + ROUNDER).to_bits() as i32)
}

fn fold(call: &Call, combine: fn(i32, i32) -> i32) -> Returned<i32> {
    (2..=call.argument_count).try_fold(bits(call, 1)?, |so_far, position| {
        // An argument may be a long string of digits.
        call.limits.check_time()?;
        Ok(combine(so_far, bits(call, position)?))
    })
}

fn shift(call: &Call, apply: fn(i32, u32) -> i32) -> Returned<i32> {
    Ok(apply(bits(call, 1)?, bits(call, 2)? as u32))
}

/// A negative number of digits asks for capitals.
fn to_hex(call: &Call) -> Returned<String> {
    let digits = if call.argument_count < 2 {
        8
    } else {
        bits(call, 2)?
    };
    let all = format!("{:08x}", bits(call, 1)?);
    let last = &all[8 - digits.unsigned_abs().min(8) as usize..];
    Ok(if digits < 0 {
        last.to_uppercase()
    } else {
        last.into()
    })
}
