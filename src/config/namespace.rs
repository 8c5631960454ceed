//! A namespace: a separate set of keys, with its own settings.

use std::time::Duration;

use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

use super::Feed;
use crate::protocol::{
    Changes, Conflicts, History, MAX_LARGE_VALUE, MAX_VALUE, NamespaceId, NamespaceSettings,
    Quorum, QuorumSetting, RegionalQuorum, Storage, Ttl,
};
use crate::ring::{Layout, ReplicaCounts, Rings};
use crate::{Code, Error};

const MAX_HISTORY_VERSIONS: u32 = 100;
const LONGEST_FEED: Duration = Duration::from_hours(365 * 24);

/// The settings in force. [`NamespaceSettings`] is the form that clients use, and describes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub struct Namespace {
    pub id: NamespaceId,
    /// In all regions together, by the current ring.
    pub n: u8,
    pub r: QuorumSetting,
    pub w: QuorumSetting,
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
    /// Once it has been raised it is never `None` again, since the namespace may hold chunks.
    #[serde(default)]
    pub max_value: Option<u64>,
    /// Whether its history was ever turned off, at level 2. Earlier versions may then be left.
    #[serde(default)]
    pub had_history: bool,
}

/// Fields go by position, so those that release 1 lacks are written all together or not at all.
impl Serialize for Namespace {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let has_later_fields = *self != self.as_in_release_1();
        let count = if has_later_fields { 15 } else { 11 };
        let mut fields = serializer.serialize_struct("Namespace", count)?;
        macro_rules! write_fields {
            ($($name:ident),*) => { $(fields.serialize_field(stringify!($name), &self.$name)?;)* };
        }
        write_fields!(
            id, n, r, w, sloppy, sync, conflicts, ttl, history, storage, max_bytes
        );
        if has_later_fields {
            write_fields!(transactions, feed, max_value, had_history);
        }
        fields.end()
    }
}

impl Namespace {
    /// With the replicas that it has in these rings.
    pub fn settings(&self, rings: &Rings) -> NamespaceSettings {
        let layout = self.layout_in(rings);
        let settings = NamespaceSettings {
            n: Some(layout.total()),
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
            max_value: self.max_value,
            regions: match layout {
                Layout::AtHome(_) => None,
                Layout::InRegions(counts) => Some(counts),
            },
            ..NamespaceSettings::default()
        };
        settings.with_quorums(Some(self.r), Some(self.w))
    }

    pub fn max_value(&self) -> u64 {
        self.max_value.unwrap_or(MAX_VALUE as u64)
    }

    pub fn layout_in(&self, rings: &Rings) -> Layout {
        let own = rings.layouts().get(&self.id).cloned();
        own.unwrap_or(Layout::AtHome(self.n))
    }

    pub fn counts_in(&self, rings: &Rings) -> ReplicaCounts {
        self.layout_in(rings).counts(rings.home())
    }

    /// Without the settings that need level 2.
    pub fn as_in_release_1(self) -> Self {
        let overall = |quorum| match quorum {
            QuorumSetting::Regional(_) => Quorum::Majority.into(),
            overall => overall,
        };
        Self {
            r: overall(self.r),
            w: overall(self.w),
            transactions: false,
            feed: None,
            max_value: None,
            had_history: false,
            ..self
        }
    }

    /// Refuses a count that N replicas cannot meet. `name` is for the error message.
    #[inline]
    pub fn check_quorum(&self, name: &str, quorum: QuorumSetting) -> Result<QuorumSetting, Error> {
        let n = self.n;
        if quorum.fits(n) {
            return Ok(quorum);
        }
        let detail = format!("{name} is {quorum}, but must be from 1 to N, which is {n}");
        Err(Error::new(Code::BadQuorum, detail))
    }

    pub(super) fn set_n(&mut self, n: u8) {
        self.n = n;
        if let Some(feed) = &mut self.feed {
            feed.fewest_replicas = feed.fewest_replicas.min(n);
        }
    }

    /// A namespace with the default settings.
    pub(super) fn new(id: NamespaceId, n: u8) -> Self {
        Self {
            id,
            n,
            r: Quorum::Majority.into(),
            w: Quorum::Majority.into(),
            sloppy: false,
            sync: true,
            conflicts: Conflicts::Siblings,
            ttl: Ttl::Forever,
            history: History::Off,
            storage: Storage::Disk,
            max_bytes: None,
            transactions: false,
            feed: None,
            max_value: None,
            had_history: false,
        }
    }

    /// This namespace with the settings that are given in `changes`, from the config `epoch` on. Its N stays.
    pub(super) fn with(self, changes: &NamespaceSettings, epoch: u64) -> Self {
        let mut feed = match changes.changes {
            None => self.feed,
            Some(Changes::Off) => None,
            Some(Changes::KeptFor(kept_for)) => Some(Feed {
                kept_for,
                began: self.feed.map_or(epoch, |feed| feed.began),
                departures: self.feed.map_or(0, |feed| feed.departures),
                fewest_replicas: self.feed.map_or(self.n, |feed| feed.fewest_replicas),
            }),
        };
        // Siblings then appear or vanish, with no write.
        if let Some(feed) = &mut feed
            && changes.conflicts.is_some_and(|it| it != self.conflicts)
        {
            feed.began = epoch;
        }
        Self {
            id: self.id,
            had_history: self.had_history,
            n: self.n,
            r: changes.read_quorum().unwrap_or(self.r),
            w: changes.write_quorum().unwrap_or(self.w),
            sloppy: changes.sloppy.unwrap_or(self.sloppy),
            sync: changes.sync.unwrap_or(self.sync),
            conflicts: changes.conflicts.unwrap_or(self.conflicts),
            ttl: changes.ttl.unwrap_or(self.ttl),
            history: changes.history.unwrap_or(self.history),
            storage: changes.storage.unwrap_or(self.storage),
            max_bytes: changes.max_bytes.or(self.max_bytes),
            transactions: changes.transactions.unwrap_or(self.transactions),
            feed,
            max_value: changes
                .max_value
                .filter(|&size| size != MAX_VALUE as u64 || self.max_value.is_some())
                .or(self.max_value),
        }
    }

    /// Refuses settings that are out of range, or that do not go together.
    pub(super) fn check(&self) -> Result<(), Error> {
        self.check_max_bytes()?;
        if matches!(self.ttl, Ttl::Until(_)) {
            return bad_setting("the ttl of a namespace is a length of time, and no date");
        }
        if self.storage == Storage::Memory {
            self.check_fits_memory()?;
        }
        self.check_history()?;
        if !(MAX_VALUE as u64..=MAX_LARGE_VALUE).contains(&self.max_value()) {
            return bad_setting("max_value must be from 16 MiB to 1 GiB");
        }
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
        let n = self.n.into();
        let is_above_majority = match self.w {
            QuorumSetting::Overall(w) => w.of(n) > Quorum::Majority.of(n),
            QuorumSetting::Regional(w) => w == RegionalQuorum::Each,
        };
        let misfits = [
            (self.storage == Storage::Memory, "storage in memory"),
            (self.sloppy, "sloppy quorums"),
            (!self.sync, "sync=false"),
            (self.history != History::Off, "a history"),
            (self.max_value.is_some(), "a max_value above 16 MiB"),
            (is_above_majority, "a w above the majority"),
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
        if self.max_value.is_some() {
            return bad_setting("a memory namespace has no values above 16 MiB");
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
