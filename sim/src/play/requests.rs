//! A script's own requests, and whether each got the answer that it wants.

use std::collections::BTreeSet;

use ringkv::{Applied, Error};

use super::clients::Order;
use super::{Player, Verdict, unmet};
use crate::history::{History, Kind, Outcome};
use crate::script::{Ask, Verb, Wanted};
use crate::violation::Violation;
use crate::world::{Tag, Unanswered};

impl Player {
    pub(super) async fn ask(&mut self, ask: &Ask) -> Verdict {
        let via = ask.via.as_deref().map_or_else(|| self.any_node(), |name| self.place(name));
        let via = via.ok_or_else(|| unmet("there is no node to ask".into()))?;
        let holder = ask.client.clone().map(|client| (client, ask.key.clone()));
        let basis = holder.as_ref().and_then(|holder| self.contexts.get(holder)).copied();
        let get = Order {
            kind: Kind::Get,
            key: ask.key.clone(),
            label: None,
            via,
            basis: None,
            settings: ask.settings,
        };
        let (clients, verb) = (self.clients.clone(), ask.verb.clone());
        let request = async move {
            let order = match verb {
                Verb::Get => get,
                Verb::Put(value) => Order { kind: Kind::Put, label: Some(value), basis, ..get },
                Verb::Delete => Order { kind: Kind::Delete, basis, ..get },
                Verb::Append(item) => {
                    let read = clients.send(get.clone()).await;
                    let Some(mut items) = items(&clients.history.lock(), read) else { return read };
                    items.insert(item);
                    let label = Some(Vec::from_iter(items).join(","));
                    Order { kind: Kind::Put, label, basis: Some(read), ..get }
                }
            };
            clients.send(order).await
        };
        let Wanted::OneOf(wanted) = &ask.wanted else {
            self.background.spawn(async move { _ = request.await });
            return Ok(());
        };
        let tag = request.await;
        if self.clients.succeeded(tag) {
            self.contexts.extend(holder.map(|holder| (holder, tag)));
        }
        let history = self.clients.history.lock();
        let words = match &history.ops[tag.0].outcome {
            Outcome::Read { values, .. } => vec!["ok".into(), history.labels(values)],
            Outcome::Written { .. } => vec!["ok".into()],
            Outcome::Failed(error) => error_words(error),
            Outcome::Unanswered(Unanswered::NotRunning) => vec!["error".into(), "not_applied".into()],
            Outcome::Unanswered(_) | Outcome::Pending => vec!["error".into(), "unknown".into()],
        };
        compare(wanted, &words, &history.describe(tag, &self.cluster.names()))
            .map_err(|violation| Violation { key: Some(ask.key.clone()), ..violation })
    }
}

/// The comma-separated items in all values of a read that succeeded.
pub fn items(history: &History, read: Tag) -> Option<BTreeSet<String>> {
    let puts = history.ops[read.0].values()?.iter().filter_map(|value| history.ops.get(value.0));
    Some(puts.flat_map(|put| put.label.split(',')).map(String::from).collect())
}

/// What a script can call this failure.
pub fn error_words(error: &Error) -> Vec<String> {
    let code = serde_json::to_string(&error.code).unwrap_or_default();
    let fate = if error.applied == Applied::No { "not_applied" } else { "unknown" };
    ["error", fate, code.trim_matches('"')].map(String::from).into()
}

pub fn compare(wanted: &[String], words: &[String], story: &str) -> Verdict {
    if wanted.iter().any(|wanted| wanted == "any" || words.contains(wanted)) {
        return Ok(());
    }
    Err(unmet(format!("wanted {}, but: {story}", wanted.join(" or "))))
}
