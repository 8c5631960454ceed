//! One whole node: the layers above, wired together.

mod changes;
mod core;
mod credentials;
mod dispatch;
mod embedded;
mod entry;
mod error;
mod insight;
mod inspect;
mod keys;
mod locate;
mod metrics;
mod namespaces;
mod overload;
mod profile;
mod requests;
mod server;
mod settings;
mod status;
mod tokens;
mod traffic;
mod values;
mod window;

pub use self::core::{Core, Exit};
pub use credentials::SECRET_FILE;
pub use error::NodeError;
pub use inspect::{StoredConfig, StoredRecord, inspect, inspect_config};
pub use profile::{Formation, Profile, Tuning};
pub use server::Node;
pub use settings::Settings;
pub use values::{DEFAULT_ADDRESS, LogFormat, LogLevel, Values};
