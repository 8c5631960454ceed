//! The commands that change the state of the client's connection.

use bytes::Bytes;

use super::client_list;
use super::databases::namespace_for;
use super::server::REDIS_VERSION;
use crate::api::resp::session::{Session, Transaction};
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply, Version};

pub async fn hello(session: &mut Session, mut args: Args) -> Outcome {
    let version = match args.optional() {
        Some(word) => parse_version(&word)?,
        None => session.version,
    };
    let mut name = session.name.clone();
    while let Some(option) = args.option() {
        match (&option[..], args.len()) {
            ("AUTH", 2..) => {
                let _user = args.bytes()?;
                session.log_in(&args.bytes()?)?;
            }
            ("SETNAME", 1..) => name = client_name(args.bytes()?)?,
            // Do not echo the word, which may be a misplaced token.
            _ => return Err(Fault::new("Syntax error in HELLO option")),
        }
    }
    session.check_login()?;
    session.version = version;
    session.name = name;

    Ok(Reply::Map(vec![
        ("server".into(), "redis".into()),
        ("version".into(), REDIS_VERSION.into()),
        ("proto".into(), (version as i64).into()),
        ("id".into(), session.client().id.into()),
        ("mode".into(), "standalone".into()),
        ("role".into(), "master".into()),
        ("modules".into(), Reply::Array(Vec::new())),
    ]))
}

fn parse_version(word: &[u8]) -> Outcome<Version> {
    match parse_integer(word) {
        Some(2) => Ok(Version::Resp2),
        Some(3) => Ok(Version::Resp3),
        Some(_) => Err(Fault("NOPROTO unsupported protocol version".into())),
        None => Err(Fault::new(
            "Protocol version is not an integer or out of range",
        )),
    }
}

/// The password is a token. The user name is ignored, since the token says who the client is.
pub async fn auth(session: &mut Session, mut args: Args) -> Outcome {
    match &args.rest()[..] {
        [token] | [_, token] => session.log_in(token).map(|()| OK),
        _ => Err(Fault::SYNTAX),
    }
}

pub async fn quit(session: &mut Session, _: Args) -> Outcome {
    session.is_closing = true;
    Ok(OK)
}

pub async fn reset(session: &mut Session, _: Args) -> Outcome {
    session.reset();
    Ok(Reply::Status("RESET".into()))
}

pub async fn select(session: &mut Session, mut args: Args) -> Outcome {
    session.namespace = namespace_for(session, &args.bytes()?).await?;
    Ok(OK)
}

pub async fn client(session: &mut Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("ID", 0) => Ok(session.client().id.into()),
        ("GETNAME", 0) => Ok(session.name.clone().into()),
        ("SETNAME", 1) => {
            session.name = client_name(args.bytes()?)?;
            Ok(OK)
        }
        ("SETINFO", 2) => {
            let attribute = args.option().unwrap_or_default();
            // A value that would break the lines of `CLIENT LIST` is not shown.
            let value = client_name(args.bytes()?).unwrap_or(None);
            let mut activity = session.client().activity.lock();
            match &attribute[..] {
                "LIB-NAME" => activity.library_name = value,
                "LIB-VER" => activity.library_version = value,
                _ => {}
            }
            Ok(OK)
        }
        // Client libraries send these when they connect. They have no effect.
        ("NO-EVICT" | "NO-TOUCH", 1) | ("CAPA", 1..) => Ok(OK),
        ("INFO", 0) => client_list::info(session),
        ("LIST", _) => client_list::list(session, args),
        (other, _) => Err(Fault::unknown_subcommand("CLIENT", other)),
    }
}

/// An empty name removes the name.
fn client_name(name: Bytes) -> Outcome<Option<Bytes>> {
    if name.len() > 1024 || !name.iter().all(u8::is_ascii_graphic) {
        return Err(Fault::new(
            "Client names cannot contain spaces, newlines or special characters.",
        ));
    }
    Ok((!name.is_empty()).then_some(name))
}

pub async fn multi(session: &mut Session, _: Args) -> Outcome {
    if session.transaction.is_some() {
        return Err(Fault::new("MULTI calls can not be nested"));
    }
    session.transaction = Some(Transaction::default());
    Ok(OK)
}

pub async fn discard(session: &mut Session, _: Args) -> Outcome {
    match session.transaction.take() {
        Some(_) => {
            session.watches = Default::default();
            Ok(OK)
        }
        None => Err(Fault::new("DISCARD without MULTI")),
    }
}
