//! What the requests of one node share.

use super::conditional::Queues;
use crate::coordinator::Coordinator;

pub struct Keyspace {
    pub coordinator: Coordinator,
    pub(super) queues: Queues,
    /// Whether conditional requests go to their key's preferred replica.
    pub(super) forwards: bool,
}

impl Keyspace {
    pub fn new(coordinator: Coordinator, forwards: bool) -> Self {
        Self {
            coordinator,
            queues: Queues::default(),
            forwards,
        }
    }
}
