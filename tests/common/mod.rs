//! Real `ringkv` processes for tests to start, stop and talk to.
//!
//! Nothing here asserts how long something takes: [`eventually`] waits for a state, and its deadline
//! only turns a hang into a failure. A test that fails prints the end of each node's log.

#![allow(dead_code, unused_imports, reason = "each test binary uses a part")]
#![expect(
    clippy::disallowed_methods,
    reason = "real processes run on the real clock"
)]

mod cluster;
mod command;
mod http;
mod load;
mod node;
mod process_limits;
mod redis;

use std::fmt::Debug;
use std::time::{Duration, Instant};

pub use self::http::{Answer, Http};
pub use cluster::{Cluster, free_address};
pub use command::{Outcome, Running, THIS_RELEASE, ringkv, ringkv_at, run};
pub use load::{Load, Report};
pub use node::Node;
pub use redis::Redis;

pub const SECRET: &str = "a-secret-that-only-these-tests-use";

/// Far longer than anything takes, even on a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Polls until `probe` succeeds, or else panics with what it last saw.
#[track_caller]
pub fn eventually<T, E: Debug>(what: &str, mut probe: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match probe() {
            Ok(found) => return found,
            Err(seen) if Instant::now() > deadline => {
                panic!("gave up waiting until {what}: {seen:#?}")
            }
            Err(_) => std::thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// For a probe: succeeds if `holds`, and else reports what was seen.
pub fn ensure<E>(holds: bool, seen: E) -> Result<(), E> {
    if holds { Ok(()) } else { Err(seen) }
}
