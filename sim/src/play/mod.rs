//! Plays a script against a cluster, as its operator and as its clients.
//!
//! The [`Player`] takes the lines one by one. It reaches the nodes only as a user could, by
//! requests, and reads their disks only to check them. Every request on a key goes through
//! [`Clients`], which records its start and its end in the history, so that the checkers miss none.
//!
//! For `put k v via n1`, `requests` builds the request, `clients` runs it as a task of n1's process
//! and records it, and `outcome` compares the answer with the line's `->` part.
//!
//! | File | Job |
//! |---|---|
//! | `player` | The state of a script that is being played, and the lookup of nodes by name |
//! | `steps` | The course of a run, and the dispatch of each line |
//! | `faults`, `ring`, `requests`, `redis_step`, `expect` | The lines of each kind |
//! | `losses` | Which keys a destroyed or restored disk loses |
//! | `rescue`, `holdings`, `torn_trees` | The way back from any loss, the values that must outlive it, and what may not |
//! | `liveness` | The checks of what must happen in the end, such as convergence |
//! | `outcome`, `baseline`, `poller` | Matching answers, counting from `measure`, and waiting with a deadline |
//! | `clients`, `groups` | Sending and recording requests on one value, and on several |
//! | `resending` | Sending a write again, with a ticket or an idempotency key |
//! | `feature_requests`, `feature_clients` | Sending and drawing the requests of `features` |
//! | `collections`, `collection_audit` | The same for maps, sets and counters, and their checks at rest |
//! | `uploads` | Sending and drawing the requests on large values |
//! | `backups` | Backups and restores, and their check at rest |
//! | `feed_audit` | The check of a follower's copy at rest |
//! | `random_client`, `redis_clients`, `bank_clients`, `waiting_clients`, `feed_clients`, `query_clients`, `pool` | The background clients, which draw their requests |

mod backups;
mod bank_clients;
mod baseline;
mod clients;
mod collection_audit;
mod collections;
mod expect;
mod faults;
mod feature_clients;
mod feature_requests;
mod feed_audit;
mod feed_clients;
mod groups;
mod holdings;
mod key_counts;
mod liveness;
mod losses;
mod outcome;
mod player;
mod poller;
mod pool;
mod query_clients;
mod random_client;
mod redis_clients;
mod redis_step;
mod replicas;
mod requests;
mod rescue;
mod resending;
mod ring;
mod steps;
mod torn_trees;
mod uploads;
mod waiting_clients;

pub use clients::Clients;
pub use player::Player;
