//! The change feed of a namespace: the latest state of every key that has changed, at least once.
//!
//! Each node logs the keys whose records change there. A cursor holds a place in every member's log. To read a page is
//! to read on in all of them, and then to read those keys by quorum.
//!
//! For example, a put reaches A, and a follower finds it in A's log. Its read is answered by B and C, and so reports
//! the old value. Then the put reaches B, which logs it too, and now every majority has it. So the last report of a
//! key is right, as long as the follower misses the logs of only a minority of its replicas.
//!
//! # Invariants
//!
//! - A cursor passes a row only if its key was read after the row was.
//! - A place is handed out only once its row is on disk, and an item only once what it shows is.
//! - A follower that may have missed a change gets an error, and never a page.
//!
//! | File | Job |
//! |---|---|
//! | `position` | What a cursor holds, and when it has lost track |
//! | `page` | Reading the logs, and moving the cursor on |
//! | `items` | Reading the keys |

mod items;
mod page;
mod position;

pub use page::{Look, read_feed};
