//! How the type that a client names maps to the role that a version is stored with.

use crate::protocol::Type;
use crate::version::Role;

impl Type {
    pub(super) fn of(role: Role) -> Self {
        match role {
            Role::Map | Role::MapTree => Self::Map,
            Role::Set | Role::SetTree => Self::Set,
            Role::Counter | Role::Integer => Self::Counter,
            Role::List => Self::List,
            Role::SortedSet => Self::SortedSet,
            Role::Stream => Self::Stream,
            Role::Value
            | Role::Lifetime
            | Role::Proposal
            | Role::Offset
            | Role::RangeTombstone
            | Role::Register
            | Role::Upload => Self::Value,
        }
    }

    pub(crate) fn role(self) -> Role {
        match self {
            Self::Map => Role::Map,
            Self::Set => Role::Set,
            Self::Counter => Role::Counter,
            Self::List => Role::List,
            Self::SortedSet => Role::SortedSet,
            Self::Stream => Role::Stream,
            Self::Value | Self::Other => Role::Value,
        }
    }
}
