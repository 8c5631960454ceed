//! All that one key holds, for the commands that copy it or store a result.

use bytes::Bytes;

use super::reply::{Fault, Outcome};
use super::session::Session;
use super::sorted::everything;
use crate::Ttl;
use crate::protocol::{
    CasOp, Element, KeyOp, ListOp, Read, Rule, Selection, SortedOp, Type, Value, portions,
};

pub(super) enum Content {
    Value(Value),
    /// The fields of a map, or with empty values the members of a set. Each has its own expiry.
    Elements(Type, Vec<(Bytes, Value, Option<Ttl>)>),
    List(Vec<Bytes>),
    Sorted(Vec<(Bytes, f64)>),
}

impl Content {
    pub fn set(members: impl IntoIterator<Item = Bytes>) -> Self {
        Self::Elements(
            Type::Set,
            members
                .into_iter()
                .map(|member| (member, Value::default(), None))
                .collect(),
        )
    }

    pub async fn load(session: &Session, key: &Bytes) -> Outcome<Option<(Self, Ttl)>> {
        let summary = session.describe(key).await?;
        let content = match summary.holds {
            None => None,
            Some(Type::Value) => session
                .on_key::<Read>(key, KeyOp::Get)
                .await?
                .entries
                .pop()
                .map(|latest| Self::Value(latest.value)),
            Some(of @ (Type::Map | Type::Set)) => {
                let items = session
                    .gather(
                        Some((key, of)),
                        Selection {
                            values: true,
                            ..Selection::default()
                        },
                        usize::MAX,
                    )
                    .await?;
                let own = |expires: Option<_>| {
                    Some(
                        expires
                            .filter(|_| expires != summary.expires)
                            .map_or(Ttl::Forever, Ttl::Until),
                    )
                };
                let elements = items.into_iter().filter_map(|mut item| {
                    item.entries
                        .pop()
                        .map(|latest| (item.name, latest.value, own(latest.expires)))
                });
                Some(Self::Elements(of, elements.collect()))
            }
            Some(Type::List) => {
                let pieces = session
                    .act(key, CasOp::List(ListOp::Range { start: 0, stop: -1 }))
                    .await?
                    .pieces;
                Some(Self::List(
                    pieces.into_iter().map(|piece| piece.bytes).collect(),
                ))
            }
            Some(Type::SortedSet) => Some(Self::Sorted(everything(session, key).await?)),
            Some(_) => return Err(Fault::WRONG_TYPE),
        };
        Ok(content.map(|content| (content, summary.expires.map_or(Ttl::Forever, Ttl::Until))))
    }

    /// In place of whatever is there. An empty collection leaves nothing.
    pub async fn store(self, session: &Session, key: &Bytes, ttl: Option<Ttl>) -> Outcome<()> {
        if !matches!(self, Self::Value(_)) {
            session.delete(key).await?;
        }
        match self {
            Self::Value(value) => {
                return session
                    .on_field::<i64>(key, None, KeyOp::Replace { value: Some(value) }, ttl)
                    .await
                    .map(drop);
            }
            Self::Elements(of, all) => {
                for alike in all
                    .chunk_by(|a, b| a.2 == b.2)
                    .flat_map(|alike| portions(alike, |element| element.1.bytes.len()))
                {
                    let elements = alike.iter().map(|(name, value, _)| Element {
                        name: name.clone(),
                        value: Some(value.clone()),
                        context: None,
                    });
                    session
                        .on_field::<i64>(
                            key,
                            None,
                            KeyOp::Assign {
                                of,
                                elements: elements.collect(),
                            },
                            alike[0].2,
                        )
                        .await?;
                }
            }
            Self::List(items) => {
                for items in portions(&items, Bytes::len) {
                    session
                        .act(
                            key,
                            CasOp::List(ListOp::Push {
                                front: false,
                                items: items.to_vec(),
                            }),
                        )
                        .await?;
                }
            }
            Self::Sorted(members) => {
                for members in portions(&members, |member| member.0.len()) {
                    session
                        .act(
                            key,
                            CasOp::Sorted(SortedOp::Add {
                                members: members.to_vec(),
                                rule: Rule::default(),
                            }),
                        )
                        .await?;
                }
            }
        }
        if let Some(ttl @ Ttl::Until(_)) = ttl {
            session.on_key::<i64>(key, KeyOp::Expire { ttl }).await?;
        }
        Ok(())
    }
}
