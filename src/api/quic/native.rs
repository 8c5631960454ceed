//! The native API: a login, and then the typed requests themselves, as frames.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use quinn::Connection;

use crate::api::access::check_is_public;
use crate::api::backlog::Backlog;
use crate::api::{Access, Caller};
use crate::env::InFlight;
use crate::protocol::native::{Login, MAX_REQUEST, Welcome, malformed};
use crate::protocol::{Outcome, Request};
use crate::quic::{Fault, Frame, Handler, Session, Style, WhenFull, close, frame, respond};
use crate::{Code, Error};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn serve(
    connection: Connection,
    access: Access,
    in_flight: InFlight,
    backlog: Arc<Backlog>,
) {
    match tokio::time::timeout(LOGIN_TIMEOUT, log_in(&connection, &access)).await {
        Ok(Ok((session, caller))) => {
            let handler = NativeHandler {
                access: Arc::new(access),
                caller,
                in_flight,
            };
            let reason = respond(session, handler, Some(backlog)).await;
            tracing::trace!(?reason, "a client's connection ended");
        }
        Ok(Err(reason)) => close(&connection, &reason),
        Err(_) => close(&connection, "no login was accepted in time"),
    }
}

async fn log_in(connection: &Connection, access: &Access) -> Result<(Session, Caller), String> {
    let mut session = Session::accept(connection.clone()).await?;
    let frame::RawFrame { id, body } = session.read_greeting().await?;
    // Do not pass the decoder's own message on: it could quote the token.
    let not_a_login = |_| {
        Error::new(
            Code::BadRequest,
            r#"the first frame must be a login: {"token": text or nil}"#,
        )
    };
    let admitted = frame::decode(body)
        .map_err(not_a_login)
        .and_then(|Login { token }| {
            let caller = access.identify(token.as_deref());
            access.admit(caller).map(|_| caller)
        });
    let welcome = admitted.clone().map(|_| Welcome {
        version: env!("CARGO_PKG_VERSION").into(),
    });
    session
        .greet(Frame::new(&Outcome::from(welcome), Style::Named)?.with_id(id))
        .await?;
    match admitted {
        Ok(caller) => Ok((session, caller)),
        // Let the client close the connection. If we did, the refusal might never reach it.
        Err(_) => Err(connection.closed().await.to_string()),
    }
}

struct NativeHandler {
    access: Arc<Access>,
    caller: Caller,
    in_flight: InFlight,
}

impl Handler for NativeHandler {
    type Call = Request;
    type Reply = Outcome;

    const STYLE: Style = Style::Named;
    const MAX_FRAME: usize = MAX_REQUEST;
    const SMALL_BUDGET: usize = 8 << 20;
    const LARGE_BUDGET: usize = 64 << 20;

    fn call(&self, request: Request) -> Result<BoxFuture<'static, Outcome>, String> {
        let access = self.access.clone();
        let caller = self.caller;
        let admitted = check_is_public(&request).and_then(|()| self.in_flight.admit());
        Ok(Box::pin(async move {
            match admitted {
                Ok(_under_way) => access.call(caller, request).await.into(),
                Err(refusal) => Outcome::Error(refusal),
            }
        }))
    }

    fn when_full(request: &Request) -> WhenFull {
        if request.is_write() {
            WhenFull::Overdraw
        } else {
            WhenFull::Refuse
        }
    }

    fn fault(fault: Fault) -> Option<Outcome> {
        Some(Outcome::Error(match fault {
            Fault::Unreadable(cause) => malformed(&cause),
            Fault::NoRoom => Error::new(
                Code::Overloaded,
                "too many replies are unread on this connection",
            )
            .maybe_applied(),
        }))
    }
}
