//! The checks of maps, sets and counters that need a cluster at rest.
//!
//! While requests race, the history leaves many answers open. At rest a key's elements, its
//! description and the scan must agree exactly, whatever became of those requests.

use std::collections::{BTreeMap, BTreeSet};

use ringkv::Type;

use super::clients::split_path;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::check;
use crate::collections::{CollectionRequest, Reply};
use crate::loss::key_of;
use crate::settings::Settings;
use crate::tally::Excuse;
use crate::violation::{Promise, Verdict, Violation};

/// The types as which each key has been written.
type Keys = BTreeMap<String, Vec<Type>>;

impl Player {
    /// Reads each key that was written since the last audit in every way, which also puts its final
    /// state before the checkers. An audit that level 1 has excused is repeated.
    pub(super) async fn audit_collections(&mut self) -> Verdict {
        let mut awaits_upgrade = false;
        for (key, types) in self.written_keys(self.audited_collections) {
            let poller = Poller::new(PATIENCE);
            while let Some(disagreement) = self.disagreement(&key, &types).await? {
                match self.excuse(&key) {
                    None => return Err(disagreement),
                    // What release 1's protocols left is set right in the background.
                    Some(Excuse::BeforeUpgrade) if !self.clients.is_before_upgrade() => {
                        poller.wait(disagreement).await?;
                    }
                    Some(excuse) => {
                        awaits_upgrade |= excuse == Excuse::BeforeUpgrade;
                        break;
                    }
                }
            }
        }
        if !awaits_upgrade {
            self.audited_collections = self.clients.history.lock().collections.len();
        }
        self.audit_key_counts().await
    }

    /// Deletes each key that a scan lists, as an operator who empties a namespace would.
    pub(super) async fn delete_listed_collections(&self) -> Verdict {
        let on_disks = self.keys_on_disks();
        for key in self.written_keys(0).into_keys() {
            if on_disks.contains(&key) && !self.listed_types(&key).await?.is_empty() {
                self.ask(&key, CollectionRequest::Delete).await?;
            }
        }
        Ok(())
    }

    /// Once every listed key is deleted, no record of any may stay on a disk.
    pub(super) async fn await_no_collections(&self) -> Verdict {
        let poller = Poller::new(PATIENCE);
        loop {
            let on_disks = self.keys_on_disks();
            let mut keys = self.written_keys(0).into_keys();
            let Some(key) = keys.find(|key| on_disks.contains(key) && self.must_go(key)) else {
                return Ok(());
            };
            // A write with an unknown outcome may have taken effect since. If a key has come back in
            // any other way, the checkers find that in this scan's answer.
            if !self.listed_types(&key).await?.is_empty() {
                self.ask(&key, CollectionRequest::Delete).await?;
            }

            let mut names = self.disk_contents().into_keys();
            let name = names.find(|name| key_of(name) == key).unwrap_or_default();
            let detail = format!("{name} is still on a disk, though every listed key was deleted");
            self.wait_or_diagnose(&poller, Promise::StaysDeleted.broken_at(&key, detail))
                .await?;
        }
    }

    /// How the key's contents, its description and the scan disagree, if they do.
    async fn disagreement(&self, key: &str, types: &[Type]) -> Verdict<Option<Violation>> {
        let mut held = self.held_types(key, types).await?;
        loop {
            let described = self.ask(key, CollectionRequest::Describe).await?;
            let listed = self.listed_types(key).await?;
            let is_described = match described {
                Reply::Described { holds, .. } => {
                    holds.map_or(held.is_empty(), |of| held.contains(&of))
                }
                _ => false,
            };
            if is_described
                && listed.len() == held.len()
                && held.iter().all(|of| listed.contains(of))
            {
                return Ok(None);
            }

            // Something may have expired between the reads, or a proposal may have been finished.
            let held_before = std::mem::replace(&mut held, self.held_types(key, types).await?);
            if held == held_before {
                let detail = format!(
                    "at rest the key has contents as {held:?}, is listed as {listed:?}, \
                     and is described as {described}"
                );
                return Ok(Some(Promise::Collections.broken_at(key, detail)));
            }
        }
    }

    /// The types as which a read of the key finds something.
    async fn held_types(&self, key: &str, types: &[Type]) -> Verdict<Vec<Type>> {
        let mut held = Vec::new();
        for &of in types {
            match self.ask(key, CollectionRequest::Contents(of)).await? {
                Reply::Versions(versions) if !versions.is_empty() => {
                    if of != Type::Value {
                        self.ask(key, CollectionRequest::Length(of)).await?;
                    }
                    held.push(of);
                }
                Reply::Count(Some(_)) => held.push(of),
                _ => {}
            }
        }
        Ok(held)
    }

    async fn listed_types(&self, key: &str) -> Verdict<Vec<Type>> {
        match self.ask(key, CollectionRequest::Scan).await? {
            Reply::Listed(types) => Ok(types),
            other => Err(Promise::TruthfulAnswers.broken_at(key, format!("a scan gave {other}"))),
        }
    }

    /// Sends the request until it is answered. With no fault on, it must be.
    async fn ask(&self, key: &str, request: CollectionRequest) -> Verdict<Reply> {
        let poller = Poller::new(PATIENCE);
        loop {
            let mut detail = "no node serves".to_owned();
            if let Some(via) = self.any_node() {
                let clients = &self.clients;
                let number = clients
                    .send_on_collection(key, request.clone(), via, Settings::default())
                    .await;
                if let Some(reply) = &clients.history.lock().collections[number].reply {
                    return Ok(reply.clone());
                }
                detail = format!("%{number} fails with no fault on");
            }
            poller
                .wait(Promise::NoMaster.broken_at(key, detail))
                .await?;
        }
    }

    /// The keys that were written by the requests from this number on, in namespaces that still
    /// exist.
    fn written_keys(&self, from: usize) -> Keys {
        let history = self.clients.history.lock();
        let is_live = |key: &str| {
            let mut configs = self.in_service().into_iter();
            let config = configs.find_map(|id| self.cluster.disk(id).config());
            config.is_some_and(|config| {
                config
                    .namespaces
                    .values()
                    .any(|name| name == split_path(key).0)
            })
        };
        let writes = |from: usize| {
            let ops = history.collections[from..].iter();
            ops.filter(|sent| sent.request.is_write() && sent.request != CollectionRequest::Flush)
        };

        let mut keys: Keys = writes(from)
            .map(|sent| (sent.op.key.clone(), Vec::new()))
            .collect();
        keys.retain(|key, _| is_live(key));
        for sent in writes(0) {
            if let Some(types) = keys.get_mut(&sent.op.key)
                && let Some(of) = sent.request.of().filter(|of| !types.contains(of))
            {
                types.push(of);
            }
        }
        keys
    }

    /// The answer to an idempotency key rightly outlasts its key, until it has expired.
    fn keys_on_disks(&self) -> BTreeSet<String> {
        let mut contents = self.disk_contents();
        contents.retain(|_, copies| !copies.values().all(check::is_kept_answer));
        let names = contents.into_keys();
        names.map(|name| key_of(&name).to_owned()).collect()
    }

    /// Whether nothing excuses a record of the key that outlasts the deletes.
    fn must_go(&self, key: &str) -> bool {
        match self.excuse(key) {
            None => true,
            Some(Excuse::BeforeUpgrade) => !self.clients.is_before_upgrade(),
            Some(_) => false,
        }
    }

    fn excuse(&self, key: &str) -> Option<Excuse> {
        let mut history = self.clients.history.lock();
        let now = self.clients.moment(&mut history, self.in_service()[0]);
        check::collection_excuse(&history, self.cluster.most_replicas(), key, now)
    }
}
