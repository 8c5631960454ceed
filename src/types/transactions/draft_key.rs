//! One key of a draft: the one version in its head, and the trees that this may lead to.

use super::draft::Draft;
use crate::Error;
use crate::protocol::WallTime;
use crate::types::conditional::{NodeCache, Tree, TreeRoots, Trees};
use crate::types::key::Key;
use crate::types::scope::Scope;
use crate::version::{Actor, Expiry, Kind, Payload, Record, Role, Version};

pub(super) struct DraftKey<'a> {
    draft: &'a Draft,
    key: &'a Key<'a>,
    head: Record,
}

impl<'a> DraftKey<'a> {
    pub async fn open(draft: &'a Draft, key: &'a Key<'a>) -> Result<Self, Error> {
        Self::with_head(draft, key, draft.read_head(key.head()).await?)
    }

    /// For a key that does not count toward the transaction's limit.
    pub fn with_head(draft: &'a Draft, key: &'a Key<'a>, head: Record) -> Result<Self, Error> {
        key.scope().require_time_for([&head])?;
        Ok(Self { draft, key, head })
    }

    pub fn draft(&self) -> &'a Draft {
        self.draft
    }

    pub fn key(&self) -> &'a Key<'a> {
        self.key
    }

    pub fn scope(&self) -> &'a Scope<'a> {
        self.key.scope()
    }

    /// That of the key's last write.
    pub fn revision(&self) -> u64 {
        self.head.revision()
    }

    pub fn live(&self) -> Option<&Version> {
        self.stored().filter(|it| !self.draft.has_passed(it.expiry))
    }

    /// Fails if the key has another type.
    pub fn live_as(&self, role: Role) -> Result<Option<&Version>, Error> {
        match self.live() {
            Some(other) if other.role() != role => Err(other.role().wrong_type_error(role)),
            live => Ok(live),
        }
    }

    /// Writes the key anew, whatever it held. `None` deletes it.
    pub fn replace(&mut self, content: Option<(Payload, Expiry)>) -> Result<(), Error> {
        if content.is_some() || self.stored().is_some() {
            self.orphan_trees()?;
            self.head = self.draft.write(self.key.head().clone(), content);
        }
        Ok(())
    }

    /// Changes the head of what the key holds, and keeps its trees.
    pub fn update(&mut self, payload: Payload, expiry: Expiry) {
        let head = self.key.head().clone();
        self.head = self.draft.write(head, Some((payload, expiry)));
    }

    /// Deletes the key if it has expired. Its revision stays, since to a watcher nothing has happened.
    /// Returns whether it has.
    pub fn drop_if_expired(&mut self) -> Result<bool, Error> {
        if self.stored().is_none() || self.live().is_some() {
            return Ok(false);
        }
        self.orphan_trees()?;
        let mut tombstone = Record::default();
        tombstone.decide(self.revision(), None, self.draft.gc_epoch());
        self.draft
            .insert(self.key.head().clone(), tombstone.clone());
        self.head = tombstone;
        Ok(true)
    }

    /// The trees of the key, which are empty if it is absent.
    pub fn trees<'t>(&'t self, role: Role, nodes: &'t mut NodeCache) -> Result<Trees<'t>, Error> {
        let revision = self.draft.revision();
        let roots = match self.live_as(role)? {
            Some(version) => TreeRoots::decode(&version.payload)?,
            None => TreeRoots::new(revision),
        };
        Ok(Trees::new(self.key, nodes, roots, revision).with_newer_nodes(self.draft))
    }

    /// Writes what was done to [`Self::trees`].
    pub fn save_trees(
        &mut self,
        role: Role,
        roots: TreeRoots,
        nodes: NodeCache,
        expiry: Expiry,
    ) -> Result<(), Error> {
        if roots.is_empty() {
            return self.replace(None);
        }
        if self.live().is_some() {
            self.update(roots.encode(role), expiry);
        } else {
            self.replace(Some((roots.encode(role), expiry)))?;
        }
        for (address, record) in nodes.into_records(self.draft.gc_epoch()) {
            self.draft.insert(address, record);
        }
        Ok(())
    }

    /// Has the expiry sweep come to the key's elements at this time, or with `None` not at all.
    pub fn set_elements_due(&self, due: Option<WallTime>) {
        let content = due.map(|due| (Payload::default(), Expiry::until(Some(due))));
        self.draft
            .write(self.key.prefix(Kind::ElementsDue), content);
    }

    /// Even if it has expired.
    fn stored(&self) -> Option<&Version> {
        let mut versions = self.head.versions().iter();
        versions.find(|it| it.dot.actor == Actor::DECIDED)
    }

    /// Leaves the nodes of the key's trees to the expiry sweep, since they may be very many.
    fn orphan_trees(&self) -> Result<(), Error> {
        let Some(stored) = self.stored().filter(|it| it.role().has_trees()) else {
            return Ok(());
        };
        let roots = TreeRoots::decode(&stored.payload)?;
        let has_elements = matches!(stored.role(), Role::MapTree | Role::SetTree);
        if has_elements && roots.root(Tree::ByMember).count() > 0 {
            self.set_elements_due(None);
        }
        if !roots.has_child_nodes() {
            return Ok(());
        }

        // The sweep finds only the nodes that are on their replicas.
        let id = roots.id().to_be_bytes();
        let nodes = self.key.prefix(Kind::TreeNode).join(&id);
        for address in self.draft.overlay(&nodes).into_keys() {
            self.draft.write(address, None);
        }
        // A tree that this transaction has made has no others, and its next one gets the same id.
        if roots.id() != self.draft.revision() {
            let born_expired = (Payload::default(), Expiry::until(Some(WallTime(0))));
            let orphan = self.key.prefix(Kind::OrphanedTree).join(&id);
            self.draft.write(orphan, Some(born_expired));
        }
        Ok(())
    }
}
