//! One string with its expiry, and the ways in which a pure command reaches it.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64;

use super::args::Args;
use super::reply::{Fault, Outcome};
use super::session::Session;
use crate::Ttl;
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, Entry, KeyOp, Read, Summary, Type, Value, WallTime,
};

const PATIENCE: Duration = Duration::from_secs(5);

/// A command without its key.
pub(super) type Pure = fn(Args, &mut Slot) -> Outcome;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slot {
    pub value: Option<Bytes>,
    /// These two are in milliseconds since 1970.
    pub expires: Option<i64>,
    pub now: i64,
}

impl Slot {
    #[expect(
        clippy::disallowed_methods,
        reason = "this protocol lies outside the simulator"
    )]
    pub fn new(value: Option<Bytes>, expires: Option<SystemTime>) -> Self {
        let millis = |time| (WallTime::from(time).0 / 1000) as i64;
        Self {
            value,
            expires: expires.map(millis),
            now: millis(SystemTime::now()),
        }
    }

    /// Siblings read as the latest.
    pub fn of(entries: &[Entry]) -> Self {
        let latest = entries.last();
        Self::new(
            latest.map(|entry| entry.value.bytes.clone()),
            latest.and_then(|entry| entry.expires),
        )
    }

    /// It shows only whether something exists, and when that expires.
    pub fn metadata_only(Summary { holds, expires }: Summary) -> Self {
        Self::new(holds.map(|_| Bytes::new()), expires)
    }

    pub fn bytes(&self) -> &[u8] {
        self.value.as_deref().unwrap_or_default()
    }

    pub fn clear(&mut self) -> Option<Bytes> {
        self.expires = None;
        self.value.take()
    }

    /// A time that has passed deletes it.
    pub fn expire_at(&mut self, time: Option<i64>) {
        self.expires = time;
        if time.is_some_and(|time| time <= self.now) {
            self.clear();
        }
    }

    pub fn ttl(&self) -> Ttl {
        self.expires.map_or(Ttl::Forever, until)
    }
}

pub(super) fn until(millis: i64) -> Ttl {
    Ttl::Until(WallTime((millis.max(0) as u64).saturating_mul(1000)).into())
}

pub(super) async fn read(session: &Session, key: &Bytes, field: Option<&Bytes>) -> Outcome<Slot> {
    Ok(Slot::of(
        &session
            .on_field::<Read>(key, field, KeyOp::Get, None)
            .await?
            .entries,
    ))
}

pub(super) async fn on_string(
    session: &Session,
    mut args: Args,
    writes: bool,
    pure: Pure,
) -> Outcome {
    let key = args.bytes()?;
    let outcome = match writes {
        true => update(session, &key, None, |slot| pure(args.clone(), slot)).await,
        false => read(session, &key, None)
            .await
            .and_then(|mut slot| pure(args.clone(), &mut slot)),
    };
    // As in Redis, a mistake in the arguments is told before one in the type, by all but one command.
    outcome.map_err(|fault| {
        (fault == Fault::WRONG_TYPE && args.command != "incrbyfloat")
            .then(|| pure(args, &mut Slot::new(None, None)).err())
            .flatten()
            .unwrap_or(fault)
    })
}

/// The command is given an [outline](Slot::outline).
pub(super) async fn on_any_key(session: &Session, mut args: Args, pure: Pure) -> Outcome {
    let key = args.bytes()?;
    let before = Slot::metadata_only(session.describe(&key).await?);
    let mut slot = before.clone();
    let reply = pure(args, &mut slot)?;
    match slot.value {
        _ if slot == before => Ok(reply),
        None => session.delete(&key).await.map(Into::into),
        Some(_) => session
            .on_key::<i64>(&key, KeyOp::Expire { ttl: slot.ttl() })
            .await
            .map(Into::into),
    }
}

/// Applies `change` as one conditional write: to what a read shows, and again if that was not the latest.
pub(super) async fn update(
    session: &Session,
    key: &Bytes,
    field: Option<&Bytes>,
    change: impl Fn(&mut Slot) -> Outcome,
) -> Outcome {
    let (deadline, turns) = (Instant::now() + PATIENCE, &session.shared.turns);
    let _turn =
        tokio::time::timeout(PATIENCE, turns[xxh3_64(key) as usize % turns.len()].lock()).await;
    let mut entries = session
        .on_field::<Read>(key, field, KeyOp::Get, None)
        .await?
        .entries;
    while Instant::now() < deadline {
        let (before, latest) = (Slot::of(&entries), entries.pop());
        let mut slot = before.clone();
        let reply = change(&mut slot)?;
        let content_type = latest
            .as_ref()
            .and_then(|latest| latest.value.content_type.clone());
        let act = match slot.value.clone() {
            _ if slot == before => CasOp::Read,
            Some(bytes) => CasOp::Put(Value {
                bytes,
                content_type,
            }),
            None => CasOp::Delete(Type::Value),
        };
        // A new key without an expiry gets its namespace's.
        let ttl = (latest.is_some() || slot.expires.is_some()).then(|| slot.ttl());
        let conditions = vec![latest.map_or(Condition::Absent, |latest| {
            Condition::Matches(vec![latest.etag])
        })];
        let decision: Decision = session
            .on_field(
                key,
                field,
                CasRequest {
                    conditions,
                    return_previous: true,
                    ..CasRequest::lenient(act)
                }
                .into(),
                ttl,
            )
            .await?;
        if decision.met {
            return Ok(reply);
        }
        entries = decision.entries;
    }
    Err(Fault("TRYAGAIN other clients kept changing the key".into()))
}
