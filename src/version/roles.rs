//! A set of roles, small enough to be passed by value.

use std::ops::BitOrAssign;

use super::{Record, Role};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Roles(u16);

impl Roles {
    pub fn has(self, role: Role) -> bool {
        self.0 & 1 << role as u16 != 0
    }

    pub fn has_marker(self) -> bool {
        Role::MARKERS.into_iter().any(|role| self.has(role))
    }
}

impl FromIterator<Role> for Roles {
    fn from_iter<I: IntoIterator<Item = Role>>(roles: I) -> Self {
        let bits = roles.into_iter().map(|role| 1 << role as u16);
        Self(bits.fold(0, |all, bit| all | bit))
    }
}

impl BitOrAssign for Roles {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl Record {
    /// The roles of the *disputed* versions: those that one of two copies holds, and the other
    /// knows to be dead. Their merge has no trace of them.
    pub fn disputed_with(&self, other: &Record) -> Roles {
        let ours = self.versions.iter().filter(|ours| other.has_dead(ours.dot));
        let theirs = other.versions.iter().filter(|it| self.has_dead(it.dot));
        ours.chain(theirs).map(|version| version.role()).collect()
    }
}
