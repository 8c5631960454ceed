//! Handles on maps, sets and counters. These are CRDTs: concurrent changes merge, with no Paxos.

use std::time::SystemTime;

use bytes::Bytes;

use super::Client;
use crate::protocol::{Element, KeyOp, Response};
use crate::{Code, Context, Error, Page, Read, Selection, Ttl, Type, Value, Written};

/// Ordered fields under one key. Each field is a value of its own, with its own siblings and
/// expiry.
#[derive(Clone, Debug)]
pub struct Map(Handle);

/// Ordered members under one key. An add beats a concurrent remove.
#[derive(Clone, Debug)]
pub struct Set(Handle);

/// An integer that sums concurrent additions exactly, even those on both sides of a network
/// partition.
#[derive(Clone, Debug)]
pub struct Counter(Handle);

/// The key of a map, set or counter, with the operations that they share.
#[derive(Clone, Debug)]
struct Handle {
    client: Client,
    key: Bytes,
    of: Type,
}

impl Client {
    /// A handle on the map at this key. To make it sends no request.
    pub fn map(&self, key: impl AsRef<[u8]>) -> Map {
        Map(self.handle(key.as_ref(), Type::Map))
    }

    /// A handle on the set at this key. To make it sends no request.
    pub fn set(&self, key: impl AsRef<[u8]>) -> Set {
        Set(self.handle(key.as_ref(), Type::Set))
    }

    /// A handle on the counter at this key. To make it sends no request.
    pub fn counter(&self, key: impl AsRef<[u8]>) -> Counter {
        Counter(self.handle(key.as_ref(), Type::Counter))
    }

    fn handle(&self, key: &[u8], of: Type) -> Handle {
        Handle {
            client: self.clone(),
            key: Bytes::copy_from_slice(key),
            of,
        }
    }
}

impl Map {
    /// As [`Client::get`], for one field.
    pub async fn get(&self, field: impl AsRef<[u8]>) -> Result<Read, Error> {
        self.0.ask(Some(field.as_ref()), KeyOp::Get).await
    }

    /// As [`Client::get_at`], for one field.
    pub async fn get_at(&self, field: impl AsRef<[u8]>, time: SystemTime) -> Result<Read, Error> {
        self.0
            .ask(Some(field.as_ref()), KeyOp::GetAt { time })
            .await
    }

    /// As [`Client::history`], for one field.
    pub async fn history(
        &self,
        field: impl AsRef<[u8]>,
        selection: &Selection,
    ) -> Result<Page, Error> {
        let op = KeyOp::History {
            selection: selection.clone(),
        };
        self.0.ask(Some(field.as_ref()), op).await
    }

    /// As [`Client::put`], for one field.
    pub async fn put(
        &self,
        field: impl AsRef<[u8]>,
        value: impl Into<Value>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        let op = KeyOp::Put {
            value: value.into(),
            context,
        };
        self.0.ask(Some(field.as_ref()), op).await
    }

    /// As [`Client::delete`], for one field.
    pub async fn delete(
        &self,
        field: impl AsRef<[u8]>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        self.0
            .ask(Some(field.as_ref()), KeyOp::Delete { context })
            .await
    }

    /// Gives one field a new expiry.
    pub async fn touch(
        &self,
        field: impl AsRef<[u8]>,
        ttl: impl Into<Ttl>,
    ) -> Result<Written, Error> {
        self.0
            .ask(Some(field.as_ref()), KeyOp::Touch { ttl: ttl.into() })
            .await
    }

    /// Writes fields, and deletes those given `None`. Each replica applies all of the changes or
    /// none.
    pub async fn change(
        &self,
        fields: impl IntoIterator<Item = (impl AsRef<[u8]>, Option<Value>)>,
    ) -> Result<(), Error> {
        let changes = fields
            .into_iter()
            .map(|(field, value)| element(field.as_ref(), value));
        self.0.change(changes.collect(), None).await
    }

    /// One page of the fields, with their values.
    pub async fn list(&self, selection: &Selection) -> Result<Page, Error> {
        self.0.list(selection).await
    }

    /// Gives the whole map a new expiry.
    pub async fn expire(&self, ttl: impl Into<Ttl>) -> Result<(), Error> {
        self.0.change(Vec::new(), Some(ttl.into())).await
    }

    /// Deletes all fields. One that is written concurrently may stay.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }
}

impl Set {
    /// Adds members.
    pub async fn add(
        &self,
        members: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), Error> {
        let added = members
            .into_iter()
            .map(|member| element(member.as_ref(), Some(Value::default())));
        self.0.change(added.collect(), None).await
    }

    /// Removes members. One that is added concurrently stays.
    pub async fn remove(
        &self,
        members: impl IntoIterator<Item = impl AsRef<[u8]>>,
    ) -> Result<(), Error> {
        let removed = members
            .into_iter()
            .map(|member| element(member.as_ref(), None));
        self.0.change(removed.collect(), None).await
    }

    /// Whether the set has this member.
    pub async fn contains(&self, member: impl AsRef<[u8]>) -> Result<bool, Error> {
        let member = Bytes::copy_from_slice(member.as_ref());
        let read: Read = self.0.ask(None, KeyOp::Contains { member }).await?;
        Ok(!read.entries.is_empty())
    }

    /// One page of the members, in byte order.
    pub async fn list(&self, selection: &Selection) -> Result<Page, Error> {
        self.0.list(selection).await
    }

    /// Gives the whole set a new expiry.
    pub async fn expire(&self, ttl: impl Into<Ttl>) -> Result<(), Error> {
        self.0.change(Vec::new(), Some(ttl.into())).await
    }

    /// Removes all members. One that is added concurrently may stay.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }
}

impl Counter {
    /// Adds to the counter, and returns the sum as this request saw it. After
    /// [`Applied::Unknown`](crate::Applied::Unknown), to add again may count twice.
    pub async fn add(&self, by: i64) -> Result<i64, Error> {
        self.0.ask(None, KeyOp::Add { by }).await
    }

    /// The sum, or `None` if the counter does not exist.
    pub async fn get(&self) -> Result<Option<i64>, Error> {
        match self.0.ask(None, KeyOp::Count).await {
            Err(error) if error.code == Code::KeyNotFound => Ok(None),
            count => count.map(Some),
        }
    }

    /// Gives the counter a new expiry.
    pub async fn expire(&self, ttl: impl Into<Ttl>) -> Result<(), Error> {
        self.0.change(Vec::new(), Some(ttl.into())).await
    }

    /// Deletes the counter. What is added concurrently may stay.
    pub async fn clear(&self) -> Result<(), Error> {
        self.0.clear().await
    }
}

impl Handle {
    async fn ask<T: TryFrom<Response, Error = Error>>(
        &self,
        field: Option<&[u8]>,
        op: KeyOp,
    ) -> Result<T, Error> {
        self.client.on_key(&self.key, field, op).await
    }

    async fn list(&self, selection: &Selection) -> Result<Page, Error> {
        let op = KeyOp::List {
            of: self.of,
            selection: selection.clone(),
        };
        self.ask(None, op).await
    }

    async fn change(&self, elements: Vec<Element>, lifetime: Option<Ttl>) -> Result<(), Error> {
        if elements.is_empty() && lifetime.is_none() {
            return Ok(());
        }
        let op = KeyOp::Change {
            of: self.of,
            elements,
            lifetime,
        };
        self.ask::<Written>(None, op).await.map(drop)
    }

    async fn clear(&self) -> Result<(), Error> {
        self.ask::<Written>(None, KeyOp::Clear { of: self.of })
            .await
            .map(drop)
    }
}

fn element(name: &[u8], value: Option<Value>) -> Element {
    Element {
        name: Bytes::copy_from_slice(name),
        value,
        context: None,
    }
}
