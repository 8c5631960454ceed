//! Writes in a memory namespace. They queue as conditional writes do, and each batch is one
//! [round](crate::coordinator::InMemory::promise).
//!
//! Every node proposes its own. A round needs no disk, so rivals are soon out of each other's way, and no request
//! is lost with a proposer that its client has not called.
//!
//! | File | Job |
//! |---|---|
//! | `decide` | Queues a request |
//! | `rounds` | Takes a queue through rounds, and applies each request once |
//! | `item` | What a request does to an item |
//! | `block` | Runs a block on a copy of one |

mod block;
mod decide;
mod item;
mod rounds;

pub(in crate::types) use decide::decide_in_cache;
pub(super) use rounds::serve_queue;
