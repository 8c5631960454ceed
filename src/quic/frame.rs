//! A frame is one message on a stream: a length of 4 bytes, an id of 8, and a body of that length
//! in MessagePack.
//!
//! Both numbers are big-endian. A reply has the id of its call.

use std::cell::Cell;

use quinn::RecvStream;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::AsyncReadExt;

/// The length of a frame's header.
pub const HEADER: usize = 12;
/// A longer frame gets a stream of its own, so that it holds up no other.
pub const SMALL: usize = 64 << 10;

const CUT_SHORT: &str = "a stream ended in the middle of a frame";

/// How a struct is written.
#[derive(Clone, Copy)]
pub enum Style {
    /// As an array, which is the fastest. It is for peers, which check each other's version.
    Positional,
    /// As a map, so that a later release can add fields.
    Named,
}

/// An encoded message, with its header.
pub struct Frame(Vec<u8>);

thread_local! {
    /// The buffer of the last small frame that this thread dropped. To reuse it saves an
    /// allocation.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

impl Frame {
    /// Encodes a message, with the id 0.
    pub fn new(message: &impl Serialize, style: Style) -> Result<Self, String> {
        let mut frame = Self::empty();
        match style {
            Style::Positional => rmp_serde::encode::write(&mut frame.0, message),
            Style::Named => rmp_serde::encode::write_named(&mut frame.0, message),
        }
        .map_err(|error| format!("the message cannot be encoded: {error}"))?;
        let length = frame.0.len() - HEADER;
        let length = u32::try_from(length)
            .map_err(|_| format!("a message of {length} bytes is too large"))?;
        frame.0[..4].copy_from_slice(&length.to_be_bytes());
        Ok(frame)
    }

    /// A frame with no body.
    pub fn empty() -> Self {
        let mut bytes = SPARE.take();
        bytes.clear();
        bytes.extend_from_slice(&[0; HEADER]);
        Self(bytes)
    }

    pub fn with_id(mut self, id: u64) -> Self {
        self.0[4..HEADER].copy_from_slice(&id.to_be_bytes());
        self
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        std::mem::take(&mut self.0)
    }
}

impl Drop for Frame {
    fn drop(&mut self) {
        if (1..=2 * SMALL).contains(&self.0.capacity()) {
            SPARE.set(std::mem::take(&mut self.0));
        }
    }
}

#[derive(Clone, Copy)]
pub struct Header {
    pub length: usize,
    pub id: u64,
}

impl Header {
    /// Reads the header at the start of `bytes`, if all of it is there.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (length, rest) = bytes.split_first_chunk()?;
        let id = u64::from_be_bytes(*rest.first_chunk()?);
        Some(Self {
            length: u32::from_be_bytes(*length) as usize,
            id,
        })
    }
}

/// Decodes the body of a frame, in either [`Style`].
pub fn decode<T: DeserializeOwned>(body: &[u8]) -> Result<T, rmp_serde::decode::Error> {
    let mut decoder = rmp_serde::Deserializer::from_read_ref(body);
    // The default depth would let a message take more stack than a task has.
    decoder.set_max_depth(32);
    T::deserialize(&mut decoder)
}

/// A frame that has been received, and not yet decoded.
pub struct RawFrame<'a> {
    pub id: u64,
    pub body: &'a [u8],
}

/// Cuts a stream into frames. Its buffer grows with the bytes that arrive, not with those
/// announced.
pub struct FrameReader {
    stream: RecvStream,
    buffer: Vec<u8>,
    /// Where the unread part of the buffer starts.
    start: usize,
}

impl FrameReader {
    pub fn new(stream: RecvStream) -> Self {
        Self {
            stream,
            buffer: Vec::new(),
            start: 0,
        }
    }

    /// The next frame's header, or `None` if the stream has ended before it.
    pub async fn header(&mut self, max_length: usize) -> Result<Option<Header>, String> {
        loop {
            if let Some(header) = Header::parse(&self.buffer[self.start..]) {
                if header.length > max_length {
                    return Err(format!(
                        "a frame of {} bytes is over the limit of {max_length}",
                        header.length
                    ));
                }
                self.start += HEADER;
                return Ok(Some(header));
            }
            if !self.fill().await? {
                return if self.buffer.is_empty() {
                    Ok(None)
                } else {
                    Err(CUT_SHORT.into())
                };
            }
        }
    }

    /// The body of the frame whose header was just read.
    pub async fn body(&mut self, header: Header) -> Result<&[u8], String> {
        while self.buffer.len() - self.start < header.length {
            if !self.fill().await? {
                return Err(CUT_SHORT.into());
            }
        }
        self.start += header.length;
        Ok(&self.buffer[self.start - header.length..self.start])
    }

    /// The next frame, which must be there.
    pub async fn expect_frame(&mut self, max_length: usize) -> Result<RawFrame<'_>, String> {
        let header = self.header(max_length).await?.ok_or(CUT_SHORT)?;
        let body = self.body(header).await?;
        Ok(RawFrame {
            id: header.id,
            body,
        })
    }

    /// Reads whatever has arrived, and returns false at the end of the stream.
    async fn fill(&mut self) -> Result<bool, String> {
        self.buffer.drain(..std::mem::take(&mut self.start));
        // Gives back the memory of a large frame.
        if self.buffer.len() < SMALL {
            self.buffer.shrink_to(4 * SMALL);
        }
        self.buffer.reserve(8 << 10);
        let count = self.stream.read_buf(&mut self.buffer).await;
        count
            .map(|count| count > 0)
            .map_err(|error| root_cause(&error))
    }
}

/// quinn's stream errors say only "connection lost", and keep the reason in their source.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
