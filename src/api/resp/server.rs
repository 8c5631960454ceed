//! The commands about the connection and the server.

use bytes::Bytes;

use super::args::{Args, integer, shown};
use super::glob;
use super::reply::{Fault, OK, Outcome, Reply};
use super::session::Session;
use super::slot::Slot;
use super::table::{COMMANDS, Command};
use crate::api::Caller;
use crate::protocol::{DEFAULT_NAMESPACE, Request};
use crate::{Code, NamespaceSettings};

/// The release of Redis whose commands clients may expect.
const VERSION: &str = "7.2.4";
const DATABASES: i64 = 128;

pub(super) async fn hello(session: &mut Session, mut args: Args) -> Outcome {
    let resp3 = match args.optional().map(|version| integer(&version)) {
        None => session.resp3,
        Some(Some(version @ (2 | 3))) => version == 3,
        Some(Some(_)) => return Err(Fault("NOPROTO unsupported protocol version".into())),
        Some(None) => {
            return Err(Fault::new(
                "Protocol version is not an integer or out of range",
            ));
        }
    };
    let mut name = session.name.clone();
    while let Some(option) = args.option() {
        match (&option[..], args.len()) {
            ("AUTH", 2..) => log_in(session, &args.bytes().and_then(|_user| args.bytes())?)?,
            ("SETNAME", 1..) => name = client_name(args.bytes()?)?,
            // The word may be a misplaced token.
            _ => return Err(Fault::new("Syntax error in HELLO option")),
        }
    }
    session.admit()?;
    (session.resp3, session.name) = (resp3, name);
    let facts: [(_, Reply); 7] = [
        ("server", "redis".into()),
        ("version", VERSION.into()),
        ("proto", (2 + i64::from(resp3)).into()),
        ("id", session.id.into()),
        ("mode", "standalone".into()),
        ("role", "master".into()),
        ("modules", Reply::Array(Vec::new())),
    ];
    Ok(Reply::Map(
        facts.map(|(name, fact)| (name.into(), fact)).into(),
    ))
}

/// The user's name means nothing: the token says who it is.
pub(super) async fn auth(session: &mut Session, mut args: Args) -> Outcome {
    match &args.rest()[..] {
        [token] | [_, token] => log_in(session, token).map(|()| OK),
        _ => Err(Fault::SYNTAX),
    }
}

fn log_in(session: &mut Session, token: &[u8]) -> Outcome<()> {
    let caller: Caller = session
        .shared
        .access
        .identify(Some(String::from_utf8_lossy(token).trim()));
    match session.shared.access.admit(caller) {
        Ok(_) => session.caller = caller,
        Err(error) if error.code == Code::Unauthorized => {
            return Err(Fault(
                "WRONGPASS invalid username-password pair or user is disabled.".into(),
            ));
        }
        Err(error) => return Err(error.into()),
    }
    Ok(())
}

pub(super) async fn quit(session: &mut Session, _: Args) -> Outcome {
    session.is_closing = true;
    Ok(OK)
}

pub(super) async fn reset(session: &mut Session, _: Args) -> Outcome {
    *session = Session {
        id: session.id,
        ..Session::new(session.shared.clone())
    };
    Ok(Reply::Status("RESET".into()))
}

pub(super) async fn select(session: &mut Session, mut args: Args) -> Outcome {
    session.namespace = namespace_for(session, &args.bytes()?).await?;
    Ok(OK)
}

/// The namespace that a number or name means. A numbered one is created if it is missing.
pub(super) async fn namespace_for(session: &Session, word: &[u8]) -> Outcome<String> {
    let name = match integer(word) {
        Some(0) => return Ok(DEFAULT_NAMESPACE.into()),
        Some(number @ 1..DATABASES) => format!("db{number}"),
        Some(_) => return Err(Fault::new("DB index is out of range")),
        None => shown(word),
    };
    let mut found = session
        .ask::<NamespaceSettings>(Request::Namespace { name: name.clone() })
        .await;
    if integer(word).is_some()
        && found
            .as_ref()
            .is_err_and(|error| error.code == Code::UnknownNamespace)
    {
        found = session
            .ask(Request::PutNamespace {
                name: name.clone(),
                settings: NamespaceSettings::default(),
            })
            .await;
    }
    Ok(found.map(|_| name)?)
}

pub(super) fn number_of(namespace: &str) -> Option<i64> {
    if namespace == DEFAULT_NAMESPACE {
        Some(0)
    } else {
        integer(namespace.strip_prefix("db")?.as_bytes())
    }
}

pub(super) async fn client(session: &mut Session, mut args: Args) -> Outcome {
    match (&args.option().unwrap_or_default()[..], args.len()) {
        ("ID", 0) => Ok(session.id.into()),
        ("GETNAME", 0) => Ok(session.name.clone().into()),
        ("SETNAME", 1) => client_name(args.bytes()?)
            .map(|name| session.name = name)
            .map(|()| OK),
        ("SETINFO", 2) | ("NO-EVICT" | "NO-TOUCH", 1) | ("CAPA", 1..) => Ok(OK),
        ("INFO" | "LIST", 0) => {
            let (name, db) = (
                shown(session.name.as_deref().unwrap_or_default()),
                number_of(&session.namespace).unwrap_or(0),
            );
            Ok(format!(
                "id={} name={name} db={db} resp={}\n",
                session.id,
                2 + u8::from(session.resp3)
            )
            .into())
        }
        (other, _) => Err(unknown_subcommand("CLIENT", other)),
    }
}

fn client_name(name: Bytes) -> Outcome<Option<Bytes>> {
    if name.len() > 1024 || !name.iter().all(u8::is_ascii_graphic) {
        return Err(Fault::new(
            "Client names cannot contain spaces, newlines or special characters.",
        ));
    }
    Ok(Some(name).filter(|name| !name.is_empty()))
}

pub(super) async fn multi(session: &mut Session, _: Args) -> Outcome {
    if session.transaction.is_some() {
        return Err(Fault::new("MULTI calls can not be nested"));
    }
    session.transaction = Some(Default::default());
    Ok(OK)
}

pub(super) async fn exec(session: &mut Session, args: Args) -> Outcome {
    let transaction = session.transaction.take().ok_or_else(|| {
        Fault::new(format_args!(
            "{} without MULTI",
            args.command.to_uppercase()
        ))
    })?;
    if args.command == "discard" {
        return Ok(OK);
    }
    if transaction.has_failed {
        return Err(Fault(
            "EXECABORT Transaction discarded because of previous errors.".into(),
        ));
    }
    let (mut replies, mut room, mut scratch) =
        (Vec::new(), super::session::MAX_GATHERED, Vec::new());
    for call in transaction.calls {
        let reply = Reply::from(call.run_alone(session).await);
        scratch.clear();
        reply.write(&mut scratch, true);
        room = room.saturating_sub(scratch.len());
        replies.push(if room > 0 {
            reply
        } else {
            Reply::Error(Fault::new(
                "the command ran, but the replies are over 64 MiB",
            ))
        });
    }
    Ok(Reply::Array(replies))
}

pub(super) async fn ping(_: &Session, mut args: Args) -> Outcome {
    match &args.rest()[..] {
        [] => Ok(Reply::Status("PONG".into())),
        [message] => Ok(message.clone().into()),
        _ => Err(Fault::arity("ping")),
    }
}

pub(super) async fn ok(_: &Session, _: Args) -> Outcome {
    Ok(OK)
}

pub(super) async fn time(_: &Session, _: Args) -> Outcome {
    let millis = Slot::new(None, None).now;
    Ok(Reply::array(
        [millis / 1000, millis % 1000 * 1000].map(|part| part.to_string()),
    ))
}

pub(super) async fn info(session: &Session, mut args: Args) -> Outcome {
    let server = format!(
        "redis_version:{VERSION}\r\nredis_mode:standalone\r\nringkv_version:{}",
        env!("CARGO_PKG_VERSION")
    );
    let loading = format!(
        "loading:{}",
        u8::from(session.shared.access.config().is_err())
    );
    let sections = [
        ("Server", &server[..]),
        ("Persistence", &loading),
        ("Replication", "role:master"),
        ("Cluster", "cluster_enabled:0"),
    ];
    let asked: Vec<String> = std::iter::from_fn(|| args.option()).collect();
    let is_asked = |title: &str| {
        asked.is_empty()
            || asked.iter().any(|name| {
                ["ALL", "DEFAULT", "EVERYTHING", &title.to_uppercase()].contains(&&name[..])
            })
    };
    let shown = sections
        .into_iter()
        .filter(|(title, _)| is_asked(title))
        .map(|(title, lines)| format!("# {title}\r\n{lines}\r\n"));
    Ok(shown.collect::<Vec<_>>().join("\r\n").into())
}

pub(super) async fn config(_: &Session, mut args: Args) -> Outcome {
    if !args.flag("GET") {
        return Err(Fault::new(
            "ringkv supports only CONFIG GET: its settings are those of `ringkv serve` and of namespaces",
        ));
    }
    let (patterns, databases) = (args.rest(), DATABASES.to_string());
    let settings = [
        ("save", ""),
        ("appendonly", "yes"),
        ("databases", &databases),
    ]
    .into_iter();
    let asked = settings.filter(|(name, _)| {
        patterns
            .iter()
            .any(|pattern| glob::matches(pattern, name.as_bytes()))
    });
    Ok(Reply::Map(
        asked
            .map(|(name, value)| (name.into(), value.to_owned().into()))
            .collect(),
    ))
}

pub(super) async fn command(_: &Session, mut args: Args) -> Outcome {
    let describe = |command: &Command| {
        let flags = Reply::Set(vec![Reply::Status(
            if command.writes { "write" } else { "readonly" }.into(),
        )]);
        let (key, none) = (Reply::from(command.has_one_key), Reply::Set(Vec::new()));
        let front = [
            command.name.into(),
            command.arity.into(),
            flags,
            key.clone(),
            key.clone(),
            key,
        ];
        Reply::array(front.into_iter().chain(std::iter::repeat_n(none, 4)))
    };
    match (args.option().as_deref(), args.len()) {
        (None | Some("INFO"), 0) => Ok(Reply::array(COMMANDS.values().map(describe))),
        (Some("INFO"), ..1000) => {
            Ok(Reply::array(args.iter().map(|name| {
                COMMANDS.get(&name.to_ascii_lowercase()[..]).map(describe)
            })))
        }
        (Some("COUNT"), 0) => Ok(COMMANDS.len().into()),
        (Some("LIST"), 0) => Ok(Reply::array(COMMANDS.values().map(|command| command.name))),
        (other, _) => Err(unknown_subcommand("COMMAND", other.unwrap_or_default())),
    }
}

pub(super) fn unknown_subcommand(command: &str, name: &str) -> Fault {
    Fault::new(format_args!(
        "unknown subcommand or wrong number of arguments for '{name}': ringkv has only part of {command}"
    ))
}
