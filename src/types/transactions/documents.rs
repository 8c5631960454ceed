//! The documents of a transactional namespace, as a query in a draft reads them.

use futures_util::future::BoxFuture;

use super::draft::Draft;
use super::draft_key::DraftKey;
use super::elements::Elements;
use crate::Error;
use crate::document::entry::Candidate;
use crate::protocol::Type;
use crate::types::conditional::NodeCache;
use crate::types::key::Key;
use crate::types::query::{Document, Documents, Wanted};
use crate::types::scope::Scope;
use crate::version::{Address, Kind, Role};

pub(super) struct DraftDocuments<'a> {
    pub draft: &'a Draft,
    /// With the overlay of heads.
    pub scope: Scope<'a>,
}

impl Documents for DraftDocuments<'_> {
    fn scope(&self) -> &Scope<'_> {
        &self.scope
    }

    fn unstored(&self) -> Vec<Candidate> {
        let kinds = [Kind::Head, Kind::TreeNode].into_iter();
        let addresses =
            kinds.flat_map(|kind| self.draft.overlay(&Address::first_of(kind)).into_keys());
        addresses.map(|it| Candidate::of_any(it.key())).collect()
    }

    fn read<'a>(
        &'a self,
        candidate: &'a Candidate,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<Document, Error>> {
        Box::pin(async move {
            let key = Key::new(&self.scope, &candidate.key)?;
            let head = self.draft.read(key.head()).await?;
            let key = DraftKey::with_head(self.draft, &key, head.clone())?;
            let mut document = Document::of_head(&self.scope, candidate.key.clone(), head)?;
            if key.live().is_none_or(|it| it.role() != Role::MapTree) {
                return Ok(document);
            }

            let mut nodes = NodeCache::default();
            let mut elements = Elements::open(&key, Type::Map, &mut nodes).await?;
            let fields = document.fields.insert(Vec::new());
            for name in &wanted.fields {
                if let Some(version) = elements.get(name).await? {
                    fields.push((name.clone(), vec![version.payload.decompressed()?]));
                }
            }
            Ok(document)
        })
    }
}
