//! Reads and writes of plain values.

use std::ops::Range;
use std::time::SystemTime;

use super::Client;
use crate::protocol::{KeyOp, Request};
use crate::{Context, Entry, Error, Page, Read, Selection, Ttl, Value, Written};

impl Client {
    /// Reads every version of the key. There is none if the key is absent.
    pub async fn get(&self, key: impl AsRef<[u8]>) -> Result<Read, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Get).await
    }

    /// Reads only these bytes of each version, or as many of them as it has.
    pub async fn get_range(&self, key: impl AsRef<[u8]>, range: Range<u64>) -> Result<Read, Error> {
        let op = KeyOp::GetPart {
            offset: range.start,
            length: range.end.saturating_sub(range.start),
        };
        self.on_key(key.as_ref(), None, op).await
    }

    /// Reads the version that was the newest at that time, in a namespace that keeps history.
    pub async fn get_at(&self, key: impl AsRef<[u8]>, time: SystemTime) -> Result<Read, Error> {
        self.on_key(key.as_ref(), None, KeyOp::GetAt { time }).await
    }

    /// Lists the versions that the namespace keeps, newest first. Of the selection, only `limit`
    /// and `cursor` apply.
    pub async fn history(
        &self,
        key: impl AsRef<[u8]>,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let op = KeyOp::History {
            selection: selection.clone(),
        };
        self.on_key(key.as_ref(), None, op).await
    }

    /// Gives the value a new expiry. It never creates the key, and loses to a racing delete.
    pub async fn touch(
        &self,
        key: impl AsRef<[u8]>,
        ttl: impl Into<Ttl>,
    ) -> Result<Written, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Touch { ttl: ttl.into() })
            .await
    }

    /// Lists one page of the namespace's keys, in byte order.
    pub async fn scan(&self, selection: &Selection) -> Result<Page, Error> {
        let (namespace, options) = self.scope();
        self.ask(Request::Scan {
            namespace,
            selection: selection.clone(),
            options,
        })
        .await
    }

    /// Replaces the versions that `context` saw, or without one whatever a read would return.
    pub async fn put(
        &self,
        key: impl AsRef<[u8]>,
        value: impl Into<Value>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        let put = |value| KeyOp::Put { value, context };
        self.write_value(key.as_ref(), value.into(), put).await
    }

    /// Removes the versions that `context` saw, or without one whatever a read would return.
    pub async fn delete(
        &self,
        key: impl AsRef<[u8]>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        self.on_key(key.as_ref(), None, KeyOp::Delete { context })
            .await
    }

    /// Reads the key, and replaces the versions that it read with what `merge` makes of them.
    ///
    /// This is no transaction. A write that comes in between is kept as a sibling, which the next
    /// update is given. So `merge` should combine its entries, as by a union, and not pick one.
    ///
    /// ```no_run
    /// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
    /// use std::collections::BTreeSet;
    ///
    /// client.update("cart/17", |siblings| {
    ///     let carts = siblings.iter().map(|entry| entry.value.bytes.split(|&byte| byte == b'\n'));
    ///     let items: BTreeSet<&[u8]> = carts.flatten().chain([&b"milk"[..]]).collect();
    ///     Vec::from_iter(items).join(&b'\n')
    /// }).await?;
    /// # Ok(())
    /// # }
    /// ```
    pub async fn update<V: Into<Value>>(
        &self,
        key: impl AsRef<[u8]>,
        merge: impl FnOnce(&[Entry]) -> V,
    ) -> Result<Written, Error> {
        let read = self.get(key.as_ref()).await?;
        let value = merge(&read.entries).into();
        self.put(key.as_ref(), value, Some(read.context)).await
    }
}
