//! Lists and sorted sets that a rescue has left torn.
//!
//! A large one is a tree of records. If a majority of its copies were lost or restored, the records
//! that are left may be of different moments, and fit no one tree. Reads must then fail, and the
//! operator must be able to delete the key.

use ringkv::Code;
use ringkv::internal::KeyOp;

use super::clients::{key_request, split_path};
use super::player::Player;
use crate::bank;
use crate::check::{self, DiskContents};
use crate::history::{Op, Outcome};
use crate::loss::key_of;
use crate::world::MachineId;

impl Player {
    /// Deletes the key of this failed read, if the error says that it is torn and a loss explains it.
    pub(super) async fn delete_if_torn(&self, read: &Op, delete: KeyOp, via: MachineId) {
        if let Outcome::Failed(error) = &read.outcome
            && error.code == Code::Unavailable
            && error.detail.contains("a part of the collection")
            && self.may_be_torn(&read.key)
        {
            self.query(via, key_request(&read.key, delete, None)).await;
        }
    }

    /// Leaves out the nodes of trees whose head may be lost. Nothing leads to them, so they stay.
    pub(super) fn without_torn_trees(&self, mut contents: DiskContents) -> DiskContents {
        contents.retain(|name, copies| {
            !(copies.values().all(check::is_live_tree_node) && self.may_be_torn(key_of(name)))
        });
        contents
    }

    fn may_be_torn(&self, key: &str) -> bool {
        if split_path(key).0 == bank::NAMESPACE {
            return self.clients.has_damaged_book();
        }
        let n = self.cluster.most_replicas();
        self.was_rescued && check::has_lost_majority(&self.clients.history.lock(), n, key)
    }
}
