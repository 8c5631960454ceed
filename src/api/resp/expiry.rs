//! The `EXPIRE` and `TTL` families.

use super::args::Args;
use super::reply::{Fault, Outcome};
use super::slot::Slot;

/// The moment that an amount stands for, after an option or a command of this name.
pub(super) fn moment(name: &str, amount: i64, now: i64, command: &str) -> Outcome<i64> {
    let name = name.to_ascii_lowercase();
    let millis = amount.checked_mul(if name.starts_with('p') { 1 } else { 1000 });
    millis
        .and_then(|millis| millis.checked_add(if name.ends_with("at") { 0 } else { now }))
        .ok_or_else(|| invalid(command))
}

pub(super) fn invalid(command: &str) -> Fault {
    Fault::new(format_args!("invalid expire time in '{command}' command"))
}

pub(super) fn expire(mut args: Args, slot: &mut Slot) -> Outcome {
    let (amount, mut options) = (args.integer(), Vec::new());
    while let Some(word) = args.optional() {
        let known = ["NX", "XX", "GT", "LT"]
            .into_iter()
            .find(|known| word.eq_ignore_ascii_case(known.as_bytes()));
        options.push(known.ok_or_else(|| {
            Fault::new(format_args!(
                "Unsupported option {}",
                super::args::shown(&word)
            ))
        })?);
    }
    if options.contains(&"NX") && options.iter().any(|&option| option != "NX") {
        return Err(Fault::new(
            "NX and XX, GT or LT options at the same time are not compatible",
        ));
    }
    if options.contains(&"GT") && options.contains(&"LT") {
        return Err(Fault::new(
            "GT and LT options at the same time are not compatible",
        ));
    }
    let amount = amount?;
    if amount < 0 && args.command.starts_with('h') {
        return Err(invalid(args.command));
    }
    let time = moment(
        args.command.trim_start_matches('h'),
        amount,
        slot.now,
        args.command,
    )?;
    let allows = |option: &str| match (option, slot.expires) {
        ("NX", old) => old.is_none(),
        ("XX", old) => old.is_some(),
        ("GT", old) => old.is_some_and(|old| time > old),
        (_, old) => old.is_none_or(|old| time < old),
    };
    let applies = slot.value.is_some() && options.into_iter().all(allows);
    if applies {
        slot.expire_at(Some(time));
    }
    Ok(applies.into())
}

pub(super) fn time_left(args: Args, slot: &mut Slot) -> Outcome {
    let (name, Some(expires)) = (args.command.trim_start_matches('h'), slot.expires) else {
        return Ok(if slot.value.is_some() { -1i64 } else { -2 }.into());
    };
    let millis = if name.ends_with("time") {
        expires
    } else {
        (expires - slot.now).max(0)
    };
    Ok(if name.starts_with('p') {
        millis
    } else {
        (millis + 500) / 1000
    }
    .into())
}

pub(super) fn persist(_: Args, slot: &mut Slot) -> Outcome {
    Ok(slot.expires.take().is_some().into())
}
