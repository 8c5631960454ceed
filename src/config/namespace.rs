//! A namespace: a separate set of keys, with its own settings.

use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::Feed;
use crate::protocol::{
    Changes, Conflicts, History, NamespaceId, NamespaceSettings, Quorum, Storage, Ttl,
};
use crate::ring::MAX_REPLICAS;
use crate::{Code, Error};

const MAX_HISTORY_VERSIONS: u32 = 100;
const LONGEST_FEED: Duration = Duration::from_hours(365 * 24);

/// The settings in force. [`NamespaceSettings`] is the form that clients use, and describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Namespace {
    pub id: NamespaceId,
    pub n: u8,
    pub r: Quorum,
    pub w: Quorum,
    pub sloppy: bool,
    pub sync: bool,
    pub conflicts: Conflicts,
    pub ttl: Ttl,
    pub history: History,
    pub storage: Storage,
    /// Only a memory namespace has it.
    pub max_bytes: Option<u64>,
    #[serde(default)]
    pub transactions: bool,
    #[serde(default)]
    pub feed: Option<Feed>,
}

/// Fields go by position, so those that release 1 lacks are written all together or not at all.
impl Serialize for Namespace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_later_fields = *self != self.as_in_release_1();
        let count = if has_later_fields { 13 } else { 11 };
        let mut fields = serializer.serialize_struct("Namespace", count)?;
        macro_rules! write_fields {
            ($($name:ident),*) => { $(fields.serialize_field(stringify!($name), &self.$name)?;)* };
        }
        write_fields!(
            id, n, r, w, sloppy, sync, conflicts, ttl, history, storage, max_bytes
        );
        if has_later_fields {
            write_fields!(transactions, feed);
        }
        fields.end()
    }
}

impl Namespace {
    pub fn settings(&self) -> NamespaceSettings {
        NamespaceSettings {
            n: Some(self.n),
            r: Some(self.r),
            w: Some(self.w),
            sloppy: Some(self.sloppy),
            sync: Some(self.sync),
            conflicts: Some(self.conflicts),
            ttl: Some(self.ttl),
            history: Some(self.history),
            storage: Some(self.storage),
            max_bytes: self.max_bytes,
            // A client of release 1 refuses settings that it does not know.
            transactions: self.transactions.then_some(true),
            changes: self.feed.map(|feed| Changes::KeptFor(feed.kept_for)),
        }
    }

    /// Without the settings that need level 2.
    pub fn as_in_release_1(self) -> Self {
        Self {
            transactions: false,
            feed: None,
            ..self
        }
    }

    pub fn is_above_majority(&self, quorum: Quorum) -> bool {
        quorum.of(self.n.into()) > Quorum::Majority.of(self.n.into())
    }

    /// Refuses a count that N replicas cannot meet. `name` is for the error message.
    pub fn check_quorum(&self, name: &str, quorum: Quorum) -> Result<Quorum, Error> {
        let n = self.n;
        match quorum {
            Quorum::Count(count) if !(1..=n).contains(&count) => {
                let detail = format!("{name} is {count}, but must be from 1 to N, which is {n}");
                Err(Error::new(Code::BadQuorum, detail))
            }
            quorum => Ok(quorum),
        }
    }

    /// A namespace with the default settings.
    pub(super) fn new(id: NamespaceId, n: u8) -> Self {
        Self {
            id,
            n,
            r: Quorum::Majority,
            w: Quorum::Majority,
            sloppy: false,
            sync: true,
            conflicts: Conflicts::Siblings,
            ttl: Ttl::Forever,
            history: History::Off,
            storage: Storage::Disk,
            max_bytes: None,
            transactions: false,
            feed: None,
        }
    }

    /// This namespace with the settings that are given in `changes`, from the config `epoch` on.
    pub(super) fn with(self, changes: &NamespaceSettings, epoch: u64) -> Self {
        let feed = match changes.changes {
            None => self.feed,
            Some(Changes::Off) => None,
            Some(Changes::KeptFor(kept_for)) => Some(Feed {
                kept_for,
                began: self.feed.map_or(epoch, |feed| feed.began),
                departures: self.feed.map_or(0, |feed| feed.departures),
            }),
        };
        Self {
            id: self.id,
            n: changes.n.unwrap_or(self.n),
            r: changes.r.unwrap_or(self.r),
            w: changes.w.unwrap_or(self.w),
            sloppy: changes.sloppy.unwrap_or(self.sloppy),
            sync: changes.sync.unwrap_or(self.sync),
            conflicts: changes.conflicts.unwrap_or(self.conflicts),
            ttl: changes.ttl.unwrap_or(self.ttl),
            history: changes.history.unwrap_or(self.history),
            storage: changes.storage.unwrap_or(self.storage),
            max_bytes: changes.max_bytes.or(self.max_bytes),
            transactions: changes.transactions.unwrap_or(self.transactions),
            feed,
        }
    }

    /// Refuses settings that are out of range, or that do not go together.
    pub(super) fn check(&self) -> Result<(), Error> {
        if !(1..=MAX_REPLICAS).contains(&self.n.into()) {
            return bad_setting(&format!("n must be from 1 to {MAX_REPLICAS}"));
        }
        self.check_max_bytes()?;
        if matches!(self.ttl, Ttl::Until(_)) {
            return bad_setting("the ttl of a namespace is a length of time, and no date");
        }
        if self.storage == Storage::Memory {
            self.check_fits_memory()?;
        }
        self.check_history()?;
        let allowed = Duration::from_secs(1)..=LONGEST_FEED;
        if self.feed.is_some_and(|it| !allowed.contains(&it.kept_for)) {
            return bad_setting("changes must be from 1s to 365d");
        }
        self.check_quorum("r", self.r)?;
        self.check_quorum("w", self.w)?;
        self.ttl.check()?;
        if self.transactions {
            self.check_fits_transactions()?;
        }
        Ok(())
    }

    fn check_fits_transactions(&self) -> Result<(), Error> {
        let misfits = [
            (self.storage == Storage::Memory, "storage in memory"),
            (self.sloppy, "sloppy quorums"),
            (!self.sync, "sync=false"),
            (self.history != History::Off, "a history"),
            (self.is_above_majority(self.w), "a w above the majority"),
        ];
        match misfits.into_iter().find(|(is_set, _)| *is_set) {
            Some((_, what)) => bad_setting(&format!("transactions do not go with {what}")),
            None => Ok(()),
        }
    }

    fn check_max_bytes(&self) -> Result<(), Error> {
        let Some(max_bytes) = self.max_bytes else {
            return Ok(());
        };
        if self.storage != Storage::Memory {
            return bad_setting("max_bytes is only for storage in memory");
        }
        if !(1 << 10..=1 << 44).contains(&max_bytes) {
            return bad_setting("max_bytes must be from 1 KiB to 16 TiB");
        }
        Ok(())
    }

    fn check_fits_memory(&self) -> Result<(), Error> {
        if self.sloppy {
            return bad_setting("a memory namespace cannot be sloppy");
        }
        if self.conflicts == Conflicts::Siblings {
            return bad_setting("a memory namespace keeps no siblings: conflicts must be latest");
        }
        if matches!(self.history, History::Last(_) | History::Within(_)) {
            return bad_setting("a memory namespace keeps no history");
        }
        if self.feed.is_some() {
            return bad_setting("a memory namespace has no feed of changes");
        }
        Ok(())
    }

    fn check_history(&self) -> Result<(), Error> {
        match self.history {
            History::Last(count) if !(1..=MAX_HISTORY_VERSIONS).contains(&count) => bad_setting(
                &format!("history must be from 1 to {MAX_HISTORY_VERSIONS} versions"),
            ),
            History::Within(time) if Ttl::For(time).check().is_err() => {
                bad_setting("history must be from 1 ms to 100 years")
            }
            _ => Ok(()),
        }
    }
}

fn bad_setting(detail: &str) -> Result<(), Error> {
    Err(Error::new(Code::BadRequest, detail))
}
