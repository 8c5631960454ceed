//! Edits that create, change and drop namespaces.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::config::{ClusterConfig, Namespace, check_label};
use crate::protocol::{
    Conflicts, DEFAULT_NAMESPACE, History, NamespaceId, NamespaceSettings, Storage,
};
use crate::ring::Layout;
use crate::{Code, Error};

/// Each namespace adds a shard for every partition, and a ring change looks at each shard.
const MAX_NAMESPACES: usize = 128;
/// The size of a memory namespace that is created without one.
const DEFAULT_MAX_BYTES: u64 = 64 << 20;
/// Set in the ids of level 2, which sets them apart from the counted ones of level 1.
const HASHED_ID: u32 = 1 << 31;

impl ClusterConfig {
    /// Creates a namespace, or changes the settings that are given.
    pub fn put_namespace(&mut self, name: &str, settings: &NamespaceSettings) -> Result<(), Error> {
        let existing = self.namespaces.get(name).copied();
        let default = self.find_namespace(DEFAULT_NAMESPACE)?;
        let usual = Layout::AtHome(default.layout_in(self.latest_rings()).largest());
        let present = existing.map_or(usual, |it| it.layout_in(self.latest_rings()));
        let layout = self.layout_for(present, settings)?;
        let old = match existing {
            Some(old) => old,
            None => self.allocate_namespace(name, layout.total(), settings)?,
        };
        let mut new = old.with(settings, self.epoch);
        let ends_history = old.history != History::Off && new.history == History::Off;
        new.had_history |= ends_history && !self.level.is_first();
        // A change of N may be aborted, so the settings must fit both.
        new.check()?;
        Namespace {
            n: layout.total(),
            ..new
        }
        .check()?;
        if new.storage != old.storage {
            let detail = "the storage of a namespace never changes";
            return Err(Error::new(Code::Refused, detail));
        }
        if new.transactions != old.transactions {
            let detail = "whether a namespace has transactions never changes";
            return Err(Error::new(Code::Refused, detail));
        }
        if new != new.as_in_release_1() && self.level.is_first() {
            let detail = "`transactions`, `changes`, `max_value` and quorums by region need every member to have been upgraded";
            return Err(Error::new(Code::Refused, detail));
        }
        self.namespaces.insert(name.to_owned(), new);
        match existing {
            Some(_) => self.move_replicas(&new, layout),
            None => self.place_new(&new, layout),
        }
    }

    /// Does nothing if the namespace is gone already.
    pub fn drop_namespace(&mut self, id: NamespaceId) -> Result<(), Error> {
        let default = self.namespaces.get(DEFAULT_NAMESPACE);
        if default.is_some_and(|default| default.id == id) {
            let detail = "the namespace `default` cannot be dropped";
            return Err(Error::new(Code::Refused, detail));
        }
        if let Some(&namespace) = self.namespace(id) {
            self.forget_layout(&namespace);
            self.namespaces.retain(|_, namespace| namespace.id != id);
            self.flushes.remove(&id);
            self.indexes.remove(&id);
            self.ring_epoch = self.epoch;
        }
        Ok(())
    }

    /// Ends every cursor of the chosen namespaces' feeds.
    pub(super) fn restart_feeds(&mut self, is_chosen: impl Fn(NamespaceId) -> bool) {
        for namespace in self.namespaces.values_mut().filter(|it| is_chosen(it.id)) {
            if let Some(feed) = &mut namespace.feed {
                feed.began = self.epoch;
            }
        }
    }

    /// Takes a new id, and returns a namespace with the defaults for its N and its storage.
    fn allocate_namespace(
        &mut self,
        name: &str,
        n: u8,
        settings: &NamespaceSettings,
    ) -> Result<Namespace, Error> {
        check_label("the name of a namespace", name)?;
        if self.namespaces.len() >= MAX_NAMESPACES {
            let detail = format!("a cluster has at most {MAX_NAMESPACES} namespaces");
            return Err(Error::new(Code::Refused, detail));
        }

        let mut namespace = Namespace::new(self.new_namespace_id(name), n);
        namespace.transactions = settings.transactions.unwrap_or(false);
        if settings.storage == Some(Storage::Memory) {
            namespace.storage = Storage::Memory;
            namespace.conflicts = Conflicts::Latest;
            namespace.max_bytes = Some(DEFAULT_MAX_BYTES);
        }

        // No replica may complete a GC epoch, or serve a request, without knowing every shard.
        self.ring_epoch = self.epoch;
        Ok(namespace)
    }

    /// Both sides of a fork would count to the same id, and one namespace would then show the
    /// other's data. So from level 2 on, an id is a hash of the name and the config epoch.
    fn new_namespace_id(&mut self, name: &str) -> NamespaceId {
        if self.level.is_first() {
            self.created_namespaces += 1;
            return NamespaceId(self.created_namespaces - 1);
        }
        let mut id = xxh3_64_with_seed(name.as_bytes(), self.epoch) as u32 | HASHED_ID;
        while self.namespace(NamespaceId(id)).is_some() {
            id = id.wrapping_add(1) | HASHED_ID;
        }
        NamespaceId(id)
    }
}
