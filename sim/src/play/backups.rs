//! The steps `backup` and `restore`, which run the commands' own code, and their audit at the next convergence.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use ringkv::internal::{
    Backend, Limits, Request, Response, back_up, client_of, entries_in, lost_answer, restore_as,
    within_limits,
};
use ringkv::{Applied, Client, Error};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::feed_clients::FeedClient;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::backups::{self, Backup, COPY_PREFIX};
use crate::bank::excuse_in;
use crate::check::backups::{BACKED_UP_KEY, Original, RESTORED_KEY};
use crate::rng::Rng;
use crate::script::ExpectedOutcome;
use crate::tally::Excuse;
use crate::violation::{Promise, Verdict};
use crate::world::{Cluster, MachineId, START_WALL_TIME, Unanswered};

/// How far ahead the time of a node may be, although no clock is wrong.
const CLOCK_ERROR: Duration = Duration::from_secs(1);
/// How long a replica of a few keys may need to give each element its marker, once the level has risen.
const MARKER_AUDIT: Duration = Duration::from_secs(4);

/// The commands that have run since the last convergence.
#[derive(Default)]
pub struct Transfers {
    /// Their futures are not `Send`.
    under_way: JoinSet<()>,
    /// The backups that succeeded.
    files: Rc<RefCell<Vec<File>>>,
    /// The backup that is being restored, and its namespaces for which that has yet to succeed.
    restoring: Option<(File, Rc<RefCell<Vec<String>>>)>,
}

#[derive(Clone)]
struct File {
    bytes: Vec<u8>,
    content: Backup,
    /// That of the token which made it, and which restores it.
    prefix: String,
    /// The node that it was read through.
    via: MachineId,
}

/// A command's way to one node.
#[derive(Clone)]
struct Link {
    cluster: Arc<Cluster>,
    via: MachineId,
    prefix: String,
}

impl Backend for Link {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        // An admin makes the namespace that a tenant restores into.
        if self.prefix.is_empty() || matches!(request, Request::PutNamespace { .. }) {
            return Box::pin(self.send(request));
        }
        let limits = Limits {
            prefix: self.prefix.clone(),
            families: Vec::new(),
        };
        Box::pin(
            async move { within_limits(&limits, request, &|it| Box::pin(self.send(it))).await },
        )
    }
}

impl Link {
    fn client(&self) -> Client {
        client_of(Arc::new(self.clone()))
    }

    async fn send(&self, request: Request) -> Result<Response, Error> {
        let is_write = request.is_write();
        let answer = match self.cluster.process(self.via) {
            Some(process) => process.ask(request, PATIENCE).await,
            None => Err(Unanswered::NotRunning),
        };
        answer.unwrap_or_else(|why| {
            if why == Unanswered::Hung {
                let detail = "a request of a backup or a restore outlived its deadline";
                self.cluster
                    .journal
                    .fail(Promise::KeepsRunning.broken(detail));
            }
            let mut error = lost_answer();
            if why == Unanswered::NotRunning || !is_write {
                error.applied = Applied::No;
            }
            Err(error)
        })
    }
}

impl File {
    /// The outer error is a broken promise, and the inner one the command's own.
    async fn write(link: &Link) -> Verdict<Result<Self, String>> {
        let bytes = match back_up(&link.client()).await {
            Ok(bytes) => bytes,
            Err(cause) => return Ok(Err(cause)),
        };
        let entries = entries_in(&bytes).map_err(|cause| cause.to_string());
        let content = entries.and_then(backups::read);
        Ok(Ok(Self {
            content: content.map_err(|cause| Promise::Backups.broken(cause))?,
            bytes,
            prefix: link.prefix.clone(),
            via: link.via,
        }))
    }

    fn namespaces(&self) -> impl Iterator<Item = &String> {
        self.content
            .keys()
            .filter(|it| !it.starts_with(COPY_PREFIX))
    }

    /// Takes each namespace out of `pending` once it is restored.
    async fn restore(&self, link: &Link, pending: &RefCell<Vec<String>>) -> Result<(), String> {
        // The operator's clock stands still, so it is the nodes that find what has expired.
        let clock = || wall_time(Duration::ZERO);
        let next = || pending.borrow().last().cloned();
        while let Some(name) = next() {
            restore_as(&link.client(), &self.bytes, &name, &copy_of(&name), clock).await?;
            pending.borrow_mut().pop();
        }
        Ok(())
    }
}

impl Player {
    pub(super) async fn back_up(&mut self, prefix: &str, expected: &ExpectedOutcome) -> Verdict {
        if !expected.is_background() {
            self.await_rest().await;
        }
        let Some(link) = self.command_link(prefix) else {
            return expected.check_unsent();
        };
        let files = self.transfers.files.clone();
        let journal = self.cluster.journal.clone();
        let command = async move {
            match File::write(&link).await {
                Ok(file) => files.borrow_mut().push(file?),
                Err(violation) => journal.fail(violation),
            }
            Ok(())
        };
        self.run_command("backup", command, expected).await
    }

    /// A write with no answer takes effect whenever its call arrives or its proposal is finished, so until then
    /// the cluster is not at rest. Nor is it while replicas look for the elements that level 1 left unlisted.
    async fn await_rest(&self) {
        let has_old_collections = {
            let history = self.clients.history.lock();
            history.collections.iter().any(|it| it.is_before_upgrade)
        };
        if has_old_collections {
            sleep(MARKER_AUDIT).await;
        }
        let has_proposal = || {
            let contents = self.disk_contents();
            let mut copies = contents.values().flat_map(|it| it.values());
            copies.any(|it| it.has_proposal)
        };
        let deadline = Instant::now() + PATIENCE;
        while (self.cluster.network.carries_requests() || has_proposal())
            && Instant::now() < deadline
        {
            sleep(Duration::from_millis(500)).await;
        }
    }

    /// Restores the newest backup. Between two convergences there is only one restore.
    pub(super) async fn restore(&mut self, expected: &ExpectedOutcome) -> Verdict {
        let newest = self.transfers.files.borrow().last().cloned();
        let file = newest.filter(|_| self.transfers.restoring.is_none());
        let link = file.as_ref().and_then(|it| self.command_link(&it.prefix));
        let Some((file, link)) = file.zip(link) else {
            return expected.check_unsent();
        };
        let pending = Rc::new(RefCell::new(
            self.rng.shuffled(file.namespaces().cloned().collect()),
        ));
        self.transfers.restoring = Some((file.clone(), pending.clone()));
        let command = async move { file.restore(&link, &pending).await };
        self.run_command("restore", command, expected).await
    }

    async fn run_command(
        &mut self,
        name: &'static str,
        command: impl Future<Output = Result<(), String>> + 'static,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        if expected.is_background() {
            self.transfers.under_way.spawn_local(async move {
                let outcome = command.await;
                tracing::debug!("{name} -> {outcome:?}");
            });
            return Ok(());
        }
        match command.await {
            Ok(()) => expected.check(&["ok".into()], "it succeeded"),
            Err(cause) => expected.check(&["error".into()], &cause),
        }
    }

    fn command_link(&self, prefix: &str) -> Option<Link> {
        Some(Link {
            cluster: self.cluster.clone(),
            via: self.any_node()?,
            prefix: prefix.into(),
        })
    }

    /// Runs an interrupted restore again, compares all backups and copies with a new backup, and drops the copies.
    pub(super) async fn audit_backups(&mut self) -> Verdict {
        let journal = self.cluster.journal.clone();
        journal
            .observations()
            .tally
            .expect([BACKED_UP_KEY, RESTORED_KEY]);
        let mut transfers = std::mem::take(&mut self.transfers);
        std::mem::take(&mut transfers.under_way).join_all().await;
        let files = transfers.files.take();
        if files.is_empty() {
            return Ok(());
        }

        let restored = transfers.restoring.as_ref().map(|(file, _)| file);
        if let Some((file, pending)) = &transfers.restoring {
            let restore = async |link: &Link| Ok(file.restore(link, pending).await);
            self.until_success("restore", &file.prefix, restore).await?;
        }
        match self.until_success("backup", "", File::write).await? {
            Some(latest) => self.compare_with(&latest, &files, restored).await?,
            None => journal
                .observations()
                .tally
                .count(BACKED_UP_KEY, self.excuse_for_failure()),
        }

        for name in restored.iter().flat_map(|it| it.namespaces()) {
            let drop = async |link: &Link| {
                Ok(match link.client().drop_namespace(&copy_of(name)).await {
                    Err(error) if error.code != ringkv::Code::UnknownNamespace => Err(error.detail),
                    _ => Ok(()),
                })
            };
            self.until_success("drop", "", drop).await?;
        }
        self.settle().await
    }

    /// With no fault on, a command must succeed in the end. `None` if an earlier loss excuses it.
    async fn until_success<T>(
        &mut self,
        name: &str,
        prefix: &str,
        command: impl AsyncFn(&Link) -> Verdict<Result<T, String>>,
    ) -> Verdict<Option<T>> {
        let poller = Poller::new(PATIENCE);
        loop {
            // The writes that an interrupted command left in doubt come to rest first.
            self.settle().await?;
            self.await_agreement().await?;
            let Some(link) = self.command_link(prefix) else {
                return Ok(None);
            };
            let cause = match command(&link).await? {
                Ok(result) => return Ok(Some(result)),
                Err(cause) => cause,
            };
            let violation =
                Promise::Backups.broken(format!("{name} fails with no fault on: {cause}"));
            if let Err(violation) = poller.wait(violation).await {
                return self.excuse_for_failure().map(|_| None).ok_or(violation);
            }
        }
    }

    /// A loss beyond what the replicas outlive may have torn a list, or taken a chunk.
    fn excuse_for_failure(&self) -> Option<Excuse> {
        let history = self.clients.history.lock();
        let majority = self.cluster.fewest_replicas() / 2 + 1;
        excuse_in(&history, 0..=history.eras.len() - 1, majority)
    }

    async fn compare_with(
        &self,
        latest: &File,
        files: &[File],
        restored: Option<&File>,
    ) -> Verdict {
        for name in latest.namespaces() {
            let has_true_clocks = self.clients.history.lock().skews.is_empty();
            // Nodes whose times differ do not agree on what has expired.
            let via = (!has_true_clocks).then(|| vec![latest.via]);
            let scanned = self.scan_namespace(name, via).await?;
            let original = Original {
                name,
                namespace: &latest.content[name],
                now: has_true_clocks.then(|| wall_time(self.cluster.journal.now() + CLOCK_ERROR)),
            };
            original.agrees_with_scan(&scanned)?;

            let tally = &mut self.cluster.journal.observations().tally;
            let missing = backups::BackedUpNamespace::default();
            for file in files {
                let backed_up = file.content.get(name).unwrap_or(&missing);
                original.equals(backed_up, &file.prefix, BACKED_UP_KEY, tally)?;
            }
            let Some(file) = restored else { continue };
            if original.namespace.settings.sync == Some(false) {
                tally.count(RESTORED_KEY, Some(Excuse::CrashBeforeSync));
                continue;
            }
            let copy = latest.content.get(&copy_of(name)).unwrap_or(&missing);
            let backed_up = file.content.get(name).unwrap_or(&missing);
            let restorable = original.namespace.restorable();
            let restorable = Original {
                namespace: &restorable.without_uncovered_versions(backed_up),
                ..original
            };
            restorable.equals(copy, &file.prefix, RESTORED_KEY, tally)?;
        }
        Ok(())
    }

    async fn scan_namespace(
        &self,
        name: &str,
        via: Option<Vec<MachineId>>,
    ) -> Verdict<crate::follower::Content> {
        let rng = Rng::new(self.cluster.seed, "audit of a backup");
        let client = FeedClient::new(self.clients.clone(), name, via, rng);
        let poller = Poller::new(PATIENCE);
        loop {
            if let Some(content) = client.scan().await {
                return Ok(content);
            }
            let detail = format!("a scan of {name} fails with no fault on");
            poller.wait(Promise::NoMaster.broken(detail)).await?;
        }
    }
}

fn copy_of(namespace: &str) -> String {
    format!("{COPY_PREFIX}{namespace}")
}

fn wall_time(since_start: Duration) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_micros(START_WALL_TIME) + since_start
}
