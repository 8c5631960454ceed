//! How a version holds a large value: as a [`Manifest`] in place of its bytes.

use super::payload::{Attributes, Encoding};
use super::{GcEpoch, Payload, Record};
use crate::protocol::Manifest;
use crate::{Code, Error};

impl Payload {
    pub fn of_manifest(manifest: &Manifest, content_type: Option<String>) -> Self {
        let bytes = rmp_serde::to_vec(manifest).expect("a manifest encodes into memory");
        Self {
            bytes: bytes.into(),
            content_type,
            attributes: Attributes {
                encoding: Encoding::Manifest,
                ..Attributes::default()
            },
        }
    }

    #[inline]
    pub fn is_manifest(&self) -> bool {
        self.attributes.encoding == Encoding::Manifest
    }

    /// `None` unless it stands for a large value.
    pub fn manifest(&self) -> Option<Manifest> {
        self.is_manifest()
            .then(|| rmp_serde::from_slice(&self.bytes).ok())?
    }

    /// Refuses a manifest that has taken so long to arrive that its chunks may be given up.
    #[inline]
    pub fn check_is_in_time(&self, gc_epoch: GcEpoch) -> Result<(), Error> {
        if !self.is_manifest()
            || self
                .manifest()
                .is_some_and(|it| gc_epoch.0 <= it.last_gc_epoch)
        {
            return Ok(());
        }
        let detail = "the put of the large value was held up for too long; try again";
        Err(Error::new(Code::Unavailable, detail))
    }
}

impl Record {
    /// Whether one of its versions needs the chunks of this upload. One that has expired still does.
    pub fn refers_to(&self, upload: u64) -> bool {
        let mut manifests = self
            .versions()
            .iter()
            .filter_map(|it| it.payload.manifest());
        manifests.any(|manifest| manifest.upload == upload)
    }
}
