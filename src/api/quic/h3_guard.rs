//! Checks the framing of HTTP/3 streams before the `h3` crate reads them.
//!
//! h3 0.0.8 takes an empty DATA frame, or a stream that ends inside a frame, for the end of the body,
//! and so would have half a value stored as a whole one. It also buffers every other kind of frame
//! whole, however long it claims to be. Here empty DATA frames are dropped, and the rest are errors.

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

pub struct Stream<S> {
    inner: S,
    framing: Framing,
}

#[derive(Default)]
struct Framing {
    unread: Bytes,
    /// A unidirectional stream has its type before its first frame.
    type_is_due: bool,
    /// As much of a frame's type and length as has come.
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
            if !std::mem::take(&mut self.type_is_due) {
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

impl<S> Stream<S> {
    fn new(inner: S) -> Self {
        Self {
            inner,
            framing: Framing::default(),
        }
    }
}

impl<S: RecvStream> RecvStream for Stream<S> {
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

impl<S: SendStream<Bytes>> SendStream<Bytes> for Stream<S> {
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

impl<S: BidiStream<Bytes>> BidiStream<Bytes> for Stream<S> {
    type SendStream = S::SendStream;
    type RecvStream = Stream<S::RecvStream>;

    fn split(self) -> (Self::SendStream, Self::RecvStream) {
        let (sender, inner) = self.inner.split();
        (
            sender,
            Stream {
                inner,
                framing: self.framing,
            },
        )
    }
}

impl<C: OpenStreams<Bytes>> OpenStreams<Bytes> for Guarded<C> {
    type BidiStream = Stream<C::BidiStream>;
    type SendStream = C::SendStream;

    fn poll_open_bidi(&mut self, cx: &mut Context) -> Polled<Self::BidiStream> {
        self.0.poll_open_bidi(cx).map_ok(Stream::new)
    }

    fn poll_open_send(&mut self, cx: &mut Context) -> Polled<Self::SendStream> {
        self.0.poll_open_send(cx)
    }

    fn close(&mut self, code: h3::error::Code, reason: &[u8]) {
        self.0.close(code, reason);
    }
}

impl<C: Connection<Bytes>> Connection<Bytes> for Guarded<C> {
    type RecvStream = Stream<C::RecvStream>;
    type OpenStreams = Guarded<C::OpenStreams>;

    fn poll_accept_recv(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::RecvStream, ConnectionErrorIncoming>> {
        let framing = Framing {
            type_is_due: true,
            ..Framing::default()
        };
        self.0
            .poll_accept_recv(cx)
            .map_ok(|inner| Stream { inner, framing })
    }

    fn poll_accept_bidi(
        &mut self,
        cx: &mut Context,
    ) -> Poll<Result<Self::BidiStream, ConnectionErrorIncoming>> {
        self.0.poll_accept_bidi(cx).map_ok(Stream::new)
    }

    fn opener(&self) -> Self::OpenStreams {
        Guarded(self.0.opener())
    }
}
