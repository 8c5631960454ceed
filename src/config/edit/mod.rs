//! The edits that lead from one config to the next, as methods of
//! [`ClusterConfig`](super::ClusterConfig).
//!
//! An edit works on a copy whose `epoch` is already the new one. If it fails, the copy may be half
//! changed, and must be thrown away. A proposer that loses a Paxos round runs its edit again on the
//! config that won.

mod flushes;
mod indexes;
mod libraries;
mod membership;
mod namespaces;
mod planning;
mod replicas;
mod tokens;

use crate::{Code, Error};

fn refuse(detail: &str) -> Result<(), Error> {
    Err(Error::new(Code::Refused, detail))
}
