//! Sends the requests of [`crate::features`], and records each in its log.

use std::collections::BTreeMap;
use std::time::Duration;

use ringkv::internal::{KeyOp, Permission, Request, Response};
use ringkv::{Context, Type};

use super::clients::{Answer, Clients, ValueRequest, key_request};
use super::outcome::outcome_words;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::features::{
    CacheAnswer, CacheRequest, FeatureRequest, StoredTokens, Target, TimedAnswer, TimedRequest,
    TokenAnswer, TokenRequest, Version, VersionedRequest, Way,
};
use crate::history::{History, Kind, Logged, Outcome};
use crate::rng::Rng;
use crate::script::TokenChange;
use crate::settings::Settings;
use crate::violation::{Promise, Verdict};
use crate::world::{MachineId, Unanswered};

/// Longer than a node tries to have a change of the cluster config decided and announced.
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);

impl Clients {
    pub(super) async fn send_timed(
        &self,
        key: &str,
        request: TimedRequest,
        via: MachineId,
        settings: Settings,
    ) -> Option<TimedAnswer> {
        let (op, ttl) = request.key_op();
        let message = key_request(key, op, Some(Settings { ttl, ..settings }));
        let exchange = self.exchange(via, message, settings);
        let sent = self.log(|history| &mut history.timed, key, request, via, exchange);
        sent.await.answer
    }

    pub(super) async fn send_versioned(
        &self,
        key: &str,
        request: VersionedRequest,
        via: MachineId,
        settings: Settings,
    ) -> Option<Vec<Version>> {
        let (path, op, ttl) = request.key_op(key);
        let message = key_request(path, op, Some(Settings { ttl, ..settings }));
        let exchange = self.exchange(via, message, settings);
        let sent = self.log(
            |history| &mut history.versioned,
            key,
            request,
            via,
            exchange,
        );
        sent.await.answer
    }

    /// A context that covers no version of the key, as a read of its history gives one.
    pub(super) async fn context_of_nothing(
        &self,
        key: &str,
        via: MachineId,
        settings: Settings,
    ) -> Option<Context> {
        let (path, op, _) = VersionedRequest::At(0).key_op(key);
        let message = key_request(path, op, Some(settings));
        match self.exchange(via, message, settings).await {
            Ok(Ok(Response::Read(read))) => Some(read.context),
            _ => None,
        }
    }

    pub(super) async fn send_cached(
        &self,
        key: &str,
        request: CacheRequest,
        via: MachineId,
        settings: Settings,
    ) -> Option<CacheAnswer> {
        let (op, ttl) = request.key_op();
        let message = key_request(key, op, Some(Settings { ttl, ..settings }));
        let exchange = self.exchange_once(via, message, settings);
        let sent = self.log(|history| &mut history.cached, key, request, via, exchange);
        sent.await.answer
    }

    /// Sends a request with one of the tokens that were created, or with none.
    pub(super) async fn try_any_token(&self, via: MachineId, rng: &Rng) {
        let token = rng.pick(&self.created_tokens()).filter(|_| rng.chance(85));
        let right = rng.one_of([Permission::Read, Permission::Write, Permission::Admin]);
        let target = Target {
            key: rng.one_of(["k", "k2", "other"]),
            field: rng.one_of([None, Some("f"), Some("f2"), Some("other")]),
        };
        self.try_token(via, token, right, target).await;
    }

    /// The name and the secret text of each token whose creation was acknowledged.
    fn created_tokens(&self) -> Vec<(String, String)> {
        let history = self.history.lock();
        let created = history
            .tokens
            .iter()
            .filter_map(|entry| match &entry.answer {
                Some(TokenAnswer::Created(secret)) => Some((entry.op.key.clone(), secret.clone())),
                _ => None,
            });
        created.collect()
    }

    async fn try_token(
        &self,
        via: MachineId,
        token: Option<(String, String)>,
        right: Permission,
        target: Target,
    ) {
        let config = self.cluster.disk(via).config();
        let stored = config.map_or_else(StoredTokens::default, |config| StoredTokens {
            epoch: config.epoch,
            names: config.tokens.clone(),
        });
        let on_key = |op| key_request(&target.path(), op, None);
        let message = match right {
            Permission::Read => on_key(KeyOp::Get),
            Permission::Write => on_key(KeyOp::Delete { context: None }),
            Permission::Admin => Request::Tokens,
        };
        let (name, secret, request) = match token {
            Some((name, secret)) => (name, Some(secret), TokenRequest::Use(right, target, stored)),
            None => ("no token".into(), None, TokenRequest::UseNone(stored)),
        };
        let exchange = async {
            let process = self.cluster.process(via).ok_or(Unanswered::NotRunning)?;
            let timeout = Settings::default().timeout;
            process.ask_with_token(secret, message, timeout).await
        };
        self.log(|history| &mut history.tokens, &name, request, via, exchange)
            .await;
    }

    /// Runs the exchange, with its start and its end in the log, and returns the finished entry.
    async fn log<R: FeatureRequest>(
        &self,
        log: fn(&mut History) -> &mut Vec<Logged<R>>,
        key: &str,
        request: R,
        via: MachineId,
        exchange: impl Future<Output = Answer>,
    ) -> Logged<R> {
        let kind = if request.is_write() {
            Kind::Put
        } else {
            Kind::Get
        };
        let number = {
            let history = &mut *self.history.lock();
            let op = self.pending_op(
                history,
                &ValueRequest::new(kind, key, via, Settings::default()),
            );
            log(history).push(Logged {
                op,
                request,
                answer: None,
            });
            log(history).len() - 1
        };

        let response = exchange.await;

        let history = &mut *self.history.lock();
        let ended = self.moment(history, via);
        let entry = &mut log(history)[number];
        entry.op.ended = ended;
        entry.op.outcome = match response.map(|response| entry.request.interpret(response)) {
            Ok(Ok(answer)) => {
                entry.answer = Some(answer);
                Outcome::plain_success()
            }
            Ok(Err(error)) => Outcome::Failed(error),
            Err(why) => Outcome::Unanswered(why),
        };
        let answer = format!("{:?}", entry.answer);
        self.cluster.journal.trace(via, via, answer.as_bytes());
        tracing::debug!("{key}: {}", entry.describe(number, &self.cluster.names()));
        entry.clone()
    }
}

impl Player {
    /// Creates or revokes a token.
    pub(super) async fn change_token(&mut self, change: &TokenChange) -> Verdict {
        let via = match &change.via {
            Some(name) => self.resolve(name),
            None => self.any_node(),
        };
        let Some(via) = via else {
            return change.expected.check_unsent();
        };
        let name = change.name.clone();
        let (request, message) = match change.created.clone() {
            Some(token) => (
                TokenRequest::Create(token.clone()),
                Request::CreateToken(token),
            ),
            None => (
                TokenRequest::Revoke,
                Request::RevokeToken { name: name.clone() },
            ),
        };

        let clients = self.clients.clone();
        let send = async move {
            let settings = Settings {
                timeout: CONFIG_TIMEOUT,
                ..Settings::default()
            };
            let exchange = clients.exchange(via, message, settings);
            clients
                .log(|history| &mut history.tokens, &name, request, via, exchange)
                .await
        };
        if change.expected.is_background() {
            self.background.spawn(async move { _ = send.await });
            return Ok(());
        }
        let outcome = send.await.op.outcome;
        change
            .expected
            .check(&outcome_words(&outcome), &format!("{outcome:?}"))
    }

    /// Reads each key that was written in the era before this one, and tries each token, which puts
    /// their final state before the checkers. With no fault on, the reads must succeed.
    pub(super) async fn audit_features(&self) -> Verdict {
        let (timed, versioned) = {
            let history = self.clients.history.lock();
            let era = history.eras.len() - 2;
            (
                written_in(&history.timed, era),
                written_in(&history.versioned, era),
            )
        };
        let clients = &self.clients;
        let settings = Settings::default();
        for (key, write) in timed {
            self.insist(&key, |via| self.read_whole(&key, write.holds(), via))
                .await?;
        }
        for key in versioned.into_keys() {
            self.insist(&key, |via| {
                clients.send_versioned(&key, VersionedRequest::List, via, settings)
            })
            .await?;
        }
        for token in clients.created_tokens() {
            for via in self.in_service() {
                clients
                    .try_token(via, Some(token.clone()), Permission::Read, Target::PLAIN)
                    .await;
            }
        }
        Ok(())
    }

    async fn read_whole(&self, key: &str, of: Type, via: MachineId) -> Option<TimedAnswer> {
        let number = self.clients.history.lock().timed.len();
        let read = TimedRequest::read_all(of, Way::Paxos);
        let answer = self
            .clients
            .send_timed(key, read, via, Settings::default())
            .await;
        let sent = self.clients.history.lock().timed[number].op.clone();
        self.delete_if_torn(&sent, TimedRequest::Delete(of).key_op().0, via)
            .await;
        answer
    }

    /// Sends a read until it has an answer.
    async fn insist<T, F>(&self, key: &str, read: impl Fn(MachineId) -> F) -> Verdict
    where
        F: Future<Output = Option<T>>,
    {
        let poller = Poller::new(PATIENCE);
        while let Some(via) = self.any_node()
            && read(via).await.is_none()
        {
            let violation = Promise::NoMaster.broken_at(key, "a read fails with no fault on");
            poller.wait(violation).await?;
        }
        Ok(())
    }
}

/// The last write in the era on each key.
fn written_in<R: FeatureRequest>(log: &[Logged<R>], era: usize) -> BTreeMap<String, R> {
    log.iter()
        .filter(|entry| entry.request.is_write() && entry.op.began.era == era)
        .map(|entry| (entry.op.key.clone(), entry.request.clone()))
        .collect()
}
