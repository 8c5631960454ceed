//! Requests about several values at once. The history has one entry for each value, so that the checkers
//! of values judge them too.

use std::collections::BTreeMap;

use ringkv::internal::{BatchOp, Element, KeyOp, Request, Response};
use ringkv::{Selection, Type};

use super::clients::{Client, Clients, Order, options, request};
use crate::history::{Kind, Op, Outcome};
use crate::script::Settings;
use crate::violation::Promise;
use crate::world::Tag;

const MAP: &str = "m";

impl Client {
    pub(super) async fn send_group(&self, order: Order) {
        let (dice, clients) = (&self.dice, &self.clients);
        let fields: Vec<String> = (1..=9 * self.load.keys)
            .map(|number| format!("{MAP}:k{number}"))
            .collect();
        let on = |kind, key: &String| Order {
            kind,
            key: key.clone(),
            ..order.clone()
        };
        match (order.key.split_once(':').is_some(), order.kind) {
            (is_map, Kind::Get) => {
                let prefix = format!("k{}", dice.between(1..=self.load.keys.min(9)));
                let names = fields
                    .iter()
                    .map(|field| &field[MAP.len() + 1..])
                    .filter(|name| name.starts_with(&prefix));
                let mut selection = Selection::prefix(&prefix);
                (selection.values, selection.reverse, selection.limit) =
                    (true, dice.chance(50), Some(dice.between(1..=4)));
                let order = Order {
                    settings: Settings {
                        sloppy: false,
                        ..order.settings
                    },
                    ..order
                };
                clients
                    .list(
                        is_map.then_some(MAP),
                        selection,
                        names.map(String::from).collect(),
                        order,
                        || self.draw_node(),
                    )
                    .await;
            }
            (false, _) => {
                let others = (0..3)
                    .filter_map(|_| self.draw())
                    .filter(|other| !other.key.contains(':'));
                clients
                    .batch(
                        others
                            .map(|other| on(other.kind, &other.key))
                            .chain([order.clone()])
                            .collect(),
                    )
                    .await;
            }
            (true, Kind::Put) => {
                let chosen = dice.shuffled(fields).into_iter().take(3);
                clients
                    .change_map(chosen.map(|field| on(Kind::Put, &field)).collect(), false)
                    .await;
            }
            (true, Kind::Delete) => {
                clients
                    .change_map(
                        fields.iter().map(|field| on(Kind::Delete, field)).collect(),
                        true,
                    )
                    .await
            }
        }
    }
}

impl Clients {
    /// Pages through a scan or a map. Each of `names` then counts as read at some time in between.
    pub async fn list(
        &self,
        map: Option<&str>,
        mut selection: Selection,
        names: Vec<String>,
        order: Order,
        next_node: impl Fn() -> Option<usize>,
    ) -> Option<Vec<String>> {
        let (mut op, settings) = (
            self.op(&mut self.history.lock(), order.clone()),
            order.settings,
        );
        let mut found = Vec::new();
        loop {
            let request = match map {
                Some(map) => request(
                    map,
                    KeyOp::List {
                        of: Type::Map,
                        selection: selection.clone(),
                    },
                    Some(settings),
                ),
                None => Request::Scan {
                    namespace: "default".into(),
                    selection: selection.clone(),
                    options: options(settings, false),
                },
            };
            let Ok(Ok(Response::Page(page))) = self.exchange(next_node()?, request, settings).await
            else {
                return None;
            };
            found.extend(page.items.into_iter().map(|item| {
                (
                    String::from_utf8_lossy(&item.name).into_owned(),
                    item.entries,
                )
            }));
            selection.cursor = page.cursor;
            if selection.cursor.is_none() {
                break;
            }
        }
        let listed: Vec<String> = found.iter().map(|(name, _)| name.clone()).collect();
        if !listed.is_sorted_by(|a, b| if selection.reverse { a > b } else { a < b }) {
            self.cluster.journal.fail(
                Promise::TruthfulAnswers
                    .broken(format!("a listing is out of order, or repeats: {listed:?}")),
            );
        }
        let (mut history, found) = (self.history.lock(), BTreeMap::from_iter(found));
        (op.ended, op.is_part) = (self.moment(&mut history, order.via), true);
        for name in names {
            let values = found
                .get(&name)
                .into_iter()
                .flatten()
                .map(|entry| Tag::of(&entry.value.bytes))
                .collect();
            let key = map.map_or(name.clone(), |map| format!("{map}:{name}"));
            history.ops.push(Op {
                key,
                outcome: Outcome::Read {
                    values,
                    context: String::new().into(),
                    sloppy: false,
                },
                ..op.clone()
            });
        }
        Some(listed)
    }

    async fn batch(&self, orders: Vec<Order>) {
        let (via, settings) = (orders[0].via, orders[0].settings);
        let begin = |order: Order| {
            let key = order.key.clone().into();
            let (tag, op) = self.begin(order);
            (tag, BatchOp { key, op, ttl: None })
        };
        let (tags, ops): (Vec<_>, _) = orders.into_iter().map(begin).unzip();
        let answer = self
            .exchange(
                via,
                Request::Batch {
                    namespace: "default".into(),
                    ops,
                    options: options(settings, true),
                },
                settings,
            )
            .await;
        for (index, tag) in tags.into_iter().enumerate() {
            self.end(
                tag,
                answer.clone().map(|answer| match answer? {
                    Response::Batch(outcomes) if index < outcomes.len() => {
                        outcomes[index].clone().into_result()
                    }
                    other => Ok(other),
                }),
            );
        }
    }

    async fn change_map(&self, orders: Vec<Order>, clears: bool) {
        let (via, settings) = (orders[0].via, orders[0].settings);
        let begin = |order: Order| {
            let name = order.key[MAP.len() + 1..].to_owned().into();
            let (tag, op) = self.begin(order);
            self.history.lock().ops[tag.0].is_part = clears;
            (
                tag,
                Element {
                    name,
                    value: if let KeyOp::Put { value, .. } = op {
                        Some(value)
                    } else {
                        None
                    },
                    context: None,
                },
            )
        };
        let (tags, elements): (Vec<_>, _) = orders.into_iter().map(begin).unzip();
        let op = if clears {
            KeyOp::Clear { of: Type::Map }
        } else {
            KeyOp::Change {
                of: Type::Map,
                elements,
                lifetime: None,
            }
        };
        let answer = self
            .exchange(via, request(MAP, op, Some(settings)), settings)
            .await;
        tags.into_iter()
            .for_each(|tag| self.end(tag, answer.clone()));
    }
}
