//! The three protocols, each as a way to have the simulator's requests carried out.

pub mod http;
mod quic;
mod resp;

use ringkv::{Applied, Client, Code, Context, Error};
use ringkv_sim::judge::{Kind, Outcome, Task, Told};
use serde_json::json;
use tokio::runtime::Handle;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protocol {
    Http,
    Quic,
    Resp,
}

/// The way to one node, or for QUIC to whichever the client picks.
pub struct Door<'a> {
    pub protocol: Protocol,
    pub place: usize,
    pub client: &'a Client,
    pub runtime: &'a Handle,
}

/// A request on a plain value.
pub struct Order<'a> {
    pub kind: Kind,
    pub key: &'a str,
    pub value: &'a [u8],
    pub context: Option<Context>,
}

impl Door<'_> {
    /// `None` if the protocol cannot say it.
    pub fn send(&self, order: &Order) -> Option<Result<Outcome, Error>> {
        match self.protocol {
            Protocol::Http => Some(http::send(self.place, order)),
            Protocol::Quic => Some(self.runtime.block_on(quic::send(self.client, order))),
            Protocol::Resp => resp::send(self.place, order),
        }
    }

    pub fn perform(&self, key: &str, task: &Task) -> Option<Result<Told, Error>> {
        match self.protocol {
            Protocol::Http => http::perform(self.place, key, task),
            Protocol::Quic => Some(self.runtime.block_on(quic::perform(self.client, key, task))),
            Protocol::Resp => resp::perform(self.place, key, task),
        }
    }
}

pub fn written(context: impl Into<Context>) -> Outcome {
    // The checker of copies needs to see the disks, which only the simulator can.
    Outcome::Written {
        copies: usize::MAX,
        context: context.into(),
        sloppy: false,
    }
}

fn told(numbers: Vec<i64>) -> Told {
    Told {
        met: !numbers.is_empty(),
        numbers,
        ..Told::default()
    }
}

fn done() -> Told {
    Told {
        met: true,
        ..Told::default()
    }
}

fn failure(detail: impl ToString, is_in_doubt: bool) -> Error {
    let applied = if is_in_doubt {
        Applied::Unknown
    } else {
        Applied::No
    };
    serde_json::from_value(
        json!({"code": Code::Unavailable, "detail": detail.to_string(), "applied": applied}),
    )
    .unwrap()
}
