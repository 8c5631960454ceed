//! One connection: reads commands, runs them, and writes their replies in order.
//!
//! Pipelined commands, and the keys of a get, run concurrently as long as no two have the same key.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::command::{Command, GetOptions, Line};
use super::parser::{Parser, is_plain_set};
use super::session::Session;
use super::shared::Shared;
use super::stats::{self, Counter};
use super::syntax::line;
use super::{classic, meta};
use crate::api::backlog::{Backlog, Claim, WaitsFor};
use crate::api::tcp::STALL;
use crate::{Applied, Code, Error};

/// Long, since pools keep their connections. A client that has not logged in gets only [`STALL`].
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// The time for all of one large command.
const TRANSFER_TIMEOUT: Duration = Duration::from_secs(120);
/// Up to this much is buffered each way without drawing on any budget.
const SMALL_BUFFER: usize = 64 << 10;
const MAX_TASKS: usize = 32;
/// What the replies of the tasks that run together should add up to.
const TARGET_BYTES: usize = 1 << 20;
const TOO_LARGE: &str = "SERVER_ERROR object too large for cache";

/// The smallest part of a pipeline.
enum Task {
    Get(Bytes, GetOptions),
    EndOfGet,
    Other(Line),
}

struct Connection<'a, S> {
    stream: S,
    backlog: &'a Arc<Backlog>,
    session: Session<'a>,
    /// Those that will run together.
    tasks: Vec<Task>,
    /// It follows the size of the latest replies, so that a get of many large values holds few at a time.
    capacity: usize,
    output: Vec<u8>,
    /// An error has ended the reply of the get that is being answered.
    has_get_failed: bool,
    is_closing: bool,
}

/// Serves a client until it leaves, stalls or breaks the protocol, or until `stopping` is cancelled.
pub async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    backlog: &Arc<Backlog>,
    shared: &Shared,
    stopping: &CancellationToken,
) -> io::Result<()> {
    shared.stats.count(Counter::Opened);
    backlog.set_waits_for(WaitsFor::Node);
    let mut connection = Connection {
        stream,
        backlog,
        session: Session::new(shared),
        tasks: Vec::new(),
        capacity: 4,
        output: Vec::new(),
        has_get_failed: false,
        is_closing: false,
    };
    connection.converse(stopping).await?;
    timeout(STALL, connection.stream.shutdown()).await?
}

/// Tells a client that the listener has too many.
pub async fn refuse(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    stream
        .write_all(&line("ERROR Too many open connections"))
        .await?;
    stream.shutdown().await?;
    // To close with a command unread would reset the connection, and might discard the error.
    tokio::io::copy(&mut stream, &mut tokio::io::sink())
        .await
        .map(drop)
}

impl<'a, S: AsyncRead + AsyncWrite + Unpin> Connection<'a, S> {
    async fn converse(&mut self, stopping: &CancellationToken) -> io::Result<()> {
        let mut parser = Parser::default();
        let mut input = BytesMut::new();
        let mut room = None;
        let mut deadline = Instant::now() + STALL;
        loop {
            let mut made_progress = false;
            while !self.is_closing
                && let Some(line) = parser.next(&mut input)
            {
                made_progress = true;
                self.take(line).await?;
            }
            self.run_tasks().await?;
            if made_progress && room.take().is_some() {
                input = BytesMut::from(&input[..]);
            }
            self.flush().await?;
            if self.is_closing {
                return Ok(());
            }

            // Bytes that finish no command buy no time, or a trickle would hold the connection.
            if !parser.is_in_command() && !self.session.must_log_in() {
                deadline = Instant::now() + IDLE_TIMEOUT;
            } else if made_progress {
                deadline = Instant::now() + STALL;
            } else if room.is_none() {
                deadline = deadline.min(Instant::now() + STALL);
            }
            if parser.room_needed() > SMALL_BUFFER && room.is_none() {
                room = self.reserve(parser.room_needed()).await;
                if room.is_none() {
                    self.output = line("SERVER_ERROR out of memory reading request");
                    return self.flush().await;
                }
                deadline = Instant::now() + TRANSFER_TIMEOUT;
            }

            input.reserve(if room.is_some() { SMALL_BUFFER } else { 4096 });
            let read = timeout_at(deadline, self.stream.read_buf(&mut input));
            match stopping
                .run_until_cancelled(read)
                .await
                .transpose()?
                .transpose()?
            {
                Some(1..) => {}
                _ => return Ok(()),
            }
        }
    }

    /// A client that has not logged in gets none.
    async fn reserve(&self, bytes: usize) -> Option<SemaphorePermit<'a>> {
        if self.session.must_log_in() {
            return None;
        }
        let permits = self
            .session
            .shared
            .command_budget
            .acquire_many(bytes as u32);
        timeout(STALL, permits).await.ok()?.ok()
    }

    async fn take(&mut self, line: Line) -> io::Result<()> {
        if line.command != Command::Quit && self.session.must_log_in() {
            self.run_tasks().await?;
            return self.log_in(line).await;
        }
        let Command::Get { keys, options } = line.command else {
            return self.push(Task::Other(line)).await;
        };
        for key in keys {
            self.push(Task::Get(key, options)).await?;
        }
        self.push(Task::EndOfGet).await
    }

    /// As in Memcached, the first `set` brings the credentials as its value.
    async fn log_in(&mut self, Line { command, noreply }: Line) -> io::Result<()> {
        let (is_accepted, reply) = match command {
            Command::Store(store) if self.session.log_in(&store.bytes) => (true, "STORED"),
            Command::Store(_) => (false, "CLIENT_ERROR authentication failure"),
            _ => (false, "CLIENT_ERROR unauthenticated"),
        };
        self.is_closing = noreply && !is_accepted;
        self.send(if noreply { Vec::new() } else { line(reply) })
            .await
    }

    async fn push(&mut self, task: Task) -> io::Result<()> {
        let runs_alone = task.runs_alone();
        let has_same_key = |other: &Task| task.key().is_some() && other.key() == task.key();
        if runs_alone || self.tasks.len() >= self.capacity || self.tasks.iter().any(has_same_key) {
            self.run_tasks().await?;
        }
        if self.is_closing {
            return Ok(());
        }
        self.tasks.push(task);
        if runs_alone {
            self.run_tasks().await?;
        }
        Ok(())
    }

    async fn run_tasks(&mut self) -> io::Result<()> {
        let tasks = std::mem::take(&mut self.tasks);
        if tasks.is_empty() {
            return Ok(());
        }
        let running = Vec::from_iter(tasks.iter().map(|task| task.run(&self.session)));
        let replies = join_all(running).await;
        let bytes: usize = replies.iter().flatten().map(Vec::len).sum();
        self.capacity =
            (TARGET_BYTES * tasks.len() / bytes.max(1)).clamp(1, MAX_TASKS.min(4 * self.capacity));

        for (task, reply) in tasks.into_iter().zip(replies) {
            match task {
                Task::EndOfGet if self.has_get_failed => self.has_get_failed = false,
                Task::Get(..) if self.has_get_failed => {}
                Task::Other(Line {
                    command: Command::Quit,
                    ..
                }) => self.is_closing = true,
                // The client would never learn that its write has failed, or may have.
                Task::Other(Line { noreply: true, .. }) => {
                    self.is_closing |= reply
                        .is_err_and(|it| !matches!(it.code, Code::NotANumber | Code::TooLarge));
                }
                task => {
                    self.has_get_failed = matches!(task, Task::Get(..)) && reply.is_err();
                    self.send(reply.unwrap_or_else(|error| line(&error_line(error))))
                        .await?;
                }
            }
        }
        Ok(())
    }

    async fn send(&mut self, reply: Vec<u8>) -> io::Result<()> {
        if self.output.len() + reply.len() > SMALL_BUFFER {
            self.flush().await?;
        }
        if reply.len() <= SMALL_BUFFER {
            self.output.extend_from_slice(&reply);
            return Ok(());
        }
        let pieces = self.backlog.hold(Claim::Reply, reply.into());
        for piece in pieces.ok_or(io::ErrorKind::OutOfMemory)? {
            write(&mut self.stream, &piece, self.backlog).await?;
        }
        Ok(())
    }

    async fn flush(&mut self) -> io::Result<()> {
        if !self.output.is_empty() {
            write(&mut self.stream, &self.output, self.backlog).await?;
            self.output.clear();
            self.output.shrink_to(4096);
        }
        Ok(())
    }
}

impl<S> Drop for Connection<'_, S> {
    fn drop(&mut self) {
        self.session.shared.stats.count(Counter::Closed);
    }
}

impl Task {
    fn key(&self) -> Option<&Bytes> {
        match self {
            Self::Get(key, _) => Some(key),
            Self::EndOfGet => None,
            Self::Other(line) => line.command.key(),
        }
    }

    fn runs_alone(&self) -> bool {
        let Self::Other(Line { command, .. }) = self else {
            return false;
        };
        command.key().is_none() && !matches!(command, Command::Fixed(_))
    }

    async fn run(&self, session: &Session<'_>) -> Result<Vec<u8>, Error> {
        let command = match self {
            Self::Get(key, options) => return classic::get(session, key, *options).await,
            Self::EndOfGet => return Ok(line("END")),
            Self::Other(line) => &line.command,
        };
        let reply = Box::pin(run_command(session, command)).await;
        // The value that a `set` was to replace would be stale.
        if let Some(key) = command.key().filter(|_| is_plain_set(command))
            && reply.as_ref().is_err_and(|it| it.code == Code::TooLarge)
        {
            Box::pin(session.delete(key)).await?;
        }
        reply
    }
}

async fn run_command(session: &Session<'_>, command: &Command) -> Result<Vec<u8>, Error> {
    match command {
        Command::Store(store) => classic::store(session, store, is_plain_set(command)).await,
        Command::Delete { key } => classic::delete(session, key).await,
        Command::Adjust { key, step } => classic::adjust(session, key, *step).await,
        Command::Touch { key, exptime } => classic::touch(session, key, *exptime).await,
        Command::Meta(meta) => Box::pin(meta::run(session, meta)).await,
        Command::Flush => classic::flush(session).await,
        Command::Stats { group } => {
            let Shared {
                stats, env, access, ..
            } = session.shared;
            Ok(stats::reply(stats, env, access, group.as_deref()))
        }
        Command::Fixed(reply) => Ok(line(reply)),
        Command::TooLarge { stale_key } => {
            if let Some(key) = stale_key {
                session.delete(key).await?;
            }
            Ok(line(TOO_LARGE))
        }
        // The connection has dealt with these.
        Command::Get { .. } | Command::Quit => Ok(Vec::new()),
    }
}

fn error_line(error: Error) -> String {
    // A line break would let a user's text pass for another reply.
    let detail = error.detail.replace(['\r', '\n'], " ");
    match (error.code, error.applied) {
        (_, Applied::Unknown) => format!("SERVER_ERROR {detail} (it may have taken effect)"),
        (Code::NotANumber, _) => {
            "CLIENT_ERROR cannot increment or decrement non-numeric value".into()
        }
        (Code::TooLarge, _) => TOO_LARGE.into(),
        (Code::Unauthorized | Code::Forbidden, _) => format!("CLIENT_ERROR {detail}"),
        _ => format!("SERVER_ERROR {detail}"),
    }
}

async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    bytes: &[u8],
    backlog: &Backlog,
) -> io::Result<()> {
    let write = async {
        stream.write_all(bytes).await?;
        stream.flush().await
    };
    backlog.set_waits_for(WaitsFor::Client);
    let written = timeout(TRANSFER_TIMEOUT, write).await;
    backlog.set_waits_for(WaitsFor::Node);
    written?
}
