//! The commands that ask about the server. They say what client libraries need to hear.

use super::databases::DATABASES;
use super::expiry::known_time;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::types::glob;

/// The release of Redis whose commands clients may expect.
pub const REDIS_VERSION: &str = "7.2.4";

const NOTIFICATIONS: &str = "notify-keyspace-events";
const NOTIFIED_EVENTS: &str = "xKE";

/// `PING` and `ECHO`.
pub async fn ping(session: &Session, mut args: Args) -> Outcome {
    match &args.rest()[..] {
        message @ ([] | [_]) if session.only_listens() => Ok(Reply::array([
            "pong".into(),
            message.first().cloned().unwrap_or_default(),
        ])),
        [] => Ok(Reply::Status("PONG".into())),
        [message] => Ok(message.clone().into()),
        _ => Err(Fault::arity("ping")),
    }
}

/// For the commands that have nothing to do here.
pub async fn ok(_: &Session, _: Args) -> Outcome {
    Ok(OK)
}

pub async fn time(session: &Session, _: Args) -> Outcome {
    let now = known_time(session.now())?;
    let seconds = now / 1000;
    let micros = now % 1000 * 1000;
    Ok(Reply::array([seconds.to_string(), micros.to_string()]))
}

/// Every node takes writes, and has no replicas in Redis's sense.
pub async fn role(_: &Session, _: Args) -> Outcome {
    let replicas = Reply::Array(Vec::new());
    Ok(Reply::Array(vec![
        "master".into(),
        Reply::Integer(0),
        replicas,
    ]))
}

pub async fn config(_: &Session, mut args: Args) -> Outcome {
    if args.flag("SET") && args.len() == 2 && args.flag(NOTIFICATIONS) {
        let events = args.bytes()?;
        if !events
            .iter()
            .all(|flag| NOTIFIED_EVENTS.as_bytes().contains(flag))
        {
            return Err(Fault::new(
                "ringkv notifies only of expiry, and needs no setting for that",
            ));
        }
        return Ok(OK);
    }
    if !args.flag("GET") {
        return Err(Fault::new(
            "ringkv supports only CONFIG GET: its settings are those of `ringkv serve` and of namespaces",
        ));
    }
    let patterns = args.rest();
    let is_wanted = |name: &str| {
        patterns
            .iter()
            .any(|pattern| glob::matches(pattern, name.as_bytes()))
    };

    let databases = DATABASES.to_string();
    let settings = [
        ("save", ""),
        ("appendonly", "yes"),
        ("databases", &databases),
        (NOTIFICATIONS, NOTIFIED_EVENTS),
        ("maxmemory", "0"),
        ("maxmemory-policy", "noeviction"),
    ];
    let pairs = settings
        .into_iter()
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, value)| (name.into(), value.to_owned().into()));
    Ok(Reply::Map(pairs.collect()))
}
