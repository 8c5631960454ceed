//! The side of a session that answers calls.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{AcquireError, OwnedSemaphorePermit, Semaphore};

use super::frame::{self, Frame, FrameReader, SMALL, Style};
use super::meter::{Meter, WhenFull};
use super::outbox::Outbox;
use super::session::{Session, Side};

/// What a call is taken to cost in memory, beyond its own bytes.
const CALL_OVERHEAD: usize = 2 << 10;

/// What answers the calls of one connection.
pub trait Handler: Send + Sync + 'static {
    type Call: DeserializeOwned;
    type Reply: Serialize + Send + 'static;

    /// How replies are encoded.
    const STYLE: Style;
    /// A longer call closes the connection.
    const MAX_FRAME: usize;
    /// Reading pauses while small calls of this many bytes are under way.
    const SMALL_BUDGET: usize;
    /// The same for large calls.
    const LARGE_BUDGET: usize;

    /// The future is run to its end. An error closes the connection.
    fn call(&self, call: Self::Call) -> Result<BoxFuture<'static, Self::Reply>, String>;

    /// What to do with the call's reply if there is no room for it.
    fn when_full(_: &Self::Call) -> WhenFull {
        WhenFull::Refuse
    }

    /// A short reply that reports the fault. With `None`, an empty frame is sent.
    fn fault(fault: Fault) -> Option<Self::Reply>;
}

/// Why a call cannot get its proper reply.
pub enum Fault {
    /// The call could not be decoded, and was not handled.
    Unreadable(rmp_serde::decode::Error),
    /// The call was handled, but the caller has left too many replies unread.
    NoRoom,
}

/// Answers calls until the connection fails, and returns why it did. A client's replies are counted by a
/// `meter`, and a peer's have fixed bounds.
pub async fn respond<H: Handler>(
    session: Session,
    handler: H,
    meter: Option<Arc<dyn Meter>>,
) -> String {
    let outbox = Arc::new(Outbox::new(meter));
    let responder = Responder {
        handler,
        outbox: outbox.clone(),
        small_budget: Arc::new(Semaphore::new(H::SMALL_BUDGET)),
        large_budget: Arc::new(Semaphore::new(H::LARGE_BUDGET)),
    };
    let reason = session.run(Arc::new(responder)).await;
    outbox.close();
    reason
}

struct Responder<H> {
    handler: H,
    outbox: Arc<Outbox>,
    /// One permit for each byte of the calls under way. Large calls have a budget of their own, so
    /// that they cannot starve the small ones.
    small_budget: Arc<Semaphore>,
    large_budget: Arc<Semaphore>,
}

impl<H: Handler> Responder<H> {
    /// Waits until a call of this length fits in its budget.
    async fn reserve(&self, length: usize) -> Result<OwnedSemaphorePermit, AcquireError> {
        let budget = if length > SMALL {
            &self.large_budget
        } else {
            &self.small_budget
        };
        // Without the cap, a call larger than the budget would wait for ever.
        let cost = (length + CALL_OVERHEAD).min(H::LARGE_BUDGET / 2) as u32;
        budget.clone().acquire_many_owned(cost).await
    }
}

impl<H: Handler> Side for Responder<H> {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    async fn read(self: Arc<Self>, mut stream: FrameReader) -> Result<(), String> {
        while let Some(header) = stream.header(H::MAX_FRAME).await? {
            self.outbox.wait_for_room().await;
            let permit = self.reserve(header.length).await;

            let (when_full, mut work) = match frame::decode(stream.body(header).await?) {
                Ok(call) => (H::when_full(&call), self.handler.call(call)?),
                Err(error) => {
                    report::<H>(&self.outbox, header.id, Fault::Unreadable(error));
                    continue;
                }
            };

            // Many calls are answered from memory, and a task would cost more than they do.
            if let Some(reply) = (&mut work).now_or_never() {
                send::<H>(&self.outbox, header.id, &reply, when_full);
                continue;
            }
            let outbox = self.outbox.clone();
            tokio::spawn(async move {
                send::<H>(&outbox, header.id, &work.await, when_full);
                drop(permit);
            });
        }
        Ok(())
    }
}

fn send<H: Handler>(outbox: &Outbox, id: u64, reply: &H::Reply, when_full: WhenFull) {
    let is_queued =
        Frame::new(reply, H::STYLE).is_ok_and(|frame| outbox.push(frame.with_id(id), when_full));
    if !is_queued {
        report::<H>(outbox, id, Fault::NoRoom);
    }
}

/// Answers with a fault, even if the outbox is full. Otherwise the caller would wait for ever.
fn report<H: Handler>(outbox: &Outbox, id: u64, fault: Fault) {
    let frame = H::fault(fault).and_then(|reply| Frame::new(&reply, H::STYLE).ok());
    let frame = frame.unwrap_or_else(Frame::empty).with_id(id);
    outbox.push(frame, WhenFull::Overflow);
}
