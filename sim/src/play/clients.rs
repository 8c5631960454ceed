//! Sends requests to nodes, and records the start and the end of each in the history.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use ringkv::internal::{KeyOp, KeyRequest, Request, Response};
use ringkv::{Code, Error, Options, Value};

use crate::bank::Book;
use crate::documents::{self, Answered};
use crate::downloads::{self, Downloaded, identity_of};
use crate::follower::Follower;
use crate::history::{History, Kind, Moment, Op, Outcome, TypedOp};
use crate::redis_log::RedisLog;
use crate::settings::{Resend, Settings};
use crate::typed::{Completion, Invocation};
use crate::violation::Promise;
use crate::waits::Wait;
use crate::world::{Cluster, MachineId, Tag, Unanswered};

/// How long after its deadline a request must have its answer.
const GRACE: Duration = Duration::from_secs(1);

/// The node's response or error, or why there was neither.
pub type Answer = Result<Result<Response, Error>, Unanswered>;

/// What all clients of a run share: the cluster, and the history.
#[derive(Clone)]
pub struct Clients {
    pub cluster: Arc<Cluster>,
    pub history: Arc<Mutex<History>>,
    pub redis: Arc<Mutex<RedisLog>>,
    pub books: Arc<Mutex<Vec<Book>>>,
    pub waits: Arc<Mutex<Vec<Wait>>>,
    pub queries: Arc<Mutex<Vec<Answered>>>,
    pub downloads: Arc<Mutex<Vec<Downloaded>>>,
    /// The media types of those that were told `applied: no`.
    pub refused_uploads: Arc<Mutex<BTreeSet<String>>>,
    /// By what they follow. They outlast the clients that move them on.
    pub followers: Arc<Mutex<BTreeMap<String, Follower>>>,
}

/// A get, put or delete that is yet to be sent.
#[derive(Clone)]
pub struct ValueRequest {
    pub kind: Kind,
    pub key: String,
    /// What a script calls a put's value. With `None`, it is called by its tag.
    pub label: Option<String>,
    pub via: MachineId,
    /// The earlier request whose causal context a write carries.
    pub basis: Option<Tag>,
    pub settings: Settings,
}

impl ValueRequest {
    /// A request with no label and no causal context.
    pub fn new(kind: Kind, key: &str, via: MachineId, settings: Settings) -> Self {
        Self {
            kind,
            key: key.to_owned(),
            label: None,
            via,
            basis: None,
            settings,
        }
    }

    /// Whether the key is `MAP:FIELD`.
    pub fn is_on_field(&self) -> bool {
        self.key.contains(':')
    }
}

impl Clients {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            history: Arc::default(),
            redis: Arc::default(),
            books: Arc::default(),
            waits: Arc::default(),
            queries: Arc::default(),
            downloads: Arc::default(),
            refused_uploads: Arc::default(),
            followers: Arc::default(),
        }
    }

    /// Sends a request on a plain value, and returns its tag in the history once it has ended.
    pub async fn send(&self, request: ValueRequest) -> Tag {
        if request.kind != Kind::Delete && split_path(&request.key).0 == downloads::NAMESPACE {
            return Box::pin(self.send_large(&request)).await;
        }
        let (tag, op) = self.begin(&request);
        let message = key_request(&request.key, op, Some(request.settings));
        let answer = self.exchange(request.via, message, request.settings).await;
        self.end(tag, answer);
        tag
    }

    /// Sends a request on another type, and returns its number in the history once it has ended.
    pub async fn send_typed(
        &self,
        key: &str,
        invocation: Invocation,
        via: MachineId,
        settings: Settings,
    ) -> usize {
        let (op, field, ttl) = invocation.request(key);
        let path = match field {
            Some(field) => format!("{key}:{field}"),
            None => key.to_owned(),
        };
        let message = key_request(&path, op, Some(Settings { ttl, ..settings }));

        let kind = if invocation.is_write() {
            Kind::Put
        } else {
            Kind::Get
        };
        let number = self.begin_typed(&ValueRequest::new(kind, key, via, settings), invocation);
        let answer = self.exchange(via, message, settings).await;
        self.end_typed(number, answer);
        number
    }

    pub fn succeeded(&self, tag: Tag) -> bool {
        self.history.lock().ops[tag.0].succeeded()
    }

    /// Has a node carry out a request, without recording it.
    pub(super) async fn exchange(
        &self,
        via: MachineId,
        request: Request,
        settings: Settings,
    ) -> Answer {
        match settings.resend {
            Resend::Never => self.exchange_once(via, request, settings).await,
            _ => Box::pin(self.exchange_with_resends(via, request, settings)).await,
        }
    }

    pub(super) async fn exchange_once(
        &self,
        via: MachineId,
        request: Request,
        settings: Settings,
    ) -> Answer {
        let process = self.cluster.process(via).ok_or(Unanswered::NotRunning)?;
        process.ask(request, settings.timeout + GRACE).await
    }

    /// Records the start of a request. Returns its tag, and the operation to send.
    pub(super) fn begin(&self, request: &ValueRequest) -> (Tag, KeyOp) {
        let mut history = self.history.lock();
        let tag = Tag(history.ops.len());
        let context = request
            .basis
            .and_then(|basis| history.ops[basis.0].context().cloned());
        let key_op = match request.kind {
            Kind::Get => KeyOp::Get,
            Kind::Put if split_path(&request.key).0 == documents::NAMESPACE => KeyOp::Put {
                value: Value::new(tag.document()),
                context,
            },
            Kind::Put => KeyOp::Put {
                value: Value::new(tag.value(request.settings.size)),
                context,
            },
            Kind::Delete => KeyOp::Delete { context },
        };
        let op = self.pending_op(&mut history, request);
        history.ops.push(op);
        (tag, key_op)
    }

    /// Records the end of a request.
    pub(super) fn end(&self, tag: Tag, answer: Answer) {
        let outcome = match answer {
            Ok(Ok(response)) => self.outcome_of(tag, response),
            Ok(Err(error)) => Outcome::Failed(error),
            Err(why) => Outcome::Unanswered(why),
        };

        let mut history = self.history.lock();
        let via = history.ops[tag.0].via;
        let ended = self.moment(&mut history, via);
        let op = &mut history.ops[tag.0];
        op.ended = ended;
        op.outcome = outcome;

        let context = op.context().map_or("", |context| context.as_str());
        self.cluster.journal.trace(via, via, context.as_bytes());
        tracing::debug!(
            "{}: {}",
            history.ops[tag.0].key,
            history.describe(tag, &self.cluster.names())
        );
    }

    fn outcome_of(&self, tag: Tag, response: Response) -> Outcome {
        let journal = &self.cluster.journal;
        match response {
            Response::Read(read) => Outcome::Read {
                values: read
                    .entries
                    .iter()
                    .map(|entry| Tag::of(&identity_of(&entry.value)))
                    .collect(),
                context: read.context,
                sloppy: read.sloppy,
            },
            Response::Written(written) => Outcome::Written {
                copies: journal
                    .observations()
                    .copies
                    .get(&tag)
                    .map_or(0, |ids| ids.len()),
                context: written.context,
                sloppy: written.sloppy,
            },
            other => {
                let detail = format!("{tag} was answered by {other:?}");
                journal.fail(Promise::TruthfulAnswers.broken(detail));
                Outcome::Pending
            }
        }
    }

    fn begin_typed(&self, request: &ValueRequest, invocation: Invocation) -> usize {
        let mut history = self.history.lock();
        let op = self.pending_op(&mut history, request);
        history.deeds.push(TypedOp {
            op,
            task: invocation,
            told: None,
        });
        history.deeds.len() - 1
    }

    fn end_typed(&self, number: usize, answer: Answer) {
        let journal = &self.cluster.journal;
        let mut history = self.history.lock();
        let via = history.deeds[number].op.via;
        let ended = self.moment(&mut history, via);
        let typed = &mut history.deeds[number];
        typed.op.ended = ended;

        typed.op.outcome = match answer {
            Ok(Ok(response)) => {
                typed.told = Some(typed.task.interpret(response));
                Outcome::plain_success()
            }
            Ok(Err(error)) if error.code == Code::KeyNotFound => {
                typed.told = Some(Completion::default());
                Outcome::plain_success()
            }
            Ok(Err(error)) => {
                // Every request is well formed, and no fault is an excuse for these.
                if matches!(
                    error.code,
                    Code::BadRequest | Code::WrongType | Code::NotANumber | Code::Internal
                ) {
                    let detail = format!("@{number} was told: {error}");
                    journal.fail(Promise::TruthfulAnswers.broken_at(&typed.op.key, detail));
                }
                Outcome::Failed(error)
            }
            Err(why) => Outcome::Unanswered(why),
        };

        journal.trace(via, via, format!("{:?}", typed.told).as_bytes());
        tracing::debug!(
            "{}: {}",
            history.deeds[number].op.key,
            history.describe_deed(number, &self.cluster.names())
        );
    }

    /// The history's entry for a request that begins now.
    pub(super) fn pending_op(&self, history: &mut History, request: &ValueRequest) -> Op {
        let began = self.moment(history, request.via);
        history.full_settings.insert(began.tick, request.settings);
        let own_tag = || Tag(history.ops.len()).to_string();
        Op {
            kind: request.kind,
            key: request.key.clone(),
            label: request.label.clone().unwrap_or_else(own_tag),
            via: request.via,
            basis: request.basis,
            settings: request.settings.into(),
            began,
            ended: began,
            outcome: Outcome::Pending,
            is_part: false,
        }
    }

    /// The present moment, for a request that goes through `via`.
    pub(super) fn moment(&self, history: &mut History, via: MachineId) -> Moment {
        // A node that was rolled back to when it was alone knows of no peer that could correct it.
        // It rightly acknowledges writes with one copy.
        let is_alone_again = history.era().rolled_back
            && self
                .cluster
                .disk(via)
                .config()
                .is_some_and(|config| config.members.len() == 1);
        let own_clocks_count = self.cluster.own_clocks_may_count();
        history
            .own_clocks
            .observe(self.cluster.journal.now(), own_clocks_count);
        let tick = history.tick();
        if self.cluster.layouts().has_changed() {
            history.note_fewest_copies(self.cluster.fewest_replicas());
        }
        // A restored disk may go by a ring in which its region had fewer nodes.
        let replicas = if history.era().rolled_back {
            1
        } else {
            self.cluster.fewest_local_replicas(via)
        };
        let region = self.cluster.machine(via).region.clone();
        history.locate(tick, region, replicas);
        Moment {
            tick,
            time: self.cluster.journal.now(),
            era: history.eras.len() - 1,
            calm: self.cluster.settled_config().map(|config| config.epoch),
            replicas: if is_alone_again {
                1
            } else {
                self.cluster.fewest_replicas()
            },
        }
    }
}

/// The namespace and the rest of `[NAMESPACE/]KEY`.
pub fn split_path(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or(("default", path))
}

/// The request for an operation on `path`, which is `[NAMESPACE/]KEY[:FIELD]`.
pub fn key_request(path: &str, op: KeyOp, settings: Option<Settings>) -> Request {
    let options = match settings {
        Some(settings) if op.is_write() => settings.write_options(),
        Some(settings) => settings.read_options(),
        None => Options::default(),
    };
    let (namespace, key) = split_path(path);
    let (key, field) = match key.split_once(':') {
        Some((key, field)) => (key, Some(field.to_owned().into())),
        None => (key, None),
    };
    Request::Key(KeyRequest {
        namespace: namespace.into(),
        key: Bytes::copy_from_slice(key.as_bytes()),
        field,
        op,
        options,
    })
}
