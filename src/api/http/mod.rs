//! The HTTP API: a thin translation to [`Request`](super::Request).
//!
//! Every request passes the [`gate`]. Those for keys are nearly all of the traffic, and go straight
//! to [`values`]; the rest go through an axum router.

mod body;
mod cluster;
mod gate;
mod listener;
mod problem;
mod target;
mod values;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use http::Request;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub use listener::{bind, serve};

use self::body::Budget;
use super::{Access, Service};
use crate::{Code, Error};

/// The whole API as one router, for a transport that brings its own connections.
pub fn router(service: Arc<dyn Service>, access: Access, stopping: CancellationToken) -> Router {
    let api = Api::new(service, access, stopping);
    Router::new().fallback(move |request: Request<Body>| api.answer(request))
}

/// The API of one listener.
struct Api {
    service: Arc<dyn Service>,
    access: Access,
    budget: Budget,
    routes: Router,
}

impl Api {
    fn new(service: Arc<dyn Service>, access: Access, stopping: CancellationToken) -> Arc<Self> {
        let routes = cluster::routes(service.clone(), stopping);
        Arc::new(Self { service, access, budget: Budget::new(), routes })
    }

    async fn answer<B>(self: Arc<Self>, request: Request<B>) -> Response
    where
        B: HttpBody<Data = Bytes> + Unpin + Send + 'static,
    {
        let (head, mut body) = request.into_parts();
        let result = match (gate::admit(&self.access, &head), head.uri.path().strip_prefix("/v1/kv/")) {
            (Err(error), _) => Err(error),
            (Ok(()), Some(path)) => values::answer(&self, &head, path, &mut body).await,
            // Boxed, so that the future of a request for a key stays small.
            (Ok(()), None) => Box::pin(self.route(&head, &mut body)).await,
        };
        result.unwrap_or_else(|error| {
            body::discard(&head, body);
            problem::response(&error, &head.method)
        })
    }

    async fn route<B>(&self, head: &http::request::Parts, body: &mut B) -> Result<Response, Error>
    where
        B: HttpBody<Data = Bytes> + Unpin,
    {
        let (sent, _room) = self.budget.receive(head, body).await?;
        let Ok(response) =
            self.routes.clone().oneshot(Request::from_parts(head.clone(), Body::from(sent))).await;
        Ok(response)
    }
}

fn bad_request(detail: impl Into<String>) -> Error {
    Error::new(Code::BadRequest, detail)
}

fn mismatched() -> Error {
    Error::new(Code::Internal, "the node answered with the wrong kind of response").maybe_applied()
}
