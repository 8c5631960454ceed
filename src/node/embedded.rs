//! The backend of a client that lives in its node's own process.

use std::sync::Weak;

use futures_util::future::BoxFuture;

use super::Core;
use crate::Error;
use crate::api::Service;
use crate::client::Backend;
use crate::env::InFlight;
use crate::protocol::{Request, Response};

pub(super) struct Embedded {
    /// Weak, so that a client which outlives the node does not keep its data directory open.
    pub core: Weak<Core>,
    pub in_flight: InFlight,
}

impl Backend for Embedded {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let _under_way = self.in_flight.admit()?;
            let core = self.core.upgrade().ok_or_else(InFlight::refusal)?;
            core.call(request).await
        })
    }
}
