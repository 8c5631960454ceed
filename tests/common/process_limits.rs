//! The memory that a node's process uses, and the limits on it.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use super::Node;

impl Node {
    /// A figure of `/proc/PID/status`, such as `VmRSS:`.
    pub fn mebibytes(&self, field: &str) -> u64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process().id())).unwrap();
        let line = status
            .lines()
            .find_map(|line| line.strip_prefix(field))
            .unwrap();
        line.split_whitespace()
            .next()
            .unwrap()
            .parse::<u64>()
            .unwrap()
            >> 10
    }

    /// The process dies if it takes more than this on top of what it has.
    pub fn cap_memory(&self, more_mebibytes: u64) {
        let cap = Some((self.mebibytes("VmData:") + more_mebibytes) << 20);
        let limit = Rlimit {
            current: cap,
            maximum: cap,
        };
        prlimit(
            Pid::from_raw(self.process().id() as i32),
            Resource::Data,
            limit,
        )
        .unwrap();
    }
}
