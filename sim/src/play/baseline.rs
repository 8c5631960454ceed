//! The counts from which a script's expectations are measured.

use std::collections::BTreeMap;
use std::time::Duration;

use ringkv::internal::Mark;

use super::clients::Clients;

/// A run's counts at one moment. An `expect` line looks at their growth since the last `measure`.
#[derive(Default)]
pub struct Counts {
    pub time: Duration,
    pub ops: usize,
    pub typed_ops: usize,
    pub collection_ops: usize,
    pub request_calls: u64,
    pub served_requests: u64,
    pub failed_requests: usize,
    marks: BTreeMap<Mark, u64>,
    calls: BTreeMap<&'static str, u64>,
}

impl Counts {
    pub fn now(clients: &Clients) -> Self {
        let history = clients.history.lock();
        let observations = clients.cluster.journal.observations();
        Self {
            time: clients.cluster.journal.now(),
            ops: history.ops.len(),
            typed_ops: history.deeds.len(),
            collection_ops: history.collections.len(),
            request_calls: observations.request_calls,
            served_requests: observations.served_requests,
            failed_requests: observations.failed_requests.len(),
            marks: observations.marks.clone(),
            calls: observations.calls.clone(),
        }
    }

    pub fn marks(&self, mark: Mark) -> u64 {
        self.marks.get(&mark).copied().unwrap_or(0)
    }

    pub fn calls(&self, name: &str) -> u64 {
        self.calls.get(name).copied().unwrap_or(0)
    }
}
