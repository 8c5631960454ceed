//! `CLIENT LIST` and `CLIENT INFO`.

use bytes::Bytes;

use crate::api::Caller;
use crate::api::resp::clients::Client;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, printable};
use crate::protocol::Permission;
use crate::protocol::database_number;

pub fn info(session: &Session) -> Outcome {
    Ok(describe(session, session.client()).into())
}

/// A token that may not administer the cluster sees only the clients that share it.
pub fn list(session: &Session, mut args: Args) -> Outcome {
    let mut clients = session.shared().clients.all();
    match args.option().as_deref() {
        None => {}
        Some("TYPE") => match args.option().as_deref() {
            Some("NORMAL") => {}
            Some("MASTER" | "PRIMARY" | "REPLICA" | "SLAVE" | "PUBSUB") => clients.clear(),
            _ => return Err(Fault::new("Unknown client type")),
        },
        Some("ID") if !args.is_empty() => {
            let ids: Outcome<Vec<i64>> = (0..args.len()).map(|_| args.integer()).collect();
            let mut ids = ids.map_err(|_| Fault::new("Invalid client ID"))?;
            ids.sort_unstable();
            clients.retain(|client| ids.binary_search(&client.id).is_ok());
        }
        Some(_) => return Err(Fault::SYNTAX),
    }
    args.finish()?;

    if !session.is_allowed(Permission::Admin, None) {
        clients.retain(|client| client.activity.lock().caller == session.caller());
    }
    let lines = clients.iter().map(|client| describe(session, client));
    Ok(String::from_iter(lines).into())
}

/// Redis's fields for pub/sub and `WATCH` are all zero, since ringkv has neither.
fn describe(session: &Session, client: &Client) -> String {
    let activity = client.activity.lock().clone();
    let text = |bytes: &Option<Bytes>| printable(bytes.as_deref().unwrap_or_default());
    let (remote, local) = match client.addresses {
        Some(addresses) => (addresses.remote.to_string(), addresses.local.to_string()),
        None => Default::default(),
    };
    let fields = [
        ("id", client.id.to_string()),
        ("addr", remote),
        ("laddr", local),
        ("name", text(&activity.name)),
        ("age", client.connected_at.elapsed().as_secs().to_string()),
        ("idle", activity.at.elapsed().as_secs().to_string()),
        ("flags", activity.queued.map_or("N", |_| "x").into()),
        (
            "db",
            database_number(&activity.namespace)
                .unwrap_or(-1)
                .to_string(),
        ),
        ("sub", "0".into()),
        ("psub", "0".into()),
        ("ssub", "0".into()),
        (
            "multi",
            activity.queued.map_or(-1, |count| count as i64).to_string(),
        ),
        ("watch", "0".into()),
        ("cmd", activity.command.into()),
        ("user", user_name(session, activity.caller)),
        ("resp", (activity.version as u8).to_string()),
        ("lib-name", text(&activity.library_name)),
        ("lib-ver", text(&activity.library_version)),
        ("namespace", activity.namespace),
    ];
    fields
        .map(|(name, value)| format!("{name}={value}"))
        .join(" ")
        + "\n"
}

/// The name of the client's token.
fn user_name(session: &Session, caller: Caller) -> String {
    match session.shared().access.admit(caller) {
        Ok(Some(token)) => token.name.clone(),
        _ => "default".into(),
    }
}
