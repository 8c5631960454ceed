//! The elements of a map or set, in two B-trees.
//!
//! | Tree | Key | Value |
//! |---|---|---|
//! | By name | The field or member | Its version |
//! | By expiry | When it expires, then its name. Only those that expire are here | |
//!
//! An element that has expired stays until the sweep drops it, and readers leave it out. The head expires
//! with its lifetime or with its last element, so a scan needs only the head to know whether the key exists.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::draft_key::DraftKey;
use super::job::garbled;
use super::values::{Place, ValueRequest, context_of};
use crate::Error;
use crate::protocol::{Decision, Item, Page, Selection, Type, WallTime};
use crate::types::conditional::{Effect, NodeCache, Pair, Tree, TreeRoots, Trees, adds_data};
use crate::types::entry::entry_of_version;
use crate::types::pager::{MAX_PAGE_BYTES, Pager};
use crate::version::{Actor, Address, AddressRange, Dot, Expiry, Payload, Role, Version};

const BY_NAME: Tree = Tree::Main;
const BY_EXPIRY: Tree = Tree::ByMember;
const TIME_BYTES: usize = size_of::<u64>();

pub(super) struct Elements<'t> {
    key: &'t DraftKey<'t>,
    of: Type,
    trees: Trees<'t>,
    /// How many had expired when the collection was opened.
    expired: u64,
    first_due: Option<WallTime>,
}

/// What [`Elements::finish`] leaves to be written.
pub(super) struct Changed {
    role: Role,
    roots: TreeRoots,
    expiry: Expiry,
    /// The first expiry of an element, if that has changed.
    new_due: Option<Option<WallTime>>,
}

/// The role of the head of a map or set.
pub(super) fn role_of(of: Type) -> Role {
    if of == Type::Set {
        Role::SetTree
    } else {
        Role::MapTree
    }
}

impl<'t> Elements<'t> {
    /// Fails if the key has another type.
    pub async fn open(
        key: &'t DraftKey<'t>,
        of: Type,
        nodes: &'t mut NodeCache,
    ) -> Result<Self, Error> {
        let mut elements = Self {
            key,
            of,
            trees: key.trees(role_of(of), nodes)?,
            expired: 0,
            first_due: None,
        };
        elements.first_due = elements.expiry_at(0).await?;
        if elements.first_due.is_none() {
            return Ok(elements);
        }

        let now = key.draft().now();
        if !now.is_known() {
            return Err(Error::time_unknown());
        }
        let just_after = now.0.saturating_add(1).to_be_bytes();
        elements.expired = elements.trees.seek(BY_EXPIRY, &just_after).await?.position;
        if let Some(last) = elements.expired.checked_sub(1)
            && let Some(until) = elements.expiry_at(last).await?
        {
            key.draft().rely_on_time(until);
        }
        Ok(elements)
    }

    /// How many are live. No element may have been changed yet.
    pub fn count(&self) -> u64 {
        self.trees.len() - self.expired
    }

    pub fn expired(&self) -> u64 {
        self.expired
    }

    pub fn first_due(&self) -> Option<WallTime> {
        self.first_due
    }

    pub async fn get(&mut self, name: &[u8]) -> Result<Option<Version>, Error> {
        let found = self.trees.seek(BY_NAME, name).await?.value;
        let version = found.as_deref().map(decode).transpose()?;
        Ok(version.filter(|it| !self.key.draft().has_passed(it.expiry)))
    }

    pub async fn apply(&mut self, name: &Bytes, request: &ValueRequest) -> Result<Decision, Error> {
        let key = self.key;
        let address = key.key().element_address(self.of.role(), name)?;
        let place = Place {
            scope: key.scope(),
            address: &address,
            live: self.get(name).await?,
            lifetime: self.trees.lifetime(),
        };
        let evaluation = place.evaluate(request)?;

        let after = match evaluation.effect {
            Effect::Keep => place.live.clone(),
            Effect::Remove => None,
            // To add a member that is there is no change, and so does not disturb a watcher.
            Effect::Write(_, expiry)
                if self.of == Type::Set
                    && place.live.as_ref().is_some_and(|it| it.expiry == expiry) =>
            {
                place.live.clone()
            }
            Effect::Write(payload, expiry) => Some(self.new_version(payload, expiry)),
        };
        let mut revision = key.revision();
        if after != place.live {
            self.set(name, after.as_ref()).await?;
            revision = key.draft().revision();
            if adds_data(&request.cas) {
                key.draft().note_added_data();
            }
        }
        let (met, output) = (evaluation.met, evaluation.output);
        place.decision(request, met, output, after.as_ref(), revision)
    }

    /// In a collection with an expiry of its own, the namespace's `ttl` does not apply to the elements.
    pub async fn set_lifetime(&mut self, lifetime: Option<WallTime>) -> Result<(), Error> {
        self.trees.set_lifetime(lifetime);
        if !self.key.scope().has_default_ttl() {
            return Ok(());
        }
        for name in self.names_by_expiry(u64::MAX).await? {
            if let Some(version) = self.get(&name).await?
                && version.expiry.is_default()
            {
                let lasting = Version {
                    expiry: Expiry::default(),
                    ..version
                };
                self.set(&name, Some(&lasting)).await?;
            }
            self.key.draft().check_limits()?;
        }
        Ok(())
    }

    pub async fn drop_expired(&mut self, limit: u64) -> Result<(), Error> {
        for name in self.names_by_expiry(self.expired.min(limit)).await? {
            self.set(&name, None).await?;
        }
        Ok(())
    }

    /// `None` if nothing has changed.
    pub async fn finish(mut self) -> Result<Option<Changed>, Error> {
        let expiring = self.trees.count(BY_EXPIRY);
        let last_element_ends = match expiring.checked_sub(1) {
            Some(last) if expiring == self.trees.len() => self.expiry_at(last).await?,
            _ => None,
        };
        let ends = last_element_ends.into_iter().chain(self.trees.lifetime());
        let first_due = self.expiry_at(0).await?;
        Ok(self.trees.finish()?.map(|roots| Changed {
            role: role_of(self.of),
            roots,
            expiry: Expiry::until(ends.min()),
            new_due: (first_due != self.first_due).then_some(first_due),
        }))
    }

    fn new_version(&self, payload: Payload, expiry: Expiry) -> Version {
        let dot = Dot {
            counter: self.key.draft().revision(),
            actor: Actor::DECIDED,
        };
        Version {
            dot,
            payload,
            expiry,
        }
    }

    /// Changes an element in both trees. `None` removes it.
    async fn set(&mut self, name: &Bytes, new: Option<&Version>) -> Result<(), Error> {
        let encoded = new.map(rmp_serde::to_vec).transpose().map_err(garbled)?;
        let encoded = encoded.map(Bytes::from);
        let old = self.trees.put(BY_NAME, name.clone(), encoded).await?;
        let old = old.as_deref().map(decode).transpose()?;

        let expiry_key = |version: &Version| {
            let until = version.expiry.until?.0.to_be_bytes();
            Some(Bytes::from([&until[..], name].concat()))
        };
        if let Some(key) = old.as_ref().and_then(expiry_key) {
            self.trees.put(BY_EXPIRY, key, None).await?;
        }
        if let Some(key) = new.and_then(expiry_key) {
            self.trees.put(BY_EXPIRY, key, Some(Bytes::new())).await?;
        }
        Ok(())
    }

    async fn expiry_at(&mut self, position: u64) -> Result<Option<WallTime>, Error> {
        let pairs = self.trees.slice(BY_EXPIRY, position..position + 1).await?;
        let time = pairs.first().and_then(|pair| pair.key.first_chunk());
        Ok(time.map(|bytes| WallTime(u64::from_be_bytes(*bytes))))
    }

    async fn names_by_expiry(&mut self, count: u64) -> Result<Vec<Bytes>, Error> {
        let pairs = self.trees.slice(BY_EXPIRY, 0..count).await?;
        let name_of = |Pair { key, .. }| key.slice(TIME_BYTES.min(key.len())..);
        Ok(pairs.into_iter().map(name_of).collect())
    }
}

/// Listing.
impl Elements<'_> {
    pub async fn list(&mut self, selection: &Selection) -> Result<Page, Error> {
        let key = self.key;
        let prefix = key.key().element_prefix(self.of.role());
        let has_values = self.of == Type::Map || selection.values;
        let lifetime = self.trees.lifetime().filter(|_| !selection.own_expiries);

        let mut pager = Pager::new(key.scope(), &prefix, selection)?;
        while let Some(range) = pager.next_range() {
            let (encoded, cut) = self.read_range(&prefix, &range).await?;
            pager.add_entries(encoded, cut, |address, encoded| {
                let version = decode(encoded)?;
                if key.draft().has_passed(version.expiry) {
                    return Ok(Vec::new());
                }
                let mut item = Item::new(address.name(), Type::Value);
                if has_values {
                    item.context = Some(context_of(key.scope(), address, Some(&version)));
                    item.entries = vec![entry_of_version(&version, lifetime)?];
                }
                Ok(vec![item])
            })?;
        }
        Ok(pager.finish())
    }

    /// The first elements of the range, by the addresses that they would have as records. If the range has
    /// more, it also gives the last of them.
    async fn read_range(
        &mut self,
        prefix: &Address,
        range: &AddressRange,
    ) -> Result<(BTreeMap<Address, Bytes>, Option<Address>), Error> {
        let start = self.position_of(prefix, &range.start).await?;
        let mut unread = start..self.position_of(prefix, &range.end).await?;
        let mut found = BTreeMap::new();
        let mut last = None;
        let mut bytes = 0;
        while !unread.is_empty() && found.len() < range.limit && bytes < MAX_PAGE_BYTES {
            let pairs = self
                .trees
                .take_from_leaf(BY_NAME, &mut unread, range.reverse);
            for Pair { key, value } in pairs.await? {
                bytes += key.len() + value.len();
                let address = last.insert(prefix.join(&key));
                found.insert(address.clone(), value);
            }
        }
        Ok((found, last.filter(|_| !unread.is_empty())))
    }

    /// How many elements lie below the address.
    async fn position_of(&mut self, prefix: &Address, address: &Address) -> Result<u64, Error> {
        if address.starts_with(prefix) {
            return Ok(self.trees.seek(BY_NAME, &address.name()).await?.position);
        }
        Ok(if address < prefix {
            0
        } else {
            self.trees.len()
        })
    }
}

impl Changed {
    pub fn save(self, key: &mut DraftKey, nodes: NodeCache) -> Result<(), Error> {
        key.save_trees(self.role, self.roots, nodes, self.expiry)?;
        if let Some(due) = self.new_due {
            key.set_elements_due(due);
        }
        Ok(())
    }
}

fn decode(encoded: &[u8]) -> Result<Version, Error> {
    rmp_serde::from_slice(encoded).map_err(garbled)
}
