//! Operations on a key of whatever type, as Redis has them.
//!
//! What was written conditionally may be a lock or a number that was handed out. So where these find
//! such a record, they change it conditionally too.

use futures_util::future::try_join_all;

use super::Key;
use super::key::{Cell, payload};
use crate::protocol::{CasOp, CasRequest, Element, Summary, Ttl, Type, Value};
use crate::version::{Record, Role};
use crate::{Code, Error};

impl Key<'_> {
    /// Of a field, it gives the field's own expiry, though the map's may come first.
    pub async fn describe(&self, field: Option<&[u8]>) -> Result<Summary, Error> {
        if field.is_some() {
            let cell = self.cell(Role::Map, field, true).await?;
            let latest = self.visible(&cell.record, cell.floor()).last();
            let expires = latest
                .and_then(|version| version.expiry.until)
                .map(Into::into);
            return Ok(Summary {
                holds: latest.map(|_| Type::Value),
                expires,
            });
        }
        if self.is_in_memory() {
            let kept = self.hit(true).await?;
            let expires = kept
                .as_ref()
                .and_then(|kept| kept.expiry.until)
                .map(Into::into);
            return Ok(Summary {
                holds: kept.map(|_| Type::Value),
                expires,
            });
        }
        let Cell { record, header, .. } = self.head_cell(true).await?;
        let Some(&role) = header.types.first() else {
            return Ok(Summary::default());
        };
        let latest = record
            .versions()
            .iter()
            .rfind(|version| version.role() == role && header.is_visible(version));
        let until = if role.has_own_expiry() {
            latest.and_then(|version| version.expiry.until)
        } else {
            header.until
        };
        Ok(Summary {
            holds: Some(Type::of(role)),
            expires: until.map(Into::into),
        })
    }

    /// Makes the key this value, or deletes it for `None`. Tells whether there was anything.
    pub async fn replace(&self, value: Option<Value>, ttl: Option<Ttl>) -> Result<bool, Error> {
        let (packed, expiry) = (value.clone().map(payload).transpose()?, self.expiry(ttl)?);
        if self.is_in_memory() {
            let existed = value.is_none() && Box::pin(self.hit(true)).await?.is_some();
            return Box::pin(self.set_cached(packed, expiry))
                .await
                .map(|_| existed);
        }
        let mut cell = self.head_cell(true).await?;
        let had_collection = cell.header.has_collection();
        if had_collection {
            for &role in cell
                .header
                .types
                .iter()
                .filter(|role| !role.has_own_expiry())
            {
                Box::pin(self.clear(Type::of(role))).await?;
            }
            cell = Box::pin(self.head_cell(true)).await?;
        }
        if cell.record.has_paxos_state() {
            let step = CasRequest::lenient(value.map_or(CasOp::Delete(Type::Value), CasOp::Put));
            return Ok(Box::pin(self.apply(None, step, ttl)).await?.existed || had_collection);
        }
        // A tombstone is written again, since it may be on fewer than W replicas.
        if value.is_some() || !cell.record.is_empty() {
            self.write_value(cell.causal_context(), packed, expiry, &cell.responsive)
                .await?;
        }
        Ok(had_collection || cell.header.has(Role::Value))
    }

    /// Gives the key a new expiry, and tells whether it exists.
    pub async fn expire_in(&self, ttl: Ttl) -> Result<bool, Error> {
        let cell = if self.is_in_memory() {
            None
        } else {
            Some(self.head_cell(true).await?)
        };
        let outcome = match cell
            .as_ref()
            .map(|cell| (cell.header.types.first(), cell.record.has_paxos_state()))
        {
            Some((Some(&role), _)) if !role.has_own_expiry() => {
                self.amend(role, Vec::new(), None, Some(ttl)).await
            }
            Some((_, true)) => {
                return Ok(self
                    .apply(
                        None,
                        CasRequest::lenient(CasOp::Touch(Type::Value, ttl)),
                        None,
                    )
                    .await?
                    .existed);
            }
            Some((None, false)) => return Ok(false),
            _ => self.touch(None, ttl).await,
        };
        // A key that has another type by now was deleted in between.
        let is_gone = |error: &Error| matches!(error.code, Code::KeyNotFound | Code::WrongType);
        outcome.map(|_| true).or_else(|error| {
            if is_gone(&error) {
                Ok(false)
            } else {
                Err(error)
            }
        })
    }

    /// Writes and removes elements of a map or set, and tells how many of them were there.
    pub async fn assign(
        &self,
        of: Type,
        mut elements: Vec<Element>,
        ttl: Option<Ttl>,
    ) -> Result<u64, Error> {
        self.check_change(of, elements.len(), None)?;
        // Of two changes to one element, the later counts.
        elements.reverse();
        elements.sort_by(|a, b| a.name.cmp(&b.name));
        elements.dedup_by(|a, b| a.name == b.name);
        let role = of.role();
        let pages = self.read_elements(role, &elements).await?;
        let header = self.header(pages.records.get(&self.head).unwrap_or(&Record::default()));
        header.check(role)?;
        let floor = header.oldest_generation;
        let record =
            |element: &Element| pages.records.get(&self.elements(role).join(&element.name));
        let (contested, plain): (Vec<_>, Vec<_>) = elements
            .into_iter()
            .partition(|element| record(element).is_some_and(Record::has_paxos_state));
        let mut existed = plain
            .iter()
            .flat_map(record)
            .filter(|record| self.visible(record, floor).next().is_some())
            .count();
        if !plain.is_empty() {
            self.amend_read(role, plain, pages, ttl, None).await?;
        }
        let steps = contested.iter().map(|Element { name, value, .. }| {
            self.apply(
                Some((role, name)),
                CasRequest::lenient(value.clone().map_or(CasOp::Delete(Type::Value), CasOp::Put)),
                ttl,
            )
        });
        let decisions = try_join_all(steps.collect::<Vec<_>>())
            .await
            .map_err(Error::maybe_applied)?;
        existed += decisions.iter().filter(|decision| decision.existed).count();
        Ok(existed as u64)
    }
}
