//! A copy of the shop that is kept by its feed.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ringkv::{Code, Entry, Error, Selection};
use ringkv_sim::judge::Rng;

use super::writers::number_of;
use super::{PREFIX, Shop};

/// The numbers of each document's versions.
pub(super) type Content = BTreeMap<Bytes, Vec<u64>>;

#[derive(Default)]
pub(super) struct Follower {
    /// `None` until it has scanned, and once it has lost track.
    cursor: Option<String>,
    pub copy: Content,
}

impl Shop {
    pub(super) fn follow(&self, _: &Rng) {
        _ = self.runtime.block_on(self.read_feed());
    }

    /// Reads one page, and tells whether that has caught up.
    pub(super) async fn read_feed(&self) -> Result<bool, Error> {
        let feed = self.client.feed().prefix(documents()).with_values();
        let Some(cursor) = self.follower.lock().cursor.clone() else {
            let cursor = Some(feed.now().await?);
            let copy = self.scan().await?;
            *self.follower.lock() = Follower { cursor, copy };
            return Ok(false);
        };
        let page = feed.read(&cursor, Duration::ZERO).await;
        let mut follower = self.follower.lock();
        let page = page.inspect_err(|error| {
            follower
                .cursor
                .take_if(|_| error.code == Code::CursorExpired);
        })?;
        for item in page.items {
            match item.holds {
                Some(_) => follower.copy.insert(item.key, numbers_of(&item.entries)),
                None => follower.copy.remove(&item.key),
            };
            self.count("change");
        }
        follower.cursor = Some(page.cursor);
        Ok(page.caught_up)
    }

    pub(super) async fn scan(&self) -> Result<Content, Error> {
        let mut selection = Selection::prefix(documents());
        selection.values = true;
        let mut content = Content::new();
        loop {
            let page = self.client.scan(&selection).await?;
            content.extend(content_of(page.items));
            selection.cursor = page.cursor;
            if selection.cursor.is_none() {
                return Ok(content);
            }
        }
    }
}

pub(super) fn content_of(items: Vec<ringkv::Item>) -> Content {
    let items = items.into_iter();
    items.map(|it| (it.name, numbers_of(&it.entries))).collect()
}

fn numbers_of(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(number_of).collect()
}

fn documents() -> String {
    format!("{PREFIX}document")
}
