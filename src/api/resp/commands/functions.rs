//! `FUNCTION` and `FCALL`: named scripts in libraries, which the cluster config holds for every
//! node.

use bytes::Bytes;

use super::lua::{self, Invocation, Program};
use super::scripts;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply, printable};
use crate::config::ClusterConfig;
use crate::protocol::{Library, Request};

/// `FCALL` and `FCALL_RO`.
pub fn call(session: &Session, mut args: Args) -> Outcome<Invocation> {
    let name = printable(&args.bytes()?);
    let config = session.cluster_config()?;
    let library = config
        .libraries
        .values()
        .find(|library| library.functions.contains(&name))
        .ok_or_else(|| Fault::new("Function not found"))?;

    let program = Program::Function {
        library: library.source.clone(),
        name,
    };
    scripts::invocation(session, program, args)
}

/// `FUNCTION`.
pub async fn manage(session: &Session, mut args: Args) -> Outcome {
    let libraries = session.cluster_config()?.libraries.clone();
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("LOAD", 1 | 2) => {
            let replaces = args.flag("REPLACE");
            let text = args.bytes()?;
            let (name, source) = split_header(&text)?;
            if libraries.contains_key(&name) && !replaces {
                return Err(Fault::new(format_args!("Library '{name}' already exists")));
            }
            let library = session
                .shared()
                .script_threads
                .run(|| compile(source))
                .await??;
            put_library(session, &name, Some(library)).await?;
            Ok(name.into())
        }
        ("DELETE", 1) => {
            let name = printable(&args.bytes()?);
            if !libraries.contains_key(&name) {
                return Err(Fault::new("Library not found"));
            }
            put_library(session, &name, None).await?;
            Ok(OK)
        }
        ("FLUSH", ..=1) => {
            for name in libraries.keys() {
                put_library(session, name, None).await?;
            }
            Ok(OK)
        }
        ("LIST", 0) => {
            let described = libraries
                .iter()
                .map(|(name, library)| describe(name, library));
            Ok(Reply::array(described))
        }
        (other, _) => Err(Fault::unknown_subcommand("FUNCTION", other)),
    }
}

/// A library's name and its compiled form, or why it has none. The thread runs Lua.
pub fn parse_library(text: &Bytes) -> Result<(String, Library), String> {
    let parsed = split_header(text).and_then(|(name, source)| Ok((name, compile(source)?)));
    parsed.map_err(|fault| fault.0.into())
}

/// The name in a library's first line, which reads `#!lua name=NAME`, and the rest.
fn split_header(text: &Bytes) -> Outcome<(String, Bytes)> {
    let end = text
        .iter()
        .position(|&byte| byte == b'\n')
        .unwrap_or(text.len());
    printable(&text[..end])
        .strip_prefix("#!lua ")
        .and_then(|rest| rest.trim().strip_prefix("name="))
        .map(|name| (name.into(), text.slice(end..)))
        .ok_or_else(|| Fault::new("Missing library metadata"))
}

fn compile(source: Bytes) -> Outcome<Library> {
    // No time limit reaches into the compiler.
    if source.len() > ClusterConfig::MAX_LIBRARY_BYTES {
        return Err(Fault::new("all libraries together have at most 256 KiB"));
    }
    let functions = lua::function_names(&source)?;
    Ok(Library { functions, source })
}

/// `None` removes the library.
async fn put_library(session: &Session, name: &str, library: Option<Library>) -> Outcome<()> {
    let name = name.into();
    session
        .request::<i64>(Request::PutLibrary { name, library })
        .await?;
    Ok(())
}

fn describe(name: &str, library: &Library) -> Reply {
    let functions = library
        .functions
        .iter()
        .map(|name| Reply::Map(vec![("name".into(), name.clone().into())]));
    Reply::Map(vec![
        ("library_name".into(), name.to_owned().into()),
        ("engine".into(), "LUA".into()),
        ("functions".into(), Reply::array(functions)),
    ])
}
