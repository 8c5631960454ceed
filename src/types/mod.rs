//! The types that applications store, built on the coordinator's reads and writes of records.
//!
//! The layers below know one thing only: the *record*, a set of versions with a vector clock. Two
//! copies of a record merge by one rule: keep a version unless the other side has seen its dot and
//! no longer holds it. That merge is commutative, associative and idempotent, so a record is a
//! CRDT, and so is any type that is made of records. Replication, repair and reaping therefore
//! serve every type without knowing of any.
//!
//! Each key has a *head record*. Its other records lie beside it in the same partition, so one
//! write can change several of them, and each replica applies those changes together.
//!
//! | Type | In the head record | In other records |
//! |---|---|---|
//! | Value | One version for each sibling | Its history, if the namespace keeps one |
//! | Map, set | A marker | One for each *element*: a field or a member |
//! | Counter | One running total for each actor | |
//! | List, sorted set, stream | The roots of its B-trees | The other nodes of those trees |
//!
//! # Maps and sets: the add wins
//!
//! To add an element is to write a version into its record. To remove it is to read that record and
//! delete the versions that were found. A concurrent add has a dot that the remove never saw, so it
//! survives the merge:
//!
//! ```text
//!                                       versions of "milk"    clock
//! node A adds "milk"                    A1                    A1
//! node B removes it, having read A1     none                  A1
//! node C adds it again, unaware of B    C1                    A1 C1
//! B's and C's copies merge              C1                    A1 C1
//! ```
//!
//! Two concurrent writes to one field survive likewise, as its siblings.
//!
//! A collection exists exactly while it has a live element. Its *marker* is a version in the head
//! that leads scans and type checks to the elements. Every add renews it, and removing the last
//! element deletes it. Neither has to be exact: a replica that would be left with an element and no
//! marker mints one, and a reader that finds a marker looks for an element.
//!
//! # Counters: a total for each actor
//!
//! An increment replaces the total of the actor that mints it, and no other. So concurrent
//! increments never conflict, and the value is the sum of the totals. With A's total at 5 and B's
//! at 2, a decrement by 3 on B leaves 5 and -1, and the counter reads 4. A delete leaves an
//! *offset*, so that a total which a concurrent increment has replaced counts only for that.
//!
//! # Generations: expiring a whole collection
//!
//! A collection or counter expires through one version in its head, its *lifetime*. Every element,
//! marker and total carries the *generation* in which it was written. When a lifetime expires, its
//! generation ends, which hides all of them at once. Later writes belong to the next generation,
//! so they do not bring the old elements back. A background task deletes those, and only then the
//! lifetime that hides them.
//!
//! # Invariants
//!
//! - A delete covers only versions that it has read, that its client's context names, or that their
//!   actor minted before one that a quorum has shown it.
//! - On each replica, a collection's marker lives at least as long as any of its elements.
//! - A write that was made for one generation never replaces a version of a later one.
//! - A counter's total is replaced only together with its successor. Otherwise the sum would dip.
//! - A write of one type spares the live versions of other types in the head. If two types are
//!   created concurrently, both stay until they are deleted.
//!
//! Lists, sorted sets and streams are not CRDTs, since no item may be taken twice. Every change of
//! them is a [conditional write](conditional).
//!
//! # Files
//!
//! A request gets a [`Scope`] and then a [`Key`]. One type for each job borrows the key, as in
//! `Counter::new(&key).add(1, None)`.
//!
//! | The core | Job |
//! |---|---|
//! | `keyspace` | What all requests on a node share |
//! | `scope` | One request's namespace, quorums, clock and deadline |
//! | `key`, `fetched` | Reading and writing the records of one key, and what a read found |
//! | `values`, `conflicts` | Plain values, and what a write replaces |
//! | `limits`, `entry`, `role` | Converting between what clients see and what is stored |
//!
//! | Built on it | Job |
//! |---|---|
//! | `collections`, `counters`, `head` | Maps, sets and counters, and the edits of their heads |
//! | `existence`, `listed`, `marker_audit` | Whether a key exists, and as which type |
//! | `any_type` | Operations on a key of whatever type |
//! | `touch` | Changing the expiry of a value or field, beside conditional writes |
//! | `deletes`, `clear`, `count` | Deleting records or a whole collection, and counting elements or keys |
//! | `scan`, `hash_scan`, `pager`, `cursor` | Listing keys, a page at a time |
//! | `expiry`, `default_expiry` | Deleting what has expired, and a namespace's `ttl` in a collection that has its own |
//! | `history` | Earlier versions of a value or field |
//! | `conditional` | Conditional writes, lists, sorted sets and streams |
//! | `transactions` | Transactional namespaces, which store every type in a way of their own |
//! | `view` | What answers the requests of a block of commands, and what runs those |
//! | `idempotency` | Writes that a client may send again |
//! | `cache` | Memory namespaces |
//! | `large` | Values that are stored in chunks |
//! | `channels`, `glob` | Pub/sub, and the patterns of channels and keys |
//! | `feed` | The change feed |
//! | `query` | Finding documents by their content |
//! | `token_limits` | Keeping a request within a token's prefix and families |

mod any_type;
mod cache;
mod channels;
mod clear;
mod collections;
mod conditional;
mod conflicts;
mod count;
mod counters;
pub mod cursor;
mod default_expiry;
mod deletes;
mod entry;
mod existence;
mod expiry;
mod feed;
mod fetched;
pub mod glob;
mod hash_scan;
mod head;
mod history;
mod idempotency;
mod key;
mod keyspace;
mod large;
mod limits;
mod listed;
mod marker_audit;
mod pager;
mod query;
mod role;
mod scan;
mod scope;
mod token_limits;
mod touch;
mod transactions;
mod values;
mod view;

pub use any_type::AnyType;
pub use cache::value::MemoryValue;
pub use channels::{Channels, Delivery, Subscriber};
pub use collections::Collection;
pub use conditional::{Conditional, finish_proposals_forever, send_block, serve_forwarded_cas};
pub use count::{count_elements, count_keys};
pub use counters::Counter;
pub use entry::{etag, is_etag_of_conditional_write};
pub use expiry::sweep::expire_forever;
pub use feed::{Look, read_feed};
pub use hash_scan::scan_by_hash;
pub use history::restore::{add_history, put_restored};
pub use history::versions::ValueHistory;
pub use idempotency::write::{check_can_repeat, write_once};
pub use key::Key;
pub use keyspace::Keyspace;
pub use large::{Chunking, admit_manifests, collect_chunks_forever, read_chunk, run_upload_op};
pub use marker_audit::audit_markers_forever;
pub use query::{index_statuses, query};
pub use scan::scan;
pub use scope::Scope;
pub use token_limits::{
    check_channel, check_field, check_has_no_families, check_key, within_limits,
};
pub use touch::touch;
pub use transactions::{serve_forwarded_transaction, submit};
pub use values::Values;
pub use view::{Draft, Interpreter, KeyView, NamespaceView};
