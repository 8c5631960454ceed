//! Writing a value piece by piece.

use std::fmt;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use tokio::time::Instant;
use xxhash_rust::xxh3::Xxh3;

use super::Client;
use super::conditional::committed;
use super::patience::patiently;
use crate::protocol::{
    CasOp, CasRequest, KeyOp, MAX_VALUE, Manifest, Response, UploadOp, UploadTerms, check_max_value,
};
use crate::{Applied, Code, Committed, Condition, Context, Error, Value, Written};

const CHUNKS_AT_ONCE: usize = 4;
/// A source that takes longer for so many has each chunk sent by itself, or the cluster would give up on it.
const LONGEST_SILENCE: Duration = Duration::from_secs(1);

/// A value that is written piece by piece, for [`Client::upload`]. No reader sees any of it before it is
/// finished, and nothing is left of one that is dropped.
///
/// It keeps the first 16 MiB in memory, and after those about 4 MiB. The cluster gives up an upload of which it
/// has had nothing for a minute.
pub struct Upload {
    client: Client,
    key: Bytes,
    content_type: Option<String>,
    /// What has yet to be sent.
    pending: BytesMut,
    /// `None` as long as the value fits into one request.
    chunks: Option<Box<Chunks>>,
    /// Whether a write has failed or was dropped, which may have left a hole.
    is_broken: bool,
}

/// What has been sent.
struct Chunks {
    terms: UploadTerms,
    size: u64,
    checksum: Xxh3,
    receipts: u64,
    last_sent: Instant,
}

impl Client {
    /// Begins a value of up to its namespace's `max_value`, which need not fit into memory.
    ///
    /// ```no_run
    /// # async fn example(client: ringkv::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::Read;
    ///
    /// let mut file = std::fs::File::open("film.mp4")?;
    /// let mut upload = client.namespace("videos").upload("film").with_content_type("video/mp4");
    /// let mut piece = vec![0; 1 << 20];
    /// while let length @ 1.. = file.read(&mut piece)? {
    ///     upload.write(&piece[..length]).await?;
    /// }
    /// upload.finish(None).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub fn upload(&self, key: impl AsRef<[u8]>) -> Upload {
        Upload {
            client: self.clone(),
            key: Bytes::copy_from_slice(key.as_ref()),
            content_type: None,
            pending: BytesMut::new(),
            chunks: None,
            is_broken: false,
        }
    }

    /// Sends what `op` makes of a value that is too large for one request.
    pub(super) async fn put_in_chunks(
        &self,
        key: &[u8],
        value: Value,
        op: impl FnOnce(Value) -> KeyOp,
    ) -> Result<Response, Error> {
        let mut upload = self.upload(key);
        upload.content_type = value.content_type;
        upload.begin(value.bytes.len() as u64).await?;
        upload.write(&value.bytes).await?;
        upload.commit(op).await
    }
}

impl Upload {
    /// The value is to have this media type.
    #[must_use]
    pub fn with_content_type(mut self, content_type: impl Into<String>) -> Self {
        self.content_type = Some(content_type.into());
        self
    }

    /// Adds bytes at the end. If this fails or is dropped, the upload cannot go on.
    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), Error> {
        self.check_is_whole()?;
        self.is_broken = true;
        let mut rest = bytes;
        while !rest.is_empty() {
            let capacity = match &self.chunks {
                Some(chunks) => CHUNKS_AT_ONCE * chunks.terms.chunk_size as usize,
                None => MAX_VALUE + 1,
            };
            let room = capacity.saturating_sub(self.pending.len());
            let (now, later) = rest.split_at(room.min(rest.len()));
            self.pending.extend_from_slice(now);
            rest = later;
            if self.pending.len() >= capacity {
                self.begin(self.pending.len() as u64).await?;
                self.send_pending(Remainder::Keep).await?;
            }
        }
        if self
            .chunks
            .iter()
            .any(|it| it.last_sent.elapsed() > LONGEST_SILENCE)
        {
            self.send_pending(Remainder::Keep).await?;
        }
        self.is_broken = false;
        Ok(())
    }

    /// Puts the value, as [`Client::put`] does.
    pub async fn finish(self, context: Option<Context>) -> Result<Written, Error> {
        let put = |value| KeyOp::Put { value, context };
        self.commit(put).await?.try_into()
    }

    /// Puts the value if the condition holds, as [`Client::put_if`] does.
    pub async fn finish_if(self, condition: Condition) -> Result<Committed, Error> {
        let put = |value| CasRequest::when(vec![condition], CasOp::Put(value)).into();
        committed(self.commit(put).await?.try_into()?)
    }

    /// Has the value go in chunks, whatever its size turns out to be. It fails if that may not be `size`.
    pub(crate) async fn begin(&mut self, size: u64) -> Result<(), Error> {
        if self.chunks.is_none() {
            let terms: UploadTerms = self.step(UploadOp::Begin { size }).await?.try_into()?;
            if !(1..=MAX_VALUE as u64).contains(&terms.chunk_size) {
                return Err(Error::new(
                    Code::Internal,
                    "the node asks for chunks of no usable size",
                ));
            }
            self.chunks = Some(Box::new(Chunks {
                terms,
                size: 0,
                checksum: Xxh3::new(),
                receipts: 0,
                last_sent: Instant::now(),
            }));
        }
        Ok(())
    }

    /// Sends what `op` makes of the value.
    pub(crate) async fn commit(
        mut self,
        op: impl FnOnce(Value) -> KeyOp,
    ) -> Result<Response, Error> {
        let (value, unsettled) = self.seal().await?;
        let request = self.client.key_request(&self.key, None, op(value));
        let Some(unsettled) = unsettled else {
            return self.client.call(request).await;
        };
        let outcome = patiently(|| self.client.call(request.clone()), Applied::No).await;
        if !outcome
            .as_ref()
            .is_err_and(|it| it.applied == Applied::Unknown)
        {
            unsettled.settle().await;
        }
        outcome
    }

    /// Sends the rest, and returns the value for a write. If that is a large one, the caller is to settle the
    /// upload once it knows what became of the write.
    pub(crate) async fn seal(&mut self) -> Result<(Value, Option<Unsettled>), Error> {
        self.check_is_whole()?;
        self.is_broken = true;
        self.send_pending(Remainder::Send).await?;
        let mut value = Value::new(self.pending.split().freeze());
        value.content_type = self.content_type.take();
        let unsettled = self.unsettled();
        value.manifest = self.chunks.take().map(|chunks| {
            Box::new(Manifest {
                upload: chunks.terms.upload,
                size: chunks.size,
                chunk_size: chunks.terms.chunk_size,
                checksum: chunks.checksum.digest(),
                receipts: chunks.receipts,
                ..Manifest::default()
            })
        });
        Ok((value, unsettled))
    }

    /// As to drop it, for a process that is about to end.
    #[cfg(feature = "server")]
    pub(crate) async fn abandon(mut self) {
        if let Some(unsettled) = self.unsettled() {
            self.chunks = None;
            unsettled.settle().await;
        }
    }

    async fn send_pending(&mut self, remainder: Remainder) -> Result<(), Error> {
        while let Some(chunks) = &mut self.chunks {
            let UploadTerms {
                upload,
                chunk_size,
                max_value,
            } = chunks.terms;
            check_max_value(chunks.size + self.pending.len() as u64, max_value)?;
            let least = match remainder {
                Remainder::Keep => chunk_size as usize,
                Remainder::Send => 1,
            };
            let mut steps = Vec::new();
            while steps.len() < CHUNKS_AT_ONCE && self.pending.len() >= least {
                let length = self.pending.len().min(chunk_size as usize);
                let bytes = self.pending.split_to(length).freeze();
                let index = (chunks.size / chunk_size) as u32;
                chunks.size += length as u64;
                chunks.checksum.update(&bytes);
                steps.push(UploadOp::PutChunk {
                    upload,
                    index,
                    bytes,
                });
            }
            if steps.is_empty() {
                break;
            }
            // All end here, since a request that nobody polls would keep its place on a node in this process.
            let sent = steps
                .into_iter()
                .map(|op| step(&self.client, &self.key, op));
            for answer in join_all(sent).await {
                let receipt = i64::try_from(answer?)?.cast_unsigned();
                chunks.receipts = chunks.receipts.wrapping_add(receipt);
            }
            chunks.last_sent = Instant::now();
        }
        Ok(())
    }

    async fn step(&self, op: UploadOp) -> Result<Response, Error> {
        step(&self.client, &self.key, op).await
    }

    fn unsettled(&self) -> Option<Unsettled> {
        Some(Unsettled {
            upload: self.chunks.as_ref()?.terms.upload,
            client: self.client.clone(),
            key: self.key.clone(),
        })
    }

    fn check_is_whole(&self) -> Result<(), Error> {
        if self.is_broken {
            let detail = "an earlier write of the upload did not finish; begin another";
            return Err(Error::new(Code::BadRequest, detail));
        }
        Ok(())
    }
}

/// What becomes of the bytes that fill no chunk.
#[derive(Clone, Copy)]
enum Remainder {
    Keep,
    Send,
}

/// An upload whose chunks the cluster keeps for a put that may yet come.
pub(crate) struct Unsettled {
    client: Client,
    key: Bytes,
    upload: u64,
}

impl Unsettled {
    /// No put of the value may be under way or in doubt. If this fails, the cluster gets there by itself.
    pub(crate) async fn settle(self) {
        let op = KeyOp::Upload(Box::new(UploadOp::Settle {
            upload: self.upload,
        }));
        let request = self.client.for_chunks().key_request(&self.key, None, op);
        _ = self.client.call(request).await;
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(unsettled) = self.unsettled()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(unsettled.settle());
        }
    }
}

impl fmt::Debug for Upload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Upload")
            .field("key", &self.key)
            .finish_non_exhaustive()
    }
}

/// A step that fails has changed nothing that a reader could see.
async fn step(client: &Client, key: &[u8], op: UploadOp) -> Result<Response, Error> {
    let request = client
        .for_chunks()
        .key_request(key, None, KeyOp::Upload(Box::new(op)));
    let outcome = patiently(|| client.call(request.clone()), Applied::Unknown).await;
    outcome.map_err(|error| Error::new(error.code, error.detail))
}
