//! Requests on several values at once. The history gets one entry for each value, so that the
//! checkers of plain values judge these requests too.

use std::collections::BTreeMap;

use ringkv::internal::{BatchOp, Element, KeyOp, Request, Response};
use ringkv::{Item, RegionalQuorum, Selection, Type};

use super::clients::{Clients, ValueRequest, key_request};
use crate::history::{Op, Outcome};
use crate::loss::key_of;
use crate::settings::Settings;
use crate::violation::Promise;
use crate::world::{MachineId, Tag};

/// The key of the map whose fields the background clients use.
pub const MAP: &str = "m";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MapChange {
    SetFields,
    /// Deletes the whole map.
    Clear,
}

/// A key or field in a listing.
struct Listed {
    name: String,
    values: Vec<Tag>,
}

impl Clients {
    /// Pages through the fields of `map`, or with `None` through the keys, and returns the names
    /// that were listed. Each of `covered` is recorded as read at some time during the listing,
    /// and as absent if it was not listed.
    pub async fn list(
        &self,
        map: Option<&str>,
        selection: Selection,
        covered: Vec<String>,
        get: ValueRequest,
        next_node: impl Fn() -> Option<MachineId>,
    ) -> Option<Vec<String>> {
        let mut op = self.pending_op(&mut self.history.lock(), &get);
        let is_reversed = selection.reverse;
        let prefix = selection.prefix.clone();
        // The listing is judged as one read, and a local quorum is that of one region.
        let region = |node| self.cluster.machine(node).region.clone();
        let is_local = get.settings.regional_r == Some(RegionalQuorum::Local);
        let next_node = || match next_node()? {
            node if is_local && region(node) != region(get.via) => Some(get.via),
            node => Some(node),
        };
        let listed = self
            .read_pages(map, selection, get.settings, next_node)
            .await?;

        let names: Vec<String> = listed.iter().map(|item| item.name.clone()).collect();
        if !names.is_sorted_by(|a, b| if is_reversed { a > b } else { a < b }) {
            let detail = format!("a listing is out of order, or repeats: {names:?}");
            self.cluster
                .journal
                .fail(Promise::TruthfulAnswers.broken(detail));
        }

        if let Some(stray) = names
            .iter()
            .find(|name| !name.as_bytes().starts_with(&prefix))
        {
            let detail = format!("a listing has {stray}, which lacks its prefix");
            self.cluster
                .journal
                .fail(Promise::TruthfulAnswers.broken(detail));
        }

        let values: BTreeMap<_, _> = listed
            .into_iter()
            .map(|item| (item.name, item.values))
            .collect();
        let mut history = self.history.lock();
        op.ended = self.moment(&mut history, get.via);
        op.is_part = true;
        for name in covered {
            let outcome = Outcome::Read {
                values: values.get(&name).cloned().unwrap_or_default(),
                context: String::new().into(),
                sloppy: false,
            };
            let key = match map {
                Some(map) => format!("{map}:{name}"),
                None => name,
            };
            history.ops.push(Op {
                key,
                outcome,
                ..op.clone()
            });
        }
        Some(names)
    }

    /// The items of all pages, or `None` if the request for one fails.
    async fn read_pages(
        &self,
        map: Option<&str>,
        mut selection: Selection,
        settings: Settings,
        next_node: impl Fn() -> Option<MachineId>,
    ) -> Option<Vec<Listed>> {
        let mut listed = Vec::new();
        loop {
            let request = page_request(map, selection.clone(), settings);
            let answer = self.exchange(next_node()?, request, settings).await;
            let Ok(Ok(Response::Page(page))) = answer else {
                return None;
            };
            // Such an item would be recorded as absent, although the client was told of it.
            let is_hollow = |item: &Item| item.holds == Type::Value && item.entries.is_empty();
            if (selection.values && page.items.iter().any(is_hollow))
                || selection
                    .limit
                    .is_some_and(|limit| page.items.len() > limit)
            {
                let detail =
                    format!("a page is too long, or lists a name without a value: {page:?}");
                self.cluster
                    .journal
                    .fail(Promise::TruthfulAnswers.broken(detail));
            }
            listed.extend(page.items.iter().map(|item| {
                Listed {
                    name: String::from_utf8_lossy(&item.name).into_owned(),
                    values: item
                        .entries
                        .iter()
                        .map(|entry| Tag::of(&entry.value.bytes))
                        .collect(),
                }
            }));
            selection.cursor = page.cursor;
            if selection.cursor.is_none() {
                return Some(listed);
            }
        }
    }

    /// Sends the requests as one batch, with the node and the settings of the first.
    pub(super) async fn batch(&self, requests: Vec<ValueRequest>) {
        let ValueRequest { via, settings, .. } = requests[0];
        let mut tags = Vec::new();
        let mut ops = Vec::new();
        for request in requests {
            let (tag, op) = self.begin(&request);
            tags.push(tag);
            ops.push(BatchOp {
                key: request.key.into(),
                op,
                ttl: None,
            });
        }

        let batch = Request::Batch {
            namespace: "default".into(),
            ops,
            options: settings.write_options(),
        };
        let answer = self.exchange(via, batch, settings).await;

        for (index, tag) in tags.into_iter().enumerate() {
            let own_answer = match &answer {
                Ok(Ok(Response::Batch(outcomes))) if index < outcomes.len() => {
                    Ok(outcomes[index].clone().into_result())
                }
                other => other.clone(),
            };
            self.end(tag, own_answer);
        }
    }

    /// Sends one change of a map. `requests` say what it means for each field.
    pub(super) async fn change_map(&self, change: MapChange, requests: Vec<ValueRequest>) {
        let ValueRequest { via, settings, .. } = requests[0];
        let map = key_of(&requests[0].key).to_owned();
        let mut tags = Vec::new();
        let mut elements = Vec::new();
        for request in requests {
            let (tag, op) = self.begin(&request);
            self.history.lock().ops[tag.0].is_part = change == MapChange::Clear;
            tags.push(tag);
            if let KeyOp::Put { value, .. } = op {
                let field = &request.key[map.len() + 1..];
                elements.push(Element {
                    name: field.to_owned().into(),
                    value: Some(value),
                    context: None,
                });
            }
        }

        let op = match change {
            MapChange::Clear => KeyOp::Clear { of: Type::Map },
            MapChange::SetFields => KeyOp::Change {
                of: Type::Map,
                elements,
                lifetime: None,
            },
        };
        let answer = self
            .exchange(via, key_request(&map, op, Some(settings)), settings)
            .await;
        for tag in tags {
            self.end(tag, answer.clone());
        }
    }
}

fn page_request(map: Option<&str>, selection: Selection, settings: Settings) -> Request {
    match map {
        Some(map) => {
            let list = KeyOp::List {
                of: Type::Map,
                selection,
            };
            key_request(map, list, Some(settings))
        }
        None => Request::Scan {
            namespace: "default".into(),
            selection,
            options: settings.read_options(),
        },
    }
}
