//! The `EXPIRE` and `TTL` families, for keys and, with an `H` before the name, for fields.
//!
//! The name tells the unit: a leading `P` means milliseconds, and a trailing `AT` or `TIME` means
//! a time since 1970 and not from now.

use super::slot::Slot;
use crate::Error;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply, printable};

/// The options `NX`, `XX`, `GT` and `LT`.
#[derive(Default)]
struct Conditions {
    if_none: bool,
    if_any: bool,
    if_later: bool,
    if_earlier: bool,
}

impl Conditions {
    fn parse(args: &mut Args) -> Outcome<Self> {
        let mut parsed = Self::default();
        while let Some(word) = args.optional() {
            let word = printable(&word);
            match &word.to_ascii_uppercase()[..] {
                "NX" => parsed.if_none = true,
                "XX" => parsed.if_any = true,
                "GT" => parsed.if_later = true,
                "LT" => parsed.if_earlier = true,
                _ => return Err(Fault::new(format_args!("Unsupported option {word}"))),
            }
        }

        if parsed.if_none && (parsed.if_any || parsed.if_later || parsed.if_earlier) {
            return Err(Fault::new(
                "NX and XX, GT or LT options at the same time are not compatible",
            ));
        }
        if parsed.if_later && parsed.if_earlier {
            return Err(Fault::new(
                "GT and LT options at the same time are not compatible",
            ));
        }
        Ok(parsed)
    }

    /// No expiry counts as later than any time.
    fn allow(&self, old: Option<i64>, new: i64) -> bool {
        match old {
            None => !self.if_any && !self.if_later,
            Some(_) if self.if_none => false,
            Some(old) if self.if_later => new > old,
            Some(old) if self.if_earlier => new < old,
            Some(_) => true,
        }
    }
}

/// The time in milliseconds since 1970 that `amount` means. `unit` is the name of the command or
/// option that it follows, such as `PEXPIRE` or `EXAT`. `None` if it overflows.
pub fn expiry_time(unit: &str, amount: i64, now: i64) -> Option<i64> {
    let unit = unit.to_ascii_lowercase();
    let millis_per_unit = if unit.starts_with('p') { 1 } else { 1000 };
    let origin = if unit.ends_with("at") { 0 } else { now };
    amount.checked_mul(millis_per_unit)?.checked_add(origin)
}

/// Refuses to reckon from the time of a node that has yet to learn it.
pub fn known_time(now: i64) -> Outcome<i64> {
    if now == 0 {
        return Err(Error::time_unknown().into());
    }
    Ok(now)
}

pub fn invalid_expiry(command: &str) -> Fault {
    Fault::new(format_args!("invalid expire time in '{command}' command"))
}

pub fn expire(mut args: Args, slot: &mut Slot) -> Outcome {
    // Redis reports a bad option before a bad amount.
    let amount = args.integer();
    let conditions = Conditions::parse(&mut args)?;
    let amount = amount?;

    let command = args.command;
    if amount < 0 && command.starts_with('h') {
        return Err(invalid_expiry(command));
    }
    let unit = command.trim_start_matches('h');
    let time =
        expiry_time(unit, amount, known_time(slot.now)?).ok_or_else(|| invalid_expiry(command))?;

    let applies = slot.value.is_some() && conditions.allow(slot.expires, time);
    if applies {
        slot.expire_at(Some(time));
    }
    Ok(applies.into())
}

/// Replies -1 for a value without an expiry, and -2 for an absent one.
pub fn time_left(args: Args, slot: &mut Slot) -> Outcome {
    let Some(expires) = slot.expires else {
        return Ok(Reply::Integer(if slot.value.is_some() { -1 } else { -2 }));
    };

    let unit = args.command.trim_start_matches('h');
    let millis = if unit.ends_with("time") {
        expires
    } else {
        (expires - known_time(slot.now)?).max(0)
    };
    if unit.starts_with('p') {
        Ok(millis.into())
    } else {
        Ok(((millis + 500) / 1000).into())
    }
}

pub fn persist(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.expires.take().is_some().into())
}
