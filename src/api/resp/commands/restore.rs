//! `RESTORE`, which stores what the `DUMP` of a Redis or Valkey server has returned.

use std::time::{Duration, UNIX_EPOCH};

use super::move_lock::is_in_memory;
use super::rdb::{Decoded, is_intact, read_payload};
use super::whole_key::WholeKey;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome};
use crate::protocol::{Ttl, Type};

/// The most memory that a payload may take once it is unpacked.
const ALLOWANCE: u64 = 256 << 20;

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let mut ttl = Args::new(args.command, [args.bytes()?]);
    let payload = args.bytes()?;
    let (replaces, is_absolute) = read_options(args)?;
    if !replaces && session.exists(&key).await? {
        return Err(Fault("BUSYKEY Target key name already exists.".into()));
    }
    let millis = u64::try_from(ttl.integer()?);
    let millis = millis.map_err(|_| Fault::new("Invalid TTL value, must be >= 0"))?;

    let decode = move || is_intact(&payload).then(|| read_payload(&payload, ALLOWANCE));
    let content = match session.shared().env.compute(decode).await.flatten() {
        None => return Err(Fault::new("DUMP payload version or checksum are wrong")),
        Some(Err(cause)) => return Err(Fault::new(format_args!("Bad data format: {cause}"))),
        Some(Ok(Decoded {
            content: Some(content),
            left_out: None,
        })) => content,
        Some(Ok(Decoded { left_out, .. })) => {
            let what = left_out.unwrap_or_default();
            return Err(Fault::new(format_args!("ringkv cannot hold {what}")));
        }
    };
    // Before the old content is deleted.
    content.check_limits().map_err(Fault::new)?;
    if content.holds() != Type::Value && is_in_memory(session) {
        return Err(Fault::new("a memory namespace holds only strings"));
    }

    let now = session.now().max(0) as u64;
    let end = if is_absolute {
        millis
    } else {
        now.saturating_add(millis)
    };
    let ttl = match millis {
        0 => Ttl::Forever,
        _ if end <= now => return session.delete(&key).await.map(|_| OK),
        _ => Ttl::Until(UNIX_EPOCH + Duration::from_millis(end)),
    };
    WholeKey::new(content, ttl).store(session, &key).await?;
    Ok(OK)
}

/// Whether it has `REPLACE`, and `ABSTTL`. Nothing here is evicted by what the others give.
fn read_options(mut args: Args) -> Outcome<(bool, bool)> {
    let (mut replaces, mut is_absolute) = (false, false);
    while let Some(option) = args.option() {
        match &*option {
            "REPLACE" => replaces = true,
            "ABSTTL" => is_absolute = true,
            "IDLETIME" => _ = args.at_least(0, "Invalid IDLETIME value, must be >= 0")?,
            "FREQ" => _ = args.at_least(0, "Invalid FREQ value, must be >= 0 and <= 255")?,
            _ => return Err(Fault::SYNTAX),
        }
    }
    Ok((replaces, is_absolute))
}
