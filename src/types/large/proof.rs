//! Settles an upload whose client has not, and deletes the chunks that nothing refers to. Both take all replicas.

use super::records::{UploadId, delete};
use super::upload::EPOCHS_TO_MINT;
use crate::Error;
use crate::env::{Bug, Mark};
use crate::protocol::{CasOp, CasRequest};
use crate::transport::{RangeQuery, ReadMode};
use crate::types::conditional::Conditional;
use crate::types::deletes::deletes_of;
use crate::types::key::Key;
use crate::version::{Action, Address, AddressRange, CausalContext, Edit, Expiry, GcEpoch};

/// A replica reads a chunk to delete it, so these are in its memory together.
const CHUNKS_AT_ONCE: usize = 8;

/// The key's scope must read from all replicas, see only what they have on disk, and write to all.
pub(super) struct Proof<'a> {
    pub key: &'a Key<'a>,
    pub id: &'a UploadId,
}

impl Proof<'_> {
    /// Returns the GC epoch from which on every manifest of the upload is known to its replicas, or never will be.
    pub async fn revoke_permit(&self) -> Result<GcEpoch, Error> {
        let scope = self.key.scope();
        let state = self.id.read(self.key).await?;
        let dots = Vec::from_iter(state.permit.versions().iter().map(|it| it.dot));
        let touch = Action::Touch(dots, Expiry::default().touched(scope.now(), None));
        let edit = Edit::new(self.id.permit(), CausalContext::default(), touch);
        self.key.write(vec![edit], None, &[]).await?;
        scope.env().mark(Mark::PermitRevoked);

        let last_mint = GcEpoch(scope.keyspace().replica().gc_epoch().0 + EPOCHS_TO_MINT);
        Ok(last_mint.spread_by())
    }

    /// For when that epoch has come.
    pub async fn settle(&self) -> Result<(), Error> {
        let state = self.id.read(self.key).await?;
        let edit = delete(self.id.permit(), &state.permit);
        self.key.write(vec![edit], None, &[]).await.map(drop)
    }

    /// Does nothing unless the upload is settled, and nothing refers to it.
    pub async fn collect(&self) -> Result<(), Error> {
        let env = self.key.scope().env();
        // A chunk that arrives after this read leaves a version in the entry, and is collected later.
        let state = self.id.read(self.key).await?;
        let is_settled = state.is_settled() || env.planted(Bug::IgnorePermit);
        if !is_settled || !self.is_unused().await? {
            return Ok(());
        }

        let mut chunks = self
            .key
            .pages_in(AddressRange::with_prefix(&self.id.chunks(), CHUNKS_AT_ONCE));
        while let Some(mut page) = chunks.next().await? {
            page.records.retain(|_, record| !record.is_tombstone());
            let edits = deletes_of(page.records, |_| true);
            if !edits.is_empty() && !env.planted(Bug::LeaveChunks) {
                self.key.write(edits, None, &[]).await?;
            }
        }
        env.mark(Mark::ChunksCollected);
        let edit = delete(self.id.entry(), &state.entry);
        self.key.write(vec![edit], None, &[]).await.map(drop)
    }

    /// Each replica must show that by itself. A manifest that only one of them has replaced comes back if that
    /// one's disk is lost.
    async fn is_unused(&self) -> Result<bool, Error> {
        let key = self.key;
        let points = vec![key.head().clone()];
        let mut page = key.read_points(points, ReadMode::MetadataOnly).await?;
        let head = page.take(key.head());
        if !page.is_unanimous || head.refers_to(self.id.number) {
            return Ok(false);
        }
        // A conditional touch that has read the manifest may yet write it again.
        if head.has_open_round() {
            let read = CasRequest::lenient(CasOp::Read);
            Conditional::new(key).apply(read, None).await?;
            return Ok(false);
        }
        if key.scope().env().planted(Bug::CollectPastHistory) {
            return Ok(true);
        }

        let history = Address::of_value_history(&self.id.key);
        let mut range = AddressRange::with_prefix(&history, CHUNKS_AT_ONCE);
        loop {
            let query = RangeQuery {
                range: Some(range.clone()),
                ..RangeQuery::of_points(Vec::new(), ReadMode::MetadataOnly)
            };
            let page = key.read_page(query).await?;
            let mut records = page.records.values();
            if !page.is_unanimous || records.any(|it| it.refers_to(self.id.number)) {
                return Ok(false);
            }
            match &page.cut {
                Some(cut) => range.skip_past(cut),
                None => return Ok(true),
            }
        }
    }
}
