//! From text to a [`Script`]. Every mistake that can be seen without playing it is found here.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::Duration;

use ringkv::internal::{Mark, Tuning};
use ringkv::{NamespaceSettings, Quorum};

use super::words::{Parsed, Words, number, percent, text, time};
use super::{
    Ask, Comparison, Expectation, Fault, Line, Load, Measure, Nodes, RingChange, Script,
    ScriptError, Settings, Shape, Step, Verb, Wanted,
};
use crate::deed::{Task, Trade};
use crate::world::{DiskState, Weather};

const MAX_STEPS: usize = 200_000;
const REQUESTS: &str = "get put delete append scan insert discard members increment count lease renew revoke look create erase read push pop items";
const CALLS: &str = "ping probe join document prepare accept write report read store browse scan memory step promise vote groups roots leaves fetch lacks";

impl FromStr for Script {
    type Err = ScriptError;

    fn from_str(source: &str) -> Result<Self, ScriptError> {
        let mut lines = source
            .trim_start_matches('\u{feff}')
            .lines()
            .zip(1..)
            .map(|(line, number)| (number, line.split('#').next().unwrap_or_default().trim()))
            .filter(|(_, line)| !line.is_empty());
        let (number, first) = lines.next().unwrap_or((1, ""));
        let shape = shape(Words::of(first)).map_err(at(number))?;
        let mut parser = Parser {
            names: (1..=shape.nodes)
                .map(|number| format!("n{number}"))
                .collect(),
        };
        let lines = write_out(lines)?.into_iter().map(|(number, text)| {
            let step = parser.line(&text).map_err(at(number))?;
            Ok(Line { number, text, step })
        });
        Ok(Self {
            lines: lines.collect::<Result<_, _>>()?,
            head: first.to_owned(),
            shape,
        })
    }
}

fn at(line: usize) -> impl Fn(String) -> ScriptError {
    move |reason| ScriptError { line, reason }
}

/// Replaces each `repeat` by its rounds, in which `$i` is the round's number.
fn write_out<'a>(
    lines: impl Iterator<Item = (usize, &'a str)>,
) -> Result<Vec<(usize, String)>, ScriptError> {
    let (mut out, mut open) = (Vec::<(usize, String)>::new(), Vec::new());
    for (line, text) in lines {
        let mut words = Words::of(text);
        match words.optional() {
            Some("repeat") => {
                let times = words
                    .next("the count")
                    .and_then(number(1..=MAX_STEPS))
                    .map_err(at(line))?;
                open.push((line, times, out.len()));
            }
            Some("end") => {
                let (_, times, start) = open
                    .pop()
                    .ok_or("`end` has no `repeat`".to_owned())
                    .map_err(at(line))?;
                let body = out.split_off(start);
                if out.len() + body.len() * times > MAX_STEPS {
                    return Err(at(line)(format!("a script has at most {MAX_STEPS} steps")));
                }
                for round in (1..=times).map(|round| round.to_string()) {
                    out.extend(
                        body.iter()
                            .map(|(line, text)| (*line, text.replace("$i", &round))),
                    );
                }
            }
            _ => {
                out.push((line, text.to_owned()));
                continue;
            }
        }
        words.finish().map_err(at(line))?;
    }
    open.pop().map_or(Ok(out), |(line, ..)| {
        Err(at(line)("this `repeat` has no `end`".into()))
    })
}

fn shape(mut words: Words) -> Parsed<Shape> {
    if words.optional() != Some("cluster") {
        return Err("a scenario begins with a line such as `cluster nodes=3`".into());
    }
    let usual = Tuning::default();
    let shape = Shape {
        nodes: words.setting("nodes", number(1..=200))?.unwrap_or(3),
        replicas: words.setting("n", number(1..=7))?.unwrap_or(3),
        partitions: words.setting("partitions", number(8..=4096))?.unwrap_or(16),
        zones: words.setting("zones", number(0..=200))?.unwrap_or(0),
        bootstrap: words.flag("bootstrap"),
        tuning: Tuning {
            max_hints: words
                .setting("hints", number(0..=1_000_000))?
                .unwrap_or(usual.max_hints),
            chunk_records: words
                .setting("chunk", number(1..=10_000))?
                .unwrap_or(usual.chunk_records),
            forwards_steps: !words.flag("rivals"),
            busy_at: words
                .setting("busy", number(0..=10_000))?
                .unwrap_or(usual.busy_at),
            transfer_rate: words
                .setting("rate", number(100..=1 << 40))?
                .unwrap_or(usual.transfer_rate),
        },
        seed: words.setting("seed", number(0..=u64::MAX))?.unwrap_or(0),
    };
    words.finish().map(|()| shape)
}

struct Parser {
    /// What stands for a node so far.
    names: BTreeSet<String>,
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
                Step::Await(call(words.next("the call")?)?)
            }
            "name" => self.name(words)?,
            _ if REQUESTS.split(' ').any(|request| request == verb) => {
                Step::Ask(self.ask(verb, words)?)
            }
            "namespace" | "drop" => {
                let (wanted, name) = (wanted(words)?, words.next("the namespace")?.to_owned());
                Step::Namespace {
                    name,
                    wanted,
                    settings: (verb == "namespace")
                        .then(|| namespace(words))
                        .transpose()?,
                }
            }
            "join" | "leave" | "remove" | "abort" => {
                let (wanted, via) = (wanted(words)?, self.via(words)?);
                Step::Ring {
                    change: self.ring_change(verb, words)?,
                    via,
                    wanted,
                }
            }
            "clients" => Step::Clients(self.load(words)?),
            "flood" => {
                let length = time(words.after("for")?.ok_or("write `flood RATE for TIME`")?)?;
                let (settings, rate) = (
                    settings(words)?,
                    number(1..=100_000)(words.next("the rate")?)?,
                );
                let count = number(1..=100_000)(
                    &(length.as_millis() * u128::from(rate) / 1000).to_string(),
                );
                Step::Flood {
                    rate,
                    settings,
                    count: count.map_err(|_| "a flood has 1 to 100,000 requests")?,
                }
            }
            "recover" if words.flag("except") => Step::Recover {
                except: self.nodes(words.rest())?,
            },
            "recover" => Step::Recover { except: Vec::new() },
            "probe" => Step::Probe,
            "settle" => Step::Settle,
            "converge" => Step::Converge,
            "rounds" => Step::Rounds(number(1..=1000)(words.next("the count")?)?),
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
            "wipe" => Fault::Wipe,
            _ => return self.fault_with_details(verb, words),
        };
        self.nodes(words.rest()).map(make)
    }

    fn fault_with_details(&self, verb: &str, words: &mut Words) -> Parsed<Fault> {
        Ok(match verb {
            "heal" => Fault::Heal,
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
            "network" => Fault::Network(Weather {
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
                    Some(("+", by)) => time(by)?.as_micros() as i64,
                    Some(("-", by)) => -(time(by)?.as_micros() as i64),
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
        let usage = "write `name a b c = homes KEY` or `name d e = others KEY`";
        let mut source = words.split_at("=").ok_or(usage)?;
        let homes = match source.optional() {
            Some("homes") => true,
            Some("others") => false,
            _ => return Err(usage.into()),
        };
        let key = source.next("the key")?.to_owned();
        let names: Vec<_> = words.rest().into_iter().map(String::from).collect();
        self.names.extend(names.iter().cloned());
        source.finish().map(|()| Step::Name { names, key, homes })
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
                let (zone, weight) = (
                    words.setting("zone", text)?,
                    words.setting("weight", number(1..=100))?,
                );
                RingChange::Join {
                    name,
                    zone,
                    weight,
                    replace,
                    poses_as,
                    founded: words.flag("founded"),
                }
            }
            "leave" => RingChange::Leave(self.node(words.next("the node")?)?),
            "remove" => RingChange::Remove {
                force: words.flag("force"),
                name: self.node(words.next("the node")?)?,
            },
            _ => RingChange::Abort,
        })
    }

    fn ask(&self, verb: &str, words: &mut Words) -> Parsed<Ask> {
        let (wanted, key) = (wanted(words)?, words.next("the key")?.to_owned());
        let verb = match verb {
            "get" => Verb::Get,
            "put" => Verb::Put(words.next("the value")?.to_owned()),
            "append" => Verb::Append(words.next("the item")?.to_owned()),
            "delete" => Verb::Delete,
            "scan" => Verb::Scan,
            _ => Verb::Do(task(verb, words)?),
        };
        let (via, client) = (self.via(words)?, words.after("as")?.map(String::from));
        let settings = Settings {
            sloppy: words.flag("sloppy"),
            ..settings(words)?
        };
        Ok(Ask {
            verb,
            key,
            via,
            client,
            settings,
            wanted,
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
            mixed: words.setting("mixed", percent)?.unwrap_or(0),
            fields: words.setting("fields", percent)?.unwrap_or(0),
            groups: words.setting("groups", percent)?.unwrap_or(0),
            trades: words
                .setting("with", |list| list.split(',').map(trade).collect())?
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
            "exit" => {
                return Ok(Expectation::Exit(
                    self.node(words.next("the node")?)?,
                    words.rest().join(" "),
                ));
            }
            "records" => Measure::Records,
            "members" => Measure::Members,
            "alive" => Measure::Alive,
            "items" => Measure::Items(words.next("the key")?.to_owned()),
            "siblings" => Measure::Siblings,
            "context" => Measure::Context,
            "successes" => Measure::Successes,
            "failures" => Measure::Failures,
            "slowest" => Measure::Slowest,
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
            (Measure::Slowest, word) => time(word)?.as_millis() as u64,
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

fn settings(words: &mut Words) -> Parsed<Settings> {
    let usual = Settings::default();
    let quorum = |word: &str| Quorum::from_str(word).map_err(|error| error.detail);
    Ok(Settings {
        r: words.setting("r", quorum)?.unwrap_or(usual.r),
        w: words.setting("w", quorum)?.unwrap_or(usual.w),
        timeout: words.setting("timeout", time)?.unwrap_or(usual.timeout),
        size: words
            .setting("size", number(0..=32 << 20))?
            .unwrap_or(usual.size),
        ttl: words.setting("ttl", time)?.map(Into::into),
        ..usual
    })
}

fn task(verb: &str, words: &mut Words) -> Parsed<Task> {
    let mut amount = || {
        words
            .next("the number")
            .and_then(number(-1 << 50..=1 << 50))
    };
    Ok(match verb {
        "insert" => Task::Insert(amount()?),
        "discard" => Task::Discard(amount()?),
        "increment" => Task::Increment(amount()?),
        "create" => Task::Create(amount()?),
        "push" => Task::Push(amount()?, false),
        "lease" => Task::Lease(time(words.next("the time")?)?),
        "renew" => Task::Renew(time(words.next("the time")?)?),
        "members" => Task::Members,
        "count" => Task::Count,
        "revoke" => Task::Revoke,
        "look" => Task::Look,
        "erase" => Task::Erase,
        "read" => Task::Read,
        "pop" => Task::Pop(true),
        _ => Task::Items,
    })
}

fn trade(word: &str) -> Parsed<Trade> {
    let names = Trade::ALL.map(|trade| trade.to_string());
    let found = names
        .iter()
        .position(|name| name == word)
        .map(|at| Trade::ALL[at]);
    found.ok_or_else(|| format!("`{word}` is not one of {}", names.join(", ")))
}

/// Each word is a setting as the HTTP API names it.
fn namespace(words: &mut Words) -> Parsed<NamespaceSettings> {
    let pairs = words
        .rest()
        .into_iter()
        .map(|word| word.split_once('=').unwrap_or((word, "true")));
    let object = pairs.map(|(name, value)| {
        (
            name.to_owned(),
            value.parse().unwrap_or_else(|_| value.into()),
        )
    });
    serde_json::from_value(serde_json::Value::Object(object.collect()))
        .map_err(|error| error.to_string())
}

fn wanted(words: &mut Words) -> Parsed<Wanted> {
    if words.flag("&") {
        return Ok(Wanted::Background);
    }
    let outcomes = words
        .split_at("->")
        .map_or(vec!["ok"], |mut outcomes| outcomes.rest());
    let choices = outcomes.split(|&word| word == "or").map(|choice| {
        let mut values = choice.to_vec();
        values.sort_unstable();
        text(&values.join(" ")).map_err(|_| "an outcome is missing after `->`".to_owned())
    });
    choices.collect::<Parsed<_>>().map(Wanted::OneOf)
}

fn call(word: &str) -> Parsed<String> {
    if CALLS.split(' ').any(|call| call == word) {
        text(word)
    } else {
        Err(format!("`{word}` is not one of the calls: {CALLS}"))
    }
}
