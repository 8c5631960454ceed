//! Calls and replies over QUIC, for peers and native clients alike.
//!
//! A connection has a *caller*, which dialed it, and a *responder*. The caller opens one long-lived
//! stream, and each side first sends a *greeting* on it: a client's login, or a peer's identity.
//! After that the caller sends calls, each a *frame* with an id, and the responder answers them in
//! any order, with the same ids.
//!
//! Small frames share the long-lived stream, so that many fit in one packet and one system call. A
//! large frame gets a stream of its own. For example, a ping that is sent after a put of 16 MiB
//! overtakes it, where on one stream it would wait and make the node look dead.
//!
//! The layers above rely on two invariants:
//!
//! - A failed call is [`NetError::NotSent`] only if none of its bytes was handed to QUIC, so it is safe
//!   to resend. Any other is [`NetError::Lost`], even where the other side cannot have seen it.
//! - Every queue is bounded. A caller refuses calls when its queue is full, and a responder stops
//!   reading while too much work is under way.
//!
//! | File | Job |
//! |---|---|
//! | `frame` | The bytes of a frame, and cutting a stream into frames |
//! | `outbox`, `meter` | The queue of frames that wait to be written, and its bound for a client |
//! | `session` | Drives the streams of one connection |
//! | `caller`, `responder` | The two sides of a connection |
//! | `dial`, `error` | From `host:port` to a connection, and why a call failed |
//! | `endpoint`, `tls` | The UDP socket, and the settings of QUIC and TLS |
//! | `secret`, `node_endpoint` | The cluster secret, and the endpoint of a node, which proves that it holds it |

mod caller;
pub mod dial;
pub mod endpoint;
mod error;
pub mod frame;
mod meter;
#[cfg(feature = "server")]
pub mod node_endpoint;
mod outbox;
#[cfg(feature = "server")]
pub mod responder;
#[cfg(feature = "server")]
pub mod secret;
pub mod session;
pub mod tls;

pub use caller::Caller;
pub use error::NetError;
pub use frame::{Frame, Style};
#[cfg(feature = "server")]
pub use meter::{Meter, PIECE, WhenFull};
#[cfg(feature = "server")]
pub use responder::{Fault, Handler, respond};
#[cfg(feature = "server")]
pub use secret::{Secret, Secrets};
pub use session::{Session, close};
pub use tls::SERVER_NAME;
