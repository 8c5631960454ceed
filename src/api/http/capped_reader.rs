//! Keeps a connection's read buffer small.
//!
//! hyper doubles that buffer whenever one read fills it, and the connection keeps it while it
//! idles. Thousands of clients that had each sent one large body would hold a gigabyte, which no
//! budget counts.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, ReadBuf, Take};

/// One byte short of hyper's buffer of 16 KiB, so that no read fills it.
const MAX_READ: u64 = (16 << 10) - 1;

/// A stream whose reads return at most [`MAX_READ`] bytes each. Writes pass through.
pub(super) struct CappedReader<S>(Take<S>);

impl<S: AsyncRead + Unpin> CappedReader<S> {
    pub fn new(stream: S) -> Self {
        Self(stream.take(MAX_READ))
    }

    fn stream(self: Pin<&mut Self>) -> Pin<&mut S> {
        Pin::new(self.get_mut().0.get_mut())
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for CappedReader<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        self.0.set_limit(MAX_READ);
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for CappedReader<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write(context, bytes)
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        self.stream().poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.get_ref().is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
