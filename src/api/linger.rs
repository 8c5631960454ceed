//! Closes a connection without losing its last replies.
//!
//! If a closed socket has unread input, or gets more, the kernel resets the connection and drops what it
//! has yet to send. Those replies may hold the only copy of what was popped.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

/// How long a client has to read its last reply.
const LINGER: Duration = Duration::from_secs(5);
/// What a client's kernel takes even if the client does not read.
const RECEIVE_BUFFER: usize = 32 << 10;

pub struct Linger {
    written_bytes: usize,
    /// Whether replies may be left on this side, or the client is still sending.
    is_needed: bool,
    last_write: Instant,
    /// Set once the sending side is shut down.
    deadline: Option<Pin<Box<Sleep>>>,
}

impl Linger {
    pub fn new() -> Self {
        Self {
            written_bytes: 0,
            is_needed: false,
            last_write: Instant::now(),
            deadline: None,
        }
    }

    pub fn note_written(&mut self, bytes: usize) {
        self.written_bytes = self.written_bytes.saturating_add(bytes);
        self.is_needed = self.written_bytes > RECEIVE_BUFFER;
        self.last_write = Instant::now();
    }

    /// Shuts down the sending side, and discards input until the client closes too. It does not wait
    /// for a client that is idle and has got all its replies.
    pub fn poll_close(
        &mut self,
        stream: &mut TcpStream,
        context: &mut Context,
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(stream);
        let deadline = match &mut self.deadline {
            Some(deadline) => deadline,
            unset => {
                ready!(stream.as_mut().poll_shutdown(context))?;
                unset.insert(Box::pin(sleep_until(self.last_write + LINGER)))
            }
        };

        let mut discarded = [0; 16 << 10];
        while deadline.as_mut().poll(context).is_pending() {
            let mut buffer = ReadBuf::new(&mut discarded);
            match stream.as_mut().poll_read(context, &mut buffer) {
                Poll::Ready(Ok(())) if !buffer.filled().is_empty() => self.is_needed = true,
                Poll::Pending if self.is_needed => return Poll::Pending,
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }
}
