//! Loads and stores all that one key holds, for the commands that copy a key or store a result.
//!
//! Either takes several requests, so neither is atomic. Of siblings, only the latest is stored.

use bytes::Bytes;

use super::sorted_sets::{self, ALL_RANKS};
use crate::api::content::{self, Content, Sibling};
use crate::api::resp::listing::Listing;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Fault, Outcome};
use crate::protocol::{
    CasOp, CasRequest, Context, Decision, Item, KeyOp, ListOp, Read, Rule, Selection, SortedOp,
    StreamOp, Ttl, Type, Written,
};

pub struct WholeKey {
    content: Content,
    /// `None` leaves the expiry to the namespace.
    ttl: Option<Ttl>,
}

/// Names what a load found, so that a later write can remove that and no more.
pub enum Version {
    /// A string, a sorted set or a stream.
    Whole {
        etag: String,
    },
    /// A string with siblings, which has no one ETag.
    Siblings(Context),
    List {
        etag: String,
        items: Vec<Bytes>,
    },
    Elements {
        of: Type,
        items: Vec<Item>,
    },
}

impl WholeKey {
    pub fn new(content: Content, ttl: Ttl) -> Self {
        let ttl = Some(ttl);
        Self { content, ttl }
    }

    pub fn set(members: impl IntoIterator<Item = Bytes>) -> Self {
        let members = members.into_iter().map(|member| (member, None));
        Self {
            content: Content::Set(members.collect()),
            ttl: None,
        }
    }

    pub fn list(items: Vec<Bytes>) -> Self {
        Self {
            content: Content::List(items),
            ttl: None,
        }
    }

    pub fn sorted_set(members: Vec<(Bytes, f64)>) -> Self {
        Self {
            content: Content::SortedSet(members),
            ttl: None,
        }
    }

    /// `None` if the key does not exist.
    pub async fn load(session: &Session, key: &Bytes) -> Outcome<Option<(Self, Version)>> {
        let summary = session.describe(key).await?;
        let mut expires = summary.expires;
        let (content, version) = match summary.holds {
            None => return Ok(None),
            Some(Type::Value) => {
                let read: Read = session.on_key(key, KeyOp::Get).await?;
                let version = match &read.entries[..] {
                    [] => return Ok(None),
                    [only] => Version::Whole {
                        etag: only.etag.clone(),
                    },
                    _ => Version::Siblings(read.context),
                };
                // The value may be a later one than was described.
                expires = read.entries.last().and_then(|latest| latest.expires);
                (Content::from_value(read.entries), version)
            }
            Some(of @ (Type::Map | Type::Set)) => {
                let selection = Selection {
                    values: true,
                    own_expiries: true,
                    ..Selection::default()
                };
                let mut items = Listing::elements(session, key, of, selection).all().await?;
                items.retain(|item| !item.entries.is_empty());
                if items.is_empty() {
                    return Ok(None);
                }
                let content = Content::from_elements(of, items.clone());
                (content, Version::Elements { of, items })
            }
            Some(Type::List) => {
                let all = CasOp::List(ListOp::Range { start: 0, stop: -1 });
                let decision = session.cas(key, all).await?;
                let Some(etag) = decision.etag.clone() else {
                    return Ok(None);
                };
                let items = content::list_items(decision);
                (Content::List(items.clone()), Version::List { etag, items })
            }
            Some(Type::SortedSet) => {
                let all = SortedOp::Range {
                    extent: ALL_RANKS,
                    reverse: false,
                    offset: 0,
                    limit: u64::MAX,
                };
                let decision = sorted_sets::apply(session, key, all).await?;
                let Some(etag) = decision.etag.clone() else {
                    return Ok(None);
                };
                let members = content::scored_members(decision);
                (Content::SortedSet(members), Version::Whole { etag })
            }
            Some(Type::Stream) => {
                let all = CasOp::Stream(StreamOp::read_all(None, u64::MAX));
                let decision = session.cas(key, all).await?;
                let Some(etag) = decision.etag.clone() else {
                    return Ok(None);
                };
                let pairs = content::stream_pairs(decision);
                (Content::Stream(pairs), Version::Whole { etag })
            }
            Some(_) => return Err(Fault::WRONG_TYPE),
        };
        let ttl = Some(Ttl::ending_at(expires));
        Ok(Some((Self { content, ttl }, version)))
    }

    /// Replaces whatever `key` holds. An empty collection leaves the key absent. Each write carries
    /// the expiry, so that no failure leaves the key without it.
    pub async fn store(self, session: &Session, key: &Bytes) -> Outcome<()> {
        let Self { content, ttl } = self;
        if content.holds() != Type::Value {
            session.delete(key).await?;
        }

        let apply =
            |op| session.on_field::<Decision>(key, None, CasRequest::lenient(op).into(), ttl);
        match content {
            Content::Value(mut siblings) => {
                let latest = siblings
                    .pop()
                    .expect("`load` gives no value without a sibling");
                return session.replace(key, latest.value, ttl).await;
            }
            Content::Map(_) | Content::Set(_) => store_elements(session, key, content, ttl).await?,
            Content::List(items) => {
                for push in content::list_pushes(&items) {
                    apply(push).await?;
                }
            }
            Content::SortedSet(members) => {
                for add in content::sorted_set_adds(&members, Rule::default()) {
                    apply(add).await?;
                }
            }
            Content::Stream(pairs) => {
                for write in content::stream_writes(&pairs) {
                    apply(write).await?;
                }
            }
            Content::Counter(_) => unreachable!("`load` refuses a counter"),
        }

        Ok(())
    }
}

async fn store_elements(
    session: &Session,
    key: &Bytes,
    content: Content,
    key_ttl: Option<Ttl>,
) -> Outcome<()> {
    let of = content.holds();
    let latest: Vec<(Bytes, Sibling)> = content
        .into_elements()
        .into_iter()
        .filter_map(|(name, mut siblings)| Some((name, siblings.pop()?)))
        .collect();

    for batch in content::element_batches(&latest, |(_, sibling)| sibling.value.bytes.len()) {
        let ttl = content::element_ttl(batch.expires, key_ttl);
        let elements = batch.elements;
        if let lifetime @ Some(Ttl::Until(_)) = key_ttl {
            let change = KeyOp::Change {
                of,
                elements,
                lifetime,
            };
            session.on_field::<Written>(key, None, change, ttl).await?;
        } else {
            let assign = KeyOp::Assign { of, elements };
            session.on_field::<i64>(key, None, assign, ttl).await?;
        }
    }
    Ok(())
}
