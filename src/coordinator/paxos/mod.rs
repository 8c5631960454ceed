//! The proposer's side of Paxos, for conditional writes and transactions.
//!
//! | File | Job |
//! |---|---|
//! | `proposer` | Rounds on one address |
//! | `early_commit` | Committing without waiting for the proposer to count the votes |
//! | `lineage` | What became of an earlier proposal |
//! | `room` | Whether a proposal may add data, when some disks are full |
//! | `spread` | Taking a conditional write on to a quorum in each region |
//! | `register` | The proposer of a transactional namespace, which keeps its ballot |

mod early_commit;
pub(super) mod lineage;
pub(super) mod proposer;
mod register;
mod room;
mod spread;
