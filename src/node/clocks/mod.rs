//! The agreed time, which no single wrong clock can move.
//!
//! A node whose clock is a year ahead would take every key for expired, and one that is behind
//! would write keys that are born so. Its dots and ballots would be a year off too. So in a cluster
//! of three or more, a node does not go by its own clock. It reads the clocks of a few peers, takes
//! the median of these and its own, and advances that by its monotonic clock. `Env::wall` gives the
//! result. A clock that jumps between two measurements therefore changes nothing.
//!
//! For example, A's clock says 12:00 of next year, and those of B and C say 12:00. All three take
//! 12:00, and the status names A. C goes down, and A restarts. It finds two clocks that differ, and
//! cannot tell which is right. But B still has its agreed time, and A takes that.
//!
//! Had B restarted too, neither would know the time until C is back. Such a node frees nothing, and
//! refuses the requests that depend on the time. It serves all others.
//!
//! # Invariants
//!
//! - While at most one clock is wrong, a measurement never moves an agreed time away from the truth.
//! - A node that has an agreed time keeps it while it is cut off.
//! - A measurement takes the same few calls in a cluster of any size.
//!
//! One or two clocks have no majority, so the nodes of such a cluster each go by their own.
//!
//! | File | Job |
//! |---|---|
//! | `reading` | Reading a peer's clocks, with the doubt that the round trip leaves |
//! | `median` | The arithmetic that turns readings into a time |
//! | `timekeeper` | When to measure, and whom to ask |
//! | `warnings` | What the status says about clocks |

mod median;
mod reading;
mod timekeeper;
mod warnings;

pub(super) use timekeeper::Timekeeper;
pub(super) use warnings::clock_warnings;
