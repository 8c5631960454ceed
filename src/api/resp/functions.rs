//! `FUNCTION` and `FCALL`: scripts with names, which the cluster config keeps for every node.

use bytes::Bytes;

use super::args::{Args, shown};
use super::reply::{Fault, OK, Outcome, Reply};
use super::script::{self, Program};
use super::server::unknown_subcommand;
use super::session::Session;
use crate::protocol::{Library, Request};

pub(super) async fn call(session: &Session, mut args: Args) -> Outcome {
    let (name, config) = (shown(&args.bytes()?), session.shared.access.config()?);
    let library = config
        .libraries
        .values()
        .find(|library| library.functions.contains(&name));
    let source = library
        .map(|library| library.source.clone())
        .ok_or_else(|| Fault::new("Function not found"))?;
    script::run_on_key(
        session,
        Program {
            source,
            function: Some(name),
        },
        args,
    )
    .await
}

pub(super) async fn manage(session: &Session, mut args: Args) -> Outcome {
    let libraries = session.shared.access.config()?.libraries.clone();
    let put = async |name: &str, library| {
        session
            .ask::<i64>(Request::PutLibrary {
                name: name.into(),
                library,
            })
            .await
    };
    match (&args.option().unwrap_or_default()[..], args.len()) {
        ("LOAD", 1 | 2) => {
            let (replaces, (name, source)) = (args.flag("REPLACE"), split(args.bytes()?)?);
            if libraries.contains_key(&name) && !replaces {
                return Err(Fault::new(format_args!("Library '{name}' already exists")));
            }
            put(
                &name,
                Some(Library {
                    functions: script::functions_of(&source)?,
                    source,
                }),
            )
            .await?;
            Ok(name.into())
        }
        ("DELETE", 1) => {
            let name = Some(shown(&args.bytes()?)).filter(|name| libraries.contains_key(name));
            Ok(
                put(&name.ok_or_else(|| Fault::new("Library not found"))?, None)
                    .await
                    .map(|_| OK)?,
            )
        }
        ("FLUSH", ..=1) => {
            for name in libraries.keys() {
                put(name, None).await?;
            }
            Ok(OK)
        }
        ("LIST", 0) => Ok(Reply::array(libraries.into_iter().map(
            |(name, library)| {
                let functions = library
                    .functions
                    .iter()
                    .map(|name| Reply::Map(vec![("name".into(), name.clone().into())]));
                Reply::Map(vec![
                    ("library_name".into(), name.into()),
                    ("engine".into(), "LUA".into()),
                    ("functions".into(), Reply::array(functions)),
                ])
            },
        ))),
        (other, _) => Err(unknown_subcommand("FUNCTION", other)),
    }
}

/// The name in the first line, and the code after it.
fn split(text: Bytes) -> Outcome<(String, Bytes)> {
    let end = text
        .iter()
        .position(|&byte| byte == b'\n')
        .unwrap_or(text.len());
    let first = shown(&text[..end]);
    let name = first
        .strip_prefix("#!lua ")
        .and_then(|rest| rest.trim().strip_prefix("name="));
    Ok((
        name.ok_or_else(|| Fault::new("Missing library metadata"))?
            .into(),
        text.slice(end..),
    ))
}
