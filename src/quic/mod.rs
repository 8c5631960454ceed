//! Calls and replies over QUIC, for peers and native clients alike.

mod caller;
pub mod dial;
pub mod endpoint;
mod error;
pub mod frame;
mod outbox;
pub mod responder;
pub mod secret;
pub mod session;

pub use caller::Caller;
pub use error::NetError;
pub use frame::{Frame, Style};
pub use responder::{Fault, Handler, respond};
pub use secret::{SERVER_NAME, Secret};
pub use session::{Session, close};
