//! One connection: reads commands, runs them, and writes their replies in order.
//!
//! Pipelined commands on single keys run concurrently, as long as none writes another's key.
//!
//! # Resent pipelines
//!
//! go-redis sends a whole pipeline again if its first reply is `TRYAGAIN`, and most clients do if
//! the connection closes before the last reply. What was applied would then be applied twice. So
//! `TRYAGAIN` goes only to a command that came alone, and a node that stops finishes the pipeline
//! that it has begun.
//!
//! Nothing marks the end of a pipeline, and its later commands may still be on their way. But a
//! client writes a pipeline in blocks of some KiB, and TCP cuts those into segments of over 512
//! bytes. So if fewer bytes came, and they are one whole command, the client has sent no more.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::dispatch;
use super::session::Session;
use super::shared::Shared;
use super::table::{self, Call};
use super::transaction;
use super::wire::{Fault, MAX_COMMAND, Parser, Reply, Version};
use crate::api::tcp::STALL;
use crate::env::Bug;

/// Up to this much is buffered each way without drawing on the listener's budgets.
const SMALL_BUFFER: usize = 64 << 10;
const MAX_CONCURRENT: usize = 32;
/// Long, since pools keep their connections. A client that has not logged in gets only [`STALL`].
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// The time for all of one large command or reply.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);

/// The first packet of a longer pipeline has at least this many bytes.
const MIN_SEGMENT: usize = 512;
/// How long to wait for further commands before taking a pipeline to have ended.
const PIPELINE_GAP: Duration = Duration::from_millis(20);
/// How long a node that stops goes on serving a client that never pauses.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

pub trait Stream: AsyncRead + AsyncWrite + Unpin {}

impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

struct Connection<S> {
    session: Session,
    socket: Socket<S>,
}

/// The stream, with the replies that have not been written to it yet.
struct Socket<S> {
    stream: S,
    output: Vec<u8>,
    /// Whether the commands that run are a single one, with no sign of a pipeline around it.
    is_alone: bool,
    /// The `TRYAGAIN` of such a command, while the connection waits to see that no other follows.
    refusal: Option<Fault>,
}

/// The bytes that have been read, and the limits on waiting for more.
struct Input<'a> {
    buffer: BytesMut,
    parser: Parser,
    /// How many bytes have been read since a command was last complete.
    received: usize,
    /// The share of the listener's budget that a large command holds while it arrives.
    reservation: Option<SemaphorePermit<'a>>,
    /// The connection is closed if nothing has come by then.
    deadline: Instant,
    /// Why the connection must be closed, once the commands before the error have run.
    protocol_error: Option<String>,
}

/// Serves a client until it leaves, stalls or breaks the protocol, or until `stopping` is
/// cancelled.
pub async fn serve(
    stream: impl Stream,
    shared: Arc<Shared>,
    stopping: CancellationToken,
) -> io::Result<()> {
    let mut connection = Connection {
        session: Session::new(shared.clone()),
        socket: Socket {
            stream,
            output: Vec::new(),
            is_alone: false,
            refusal: None,
        },
    };
    let mut input = Input::new();
    let mut stop_deadline = None;

    while !connection.session.is_closing {
        let commands = input.take_commands();
        let made_progress = !commands.is_empty();
        connection.socket.is_alone = commands.len() == 1 && input.was_short_and_whole();
        connection.run(commands).await?;
        let is_logged_in = connection.session.check_login().is_ok();

        if made_progress {
            input.received = input.unfinished_bytes();
            input.release_reservation();
        }
        if input.needs_reservation() {
            input.reserve(&shared, &connection.session).await;
        } else if input.reservation.is_none() {
            let is_idle = is_logged_in && input.unfinished_bytes() == 0;
            if is_idle {
                input.deadline = Instant::now() + IDLE_TIMEOUT;
            } else if made_progress {
                input.deadline = Instant::now() + STALL;
            } else {
                // Bytes that finish no command buy no time, or a trickle would hold the connection.
                input.deadline = input.deadline.min(Instant::now() + STALL);
            }
        }

        // This comes before the replies go out. Whatever arrives was sent without waiting for them.
        let is_stopping = stopping.is_cancelled();
        let socket = &mut connection.socket;
        let has_more = (is_stopping || socket.refusal.is_some())
            && input.protocol_error.is_none()
            && input.arrives_soon(&mut socket.stream).await;
        if let Some(fault) = socket.refusal.take() {
            let fault = if has_more {
                fault.without_resend()
            } else {
                fault
            };
            Reply::Error(fault).write(&mut socket.output, Version::Resp2);
        }
        if is_stopping {
            let deadline = *stop_deadline.get_or_insert(Instant::now() + STOP_TIMEOUT);
            let is_mid_pipeline = has_more || input.unfinished_bytes() > 0;
            connection.session.is_closing |= !is_mid_pipeline || Instant::now() > deadline;
        }

        if let Some(cause) = input.protocol_error.take() {
            let fault = Fault::new(format_args!("Protocol error: {cause}"));
            Reply::Error(fault).write(&mut connection.socket.output, Version::Resp2);
            connection.session.is_closing = true;
        }
        connection.socket.flush().await?;

        if !connection.session.is_closing && !has_more && !is_stopping {
            let is_open = input.read(&mut connection.socket.stream, &stopping).await?;
            connection.session.is_closing = !is_open;
        }
    }
    timeout(STALL, connection.socket.stream.shutdown()).await?
}

impl<'a> Input<'a> {
    fn new() -> Self {
        Self {
            buffer: BytesMut::new(),
            parser: Parser::default(),
            received: 0,
            reservation: None,
            deadline: Instant::now() + STALL,
            protocol_error: None,
        }
    }

    /// The complete commands in the buffer, up to the first protocol error.
    fn take_commands(&mut self) -> Vec<Vec<Bytes>> {
        let mut commands = Vec::new();
        loop {
            match self.parser.next(&mut self.buffer) {
                Ok(Some(words)) => commands.push(words),
                Ok(None) => return commands,
                Err(cause) => {
                    self.protocol_error = Some(cause);
                    return commands;
                }
            }
        }
    }

    fn unfinished_bytes(&self) -> usize {
        self.parser.held_bytes() + self.buffer.len()
    }

    /// Whether the bytes just taken ended with a command, and were too few to have been cut short.
    fn was_short_and_whole(&self) -> bool {
        self.received < MIN_SEGMENT && self.unfinished_bytes() == 0 && self.protocol_error.is_none()
    }

    fn needs_reservation(&self) -> bool {
        self.unfinished_bytes() > SMALL_BUFFER
            && self.reservation.is_none()
            && self.protocol_error.is_none()
    }

    /// Reserves room for the largest command at once. Commands that reserved it bit by bit could
    /// each hold a part of the budget and wait for the rest.
    async fn reserve(&mut self, shared: &'a Shared, session: &Session) {
        if session.check_login().is_ok() {
            let permits = shared.command_budget.acquire_many(MAX_COMMAND as u32);
            self.reservation = timeout(STALL, permits).await.ok().and_then(Result::ok);
        }
        if self.reservation.is_none() {
            let cause = "there is no room for a large command now, or before AUTH";
            self.protocol_error = Some(cause.into());
        }
        self.deadline = Instant::now() + TRANSFER_TIMEOUT;
    }

    /// Also frees the large buffer that the reservation stood for.
    fn release_reservation(&mut self) {
        if self.reservation.take().is_some() {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
    }

    /// Waits for more bytes. `false` if the client has left. It returns early if the node stops.
    async fn read(
        &mut self,
        stream: &mut impl Stream,
        stopping: &CancellationToken,
    ) -> io::Result<bool> {
        let read = timeout_at(self.deadline, self.receive(stream));
        match stopping.run_until_cancelled(read).await {
            Some(count) => Ok(count?? > 0),
            None => Ok(true),
        }
    }

    /// Reads what the client sends within [`PIPELINE_GAP`], and tells whether there was anything.
    async fn arrives_soon(&mut self, stream: &mut impl Stream) -> bool {
        matches!(
            timeout(PIPELINE_GAP, self.receive(stream)).await,
            Ok(Ok(1..))
        )
    }

    async fn receive(&mut self, stream: &mut impl Stream) -> io::Result<usize> {
        let is_large = self.reservation.is_some();
        self.buffer
            .reserve(if is_large { SMALL_BUFFER } else { 4096 });
        let count = stream.read_buf(&mut self.buffer).await?;
        self.received += count;
        Ok(count)
    }
}

impl<S: Stream> Connection<S> {
    async fn run(&mut self, commands: Vec<Vec<Bytes>>) -> io::Result<()> {
        let mut group = Vec::<Call>::new();
        for words in commands {
            if is_http(&words) {
                return Err(io::ErrorKind::InvalidData.into());
            }

            let call = table::parse(words);
            let is_concurrent = self.session.transaction.is_none()
                && call.as_ref().is_ok_and(|call| call.command.has_one_key());
            let conflicts = call
                .as_ref()
                .is_ok_and(|call| group.iter().any(|other| other.conflicts_with(call)));
            if !is_concurrent || conflicts || group.len() >= MAX_CONCURRENT {
                self.run_concurrently(std::mem::take(&mut group)).await?;
            }
            if self.session.is_closing {
                break;
            }

            match call {
                Ok(call) if is_concurrent => group.push(call),
                call => {
                    let outcome = transaction::run_or_queue(&mut self.session, call).await;
                    self.socket.send(&self.session, outcome.into()).await?;
                }
            }
        }
        self.run_concurrently(group).await
    }

    async fn run_concurrently(&mut self, calls: Vec<Call>) -> io::Result<()> {
        let session = &self.session;
        let mut outcomes: FuturesOrdered<_> = calls
            .into_iter()
            .map(|call| dispatch::run_shared(session, call))
            .collect();
        while let Some(outcome) = outcomes.next().await {
            self.socket.send(session, outcome.into()).await?;
        }
        Ok(())
    }
}

impl<S: Stream> Socket<S> {
    /// Buffers a reply, and writes the buffer out if it has grown large.
    async fn send(&mut self, session: &Session, reply: Reply) -> io::Result<()> {
        let reply = match reply {
            reply if session.shared().env.planted(Bug::TryAgainInPipeline) => reply,
            Reply::Error(fault) if self.is_alone && fault.invites_resend() => {
                self.refusal = Some(fault);
                return Ok(());
            }
            Reply::Error(fault) => Reply::Error(fault.without_resend()),
            reply => reply,
        };
        let start = self.output.len();
        reply.write(&mut self.output, session.version);
        drop(reply);
        if self.output.len() <= SMALL_BUFFER {
            return Ok(());
        }

        // Clients that leave large replies unread must not make the node hold ever more of them.
        let budget = &session.shared().reply_budget;
        let bytes = self.output.len().min(128 << 20) as u32;
        let reservation = budget.try_acquire_many(bytes);
        if reservation.is_err() && self.output.len() - start > SMALL_BUFFER {
            // To close the connection instead would make the client resend what was applied.
            self.output.truncate(start);
            self.output.shrink_to_fit();
            let fault = Fault::new("the node has no room for a large reply now").maybe_applied();
            Reply::Error(fault).write(&mut self.output, session.version);
        }
        self.flush().await?;
        self.output = Vec::new();
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        let write = async {
            let written = self.stream.write_all(&self.output).await;
            written.and(self.stream.flush().await)
        };
        timeout(TRANSFER_TIMEOUT, write).await??;
        self.output.clear();
        Ok(())
    }
}

/// Any web page can make a browser post to this port, with commands in the body. So a line that
/// looks like HTTP closes the connection.
fn is_http(words: &[Bytes]) -> bool {
    words.first().is_some_and(|name| {
        name.eq_ignore_ascii_case(b"POST") || name.eq_ignore_ascii_case(b"Host:")
    })
}
