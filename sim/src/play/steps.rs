//! The course of a run, and the dispatch of each line to the code that plays it.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::baseline::Counts;
use super::player::Player;
use super::pool::ClientPool;
use crate::script::{KeyRole, Line, Step};
use crate::violation::{Verdict, unmet};

/// How long `await` waits. The call may never come, and the script then goes on.
const AWAIT_TIMEOUT: Duration = Duration::from_secs(10);

impl Player {
    /// Forms the cluster, plays the lines, and then ends all faults and checks what remains.
    pub async fn play(&mut self, lines: &[Line]) -> Verdict {
        self.form_cluster().await?;
        self.baseline = Counts::now(&self.clients);

        for line in lines {
            tracing::info!("step: {}", line.text);
            let verdict = self.step(line).await;
            verdict.map_err(|violation| violation.at_line(line.number))?;
        }

        self.stop_pool().await;
        self.recover(&[]);
        self.converge().await?;
        self.delete_listed_collections().await?;
        self.await_no_collections().await?;
        self.await_garbage_collection().await?;
        self.converge().await?;
        self.check_records_are_on_replicas().await
    }

    async fn step(&mut self, line: &Line) -> Verdict {
        match &line.step {
            Step::Wait(time) => sleep(*time).await,
            Step::Await(call) => self.await_call(call).await,
            Step::AwaitRequest => match self.await_collection_write().await {
                Some(via) => _ = self.aliases.insert("sender".into(), via),
                None => _ = self.aliases.remove("sender"),
            },
            Step::Name { names, key, role } => self.name_nodes(names, key, *role).await?,
            Step::Fault(fault) => {
                let targets = self.inject(fault).await;
                self.record_step(line, targets);
            }
            Step::Ring {
                change,
                via,
                expected,
            } => {
                self.change_ring(line, change, via.as_deref(), expected)
                    .await?
            }
            Step::Request(request) => self.send_scripted(request).await?,
            Step::Redis(pipeline) => self.send_pipeline(pipeline).await?,
            Step::Namespace {
                name,
                settings,
                expected,
            } => {
                if settings
                    .as_ref()
                    .is_some_and(|given| given.sync == Some(false))
                {
                    self.clients.history.lock().unsynced.insert(name.clone());
                }
                self.change_namespace(name, settings.clone(), expected)
                    .await?
            }
            Step::Index(change, expected) => self.change_index(change, expected).await?,
            Step::Token(change) => self.change_token(change).await?,
            Step::Backup { prefix, expected } => Box::pin(self.back_up(prefix, expected)).await?,
            Step::Restore(expected) => Box::pin(self.restore(expected)).await?,
            Step::Clients(load) => {
                self.stop_pool().await;
                let via = self.resolve_unless_all(&load.via);
                self.pool = Some(ClientPool::start(&self.clients, load.clone(), via));
            }
            Step::Flood {
                rate,
                count,
                settings,
            } => self.flood(*rate, *count, *settings).await,
            Step::Recover { except } => {
                self.recover(&self.resolve_list(except));
                self.record_step(line, Vec::new());
            }
            Step::Rescue => {
                self.record_step(line, Vec::new());
                self.rescue().await?
            }
            Step::Probe => self.probe().await?,
            Step::Settle => self.settle().await?,
            Step::Converge => self.converge().await?,
            Step::GcEpochs(count) => self.await_gc_epochs(*count).await?,
            Step::Measure => self.baseline = Counts::now(&self.clients),
            Step::Expect(expectation) => self.expect(expectation).await?,
        }
        Ok(())
    }

    /// Waits until a call of this name is handled, and names its ends `sender` and `receiver`.
    async fn await_call(&mut self, call: &str) {
        let handled = self.cluster.network.watch_for(call);
        if let Ok(Ok(ends)) = timeout(AWAIT_TIMEOUT, handled).await {
            self.aliases.insert("sender".into(), ends.sender);
            self.aliases.insert("receiver".into(), ends.receiver);
        } else {
            self.aliases.remove("sender");
            self.aliases.remove("receiver");
        }
    }

    async fn name_nodes(&mut self, names: &[String], key: &str, role: KeyRole) -> Verdict {
        let Some(replicas) = self.replicas_of(key).await else {
            return Err(unmet(format!("no node can locate {key}")));
        };
        let ids = match role {
            KeyRole::Replica => self.resolve_list(&replicas),
            KeyRole::Other => self
                .cluster
                .machines_where(|machine| machine.is_member() && !replicas.contains(&machine.name)),
        };
        if ids.len() < names.len() {
            return Err(unmet(format!("there are only {} such nodes", ids.len())));
        }
        self.aliases.extend(names.iter().cloned().zip(ids));
        Ok(())
    }
}
