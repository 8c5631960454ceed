//! Redis's numbered databases as namespaces: 0 is `default`, and N is `dbN`.

use crate::Code;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Fault, Outcome, printable};
use crate::protocol::{DEFAULT_NAMESPACE, NamespaceSettings, Request};

pub const DATABASES: i64 = 128;

/// The namespace that a number or a name means. A numbered one is created if it is missing.
pub async fn namespace_for(session: &Session, word: &[u8]) -> Outcome<String> {
    let number = parse_integer(word);
    let name = match number {
        Some(0) => return Ok(DEFAULT_NAMESPACE.into()),
        Some(number @ 1..DATABASES) => format!("db{number}"),
        Some(_) => return Err(Fault::new("DB index is out of range")),
        None => printable(word),
    };

    let look_up = Request::Namespace { name: name.clone() };
    match session.request::<NamespaceSettings>(look_up).await {
        Ok(_) => {}
        Err(error) if error.code == Code::UnknownNamespace && number.is_some() => {
            let create = Request::PutNamespace {
                name: name.clone(),
                settings: NamespaceSettings::default(),
            };
            session.request::<NamespaceSettings>(create).await?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(name)
}

/// `None` for a namespace that is not a numbered database.
pub fn database_number(namespace: &str) -> Option<i64> {
    if namespace == DEFAULT_NAMESPACE {
        return Some(0);
    }
    parse_integer(namespace.strip_prefix("db")?.as_bytes())
}
