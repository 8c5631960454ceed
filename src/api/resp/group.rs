//! Runs pipelined commands concurrently, and sends their replies in order.
//!
//! All of a group's commands end before any reply is written. So a client that does not read holds no
//! place among the node's requests. Nor does it hold many large replies: that of a read is dropped if
//! others wait already, and the read is made again in its turn.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, sleep};

use super::dispatch::run_shared;
use super::output::{Socket, Stream, Unsent};
use super::session::Session;
use super::table::Call;
use super::wire::Reply;
use crate::api::backlog::{Backlog, SMALL_REPLY};

const MAX_COMMANDS: usize = 32;
/// What the replies of a group should add up to.
const TARGET_BYTES: usize = 1 << 20;
/// How long a read waits for room in the backlog, and how often it looks.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);
const ROOM_INTERVAL: Duration = Duration::from_millis(50);

/// Commands on one key each, of which none writes another's key.
pub struct Group {
    calls: Vec<Call>,
    /// It follows the size of the latest replies, so that few reads are made twice.
    capacity: usize,
}

enum Ended {
    Replied(Unsent),
    /// A read whose reply had this size.
    Dropped(Call, usize),
}

impl Group {
    pub fn new() -> Self {
        Self {
            calls: Vec::new(),
            capacity: MAX_COMMANDS,
        }
    }

    pub fn has_room_for(&self, call: &Call) -> bool {
        self.calls.len() < self.capacity && !self.calls.iter().any(|it| it.conflicts_with(call))
    }

    pub fn push(&mut self, call: Call) {
        self.calls.push(call);
    }

    /// Leaves the group empty.
    pub async fn run(
        &mut self,
        session: &Session,
        socket: &mut Socket<impl Stream>,
    ) -> io::Result<()> {
        let Some(last) = self.calls.last() else {
            return Ok(());
        };
        session.show_command(last.command.name);
        let count = self.calls.len();
        let bytes = AtomicUsize::new(0);
        let running = self
            .calls
            .drain(..)
            .map(|call| run_one(session, call, &socket.backlog, &bytes));
        let all_ended: Vec<_> = FuturesOrdered::from_iter(running).collect().await;
        self.capacity = (TARGET_BYTES * count / bytes.into_inner()).clamp(1, MAX_COMMANDS);

        for ended in all_ended {
            let reply = match ended {
                Ended::Replied(reply) => reply,
                Ended::Dropped(call, size) => {
                    Box::pin(read_again(session, call, size, &socket.backlog)).await
                }
            };
            socket.send(session, reply).await?;
        }
        Ok(())
    }
}

/// `group_bytes` adds up the sizes of the group's replies.
async fn run_one(
    session: &Session,
    call: Call,
    backlog: &Arc<Backlog>,
    group_bytes: &AtomicUsize,
) -> Ended {
    let read = (!call.command.writes()).then(|| call.clone());
    let reply = Reply::from(run_shared(session, call).await);
    let size = reply.size();
    let is_one_too_many = group_bytes.fetch_add(size, Relaxed) > TARGET_BYTES && size > SMALL_REPLY;

    let unsent = if is_one_too_many && read.is_some() {
        None
    } else {
        Unsent::new(reply, session.version, backlog)
    };
    match (unsent, read) {
        (Some(unsent), _) => Ended::Replied(unsent),
        (None, Some(read)) => Ended::Dropped(read, size),
        (None, None) => Ended::Replied(Unsent::Small(Reply::Error(
            Unsent::no_room().maybe_applied(),
        ))),
    }
}

async fn read_again(session: &Session, call: Call, size: usize, backlog: &Arc<Backlog>) -> Unsent {
    let refusal = || Unsent::Small(Reply::Error(Unsent::no_room()));
    let deadline = Instant::now() + ROOM_TIMEOUT;
    let room = loop {
        match backlog.charge(size) {
            Some(room) => break room,
            None if Instant::now() < deadline => sleep(ROOM_INTERVAL).await,
            None => return refusal(),
        }
    };
    let reply = run_shared(session, call).await.into();
    drop(room);
    Unsent::new(reply, session.version, backlog).unwrap_or_else(refusal)
}
