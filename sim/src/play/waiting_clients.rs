//! The background clients that wait for a change, an item or a message, and then cause that.
//!
//! Faults may keep a waiter from its answer for any time. So once it is due, its node is *probed*: it has overslept
//! only if that node could reach the key all along.

use std::pin::pin;
use std::time::Duration;

use futures_util::future::{join, join_all};
use ringkv::internal::{self, KeyOp, Request, Until};
use ringkv::{Applied, Read};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::clients::{Clients, key_request, split_path};
use crate::bank;
use crate::redis::{self, Connection, Reply, words_of};
use crate::rng::Rng;
use crate::settings::Settings;
use crate::waits::{
    Change, ChannelStory, End, NEW_VALUE, OLD_VALUE, Queue, QueueStory, Story, Wait,
};
use crate::world::{Machine, MachineId};

/// How long a patient waiter is willing to wait.
const LONG_WAIT: Duration = Duration::from_secs(60);
/// A lost wake is noticed within seconds. One who is ahead in line may then take a whole deadline for its pop.
const LONGEST_SLEEP: Duration = Duration::from_secs(15);
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// A command that takes longer counts as failed.
const IMPATIENCE: Duration = Duration::from_secs(2);
const MAX_PUSHES: usize = 6;
const MESSAGES: usize = 8;

pub struct WaitingClient {
    pub clients: Clients,
    /// The nodes to use, or with `None` whichever serve.
    pub via: Option<Vec<MachineId>>,
    pub rng: Rng,
    pub stop: CancellationToken,
    /// Whether some of its keys are in the transactional namespace.
    pub in_bank: bool,
}

/// How far the cause of a waiter's answer has come.
#[derive(Default)]
struct Cause {
    has_begun: CancellationToken,
    is_done: CancellationToken,
    has_failed: CancellationToken,
}

impl WaitingClient {
    pub async fn run(self) {
        while !self.stop.is_cancelled() {
            self.wait_once().await;
            sleep(
                self.rng
                    .up_to(Duration::from_millis(100))
                    .max(Duration::from_millis(1)),
            )
            .await;
        }
    }

    async fn wait_once(&self) -> Option<()> {
        let via = self.node()?;
        let now = || self.clients.moment(&mut self.clients.history.lock(), via);
        let began = now();
        let number = self.clients.waits.lock().len();
        let is_in_bank = self.in_bank && self.rng.chance(50);
        let namespace = if is_in_bank {
            format!("{}/", bank::NAMESPACE)
        } else {
            String::new()
        };
        let key = format!("{namespace}wait{number}_");
        self.clients.waits.lock().push(Wait {
            key: key.clone(),
            began,
            ended: began,
            story: None,
        });

        let story = match self.rng.between(0..=9) {
            0..4 => self.await_change(&key, via).await,
            4..8 if is_in_bank && self.rng.chance(40) => self.await_items(&key, Queue::MOVE).await,
            4..8 => {
                self.await_items(&key, self.rng.one_of(Queue::IN_ANY_NAMESPACE))
                    .await
            }
            _ => self.await_messages(&key, via).await,
        };
        tracing::debug!("{key}: {story:?}");
        let ended = now();
        let wait = &mut self.clients.waits.lock()[number];
        (wait.story, wait.ended) = (story, ended);
        Some(())
    }

    async fn await_change(&self, path: &str, via: MachineId) -> Option<Story> {
        let change = self
            .rng
            .one_of([Change::Overwrite, Change::Delete, Change::Expiry]);
        self.succeed(path, &format!("SET @ {OLD_VALUE}")).await?;
        let settings = Settings::default();
        let get = key_request(path, KeyOp::Get, Some(settings));
        let known =
            Read::try_from(self.clients.exchange(via, get, settings).await.ok()?.ok()?).ok()?;

        let (namespace, key) = split_path(path);
        let request = Request::Wait(Box::new(internal::Wait {
            namespace: namespace.into(),
            key: key.to_owned().into(),
            field: None,
            until: Until::Differs(known.entries.into_iter().map(|it| it.etag).collect()),
            at_most: LONG_WAIT,
            options: settings.read_options(),
        }));
        let process = self.clients.cluster.process(via)?;
        let waiter = async {
            let began = Instant::now();
            match process
                .ask(request, 2 * LONG_WAIT)
                .await
                .map(|it| it.and_then(Read::try_from))
            {
                Ok(Ok(_)) if began.elapsed() >= LONG_WAIT => End::Empty,
                Ok(Ok(read)) => {
                    let texts = read
                        .entries
                        .iter()
                        .map(|it| String::from_utf8_lossy(&it.value.bytes).into());
                    End::Answered(texts.collect())
                }
                _ => End::Unknown,
            }
        };
        let cause = Cause::default();
        let write = async {
            self.pause(&cause).await;
            let command = match change {
                Change::Overwrite => format!("SET @ {NEW_VALUE}"),
                Change::Delete => "DEL @".into(),
                Change::Expiry => format!("PEXPIRE @ {}", self.rng.between(1..=800)),
            };
            cause.end(self.succeed(path, &command).await.is_some());
        };
        let (mut end, ()) = join(self.follow(waiter, &cause, via, path, "GET @"), write).await;
        // A new expiry may give the value a new ETag.
        if change == Change::Expiry
            && matches!(&end, End::Answered(values) if *values == [OLD_VALUE])
        {
            end = End::Unknown;
        }
        Some(Story::Change { change, end })
    }

    async fn await_items(&self, path: &str, queue: Queue) -> Option<Story> {
        if let Some(create) = queue.create {
            self.succeed(path, create).await?;
        }
        let count = self.rng.between(1..=3);
        let cause = &Cause::default();
        let consume = |via| async move {
            let patience = self
                .rng
                .one_of([LONG_WAIT, LONG_WAIT, Duration::from_millis(100)]);
            let pop = queue.pop.replace("$ms", &patience.as_millis().to_string());
            let pop = pop.replace("$s", &patience.as_secs_f64().to_string());
            let waiter = async {
                match self.send(via, path, &pop).await {
                    Some(Reply::Nil) => End::Empty,
                    Some(reply) if reply.applied().is_none() => End::Answered(items_in(&reply)),
                    Some(reply) if reply.applied() == Some(Applied::No) => End::Empty,
                    _ => End::Unknown,
                }
            };
            self.follow(waiter, cause, via, path, queue.probe).await
        };
        let consumers = join_all((0..count).filter_map(|_| self.node()).map(consume));

        let (mut acknowledged, mut in_doubt) = (Vec::new(), Vec::new());
        let produce = async {
            self.pause(cause).await;
            for number in 0..MAX_PUSHES {
                let Some(via) = self.node().filter(|_| acknowledged.len() < count) else {
                    break;
                };
                let item = format!("item{number}");
                let reply = self
                    .send_briefly(via, path, &queue.push.replace("$item", &item))
                    .await;
                match reply.map(|it| it.applied()) {
                    Some(None) => acknowledged.push(item),
                    Some(Some(Applied::No)) => {}
                    _ => in_doubt.push(item),
                }
            }
            cause.end(acknowledged.len() == count);
        };
        let (consumers, ()) = join(consumers, produce).await;

        // A read that is no conditional write need not show what has an unknown outcome, nor all that it has done.
        let probed = self.succeed(path, queue.probe).await;
        let left = self
            .succeed(path, queue.rest)
            .await
            .filter(|_| probed.is_some());
        self.succeed(path, self.rng.one_of(["DEL @", "PEXPIRE @ 300", "TYPE @"]))
            .await;
        Some(Story::Queue(QueueStory {
            queue,
            acknowledged,
            in_doubt,
            consumers,
            left: left.as_ref().map(items_in),
        }))
    }

    async fn await_messages(&self, channel: &str, via: MachineId) -> Option<Story> {
        let cluster = &self.clients.cluster;
        let connect = async {
            let mut subscriber = Connection::open(cluster, via).await.ok()?;
            let subscribe = self
                .rng
                .one_of(["SUBSCRIBE @", "PSUBSCRIBE @*"])
                .replace('@', channel);
            let confirmation = subscriber.call(&subscribe).await.ok()?;
            let publisher = Connection::open(cluster, self.node()?).await.ok()?;
            confirmation
                .applied()
                .is_none()
                .then_some((subscriber, publisher))
        };
        let (mut subscriber, mut publisher) = timeout(IMPATIENCE, connect).await.ok()??;

        let mut receivers = Vec::new();
        let publish = async {
            for message in 0..MESSAGES {
                receivers.push(
                    match publisher
                        .call(&format!("PUBLISH {channel} {message}"))
                        .await
                    {
                        Ok(Reply::Integer(count)) => Some(count),
                        _ => None,
                    },
                );
                sleep(self.rng.up_to(Duration::from_millis(30))).await;
            }
        };
        let _ = timeout(2 * IMPATIENCE, publish).await;

        let mut received = Vec::new();
        let collect = async {
            let mut reply = subscriber.call("PING").await.ok()?;
            while let Some(Ok(message)) = reply.texts().last().map(|it| it.parse()) {
                received.push(message);
                reply = subscriber.read().await.ok()?;
            }
            (reply.texts().first() == Some(&"pong")).then_some(())
        };
        let has_lasted = matches!(timeout(IMPATIENCE, collect).await, Ok(Some(())));
        Some(Story::Channel(ChannelStory {
            receivers,
            received,
            has_lasted,
        }))
    }

    /// Runs the waiter until it ends, or has overslept, or nothing more can be learnt from it.
    async fn follow<T>(
        &self,
        waiter: impl Future<Output = End<T>>,
        cause: &Cause,
        via: MachineId,
        path: &str,
        probe: &str,
    ) -> End<T> {
        let watch = pin!(async {
            cause.is_done.cancelled().await;
            let mut reachable_since = Instant::now();
            while reachable_since.elapsed() < LONGEST_SLEEP {
                sleep(PROBE_INTERVAL).await;
                let reply = self.send_briefly(via, path, probe).await;
                if reply.is_none_or(|it| it.applied().is_some()) {
                    if self.stop.is_cancelled() {
                        return End::Unknown;
                    }
                    reachable_since = Instant::now();
                }
            }
            End::Overslept
        });
        tokio::select! {
            biased;
            end = waiter => match end {
                End::Answered(answer) if !cause.has_begun.is_cancelled() => End::Early(answer),
                end => end,
            },
            () = cause.has_failed.cancelled() => End::Unknown,
            end = watch => end,
        }
    }

    /// Lets the waiters begin, and sometimes lets faults find them asleep.
    async fn pause(&self, cause: &Cause) {
        let longest = Duration::from_millis(self.rng.one_of([10, 10, 200, 200, 2500]));
        sleep(self.rng.up_to(longest)).await;
        cause.has_begun.cancel();
    }

    /// The reply of any node, unless it is an error.
    async fn succeed(&self, path: &str, command: &str) -> Option<Reply> {
        let reply = self.send_briefly(self.node()?, path, command).await;
        reply.filter(|it| it.applied().is_none())
    }

    async fn send_briefly(&self, via: MachineId, path: &str, command: &str) -> Option<Reply> {
        timeout(IMPATIENCE, self.send(via, path, command))
            .await
            .ok()?
    }

    /// `@` stands for the key of `path`.
    async fn send(&self, via: MachineId, path: &str, command: &str) -> Option<Reply> {
        let (namespace, key) = split_path(path);
        let commands = [words_of(&command.replace('@', key))];
        let mut exchange =
            redis::exchange_in(&self.clients.cluster, via, Some(namespace), &commands).await;
        exchange.pop()?.ok()
    }

    fn node(&self) -> Option<MachineId> {
        let serving = || self.clients.cluster.machines_where(Machine::serves);
        self.rng.pick(&self.via.clone().unwrap_or_else(serving))
    }
}

impl Cause {
    fn end(&self, has_succeeded: bool) {
        let token = if has_succeeded {
            &self.is_done
        } else {
            &self.has_failed
        };
        token.cancel();
    }
}

fn items_in(reply: &Reply) -> Vec<String> {
    let items = reply
        .texts()
        .into_iter()
        .filter(|it| it.starts_with("item"));
    items.map(String::from).collect()
}
