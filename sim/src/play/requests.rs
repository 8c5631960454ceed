//! The requests that a script spells out.

use std::collections::BTreeSet;
use std::time::Duration;

use ringkv::internal::Request;
use ringkv::{NamespaceSettings, Selection};
use tokio::time::{Instant, sleep_until};

use super::clients::{Clients, ValueRequest};
use super::outcome::outcome_words;
use super::player::Player;
use crate::history::{History, Kind, Outcome};
use crate::script::{ExpectedOutcome, ScriptedRequest, Verb};
use crate::settings::Settings;
use crate::typed::{Completion, Invocation};
use crate::violation::Verdict;
use crate::world::{MachineId, Tag};

impl Player {
    pub(super) async fn send_scripted(&mut self, scripted: &ScriptedRequest) -> Verdict {
        let via = match &scripted.via {
            Some(name) => self.resolve(name),
            None => self.any_node(),
        };
        let Some(via) = via else {
            return scripted.expected.check_unsent();
        };

        let get = ValueRequest::new(Kind::Get, &scripted.key, via, scripted.settings);
        let basis = context_holder(scripted).and_then(|holder| self.contexts.get(&holder).copied());
        let request = match &scripted.verb {
            Verb::Typed(invocation) => {
                return self.send_typed(scripted, invocation.clone(), via).await;
            }
            Verb::Collection(request) => {
                return self
                    .send_on_collection(scripted, request.clone(), via)
                    .await;
            }
            Verb::Scan => return self.scan(scripted, get).await,
            Verb::Append(item) => {
                let append = append(self.clients.clone(), get, item.clone());
                return self.finish(scripted, append).await;
            }
            Verb::Get => get,
            Verb::Put(value) => ValueRequest {
                kind: Kind::Put,
                label: Some(value.clone()),
                basis,
                ..get
            },
            Verb::Delete => ValueRequest {
                kind: Kind::Delete,
                basis,
                ..get
            },
        };
        let clients = self.clients.clone();
        self.finish(scripted, async move { clients.send(request).await })
            .await
    }

    /// Runs a request on a plain value: in the background, or to its end, to check its outcome.
    async fn finish(
        &mut self,
        scripted: &ScriptedRequest,
        request: impl Future<Output = Tag> + Send + 'static,
    ) -> Verdict {
        if scripted.expected.is_background() {
            self.background.spawn(async move { _ = request.await });
            return Ok(());
        }

        let tag = request.await;
        if self.clients.succeeded(tag)
            && let Some(holder) = context_holder(scripted)
        {
            self.contexts.insert(holder, tag);
        }

        let history = self.clients.history.lock();
        let words = match &history.ops[tag.0].outcome {
            Outcome::Read { values, .. } => vec!["ok".into(), history.labels(values)],
            outcome => outcome_words(outcome),
        };
        let description = history.describe(tag, &self.cluster.names());
        let verdict = scripted.expected.check(&words, &description);
        verdict.map_err(|violation| violation.at_key(&scripted.key))
    }

    async fn send_typed(
        &mut self,
        scripted: &ScriptedRequest,
        invocation: Invocation,
        via: MachineId,
    ) -> Verdict {
        let clients = self.clients.clone();
        let key = scripted.key.clone();
        let settings = scripted.settings;
        let request = async move { clients.send_typed(&key, invocation, via, settings).await };
        if scripted.expected.is_background() {
            self.background.spawn(async move { _ = request.await });
            return Ok(());
        }

        let number = request.await;
        let history = self.clients.history.lock();
        let typed = &history.deeds[number];
        let mut words = outcome_words(&typed.op.outcome);
        words.extend(typed.told.as_ref().map(Completion::to_string));
        let description = history.describe_deed(number, &self.cluster.names());
        let verdict = scripted.expected.check(&words, &description);
        verdict.map_err(|violation| violation.at_key(&scripted.key))
    }

    async fn scan(&self, scripted: &ScriptedRequest, get: ValueRequest) -> Verdict {
        let via = get.via;
        let selection = Selection::prefix(&scripted.key);
        let listed = self
            .clients
            .list(None, selection, Vec::new(), get, || Some(via));
        let words: Vec<String> = match listed.await {
            Some(keys) if keys.is_empty() => vec!["ok".into(), "absent".into()],
            Some(keys) => vec!["ok".into(), keys.join(" ")],
            None => vec!["error".into()],
        };
        scripted
            .expected
            .check(&words, &format!("the scan gave {words:?}"))
    }

    /// Puts `count` new keys at `rate` a second, without waiting for the answers.
    pub(super) async fn flood(&mut self, rate: u32, count: u32, settings: Settings) {
        let start = Instant::now();
        let flood_id = self.clients.history.lock().tick();
        for number in 0..count {
            sleep_until(start + Duration::from_secs(number.into()) / rate).await;
            let Some(via) = self.any_node() else { continue };
            let key = format!("flood{flood_id}-{number}");
            let put = ValueRequest::new(Kind::Put, &key, via, settings);
            let clients = self.clients.clone();
            self.background
                .spawn(async move { _ = clients.send(put).await });
        }
    }

    /// Creates or changes a namespace, or with no settings drops it.
    pub(super) async fn change_namespace(
        &self,
        name: &str,
        settings: Option<NamespaceSettings>,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let Some(via) = self.any_node() else {
            return expected.check_unsent();
        };
        let request = match settings {
            Some(mut settings) => {
                if self.cluster.layouts().has_changed() {
                    let is_in_memory = settings.storage == Some(ringkv::Storage::Memory);
                    settings.regions = Some(self.wanted_counts(is_in_memory));
                }
                let name = name.into();
                Request::PutNamespace { name, settings }
            }
            None => Request::DropNamespace { name: name.into() },
        };
        let answer = self
            .clients
            .exchange(via, request, Settings::default())
            .await;
        if let Ok(Ok(response)) = &answer {
            self.clients.record_default_ttl(name, response.clone());
        }
        expected.check_answer(&answer)
    }
}

/// The client and key under which the request's causal context is kept, if it has an `as`.
fn context_holder(scripted: &ScriptedRequest) -> Option<(String, String)> {
    Some((scripted.client.clone()?, scripted.key.clone()))
}

/// Reads the key, and writes back the items of all its siblings with one more, as Dynamo's shopping
/// cart does. Returns the write, or the read if that failed.
async fn append(clients: Clients, get: ValueRequest, item: String) -> Tag {
    let read = clients.send(get.clone()).await;
    let Some(mut items) = items(&clients.history.lock(), read) else {
        return read;
    };
    items.insert(item);
    let put = ValueRequest {
        kind: Kind::Put,
        label: Some(Vec::from_iter(items).join(",")),
        basis: Some(read),
        ..get
    };
    clients.send(put).await
}

/// The comma-separated items in all values of a read, if it succeeded.
pub fn items(history: &History, read: Tag) -> Option<BTreeSet<String>> {
    let values = history.ops[read.0].values()?;
    let puts = values.iter().filter_map(|value| history.ops.get(value.0));
    let items = puts.flat_map(|put| put.label.split(','));
    Some(items.map(String::from).collect())
}
