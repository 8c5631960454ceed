//! `LMOVE`, `RPOPLPUSH` and `SMOVE`, which move one item between keys that may be on different nodes.
//!
//! A move first copies its item to the destination, and then removes it from the source. Wherever
//! it is cut short, the item is in one key or in both. Moves take turns under a
//! [lock](super::move_lock), but a pop does not ask for that, and can take the item between the two
//! steps. The move then withdraws its copy, or else fails and so tells of it.

use bytes::Bytes;

use super::hashes::assign;
use super::move_lock::Turn;
use crate::api::content::list_items;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, Decision, Element, KeyOp, ListOp, Read, Type, Written};

/// How often a move starts over because other clients have changed its source.
pub const MAX_ATTEMPTS: usize = 32;

/// One end of a list.
#[derive(Clone, Copy)]
pub struct ListEnd<'a> {
    pub key: &'a Bytes,
    pub front: bool,
}

/// `LMOVE` and `RPOPLPUSH`.
pub async fn list_item(session: &Session, mut args: Args) -> Outcome {
    let from = args.bytes()?;
    let to = args.bytes()?;
    let is_rpoplpush = args.command == "rpoplpush";
    let from_front = !is_rpoplpush && args.either("LEFT", "RIGHT")?;
    let to_front = is_rpoplpush || args.either("LEFT", "RIGHT")?;
    if from == to {
        let rotate = ListOp::Rotate {
            from_front,
            to_front,
        };
        let decision = session.cas(&from, CasOp::List(rotate)).await?;
        return Ok(list_items(decision).pop().into());
    }

    // Workers poll empty queues, which must not cost them the lock.
    if !session.exists_as(&from, Type::List).await? {
        return Ok(Reply::Null);
    }
    let source = ListEnd {
        key: &from,
        front: from_front,
    };
    let destination = ListEnd {
        key: &to,
        front: to_front,
    };
    let turn = Turn::take(session, &[&from]).await?;
    let outcome = move_outermost(session, source, destination).await;
    turn.end().await;
    outcome
}

async fn move_outermost(
    session: &Session,
    source: ListEnd<'_>,
    destination: ListEnd<'_>,
) -> Outcome {
    for _ in 0..MAX_ATTEMPTS {
        let Some(item) = source.peek(session).await? else {
            return Ok(Reply::Null);
        };
        if session.shared().env.planted(Bug::RemoveBeforeCopy) {
            if source.remove(session, &item).await? {
                destination.push(session, &item).await?;
                return Ok(item.into());
            }
            continue;
        }
        destination.push(session, &item).await?;
        if source.remove(session, &item).await? {
            return Ok(item.into());
        }
        destination.withdraw(session, &item).await?;
    }
    Err(Fault::new("other clients kept taking the item first"))
}

impl ListEnd<'_> {
    async fn peek(self, session: &Session) -> Outcome<Option<Bytes>> {
        let index = if self.front { 0 } else { -1 };
        let range = ListOp::Range {
            start: index,
            stop: index,
        };
        Ok(list_items(self.apply(session, range).await?).pop())
    }

    async fn push(self, session: &Session, item: &Bytes) -> Outcome<()> {
        let push = ListOp::Push {
            front: self.front,
            items: vec![item.clone()],
        };
        self.apply(session, push).await.map(drop)
    }

    /// Removes the equal item that is nearest to this end, and tells whether there was one.
    pub async fn remove(self, session: &Session, item: &Bytes) -> Outcome<bool> {
        let remove = ListOp::Remove {
            count: if self.front { 1 } else { -1 },
            item: item.clone(),
        };
        Ok(self.apply(session, remove).await?.number == Some(1))
    }

    /// Takes back the copy of an item that has gone from its source meanwhile.
    pub async fn withdraw(self, session: &Session, item: &Bytes) -> Outcome<()> {
        session.shared().env.mark(Mark::MoveWithdrawn);
        if self.remove(session, item).await? {
            return Ok(());
        }
        Err(Fault::new(
            "other clients took an item from both keys while it was being moved",
        ))
    }

    async fn apply(self, session: &Session, op: ListOp) -> Outcome<Decision> {
        session.cas(self.key, CasOp::List(op)).await
    }
}

/// `SMOVE`.
pub async fn set_member(session: &Session, mut args: Args) -> Outcome {
    let from = args.bytes()?;
    let to = args.bytes()?;
    let member = args.bytes()?;
    if !session.exists_as(&from, Type::Set).await? {
        return Ok(false.into());
    }
    session.exists_as(&to, Type::Set).await?;
    let is_member = !read_member(session, &from, &member)
        .await?
        .entries
        .is_empty();
    if from == to || !is_member {
        return Ok(is_member.into());
    }
    // The lock is the member's, since a move of it in the other direction must wait too.
    let turn = Turn::take(session, &[&member]).await?;
    let outcome = move_member(session, &turn, &from, &to, &member).await;
    turn.end().await;
    outcome
}

/// It removes only the version that it read before the copy. A later one may be the copy of a move
/// in the other direction, and two such moves would leave the member in neither set.
async fn move_member(
    session: &Session,
    turn: &Turn<'_>,
    from: &Bytes,
    to: &Bytes,
    member: &Bytes,
) -> Outcome {
    for attempt in 0..MAX_ATTEMPTS {
        let read = read_member(session, from, member).await?;
        if read.entries.is_empty() && attempt == 0 {
            return Ok(false.into());
        } else if read.entries.is_empty() {
            // The copy stays, since it may stand for another client's add too.
            return Err(Fault::new(
                "another client removed the member while it was being moved",
            ));
        }

        let add = [(member.clone(), Some(Bytes::new()))];
        assign(session, to, Type::Set, add.into()).await?;
        if remove_as_read(session, from, member, read).await? {
            return Ok(true.into());
        }
        // If another move has brought the member back, to go on would move it a second time.
        turn.check().await?;
    }
    Err(Fault::new("other clients kept adding the member"))
}

async fn read_member(session: &Session, key: &Bytes, member: &Bytes) -> Outcome<Read> {
    let member = member.clone();
    session.on_key(key, KeyOp::Contains { member }).await
}

/// Tells whether the member was still as it was read.
async fn remove_as_read(
    session: &Session,
    key: &Bytes,
    member: &Bytes,
    read: Read,
) -> Outcome<bool> {
    let member = member.clone();
    if let [only] = &read.entries[..] {
        let etag = only.etag.clone();
        let decision: Decision = session
            .on_key(key, KeyOp::ClaimVersion { member, etag })
            .await?;
        return Ok(decision.met);
    }

    // No condition can name siblings, but a causal context can.
    let removal = Element {
        name: member,
        value: None,
        context: Some(read.context),
    };
    let change = KeyOp::Change {
        of: Type::Set,
        elements: vec![removal],
        lifetime: None,
    };
    session.on_key::<Written>(key, change).await?;
    Ok(true)
}
