//! Where a `STORE` command puts its result.
//!
//! A destination is normally deleted and then filled. But in `SUNIONSTORE a a b` it is a source too,
//! and a failure between the two steps would lose its members. So such a one is changed in place:
//! the result is added, and then the members that were read and are not in it are removed. A
//! transaction has no such failure, and replaces it as Redis does.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::hashes::assign;
use super::sorted_sets;
use super::whole_key::WholeKey;
use crate::api::content::sorted_set_adds;
use crate::api::resp::listing::Listing;
use crate::api::resp::session::Session;
use crate::api::resp::wire::Outcome;
use crate::protocol::{KeyOp, Rule, Selection, SortedOp, Ttl, Type, portions};

pub struct Destination<'a> {
    session: &'a Session,
    key: Bytes,
    /// What it held before the sources were read, if it is one of them.
    previous: Option<Previous>,
}

struct Previous {
    members: BTreeSet<Bytes>,
    has_expiry: bool,
}

impl<'a> Destination<'a> {
    /// Must come before the sources are read, so that a member which is added later stays. `key` is
    /// `None` for a command that stores nothing, and `of` is the type of its result.
    pub async fn open(
        session: &'a Session,
        key: Option<Bytes>,
        of: Type,
        sources: &[Bytes],
    ) -> Outcome<Option<Self>> {
        let Some(key) = key else { return Ok(None) };
        let previous = if sources.contains(&key) && !session.is_isolated() {
            Previous::read(session, &key, of).await?
        } else {
            None
        };
        Ok(Some(Self {
            session,
            key,
            previous,
        }))
    }

    pub async fn store_set(self, members: BTreeSet<Bytes>) -> Outcome<()> {
        let Self { session, key, .. } = &self;
        let Some(previous) = &self.previous else {
            return WholeKey::set(members).store(session, key).await;
        };
        let added = members.difference(&previous.members);
        let added = added.map(|member| (member.clone(), Some(Bytes::new())));
        assign(session, key, Type::Set, added.collect()).await?;

        let removed = previous.members.difference(&members);
        let removed = removed.map(|member| (member.clone(), None));
        assign(session, key, Type::Set, removed.collect()).await?;
        self.end_expiry(previous).await
    }

    pub async fn store_sorted_set(self, members: Vec<(Bytes, f64)>) -> Outcome<()> {
        let Self { session, key, .. } = &self;
        let Some(previous) = &self.previous else {
            return WholeKey::sorted_set(members).store(session, key).await;
        };
        for add in sorted_set_adds(&members, Rule::default()) {
            session.cas(key, add).await?;
        }

        let kept = BTreeSet::from_iter(members.into_iter().map(|(member, _)| member));
        let removed = Vec::from_iter(previous.members.difference(&kept).cloned());
        for portion in portions(&removed, Bytes::len) {
            let members = portion.to_vec();
            sorted_sets::apply(session, key, SortedOp::Remove { members }).await?;
        }
        self.end_expiry(previous).await
    }

    /// A result is a new key, and has no expiry.
    async fn end_expiry(&self, previous: &Previous) -> Outcome<()> {
        if previous.has_expiry {
            let persist = KeyOp::Expire { ttl: Ttl::Forever };
            self.session.on_key::<i64>(&self.key, persist).await?;
        }
        Ok(())
    }
}

impl Previous {
    /// `None` if the key has another type.
    async fn read(session: &Session, key: &Bytes, of: Type) -> Outcome<Option<Self>> {
        let summary = session.describe(key).await?;
        if summary.holds.is_some_and(|holds| holds != of) {
            return Ok(None);
        }
        let members = if of == Type::Set {
            let listing = Listing::elements(session, key, of, Selection::default());
            listing
                .all()
                .await?
                .into_iter()
                .map(|item| item.name)
                .collect()
        } else {
            let scored = sorted_sets::all_members(session, key).await?;
            scored.into_iter().map(|(member, _)| member).collect()
        };
        let has_expiry = summary.expires.is_some();
        Ok(Some(Self {
            members,
            has_expiry,
        }))
    }
}
