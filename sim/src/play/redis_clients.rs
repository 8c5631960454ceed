//! The background clients that draw Redis commands, and the audit of their keys.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::clients::Clients;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::redis::{self, Block, Command, Family};
use crate::redis_log::{Fate, RedisOp};
use crate::rng::Rng;
use crate::violation::{Promise, Verdict};
use crate::world::{Machine, MachineId};

/// A client waits this long for its replies, and then goes on beside them.
const IMPATIENCE: Duration = Duration::from_millis(400);

pub struct RedisClient {
    pub clients: Clients,
    pub families: Vec<Family>,
    /// The nodes to use, or with `None` whichever serve.
    pub via: Option<Vec<MachineId>>,
    pub think: Duration,
    pub rng: Rng,
}

/// Where a command is in the log.
#[derive(Clone, Copy)]
struct Position {
    subject: usize,
    op: usize,
}

impl RedisClient {
    /// Sends pipelines until `stop` is cancelled, and then waits for all replies.
    pub async fn run(self, stop: CancellationToken) {
        let mut under_way = JoinSet::new();
        while !stop.is_cancelled() {
            let serving = || self.clients.cluster.machines_where(Machine::serves);
            if let Some(via) = self.rng.pick(&self.via.clone().unwrap_or_else(serving)) {
                let length = self.rng.one_of([1, 1, 1, 2, 3]);
                let pipeline = Vec::from_iter((0..length).filter_map(|_| self.begin(via)));
                let clients = self.clients.clone();
                under_way.spawn(async move { clients.send_redis(via, &pipeline).await });
                let all_ended = async { while under_way.join_next().await.is_some() {} };
                let _ = timeout(IMPATIENCE, all_ended).await;
            }
            sleep(self.rng.up_to(2 * self.think).max(Duration::from_millis(1))).await;
        }
        under_way.join_all().await;
    }

    fn begin(&self, via: MachineId) -> Option<Position> {
        let family = self.rng.pick(&self.families)?;
        let (subject, block) = self.clients.redis.lock().draw(family, &self.rng);
        Some(self.clients.begin_redis(subject, block, via))
    }
}

impl Clients {
    fn begin_redis(&self, subject: usize, block: Block, via: MachineId) -> Position {
        let is_before_upgrade = self.is_before_upgrade();
        let began = self.moment(&mut self.history.lock(), via);
        let mut log = self.redis.lock();
        let ops = &mut log.subjects[subject].ops;
        ops.push(RedisOp {
            block,
            via,
            began,
            ended: began,
            reply: None,
            is_before_upgrade,
        });
        Position {
            subject,
            op: ops.len() - 1,
        }
    }

    /// Sends the commands that have begun as one pipeline, and records their replies.
    async fn send_redis(&self, via: MachineId, pipeline: &[Position]) {
        let mut commands = Vec::<Command>::new();
        let mut reply_indexes = Vec::new();
        for at in pipeline {
            let log = self.redis.lock();
            let op = &log.subjects[at.subject].ops[at.op];
            let bracket = |name: &str| op.is_drain().then(|| vec![name.to_owned()]);
            commands.extend(bracket("MULTI"));
            commands.extend(op.block.clone());
            commands.extend(bracket("EXEC"));
            reply_indexes.push(commands.len() - 1);
        }

        let replies = redis::exchange_with_resends(&self.cluster, via, &commands).await;
        let ended = self.moment(&mut self.history.lock(), via);
        let mut log = self.redis.lock();
        for (at, index) in pipeline.iter().zip(reply_indexes) {
            let op = &mut log.subjects[at.subject].ops[at.op];
            op.ended = ended;
            op.reply = Some(replies[index].clone());
            tracing::debug!("redis: {}", op.describe(&self.cluster.names()));
        }
    }
}

impl Player {
    /// Reads every key of each new subject, which puts its final state before the checkers. The
    /// clients must have stopped. With no fault on, the reads must succeed.
    pub(super) async fn audit_redis(&self) -> Verdict {
        let count = self.clients.redis.lock().subjects.len();
        for index in 0..count {
            let reads = {
                let subject = &self.clients.redis.lock().subjects[index];
                let keys = subject.keys().into_iter().filter(|_| !subject.is_audited);
                Vec::from_iter(keys.map(|key| subject.family.read_of(key)))
            };
            for read in reads {
                self.read_until_answered(index, read).await?;
            }
            self.clients.redis.lock().subjects[index].is_audited = true;
        }
        Ok(())
    }

    async fn read_until_answered(&self, subject: usize, read: Command) -> Verdict {
        let poller = Poller::new(PATIENCE);
        loop {
            if let Some(via) = self.any_node() {
                let at = self.clients.begin_redis(subject, vec![read.clone()], via);
                self.clients.send_redis(via, &[at]).await;
                let op = &self.clients.redis.lock().subjects[subject].ops[at.op];
                if let Fate::Answered(_) = op.fate() {
                    return Ok(());
                }
            }
            let detail = format!("{} fails with no fault on", read.join(" "));
            poller.wait(Promise::NoMaster.broken(detail)).await?;
        }
    }
}
