//! Reading the documents that a query has to check.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};

use crate::Error;
use crate::coordinator::Purpose;
use crate::document::entry::Candidate;
use crate::env::Bug;
use crate::protocol::{Item, Quorum, Type};
use crate::transport::{Consistency, ReadMode};
use crate::types::key::Key;
use crate::types::scan::items_of;
use crate::types::scope::Scope;
use crate::version::{Address, Record, Role};

const READS_AT_ONCE: usize = 128;
const LARGE_READS_AT_ONCE: usize = 2;

/// Where the documents of a namespace are read.
pub(in crate::types) trait Documents: Sync {
    fn scope(&self) -> &Scope<'_>;

    /// The keys that may be newer than their replicas, and so than their entries.
    fn unstored(&self) -> Vec<Candidate>;

    fn read<'a>(
        &'a self,
        candidate: &'a Candidate,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<Document, Error>>;
}

/// What a query needs to know of a map.
pub(in crate::types) struct Wanted {
    pub fields: Vec<Bytes>,
    /// Whether one that has none of those may match too.
    pub every_map: bool,
}

/// What a reader is shown of one key. It is both a value and a map only if those were created concurrently.
pub(in crate::types) struct Document {
    pub key: Bytes,
    head: Record,
    /// The siblings of its value, the latest last.
    pub values: Vec<Bytes>,
    /// The wanted fields that it has, each with its siblings. `None` if it is no map.
    pub fields: Option<Vec<(Bytes, Vec<Bytes>)>>,
}

impl Document {
    /// Without fields.
    pub fn of_head(scope: &Scope, key: Bytes, head: Record) -> Result<Self, Error> {
        Ok(Self {
            values: visible_bytes(scope, &head, 0)?,
            fields: None,
            key,
            head,
        })
    }

    /// Whether it is a map of a transactional namespace, whose fields only the sequencer reads.
    pub(super) fn is_map_in_trees(&self, scope: &Scope) -> bool {
        scope.header(&self.head).has(Role::MapTree)
    }

    /// As a scan lists it.
    pub(super) fn item(&self, scope: &Scope, holds: Type, mode: ReadMode) -> Result<Item, Error> {
        let address = Address::head(&self.key);
        let items = items_of(scope, &address, &self.head, &scope.header(&self.head), mode)?;
        let item = items.into_iter().find(|it| it.holds == holds);
        Ok(item.unwrap_or_else(|| Item::new(address.key(), holds)))
    }
}

/// Reads each of the candidates once, and visits their documents in no order.
pub(super) async fn for_each_document(
    documents: &dyn Documents,
    mut candidates: Vec<Candidate>,
    wanted: &Wanted,
    mut visit: impl FnMut(Document) -> Result<(), Error> + Send,
) -> Result<(), Error> {
    candidates.sort_by(|a, b| a.key.cmp(&b.key).then(b.is_map.cmp(&a.is_map)));
    candidates.dedup_by(|later, first| {
        let is_same = later.key == first.key;
        first.is_large |= is_same && later.is_large;
        is_same
    });
    let large = Vec::from_iter(candidates.extract_if(.., |it| it.is_large));

    let cluster = documents.scope().coordinator().cluster();
    // A few at a time, and not as each one ends, so that their calls fill bundles.
    for some in candidates
        .chunks(READS_AT_ONCE)
        .chain(large.chunks(LARGE_READS_AT_ONCE))
    {
        let mut reads =
            stream::FuturesUnordered::from_iter(some.iter().map(|it| documents.read(it, wanted)));
        let visit_all = async {
            while let Some(document) = reads.next().await {
                visit(document?)?;
            }
            Ok::<_, Error>(())
        };
        cluster.bundling(visit_all).await?;
    }
    Ok(())
}

/// The documents of an ordinary namespace.
pub(super) struct Replicas<'a>(pub &'a Scope<'a>);

impl Documents for Replicas<'_> {
    fn scope(&self) -> &Scope<'_> {
        self.0
    }

    fn unstored(&self) -> Vec<Candidate> {
        Vec::new()
    }

    fn read<'a>(
        &'a self,
        candidate: &'a Candidate,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<Document, Error>> {
        Box::pin(async move {
            let key = Key::new(self.0, &candidate.key)?;
            if !candidate.is_map {
                if self.0.env().planted(Bug::CheckOneReplica) {
                    return Box::pin(read_from_one(&key)).await;
                }
                let head = key.read_head(ReadMode::Values).await?;
                if !head.header.has(Role::Map) && !head.disputed.has(Role::Map) {
                    return Document::of_head(self.0, candidate.key.clone(), head.record);
                }
            }
            Box::pin(read_with_fields(&key, wanted)).await
        })
    }
}

async fn read_with_fields(key: &Key<'_>, wanted: &Wanted) -> Result<Document, Error> {
    let scope = key.scope();
    let address_of = |name: &Bytes| key.element_prefix(Role::Map).join(name);
    let points = wanted
        .fields
        .iter()
        .map(address_of)
        .chain([key.head().clone()]);
    let mut page = key.read_points(points.collect(), ReadMode::Values).await?;
    let head = page.take(key.head());
    let mut header = scope.header(&head);

    let mut fields = Vec::new();
    for name in &wanted.fields {
        let siblings = visible_bytes(
            scope,
            &page.take(&address_of(name)),
            header.oldest_generation,
        )?;
        fields.extend((!siblings.is_empty()).then(|| (name.clone(), siblings)));
    }
    let mut is_map = !fields.is_empty();
    if !is_map && wanted.every_map {
        key.confirm(&mut header, page.disputed(key.head())).await?;
        is_map = header.has(Role::Map);
    }
    Ok(Document {
        fields: is_map.then_some(fields),
        ..Document::of_head(scope, key.head().key(), head)?
    })
}

/// For a planted bug.
async fn read_from_one(key: &Key<'_>) -> Result<Document, Error> {
    let scope = key.scope();
    let one = Consistency::new(Quorum::Count(1).into(), false);
    let view = scope.view().clone();
    let read = scope.coordinator().read(
        view,
        key.shard(),
        key.head(),
        one,
        Purpose::ValuesUnderLoad,
        scope.deadline(),
    );
    Document::of_head(scope, key.head().key(), read.await?.record)
}

fn visible_bytes(
    scope: &Scope,
    record: &Record,
    oldest_generation: u32,
) -> Result<Vec<Bytes>, Error> {
    let versions = scope.visible_values(record, oldest_generation);
    let bytes_of = |version: &crate::version::Version| match &version.payload {
        // A large value is no document.
        payload if payload.is_manifest() => Ok(Bytes::new()),
        payload => payload.decompressed(),
    };
    versions.map(bytes_of).collect()
}
