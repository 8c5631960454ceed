//! How a backup is to be restored.

use crate::NamespaceSettings;
use crate::cli::transfer::target::{Clock, IfPresent};

pub struct Rules {
    pub if_present: IfPresent,
    pub with_tokens: bool,
    /// The operator's settings, which count in place of the backup's.
    pub given: NamespaceSettings,
    pub clock: Clock,
}
