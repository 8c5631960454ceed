//! Redis's numbered databases as namespaces: 0 is `default`, and N is `dbN`.

use crate::Code;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Fault, Outcome, printable};
use crate::protocol::{DEFAULT_NAMESPACE, NamespaceSettings, Request};

pub const DATABASES: i64 = 128;

/// The namespace that a number or a name means.
pub fn name_of(word: &[u8]) -> Outcome<String> {
    match parse_integer(word) {
        Some(0) => Ok(DEFAULT_NAMESPACE.into()),
        Some(number @ 1..DATABASES) => Ok(format!("db{number}")),
        Some(_) => Err(Fault::new("DB index is out of range")),
        None => Ok(printable(word)),
    }
}

/// As [`name_of`], for one that exists. A numbered one is created if it is missing, of the same kind as `default` and in its regions.
pub async fn namespace_for(session: &Session, word: &[u8]) -> Outcome<String> {
    let name = name_of(word)?;
    let number = parse_integer(word);
    if number == Some(0) {
        return Ok(name);
    }
    let look_up = Request::Namespace { name: name.clone() };
    match session.request::<NamespaceSettings>(look_up).await {
        Ok(_) => {}
        Err(error) if error.code == Code::UnknownNamespace && number.is_some() => {
            let config = session.cluster_config()?;
            let default = config
                .find_namespace(DEFAULT_NAMESPACE)?
                .settings(&config.ring);
            let settings = NamespaceSettings {
                transactions: default.transactions,
                regions: default.regions,
                regional_r: default.regional_r,
                regional_w: default.regional_w,
                ..NamespaceSettings::default()
            };
            let create = Request::PutNamespace {
                name: name.clone(),
                settings,
            };
            session.request::<NamespaceSettings>(create).await?;
        }
        Err(error) => return Err(error.into()),
    }
    Ok(name)
}
