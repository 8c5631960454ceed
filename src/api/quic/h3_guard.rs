//! Checks the framing of HTTP/3 streams before the `h3` crate reads them.
//!
//! h3 0.0.8 takes an empty DATA frame, or a stream that ends inside a frame, for the end of the
//! body, and so would have half a value stored as a whole one. It also buffers every other kind of
//! frame whole, however long it claims to be. So this wrapper drops empty DATA frames, and reports
//! a truncated or oversized frame as an error.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use h3::quic::{
    BidiStream, Connection, ConnectionErrorIncoming, OpenStreams, RecvStream, SendStream,
    StreamErrorIncoming, StreamId, WriteBuf,
};
use quinn::VarInt;
use quinn_proto::coding::Codec;

/// The longest frame that is not DATA. A request's head holds a key of 8 KiB, percent-encoded.
pub const MAX_HEAD: u64 = 64 << 10;
const DATA: u64 = 0;

type Polled<T> = Poll<Result<T, StreamErrorIncoming>>;

/// A connection whose incoming streams are checked.
pub struct Guarded<C>(pub C);

pub struct GuardedStream<S> {
    inner: S,
    framing: Framing,
}

/// Follows a stream's frame boundaries as its bytes pass.
#[derive(Default)]
struct Framing {
    /// Bytes that have been received, but not passed on yet.
    unread: Bytes,
    /// A unidirectional stream has its type before its first frame.
    expects_stream_type: bool,
    /// The part of a frame's type and length that has arrived so far.
    head: Vec<u8>,
    payload_left: u64,
}

impl Framing {
    /// The next frame head or piece of payload, or `None` if more must be read.
    fn next(&mut self) -> Result<Option<Bytes>, &'static str> {
        while self.unread.has_remaining() {
            if self.payload_left > 0 {
                let length = self.payload_left.min(self.unread.len() as u64);
                self.payload_left -= length;
                return Ok(Some(self.unread.split_to(length as usize)));
            }
            self.head.push(self.unread.get_u8());
            let mut head = &self.head[..];
            let Ok(kind) = VarInt::decode(&mut head).map(u64::from) else {
                continue;
            };
            if !std::mem::take(&mut self.expects_stream_type) {
                match (kind, VarInt::decode(&mut head).map(u64::from)) {
                    (_, Err(_)) => continue,
                    (DATA, Ok(0)) => {
                        self.head.clear();
                        continue;
                    }
                    (DATA, Ok(length)) | (_, Ok(length @ ..=MAX_HEAD)) => {
                        self.payload_left = length
                    }
                    _ => return Err("a frame is too long"),
                }
            }
            return Ok(Some(std::mem::take(&mut self.head).into()));
        }
        Ok(None)
    }
}

impl<S> GuardedStream<S> {
    fn new(inner: S) -> Self {
        Self {
            inner,
            framing: Framing::default(),
        }
    }
}

impl<S: RecvStream> RecvStream for GuardedStream<S> {
    type Buf = Bytes;

    fn poll_data(&mut self, cx: &mut Context) -> Polled<Option<Bytes>> {
        let broken = |why: &str| StreamErrorIncoming::Unknown(why.into());
        loop {
            if let Some(piece) = self.framing.next().map_err(broken)? {
                return Poll::Ready(Ok(Some(piece)));
            }
            match ready!(self.inner.poll_data(cx))? {
                Some(mut chunk) => self.framing.unread = chunk.copy_to_bytes(chunk.remaining()),
                None if self.framing.payload_left == 0 && self.framing.head.is_empty() => {
                    return Poll::Ready(Ok(None));
                }
                None => return Poll::Ready(Err(broken("the stream ended inside a frame"))),
            }
        }
    }

    /// h3-quinn panics if this comes while it waits for data. Dropping the stream stops it as well.
    fn stop_sending(&mut self, _code: u64) {}

    fn recv_id(&self) -> StreamId {
        self.inner.recv_id()
    }
}

impl<S: SendStream<Bytes>> SendStream<Bytes> for GuardedStream<S> {
    fn poll_ready(&mut self, cx: &mut Context) -> Polled<()> {
        self.inner.poll_ready(cx)
    }

    fn send_data<T: Into<WriteBuf<Bytes>>>(&mut self, data: T) -> Result<(), StreamErrorIncoming> {
        self.inner.send_data(data)
    }

    fn poll_finish(&mut self, cx: &mut Context) -> Polled<()> {
        self.inner.poll_finish(cx)
    }

    fn reset(&mut self, code: u64) {
        self.inner.reset(code);
    }

    fn send_id(&self) -> StreamId {
        self.inner.send_id()
    }
}

impl<S: BidiStream<Bytes>> BidiStream<Bytes> for GuardedStream<S> {
    type SendStream = S::SendStream;
    type RecvStream = GuardedStream<S::RecvStream>;

    fn split(self) -> (Self::SendStream, Self::RecvStream) {
        let (sender, inner) = self.inner.split();
        (
            sender,
            GuardedStream {
                inner,
                framing: self.framing,
            },
        )
    }
}

impl<C: OpenStreams<Bytes>> OpenStreams<Bytes> for Guarded<C> {
    type BidiStream = GuardedStream<C::BidiStream>;
    type SendStream = C::SendStream;

    fn poll_open_bidi(&mut self, cx: &mut Context) -> Polled<Self::BidiStream> {
        self.0.poll_open_bidi(cx).map_ok(GuardedStream::new)
    }

    fn poll_open_send(&mut self, cx: &mut Context) -> Polled<Self::SendStream> {
        self.0.poll_open_send(cx)
    }

    fn close(&mut self, code: h3::error::Code, reason: &[u8]) {
        self.0.close(code, reason);
    }
}

impl<C: Connection<Bytes>> Connection<Bytes> for Guarded<C> {
    type RecvStream = GuardedStream<C::RecvStream>;
    type OpenStreams = Guarded<C::OpenStreams>;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::RecvStream, ConnectionErrorIncoming>> {
        let framing = Framing {
            expects_stream_type: true,
            ..Framing::default()
        };
        self.0
            .poll_accept_recv(cx)
            .map_ok(|inner| GuardedStream { inner, framing })
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::BidiStream, ConnectionErrorIncoming>> {
        self.0.poll_accept_bidi(cx).map_ok(GuardedStream::new)
    }

    fn opener(&self) -> Self::OpenStreams {
        Guarded(self.0.opener())
    }
}
