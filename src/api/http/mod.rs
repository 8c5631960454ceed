//! The HTTP API: a thin translation to [`Request`](super::Request).
//!
//! A request passes the [`gate`], is looked up in the one table of [`routes`], and goes to that row's
//! handler as a [`Call`].

mod batch;
mod body;
mod call;
mod capped_reader;
mod cluster;
mod collections;
mod conditions;
mod gate;
mod listener;
mod namespaces;
mod openapi;
mod operation;
mod operator;
mod parameters;
mod problem;
mod refusals;
mod routes;
mod sequences;
mod target;
mod values;
pub mod wire;

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use http::{Method, Request};
use tokio_util::sync::CancellationToken;

pub use listener::{PROTOCOLS, serve};

use self::body::Budget;
use self::call::Call;
use self::operation::Table;
use self::refusals::Refusals;
use self::target::Query;
use super::{Access, Caller, LARGE_VALUE};
use crate::{Code, Error};

/// The whole API as one router, for a transport that brings its own connections.
pub fn router(access: Access, stopping: CancellationToken) -> Router {
    let api = Api::new(access, stopping);
    Router::new().fallback(move |request: Request<Body>| api.answer(request))
}

/// The API of one listener.
struct Api {
    access: Access,
    budget: Budget,
    refusals: Refusals,
    table: Table,
    stopping: CancellationToken,
}

impl Api {
    fn new(access: Access, stopping: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            access,
            budget: Budget::new(),
            refusals: Refusals::new(),
            table: Table::new(routes::all()),
            stopping,
        })
    }

    async fn answer<B>(self: Arc<Self>, request: Request<B>) -> Response
    where
        B: HttpBody<Data = Bytes> + Unpin + Send + 'static,
    {
        let (head, mut body) = request.into_parts();
        let error = match self.dispatch(&head, &mut body).await {
            Ok(response) => return response,
            Err(error) => error,
        };
        body::discard(&head, body);
        // A deadline that the client has chosen may be shorter than the wait.
        if error.code == Code::Overloaded && !Query::names(&head.uri, "timeout") {
            Box::pin(self.refusals.await_turn()).await;
        }
        let mut response = problem::response(&error, &head.method);
        if error.code == Code::BadMethod {
            response
                .headers_mut()
                .extend(self.table.allow_header(head.uri.path()));
        }
        response
    }

    async fn dispatch<B>(
        &self,
        head: &http::request::Parts,
        body: &mut B,
    ) -> Result<Response, Error>
    where
        B: HttpBody<Data = Bytes> + Unpin,
    {
        let found = self.table.find(&head.method, head.uri.path());
        let is_public = found
            .as_ref()
            .is_ok_and(|(operation, _)| operation.is_public);
        let caller = if is_public {
            Caller::Anonymous
        } else {
            gate::admit(&self.access, head)?
        };
        let (operation, target) = found?;
        let query = Query::of(&head.uri, &operation.parameters)?;
        operation.check_headers(&head.headers)?;
        if head.method == Method::PUT && body.size_hint().lower() >= LARGE_VALUE as u64 {
            self.access.service.screen_write()?;
        }
        let (body, _room) = self.budget.receive(head, body).await?;
        if operation.body.is_none() && !body.is_empty() {
            return Err(bad_request(format!(
                "{} {} takes no body",
                head.method, operation.path
            )));
        }
        (operation.handler)(Call {
            api: self,
            caller,
            head,
            target,
            query,
            body,
        })
        .await
    }
}

fn bad_request(detail: impl Into<String>) -> Error {
    Error::new(Code::BadRequest, detail)
}
