//! Sends requests and writes them into the history, for scripted clients and for those that draw theirs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use ringkv::internal::{KeyOp, KeyRequest, Request, Response};
use ringkv::{Error, Options, Quorum, Value};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::dice::Dice;
use crate::history::{History, Kind, Moment, Op, Outcome};
use crate::script::{Load, Settings};
use crate::violation::Promise;
use crate::world::{Cluster, Machine, Place, Tag, Unanswered};

/// How long after its deadline a request must have its answer.
const GRACE: Duration = Duration::from_secs(1);
/// Clients for each of a load's other types.
const WORKERS: usize = 3;

type Answer = Result<Result<Response, Error>, Unanswered>;

#[derive(Clone)]
pub struct Clients {
    pub cluster: Arc<Cluster>,
    pub history: Arc<Mutex<History>>,
}

/// A request that is yet to be sent.
#[derive(Clone)]
pub struct Order {
    pub kind: Kind,
    pub key: String,
    /// `None` names a put's value after its request.
    pub label: Option<String>,
    pub via: Place,
    pub basis: Option<Tag>,
    pub settings: Settings,
}

/// The clients of one [`Load`].
pub struct Crowd {
    pub load: Load,
    pub via: Option<Vec<Place>>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl Clients {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            history: Arc::default(),
        }
    }

    pub async fn send(&self, order: Order) -> Tag {
        let (via, settings) = (order.via, order.settings);
        let key = order.key.clone();
        let (tag, op) = self.begin(order);
        self.end(
            tag,
            self.exchange(via, request(&key, op, Some(settings)), settings)
                .await,
        );
        tag
    }

    pub(super) async fn exchange(
        &self,
        via: Place,
        request: Request,
        settings: Settings,
    ) -> Answer {
        self.cluster
            .process(via)
            .ok_or(Unanswered::NotRunning)?
            .ask(request, settings.timeout + GRACE)
            .await
    }

    pub(super) fn end(&self, tag: Tag, answer: Answer) {
        let journal = &self.cluster.journal;
        let outcome = match answer {
            Ok(Ok(Response::Read(read))) => {
                let values = read
                    .entries
                    .iter()
                    .map(|entry| Tag::of(&entry.value.bytes))
                    .collect();
                Outcome::Read {
                    values,
                    context: read.context,
                    sloppy: read.sloppy,
                }
            }
            Ok(Ok(Response::Written(written))) => {
                let copies = journal
                    .notes()
                    .copies
                    .get(&tag)
                    .map_or(0, |places| places.len());
                Outcome::Written {
                    copies,
                    context: written.context,
                    sloppy: written.sloppy,
                }
            }
            Ok(Ok(other)) => {
                journal.fail(
                    Promise::TruthfulAnswers.broken(format!("{tag} was answered by {other:?}")),
                );
                Outcome::Pending
            }
            Ok(Err(error)) => Outcome::Failed(error),
            Err(why) => Outcome::Unanswered(why),
        };
        let mut history = self.history.lock();
        let via = history.ops[tag.0].via;
        let ended = self.moment(&mut history, via);
        let op = &mut history.ops[tag.0];
        (op.ended, op.outcome) = (ended, outcome);
        journal.trace(
            via,
            via,
            op.context()
                .map_or("", |context| context.as_str())
                .as_bytes(),
        );
        tracing::debug!(
            "{}: {}",
            history.ops[tag.0].key,
            history.describe(tag, &self.cluster.names())
        );
    }

    pub fn succeeded(&self, tag: Tag) -> bool {
        self.history.lock().ops[tag.0].succeeded()
    }

    /// Starts the load's clients. They use the given nodes, or whichever serve.
    pub fn gather(&self, load: &Load, via: Option<Vec<Place>>) -> Crowd {
        let (stop, mut tasks) = (CancellationToken::new(), JoinSet::new());
        let workers = load.trades.iter().flat_map(|&trade| [Some(trade); WORKERS]);
        for (number, trade) in std::iter::repeat_n(None, load.clients)
            .chain(workers)
            .enumerate()
        {
            let dice = Dice::new(
                self.cluster.seed,
                &format!("client {number} {}", self.history.lock().tick()),
            );
            let client = Client {
                clients: self.clone(),
                load: load.clone(),
                via: via.clone(),
                dice,
            };
            match trade {
                Some(trade) => tasks.spawn(client.work(trade, stop.clone())),
                None => tasks.spawn(client.run(stop.clone())),
            };
        }
        Crowd {
            load: load.clone(),
            via,
            stop,
            tasks,
        }
    }

    pub(super) fn begin(&self, order: Order) -> (Tag, KeyOp) {
        let mut history = self.history.lock();
        let tag = Tag(history.ops.len());
        let context = order
            .basis
            .and_then(|basis| history.ops[basis.0].context().cloned());
        let request = match order.kind {
            Kind::Get => KeyOp::Get,
            Kind::Put => KeyOp::Put {
                value: Value::new(tag.value(order.settings.size)),
                context,
            },
            Kind::Delete => KeyOp::Delete { context },
        };
        let op = self.op(&mut history, order);
        history.ops.push(op);
        (tag, request)
    }

    /// The entry of a request that begins now.
    pub(super) fn op(
        &self,
        history: &mut History,
        Order {
            kind,
            key,
            label,
            via,
            basis,
            settings,
        }: Order,
    ) -> Op {
        let (began, label) = (
            self.moment(history, via),
            label.unwrap_or_else(|| Tag(history.ops.len()).to_string()),
        );
        Op {
            kind,
            key,
            label,
            via,
            basis,
            settings,
            began,
            ended: began,
            outcome: Outcome::Pending,
            is_part: false,
        }
    }

    pub(super) fn moment(&self, history: &mut History, via: Place) -> Moment {
        // A disk from when its node was alone names no peer that could tell it otherwise.
        let is_alone_again = history.era().rolled_back
            && self
                .cluster
                .disk(via)
                .document()
                .is_some_and(|document| document.members.len() == 1);
        Moment {
            tick: history.tick(),
            time: self.cluster.journal.now(),
            era: history.eras.len() - 1,
            calm: self
                .cluster
                .settled_document()
                .map(|document| document.epoch),
            replicas: if is_alone_again {
                1
            } else {
                self.cluster.fewest_replicas()
            },
        }
    }
}

impl Crowd {
    /// Lets each client finish its request.
    pub async fn dismiss(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
    }
}

/// The key is `[NAMESPACE/]KEY[:FIELD]`.
pub fn request(key: &str, op: KeyOp, settings: Option<Settings>) -> Request {
    let options = settings
        .map(|settings| options(settings, op.is_write()))
        .unwrap_or_default();
    let (namespace, key) = key.split_once('/').unwrap_or(("default", key));
    let (key, field) = key.split_once(':').map_or((key, None), |(key, field)| {
        (key, Some(field.to_owned().into()))
    });
    Request::Key(KeyRequest {
        namespace: namespace.into(),
        key: Bytes::copy_from_slice(key.as_bytes()),
        field,
        op,
        options,
    })
}

pub fn options(
    Settings {
        r,
        w,
        sloppy,
        timeout,
        ttl,
        ..
    }: Settings,
    is_write: bool,
) -> Options {
    let mut options = Options::default();
    (options.r, options.sloppy, options.timeout) = (Some(r), Some(sloppy), Some(timeout));
    (options.w, options.ttl) = (is_write.then_some(w), ttl);
    options
}

pub(super) struct Client {
    pub clients: Clients,
    pub load: Load,
    via: Option<Vec<Place>>,
    pub dice: Dice,
}

impl Client {
    async fn run(self, stop: CancellationToken) {
        // A context is kept until the client next meets its key, so some are very old when used.
        let mut contexts = BTreeMap::new();
        while stop.run_until_cancelled(self.think()).await.is_some() {
            let Some(mut order) = self.draw() else {
                continue;
            };
            if self.dice.chance(self.load.groups) {
                self.send_group(order).await;
                continue;
            }
            if order.kind != Kind::Get && !self.dice.chance(self.load.blind) {
                order.basis = contexts
                    .get(&order.key)
                    .copied()
                    .filter(|_| self.dice.chance(60));
                if order.basis.is_none() {
                    let read = self
                        .clients
                        .send(Order {
                            kind: Kind::Get,
                            ..order.clone()
                        })
                        .await;
                    if !self.clients.succeeded(read) {
                        continue;
                    }
                    order.basis = Some(read);
                }
            }
            let key = order.key.clone();
            let tag = self.clients.send(order).await;
            if self.clients.succeeded(tag) {
                contexts.insert(key, tag);
            }
        }
    }

    pub(super) fn think(&self) -> tokio::time::Sleep {
        tokio::time::sleep(Duration::from_millis(1) + self.dice.up_to(2 * self.load.think))
    }

    pub(super) fn draw_node(&self) -> Option<Place> {
        self.dice.pick(
            &self
                .via
                .clone()
                .unwrap_or_else(|| self.clients.cluster.places(Machine::serves)),
        )
    }

    pub(super) fn draw(&self) -> Option<Order> {
        let (Self { load, dice, .. }, via) = (self, self.draw_node()?);
        let keys = if dice.chance(60) {
            load.keys
        } else {
            9 * load.keys
        };
        let kind = match (dice.chance(load.reads), dice.chance(load.deletes)) {
            (true, _) => Kind::Get,
            (false, true) => Kind::Delete,
            (false, false) => Kind::Put,
        };
        let mut settings = Settings {
            sloppy: dice.chance(load.sloppy),
            ..load.settings
        };
        if dice.chance(load.mixed) {
            let quorum = || dice.one_of([Quorum::Count(1), Quorum::Majority, Quorum::All]);
            (settings.r, settings.w) = (quorum(), quorum());
        }
        Some(Order {
            kind,
            key: format!(
                "{}k{}",
                if dice.chance(load.fields) { "m:" } else { "" },
                dice.between(1..=keys)
            ),
            label: None,
            via,
            basis: None,
            settings,
        })
    }
}
