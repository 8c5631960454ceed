//! The clock, randomness and tasks that a node is handed.
//!
//! Node code never asks the operating system for any of these: it asks its [`Env`]. Production
//! backs that with a [`SystemHost`]. The simulator backs it with a seeded [`Host`] on a paused
//! clock, and so can replay a whole cluster exactly.
//!
//! The invariant is that nothing goes around the `Env`. A task that was started by `tokio::spawn`
//! would outlive its node's simulated crash, and a draw from `rand` would make a seed unrepeatable.
//! So a background loop looks like this:
//!
//! ```text
//! env.spawn(async move {
//!     while try_something().await.is_err() {
//!         env.mark(Mark::JoinRetried);
//!         env.sleep_about(RETRY_PAUSE).await;
//!     }
//! });
//! ```
//!
//! | File | Job |
//! |---|---|
//! | `host` | The [`Host`] trait, and [`Env`], a node's handle on one |
//! | `system` | The host of a real process |
//! | `time_source` | Whether the time is the machine's, the cluster's, or not yet known |
//! | `waits` | How work on a thread of its own waits for a future |
//! | `mark` | The rare branches that the simulator counts, and the bugs that it can plant |
//! | `notifier` | Waking background tasks, in a repeatable order |
//! | `in_flight` | Finishing the requests under way before a node stops |

mod host;
mod in_flight;
mod mark;
mod notifier;
mod system;
mod time_source;
mod waits;

pub use host::{Env, Host};
pub use in_flight::InFlight;
pub use mark::{Bug, Mark};
pub use notifier::Notifier;
pub use system::SystemHost;
pub use time_source::TimeSource;
pub use waits::Waits;
