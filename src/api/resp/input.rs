//! The bytes that one connection has read, and the limits on waiting for more.

use std::io;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use tokio::io::AsyncReadExt;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::CancellationToken;

use super::output::{SMALL_BUFFER, Stream, TRANSFER_TIMEOUT};
use super::session::Session;
use super::shared::Shared;
use super::wire::{MAX_COMMAND, Parser};
use crate::api::tcp::STALL;

/// The first packet of a longer pipeline has at least this many bytes.
const MIN_SEGMENT: usize = 512;
/// How long to wait for further commands before taking a pipeline to have ended.
const PIPELINE_GAP: Duration = Duration::from_millis(20);
/// So the slowest upload that may finish brings about 8 KiB a second.
const VALUE_PIECE: usize = 256 << 10;
/// A client that sends more behind a command which is blocked is taken to have left.
const MAX_BEHIND_BLOCKED: usize = 1 << 20;

pub struct Input<'a> {
    shared: &'a Shared,
    buffer: BytesMut,
    parser: Parser,
    /// How many bytes have been read since a command was last complete.
    pub received: usize,
    /// The share of the listener's budget that a large command holds while it arrives.
    pub reservation: Option<OwnedSemaphorePermit>,
    /// The connection is closed if nothing has come by then.
    pub deadline: Instant,
    /// Why the connection must be closed, once the commands before the error have run.
    pub protocol_error: Option<String>,
    /// Whether bytes have come while a command was blocked, and have not been looked at.
    pub has_unseen: bool,
}

impl<'a> Input<'a> {
    pub fn new(shared: &'a Shared) -> Self {
        Self {
            shared,
            buffer: BytesMut::new(),
            parser: Parser::default(),
            received: 0,
            reservation: None,
            deadline: Instant::now() + STALL,
            protocol_error: None,
            has_unseen: false,
        }
    }

    /// The complete commands in the buffer, up to the first protocol error.
    pub fn take_commands(&mut self) -> Vec<Vec<Bytes>> {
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

    /// See [`Parser::begin_large_value`].
    pub fn begin_large_value(&mut self) -> Option<(Bytes, usize)> {
        self.parser.begin_large_value()
    }

    /// The next piece of a large value, of which `at_most` bytes are left. A client must send each in time.
    pub async fn read_value(
        &mut self,
        stream: &mut impl Stream,
        at_most: usize,
    ) -> io::Result<Bytes> {
        let length = at_most.min(VALUE_PIECE);
        let deadline = Instant::now() + STALL;
        while self.buffer.len() < length {
            self.receive_by(stream, deadline).await?;
        }
        Ok(self.buffer.split_to(length).freeze())
    }

    /// The command whose large value has been read. `None` after a protocol error.
    pub async fn read_rest_of_command(
        &mut self,
        stream: &mut impl Stream,
    ) -> io::Result<Option<Vec<Bytes>>> {
        let deadline = Instant::now() + STALL;
        loop {
            match self.parser.next(&mut self.buffer) {
                Ok(None) => self.receive_by(stream, deadline).await?,
                Ok(words) => return Ok(words),
                Err(cause) => {
                    self.protocol_error = Some(cause);
                    return Ok(None);
                }
            }
        }
    }

    pub fn unfinished_bytes(&self) -> usize {
        self.parser.held_bytes() + self.buffer.len()
    }

    /// Whether the bytes just taken ended with a command, and were too few to have been cut short.
    pub fn was_short_and_whole(&self) -> bool {
        self.received < MIN_SEGMENT && self.unfinished_bytes() == 0 && self.protocol_error.is_none()
    }

    pub fn needs_reservation(&self) -> bool {
        self.unfinished_bytes() > SMALL_BUFFER
            && self.reservation.is_none()
            && self.protocol_error.is_none()
    }

    /// Reserves room for the largest command at once. Commands that reserved it bit by bit could
    /// each hold a part of the budget and wait for the rest.
    pub async fn reserve(&mut self, session: &Session) {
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
    pub fn take_reservation(&mut self) -> Option<OwnedSemaphorePermit> {
        let reservation = self.reservation.take()?;
        self.buffer = BytesMut::from(&self.buffer[..]);
        Some(reservation)
    }

    /// Waits for more bytes. `false` if the client has left. It returns early if the node stops.
    pub async fn read(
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
    pub async fn arrives_soon(&mut self, stream: &mut impl Stream) -> bool {
        matches!(
            timeout(PIPELINE_GAP, self.receive(stream)).await,
            Ok(Ok(1..))
        )
    }

    /// Keeps what the client sends while its command is blocked. It returns once the client has left, or has sent
    /// too much for that to be noticed.
    pub async fn client_gone(&mut self, stream: &mut impl Stream) {
        while self.buffer.len() <= MAX_BEHIND_BLOCKED
            && matches!(self.receive(stream).await, Ok(1..))
        {
            self.has_unseen = true;
        }
    }

    async fn receive_by(&mut self, stream: &mut impl Stream, deadline: Instant) -> io::Result<()> {
        match timeout_at(deadline, self.receive(stream)).await?? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => Ok(()),
        }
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
