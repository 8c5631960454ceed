//! At rest, the count of a namespace's keys that its replicas keep must be what a scan finds.

use std::collections::BTreeSet;

use bytes::Bytes;
use ringkv::internal::{Options, Request, Response};
use ringkv::{Page, Selection};

use super::player::Player;
use crate::violation::{Promise, Verdict};
use crate::world::MachineId;

/// What the tally calls such a comparison.
const KEY_COUNT: &str = "count of keys";

impl Player {
    /// Just after an upgrade, replicas are still giving release 1's orphans their markers, and so are not at
    /// rest although they had agreed.
    pub(super) async fn audit_key_counts(&self) -> Verdict {
        match self.compare_key_counts().await {
            Err(_) if self.do_replicas_differ() => {
                self.await_agreement().await?;
                self.compare_key_counts().await
            }
            verdict => verdict,
        }
    }

    async fn compare_key_counts(&self) -> Verdict {
        self.cluster
            .journal
            .observations()
            .tally
            .expect([KEY_COUNT]);
        let Some(via) = self.any_node() else {
            return Ok(());
        };
        let config = self.cluster.disk(via).config();
        for namespace in config.iter().flat_map(|config| config.namespaces.values()) {
            let request = Request::CountKeys {
                namespace: namespace.clone(),
                options: Options::default(),
            };
            // Level 1 has no count. Keys may expire meanwhile.
            let Some(before) = self.scan_all(namespace, via).await else {
                continue;
            };
            let Some(Response::Count(count)) = self.query(via, request).await else {
                continue;
            };
            if self.scan_all(namespace, via).await.as_ref() != Some(&before) {
                continue;
            }

            self.cluster
                .journal
                .observations()
                .tally
                .count(KEY_COUNT, None);
            if count != before.len() as i64 {
                let detail = format!(
                    "namespace {namespace} lists {} keys, and counts {count}",
                    before.len()
                );
                return Err(Promise::TruthfulAnswers.broken(detail));
            }
        }
        Ok(())
    }

    async fn scan_all(&self, namespace: &str, via: MachineId) -> Option<BTreeSet<Bytes>> {
        let mut keys = BTreeSet::new();
        let mut selection = Selection::default();
        loop {
            let request = Request::Scan {
                namespace: namespace.into(),
                selection: selection.clone(),
                options: Options::default(),
            };
            let page = Page::try_from(self.query(via, request).await?).ok()?;
            keys.extend(page.items.into_iter().map(|item| item.name));
            selection.cursor = page.cursor;
            if selection.cursor.is_none() {
                return Some(keys);
            }
        }
    }
}
