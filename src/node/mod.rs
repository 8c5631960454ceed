//! One whole node: the layers above, wired together.

mod core;
mod credentials;
mod embedded;
mod error;
mod inspect;
mod server;
mod settings;

pub use self::core::{Core, Exit, Formation, Profile, Tuning};
pub use credentials::SECRET_FILE;
pub use error::NodeError;
pub use inspect::{StoredDocument, StoredRecord, inspect, inspect_document};
pub use server::Node;
pub use settings::{DEFAULT_ADDRESS, LogLevel, Settings, Values};
