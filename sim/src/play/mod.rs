//! Plays a script against a cluster, as its operator and its clients.

mod clients;
mod expect;
mod faults;
mod groups;
mod liveness;
mod requests;
mod ring;
mod workers;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ringkv::internal::{KeyOp, Request, Response};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

pub use clients::Clients;
use clients::Crowd;
use expect::Window;

use crate::dice::Dice;
use crate::script::{Line, Step};
use crate::violation::{Promise, Violation};
use crate::world::{Cluster, Condition, Event, Place, Standing, Tag};

/// How long the cluster may take over what it must do in the end.
const PATIENCE: Duration = Duration::from_secs(120);
/// How long `await` waits. The call may never come, and the script then goes on.
const AWAIT: Duration = Duration::from_secs(10);

type Verdict<T = ()> = Result<T, Violation>;

pub struct Player {
    cluster: Arc<Cluster>,
    clients: Clients,
    dice: Dice,
    /// The names that `name` and `await` gave.
    aliases: BTreeMap<String, Place>,
    /// For a client and a key, the request whose context it has.
    contexts: BTreeMap<(String, String), Tag>,
    crowd: Option<Crowd>,
    background: JoinSet<()>,
    window: Window,
    /// How many deeds the last audit covered.
    audited: usize,
}

impl Player {
    pub fn new(clients: Clients) -> Self {
        let cluster = clients.cluster.clone();
        let (aliases, contexts, crowd, background, window) = Default::default();
        Self {
            dice: Dice::new(cluster.seed, "operator"),
            cluster,
            clients,
            aliases,
            contexts,
            crowd,
            background,
            window,
            audited: 0,
        }
    }

    /// Forms the cluster, plays the lines, and then ends all faults and checks what remains.
    pub async fn play(&mut self, lines: &[Line]) -> Verdict {
        self.form().await?;
        self.window = self.window_from_now();
        for line in lines {
            tracing::info!("step: {}", line.text);
            self.step(line)
                .await
                .map_err(|violation| violation.at_line(line.number))?;
        }
        self.dismiss_crowd().await;
        self.recover(&[]);
        self.converge().await?;
        self.reap().await
    }

    async fn step(&mut self, line: &Line) -> Verdict {
        match &line.step {
            Step::Wait(time) => sleep(*time).await,
            Step::Await(call) => {
                let ends = timeout(AWAIT, self.cluster.network.watch_for(call))
                    .await
                    .ok()
                    .and_then(Result::ok);
                for (name, place) in [
                    ("sender", ends.map(|ends| ends.0)),
                    ("receiver", ends.map(|ends| ends.1)),
                ] {
                    self.aliases.remove(name);
                    self.aliases
                        .extend(place.map(|place| (name.to_owned(), place)));
                }
            }
            Step::Name { names, key, homes } => self.name(names, key, *homes).await?,
            Step::Fault(fault) => {
                let at = self.inflict(fault).await;
                self.note(line, at);
            }
            Step::Ring {
                change,
                via,
                wanted,
            } => {
                self.change_ring(line, change, via.as_deref(), wanted)
                    .await?
            }
            Step::Ask(ask) => self.ask(ask).await?,
            Step::Namespace {
                name,
                settings,
                wanted,
            } => self.namespace(name, settings.clone(), wanted).await?,
            Step::Clients(load) => {
                self.dismiss_crowd().await;
                self.crowd = Some(self.clients.gather(load, self.narrowed(&load.via)));
            }
            Step::Flood {
                rate,
                count,
                settings,
            } => self.flood(*rate, *count, *settings).await,
            Step::Recover { except } => {
                self.recover(&self.places(except));
                self.note(line, Vec::new());
            }
            Step::Probe => self.probe().await?,
            Step::Settle => self.settle().await?,
            Step::Converge => self.converge().await?,
            Step::Rounds(rounds) => self.pass_rounds(*rounds).await?,
            Step::Measure => self.window = self.window_from_now(),
            Step::Expect(expectation) => self.expect(expectation).await?,
        }
        Ok(())
    }

    async fn name(&mut self, names: &[String], key: &str, homes: bool) -> Verdict {
        let of_key = self
            .homes(key)
            .await
            .ok_or_else(|| unmet(format!("no node can locate {key}")))?;
        let others = self.cluster.places(|machine| {
            machine.standing == Standing::Member && !of_key.contains(&machine.name)
        });
        let places = if homes { self.places(&of_key) } else { others };
        if places.len() < names.len() {
            return Err(unmet(format!("there are only {} such nodes", places.len())));
        }
        self.aliases.extend(names.iter().cloned().zip(places));
        Ok(())
    }

    async fn homes(&self, key: &str) -> Option<Vec<String>> {
        match self
            .query(self.any_node()?, clients::request(key, KeyOp::Locate, None))
            .await?
        {
            Response::Location(location) => Some(
                location
                    .replicas
                    .into_iter()
                    .map(|home| home.name)
                    .collect(),
            ),
            _ => None,
        }
    }

    async fn query(&self, place: Place, request: Request) -> Option<Response> {
        self.cluster
            .process(place)?
            .ask(request, PATIENCE)
            .await
            .ok()?
            .ok()
    }

    /// A node that an operator would turn to: a sound member if there is one.
    fn any_node(&self) -> Option<Place> {
        let mut running = self
            .dice
            .shuffled(self.cluster.places(|machine| machine.serves()));
        running.sort_by_key(|&place| {
            (
                self.cluster.condition(place) != Condition::Up,
                self.cluster.machine(place).standing != Standing::Member,
            )
        });
        running.first().copied()
    }

    /// A name stands for no node if its `await` saw nothing.
    fn place(&self, name: &str) -> Option<Place> {
        self.aliases
            .get(name)
            .copied()
            .or_else(|| self.cluster.places(|machine| machine.name == name).pop())
    }

    fn places(&self, names: &[String]) -> Vec<Place> {
        self.narrowed(names)
            .unwrap_or_else(|| self.cluster.places(|_| true))
    }

    /// `None` for `all`.
    fn narrowed(&self, names: &[String]) -> Option<Vec<Place>> {
        names
            .iter()
            .all(|name| name != "all")
            .then(|| names.iter().filter_map(|name| self.place(name)).collect())
    }

    fn note(&self, line: &Line, at: Vec<Place>) {
        self.cluster.journal.event(Event::Step {
            text: line.text.clone(),
            at,
        });
        self.cluster.note_conditions();
    }
}

/// Paces the looks at something that must come about in time.
struct Vigil {
    start: Instant,
    patience: Duration,
}

impl Vigil {
    fn new(patience: Duration) -> Self {
        Self {
            start: Instant::now(),
            patience,
        }
    }

    /// Waits a little, longer as time goes on, or fails with the violation once time is up.
    async fn wait(&self, violation: Violation) -> Verdict {
        let waited = self.start.elapsed();
        if waited >= self.patience {
            let detail = if waited.is_zero() {
                violation.detail
            } else {
                format!("after {waited:.0?}, {}", violation.detail)
            };
            return Err(Violation {
                detail,
                ..violation
            });
        }
        sleep(
            (waited / 8)
                .max(Duration::from_millis(100))
                .min(self.patience - waited),
        )
        .await;
        Ok(())
    }
}

fn unmet(detail: String) -> Violation {
    Promise::Expectation.broken(detail)
}
