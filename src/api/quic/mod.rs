//! The client APIs on a node's QUIC port. A connection chooses one by its ALPN name.
//!
//! | File | Job |
//! |---|---|
//! | `native` | The native API: a login, and then typed requests as frames |
//! | `http3` | HTTP/3, served by the same router as HTTP over TCP |
//! | `h3_guard` | Checks of HTTP/3 framing that the `h3` crate lacks |

#[cfg(test)]
mod client_tests;
mod h3_guard;
mod http3;
mod native;

use std::sync::Arc;

use axum::Router;
use futures_util::FutureExt;

use super::{Access, Backlogs};
use crate::env::InFlight;
use crate::quic::close;
use crate::quic::endpoint::HTTP3_ALPN;
use crate::transport::quic::QuicNetwork;

/// Serves clients until the network is closed. `router` is the HTTP API.
pub fn serve(
    network: &QuicNetwork,
    access: Access,
    router: Router,
    in_flight: InFlight,
    backlogs: Arc<Backlogs>,
) {
    network.serve_clients(Arc::new(move |alpn, connection| {
        let backlog = backlogs.open(connection.remote_address());
        let in_flight = in_flight.clone();
        let serving = match alpn {
            HTTP3_ALPN => http3::serve(
                connection.clone(),
                router.clone(),
                in_flight,
                backlog.clone(),
            )
            .boxed(),
            _ => native::serve(
                connection.clone(),
                access.clone(),
                in_flight,
                backlog.clone(),
            )
            .boxed(),
        };
        Box::pin(async move {
            if backlog.while_open(serving).await.is_none() {
                close(&connection, "too many replies are unread");
            }
        })
    }));
}
