//! Transactional namespaces, in which every request is strictly serializable, though no node is a leader.
//!
//! The keys of such a namespace are spread over the ring as any others. What it adds is one Paxos
//! *register*, placed like a key. Every request is a transaction, and goes to the register's first live
//! replica. The *sequencer* there runs one after another, and has the register agree on what they wrote.
//!
//! # The way of a transaction
//!
//! A client moves 5 from `a` to `b`, through any node.
//!
//! 1. **Submit.** That node gives it a *ticket*, and forwards it.
//! 2. **Preload.** The sequencer's node reads `a` and `b` from their replicas, unless it has them cached.
//!    Others go ahead meanwhile, so a key whose replicas are down holds up nobody else.
//! 3. **Run.** In its turn it runs on a *draft*, which sees all earlier transactions. The result is
//!    two finished records, and an answer.
//! 4. **Vote.** A majority of the register's replicas accept the records and answers of the whole batch.
//!    Now they are chosen, and the clients are answered. A batch that has changed nothing only has
//!    a majority confirm that the ballot still holds.
//! 5. **Store.** The records go to their own replicas. Until a majority has one, it is *unstored*:
//!    every vote carries it again, and it lies over whatever is read from the replicas.
//!
//! If the sequencer's node falls silent, the submitter sends the request to the next replica. That one
//! wins a higher ballot, and finds the unstored records and the answers in the register. If the ticket
//! is among them it repeats the answer, and otherwise it runs the transaction.
//!
//! # Invariants
//!
//! - A record is written only by a sequencer, with a revision above every earlier one in the namespace.
//! - A chosen record is on a majority of its replicas, or in the register's latest value.
//! - No answer leaves before a majority has voted or confirmed, after the last read of its batch.
//! - A sequencer stores records only under the fence of its ballot.
//! - A ticket is applied at most once.
//!
//! # How keys are stored
//!
//! No two writes are concurrent, so there are no siblings and no CRDTs. A head has one version. A
//! counter is a number in that, and a map or set is a B-tree, as a list is.
//!
//! | File | Job |
//! |---|---|
//! | `tickets`, `answers`, `job` | Naming a request, so that it can be sent again and is applied once |
//! | `state` | The register's value |
//! | `cache`, `storer` | The records that a sequencer knows, and storing those that are chosen |
//! | `draft`, `draft_key` | What one transaction sees and has changed, and one key of that |
//! | `values`, `elements`, `operations` | The operations on each type |
//! | `documents` | What a query reads of a draft |
//! | `run`, `answer_records` | Running a whole request, and keeping its answer in a record |
//! | `queue`, `term`, `sequencer` | The requests that wait, the batches of one ballot, and the task that wins ballots |
//! | `submit` | The entry point: choosing the sequencer, and turning to the next |
//! | `upkeep` | Finishing what a dead sequencer left, and deleting what has expired |

mod answer_records;
mod answers;
mod cache;
mod documents;
mod draft;
mod draft_key;
mod elements;
mod job;
mod operations;
mod queue;
mod run;
mod sequencer;
mod state;
mod storer;
mod submit;
mod term;
mod tickets;
mod upkeep;
mod values;

pub(super) use queue::TransactionQueues;
pub use submit::{serve_forwarded_transaction, submit};
pub(super) use tickets::Tickets;
pub(super) use upkeep::{AbandonedRegisters, drop_expired};
