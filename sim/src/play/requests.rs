//! A script's own requests, and whether each got the answer that it wants.

use std::collections::BTreeSet;
use std::time::Duration;

use ringkv::internal::Request;
use ringkv::{Applied, Error, NamespaceSettings, Selection};
use tokio::time::{Instant, sleep_until};

use super::clients::Order;
use super::{Player, Verdict, unmet};
use crate::deed::{Task, Told};
use crate::history::{History, Kind, Outcome};
use crate::script::{Ask, Settings, Verb, Wanted};
use crate::violation::Violation;
use crate::world::{Place, Tag, Unanswered};

impl Player {
    pub(super) async fn ask(&mut self, ask: &Ask) -> Verdict {
        let via = ask
            .via
            .as_deref()
            .map_or_else(|| self.any_node(), |name| self.place(name));
        let Some(via) = via else {
            return ask.wanted.check_unsent();
        };
        let holder = ask.client.clone().map(|client| (client, ask.key.clone()));
        let basis = holder
            .as_ref()
            .and_then(|holder| self.contexts.get(holder))
            .copied();
        let get = Order {
            kind: Kind::Get,
            key: ask.key.clone(),
            label: None,
            via,
            basis: None,
            settings: ask.settings,
        };
        match &ask.verb {
            Verb::Do(task) => return self.perform(ask, task.clone(), via).await,
            Verb::Scan => {
                let listed = self
                    .clients
                    .list(None, Selection::prefix(&ask.key), Vec::new(), get, || {
                        Some(via)
                    })
                    .await;
                let word = |keys: Vec<String>| {
                    vec![
                        "ok".into(),
                        if keys.is_empty() {
                            "absent".into()
                        } else {
                            keys.join(" ")
                        },
                    ]
                };
                let words = listed.map_or(vec!["error".into()], word);
                return ask
                    .wanted
                    .check(&words, &format!("the scan gave {words:?}"));
            }
            _ => {}
        }
        let (clients, verb) = (self.clients.clone(), ask.verb.clone());
        let request = async move {
            let order = match verb {
                Verb::Get | Verb::Scan | Verb::Do(_) => get,
                Verb::Put(value) => Order {
                    kind: Kind::Put,
                    label: Some(value),
                    basis,
                    ..get
                },
                Verb::Delete => Order {
                    kind: Kind::Delete,
                    basis,
                    ..get
                },
                Verb::Append(item) => {
                    let read = clients.send(get.clone()).await;
                    let Some(mut items) = items(&clients.history.lock(), read) else {
                        return read;
                    };
                    items.insert(item);
                    let label = Some(Vec::from_iter(items).join(","));
                    Order {
                        kind: Kind::Put,
                        label,
                        basis: Some(read),
                        ..get
                    }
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
            outcome => outcome_words(outcome),
        };
        compare(
            wanted,
            &words,
            &history.describe(tag, &self.cluster.names()),
        )
        .map_err(|violation| Violation {
            key: Some(ask.key.clone()),
            ..violation
        })
    }

    pub(super) async fn flood(&mut self, rate: u32, count: u32, settings: Settings) {
        let (start, stem) = (Instant::now(), self.clients.history.lock().tick());
        for number in 0..count {
            sleep_until(start + Duration::from_secs(number.into()) / rate).await;
            let (Some(via), clients) = (self.any_node(), self.clients.clone()) else {
                continue;
            };
            let key = format!("flood{stem}-{number}");
            let order = Order {
                kind: Kind::Put,
                key,
                label: None,
                via,
                basis: None,
                settings,
            };
            self.background
                .spawn(async move { _ = clients.send(order).await });
        }
    }

    pub(super) async fn namespace(
        &self,
        name: &str,
        settings: Option<NamespaceSettings>,
        wanted: &Wanted,
    ) -> Verdict {
        let (Some(via), name) = (self.any_node(), name.to_owned()) else {
            return wanted.check_unsent();
        };
        let request = match settings {
            Some(settings) => Request::PutNamespace { name, settings },
            None => Request::DropNamespace { name },
        };
        match self
            .clients
            .exchange(via, request, Settings::default())
            .await
        {
            Ok(Ok(_)) => wanted.check(&["ok".into()], "it went ahead"),
            Ok(Err(error)) => wanted.check(&error_words(&error), &error.detail),
            Err(why) => wanted.check(
                &outcome_words(&Outcome::Unanswered(why)),
                "there was no answer",
            ),
        }
    }

    async fn perform(&mut self, ask: &Ask, task: Task, via: Place) -> Verdict {
        let (clients, key, settings) = (self.clients.clone(), ask.key.clone(), ask.settings);
        let deed = async move { clients.perform(&key, task, via, settings).await };
        if matches!(ask.wanted, Wanted::Background) {
            self.background.spawn(async move { _ = deed.await });
            return Ok(());
        }
        let (number, history) = (deed.await, self.clients.history.lock());
        let mut words = outcome_words(&history.deeds[number].op.outcome);
        words.extend(history.deeds[number].told.as_ref().map(Told::to_string));
        let verdict = ask.wanted.check(
            &words,
            &history.describe_deed(number, &self.cluster.names()),
        );
        verdict.map_err(|violation| Violation {
            key: Some(ask.key.clone()),
            ..violation
        })
    }
}

impl Wanted {
    fn check_unsent(&self) -> Verdict {
        self.check(
            &outcome_words(&Outcome::Unanswered(Unanswered::NotRunning)),
            "there is no node to ask",
        )
    }

    fn check(&self, words: &[String], story: &str) -> Verdict {
        if let Self::OneOf(wanted) = self {
            compare(wanted, words, story)
        } else {
            Ok(())
        }
    }
}

fn outcome_words(outcome: &Outcome) -> Vec<String> {
    match outcome {
        Outcome::Read { .. } | Outcome::Written { .. } => vec!["ok".into()],
        Outcome::Failed(error) => error_words(error),
        Outcome::Unanswered(Unanswered::NotRunning) => vec!["error".into(), "not_applied".into()],
        Outcome::Unanswered(_) | Outcome::Pending => vec!["error".into(), "unknown".into()],
    }
}

/// The comma-separated items in all values of a read that succeeded.
pub fn items(history: &History, read: Tag) -> Option<BTreeSet<String>> {
    let puts = history.ops[read.0]
        .values()?
        .iter()
        .filter_map(|value| history.ops.get(value.0));
    Some(
        puts.flat_map(|put| put.label.split(','))
            .map(String::from)
            .collect(),
    )
}

/// What a script can call this failure.
pub fn error_words(error: &Error) -> Vec<String> {
    let code = serde_json::to_string(&error.code).unwrap_or_default();
    let fate = if error.applied == Applied::No {
        "not_applied"
    } else {
        "unknown"
    };
    ["error", fate, code.trim_matches('"')]
        .map(String::from)
        .into()
}

pub fn compare(wanted: &[String], words: &[String], story: &str) -> Verdict {
    if wanted
        .iter()
        .any(|wanted| wanted == "any" || words.contains(wanted))
    {
        return Ok(());
    }
    Err(unmet(format!(
        "wanted {}, but: {story}",
        wanted.join(" or ")
    )))
}
