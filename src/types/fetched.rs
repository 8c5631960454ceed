//! What a quorum read found at the address of a value or of one element.

use smallvec::SmallVec;

use super::conflicts::context_of_value;
use super::entry::entry_of_version;
use super::scope::Scope;
use crate::Error;
use crate::protocol::Read;
use crate::ring::NodeId;
use crate::version::{Address, CausalContext, Header, Record, Roles, Version};

pub(super) struct Fetched {
    pub address: Address,
    pub record: Record,
    /// What the key's head record says of the key as a whole.
    pub header: Header,
    /// The roles of the versions that one copy of the head held and another knew to be dead.
    pub disputed: Roles,
    /// The head record, if `record` is an element's. Otherwise `record` is the head itself.
    pub collection_head: Option<Record>,
    /// Whether a fallback counted toward R.
    pub sloppy: bool,
    /// The nodes that answered, and so are known to be up.
    pub responsive: SmallVec<[NodeId; 4]>,
}

impl Fetched {
    /// Versions of earlier generations are hidden. A plain value has no generations.
    pub fn oldest_generation(&self) -> u32 {
        if self.is_element() {
            self.header.oldest_generation
        } else {
            0
        }
    }

    pub fn visible_values<'r>(
        &'r self,
        scope: &Scope,
    ) -> impl Iterator<Item = &'r Version> + use<'r> {
        scope.visible_values(&self.record, self.oldest_generation())
    }

    /// The causal context of a write that replaces what was read.
    pub fn causal_context(&self, scope: &Scope) -> CausalContext {
        if self.is_element() {
            CausalContext::all_of(&self.record)
        } else {
            context_of_value(scope, &self.record, &self.header)
        }
    }

    /// The answer to a client's get.
    pub fn to_read(&self, scope: &Scope) -> Result<Read, Error> {
        let collection_expires = self.header.until.filter(|_| self.is_element());
        let entries = self
            .visible_values(scope)
            .map(|version| entry_of_version(version, collection_expires))
            .collect::<Result<_, _>>()?;
        Ok(Read {
            entries,
            context: scope.encode_context(&self.address, &self.causal_context(scope)),
            sloppy: self.sloppy,
        })
    }

    fn is_element(&self) -> bool {
        self.collection_head.is_some()
    }
}
