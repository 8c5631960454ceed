//! Conditional writes: "apply this operation if the current value meets these conditions",
//! linearizably, though no node is a leader.
//!
//! The replicas of a record agree on each of its states by Paxos, which `coordinator` runs. This
//! module decides what to propose, and what each client is told. A *CAS request* is one operation
//! with its conditions. Every operation on a list or sorted set is one too.
//!
//! # The way of a request
//!
//! The key `stock` holds 1. Two clients each send "add -1, but not below 0", to different nodes.
//!
//! 1. **Forward.** Both nodes pass their request to the same *proposer*: the key's preferred
//!    replica, or the next one that is up. That is only for speed. Any node may propose, and does
//!    if the proposer cannot. Rival proposers are safe, but they outbid each other.
//! 2. **Queue.** The proposer has one queue and one task for each address with waiting requests.
//! 3. **Prepare.** The task has a majority of the replicas promise a ballot, say 512. Their answers
//!    give it the current record.
//! 4. **Batch.** It applies the waiting requests to that record in order, in memory. Each has its
//!    own *revision*, counted up from the ballot. Revision 512 turns 1 into 0. The next request
//!    finds 0, fails its condition and changes nothing. So a hot key costs one Paxos round for many
//!    requests.
//! 5. **Accept.** A majority accept the batch's changes as one proposal, and so it is chosen. A
//!    batch that changes nothing needs this too, or else an earlier proposal that it did not see
//!    could still be chosen.
//! 6. **Commit.** A majority store the changes as ordinary versions, where any quorum read finds
//!    them. Only now does one client learn that it has the last item, and the other that it has
//!    not.
//!
//! # Outcomes in doubt
//!
//! A proposer that is outbid in step 5 cannot simply apply its batch again: the rival may have
//! found the proposal and finished it. So it prepares anew, and looks at the record's revision.
//!
//! | The revision is | So the proposal | And the proposer |
//! |---|---|---|
//! | That of its proposal | Was chosen | Answers with the outcomes that it had computed |
//! | Lower | Was not chosen | Applies the batch to the record as it is now |
//! | Higher | May have been chosen and then replaced | Traces the lineage of that revision back |
//!
//! If the replicas cannot tell, the answer is `"applied": "unknown"`. So it is if a write's deadline
//! passes after it has left the queue. If a proposer dies, the next round on the key finishes its
//! proposal. A background task starts such a round if no client does.
//!
//! # Sending again
//!
//! A node that forwards a write gives it a *ticket*, unless its client has. If the proposer falls silent, the
//! write goes to the next, which first settles whether it was applied. A client's own idempotency key must last
//! for minutes and through restarts, so its answer is a record of the proposal instead.
//!
//! # Blocks
//!
//! A *block* is a request that holds a program, such as the commands between `MULTI` and `EXEC`. In
//! step 4 an interpreter runs it against a *draft*, a copy of the batch that answers its requests.
//! All of its writes share one revision. If it succeeds, the draft becomes the batch.
//!
//! # Optimistic reads
//!
//! A read of a list or sorted set without conditions skips Paxos. It reads the head by an ordinary
//! quorum read, and then the B-tree nodes below it. A parent names the revision of each child, so
//! the read either sees one state or notices that a node has changed. Only then does it queue.
//!
//! # Invariants
//!
//! - A request is applied at most once. It is retried only when it is known not to have been.
//! - An error says that nothing changed only if the request was never part of a proposal.
//! - Revisions rise with each write to an address. A batch has at most `BALLOT_STRIDE` requests, so
//!   its revisions stay below the next ballot.
//! - A request that fails leaves no trace in its batch.
//!
//! # Files
//!
//! | File | Job |
//! |---|---|
//! | `apply` | The entry point, and the ordinary writes that follow a decision |
//! | `request`, `level` | A CAS request as its proposer gets it, and which ones release 1 lacks |
//! | `forward` | Choosing the proposer, and sending the request there |
//! | `queue` | The requests that wait for each address |
//! | `propose`, `round` | The task that takes batches through Paxos, and what it proposes under one ballot |
//! | `resent`, `kept_answers` | What a write was told before, by its ticket or its idempotency key |
//! | `surroundings` | What a round reads and writes of its key's other records |
//! | `batch`, `effect` | Applying requests to a record, and what each does to a value |
//! | `send_block`, `block`, `draft`, `draft_requests` | Blocks: their entry point, their place in a batch, and what their commands see |
//! | `cache` | All writes of a memory namespace |
//! | `compared_block` | Blocks at level 1, in the messages of release 1 |
//! | `tree_op`, `lists`, `sorted`, `streams` | The operations on lists, sorted sets and streams |
//! | `tree` | The B-trees that those are made of |
//! | `recovery` | Finishing the proposals of dead proposers |

mod apply;
mod batch;
mod block;
mod cache;
mod compared_block;
mod draft;
mod draft_requests;
mod effect;
mod forward;
mod kept_answers;
mod level;
mod lists;
mod propose;
mod queue;
mod recovery;
mod request;
mod resent;
mod round;
mod send_block;
mod sorted;
mod streams;
mod surroundings;
mod tree;
mod tree_op;

pub use apply::Conditional;
pub(super) use cache::decide_in_cache;
pub use forward::serve_forwarded_cas;
pub(super) use queue::CasQueues;
pub use recovery::finish_proposals_forever;
pub(super) use request::Idempotency;
pub use send_block::send_block;

// Transactions apply the same operations, to keys that they store in their own way.
pub(super) use crate::version::{Pair, Tree, TreeRoots};
pub(super) use effect::{Effect, Evaluation, Output, change_in_place, meets};
pub(super) use request::{
    accepts_any_type, adds_data, enters_history, is_tree_op, keeps_expiry, no_room, wanted_role,
};
pub(super) use tree::{NewerNodes, NodeCache, Trees};
pub(super) use tree_op::apply_to_trees;
