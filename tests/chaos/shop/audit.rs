//! What must hold of the shop once the faults are over.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Output;

use ringkv::{Client, Error};
use ringkv_sim::judge::Rng;

use super::follower::content_of;
use super::writers::{BRIEF, DOCUMENTS, document_key, film_key};
use super::{NAMESPACE, Shop};
use crate::cluster::{PORT, ip};
use crate::common::{SECRET, ensure, eventually, ringkv};
use crate::faults::STABLE_NODE;

const RESTORED: &str = "restored";

impl Shop {
    /// A backup may fail under faults. One that does not is restored by the next audit.
    pub(super) fn back_up(&self, _: &Rng) {
        if back_up_into(&self.backup).status.success() {
            self.count("backup under faults");
        }
    }

    /// Returns how many answers of each kind were checked.
    pub fn audit(&self, admin: &Client) -> BTreeMap<&'static str, usize> {
        std::thread::sleep(BRIEF);
        self.read_all(&self.client);
        eventually("the feed, the index and a scan agree", || {
            let (query, scan) = self
                .runtime
                .block_on(async {
                    while !self.read_feed().await? {}
                    let query = self.client.query().gte("number", 0).with_values();
                    Ok((query.page(None).await?, self.scan().await?))
                })
                .map_err(|error: Error| error.to_string())?;
            self.check_listing(&query.items);
            let (found, copy) = (content_of(query.items), self.follower.lock().copy.clone());
            let seen = format!("{found:?}\n{copy:?}\n{scan:?}");
            ensure(found == scan && copy == scan, seen)
        });

        if self.backup.exists() {
            self.restore(admin, |_| ());
        }
        eventually("a backup is made", || {
            let output = back_up_into(&self.backup);
            ensure(output.status.success(), output)
        });
        self.restore(admin, |restored| self.read_all(restored));
        std::fs::remove_file(&self.backup).unwrap();
        self.removals_in_doubt.lock().clear();
        let checked = std::mem::take(&mut *self.checked.lock());
        let is_enough = |kind| checked.get(kind) >= Some(&10);
        assert!(
            ["document", "cached item"].into_iter().all(is_enough),
            "too little to judge: {checked:?}"
        );
        checked
    }

    fn read_all(&self, client: &Client) {
        for key in (0..DOCUMENTS).map(document_key).chain([film_key()]) {
            eventually(&key, || self.read(client, &key, "value at rest"));
        }
    }

    fn restore(&self, admin: &Client, check: impl FnOnce(&Client)) {
        let file = self.backup.to_str().unwrap();
        eventually("a backup is restored", || {
            let output = command(&["restore", file, "--namespace", NAMESPACE, "--as", RESTORED]);
            ensure(output.status.success(), output)
        });
        check(&admin.namespace(RESTORED));
        eventually("the copy is dropped", || {
            self.runtime.block_on(admin.drop_namespace(RESTORED))
        });
    }
}

fn back_up_into(file: &Path) -> Output {
    command(&["backup", file.to_str().unwrap(), "--namespace", NAMESPACE])
}

fn command(arguments: &[&str]) -> Output {
    let url = format!("http://{}:{PORT}", ip(STABLE_NODE));
    let flags = ["--url", &url, "--token", SECRET];
    ringkv().args(arguments).args(flags).output().unwrap()
}
