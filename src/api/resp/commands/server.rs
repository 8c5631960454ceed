//! The commands that ask about the server. They say what client libraries need to hear.

use super::databases::DATABASES;
use super::expiry::known_time;
use super::glob;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};

/// The release of Redis whose commands clients may expect.
pub const REDIS_VERSION: &str = "7.2.4";

/// `PING` and `ECHO`.
pub async fn ping(_: &Session, mut args: Args) -> Outcome {
    match &args.rest()[..] {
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

pub async fn info(session: &Session, mut args: Args) -> Outcome {
    let server = format!(
        "redis_version:{REDIS_VERSION}\r\nredis_mode:standalone\r\nringkv_version:{}",
        env!("CARGO_PKG_VERSION")
    );
    let is_loading = session.cluster_config().is_err();
    let persistence = format!("loading:{}", u8::from(is_loading));
    let sections = [
        ("Server", &server[..]),
        ("Persistence", &persistence),
        ("Replication", "role:master"),
        ("Cluster", "cluster_enabled:0"),
    ];

    let wanted: Vec<String> = std::iter::from_fn(|| args.option()).collect();
    let means_all = |name: &String| matches!(&name[..], "ALL" | "DEFAULT" | "EVERYTHING");
    let wants_all = wanted.is_empty() || wanted.iter().any(means_all);
    let texts: Vec<String> = sections
        .into_iter()
        .filter(|(title, _)| wants_all || wanted.contains(&title.to_uppercase()))
        .map(|(title, lines)| format!("# {title}\r\n{lines}\r\n"))
        .collect();
    Ok(texts.join("\r\n").into())
}

pub async fn config(_: &Session, mut args: Args) -> Outcome {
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
    ];
    let pairs = settings
        .into_iter()
        .filter(|(name, _)| is_wanted(name))
        .map(|(name, value)| (name.into(), value.to_owned().into()));
    Ok(Reply::Map(pairs.collect()))
}
