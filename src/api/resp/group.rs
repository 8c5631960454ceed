//! Runs pipelined commands concurrently, and sends their replies in order.
//!
//! All of a group's commands end before any reply is written. So a client that does not read holds no
//! place among the node's requests. Nor does it hold many large replies: that of a read is dropped if
//! others wait already, and the read is made again in its turn.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::time::{Instant, sleep};

use super::dispatch::run_shared;
use super::output::{Socket, Stream, Unsent};
use super::session::Session;
use super::table::Call;
use super::wire::Reply;
use crate::api::backlog::{Backlog, Claim, SMALL_REPLY};
use crate::protocol::MAX_VALUE;

const MAX_COMMANDS: usize = 32;
/// What the replies of a group should add up to.
const TARGET_BYTES: usize = 1 << 20;
/// How long a read waits for room in the backlog, and how often it looks.
const ROOM_TIMEOUT: Duration = Duration::from_secs(5);
const ROOM_INTERVAL: Duration = Duration::from_millis(50);

/// Commands on one key each, of which none writes another's key.
pub struct Group {
    calls: Vec<Call>,
    /// It begins at one and then follows the size of the latest replies, so that few reads are made twice.
    capacity: usize,
}

enum Ended {
    Replied(Unsent),
    /// A read whose reply had this size.
    Dropped(Call, usize),
}

impl Ended {
    fn held_bytes(&self) -> usize {
        match self {
            Self::Replied(Unsent::Large(pieces)) => pieces.iter().map(Bytes::len).sum(),
            _ => 0,
        }
    }
}

impl Group {
    pub fn new() -> Self {
        Self {
            calls: Vec::new(),
            capacity: 1,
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
        let fitting = TARGET_BYTES * count / bytes.into_inner();
        self.capacity = fitting.clamp(1, MAX_COMMANDS);

        // A read must not wait for the room that later replies of its own group hold.
        let held: usize = all_ended.iter().map(Ended::held_bytes).sum();
        let claim = if held > 2 * MAX_VALUE {
            Claim::IrreplaceableReply
        } else {
            Claim::Reply
        };
        for ended in all_ended {
            let reply = match ended {
                Ended::Replied(reply) => reply,
                Ended::Dropped(call, size) => {
                    Box::pin(read_again(session, call, size, claim, &socket.backlog)).await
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

    let Some(read) = read else {
        return Ended::Replied(Unsent::of_write(reply, session, backlog));
    };
    if is_one_too_many {
        return Ended::Dropped(read, size);
    }
    match Unsent::new(reply, session.version, Claim::Reply, backlog) {
        Some(unsent) => Ended::Replied(unsent),
        None => Ended::Dropped(read, size),
    }
}

async fn read_again(
    session: &Session,
    call: Call,
    size: usize,
    claim: Claim,
    backlog: &Arc<Backlog>,
) -> Unsent {
    let deadline = Instant::now() + ROOM_TIMEOUT;
    let room = loop {
        match backlog.charge(claim, size) {
            Some(room) => break room,
            None if Instant::now() < deadline => sleep(ROOM_INTERVAL).await,
            None => return Unsent::Small(Reply::Error(Unsent::no_room())),
        }
    };
    let reply = run_shared(session, call).await.into();
    drop(room);
    Unsent::of_read(reply, session, claim, backlog)
}
