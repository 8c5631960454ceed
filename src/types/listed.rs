//! The types of the keys that a scan has found.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};

use super::existence::may_be_collection;
use super::key::Key;
use super::scope::Scope;
use crate::Error;
use crate::config::Shard;
use crate::coordinator::MergedPage;
use crate::transport::{LiveOnly, RangeQuery, ReadMode};
use crate::version::{Address, AddressRange, Header, Record, Role, Roles};

const SEARCHES_AT_ONCE: usize = 64;

/// The headers of a page of heads, with each map and set confirmed by an element.
pub(super) struct ListedHeaders<'a> {
    scope: &'a Scope<'a>,
    /// Those that differ from what the head record alone says.
    corrected: BTreeMap<Address, Header>,
}

impl<'a> ListedHeaders<'a> {
    pub async fn of(scope: &'a Scope<'a>, page: &mut MergedPage) -> Result<Self, Error> {
        let deleted = page
            .records
            .iter()
            .filter(|(_, head)| head.has_role(Role::RangeTombstone));
        for head in Vec::from_iter(deleted.map(|(address, _)| address.clone())) {
            page.hide_deleted(&head);
        }

        let mut searches = Vec::new();
        for (address, head) in &page.records {
            let disputed = page.disputed(address);
            let has_marker = head.versions().iter().any(|it| it.role().is_marker());
            if !has_marker && !disputed.has_marker() {
                continue;
            }
            let header = scope.header(head);
            let is_settled = |role| {
                (header.has(role) && has_witness(scope, page, address, role, &header))
                    || !(header.has(role) || disputed.has(role))
            };
            if may_be_collection(&header, disputed) && !Role::MARKERS.into_iter().all(is_settled) {
                searches.push(confirmed(scope, address.clone(), header, disputed));
            }
        }

        let searches = stream::iter(searches).buffer_unordered(SEARCHES_AT_ONCE);
        let corrected = searches.try_collect().await?;
        Ok(Self { scope, corrected })
    }

    pub fn get(&self, address: &Address, head: &Record) -> Header {
        let corrected = self.corrected.get(address).cloned();
        corrected.unwrap_or_else(|| self.scope.header(head))
    }
}

fn has_witness(
    scope: &Scope,
    page: &MergedPage,
    head: &Address,
    role: Role,
    header: &Header,
) -> bool {
    let prefix = Address::of_elements(role, &head.key());
    let mut witnesses = page.witnesses.range(prefix.clone()..prefix.prefix_end());
    witnesses.any(|(_, element)| scope.has_visible_value(element, header.oldest_generation))
}

async fn confirmed(
    scope: &Scope<'_>,
    address: Address,
    mut header: Header,
    disputed: Roles,
) -> Result<(Address, Header), Error> {
    let key = Key::new(scope, &address.key())?;
    key.confirm(&mut header, disputed).await?;
    Ok((address, header))
}

/// Reads the first heads in a range of one shard.
pub(super) async fn read_heads(
    scope: &Scope<'_>,
    shard: Shard,
    range: AddressRange,
    mode: ReadMode,
    live_only: Option<LiveOnly>,
) -> Result<MergedPage, Error> {
    let query = RangeQuery {
        points: Vec::new(),
        range: Some(range.clone()),
        mode,
        live_only,
    };
    let view = scope.view().clone();
    let coordinator = scope.coordinator();
    let mut heads = coordinator
        .read_range(
            view,
            shard,
            &query,
            scope.read_consistency(),
            scope.deadline(),
        )
        .await?;
    scope.lay_over(&mut heads, &range, Some(shard));
    scope.require_time_for(heads.records.values())?;
    Ok(heads)
}
