//! What a node remembers of rotations, besides the secret itself. It is stored as JSON.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::quic::Secret;
use crate::{Code, Error};

const MAX_KNOWN: usize = 64;
const LONGEST_GRACE: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct RotationState {
    /// The ids of the secrets that the cluster has had or is to get. A node may be started with any of them.
    known: Vec<u64>,
    pub under_way: Option<OldAndNew>,
    pub grace: Option<Grace>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct OldAndNew {
    pub old: Secret,
    pub new: Secret,
}

/// QUIC clients are still shown a certificate from an earlier secret.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Grace {
    pub secret: Secret,
    /// `None` until the rotation is finished.
    until: Option<SystemTime>,
}

impl RotationState {
    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn knows(&self, secret: &Secret) -> bool {
        self.known.contains(&secret.id())
    }

    /// Does nothing if the rotation to `new` is under way or done.
    pub fn begin(&mut self, current: &Secret, new: &Secret) -> Result<(), Error> {
        match &self.under_way {
            Some(under_way) if under_way.new != *new => {
                let detail = "a rotation to another secret must be finished first, and the data directory's file `rotation` holds that secret";
                return Err(Error::new(Code::Refused, detail));
            }
            None if current != new => {}
            _ => return Ok(()),
        }
        self.known
            .retain(|&id| id != current.id() && id != new.id());
        self.known.extend([current.id(), new.id()]);
        self.known
            .drain(..self.known.len().saturating_sub(MAX_KNOWN));
        self.under_way = Some(OldAndNew {
            old: current.clone(),
            new: new.clone(),
        });
        // Clients may not have got past an earlier rotation yet.
        let secret = self.grace.take().map_or(current.clone(), |it| it.secret);
        self.grace = Some(Grace {
            secret,
            until: None,
        });
        Ok(())
    }

    pub fn finish(&mut self, grace: Duration) {
        self.under_way = None;
        if let Some(it) = &mut self.grace {
            it.until = Some(now() + grace.min(LONGEST_GRACE));
        }
        self.end_grace_if_over();
    }

    /// Tells whether it has ended one.
    pub fn end_grace_if_over(&mut self) -> bool {
        let is_over = |grace: &mut Grace| grace.until.is_some_and(|until| until <= now());
        self.grace.take_if(is_over).is_some()
    }
}

#[expect(clippy::disallowed_methods, reason = "TLS lies outside the simulator")]
fn now() -> SystemTime {
    SystemTime::now()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rotation_is_finished_before_the_next_and_clients_keep_their_certificate() {
        let [first, second, third] = [(); 3].map(|()| Secret::generate());
        let mut state = RotationState::default();
        state.begin(&first, &second).unwrap();
        assert!(state.begin(&second, &third).is_err() && !state.knows(&third));
        state.begin(&second, &second).unwrap();
        state.finish(Duration::from_hours(1));

        state.begin(&second, &third).unwrap();
        assert!(state.grace.as_ref().is_some_and(|it| it.secret == first));
        state.finish(Duration::ZERO);
        assert!(state.grace.is_none() && state.knows(&first));
    }
}
