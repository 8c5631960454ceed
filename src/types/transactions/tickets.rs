//! Names each write that a node submits, so that it can be sent again.
//!
//! A request holds a *slot* until it has ended. The register keeps only the last answer of each slot,
//! since a later ticket shows that nobody waits for the earlier. So it holds about as many answers as
//! there are requests under way.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::env::Env;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub slot: Slot,
    /// It rises with each ticket of a process. That it follows the time only keeps refusals rare.
    pub stamp: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Slot(pub u64);

#[derive(Default)]
pub struct Tickets(Mutex<Issuer>);

#[derive(Default)]
struct Issuer {
    /// Always taking the lowest keeps the slots in use few.
    free: BTreeSet<Slot>,
    last_stamp: u64,
    /// How far the stamps run ahead of this node's time.
    lead: u64,
}

/// Frees its slot when it is dropped.
pub(super) struct HeldTicket<'a> {
    tickets: &'a Tickets,
    pub ticket: Ticket,
}

impl Tickets {
    pub(super) fn take(&self, env: &Env) -> HeldTicket<'_> {
        let mut issuer = self.0.lock();
        let slot = issuer.free.pop_first();
        let slot = slot.unwrap_or_else(|| Slot(env.random()));
        let time = env.wall().0.saturating_add(issuer.lead);
        issuer.last_stamp = time.max(issuer.last_stamp.saturating_add(1));
        let stamp = issuer.last_stamp;
        HeldTicket {
            tickets: self,
            ticket: Ticket { slot, stamp },
        }
    }

    /// Has the stamps go on from this one, for a register that has refused a lower one.
    pub(super) fn advance_to(&self, env: &Env, stamp: u64) {
        let mut issuer = self.0.lock();
        issuer.lead = issuer.lead.max(stamp.saturating_sub(env.wall().0));
    }
}

impl Drop for HeldTicket<'_> {
    fn drop(&mut self) {
        self.tickets.0.lock().free.insert(self.ticket.slot);
    }
}
