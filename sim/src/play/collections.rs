//! Sends and records requests on maps, sets and counters, and runs the client that draws them.

use std::time::Duration;

use ringkv::internal::{Level, Request, Response};
use ringkv::{Code, NamespaceSettings, Selection, Ttl};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::clients::{Answer, Clients, ValueRequest, key_request, split_path};
use super::outcome::outcome_words;
use super::player::Player;
use super::random_client::RandomClient;
use crate::collections::{CollectionRequest, CollectionWorkload, Episode};
use crate::history::{CollectionOp, Kind, Outcome};
use crate::script::ScriptedRequest;
use crate::settings::Settings;
use crate::violation::{Promise, Verdict};
use crate::world::{Machine, MachineId};

/// An episode ends once this many of its writes have no known outcome. The search for a linear
/// order takes time exponential in their number, and each leaves less for the checkers to know.
const MAX_UNKNOWN: usize = 5;
/// Half of the episodes wait this long for answers, so that their requests outlast a stall.
const LONG_TIMEOUT: Duration = Duration::from_secs(3);
/// How long `await request` waits.
const AWAIT_MILLIS: usize = 500;

impl Clients {
    /// Sends a request, and returns its number in the history once it has ended.
    pub(super) async fn send_on_collection(
        &self,
        path: &str,
        request: CollectionRequest,
        via: MachineId,
        settings: Settings,
    ) -> usize {
        let settings = Settings {
            ttl: request.ttl_option(),
            ..settings
        };
        let (namespace, key) = split_path(path);
        let message = match request.key_op() {
            Some((op, None)) => key_request(path, op, Some(settings)),
            Some((op, Some(field))) => key_request(&format!("{path}:{field}"), op, Some(settings)),
            None if request == CollectionRequest::Flush => Request::Flush {
                namespace: namespace.into(),
            },
            None => Request::Scan {
                namespace: namespace.into(),
                selection: Selection::range(key, format!("{key}\0")),
                options: settings.read_options(),
            },
        };

        let number = self.begin_on_collection(path, request, via, settings);
        let answer = self.exchange(via, message, settings).await;
        self.end_on_collection(number, answer);
        number
    }

    /// Whether some node may not know yet that the cluster has left release 1's level.
    pub(super) fn is_before_upgrade(&self) -> bool {
        let machines = self.cluster.machines_where(Machine::may_be_member);
        let mut configs = machines
            .into_iter()
            .filter_map(|id| self.cluster.disk(id).config());
        configs.any(|config| config.level == Level::FIRST)
    }

    /// Keeps the `ttl` from the answer to a change of a namespace.
    pub(super) fn record_default_ttl(&self, namespace: &str, response: Response) {
        let default_ttls = &mut self.history.lock().default_ttls;
        match NamespaceSettings::try_from(response).map(|settings| settings.ttl) {
            Ok(Some(Ttl::For(ttl))) => default_ttls.insert(namespace.into(), ttl),
            _ => default_ttls.remove(namespace),
        };
    }

    fn begin_on_collection(
        &self,
        path: &str,
        request: CollectionRequest,
        via: MachineId,
        settings: Settings,
    ) -> usize {
        let kind = if request.is_write() {
            Kind::Put
        } else {
            Kind::Get
        };
        let is_before_upgrade = self.is_before_upgrade();
        let mut history = self.history.lock();
        let sent = CollectionOp {
            op: self.pending_op(&mut history, &ValueRequest::new(kind, path, via, settings)),
            request,
            reply: None,
            default_ttl: history.default_ttls.get(split_path(path).0).copied(),
            is_before_upgrade,
        };
        history.collections.push(sent);
        history.collections.len() - 1
    }

    fn end_on_collection(&self, number: usize, answer: Answer) {
        let journal = &self.cluster.journal;
        let mut history = self.history.lock();
        let via = history.collections[number].op.via;
        let ended = self.moment(&mut history, via);
        let sent = &mut history.collections[number];
        sent.op.ended = ended;

        let (_, key) = split_path(&sent.op.key);
        let reply = match answer {
            Ok(Ok(response)) => Ok(sent.request.interpret(key, response)),
            Ok(Err(error)) => {
                // Every request is well formed, and no fault is an excuse for these.
                if matches!(
                    error.code,
                    Code::BadRequest | Code::NotANumber | Code::Internal
                ) {
                    let detail = format!("%{number} was told: {error}");
                    journal.fail(Promise::TruthfulAnswers.broken_at(&sent.op.key, detail));
                }
                let reply = sent.request.interpret_error(&error);
                reply.ok_or(Outcome::Failed(error))
            }
            Err(why) => Err(Outcome::Unanswered(why)),
        };
        sent.reply = reply.as_ref().ok().cloned();
        sent.op.outcome = reply.err().unwrap_or_else(Outcome::plain_success);

        journal.trace(via, via, format!("{:?}", sent.reply).as_bytes());
        tracing::debug!(
            "{}: {}",
            history.collections[number].op.key,
            history.describe_collection_op(number, &self.cluster.names())
        );
    }

    /// How many writes to the key are under way, or have an unknown outcome.
    fn writes_in_doubt(&self, key: &str) -> usize {
        let history = self.history.lock();
        let writes = history.collections.iter().filter(|sent| {
            sent.op.key == key
                && sent.request.is_write()
                && sent.reply.is_none()
                && sent.op.may_have_happened()
        });
        writes.count()
    }
}

impl RandomClient {
    /// Plays episodes of the load's collection workloads until it is stopped.
    pub async fn run_on_collections(self, stop: CancellationToken) {
        let mut under_way = JoinSet::new();
        while let Some(workload) = self.rng.pick(&self.load.collections)
            && stop.run_until_cancelled(self.think()).await.is_some()
        {
            self.play_episode(workload, &mut under_way, &stop).await;
        }
        under_way.join_all().await;
    }

    async fn play_episode(
        &self,
        workload: CollectionWorkload,
        under_way: &mut JoinSet<usize>,
        stop: &CancellationToken,
    ) -> Option<()> {
        let Self { clients, rng, .. } = self;
        let key = workload.draw_key(rng);
        let mut episode = Episode::new(workload, rng);
        let settings = Settings {
            timeout: rng.one_of([self.load.settings.timeout, LONG_TIMEOUT]),
            ..Settings::default()
        };
        for request in episode.setup(rng) {
            let sending = clients.send_on_collection(&key, request, self.draw_node()?, settings);
            let number = sending.await;
            clients.history.lock().collections[number].reply.as_ref()?;
        }

        for _ in 0..episode.bursts() {
            for _ in 0..rng.one_of([1, 2, 2, 3]) {
                let request = episode.draw(rng);
                let via = self.draw_node()?;
                let settings = Settings {
                    resend: self.draw_resend(),
                    ..settings
                };
                let delay = rng.millis(0..=8);
                let clients = clients.clone();
                let key = key.clone();
                under_way.spawn(async move {
                    sleep(delay).await;
                    clients
                        .send_on_collection(&key, request, via, settings)
                        .await
                });
            }
            stop.run_until_cancelled(sleep(rng.millis(10..=300)))
                .await?;

            while let Some(Ok(number)) = under_way.try_join_next() {
                let sent = &clients.history.lock().collections[number];
                if let Some(reply) = sent.reply.as_ref().filter(|_| sent.op.key == key) {
                    episode.learn(&sent.request, reply);
                }
            }
            if clients.writes_in_doubt(&key) >= MAX_UNKNOWN {
                break;
            }
        }
        Some(())
    }
}

impl Player {
    pub(super) async fn send_on_collection(
        &mut self,
        scripted: &ScriptedRequest,
        request: CollectionRequest,
        via: MachineId,
    ) -> Verdict {
        let clients = self.clients.clone();
        let key = scripted.key.clone();
        let Settings { r, w, timeout, .. } = scripted.settings;
        let settings = Settings {
            r,
            w,
            timeout,
            ..Settings::default()
        };
        let sending = async move {
            clients
                .send_on_collection(&key, request, via, settings)
                .await
        };
        if scripted.expected.is_background() {
            self.background.spawn(async move { _ = sending.await });
            return Ok(());
        }

        let number = sending.await;
        let history = self.clients.history.lock();
        let sent = &history.collections[number];
        let mut words = outcome_words(&sent.op.outcome);
        words.extend(sent.reply.iter().map(|reply| reply.words()));
        let description = history.describe_collection_op(number, &self.cluster.names());
        let verdict = scripted.expected.check(&words, &description);
        verdict.map_err(|violation| violation.at_key(&scripted.key))
    }

    /// Waits a while for a write to a collection to begin, and returns the node that it went to.
    pub(super) async fn await_collection_write(&self) -> Option<MachineId> {
        let earlier = self.clients.history.lock().collections.len();
        for _ in 0..AWAIT_MILLIS {
            sleep(Duration::from_millis(1)).await;
            let history = self.clients.history.lock();
            let mut new = history.collections[earlier..].iter();
            if let Some(write) = new.find(|sent| sent.request.is_write()) {
                return Some(write.op.via);
            }
        }
        None
    }
}
