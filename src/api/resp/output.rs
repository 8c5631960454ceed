//! The replies of one connection, from when their commands end until they are written.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::timeout;

use super::session::Session;
use super::shared::Shared;
use super::wire::{Fault, LargeReply, Reply, Version};
use crate::api::backlog::{Backlog, Claim, SMALL_REPLY, WaitsFor};
use crate::client::Download;
use crate::env::Bug;

/// Up to this much is buffered each way without drawing on any budget.
pub const SMALL_BUFFER: usize = 64 << 10;
/// The time for all of one large command, or for a piece of a reply.
pub const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// The stream, with the small replies that have not been written to it yet.
pub struct Socket<S> {
    pub stream: S,
    pub backlog: Arc<Backlog>,
    shared: Arc<Shared>,
    buffer: Vec<u8>,
    /// Whether the commands that run are a single one, with no sign of a pipeline around it.
    pub is_alone: bool,
    /// The `TRYAGAIN` of such a command, while the connection waits to see that no other follows.
    pub refusal: Option<Fault>,
    /// The share of the budget that a large command holds until it has a reply.
    pub command_room: Option<OwnedSemaphorePermit>,
}

/// A reply that may wait for its client.
pub enum Unsent {
    Small(Reply),
    /// Encoded, and counted toward the backlog.
    Large(Vec<Bytes>),
}

impl Unsent {
    /// `None` if the backlog has no room.
    pub fn new(
        reply: Reply,
        version: Version,
        claim: Claim,
        backlog: &Arc<Backlog>,
    ) -> Option<Self> {
        let size = reply.size();
        if size <= SMALL_REPLY {
            return Some(Self::Small(reply));
        }
        let mut encoded = Vec::with_capacity(size);
        reply.write(&mut encoded, version);
        backlog.hold(claim, encoded.into()).map(Self::Large)
    }

    /// The reply of a command that cannot be run again.
    pub fn of_write(reply: Reply, session: &Session, backlog: &Arc<Backlog>) -> Self {
        let claim = if reply.size() > SMALL_REPLY && session.may_write() {
            Claim::IrreplaceableReply
        } else {
            Claim::Reply
        };
        Self::new(reply, session.version, claim, backlog)
            .unwrap_or_else(|| Self::Small(Reply::Error(Self::no_room().maybe_applied())))
    }

    /// The reply of a read that is not run again.
    pub fn of_read(reply: Reply, session: &Session, claim: Claim, backlog: &Arc<Backlog>) -> Self {
        Self::new(reply, session.version, claim, backlog)
            .unwrap_or_else(|| Self::Small(Reply::Error(Self::no_room())))
    }

    /// The error in place of a reply. To close the connection would make the client resend what was
    /// applied.
    pub fn no_room() -> Fault {
        Fault::new("the node has no room for a large reply now")
    }
}

impl<S: Stream> Socket<S> {
    pub fn new(stream: S, backlog: Arc<Backlog>, shared: Arc<Shared>) -> Self {
        backlog.set_waits_for(WaitsFor::Node);
        Self {
            stream,
            backlog,
            shared,
            buffer: Vec::new(),
            is_alone: false,
            refusal: None,
            command_room: None,
        }
    }

    /// Buffers a reply, and writes the buffer out if it has grown large.
    pub async fn send(&mut self, session: &Session, reply: Unsent) -> io::Result<()> {
        self.command_room = None;
        match reply {
            Unsent::Small(Reply::Error(fault))
                if !self.shared.env.planted(Bug::TryAgainInPipeline) =>
            {
                if self.is_alone && fault.invites_resend() {
                    self.refusal = Some(fault);
                } else {
                    self.send_error(fault.without_resend());
                }
            }
            Unsent::Small(Reply::Large(reply)) => {
                Box::pin(send_large(*reply, session, self)).await?
            }
            Unsent::Small(reply) => reply.write(&mut self.buffer, session.version),
            Unsent::Large(pieces) => {
                for piece in pieces {
                    if self.buffer.len() + piece.len() <= SMALL_BUFFER {
                        self.buffer.extend_from_slice(&piece);
                    } else {
                        self.flush().await?;
                        write(&mut self.stream, &piece, &self.backlog, &self.shared).await?;
                    }
                }
            }
        }
        if self.buffer.len() > SMALL_BUFFER {
            self.flush().await?;
        }
        Ok(())
    }

    /// Writes a part of a reply. Without room for it in the backlog, the connection must close.
    pub async fn send_part(&mut self, part: Bytes) -> io::Result<()> {
        self.flush().await?;
        let pieces = self.backlog.hold(Claim::Reply, part);
        for piece in pieces.ok_or(io::ErrorKind::OutOfMemory)? {
            write(&mut self.stream, &piece, &self.backlog, &self.shared).await?;
        }
        Ok(())
    }

    /// Buffers an error as it is.
    pub fn send_error(&mut self, fault: Fault) {
        Reply::Error(fault).write(&mut self.buffer, Version::Resp2);
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        write(&mut self.stream, &self.buffer, &self.backlog, &self.shared).await?;
        self.buffer.clear();
        self.buffer.shrink_to(SMALL_REPLY);
        Ok(())
    }
}

async fn write(
    stream: &mut impl Stream,
    bytes: &[u8],
    backlog: &Backlog,
    shared: &Shared,
) -> io::Result<()> {
    let write = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    shared
        .clients
        .bytes_written
        .fetch_add(bytes.len() as u64, Relaxed);
    backlog.set_waits_for(WaitsFor::Client);
    let written = timeout(TRANSFER_TIMEOUT, write).await;
    backlog.set_waits_for(WaitsFor::Node);
    written?
}

/// Once the length is out, a failure can only close the connection.
async fn send_large(
    reply: LargeReply,
    session: &Session,
    socket: &mut Socket<impl Stream>,
) -> io::Result<()> {
    let header = format!("${}\r\n", reply.range.end - reply.range.start);
    let download = Download::new(&session.node_client(), reply.value);
    let mut download = download.range(reply.range).chunk_by_chunk();
    let mut piece = match download.next().await {
        Ok(first) => first,
        Err(error) => {
            socket.send_error(Fault::from(error).without_resend());
            return Ok(());
        }
    };
    socket.send_part(header.into()).await?;
    while let Some(bytes) = piece {
        socket.send_part(bytes).await?;
        piece = download.next().await.map_err(io::Error::other)?;
    }
    socket.send_part("\r\n".into()).await
}
