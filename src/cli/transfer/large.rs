//! Large values, as they travel between a cluster and a backup.
//!
//! A value's chunks come before the part that has its manifest, and begin a block. A restore uploads them only
//! when it is about to put that manifest.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;

use super::archive::{self, ArchiveEntry, Bookmark};
use super::part::Part;
use super::retry::with_retries;
use crate::api::content::Content;
use crate::cli::failure::Failure;
use crate::client::Download;
use crate::protocol::{KeyOp, Manifest, Response};
use crate::{Client, Code, Error, Selection, Type, Upload, Value};

/// How often a key is read again whose value was replaced while its chunks were being read.
const MAX_REREADS: usize = 3;

/// Where the chunks of a backup's large values are. The default has none.
#[derive(Clone, Default)]
pub struct BackedUpChunks {
    file: Option<Arc<File>>,
    /// By upload.
    starts: Arc<BTreeMap<u64, Bookmark>>,
}

/// Finds where the chunks of each upload begin, as a backup is read.
///
/// An upload can be there twice: as a sibling, and in the history. One copy is cut short if the value was replaced.
#[derive(Default)]
pub struct ChunkFinder {
    current_start: Option<Bookmark>,
    /// By upload, the start and the last index of its longest copy.
    longest: BTreeMap<u64, (Bookmark, u32)>,
}

/// Reads a file without moving its cursor, which another reader is using.
struct ReadAt<'a> {
    file: &'a File,
    position: u64,
}

/// What came of reading a value's chunks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Chunks {
    Added,
    Replaced,
    /// With more disks than a write outlives.
    Lost,
}

/// Adds the chunks of the part's large values. It returns the part to add after them, which is a later one if a
/// value was replaced meanwhile, and `None` if the key was deleted, or is now among the `lost`.
pub async fn add_chunks_of(
    archive: &mut archive::Writer<impl Write>,
    client: &Client,
    mut part: Part,
    lost: &mut Vec<Bytes>,
) -> Result<Option<Part>, Failure> {
    for _ in 0..=MAX_REREADS {
        let mut chunks = Chunks::Added;
        for value in part.large_values() {
            if chunks == Chunks::Added {
                chunks = add_chunks(archive, client, value).await?;
            }
        }
        match chunks {
            Chunks::Added => return Ok(Some(part)),
            Chunks::Replaced => {}
            Chunks::Lost => {
                lost.push(part.key);
                return Ok(None);
            }
        }
        let only_this_key = Selection {
            values: true,
            ..Selection::range(&part.key, [&part.key[..], &[0]].concat())
        };
        let page = with_retries(async || client.scan(&only_this_key).await).await?;
        let Some(item) = page.items.into_iter().find(|it| it.holds == Type::Value) else {
            return Ok(None);
        };
        part.content = Content::from_value(item.entries);
    }
    let key = String::from_utf8_lossy(&part.key);
    Err(Failure::Other(format!(
        "the value of {key:?} was replaced each time before all of it could be read"
    )))
}

/// A value that is not large has none to add.
pub async fn add_chunks(
    archive: &mut archive::Writer<impl Write>,
    client: &Client,
    value: &Value,
) -> Result<Chunks, Failure> {
    let Some(manifest) = &value.manifest else {
        return Ok(Chunks::Added);
    };
    archive.end_block()?;
    let mut download = Download::new(client, value.clone());
    for index in 0.. {
        let bytes = match download.next().await {
            Ok(Some(bytes)) => bytes,
            Ok(None) => break,
            Err(error) if error.code == Code::ConditionFailed => return Ok(Chunks::Replaced),
            Err(error) if error.code == Code::Internal => return Ok(Chunks::Lost),
            Err(error) => return Err(error.into()),
        };
        archive.add(ArchiveEntry::Chunk {
            upload: manifest.upload,
            index,
            bytes,
        })?;
    }
    Ok(Chunks::Added)
}

impl ChunkFinder {
    pub fn note(&mut self, upload: u64, index: u32, block_start: Bookmark) {
        if index == 0 {
            self.current_start = Some(block_start);
        }
        let is_longest = self.longest.get(&upload).is_none_or(|it| it.1 < index);
        if let Some(start) = self.current_start.filter(|_| is_longest) {
            self.longest.insert(upload, (start, index));
        }
    }

    pub fn into_chunks(self, file: File) -> BackedUpChunks {
        let starts = self.longest.into_iter();
        BackedUpChunks {
            file: Some(file.into()),
            starts: Arc::new(starts.map(|(upload, (start, _))| (upload, start)).collect()),
        }
    }
}

impl BackedUpChunks {
    /// Sends a write that has one large value, with a manifest from the backup.
    pub async fn send(
        &self,
        client: &Client,
        key: &[u8],
        mut op: KeyOp,
    ) -> Result<Response, Error> {
        let backed_up = op.manifests_mut().next().cloned().unwrap_or_default();
        let mut upload = client.upload(key);
        if let Err(error) = self.fill(&mut upload, &backed_up).await {
            upload.abandon().await;
            return Err(error);
        }
        let with_new_manifest = |uploaded: Value| {
            if let Some(value) = op.values_mut().find(|it| it.is_large()) {
                value.manifest = uploaded.manifest;
            }
            op
        };
        upload.commit(with_new_manifest).await
    }

    async fn fill(&self, upload: &mut Upload, manifest: &Manifest) -> Result<(), Error> {
        upload.begin(manifest.size).await?;
        if manifest.size == 0 {
            return Ok(());
        }
        let lacking = || Error::new(Code::Internal, "the backup lacks chunks of a large value");
        let (file, &start) = self
            .file
            .as_ref()
            .zip(self.starts.get(&manifest.upload))
            .ok_or_else(lacking)?;
        let position = start.position;
        let mut archive = archive::Reader::resume(ReadAt { file, position }, start);

        let mut entries = Vec::new().into_iter();
        let mut size = 0;
        while size < manifest.size {
            if entries.len() == 0 {
                let block = archive.next_block();
                entries = block
                    .map_err(|it| Error::new(Code::Internal, it.to_string()))?
                    .into_iter();
            }
            match entries.next() {
                Some(ArchiveEntry::Chunk {
                    upload: of, bytes, ..
                }) if of == manifest.upload => {
                    size += bytes.len() as u64;
                    upload.write(&bytes).await?;
                }
                _ => return Err(lacking()),
            }
        }
        Ok(())
    }
}

impl Read for ReadAt<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(buffer, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Whether two values have the same bytes and type, wherever their chunks are.
pub fn have_same_content(a: &Value, b: &Value) -> bool {
    let content = |value: &Value| value.manifest.as_ref().map(|it| it.content());
    a.bytes == b.bytes && a.content_type == b.content_type && content(a) == content(b)
}
