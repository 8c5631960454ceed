//! Decides which of a record's versions a write replaces.

use super::scope::Scope;
use crate::version::{Action, CausalContext, Expiry, Header, Payload, Record, Role, Version};

/// Where the context of a write comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ContextSource {
    /// The client has sent one, of any age.
    Client,
    /// The write has just read the record.
    Read,
}

impl ContextSource {
    pub fn of(given: Option<&CausalContext>) -> Self {
        given.map_or(Self::Read, |_| Self::Client)
    }
}

/// What a write of a plain value replaces in a head record. It spares other types that live there.
pub(super) fn context_of_value(scope: &Scope, head: &Record, header: &Header) -> CausalContext {
    let is_replaced = |version: &Version| match version.role() {
        Role::Value => true,
        role @ (Role::Map | Role::Set | Role::Counter) => {
            !header.has(role) || !header.is_visible(version)
        }
        _ => false,
    };
    if scope.is_at_first_level() {
        CausalContext::of_chosen_and_dead(head, is_replaced)
    } else {
        CausalContext::of_all_but_spared(head, is_replaced)
    }
}

/// Chooses between the context that the client has `given`, and that of all that the write has just
/// `read` in `record`. The write is a delete if it has no payload.
///
/// The client's context normally counts. But where the latest value wins, it hides its siblings. A
/// write that displaces the winner must replace them too, or one of them could reappear.
pub(super) fn context_of_write(
    scope: &Scope,
    record: &Record,
    read: CausalContext,
    given: Option<CausalContext>,
    payload: Option<&Payload>,
) -> CausalContext {
    let Some(given) = given else {
        return read;
    };
    let displaces_winner =
        || payload.is_some() || latest_value(record).is_some_and(|winner| given.covers(winner.dot));
    if scope.latest_wins() && displaces_winner() {
        read
    } else {
        given
    }
}

/// The action that writes `payload`, or deletes if there is none.
pub(super) fn action_of_write(scope: &Scope, payload: Option<Payload>, expiry: Expiry) -> Action {
    match payload {
        Some(payload) if scope.overwrites() => Action::Overwrite(payload, expiry),
        Some(payload) => Action::Put(payload, expiry),
        None => Action::Delete,
    }
}

/// The sibling that wins where the latest does, whether or not it has expired.
pub(super) fn latest_value(record: &Record) -> Option<&Version> {
    record.values().next_back()
}
