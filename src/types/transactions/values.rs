//! The operations on a value, whether it is a key's own or an element's, and on lists and sorted sets.

use super::draft_key::DraftKey;
use crate::protocol::{CasOp, CasRequest, Context, Decision, Ttl, WallTime};
use crate::types::conditional::{
    Effect, Evaluation, NodeCache, Output, accepts_any_type, adds_data, apply_to_trees,
    change_in_place, is_tree_op, keeps_expiry, meets, wanted_role,
};
use crate::types::entry::{entry_of_version, etag};
use crate::types::limits::checked_payload;
use crate::types::scope::Scope;
use crate::version::{Actor, Address, CausalContext, Dot, Expiry, Role, Version};
use crate::{Code, Error};

/// A CAS request, with what else its client has said.
pub(super) struct ValueRequest {
    pub cas: CasRequest,
    pub ttl: Option<Ttl>,
    /// The request fails unless this has seen the version that is there now.
    pub context: Option<Context>,
}

/// Where a value is, and what is there.
pub(super) struct Place<'a> {
    pub scope: &'a Scope<'a>,
    pub address: &'a Address,
    pub live: Option<Version>,
    /// When the collection expires, if the value is an element.
    pub lifetime: Option<WallTime>,
}

impl ValueRequest {
    pub fn new(cas: CasRequest, ttl: Option<Ttl>) -> Self {
        Self {
            cas,
            ttl,
            context: None,
        }
    }

    /// Applies it to the key's value, list or sorted set. Under Redis's rules, some apply to any type.
    pub async fn apply_to(&self, key: &mut DraftKey<'_>) -> Result<Decision, Error> {
        let role = wanted_role(&self.cas)?;
        let live = if accepts_any_type(&self.cas) {
            key.live()
        } else {
            key.live_as(role)?
        };
        let place = Place {
            scope: key.scope(),
            address: key.key().head(),
            live: live.cloned(),
            lifetime: None,
        };
        let Evaluation {
            met,
            effect,
            mut output,
        } = place.evaluate(self)?;

        match effect {
            Effect::Keep if met && is_tree_op(&self.cas) => {
                output = Box::pin(self.apply_to_trees(key, role, &place)).await?;
            }
            Effect::Keep => {}
            Effect::Remove => key.replace(None)?,
            Effect::Write(payload, expiry) if matches!(self.cas.op, CasOp::Touch(..)) => {
                key.update(payload, expiry);
            }
            Effect::Write(payload, expiry) => key.replace(Some((payload, expiry)))?,
        }
        if met && adds_data(&self.cas) {
            key.draft().note_added_data();
        }
        place.decision(self, met, output, key.live(), key.revision())
    }

    async fn apply_to_trees(
        &self,
        key: &mut DraftKey<'_>,
        role: Role,
        place: &Place<'_>,
    ) -> Result<Output, Error> {
        let mut nodes = NodeCache::default();
        let mut trees = key.trees(role, &mut nodes)?;
        let output = apply_to_trees(&self.cas.op, &mut trees).await?;
        if let Some(roots) = trees.finish()? {
            key.save_trees(role, roots, nodes, place.expiry_in_place(self.ttl)?)?;
        }
        Ok(output)
    }
}

impl Place<'_> {
    /// What the request does to the value. For an operation on trees, only its conditions are judged.
    pub fn evaluate(&self, request: &ValueRequest) -> Result<Evaluation, Error> {
        let ValueRequest { cas, ttl, context } = request;
        let live = self.live.as_slice();
        // To delete what is gone already loses nothing.
        let is_repeated_delete = matches!(cas.op, CasOp::Delete(_)) && live.is_empty();
        if let Some(context) = context.as_ref().filter(|_| !is_repeated_delete) {
            self.check_context(context)?;
        }
        if !cas
            .conditions
            .iter()
            .all(|it| meets(it, !live.is_empty(), live))
        {
            return Ok(Evaluation::unmet(Output::default()));
        }

        let effect = match (&cas.op, &self.live) {
            (CasOp::Put(value), Some(live))
                if live.role() == Role::Value && keeps_expiry(cas, *ttl) =>
            {
                Effect::Write(checked_payload(value.clone())?, live.expiry)
            }
            (CasOp::Put(value), _) => {
                Effect::Write(checked_payload(value.clone())?, self.fresh_expiry(*ttl)?)
            }
            (CasOp::Delete(_), Some(_)) => Effect::Remove,
            // Nothing changes, so no watcher is told that it has.
            (CasOp::Touch(_, Ttl::Forever), Some(live)) if live.expiry.until.is_none() => {
                Effect::Keep
            }
            (CasOp::Touch(_, ttl), Some(live)) => {
                Effect::Write(live.payload.clone(), self.scope.expiry(Some(*ttl))?)
            }
            (CasOp::Add { .. } | CasOp::Append(_) | CasOp::Merge(_) | CasOp::Modify(_), _) => {
                let changed = change_in_place(cas, live, self.expiry_in_place(*ttl)?);
                return changed.expect("these are the operations in place");
            }
            _ => Effect::Keep,
        };
        Ok(Evaluation::met(effect, Output::default()))
    }

    /// `after` is the version that the request has left, and `revision` that of the key.
    pub fn decision(
        &self,
        request: &ValueRequest,
        met: bool,
        output: Output,
        after: Option<&Version>,
        revision: u64,
    ) -> Result<Decision, Error> {
        let previous = self.live.iter().filter(|it| it.role() == Role::Value);
        let entries = previous
            .filter(|_| request.cas.return_previous)
            .map(|version| entry_of_version(version, self.lifetime))
            .collect::<Result<_, _>>()?;
        Ok(Decision {
            met,
            existed: self.live.is_some(),
            revision,
            etag: after.map(|version| etag(version.dot)),
            context: context_of(self.scope, self.address, after),
            entries,
            number: output.number,
            pieces: output.pieces,
        })
    }

    fn check_context(&self, context: &Context) -> Result<(), Error> {
        let seen = self.scope.decode_context(self.address, context)?;
        let first_revision = Dot {
            counter: 1,
            actor: Actor::DECIDED,
        };
        let is_current = match &self.live {
            Some(live) => seen.covers(live.dot),
            None => !seen.covers(first_revision),
        };
        if is_current {
            return Ok(());
        }
        let detail = "the value has changed since the context was read";
        Err(Error::new(Code::ConditionFailed, detail))
    }

    fn fresh_expiry(&self, ttl: Option<Ttl>) -> Result<Expiry, Error> {
        if self.address.collection().is_none() {
            return self.scope.expiry(ttl);
        }
        let lifetime = self.lifetime.map(|until| Expiry::until(Some(until)));
        self.scope.element_expiry(ttl, lifetime)
    }

    /// What is changed in place keeps its expiry, unless the request gives one.
    fn expiry_in_place(&self, ttl: Option<Ttl>) -> Result<Expiry, Error> {
        match (&self.live, ttl) {
            (Some(live), None) => Ok(live.expiry),
            _ => self.fresh_expiry(ttl),
        }
    }
}

/// The context of a reader that has found this version, or none.
pub(super) fn context_of(scope: &Scope, address: &Address, live: Option<&Version>) -> Context {
    let seen = live.map(|version| CausalContext::up_to(version.dot));
    scope.encode_context(address, &seen.unwrap_or_default())
}
