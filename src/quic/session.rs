//! One connection's frames, in both directions.

use std::convert::Infallible;
use std::sync::Arc;

use quinn::{Connection, SendStream};
use tokio::task::JoinSet;

use super::frame::{Frame, FrameReader, cause};
use super::outbox::Outbox;

/// A connection with its long-lived stream, which the dialer opens.
pub struct Session {
    pub connection: Connection,
    pub reader: FrameReader,
    writer: SendStream,
}

/// The end of a session that calls, or the end that answers.
pub trait End: Send + Sync + 'static {
    fn outbox(&self) -> &Outbox;

    /// Takes in the frames of one stream until it ends.
    fn read(
        self: Arc<Self>,
        stream: FrameReader,
    ) -> impl Future<Output = Result<(), String>> + Send;
}

impl Session {
    pub async fn open(connection: Connection) -> Result<Self, String> {
        let (writer, reader) = connection
            .open_bi()
            .await
            .map_err(|error| error.to_string())?;
        Ok(Self {
            connection,
            reader: FrameReader::new(reader),
            writer,
        })
    }

    pub async fn accept(connection: Connection) -> Result<Self, String> {
        let (writer, reader) = connection
            .accept_bi()
            .await
            .map_err(|error| error.to_string())?;
        Ok(Self {
            connection,
            reader: FrameReader::new(reader),
            writer,
        })
    }

    pub async fn greet(&mut self, frame: Frame) -> Result<(), String> {
        self.writer
            .write_all(frame.bytes())
            .await
            .map_err(|error| cause(&error))
    }

    /// Carries frames until the connection fails, and returns why it did.
    pub async fn run(self, end: Arc<impl End>) -> String {
        let Self {
            connection,
            reader,
            writer,
        } = self;
        // Large frames are coded on other tasks, and this one polls little else than its one stream.
        let mut large = JoinSet::new();
        large.spawn(carry_large(connection.clone(), end.clone()));
        let reason = tokio::select! {
            biased;
            read = end.clone().read(reader) => read.err().unwrap_or_else(|| "the stream was ended".into()),
            Err(reason) = end.outbox().write_small(&connection, writer) => reason,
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

async fn carry_large(connection: Connection, end: Arc<impl End>) -> Result<Infallible, String> {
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
                    streams.spawn(end.clone().read(FrameReader::new(stream)));
                }
            }
        }
    };
    tokio::select! {
        biased;
        failed = read => failed,
        failed = end.outbox().write_large(&connection) => failed,
    }
}
