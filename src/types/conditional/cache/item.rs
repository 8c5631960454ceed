//! What a request does to the item of a memory namespace.

use crate::coordinator::Base;
use crate::protocol::{CasOp, CasRequest, Condition, Decision, Summary, Ttl, Type};
use crate::transport::CachedWrite;
use crate::types::cache::write::{check_fits, empty_context, entry_of_write, etag_of};
use crate::types::conditional::effect::{Effect, Evaluation, Output, change_in_place};
use crate::types::key::Key;
use crate::types::limits::checked_payload;
use crate::version::{Actor, Dot, Expiry, Version};
use crate::{Code, Error};

/// A key, as the requests of a round have left it so far.
#[derive(Clone)]
pub(super) struct Item {
    /// It may be a delete, or have expired.
    pub write: Option<CachedWrite>,
    pub revision: u64,
    pub is_changed: bool,
    is_in_doubt: bool,
}

impl Item {
    pub fn of(base: &Base) -> Self {
        Self {
            write: base.write.clone(),
            revision: base.revision(),
            is_changed: false,
            is_in_doubt: base.is_in_doubt,
        }
    }

    /// A write gets this `revision`. A request that fails changes nothing.
    pub fn apply(
        &mut self,
        key: &Key,
        request: &CasRequest,
        ttl: Option<Ttl>,
        revision: u64,
    ) -> Result<Decision, Error> {
        let scope = key.scope();
        let before = if is_blind(request) {
            self.write.clone().filter(|it| it.is_live(scope.now()))
        } else {
            self.live(key)?.cloned()
        };
        let previous = before.iter().filter(|_| request.return_previous);
        let entries = previous.map(entry_of_write).collect::<Result<_, _>>()?;

        let Evaluation {
            met,
            effect,
            output,
        } = evaluate(key, request, ttl, before.as_ref())?;
        let new_write = |payload, expiry| CachedWrite {
            // A touch keeps the ETag, as Memcached keeps its token.
            id: match (&request.op, &before) {
                (CasOp::Touch(..), Some(before)) => before.id,
                _ => scope.env().random(),
            },
            payload,
            expiry,
            ballot: 0,
        };
        let written = match effect {
            Effect::Keep => None,
            Effect::Remove => Some(new_write(None, Expiry::default())),
            Effect::Write(payload, expiry) => Some(new_write(Some(payload), expiry)),
        };
        if let Some(written) = written {
            check_fits(key, &written)?;
            *self = Self {
                write: Some(written),
                revision,
                is_changed: true,
                is_in_doubt: false,
            };
        }
        let after = self.write.as_ref().filter(|it| it.is_live(scope.now()));
        Ok(Decision {
            met,
            existed: before.is_some(),
            revision: self.revision,
            etag: after.map(etag_of),
            context: empty_context(key),
            entries,
            number: output.number,
            pieces: Vec::new(),
        })
    }

    pub fn summary(&self, key: &Key) -> Result<Summary, Error> {
        let live = self.live(key)?;
        Ok(Summary {
            holds: live.map(|_| Type::Value),
            expires: live.and_then(|it| it.expiry.until).map(Into::into),
        })
    }

    fn live(&self, key: &Key) -> Result<Option<&CachedWrite>, Error> {
        if self.is_in_doubt {
            let detail = "only a replica that does not answer could tell whether the key's item is the latest";
            return Err(Error::new(Code::Unavailable, detail));
        }
        let now = key.scope().now();
        if !now.is_known() && self.write.iter().any(|it| it.expiry.until.is_some()) {
            return Err(Error::time_unknown());
        }
        Ok(self.write.as_ref().filter(|it| it.is_live(now)))
    }
}

fn evaluate(
    key: &Key,
    request: &CasRequest,
    ttl: Option<Ttl>,
    live: Option<&CachedWrite>,
) -> Result<Evaluation, Error> {
    let scope = key.scope();
    let holds = |condition: &Condition| match condition {
        Condition::Absent => live.is_none(),
        Condition::Present => live.is_some(),
        Condition::Matches(etags) => live.is_some_and(|it| etags.contains(&etag_of(it))),
        Condition::Expires(until) => live.is_none_or(|it| it.expiry.until == *until),
    };
    if !request.conditions.iter().all(holds) {
        return Ok(Evaluation::unmet(Output::default()));
    }

    let version = live.and_then(version_of);
    let effect = match (&request.op, &version) {
        (CasOp::Read, _) | (CasOp::Touch(Type::Value, _), None) => Effect::Keep,
        (CasOp::Put(value), _) => {
            Effect::Write(checked_payload(value.clone())?, scope.expiry(ttl)?)
        }
        // Also of an absent key, which a replica that is silent may still hold.
        (CasOp::Delete(Type::Value), _) => Effect::Remove,
        (CasOp::Touch(Type::Value, ttl), Some(version)) => {
            Effect::Write(version.payload.clone(), scope.expiry(Some(*ttl))?)
        }
        _ => {
            let expiry = match version.as_ref().filter(|_| ttl.is_none()) {
                Some(version) => Expiry::until(version.expiry.until),
                None => scope.expiry(ttl)?,
            };
            let changed = change_in_place(request, version.as_slice(), expiry);
            return changed
                .unwrap_or_else(|| Err(scope.needs_disk("lists, sorted sets or streams")));
        }
    };
    Ok(Evaluation::met(effect, Output::default()))
}

/// In the form that the operations on values take. Its dot means nothing.
fn version_of(write: &CachedWrite) -> Option<Version> {
    Some(Version {
        dot: Dot {
            counter: write.ballot,
            actor: Actor::DECIDED,
        },
        payload: write.payload.clone()?,
        expiry: write.expiry,
    })
}

/// Whether the request does the same whatever the key holds.
pub(super) fn is_blind(request: &CasRequest) -> bool {
    matches!(request.op, CasOp::Put(_) | CasOp::Delete(_))
        && request.conditions.is_empty()
        && !request.return_previous
}
