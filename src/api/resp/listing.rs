//! Reads a namespace's keys, or the elements of a hash or set, page by page in bounded memory.

use bytes::Bytes;

use super::session::Session;
use super::wire::{Fault, Outcome};
use crate::protocol::{Item, KeyOp, Options, Page, Request, Selection, Type};

/// The most bytes that one command may collect from several requests.
pub const MAX_COLLECTED: usize = 64 << 20;
/// What an item counts for against [`MAX_COLLECTED`], besides its bytes.
pub const ITEM_OVERHEAD: usize = 64;

pub struct Listing<'a> {
    session: &'a Session,
    source: Source<'a>,
    /// What selects the next page. `None` after the last.
    next: Option<Selection>,
}

#[derive(Clone, Copy)]
enum Source<'a> {
    Keys,
    Elements { key: &'a Bytes, of: Type },
}

impl<'a> Listing<'a> {
    pub fn keys(session: &'a Session, selection: Selection) -> Self {
        Self {
            session,
            source: Source::Keys,
            next: Some(selection),
        }
    }

    pub fn elements(session: &'a Session, key: &'a Bytes, of: Type, selection: Selection) -> Self {
        Self {
            session,
            source: Source::Elements { key, of },
            next: Some(selection),
        }
    }

    pub fn is_finished(&self) -> bool {
        self.next.is_none()
    }

    pub async fn next_page(&mut self) -> Outcome<Option<Vec<Item>>> {
        let Some(selection) = self.next.take() else {
            return Ok(None);
        };
        let page = self.fetch(selection.clone()).await?;
        self.next = page.cursor.map(|cursor| Selection {
            cursor: Some(cursor),
            ..selection
        });
        Ok(Some(page.items))
    }

    pub async fn all(self) -> Outcome<Vec<Item>> {
        self.at_least(usize::MAX).await
    }

    /// Collects whole pages until there are `count` items, or no more.
    pub async fn at_least(mut self, count: usize) -> Outcome<Vec<Item>> {
        let mut collected = Vec::new();
        let mut bytes = 0;
        while collected.len() < count
            && let Some(items) = self.next_page().await?
        {
            bytes += items.iter().map(size_of_item).sum::<usize>();
            check_collected(bytes)?;
            collected.extend(items);
        }
        Ok(collected)
    }

    pub async fn count(mut self) -> Outcome<usize> {
        let mut count = 0;
        while let Some(items) = self.next_page().await? {
            count += items.len();
        }
        Ok(count)
    }

    async fn fetch(&self, selection: Selection) -> Outcome<Page> {
        match self.source {
            Source::Elements { key, of } => {
                let op = KeyOp::List { of, selection };
                self.session.on_key(key, op).await
            }
            Source::Keys => {
                let scan = Request::Scan {
                    namespace: self.session.namespace.clone(),
                    selection,
                    options: Options::default(),
                };
                Ok(self.session.request(scan).await?)
            }
        }
    }
}

/// Fails a command that has collected over [`MAX_COLLECTED`].
pub fn check_collected(bytes: usize) -> Outcome<()> {
    if bytes > MAX_COLLECTED {
        return Err(Fault::new(
            "the command would have to hold over 64 MiB; read it in parts",
        ));
    }
    Ok(())
}

pub fn size_of_item(item: &Item) -> usize {
    let values = item.entries.iter().map(|entry| entry.value.bytes.len());
    ITEM_OVERHEAD + item.name.len() + values.sum::<usize>()
}
