//! One connection: reads commands, runs them, and writes their replies in order.
//!
//! Pipelined commands on single keys run concurrently, as long as none writes another's key. Some
//! that write the same key form a [`WriteRun`]. In a transactional namespace they all run in their order.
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
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::clients::Addresses;
use super::group::Group;
use super::output::{SMALL_BUFFER, Socket, Stream, TRANSFER_TIMEOUT, Unsent};
use super::session::Session;
use super::shared::Shared;
use super::table::{self, Call};
use super::transaction;
use super::wire::{Fault, MAX_COMMAND, Outcome, Parser};
use super::write_run::WriteRun;
use crate::api::backlog::{Backlog, Claim};
use crate::api::tcp::STALL;

/// Long, since pools keep their connections. A client that has not logged in gets only [`STALL`].
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);

/// The first packet of a longer pipeline has at least this many bytes.
const MIN_SEGMENT: usize = 512;
/// How long to wait for further commands before taking a pipeline to have ended.
const PIPELINE_GAP: Duration = Duration::from_millis(20);
/// How long a node that stops goes on serving a client that never pauses.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

struct Connection<S> {
    session: Session,
    socket: Socket<S>,
    group: Group,
}

/// The bytes that have been read, and the limits on waiting for more.
struct Input<'a> {
    shared: &'a Shared,
    buffer: BytesMut,
    parser: Parser,
    /// How many bytes have been read since a command was last complete.
    received: usize,
    /// The share of the listener's budget that a large command holds while it arrives.
    reservation: Option<OwnedSemaphorePermit>,
    /// The connection is closed if nothing has come by then.
    deadline: Instant,
    /// Why the connection must be closed, once the commands before the error have run.
    protocol_error: Option<String>,
}

/// Serves a client until it leaves, stalls or breaks the protocol, or until `stopping` is
/// cancelled.
pub async fn serve(
    socket: Socket<impl Stream>,
    addresses: Option<Addresses>,
    shared: Arc<Shared>,
    stopping: CancellationToken,
) -> io::Result<()> {
    let listed = shared.clients.add(addresses);
    let mut connection = Connection {
        session: Session::new(shared.clone(), listed.client.clone()),
        socket,
        group: Group::new(),
    };
    let mut input = Input::new(&shared);
    let mut stop_deadline = None;

    while !connection.session.is_closing {
        let commands = input.take_commands();
        let made_progress = !commands.is_empty();
        connection.socket.is_alone = commands.len() == 1 && input.was_short_and_whole();
        if made_progress {
            input.received = input.unfinished_bytes();
            connection.socket.command_room = input.take_reservation();
        }
        connection.run(commands).await?;
        let is_logged_in = connection.session.check_login().is_ok();

        if input.reservation.is_none() {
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
            socket.send_error(fault);
        }
        if is_stopping {
            let deadline = *stop_deadline.get_or_insert(Instant::now() + STOP_TIMEOUT);
            let is_mid_pipeline = has_more || input.unfinished_bytes() > 0;
            connection.session.is_closing |= !is_mid_pipeline || Instant::now() > deadline;
        }

        if let Some(cause) = input.protocol_error.take() {
            let fault = Fault::new(format_args!("Protocol error: {cause}"));
            connection.socket.send_error(fault);
            connection.session.is_closing = true;
        }
        connection.socket.flush().await?;

        // Only now, so that a client which does not read holds no room for a large command.
        if !connection.session.is_closing && input.needs_reservation() {
            input.reserve(&connection.session).await;
        }
        let can_read = !connection.session.is_closing && input.protocol_error.is_none();
        if can_read && !has_more && !is_stopping {
            let is_open = input.read(&mut connection.socket.stream, &stopping).await?;
            connection.session.is_closing = !is_open;
        }
    }
    timeout(STALL, connection.socket.stream.shutdown()).await?
}

/// Tells a client that the listener has too many.
pub async fn refuse(mut socket: Socket<impl Stream>, shared: &Shared) -> io::Result<()> {
    shared.clients.refused.fetch_add(1, Relaxed);
    socket.send_error(Fault::new("max number of clients reached"));
    socket.flush().await?;
    socket.stream.shutdown().await?;
    // To close with a command unread would reset the connection, and might discard the error.
    tokio::io::copy(&mut socket.stream, &mut tokio::io::sink())
        .await
        .map(drop)
}

impl<'a> Input<'a> {
    fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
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
    async fn reserve(&mut self, session: &Session) {
        if session.check_login().is_ok() {
            let permits = self
                .shared
                .command_budget
                .clone()
                .acquire_many_owned(MAX_COMMAND as u32);
            self.reservation = timeout(STALL, permits).await.ok().and_then(Result::ok);
        }
        if self.reservation.is_none() {
            let cause = "there is no room for a large command now, or before AUTH";
            self.protocol_error = Some(cause.into());
        }
        self.deadline = Instant::now() + TRANSFER_TIMEOUT;
    }

    /// Also frees the large buffer that the reservation stood for.
    fn take_reservation(&mut self) -> Option<OwnedSemaphorePermit> {
        let reservation = self.reservation.take()?;
        self.buffer = BytesMut::from(&self.buffer[..]);
        Some(reservation)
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
        self.shared
            .clients
            .bytes_read
            .fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl<S: Stream> Connection<S> {
    async fn run(&mut self, commands: Vec<Vec<Bytes>>) -> io::Result<()> {
        let Self {
            session,
            socket,
            group,
        } = self;
        session
            .shared()
            .clients
            .commands
            .fetch_add(commands.len() as u64, Relaxed);
        if commands.iter().any(|words| is_http(words)) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut calls = commands.into_iter().map(table::parse).peekable();
        while !session.is_closing
            && let Some(call) = calls.next()
        {
            let call = match call.map(|first| WriteRun::gather(session, first, &mut calls)) {
                Ok(Ok(run)) => {
                    group.run(session, socket).await?;
                    Box::pin(finish_run(run, session, socket)).await?;
                    continue;
                }
                Ok(Err(alone)) => Ok(alone),
                Err(fault) => Err(fault),
            };
            let is_concurrent = session.transaction.is_none()
                && call.as_ref().is_ok_and(|call| call.command.has_one_key())
                && !session.is_transactional();
            if !(is_concurrent && call.as_ref().is_ok_and(|call| group.has_room_for(call))) {
                group.run(session, socket).await?;
            }
            if session.is_closing {
                break;
            }

            match call {
                Ok(call) if is_concurrent => group.push(call),
                call => {
                    let reply = run_alone(session, call, &socket.backlog).await;
                    socket.send(session, reply).await?;
                }
            }
        }
        group.run(session, socket).await
    }
}

async fn finish_run(
    run: WriteRun,
    session: &mut Session,
    socket: &mut Socket<impl Stream>,
) -> io::Result<()> {
    let (replies, left) = run.run(session).await;
    // All count toward the backlog before the first waits for the client.
    let held = |reply| Unsent::of_write(reply, session, &socket.backlog);
    for reply in Vec::from_iter(replies.into_iter().map(held)) {
        socket.send(session, reply).await?;
    }
    for call in left {
        let reply = run_alone(session, Ok(call), &socket.backlog).await;
        socket.send(session, reply).await?;
    }
    Ok(())
}

async fn run_alone(session: &mut Session, call: Outcome<Call>, backlog: &Arc<Backlog>) -> Unsent {
    let name = call.as_ref().map_or("NULL", |call| call.command.name);
    let may_write = name == "exec" || call.as_ref().is_ok_and(|call| call.command.writes());
    session.show_command(name);
    let reply = transaction::run_or_queue(session, call).await.into();
    session.show_command(name);

    if may_write {
        Unsent::of_write(reply, session, backlog)
    } else {
        Unsent::of_read(reply, session, Claim::Reply, backlog)
    }
}

/// Any web page can make a browser post to this port, with commands in the body. So a line that
/// looks like HTTP closes the connection.
fn is_http(words: &[Bytes]) -> bool {
    words.first().is_some_and(|name| {
        name.eq_ignore_ascii_case(b"POST") || name.eq_ignore_ascii_case(b"Host:")
    })
}
