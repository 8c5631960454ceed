//! Goes on reading from a client that does not read.
//!
//! Many clients send a whole pipeline before they read any reply. If the node then stopped reading
//! until its replies were taken, each side would wait for the other for ever. The requests are kept
//! and not the replies, since a short request can have a long reply.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

use super::backlog::{Backlog, Charge, Claim};
use super::linger::Linger;
use crate::quic::Meter;

/// A write must have waited this long, so that a client which does read is only slowed down.
const PATIENCE: Duration = Duration::from_millis(100);
const CHUNK: usize = 64 << 10;
/// The memory that a chunk takes besides its bytes.
const CHUNK_OVERHEAD: usize = 100;

pub struct ReadAhead {
    stream: TcpStream,
    backlog: Arc<Backlog>,
    /// What was read while a write waited. A chunk that has found no room yet is the last.
    chunks: VecDeque<(Bytes, Option<Charge>)>,
    /// While a write waits: when to read ahead.
    timer: Option<Pin<Box<Sleep>>>,
    linger: Linger,
}

impl ReadAhead {
    pub fn new(stream: TcpStream, backlog: Arc<Backlog>) -> Self {
        Self {
            stream,
            backlog,
            chunks: VecDeque::new(),
            timer: None,
            linger: Linger::new(),
        }
    }

    fn after_write(
        &mut self,
        context: &mut Context,
        written: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let outcome = match written {
            Poll::Ready(outcome) => outcome,
            Poll::Pending => Err(ready!(self.read_ahead(context))),
        };
        if let Ok(bytes) = outcome {
            self.linger.note_written(bytes);
        }
        let has_waited = self.timer.take().is_some();
        if has_waited {
            self.backlog.note_progress();
        }
        if outcome
            .as_ref()
            .is_err_and(|error| error.kind() == ErrorKind::TimedOut)
        {
            self.backlog.close("it has taken nothing for too long");
        }
        Poll::Ready(outcome)
    }

    /// Ends only if the connection fails.
    fn read_ahead(&mut self, context: &mut Context) -> Poll<io::Error> {
        loop {
            let timer = self.timer.get_or_insert_with(|| Box::pin(sleep(PATIENCE)));
            ready!(timer.as_mut().poll(context));

            if let Some((bytes, charge @ None)) = self.chunks.back_mut() {
                *charge = self
                    .backlog
                    .charge(Claim::Requests, bytes.len() + CHUNK_OVERHEAD);
                if charge.is_none() {
                    self.timer = None;
                    continue;
                }
                self.backlog.note_progress();
            }

            let mut chunk = vec![0; CHUNK];
            let mut buffer = ReadBuf::new(&mut chunk);
            if let Err(error) = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer)) {
                return Poll::Ready(error);
            }
            if buffer.filled().is_empty() {
                return Poll::Pending;
            }
            self.chunks
                .push_back((Bytes::copy_from_slice(buffer.filled()), None));
            // The task may have been waiting for just these bytes.
            context.waker().wake_by_ref();
        }
    }
}

impl AsyncRead for ReadAhead {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        if self.chunks.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        // A socket makes its reader yield now and then, and so must this.
        ready!(tokio::task::coop::poll_proceed(context)).made_progress();
        let (bytes, _) = &mut self.chunks[0];
        let count = bytes.len().min(buffer.remaining());
        buffer.put_slice(&bytes[..count]);
        bytes.advance(count);
        if bytes.is_empty() {
            self.chunks.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ReadAhead {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.after_write(context, written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.stream).poll_write_vectored(context, parts);
        self.after_write(context, written)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        let Self { linger, stream, .. } = &mut *self;
        linger.poll_close(stream, context)
    }
}
