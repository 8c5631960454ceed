//! Everything that one node can say to another.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Call(pub Bytes);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reply(pub Bytes);
