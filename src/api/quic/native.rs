//! The native API: a login, and then the typed requests themselves, as frames.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use quinn::Connection;

use super::PATIENCE;
use crate::api::{Access, Caller, InFlight};
use crate::protocol::native::{Login, MAX_REQUEST, Welcome, malformed};
use crate::protocol::{Outcome, Request};
use crate::quic::{Fault, Frame, Handler, Session, Style, close, frame, respond};
use crate::{Code, Error};

pub async fn serve(connection: Connection, access: Access, in_flight: InFlight) {
    match tokio::time::timeout(PATIENCE, log_in(&connection, &access)).await {
        Ok(Ok((session, caller))) => {
            let reason = respond(
                session,
                Native {
                    access: Arc::new(access),
                    caller,
                    in_flight,
                },
            )
            .await;
            tracing::trace!(?reason, "a client's connection ended");
        }
        Ok(Err(reason)) => close(&connection, &reason),
        Err(_) => close(&connection, "no login was accepted in time"),
    }
}

async fn log_in(connection: &Connection, access: &Access) -> Result<(Session, Caller), String> {
    let mut session = Session::accept(connection.clone()).await?;
    let frame::RawFrame { id, body } = session.read_greeting().await?;
    // The decoder's message could quote the token.
    let no_login = |_| {
        Error::new(
            Code::BadRequest,
            r#"the first frame must be a login: {"token": text or nil}"#,
        )
    };
    let verdict = frame::decode(body)
        .map_err(no_login)
        .and_then(|Login { token }| {
            let caller = access.identify(token.as_deref());
            access.admit(caller).map(|_| caller)
        });
    let welcome = verdict.clone().map(|_| Welcome {
        version: env!("CARGO_PKG_VERSION").into(),
    });
    session
        .greet(Frame::new(&Outcome::from(welcome), Style::Named)?.with_id(id))
        .await?;
    match verdict {
        Ok(caller) => Ok((session, caller)),
        // Closing now could overtake the answer.
        Err(_) => Err(connection.closed().await.to_string()),
    }
}

struct Native {
    access: Arc<Access>,
    caller: Caller,
    in_flight: InFlight,
}

impl Handler for Native {
    type Call = Request;
    type Reply = Outcome;

    const STYLE: Style = Style::Named;
    const MAX_FRAME: usize = MAX_REQUEST;
    const SMALL_BUDGET: usize = 8 << 20;
    const LARGE_BUDGET: usize = 64 << 20;

    fn call(&self, request: Request) -> Result<BoxFuture<'static, Outcome>, String> {
        let (access, caller, admitted) = (self.access.clone(), self.caller, self.in_flight.admit());
        Ok(Box::pin(async move {
            match admitted {
                Ok(_under_way) => access.call(caller, request).await.into(),
                Err(refusal) => Outcome::Error(refusal),
            }
        }))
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
