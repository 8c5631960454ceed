//! The addresses of an upload's records, and what they say.
//!
//! ```text
//! entry    Upload   key   upload (8 bytes)
//! permit   Upload   key   upload             0
//! chunk    Chunk    key   upload             index (4 bytes)
//! ```

use bytes::Bytes;

use crate::Error;
use crate::coordinator::MergedPage;
use crate::transport::ReadMode;
use crate::types::key::Key;
use crate::version::{Action, Address, CausalContext, Edit, Expiry, Kind, Payload, Record, Role};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UploadId {
    pub key: Bytes,
    pub number: u64,
}

/// An upload's entry and permit, as a quorum has them.
pub(super) struct UploadState {
    pub entry: Record,
    pub permit: Record,
    /// The rest of the read.
    pub page: MergedPage,
}

impl UploadId {
    pub fn new(key: &Key, number: u64) -> Self {
        Self {
            key: key.head().key(),
            number,
        }
    }

    /// That of an entry or a permit.
    pub fn at(address: &Address) -> Option<Self> {
        Some(Self {
            key: address.key(),
            number: u64::from_be_bytes(*address.name().first_chunk()?),
        })
    }

    pub fn entry(&self) -> Address {
        Address::prefix(Kind::Upload, &self.key).join(&self.number.to_be_bytes())
    }

    pub fn permit(&self) -> Address {
        self.entry().successor()
    }

    /// What the addresses of all its chunks begin with.
    pub fn chunks(&self) -> Address {
        Address::prefix(Kind::Chunk, &self.key).join(&self.number.to_be_bytes())
    }

    pub fn chunk(&self, index: u32) -> Address {
        self.chunks().join(&index.to_be_bytes())
    }

    pub async fn read(&self, key: &Key<'_>) -> Result<UploadState, Error> {
        self.read_with(key, None).await
    }

    /// The page then has the record of that chunk too.
    pub async fn read_with(&self, key: &Key<'_>, chunk: Option<u32>) -> Result<UploadState, Error> {
        let mut points = vec![self.entry(), self.permit()];
        points.extend(chunk.map(|index| self.chunk(index)));
        let mut page = key.read_points(points, ReadMode::MetadataOnly).await?;
        Ok(UploadState {
            entry: page.take(&self.entry()),
            permit: page.take(&self.permit()),
            page,
        })
    }
}

impl UploadState {
    pub fn is_settled(&self) -> bool {
        self.permit.versions().is_empty()
    }

    /// A permit is revoked by a touch, which a full disk takes too.
    pub fn is_open(&self) -> bool {
        let mut permits = self.permit.versions().iter();
        !self.is_settled() && permits.all(|it| it.expiry == Expiry::default())
    }
}

/// The edit that writes one of an upload's records, in place of `replaced`.
pub(super) fn put(address: Address, replaced: &Record, bytes: Bytes) -> Edit {
    let mut payload = Payload::value(bytes, None);
    payload.attributes.role = Role::Upload;
    let action = Action::Put(payload, Expiry::default());
    Edit::new(address, CausalContext::all_of(replaced), action)
}

pub(super) fn delete(address: Address, record: &Record) -> Edit {
    Edit::delete(address, CausalContext::all_of(record))
}
