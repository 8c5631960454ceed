//! Takes one HTTP request from its head to its response, whichever transport brought it.

use std::sync::Arc;

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::response::Response;
use bytes::Bytes;
use http::request::Parts;
use http::{Method, Request};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::body::{self, BodyBudget};
use super::call::Call;
use super::error::bad_request;
use super::overload::OverloadThrottle;
use super::route_table::RouteTable;
use super::target::Query;
use super::{auth, conditions, delivery, large, problem, routes};
use crate::api::backlog::Backlog;
use crate::api::{Access, Caller, LONG_VALUE};
use crate::{Code, Error};

/// The whole API as one router, for a transport that brings its own connections. That puts the
/// connection's backlog among the extensions of each request.
pub fn router(access: Access, stopping: CancellationToken) -> Router {
    let server = Server::new(access, stopping);
    Router::new().fallback(move |mut request: Request<Body>| {
        let backlog = request.extensions_mut().remove();
        server.respond(request, backlog)
    })
}

/// The HTTP API of one listener.
pub(super) struct Server {
    access: Access,
    budget: BodyBudget,
    throttle: OverloadThrottle,
    routes: RouteTable,
    stopping: CancellationToken,
    page_turn: Mutex<()>,
}

impl Server {
    pub fn new(access: Access, stopping: CancellationToken) -> Arc<Self> {
        Arc::new(Self {
            access,
            budget: BodyBudget::new(),
            throttle: OverloadThrottle::new(),
            routes: RouteTable::new(routes::all()),
            stopping,
            page_turn: Mutex::default(),
        })
    }

    /// Handles a request, and turns an error into a response too.
    pub async fn respond<B>(
        self: Arc<Self>,
        request: Request<B>,
        backlog: Option<Arc<Backlog>>,
    ) -> Response
    where
        B: HttpBody<Data = Bytes> + Unpin + Send + 'static,
    {
        let (head, mut body) = request.into_parts();
        let response = if body::has_unknown_coding(&head) {
            body::discard(&head, body);
            problem::unknown_coding(&head.method)
        } else {
            match self.dispatch(&head, &mut body).await {
                Ok(response) => response,
                Err(error) => {
                    body::discard(&head, body);
                    Box::pin(self.refuse(&head, error)).await
                }
            }
        };
        delivery::prepare(response, &head.method, backlog.as_ref())
    }

    async fn refuse(&self, head: &Parts, error: Error) -> Response {
        // Do not delay a client that set its own deadline, which may be shorter than the delay.
        if error.code == Code::Overloaded && !Query::has(&head.uri, "timeout") {
            self.throttle.wait_for_turn().await;
        }

        let mut response = problem::response(&error, &head.method);
        if error.code == Code::BadMethod {
            let allow = self.routes.allow_header(head.uri.path());
            response.headers_mut().extend(allow);
        }
        response
    }

    async fn dispatch<B>(&self, head: &Parts, body: &mut B) -> Result<Response, Error>
    where
        B: HttpBody<Data = Bytes> + Unpin,
    {
        // Authentication comes first, so a caller without rights learns nothing from routing
        // errors.
        let found = self.routes.find(&head.method, head.uri.path());
        let is_public = found
            .as_ref()
            .is_ok_and(|(operation, _)| operation.is_public);
        let caller = if is_public {
            Caller::Anonymous
        } else {
            auth::authenticate(&self.access, head)?
        };
        let (operation, target) = found?;

        let query = Query::parse(&head.uri, &operation.parameters)?;
        operation.check_headers(&head.headers)?;

        if head.method == Method::PUT && body.size_hint().lower() >= LONG_VALUE as u64 {
            self.access.service().screen_write()?;
        }
        let mut call = Call {
            access: &self.access,
            stopping: &self.stopping,
            page_turn: &self.page_turn,
            caller,
            head,
            target,
            query,
            body: Bytes::new(),
        };
        if operation.streams_body && large::is_streamed(&call, body::declared_length(head, body)) {
            return Box::pin(large::put(call, &self.budget, body)).await;
        }
        let (body, _permit) = self.budget.receive(head, body).await?;
        if operation.bodies.is_empty() && !body.is_empty() {
            let detail = format!("{} {} takes no body", head.method, operation.path);
            return Err(bad_request(detail));
        }
        call.body = body;
        conditions::check_read(head, (operation.handler)(call).await?)
    }
}
