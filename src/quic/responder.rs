//! The end of a session that answers calls.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::Semaphore;

use super::frame::{self, Frame, FrameReader, SMALL, Style};
use super::outbox::Outbox;
use super::session::{End, Session};

/// What a call is taken to cost in memory, beyond its own bytes.
const CALL_OVERHEAD: usize = 2 << 10;

/// What answers the calls of one connection.
pub trait Handler: Send + Sync + 'static {
    type Call: DeserializeOwned;
    type Reply: Serialize + Send + 'static;

    const STYLE: Style;
    const MAX_FRAME: usize;
    /// Reading pauses while small calls of this many bytes are under way.
    const SMALL_BUDGET: usize;
    /// The same for large calls.
    const LARGE_BUDGET: usize;

    /// The future is run to its end. An error closes the connection.
    fn call(&self, call: Self::Call) -> Result<BoxFuture<'static, Self::Reply>, String>;

    /// A short reply that reports the fault. With `None`, an empty frame is sent.
    fn fault(fault: Fault) -> Option<Self::Reply>;
}

pub enum Fault {
    /// The call was not handled.
    Unreadable(rmp_serde::decode::Error),
    /// The call was handled, but the caller has left too many replies unread.
    NoRoom,
}

/// Answers calls until the connection fails, and returns why it did.
pub async fn respond<H: Handler>(session: Session, handler: H) -> String {
    let budget = |bytes| Arc::new(Semaphore::new(bytes));
    let outbox = Arc::new(Outbox::default());
    let (small, large) = (budget(H::SMALL_BUDGET), budget(H::LARGE_BUDGET));
    let reason = session
        .run(Arc::new(Responder {
            handler,
            outbox: outbox.clone(),
            small,
            large,
        }))
        .await;
    outbox.close();
    reason
}

struct Responder<H> {
    handler: H,
    outbox: Arc<Outbox>,
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl<H: Handler> End for Responder<H> {
    fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    async fn read(self: Arc<Self>, mut stream: FrameReader) -> Result<(), String> {
        while let Some(header) = stream.header(H::MAX_FRAME).await? {
            self.outbox.room().await;
            let budget = if header.length > SMALL {
                &self.large
            } else {
                &self.small
            };
            let cost = (header.length + CALL_OVERHEAD).min(H::LARGE_BUDGET / 2) as u32;
            let permit = budget.clone().acquire_many_owned(cost).await;
            let mut work = match frame::decode(stream.body(header).await?) {
                Ok(call) => self.handler.call(call)?,
                Err(error) => {
                    report::<H>(&self.outbox, header.id, Fault::Unreadable(error));
                    continue;
                }
            };
            // Many calls are answered from memory, and a task would cost more than they do.
            if let Some(reply) = (&mut work).now_or_never() {
                send::<H>(&self.outbox, header.id, &reply);
                continue;
            }
            let outbox = self.outbox.clone();
            tokio::spawn(async move {
                send::<H>(&outbox, header.id, &work.await);
                drop(permit);
            });
        }
        Ok(())
    }
}

fn send<H: Handler>(outbox: &Outbox, id: u64, reply: &H::Reply) {
    if !Frame::new(reply, H::STYLE).is_ok_and(|frame| outbox.push(frame.with_id(id), false)) {
        report::<H>(outbox, id, Fault::NoRoom);
    }
}

fn report<H: Handler>(outbox: &Outbox, id: u64, fault: Fault) {
    let frame = H::fault(fault).and_then(|reply| Frame::new(&reply, H::STYLE).ok());
    outbox.push(frame.unwrap_or_else(Frame::empty).with_id(id), true);
}
