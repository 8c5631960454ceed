//! Listing a namespace's keys, or a collection's elements, in byte order.

use super::key::context_of_value;
use super::pager::Pager;
use super::scope::entry;
use super::{Key, Scope};
use crate::protocol::{Item, Page, Selection, Type};
use crate::version::{Address, CausalContext, Record, Role};
use crate::{Code, Error};

impl Scope<'_> {
    pub async fn scan(&self, selection: &Selection) -> Result<Page, Error> {
        self.needs_disk("scans")?;
        let mut pager = Pager::new(self, &Address::head(b""), selection)?;
        while let Some(range) = pager.range() {
            let (view, quorum) = (self.view.clone(), self.read.quorum);
            let pages = self.coordinator.scan(
                view,
                &self.namespace,
                &range,
                (!selection.values).into(),
                quorum,
                self.deadline,
            );
            pager.take(pages.await?, |address, head| {
                self.types_of(address, head, selection.values)
            })?;
        }
        Ok(pager.finish())
    }

    /// One item for each type that the key has.
    fn types_of(&self, address: &Address, head: &Record, values: bool) -> Result<Vec<Item>, Error> {
        let header = self.header(head);
        let item = |&role: &Role| {
            let mut item = Item::new(address.key(), Type::of(role));
            if values && role == Role::Value {
                item.entries = self
                    .visible(head, 0)
                    .map(|version| entry(version, None))
                    .collect::<Result<_, _>>()?;
                item.context = Some(self.context(address, &context_of_value(head, &header)));
            }
            Ok(item)
        };
        header.types.iter().map(item).collect()
    }
}

impl Key<'_> {
    /// A map's fields always come with their values.
    pub async fn list(&self, of: Type, selection: &Selection) -> Result<Page, Error> {
        if !matches!(of, Type::Map | Type::Set) {
            return Err(Error::new(
                Code::BadRequest,
                "only a map or a set has elements",
            ));
        }
        let mut pager = Pager::new(self, &self.elements(of.role()), selection)?;
        while let Some(range) = pager.range() {
            let mut pages = self
                .read_range(vec![self.head.clone()], Some(range), false)
                .await?;
            let header = self.header(&pages.take(&self.head));
            header.check(of.role())?;
            pager.take(pages, |address, record| {
                let entries = self
                    .visible(record, header.oldest_generation)
                    .map(|version| entry(version, header.until));
                let entries = entries.collect::<Result<Vec<_>, _>>()?;
                let item = || Item::new(address.name(), Type::Value);
                Ok(match of {
                    _ if entries.is_empty() => Vec::new(),
                    Type::Map => vec![Item {
                        entries,
                        context: Some(self.context(address, &CausalContext::all_of(record))),
                        ..item()
                    }],
                    _ if selection.values => vec![Item { entries, ..item() }],
                    _ => vec![item()],
                })
            })?;
        }
        Ok(pager.finish())
    }
}
