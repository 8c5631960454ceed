//! One connection: reading commands, running them, and writing their replies in order.
//!
//! Pipelined commands run at once as long as none writes a key that another names.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::Shared;
use super::frame::{MAX_COMMAND, Parser};
use super::reply::{Fault, Reply};
use super::session::Session;
use super::table::Call;
use crate::api::tcp::STALL;

/// Up to this much is buffered without drawing on the listener's budgets.
const SMALL: usize = 64 << 10;
const MAX_AT_ONCE: usize = 32;
/// Pools keep connections for long. One that has not logged in gets only `STALL`.
const IDLE: Duration = Duration::from_secs(3600);
/// For a whole large command or reply.
const LARGE_TRANSFER: Duration = Duration::from_secs(120);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

struct Connection<S> {
    stream: S,
    session: Session,
    output: Vec<u8>,
}

pub(super) async fn serve(
    stream: impl Stream,
    shared: Arc<Shared>,
    stopping: CancellationToken,
) -> io::Result<()> {
    let mut connection = Connection {
        stream,
        session: Session::new(shared.clone()),
        output: Vec::new(),
    };
    let (mut parser, mut input, mut room) = (Parser::default(), BytesMut::new(), None);
    let mut deadline = Instant::now() + STALL;
    while !connection.session.is_closing {
        let (mut commands, mut fault) = (Vec::new(), None);
        while let Some(command) = parser
            .next(&mut input)
            .unwrap_or_else(|cause| fault.replace(cause).and(None))
        {
            commands.push(command);
        }
        let (has_news, is_admitted) = (!commands.is_empty(), connection.run(commands).await?);
        let arriving = parser.held() + input.len();
        if has_news && room.take().is_some() {
            input = BytesMut::from(&input[..]);
        }
        if arriving > SMALL && room.is_none() && fault.is_none() {
            // All that it can still need, at once: commands that grew by steps could block each other.
            room = if is_admitted {
                timeout(STALL, shared.incoming.acquire_many(MAX_COMMAND as u32))
                    .await
                    .ok()
            } else {
                None
            };
            fault = room
                .is_none()
                .then(|| "there is no room for a large command now, or before AUTH".into());
            deadline = Instant::now() + LARGE_TRANSFER;
        } else if room.is_none() && (has_news || is_admitted && arriving == 0) {
            deadline = Instant::now()
                + if is_admitted && arriving == 0 {
                    IDLE
                } else {
                    STALL
                };
        } else if room.is_none() {
            deadline = deadline.min(Instant::now() + STALL);
        }
        if let Some(cause) = fault {
            Reply::Error(Fault::new(format_args!("Protocol error: {cause}")))
                .write(&mut connection.output, false);
            connection.session.is_closing = true;
        }
        flush(&mut connection.stream, &mut connection.output).await?;
        input.reserve(if room.is_some() { SMALL } else { 4096 });
        if !connection.session.is_closing {
            let read = stopping
                .run_until_cancelled(timeout_at(deadline, connection.stream.read_buf(&mut input)))
                .await;
            connection.session.is_closing = read
                .transpose()?
                .transpose()?
                .is_none_or(|count| count == 0);
        }
    }
    timeout(STALL, connection.stream.shutdown()).await?
}

impl<S: Stream> Connection<S> {
    /// Tells whether the client is admitted afterwards.
    async fn run(&mut self, commands: Vec<Vec<Bytes>>) -> io::Result<bool> {
        let mut together = Vec::<Call>::new();
        for words in commands {
            // Any web page can make a browser post to this port, with commands in the body.
            if words.first().is_some_and(|name| {
                name.eq_ignore_ascii_case(b"POST") || name.eq_ignore_ascii_case(b"Host:")
            }) {
                return Err(io::ErrorKind::InvalidData.into());
            }
            let call = Call::of(words);
            let can_share =
                call.as_ref().is_ok_and(Call::is_on_keys) && self.session.transaction.is_none();
            let conflicts = call
                .as_ref()
                .is_ok_and(|call| together.iter().any(|other| other.conflicts_with(call)));
            if !can_share || conflicts || together.len() >= MAX_AT_ONCE {
                self.run_together(std::mem::take(&mut together)).await?;
            }
            match call {
                _ if self.session.is_closing => break,
                Ok(call) if can_share => together.push(call),
                call => {
                    let reply = self.session.take(call).await;
                    send(&mut self.stream, &mut self.output, &self.session, reply).await?;
                }
            }
        }
        self.run_together(together).await?;
        Ok(self.session.admit().is_ok())
    }

    async fn run_together(&mut self, calls: Vec<Call>) -> io::Result<()> {
        let Self {
            stream,
            session,
            output,
        } = self;
        let mut replies: FuturesOrdered<_> =
            calls.into_iter().map(|call| call.run(session)).collect();
        while let Some(outcome) = replies.next().await {
            send(stream, output, session, outcome.into()).await?;
        }
        Ok(())
    }
}

async fn send(
    stream: &mut impl Stream,
    output: &mut Vec<u8>,
    session: &Session,
    reply: Reply,
) -> io::Result<()> {
    reply.write(output, session.resp3);
    drop(reply);
    if output.len() > SMALL {
        // A client that leaves large replies unread must not make the node hold more of them.
        let _room = session
            .shared
            .outgoing
            .try_acquire_many(output.len().min(128 << 20) as u32)
            .map_err(io::Error::other)?;
        flush(stream, output).await?;
        *output = Vec::new();
    }
    Ok(())
}

async fn flush(stream: &mut impl Stream, output: &mut Vec<u8>) -> io::Result<()> {
    let write = async { stream.write_all(output).await.and(stream.flush().await) };
    timeout(LARGE_TRANSFER, write).await??;
    output.clear();
    Ok(())
}
