//! The headers and JSON bodies of the HTTP API, shared by the server and the command line.
//!
//! The names and doc comments of the JSON types also make up the OpenAPI description.

mod encoding;
mod headers;
mod queries;
mod requests;
mod responses;
mod sequences;
mod transactions;

pub use encoding::*;
pub use headers::*;
pub use queries::*;
pub use requests::*;
pub use responses::*;
pub use sequences::*;
pub use transactions::*;
