//! Values: the plain one of a key, or that of a map's field.

use super::Key;
use super::key::{Cell, payload};
use super::scope::{entry, etag};
use crate::Error;
use crate::protocol::{Context, Element, History, Read, Ttl, Value, Written};
use crate::ring::NodeId;
use crate::transport::Receipt;
use crate::version::{
    Action, Address, CausalContext, Edit, Expiry, Payload, Record, Role, Version,
};

impl Key<'_> {
    pub async fn get(&self, field: Option<&[u8]>) -> Result<Read, Error> {
        if self.is_in_memory() && field.is_none() {
            return Box::pin(self.get_cached()).await;
        }
        self.read_of(&self.cell(role_of(field), field, false).await?)
    }

    /// Writes the value, or deletes for `None`. Without a context it replaces what a read would return.
    pub async fn set(
        &self,
        field: Option<&[u8]>,
        value: Option<Value>,
        context: Option<Context>,
        ttl: Option<Ttl>,
    ) -> Result<Written, Error> {
        if let Some(field) = field {
            let element = Element {
                name: field.to_vec().into(),
                value,
                context,
            };
            return Box::pin(self.amend(Role::Map, vec![element], ttl, None)).await;
        }
        let (payload, expiry) = (value.map(payload).transpose()?, self.expiry(ttl)?);
        let given = context
            .map(|context| self.causal_context(&self.head, &context))
            .transpose()?;
        if self.is_in_memory() {
            return Box::pin(self.set_cached(payload, expiry)).await;
        }
        let (causal_context, responsive) = match given {
            Some(causal_context) if !self.single_winner() => (causal_context, Default::default()),
            given => {
                let cell = self.cell(Role::Value, None, true).await?;
                (
                    self.replaced(
                        &cell.record,
                        cell.causal_context(),
                        given,
                        payload.is_some(),
                    ),
                    cell.responsive,
                )
            }
        };
        self.write_value(causal_context, payload, expiry, &responsive)
            .await
    }

    pub(super) async fn write_value(
        &self,
        causal_context: CausalContext,
        mut payload: Option<Payload>,
        expiry: Expiry,
        responsive: &[NodeId],
    ) -> Result<Written, Error> {
        let archived = match self.namespace.history {
            History::Off => Vec::new(),
            _ => Box::pin(self.archive(None, payload.as_mut(), expiry)).await?,
        };
        let edit = Edit::new(
            self.head.clone(),
            causal_context,
            self.action(payload, expiry),
        );
        let receipt = self
            .write(
                [edit].into_iter().chain(archived).collect(),
                None,
                responsive,
            )
            .await?;
        Ok(self.written(&self.head, receipt))
    }

    /// Gives another expiry to the versions that are there now.
    pub async fn touch(&self, field: Option<&[u8]>, ttl: Ttl) -> Result<Written, Error> {
        let until = self.expiry(Some(ttl))?.until;
        if self.is_in_memory() && field.is_none() {
            return self.touch_cached(until).await;
        }
        let cell = self.cell(role_of(field), field, true).await?;
        let touch = |address: &Address, versions: &[&Version]| {
            let expiry = versions
                .iter()
                .map(|version| version.expiry)
                .max()?
                .touched(self.now, until);
            let action =
                Action::Touch(versions.iter().map(|version| version.dot).collect(), expiry);
            Some(Edit::new(address.clone(), CausalContext::default(), action))
        };
        let live: Vec<_> = self.visible(&cell.record, cell.floor()).collect();
        let mut edits = vec![touch(&cell.address, &live).ok_or_else(Error::absent)?];
        // The map must be listed for as long as the field lives.
        let marks = cell.head.iter().flat_map(Record::versions);
        let marks: Vec<_> = marks
            .filter(|mark| mark.role() == Role::Map && cell.header.is_visible(mark))
            .collect();
        if marks
            .iter()
            .all(|mark| mark.expiry.end() < Expiry::until(until).end())
        {
            edits.extend(touch(&self.head, &marks));
        }
        let not_after = live.iter().filter_map(|version| version.expiry.until).min();
        let sloppy = self.write(edits, not_after, &cell.responsive).await?.sloppy;
        Ok(Written {
            context: self.context(&cell.address, &cell.causal_context()),
            etag: None,
            sloppy,
        })
    }

    pub(super) fn read_of(&self, cell: &Cell) -> Result<Read, Error> {
        let until = cell.header.until.filter(|_| cell.head.is_some());
        let entries = self
            .visible(&cell.record, cell.floor())
            .map(|version| entry(version, until));
        let context = self.context(&cell.address, &cell.causal_context());
        Ok(Read {
            entries: entries.collect::<Result<_, _>>()?,
            context,
            sloppy: cell.sloppy,
        })
    }

    /// What a write replaces, given `all` that it has read and its context. A single winner hides the
    /// losers, so they must not outlive it.
    pub(super) fn replaced(
        &self,
        record: &Record,
        all: CausalContext,
        given: Option<CausalContext>,
        is_put: bool,
    ) -> CausalContext {
        let winner = record
            .versions()
            .iter()
            .rfind(|version| version.role() == Role::Value);
        let takes_winner = |causal_context: &CausalContext| {
            is_put || winner.is_some_and(|winner| causal_context.covers(winner.dot))
        };
        given
            .filter(|causal_context| !(self.single_winner() && takes_winner(causal_context)))
            .unwrap_or(all)
    }

    pub(super) fn action(&self, payload: Option<Payload>, expiry: Expiry) -> Action {
        match payload {
            Some(payload) if self.single_winner() || self.overrules => {
                Action::Overwrite(payload, expiry)
            }
            Some(payload) => Action::Put(payload, expiry),
            None => Action::Delete,
        }
    }

    pub(super) fn written(&self, address: &Address, receipt: Receipt) -> Written {
        Written {
            context: self.context(address, &receipt.causal_context),
            etag: receipt.dot.map(etag),
            sloppy: receipt.sloppy,
        }
    }
}

pub(super) fn role_of(field: Option<&[u8]>) -> Role {
    if field.is_some() {
        Role::Map
    } else {
        Role::Value
    }
}
