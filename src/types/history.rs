//! Earlier versions of a value or field.
//!
//! Each write also stores its value in a record named after its time, under the same key and in the
//! same atomic step. The writes that follow trim those by count, and their leases trim them by age.

use std::time::SystemTime;

use bytes::Bytes;

use super::Key;
use super::key::Cell;
use super::pager::Pager;
use super::scope::entry;
use super::values::role_of;
use crate::protocol::{Entry, History, Item, Page, Read, Selection, Type, WallTime};
use crate::version::{
    Action, Address, AddressRange, CausalContext, Edit, Expiry, Kind, Payload, Version,
};
use crate::{Code, Error};

/// How far past the last N a write looks for versions that concurrent writes have left.
const SLACK: usize = 8;

impl Key<'_> {
    /// Newest first. Only the `limit` and `cursor` of the selection count.
    pub async fn history(
        &self,
        field: Option<&[u8]>,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let (limit, cursor) = (selection.limit, selection.cursor.clone());
        self.versions(
            field,
            Selection {
                limit,
                cursor,
                ..Selection::default()
            },
            WallTime(u64::MAX),
        )
        .await
    }

    /// The version that was the newest at that time. Its context replaces nothing.
    pub async fn get_at(&self, field: Option<&[u8]>, time: SystemTime) -> Result<Read, Error> {
        let (until, mut cursor) = (WallTime::from(time), None);
        let address = field.map_or(Ok(self.head.clone()), |field| {
            self.element(role_of(Some(field)), field)
        })?;
        loop {
            let selection = Selection {
                limit: Some(1),
                cursor,
                ..Selection::default()
            };
            let page = match self.versions(field, selection, until).await {
                Err(error) if error.code == Code::KeyNotFound => Page::default(),
                page => page?,
            };
            cursor = page.cursor;
            if cursor.is_none() || !page.items.is_empty() {
                let entries = page
                    .items
                    .into_iter()
                    .flat_map(|item| item.entries)
                    .take(1)
                    .collect();
                return Ok(Read {
                    entries,
                    context: self.context(&address, &CausalContext::default()),
                    sloppy: false,
                });
            }
        }
    }

    /// The edits that keep the history up with a write, which is a delete if there is no payload.
    pub(super) async fn archive(
        &self,
        field: Option<Bytes>,
        payload: Option<&mut Payload>,
        expiry: Expiry,
    ) -> Result<Vec<Edit>, Error> {
        let base = self.history_of(field.as_deref());
        let Some(payload) = payload else {
            return self.erase(&base, |_| true).await;
        };
        let kept = if let History::Last(count) = self.namespace.history {
            Some(count as usize)
        } else {
            None
        };
        let range = AddressRange {
            reverse: true,
            ..AddressRange::with_prefix(&base, kept.map_or(1, |count| count + SLACK))
        };
        let earlier = self
            .read_range(Vec::new(), Some(range), true)
            .await?
            .records;
        // Later writes sort later, whatever the clocks say.
        let newest = earlier
            .keys()
            .next_back()
            .and_then(|at| at.as_bytes()[base.as_bytes().len()..].first_chunk());
        let time = WallTime(
            self.now
                .0
                .max(newest.map_or(0, |time| u64::from_be_bytes(*time) + 1)),
        );
        let time = payload.attributes.time.unwrap_or(time);
        payload.attributes.time = Some(time);

        let aged = if let History::Within(age) = self.namespace.history {
            Some(time.plus(age))
        } else {
            None
        };
        let action = Action::Put(
            payload.clone(),
            Expiry::until(expiry.until.into_iter().chain(aged).min()),
        );
        let address = base
            .join(&time.0.to_be_bytes())
            .join(&self.env().random().to_be_bytes());
        let live = earlier
            .into_iter()
            .rev()
            .filter(|(_, record)| !record.versions().is_empty());
        let surplus = live.skip(kept.map_or(usize::MAX, |count| count - 1));
        let trims =
            surplus.map(|(address, record)| Edit::delete(address, CausalContext::all_of(&record)));
        Ok(trims
            .chain([Edit::new(address, CausalContext::default(), action)])
            .collect())
    }

    pub(super) fn history_of(&self, field: Option<&[u8]>) -> Address {
        match field {
            Some(field) => self
                .history_of_fields()
                .join(&(field.len() as u16).to_be_bytes())
                .join(field),
            None => Address::prefix(Kind::History, &self.head.key()).join(&[0]),
        }
    }

    pub(super) fn history_of_fields(&self) -> Address {
        Address::prefix(Kind::History, &self.head.key()).join(&[1])
    }

    async fn versions(
        &self,
        field: Option<&[u8]>,
        selection: Selection,
        until: WallTime,
    ) -> Result<Page, Error> {
        if self.namespace.history == History::Off {
            return Err(Error::new(
                Code::Unsupported,
                "the namespace keeps no history",
            ));
        }
        let end = until
            .0
            .checked_add(1)
            .map(|end| end.to_be_bytes().to_vec().into())
            .unwrap_or_default();
        let selection = Selection {
            end,
            reverse: true,
            ..selection
        };
        let mut pager = Pager::new(self, &self.history_of(field), &selection)?;
        let cell = self.cell(role_of(field), field, false).await?;
        if self.visible(&cell.record, cell.floor()).next().is_none() {
            return Err(Error::absent());
        }
        let oldest = self.oldest_kept(field, &cell).await?;
        let item = |version: &Version| {
            let entry = Entry {
                time: Some(time_of(version).into()),
                ..entry(version, None)?
            };
            Ok(Item {
                entries: vec![entry],
                ..Item::new(Bytes::new(), Type::Value)
            })
        };
        while let Some(mut range) = pager.range() {
            range.start = range
                .start
                .clone()
                .max(oldest.clone().unwrap_or(range.start));
            let pages = self.read_range(Vec::new(), Some(range), false).await?;
            pager.take(pages, |_, record| {
                self.visible(record, cell.floor()).map(item).collect()
            })?;
        }
        // A current version is listed even if it is older than the history.
        let mut page = pager.finish();
        for current in self
            .visible(&cell.record, cell.floor())
            .filter(|version| time_of(version) <= until)
        {
            let time = Some(time_of(current).into());
            let place = page
                .items
                .binary_search_by(|item| time.cmp(&item.entries[0].time));
            if let Err(at) = place
                && (at > 0 || selection.cursor.is_none())
                && (at < page.items.len() || page.cursor.is_none())
            {
                page.items.insert(at, item(current)?);
            }
        }
        Ok(page)
    }

    /// Where the last N versions begin. Older ones may linger until the next write.
    async fn oldest_kept(
        &self,
        field: Option<&[u8]>,
        cell: &Cell,
    ) -> Result<Option<Address>, Error> {
        let History::Last(count) = self.namespace.history else {
            return Ok(None);
        };
        let range = AddressRange {
            reverse: true,
            ..AddressRange::with_prefix(&self.history_of(field), count as usize + SLACK)
        };
        let newest = self
            .read_range(Vec::new(), Some(range), true)
            .await?
            .records
            .into_iter()
            .rev();
        let mut live =
            newest.filter(|(_, record)| self.visible(record, cell.floor()).next().is_some());
        Ok(live.nth(count as usize - 1).map(|(address, _)| address))
    }
}

/// A version from before the namespace kept history has only its dot to tell its time.
fn time_of(version: &Version) -> WallTime {
    version
        .payload
        .attributes
        .time
        .unwrap_or(WallTime(version.dot.counter))
}
