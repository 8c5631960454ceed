//! From text to a [`Script`]. Every mistake that can be seen without playing it is found here.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use ringkv::internal::{Mark, Release};

use super::arguments::{
    RELEASE_1, call, expected_outcome, feature, flood, invocation, namespace, replicas, settings,
    shape, token, workload,
};
use super::collections;
use super::redis;
use super::repeat::{self, SourceLine};
use super::step::IndexChange;
use super::words::{Parsed, Words, clock_error, number, percent, text, time};
use super::{
    Comparison, Expectation, Fault, Joiner, KeyRole, Line, Load, Measure, Nodes, RingChange,
    Script, ScriptError, ScriptedRequest, Step, TokenChange, Verb,
};
use crate::downloads::UPLOADS_NAMESPACE;
use crate::settings::Settings;
use crate::world::{DiskState, LinkFaults};
use crate::{bank, documents};

const REQUESTS: &str = "get put delete append scan insert discard members increment count lease renew revoke look create erase read push pop items map set counter key";

impl FromStr for Script {
    type Err = ScriptError;

    fn from_str(source: &str) -> Result<Self, ScriptError> {
        let mut source_lines = without_comments(source);
        let head = source_lines.next().unwrap_or(SourceLine {
            number: 1,
            text: String::new(),
        });
        let shape = shape(Words::of(&head.text)).map_err(ScriptError::at(head.number))?;

        let mut parser = Parser {
            tokens: BTreeSet::new(),
            names: (1..=shape.nodes)
                .map(|number| format!("n{number}"))
                .collect(),
        };
        let mut lines = Vec::new();
        for SourceLine { number, text } in repeat::expand(source_lines)? {
            let step = parser.line(&text).map_err(ScriptError::at(number))?;
            lines.push(Line { number, text, step });
        }
        Ok(Self {
            head: head.text,
            shape,
            lines,
        })
    }
}

/// The lines that say something, each without its comment.
fn without_comments(source: &str) -> impl Iterator<Item = SourceLine> {
    let lines = source.trim_start_matches('\u{feff}').lines();
    lines.zip(1..).filter_map(|(line, number)| {
        let text = line.split('#').next().unwrap_or_default().trim().to_owned();
        (!text.is_empty()).then_some(SourceLine { number, text })
    })
}

struct Parser {
    /// The names that the lines so far have given to nodes.
    names: BTreeSet<String>,
    /// The names that they have given to tokens.
    tokens: BTreeSet<String>,
}

impl Parser {
    fn line(&mut self, text: &str) -> Parsed<Step> {
        let mut words = Words::of(text);
        let step = self.step(words.next("the step")?, &mut words)?;
        words.finish().map(|()| step)
    }

    fn step(&mut self, verb: &str, words: &mut Words) -> Parsed<Step> {
        Ok(match verb {
            "wait" => Step::Wait(time(words.next("the time")?)?),
            "await" => {
                self.names.extend(["sender".into(), "receiver".into()]);
                match words.next("the call")? {
                    "request" => Step::AwaitRequest,
                    word => Step::Await(call(word)?),
                }
            }
            "name" => self.name(words)?,
            _ if REQUESTS.split(' ').any(|request| request == verb) => {
                Step::Request(self.request(verb, words)?)
            }
            "namespace" | "drop" => {
                let expected = expected_outcome(words)?;
                let name = words.next("the namespace")?.to_owned();
                let settings = if verb == "drop" {
                    None
                } else {
                    Some(namespace(words)?)
                };
                Step::Namespace {
                    name,
                    settings,
                    expected,
                }
            }
            "join" | "leave" | "remove" | "abort" | "reclaim" | "replicas" => {
                let expected = expected_outcome(words)?;
                let via = self.via(words)?;
                Step::Ring {
                    change: self.ring_change(verb, words)?,
                    via,
                    expected,
                }
            }
            "clients" => Step::Clients(self.load(words)?),
            "redis" => Step::Redis(redis::pipeline(self.via(words)?, words)?),
            "token" => Step::Token(self.token_change(words)?),
            "index" => index_change(words)?,
            "backup" => Step::Backup {
                expected: expected_outcome(words)?,
                prefix: words.setting("prefix", text)?.unwrap_or_default(),
            },
            "restore" => Step::Restore(expected_outcome(words)?),
            "flood" => flood(words)?,
            "recover" if words.flag("except") => Step::Recover {
                except: self.nodes(words.rest())?,
            },
            "recover" => Step::Recover { except: Vec::new() },
            "rescue" => Step::Rescue,
            "probe" => Step::Probe,
            "settle" => Step::Settle,
            "converge" => Step::Converge,
            "rounds" => Step::GcEpochs(number(1..=1000)(words.next("the count")?)?),
            "measure" => Step::Measure,
            "expect" => Step::Expect(self.expectation(words)?),
            _ => Step::Fault(self.fault(verb, words)?),
        })
    }

    fn fault(&self, verb: &str, words: &mut Words) -> Parsed<Fault> {
        let make: fn(Nodes) -> Fault = match verb {
            "crash" => Fault::Crash,
            "stop" => Fault::Stop,
            "start" => Fault::Start,
            "restart" => Fault::Restart,
            "move" => Fault::Move,
            "pause" => Fault::Pause,
            "resume" => Fault::Resume,
            "isolate" => Fault::Isolate,
            "reset" => Fault::Reset,
            "snapshot" => Fault::Snapshot,
            "rollback" => Fault::Rollback,
            "lose" => Fault::Lose,
            "wipe" => Fault::Wipe,
            _ => return self.fault_with_details(verb, words),
        };
        self.nodes(words.rest()).map(make)
    }

    fn fault_with_details(&self, verb: &str, words: &mut Words) -> Parsed<Fault> {
        Ok(match verb {
            "heal" => Fault::Heal,
            "upgrade" => {
                let release = Release {
                    holds_upgrade: words.flag("hold"),
                    ..Release::default()
                };
                Fault::Install(self.nodes(words.rest())?, release)
            }
            "downgrade" => Fault::Install(self.nodes(words.rest())?, RELEASE_1),
            "partition" => {
                let words = words.rest();
                let groups = words
                    .split(|&word| word == "|")
                    .map(|group| self.nodes(group.to_vec()));
                Fault::Partition(groups.collect::<Parsed<_>>()?)
            }
            "cut" => {
                let flapping = words.setting("flapping", time)?;
                let mut to = words
                    .split_at("->")
                    .ok_or("a cut has a direction, as in `cut n1 -> n2`")?;
                Fault::Cut {
                    from: self.nodes(words.rest())?,
                    to: self.nodes(to.rest())?,
                    flapping,
                }
            }
            "network" => Fault::Network(LinkFaults {
                loss: words.setting("loss", percent)?.unwrap_or(0),
                duplicate: words.setting("duplicate", percent)?.unwrap_or(0),
                late: words.setting("late", percent)?.unwrap_or(0),
                delay: words
                    .setting("delay", time)?
                    .unwrap_or(Duration::from_millis(100)),
            }),
            "disk" => {
                let state = match words.last("the disk's state")? {
                    "sound" => DiskState::Sound,
                    "slow" => DiskState::Slow,
                    "narrow" => DiskState::Narrow,
                    "failing" => DiskState::Failing,
                    "full" => DiskState::Full,
                    other => {
                        return Err(format!(
                            "a disk is sound, slow, narrow, failing or full, not `{other}`"
                        ));
                    }
                };
                Fault::Disk(self.nodes(words.rest())?, state)
            }
            "clock" => {
                let skew = match words.last("the clock's error")?.split_at_checked(1) {
                    Some(("+", by)) => clock_error(by)?,
                    Some(("-", by)) => -clock_error(by)?,
                    _ => return Err("a clock's error has a sign, as in `clock n1 +1h`".into()),
                };
                Fault::Clock(self.nodes(words.rest())?, skew)
            }
            "corrupt" => {
                let key = words.setting("key", text)?;
                Fault::Corrupt(self.nodes(words.rest())?, key)
            }
            _ => return Err(format!("`{verb}` is not a step")),
        })
    }

    fn name(&mut self, words: &mut Words) -> Parsed<Step> {
        let usage = "write `name a b c = replicas KEY` or `name d e = others KEY`";
        let mut source = words.split_at("=").ok_or(usage)?;
        let role = match source.optional() {
            Some("replicas" | "homes") => KeyRole::Replica,
            Some("others") => KeyRole::Other,
            _ => return Err(usage.into()),
        };
        let key = source.next("the key")?.to_owned();
        let names: Vec<_> = words.rest().into_iter().map(String::from).collect();
        self.names.extend(names.iter().cloned());
        source.finish().map(|()| Step::Name { names, key, role })
    }

    fn token_change(&mut self, words: &mut Words) -> Parsed<TokenChange> {
        let expected = expected_outcome(words)?;
        let via = self.via(words)?;
        let verb = words.next("`create` or `revoke`")?;
        let name = words.next("the token's name")?.to_owned();
        let created = match verb {
            "revoke" => None,
            // The checker tells tokens apart by their names.
            "create" if self.tokens.insert(name.clone()) => Some(token(&name, words)?),
            "create" => return Err(format!("the name `{name}` is taken")),
            other => return Err(format!("`{other}` is not `create` or `revoke`")),
        };
        Ok(TokenChange {
            name,
            created,
            via,
            expected,
        })
    }

    fn ring_change(&mut self, verb: &str, words: &mut Words) -> Parsed<RingChange> {
        Ok(match verb {
            "join" => {
                let name = words.next("the new node's name")?.to_owned();
                let replace = words.setting("replace", |word| self.node(word))?;
                let poses_as = words.setting("advertise", |word| self.node(word))?;
                if name == "all" || !self.names.insert(name.clone()) {
                    return Err(format!("the name `{name}` is taken"));
                }
                RingChange::Join(Joiner {
                    name,
                    region: words.setting("region", text)?,
                    zone: words.setting("zone", text)?,
                    weight: words.setting("weight", number(1..=100))?,
                    replace,
                    poses_as,
                    founded: words.flag("founded"),
                })
            }
            "leave" => RingChange::Leave(self.node(words.next("the node")?)?),
            "remove" => RingChange::Remove {
                force: words.flag("force"),
                name: self.node(words.next("the node")?)?,
            },
            "reclaim" => RingChange::Reclaim,
            "replicas" => RingChange::Replicas(replicas(words.next("the replicas")?)?),
            _ => RingChange::Abort,
        })
    }

    fn request(&self, verb: &str, words: &mut Words) -> Parsed<ScriptedRequest> {
        let expected = expected_outcome(words)?;
        let key = words.next("the key")?.to_owned();
        let verb = match verb {
            "get" => Verb::Get,
            "put" => Verb::Put(words.next("the value")?.to_owned()),
            "append" => Verb::Append(words.next("the item")?.to_owned()),
            "delete" => Verb::Delete,
            "scan" => Verb::Scan,
            "map" | "set" | "counter" | "key" => {
                Verb::Collection(collections::request(verb, words)?)
            }
            _ => Verb::Typed(invocation(verb, words)?),
        };
        let via = self.via(words)?;
        let client = words.after("as")?.map(String::from);
        let settings = Settings {
            sloppy: words.flag("sloppy"),
            ..settings(words)?
        };
        Ok(ScriptedRequest {
            verb,
            key,
            via,
            client,
            settings,
            expected,
        })
    }

    fn load(&self, words: &mut Words) -> Parsed<Load> {
        Ok(Load {
            clients: number(0..=1000)(words.next("the number of clients")?)?,
            keys: words.setting("keys", number(1..=100_000))?.unwrap_or(8),
            think: words
                .setting("think", time)?
                .unwrap_or(Duration::from_millis(40)),
            settings: settings(words)?,
            reads: words.setting("reads", percent)?.unwrap_or(40),
            deletes: words.setting("deletes", percent)?.unwrap_or(10),
            blind: words.setting("blind", percent)?.unwrap_or(10),
            sloppy: words.setting("sloppy", percent)?.unwrap_or(0),
            resends: words.setting("resends", percent)?.unwrap_or(0),
            mixed: words.setting("mixed", percent)?.unwrap_or(0),
            regional: words.setting("regional", percent)?.unwrap_or(0),
            features: words
                .setting("features", |list| list.split(',').map(feature).collect())?
                .unwrap_or_default(),
            fields: words.setting("fields", percent)?.unwrap_or(0),
            groups: words.setting("groups", percent)?.unwrap_or(0),
            workloads: words
                .setting("with", |list| list.split(',').map(workload).collect())?
                .unwrap_or_default(),
            redis: words.setting("redis", redis::families)?.unwrap_or_default(),
            transactions: words.setting("transactions", number(0..=100))?.unwrap_or(0),
            waiters: words.setting("waiters", number(0..=100))?.unwrap_or(0),
            documents: words.setting("documents", number(0..=100))?.unwrap_or(0),
            follow: words
                .setting("follow", |list| {
                    Ok(list.split(',').map(String::from).collect())
                })?
                .unwrap_or_default(),
            collections: words
                .setting("collections", |list| {
                    list.split(',').map(collections::workload).collect()
                })?
                .unwrap_or_default(),
            via: self.nodes(
                words
                    .split_at("via")
                    .map_or(vec!["all"], |mut via| via.rest()),
            )?,
        })
    }

    fn expectation(&self, words: &mut Words) -> Parsed<Expectation> {
        let measure = match words.next("what to expect")? {
            "waiting" => return Ok(Expectation::Waiting(words.rest().join(" "))),
            "ready" => return Ok(Expectation::Ready(self.node(words.next("the node")?)?)),
            "served" => return Ok(Expectation::Served),
            "exit" => {
                return Ok(Expectation::Exit(
                    self.node(words.next("the node")?)?,
                    words.rest().join(" "),
                ));
            }
            "records" => Measure::Records,
            "bytes" => Measure::Bytes(self.node(words.next("the node")?)?),
            "members" => Measure::Members,
            "level" => Measure::Level,
            "marked" => Measure::Marked,
            "alive" => Measure::Alive,
            "items" => Measure::Items(words.next("the key")?.to_owned()),
            "siblings" => Measure::Siblings,
            "context" => Measure::Context,
            "successes" => Measure::Successes,
            "failures" => Measure::Failures,
            "slowest" => Measure::Slowest,
            "elapsed" => Measure::Elapsed,
            "calls" => Measure::Calls(words.setting("of", call)?),
            "mark" => {
                let name = words.next("the mark")?;
                let mark = Mark::from_name(name);
                Measure::Mark(
                    mark.ok_or_else(|| format!("`{name}` is not a mark; `--seeds` lists them"))?,
                )
            }
            other => return Err(format!("`{other}` is nothing that can be expected")),
        };
        let comparison = match words.next("`<=`, `=` or `>=`")? {
            "<=" => Comparison::AtMost,
            "=" => Comparison::Exactly,
            ">=" => Comparison::AtLeast,
            other => return Err(format!("`{other}` is not `<=`, `=` or `>=`")),
        };
        let bound = match (&measure, words.next("the bound")?) {
            (Measure::Slowest | Measure::Elapsed, word) => time(word)?.as_millis() as u64,
            (_, word) => number(0..=u64::MAX)(word)?,
        };
        let within = words
            .after("within")?
            .map(time)
            .transpose()?
            .unwrap_or_default();
        Ok(Expectation::Number {
            measure,
            comparison,
            bound,
            within,
        })
    }

    fn via(&self, words: &mut Words) -> Parsed<Option<String>> {
        words.after("via")?.map(|word| self.node(word)).transpose()
    }

    fn node(&self, word: &str) -> Parsed<String> {
        self.names
            .get(word)
            .cloned()
            .ok_or_else(|| format!("no node is named `{word}`"))
    }

    fn nodes(&self, words: Vec<&str>) -> Parsed<Nodes> {
        if words.is_empty() {
            return Err("a node's name is missing".into());
        }
        words
            .into_iter()
            .map(|word| {
                if word == "all" {
                    text(word)
                } else {
                    self.node(word)
                }
            })
            .collect()
    }
}

fn index_change(words: &mut Words) -> Parsed<Step> {
    let expected = expected_outcome(words)?;
    let verb = words.next("create or drop")?;
    let path = words.next("the index")?;
    let unknown = || format!("`{path}` is none of the indexes that clients use, such as docs/n");
    let (namespace, name) = path.split_once('/').ok_or_else(unknown)?;
    let definition = match namespace {
        documents::NAMESPACE | UPLOADS_NAMESPACE => documents::definition_of(name),
        bank::NAMESPACE => bank::definition_of(name),
        _ => None,
    };
    let definition = match (verb, definition.ok_or_else(unknown)?) {
        ("create", definition) => Some(definition),
        ("drop", _) => None,
        _ => return Err(format!("`{verb}` is neither create nor drop")),
    };
    let (namespace, name) = (namespace.into(), name.into());
    Ok(Step::Index(
        IndexChange {
            namespace,
            name,
            definition,
        },
        expected,
    ))
}
