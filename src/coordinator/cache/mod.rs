//! Reads and writes in a memory namespace, whose replicas may forget anything at any time.
//!
//! A read hits if R replicas hold the same write. After an acknowledged write, W replicas will never hold an
//! older one, so that is the latest.
//!
//! A write is a *round* of Paxos on the whole item: a majority promise, the proposer works out the new item from
//! its *base*, and a majority accept that. Ordinary Paxos takes for its base the write with the highest ballot,
//! since one of any majority remembers the last that was chosen. Here that one may have evicted it, or restarted.
//! So each write keeps the serials of the promises that it was made from, and a replica *vouches* for a write if it
//! holds it, or gave it a serial and has stored nothing under a later one. The base is a write for which a majority
//! vouch.
//!
//! ```text
//!          A          B             C
//! x = 1    serial 4   serial 9      serial 2    all three store it
//! x = 2    serial 5   serial 10     cut off     A and B store it, and it keeps C's serial 2
//! B dies   holds 2                  holds 1     both vouch for 2
//! or: B dies, and A restarts                    only C vouches for 1, so the item is lost, and 1 is not served
//! ```
//!
//! No clock and no ballot decides what is older. Ballots only keep two rounds from both succeeding.
//!
//! At level 1, and with W below a majority, a plain write takes serials and no promises.
//!
//! | File | Job |
//! |---|---|
//! | `key` | Reads of one key, and the writes that are no rounds |
//! | `round` | The two phases of a round |
//! | `base` | What the promises say that the key holds, and what became of an interrupted round |
//! | `listing` | Listing the keys |

mod base;
mod key;
mod listing;
mod round;

pub use base::{Attempt, Base, Fate};
pub use key::{Cached, InMemory};
pub use listing::CachedKeys;
pub use round::{CacheQuorums, Promised};
