//! The unit of placement and of repair.

use serde::{Deserialize, Serialize};

use crate::protocol::{NamespaceId, Partition};

/// One partition of one namespace. All its keys have the same replicas.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Shard {
    pub namespace: NamespaceId,
    pub partition: Partition,
}
