//! Sends the simulator's requests to real nodes, over each of the three protocols.

pub mod http;
mod message;
mod quic;
pub mod resp;

use ringkv::{Client, Error};
use ringkv_sim::judge::{Completion, Invocation, Outcome};
use tokio::runtime::Handle;

pub use message::{ValueRequest, failure, written};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Http,
    Quic,
    Resp,
}

/// A protocol and the node to use it on. Over QUIC, the client picks the node.
pub struct Route<'a> {
    pub protocol: Protocol,
    pub id: usize,
    pub client: &'a Client,
    pub runtime: &'a Handle,
}

impl Route<'_> {
    /// Sends a request on a plain value. Returns `None` if the protocol cannot express it.
    pub fn send(&self, request: &ValueRequest) -> Option<Result<Outcome, Error>> {
        match self.protocol {
            Protocol::Http => Some(http::send(self.id, request)),
            Protocol::Quic => Some(self.runtime.block_on(quic::send(self.client, request))),
            Protocol::Resp => resp::send(self.id, request),
        }
    }

    /// Sends a request on another type. Returns `None` if the protocol cannot express it.
    pub fn send_typed(
        &self,
        key: &str,
        invocation: &Invocation,
    ) -> Option<Result<Completion, Error>> {
        match self.protocol {
            Protocol::Http => http::send_typed(self.id, key, invocation),
            Protocol::Quic => Some(self.runtime.block_on(quic::send_typed(
                self.client,
                key,
                invocation,
            ))),
            Protocol::Resp => resp::send_typed(self.id, key, invocation),
        }
    }
}
