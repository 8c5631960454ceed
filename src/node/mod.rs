//! A complete node: the earlier modules, wired together.
//!
//! A node has two parts. [`Core`] is everything that the simulator runs, so it touches the network,
//! the disk, the clock and randomness only through what it is handed. [`Node`] runs a `Core` in a
//! real process, with a data directory, sockets and listeners.
//!
//! Work reaches a `Core` in two ways. For example, a client puts a key through node A:
//!
//! 1. A's `Router` hands the request to `DataService`, which refuses it if A is overloaded, and
//!    otherwise has `types` and the coordinator carry it out.
//! 2. The coordinator sends the record to the key's other replicas. On each, `PeerService` checks
//!    the caller's config version and hands the record to the local replica.
//!
//! | Job | Files |
//! |---|---|
//! | Wiring | `core`, `server`, `embedded`, `blocking` |
//! | Settings | `settings`, `raw_settings`, `startup`, `error` |
//! | The cluster secret | `credentials`, `rotation_state`, `keyring` |
//! | Entering a cluster | `join` |
//! | Agreeing on the time | `clocks` |
//! | Answering peers | `peer_service` |
//! | Answering clients | `router`, and for data `requests`, `repeats`, `waits`, `feed`, `keys`, `flush`, `locate` |
//! | Admission control | `admission`, `pacing`, `long_writes` |
//! | Operators' changes | `admin`, `membership`, `recovery`, `stop_check` |
//! | Reports | `status`, `region_status`, `readiness`, `topology`, `metrics`, `insight`, `traffic`, `hot_keys` |
//! | Reading a disk, for the simulator | `inspect` |

mod admin;
mod admission;
mod blocking;
mod clocks;
mod core;
mod credentials;
mod embedded;
mod error;
mod feed;
mod flush;
mod hot_keys;
mod insight;
mod inspect;
mod join;
mod keyring;
mod keys;
mod locate;
mod long_writes;
mod membership;
mod metrics;
mod pacing;
mod peer_service;
mod raw_settings;
mod readiness;
mod recovery;
mod region_status;
mod repeats;
mod requests;
mod rotation_state;
mod router;
mod server;
mod settings;
mod startup;
mod status;
mod stop_check;
mod topology;
mod traffic;
mod waits;

pub use self::core::{Core, Exit};
pub use credentials::SECRET_FILE;
pub use error::NodeError;
pub use inspect::{
    IndexFaults, StoredConfig, StoredRecord, inspect, inspect_config, inspect_identity,
    inspect_indexes, inspect_is_replica,
};
pub use raw_settings::{DEFAULT_ADDRESS, LogFormat, LogLevel, RawSettings};
pub use server::Node;
pub use settings::Settings;
pub use startup::{Formation, MemberSettings, Tuning};
