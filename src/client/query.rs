//! Finding documents by their content.

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt, stream};

use super::Client;
use crate::protocol::{Filter, QueryRequest, Request};
use crate::{Aggregate, Error, IndexValue, Item, Page, Totals};

/// A search of the JSON values and maps in a namespace. Each condition names an index, and all must hold.
///
/// ```no_run
/// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
/// let teas = client.query().equals("kind", "tea").gte("price", 5).lt("price", 20);
/// let cheapest = teas.clone().order_by("price").limit(10).with_values().page(None).await?;
///
/// let mut wanted = ringkv::Aggregate::default();
/// wanted.avg = Some("price".into());
/// let totals = teas.aggregate(wanted).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Query {
    client: Client,
    request: QueryRequest,
}

impl Client {
    /// A query of this handle's namespace, with no condition yet.
    pub fn query(&self) -> Query {
        let (namespace, options) = self.scope();
        let request = QueryRequest {
            namespace,
            options,
            ..QueryRequest::default()
        };
        let client = self.clone();
        Query { client, request }
    }
}

/// Conditions. In an array, one element must meet all of an index's bounds.
impl Query {
    /// The document has this value, or this element in an array.
    pub fn equals(self, index: &str, value: impl Into<IndexValue>) -> Self {
        self.one_of(index, [value])
    }

    /// It has any of these, of which there may be 256.
    pub fn one_of(
        mut self,
        index: &str,
        values: impl IntoIterator<Item = impl Into<IndexValue>>,
    ) -> Self {
        let filter = Filter {
            one_of: Some(values.into_iter().map(Into::into).collect()),
            ..Filter::default()
        };
        self.request.filters.push((index.into(), filter));
        self
    }

    /// It has a greater value.
    pub fn gt(self, index: &str, value: impl Into<IndexValue>) -> Self {
        self.with(index, |it| &mut it.gt, value.into())
    }

    /// It has this value or a greater one.
    pub fn gte(self, index: &str, value: impl Into<IndexValue>) -> Self {
        self.with(index, |it| &mut it.gte, value.into())
    }

    /// It has a lesser value.
    pub fn lt(self, index: &str, value: impl Into<IndexValue>) -> Self {
        self.with(index, |it| &mut it.lt, value.into())
    }

    /// It has this value or a lesser one.
    pub fn lte(self, index: &str, value: impl Into<IndexValue>) -> Self {
        self.with(index, |it| &mut it.lte, value.into())
    }

    /// It has a string that begins with this.
    pub fn starts_with(self, index: &str, prefix: &str) -> Self {
        self.with(index, |it| &mut it.prefix, prefix.into())
    }

    /// It has all of these words, in an index of text.
    pub fn matches(self, index: &str, words: &str) -> Self {
        self.with(index, |it| &mut it.words, words.into())
    }

    /// Its key begins with this.
    pub fn key_prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.request.prefix = Bytes::copy_from_slice(prefix.as_ref());
        self
    }

    fn with<T>(
        mut self,
        index: &str,
        operator: fn(&mut Filter) -> &mut Option<T>,
        operand: T,
    ) -> Self {
        let filters = &mut self.request.filters;
        let has_room = |(name, filter): &mut (String, Filter)| {
            name == index && filter.one_of.is_none() && operator(filter).is_none()
        };
        let position = filters.iter_mut().position(has_room).unwrap_or_else(|| {
            filters.push((index.into(), Filter::default()));
            filters.len() - 1
        });
        *operator(&mut filters[position].1) = Some(operand);
        self
    }
}

/// The answer.
impl Query {
    /// Orders it by an index of strings or numbers, and then by key. Documents with no value there come last.
    pub fn order_by(mut self, index: &str) -> Self {
        self.request.order_by = Some(index.into());
        self
    }

    /// From the highest value down.
    pub fn reverse(mut self) -> Self {
        self.request.reverse = true;
        self
    }

    /// The most items in a page: 1,000 by default, and up to 10,000.
    pub fn limit(mut self, limit: usize) -> Self {
        self.request.limit = Some(limit);
        self
    }

    /// Has the items bring their plain values.
    pub fn with_values(mut self) -> Self {
        self.request.values = true;
        self
    }

    /// The first page, or the one that a page's cursor leads to.
    pub async fn page(&self, cursor: Option<String>) -> Result<Page, Error> {
        let request = QueryRequest {
            cursor,
            ..self.request.clone()
        };
        self.client.ask(Request::Query(Box::new(request))).await
    }

    /// The items of all pages.
    pub fn items(&self) -> impl Stream<Item = Result<Item, Error>> + Send + use<> {
        let pages = stream::try_unfold(Some((self.clone(), None)), async |next| {
            let Some((query, cursor)) = next else {
                return Ok::<_, Error>(None);
            };
            let Page { items, cursor } = Self::page(&query, cursor).await?;
            let items = stream::iter(items.into_iter().map(Ok));
            Ok(Some((items, cursor.map(|cursor| (query, Some(cursor))))))
        });
        pages.try_flatten()
    }

    /// The totals of all matches, or with `group_by` of each group in order. With no condition, it covers every value
    /// and map under its indexes' prefix.
    pub async fn aggregate(&self, wanted: Aggregate) -> Result<Vec<Totals>, Error> {
        let request = QueryRequest {
            aggregate: Some(wanted),
            ..self.request.clone()
        };
        self.client.ask(Request::Query(Box::new(request))).await
    }
}
