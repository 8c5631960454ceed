//! Reading a value piece by piece.

use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;

use bytes::{Bytes, BytesMut};
use futures_util::future::join_all;
use xxhash_rust::xxh3::Xxh3;

use super::Client;
use super::patience::patiently;
use crate::protocol::{KeyOp, MAX_LARGE_VALUE, Manifest, Response};
use crate::{Applied, Code, Context, Entry, Error, Read, Value};

const CHUNKS_AT_ONCE: u64 = 4;

/// The answer to [`Client::download`].
#[derive(Debug)]
#[non_exhaustive]
pub struct Downloads {
    /// Empty if the key is absent, and several siblings if writes were concurrent. The latest is last.
    pub versions: Vec<Download>,
    /// Give this to a write to replace exactly these versions.
    pub context: Context,
}

/// One version of a value, which is fetched as it is read.
///
/// If the value is replaced meanwhile, its bytes stay for half a minute. After that [`Download::next`] fails with
/// [`Code::ConditionFailed`]. It never gives bytes of another version.
pub struct Download {
    etag: String,
    value: Value,
    client: Client,
    /// The bytes that have yet to be fetched.
    rest: Range<u64>,
    fetched: VecDeque<Bytes>,
    /// Only while all of a large value is read.
    checksum: Option<Box<Xxh3>>,
    chunks_at_once: u64,
}

impl Client {
    /// As [`Client::get`], for values that need not fit into memory.
    ///
    /// ```no_run
    /// # async fn example(client: ringkv::Client) -> Result<(), Box<dyn std::error::Error>> {
    /// use std::io::Write;
    ///
    /// let mut found = client.namespace("videos").download("film").await?;
    /// let mut latest = found.versions.pop().ok_or("there is no such film")?;
    /// let mut file = std::fs::File::create("film.mp4")?;
    /// while let Some(piece) = latest.next().await? {
    ///     file.write_all(&piece)?;
    /// }
    /// # Ok(())
    /// # }
    /// ```
    pub async fn download(&self, key: impl AsRef<[u8]>) -> Result<Downloads, Error> {
        let read: Read = self
            .keeping_manifests()
            .on_key(key.as_ref(), None, KeyOp::Get)
            .await?;
        let download = |entry: Entry| {
            let mut download = Download::new(self, entry.value);
            download.etag = entry.etag;
            download
        };
        Ok(Downloads {
            versions: read.entries.into_iter().map(download).collect(),
            context: read.context,
        })
    }

    /// Puts these bytes of each large value in place of its manifest.
    pub(super) async fn fetch_large_values(
        &self,
        response: &mut Response,
        range: Range<u64>,
    ) -> Result<(), Error> {
        let mut room = MAX_LARGE_VALUE;
        for value in response.large_values_mut() {
            let mut download = Download::new(self, value.clone()).range(range.clone());
            let length = download.rest.end - download.rest.start;
            room = room.checked_sub(length).ok_or_else(|| {
                let detail = "the answer has over 1 GiB of values; read them with `download`";
                Error::new(Code::TooLarge, detail)
            })?;
            let mut bytes = BytesMut::with_capacity(length as usize);
            while let Some(piece) = download.next().await? {
                bytes.extend_from_slice(&piece);
            }
            value.bytes = bytes.freeze();
            value.manifest = None;
        }
        Ok(())
    }
}

impl Download {
    pub(crate) fn new(client: &Client, value: Value) -> Self {
        let client = client.for_chunks();
        Self {
            etag: String::new(),
            client: match &value.manifest {
                Some(manifest) => client.namespace(&manifest.namespace),
                None => client,
            },
            rest: 0..value.size(),
            fetched: VecDeque::new(),
            checksum: value.manifest.as_ref().map(|_| Box::default()),
            chunks_at_once: CHUNKS_AT_ONCE,
            value,
        }
    }

    /// The length of the whole value.
    pub fn size(&self) -> u64 {
        self.value.size()
    }

    /// Names this version, as [`Entry::etag`] does.
    pub fn etag(&self) -> &str {
        &self.etag
    }

    /// The media type that it was stored under.
    pub fn content_type(&self) -> Option<&str> {
        self.value.content_type.as_deref()
    }

    /// Goes on with only these bytes of the value, or as many of them as it has.
    #[must_use]
    pub fn range(mut self, range: Range<u64>) -> Self {
        let end = range.end.min(self.size());
        self.rest = range.start.min(end)..end;
        self.fetched.clear();
        let is_whole = self.value.manifest.is_some() && self.rest == (0..self.size());
        self.checksum = is_whole.then(Box::default);
        self
    }

    /// The next bytes, or `None` after the last. If this fails or is dropped, it can be called again.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        if self.fetched.is_empty() && !self.rest.is_empty() {
            match self.value.manifest.clone() {
                Some(manifest) => self.fetch(&manifest).await?,
                None => {
                    let rest = std::mem::take(&mut self.rest);
                    return Ok(Some(
                        self.value
                            .bytes
                            .slice(rest.start as usize..rest.end as usize),
                    ));
                }
            }
        }
        Ok(self.fetched.pop_front())
    }

    /// For a node, which may serve many slow readers.
    #[cfg(feature = "server")]
    pub(crate) fn chunk_by_chunk(mut self) -> Self {
        self.chunks_at_once = 1;
        self
    }

    async fn fetch(&mut self, manifest: &Manifest) -> Result<(), Error> {
        let all = manifest.chunks_of(&self.rest);
        let indexes = all.start..all.end.min(all.start + self.chunks_at_once);
        let reads = indexes
            .clone()
            .map(|index| self.fetch_chunk(manifest, index));
        let chunks: Vec<Bytes> = join_all(reads)
            .await
            .into_iter()
            .collect::<Result<_, _>>()?;
        if chunks.is_empty() {
            return Err(damaged());
        }

        let mut checksum = self.checksum.clone();
        if let Some(checksum) = &mut checksum {
            chunks.iter().for_each(|chunk| checksum.update(chunk));
            // The last bytes are held back, so that a damaged value never looks whole.
            if indexes.end == all.end && checksum.digest() != manifest.checksum {
                return Err(damaged());
            }
        }
        self.checksum = checksum;
        for (index, chunk) in indexes.zip(chunks) {
            let held = manifest.bytes_of(index);
            let end = held.end.min(self.rest.end);
            let wanted = (self.rest.start - held.start) as usize..(end - held.start) as usize;
            self.fetched.push_back(chunk.slice(wanted));
            self.rest.start = end;
        }
        Ok(())
    }

    async fn fetch_chunk(&self, manifest: &Manifest, index: u64) -> Result<Bytes, Error> {
        let op = KeyOp::GetChunk {
            upload: manifest.upload,
            index: index as u32,
        };
        let request = self.client.key_request(&manifest.key, None, op);
        let answer = patiently(|| self.client.call(request.clone()), Applied::No).await?;
        let chunk = Bytes::try_from(answer)?;
        let held = manifest.bytes_of(index);
        if chunk.len() as u64 != held.end - held.start {
            return Err(damaged());
        }
        Ok(chunk)
    }
}

impl fmt::Debug for Download {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Download")
            .field("etag", &self.etag)
            .field("size", &self.size())
            .finish_non_exhaustive()
    }
}

fn damaged() -> Error {
    Error::new(
        Code::Internal,
        "the chunks of the value do not fit its manifest",
    )
}
