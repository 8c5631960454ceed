//! Drives the streams of one connection, in both directions.

use std::convert::Infallible;
use std::sync::Arc;

use quinn::{Connection, ConnectionError, RecvStream, SendStream};
use tokio::task::JoinSet;

use super::frame::{Frame, FrameReader, RawFrame, root_cause};
use super::outbox::Outbox;

/// A greeting comes before the other side is known, so it must not take much memory.
const MAX_GREETING: usize = 4096;

/// A connection with its long-lived stream, which the dialer opens.
pub struct Session {
    connection: Connection,
    reader: FrameReader,
    writer: SendStream,
}

/// One side of a session: the caller or the responder.
pub trait Side: Send + Sync + 'static {
    /// The frames that this side wants to send.
    fn outbox(&self) -> &Outbox;

    /// Takes in the frames of one stream until it ends.
    fn read(
        self: Arc<Self>,
        stream: FrameReader,
    ) -> impl Future<Output = Result<(), String>> + Send;
}

impl Session {
    /// Opens the long-lived stream of a connection that this side dialed.
    pub async fn open(connection: Connection) -> Result<Self, String> {
        let stream = connection.open_bi().await;
        Self::new(connection, stream)
    }

    /// Waits for the long-lived stream of a connection that the other side dialed.
    pub async fn accept(connection: Connection) -> Result<Self, String> {
        let stream = connection.accept_bi().await;
        Self::new(connection, stream)
    }

    fn new(
        connection: Connection,
        stream: Result<(SendStream, RecvStream), ConnectionError>,
    ) -> Result<Self, String> {
        let (writer, reader) = stream.map_err(|error| error.to_string())?;
        Ok(Self {
            connection,
            reader: FrameReader::new(reader),
            writer,
        })
    }

    pub fn connection(&self) -> &Connection {
        &self.connection
    }

    /// Sends this side's first frame.
    pub async fn greet(&mut self, frame: Frame) -> Result<(), String> {
        self.writer
            .write_all(frame.bytes())
            .await
            .map_err(|error| root_cause(&error))
    }

    /// Receives the other side's first frame.
    pub async fn read_greeting(&mut self) -> Result<RawFrame<'_>, String> {
        self.reader.expect_frame(MAX_GREETING).await
    }

    /// Carries frames until the connection fails, and returns why it did.
    pub async fn run(self, side: Arc<impl Side>) -> String {
        let Self {
            connection,
            reader,
            writer,
        } = self;
        // Large frames are handled on other tasks, so that to decode one does not delay the small
        // ones. A `JoinSet` aborts its task when it is dropped.
        let mut large = JoinSet::new();
        large.spawn(carry_large(connection.clone(), side.clone()));
        let reason = tokio::select! {
            biased;
            read = side.clone().read(reader) => read.err().unwrap_or_else(|| "the stream was ended".into()),
            Err(reason) = side.outbox().write_small(&connection, writer) => reason,
            Some(ended) = large.join_next() => match ended {
                Ok(Err(reason)) => reason,
                Err(panic) => panic.to_string(),
            },
        };
        close(&connection, &reason);
        reason
    }
}

/// Ends a connection, and tells the other side why.
pub fn close(connection: &Connection, reason: &str) {
    // A second close would replace the reason that the first one left.
    if connection.close_reason().is_none() {
        connection.close(0u8.into(), reason.as_bytes());
    }
}

/// Reads and writes the streams of large frames, until one of them fails.
async fn carry_large(connection: Connection, side: Arc<impl Side>) -> Result<Infallible, String> {
    let read = async {
        let mut streams = JoinSet::new();
        loop {
            tokio::select! {
                biased;
                Some(read) = streams.join_next() => match read {
                    Ok(result) => result?,
                    Err(panic) => return Err(panic.to_string()),
                },
                stream = connection.accept_uni() => {
                    let stream = stream.map_err(|error| error.to_string())?;
                    streams.spawn(side.clone().read(FrameReader::new(stream)));
                }
            }
        }
    };
    tokio::select! {
        biased;
        failed = read => failed,
        failed = side.outbox().write_large(&connection) => failed,
    }
}
