//! The side of a session that makes calls. For each call that fails, it knows whether it was sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::NetError;
use super::frame::{self, Frame, FrameReader};
use super::meter::WhenFull;
use super::outbox::Outbox;
use super::session::{self, Session, Side};

const MAX_OPEN_CALLS: usize = 1 << 16;

/// Calls to one address over one connection, with replies of type `R`. They can be queued while the
/// connection is still being dialed.
pub struct Caller<R> {
    address: Arc<str>,
    outbox: Outbox,
    calls: Mutex<Calls<R>>,
    closed: CancellationToken,
}

struct Calls<R> {
    /// The calls that have no reply yet, by id.
    open: BTreeMap<u64, oneshot::Sender<Result<R, NetError>>>,
    last_id: u64,
    /// The error for new calls, once this caller is retired or closed.
    refusal: Option<NetError>,
}

impl<R: DeserializeOwned + Send + 'static> Caller<R> {
    pub fn new(address: Arc<str>) -> Arc<Self> {
        let calls = Mutex::new(Calls {
            open: BTreeMap::new(),
            last_id: 0,
            refusal: None,
        });
        Arc::new(Self {
            address,
            outbox: Outbox::new(None),
            calls,
            closed: CancellationToken::new(),
        })
    }

    /// Queues the call at once. An error from this function itself means that it was not sent.
    pub fn call(
        &self,
        frame: Frame,
    ) -> Result<impl Future<Output = Result<R, NetError>> + use<R>, NetError> {
        let (sender, receiver) = oneshot::channel();
        let mut calls = self.calls.lock();
        if let Some(refusal) = &calls.refusal {
            return Err(refusal.clone());
        }

        calls.last_id += 1;
        let id = calls.last_id;
        let is_queued = calls.open.len() < MAX_OPEN_CALLS
            && self.outbox.push(frame.with_id(id), WhenFull::Refuse);
        if !is_queued {
            return Err(NetError::NotSent(format!(
                "too much is waiting to be sent to {}",
                self.address
            )));
        }
        calls.open.insert(id, sender);
        Ok(receiver.map(|reply| {
            reply.unwrap_or_else(|_| Err(NetError::Lost("the runtime has stopped".into())))
        }))
    }

    /// Carries calls until the connection fails or this caller is closed.
    pub async fn run(self: &Arc<Self>, session: Session) {
        let connection = session.connection().clone();
        match self.while_open(session.run(self.clone())).await {
            Some(reason) => {
                self.close(NetError::NotSent(format!(
                    "the connection to {} ended: {reason}",
                    self.address
                )));
            }
            None => session::close(&connection, "no longer needed"),
        }
    }

    /// Fails all open calls: those that were not sent with `error`, and the others as lost.
    pub fn close(&self, error: NetError) {
        let mut calls = self.calls.lock();
        let mut open = std::mem::take(&mut calls.open);
        let unsent_ids = self.outbox.close();
        calls.refusal.get_or_insert_with(|| error.clone());
        drop(calls);
        self.closed.cancel();

        for call in unsent_ids.iter().filter_map(|id| open.remove(id)) {
            let _ = call.send(Err(error.clone()));
        }
        for call in open.into_values() {
            let _ = call.send(Err(NetError::Lost(error.to_string())));
        }
    }

    /// Takes no more calls, and closes once the open ones are answered.
    pub fn retire(&self) {
        let mut calls = self.calls.lock();
        let refusal = || {
            NetError::NotSent(format!(
                "the connection to {} is being replaced",
                self.address
            ))
        };
        calls.refusal.get_or_insert_with(refusal);
        if calls.open.is_empty() {
            self.closed.cancel();
        }
    }

    pub fn takes_calls(&self) -> bool {
        self.calls.lock().refusal.is_none()
    }

    /// Runs `work` unless the caller is closed first.
    pub async fn while_open<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.closed.run_until_cancelled(work).await
    }

    /// Hands a reply to the call with this id, unless nobody waits for it any more.
    fn deliver(&self, id: u64, body: &[u8]) {
        let mut calls = self.calls.lock();
        let call = calls.open.remove(&id);
        if calls.refusal.is_some() && calls.open.is_empty() {
            self.closed.cancel();
        }
        drop(calls);
        let Some(call) = call.filter(|call| !call.is_closed()) else {
            return;
        };

        let address = &self.address;
        let reply = frame::decode(body).map_err(|error| {
            NetError::Lost(if body.is_empty() {
                format!("{address} could not read the call, or had no room for the reply")
            } else {
                format!("the reply from {address} cannot be read: {error}")
            })
        });
        let _ = call.send(reply);
    }
}

impl<R: DeserializeOwned + Send + 'static> Side for Caller<R> {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    async fn read(self: Arc<Self>, mut stream: FrameReader) -> Result<(), String> {
        while let Some(header) = stream.header(usize::MAX).await? {
            self.deliver(header.id, stream.body(header).await?);
        }
        Ok(())
    }
}
