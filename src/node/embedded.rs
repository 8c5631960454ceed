//! The way into a node from its own process.

use std::sync::Weak;

use futures_util::future::BoxFuture;

use super::Core;
use crate::Error;
use crate::api::{InFlight, Service};
use crate::protocol::{Request, Response};

pub(super) struct Embedded {
    /// Weak, so that a client which outlives the node does not keep its data directory open.
    pub core: Weak<Core>,
    pub in_flight: InFlight,
}

impl Service for Embedded {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let _under_way = self.in_flight.admit()?;
            self.core
                .upgrade()
                .ok_or_else(InFlight::refusal)?
                .call(request)
                .await
        })
    }
}
