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
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::blocked::Blocked;
use super::clients::Addresses;
use super::commands::pubsub;
use super::group::Group;
use super::input::Input;
use super::large;
use super::output::{Socket, Stream, Unsent};
use super::session::Session;
use super::shared::Shared;
use super::table::{self, Call};
use super::transaction;
use super::wire::{Fault, Outcome, Reply};
use super::write_run::WriteRun;
use crate::api::backlog::{Backlog, Claim};
use crate::api::tcp::STALL;

/// Long, since pools keep their connections. A client that has not logged in gets only [`STALL`].
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// A subscriber has no reason to send anything.
const SUBSCRIBER_TIMEOUT: Duration = Duration::from_secs(10 * 365 * 86_400);

/// How long a node that stops goes on serving a client that never pauses.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);

struct Connection<S> {
    session: Session,
    socket: Socket<S>,
    group: Group,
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
        if connection.session.subscriber.is_some() {
            Box::pin(connection.deliver()).await?;
        }
        connection.run(commands, &mut input, &stopping).await?;
        if !connection.session.is_closing
            && let Some((key, length)) = input.begin_large_value()
        {
            Box::pin(connection.set_large(&key, length, &mut input)).await?;
            if input.protocol_error.is_none() {
                continue;
            }
        }
        let is_logged_in = connection.session.check_login().is_ok();

        if input.reservation.is_none() {
            let is_idle = is_logged_in && input.unfinished_bytes() == 0;
            if is_idle && connection.session.is_subscribed() {
                input.deadline = Instant::now() + SUBSCRIBER_TIMEOUT;
            } else if is_idle {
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
        let has_more = std::mem::take(&mut input.has_unseen)
            || ((is_stopping || socket.refusal.is_some())
                && input.protocol_error.is_none()
                && input.arrives_soon(&mut socket.stream).await);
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
            let read = input.read(&mut connection.socket.stream, &stopping);
            let is_open = match &connection.session.subscriber {
                None => read.await?,
                Some(subscriber) => tokio::select! {
                    biased;
                    is_open = read => is_open?,
                    () = subscriber.mail() => true,
                    () = subscriber.overflowed().cancelled() => false,
                },
            };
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

impl<S: Stream> Connection<S> {
    /// Writes the messages that wait for a subscriber. It fails if any was lost, so that the client can tell.
    async fn deliver(&mut self) -> io::Result<()> {
        let Self {
            session, socket, ..
        } = self;
        let Some(subscriber) = session.subscriber.as_ref().filter(|it| it.is_subscribed()) else {
            return Ok(());
        };
        let dropped = || io::Error::from(io::ErrorKind::ConnectionAborted);
        session.check_login().map_err(|_| dropped())?;
        let write = async {
            for delivery in subscriber.deliveries() {
                let push = pubsub::push_of(delivery);
                let push = Unsent::new(push, session.version, Claim::Reply, &socket.backlog);
                socket.send(session, push.ok_or_else(dropped)?).await?;
            }
            socket.flush().await
        };
        let written = subscriber.overflowed().run_until_cancelled(write).await;
        written.ok_or_else(dropped)?
    }

    /// Runs a `SET` whose value of `length` bytes comes next.
    async fn set_large(
        &mut self,
        key: &[u8],
        length: usize,
        input: &mut Input<'_>,
    ) -> io::Result<()> {
        let Self {
            session, socket, ..
        } = self;
        socket.flush().await?;
        if input.reservation.is_none() {
            input.reserve(session).await;
        }
        if input.protocol_error.is_some() {
            return Ok(());
        }
        let upload = large::begin(session, key, length).await;
        let upload = large::receive(upload, length, input, &mut socket.stream).await?;
        let Some(words) = input.read_rest_of_command(&mut socket.stream).await? else {
            return Ok(());
        };

        if let Some(transaction) = &mut session.transaction {
            transaction.has_failed = true;
        }
        let reply = large::finish(session, words, upload).await.into();
        socket.is_alone = false;
        socket.command_room = input.take_reservation();
        input.deadline = Instant::now() + STALL;
        socket
            .send(session, Unsent::of_write(reply, session, &socket.backlog))
            .await
    }

    async fn run(
        &mut self,
        commands: Vec<Vec<Bytes>>,
        input: &mut Input<'_>,
        stopping: &CancellationToken,
    ) -> io::Result<()> {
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
            let call = call.and_then(|call| check_for_subscriber(session, call));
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
                    let may_block = call.as_ref().ok().filter(|_| session.transaction.is_none());
                    let blocked = may_block.and_then(Blocked::of);
                    let reply = match &blocked {
                        Some(blocked) if Box::pin(blocked.has_nothing_to_try(session)).await => {
                            Unsent::Small(Reply::NullArray)
                        }
                        _ => run_alone(session, call, &socket.backlog).await,
                    };
                    match blocked.filter(|_| has_found_nothing(&reply)) {
                        Some(blocked) => {
                            Box::pin(block(blocked, session, socket, input, stopping)).await?
                        }
                        None => socket.send(session, reply).await?,
                    }
                }
            }
        }
        group.run(session, socket).await
    }
}

fn check_for_subscriber(session: &Session, call: Call) -> Outcome<Call> {
    let name = call.command.name;
    if session.only_listens()
        && !call.command.subscribes()
        && !matches!(name, "ping" | "quit" | "reset")
    {
        return Err(Fault::new(format_args!(
            "Can't execute '{name}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context"
        )));
    }
    Ok(call)
}

fn has_found_nothing(reply: &Unsent) -> bool {
    match reply {
        Unsent::Small(Reply::Error(fault)) => fault.invites_resend(),
        reply => matches!(reply, Unsent::Small(Reply::Null | Reply::NullArray)),
    }
}

/// Has a command wait. If the node stops first, the connection is closed, and clients then wait at another.
async fn block(
    blocked: Blocked,
    session: &mut Session,
    socket: &mut Socket<impl Stream>,
    input: &mut Input<'_>,
    stopping: &CancellationToken,
) -> io::Result<()> {
    socket.command_room = None;
    socket.flush().await?;
    let outcome = {
        let gone = stopping.run_until_cancelled(input.client_gone(&mut socket.stream));
        blocked.wait(session, pin!(async { _ = gone.await })).await
    };
    match outcome.transpose() {
        Some(reply) => {
            let reply = Unsent::of_write(reply.into(), session, &socket.backlog);
            socket.send(session, reply).await
        }
        None => {
            session.is_closing = true;
            Ok(())
        }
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
