//! Keeps a request within a token's prefix of keys and its families of fields.
//!
//! It stands between a client's request and whatever answers it: in `api::access`, and at the sequencer for the
//! requests of a block. A request that names what lies outside is refused whole. A listing is narrowed beforehand, so
//! that its cursor gives no other name away.

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::pager::DEFAULT_LIMIT;
use crate::protocol::{
    Condition, Element, Guard, KeyOp, KeyRequest, Limits, MAX_ITEMS, Page, Request, Response,
    Selection, Transaction, Type, Until,
};
use crate::{Code, Error};

/// Whatever answers requests.
pub type Answer<'a> = dyn Fn(Request) -> BoxFuture<'a, Result<Response, Error>> + Sync + 'a;

/// Has `answer` carry out as much of the request as the limits allow, or refuses it.
pub async fn within_limits(
    limits: &Limits,
    mut request: Request,
    answer: &Answer<'_>,
) -> Result<Response, Error> {
    match &mut request {
        Request::Key(on_key) => {
            check_key(limits, &on_key.key)?;
            if !limits.families.is_empty() && on_key.field.is_none() {
                match &on_key.op {
                    KeyOp::List {
                        of: Type::Map,
                        selection,
                    } => {
                        let page = list_families(limits, on_key, selection.clone(), answer);
                        return page.await.map(Response::Page);
                    }
                    KeyOp::Length { of: Type::Map } => {
                        let list = |selection| list_families(limits, on_key, selection, answer);
                        return count(list).await;
                    }
                    _ => {}
                }
            }
            check_op(limits, on_key.field.as_deref(), &on_key.op)?;
        }
        Request::Batch { ops, .. } => {
            for op in ops {
                check_key(limits, &op.key)?;
                check_op(limits, None, &op.op)?;
            }
        }
        Request::Transaction(transaction) => limit_transaction(limits, transaction)?,
        Request::Wait(wait) => {
            check_key(limits, &wait.key)?;
            match (&wait.field, &wait.until) {
                (Some(field), Until::Differs(_)) => check_field(limits, field)?,
                _ => check_has_no_families(limits)?,
            }
        }
        Request::Scan { selection, .. } => narrow_to_prefix(limits, &mut selection.prefix)?,
        Request::Feed(feed) => narrow_to_prefix(limits, &mut feed.prefix)?,
        Request::Query(query) => {
            narrow_to_prefix(limits, &mut query.prefix)?;
            query.limits = Some(limits.clone());
        }
        Request::Indexes {
            counts_unindexed, ..
        } => *counts_unindexed = false,
        Request::CountKeys { namespace, options } => {
            let scan = |selection| {
                let request = Request::Scan {
                    namespace: namespace.clone(),
                    selection: Selection {
                        prefix: limits.prefix.clone().into(),
                        ..selection
                    },
                    options: options.clone(),
                };
                async move { hide_other_keys(limits, answer(request).await?).try_into() }
            };
            return count(scan).await;
        }
        Request::ScanByHash { .. } => {}
        Request::Limits => return Ok(Response::Limits(limits.clone())),

        // These tell nothing of keys.
        Request::Namespaces
        | Request::Namespace { .. }
        | Request::Metrics
        | Request::Status
        | Request::Topology
        | Request::Check { .. } => return answer(request).await,
        _ => {
            return Err(forbidden(
                "is limited to a part of its namespaces, and this is about a whole one",
            ));
        }
    }

    let lists_keys = matches!(
        request,
        Request::Scan { .. } | Request::ScanByHash { .. } | Request::Feed(_)
    );
    let response = answer(request).await?;
    Ok(if lists_keys {
        hide_other_keys(limits, response)
    } else {
        response
    })
}

/// A pattern counts as a name, so the prefix must have no wildcard. Notifications of expiry name any key.
pub fn check_channel(limits: &Limits, name: &[u8]) -> Result<(), Error> {
    const NOTIFICATIONS: &str = "__key";
    let prefix = &limits.prefix;
    let reaches_further = prefix.contains(['*', '?', '[', '\\'])
        || NOTIFICATIONS.starts_with(prefix)
        || prefix.starts_with(NOTIFICATIONS);
    if reaches_further {
        return Err(forbidden("is limited in a way that allows no channels"));
    }
    if !name.starts_with(prefix.as_bytes()) {
        return Err(forbidden(&format!(
            "may use only the channels that begin with {prefix:?}"
        )));
    }
    Ok(())
}

fn limit_transaction(limits: &Limits, transaction: &mut Transaction) -> Result<(), Error> {
    transaction
        .keys()
        .try_for_each(|key| check_key(limits, key))?;
    for guard in &transaction.guards {
        match guard {
            Guard::Holds {
                field: Some(field), ..
            } => check_field(limits, field)?,
            Guard::Holds {
                condition: Condition::Matches(_),
                ..
            } => check_has_no_families(limits)?,
            Guard::Holds { .. } | Guard::Unchanged { .. } => {}
        }
    }
    for op in &transaction.ops {
        check_op(limits, op.field.as_deref(), &op.op)?;
    }
    if let Some(block) = &mut transaction.block {
        block.limits = Some(limits.clone().into());
    }
    Ok(())
}

pub fn check_key(limits: &Limits, key: &[u8]) -> Result<(), Error> {
    if key.starts_with(limits.prefix.as_bytes()) {
        return Ok(());
    }
    Err(outside_prefix(limits))
}

/// Whether the operation keeps to the families.
fn check_op(limits: &Limits, field: Option<&[u8]>, op: &KeyOp) -> Result<(), Error> {
    let check_each = |elements: &[Element]| {
        elements
            .iter()
            .try_for_each(|it| check_field(limits, &it.name))
    };
    match (field, op) {
        // A lifetime is that of the whole map.
        (_, KeyOp::PutRestored(put)) if put.lifetime.is_some() => check_has_no_families(limits),
        (Some(field), _) => check_field(limits, field),
        (None, KeyOp::Describe | KeyOp::DescribeEnd | KeyOp::Watch) => Ok(()),
        (
            None,
            KeyOp::List {
                of: Type::Map,
                selection,
            },
        ) => check_field(limits, &selection.prefix),
        (
            None,
            KeyOp::Change {
                of: Type::Map,
                elements,
                lifetime: None,
            }
            | KeyOp::Assign {
                of: Type::Map,
                elements,
            },
        ) => check_each(elements),
        (None, _) => check_has_no_families(limits),
    }
}

pub fn check_field(limits: &Limits, field: &[u8]) -> Result<(), Error> {
    if limits
        .families
        .iter()
        .any(|it| field.starts_with(it.as_bytes()))
    {
        return Ok(());
    }
    check_has_no_families(limits)
}

pub fn check_has_no_families(limits: &Limits) -> Result<(), Error> {
    if limits.families.is_empty() {
        return Ok(());
    }
    let families = &limits.families;
    Err(forbidden(&format!(
        "may use only the fields of maps that begin with one of {families:?}"
    )))
}

fn narrow_to_prefix(limits: &Limits, asked: &mut Bytes) -> Result<(), Error> {
    *asked = narrowed(asked, &limits.prefix).ok_or_else(|| outside_prefix(limits))?;
    Ok(())
}

/// What the names begin with that have both prefixes. `None` if no name can.
fn narrowed(asked: &Bytes, allowed: &str) -> Option<Bytes> {
    if asked.starts_with(allowed.as_bytes()) {
        return Some(asked.clone());
    }
    let allowed = Bytes::from(allowed.to_owned());
    allowed.starts_with(asked).then_some(allowed)
}

fn hide_other_keys(limits: &Limits, mut response: Response) -> Response {
    let is_shown = |key: &[u8], holds: Type| {
        check_key(limits, key).is_ok() && (limits.families.is_empty() || holds == Type::Map)
    };
    match &mut response {
        Response::Page(page) => page.items.retain(|it| is_shown(&it.name, it.holds)),
        // A key that is gone may have been a map.
        Response::Feed(page) => page
            .items
            .retain(|it| is_shown(&it.key, it.holds.unwrap_or(Type::Map))),
        _ => {}
    }
    response
}

/// Lists one family after another. Its cursor is the place of a family among those, a dot, and the cursor within that.
async fn list_families(
    limits: &Limits,
    request: &KeyRequest,
    selection: Selection,
    answer: &Answer<'_>,
) -> Result<Page, Error> {
    let prefixes = prefixes_to_list(limits, &selection);
    if prefixes.is_empty() {
        check_has_no_families(limits)?;
    }
    let (first, mut cursor) = match &selection.cursor {
        Some(cursor) => split_cursor(cursor)?,
        None => (0, None),
    };

    let limit = selection.limit.unwrap_or(DEFAULT_LIMIT);
    let mut page = Page::default();
    for (place, prefix) in prefixes.into_iter().enumerate().skip(first) {
        if !page.items.is_empty() && page.items.len() >= limit {
            page.cursor = Some(format!("{place}."));
            break;
        }
        let selection = Selection {
            prefix,
            cursor: cursor.take(),
            limit: Some(limit - page.items.len()),
            ..selection.clone()
        };
        let op = KeyOp::List {
            of: Type::Map,
            selection,
        };
        let of_family: Page = answer(Request::Key(KeyRequest {
            op,
            ..request.clone()
        }))
        .await?
        .try_into()?;
        page.items.extend(of_family.items);
        if let Some(within) = of_family.cursor {
            page.cursor = Some(format!("{place}.{within}"));
            break;
        }
    }
    Ok(page)
}

/// In the order of the listing, and none within another.
fn prefixes_to_list(limits: &Limits, selection: &Selection) -> Vec<Bytes> {
    let families = limits.families.iter();
    let mut prefixes = Vec::from_iter(families.filter_map(|it| narrowed(&selection.prefix, it)));
    prefixes.sort();
    prefixes.dedup_by(|later, earlier| later.starts_with(earlier));
    if selection.reverse {
        prefixes.reverse();
    }
    prefixes
}

fn split_cursor(cursor: &str) -> Result<(usize, Option<String>), Error> {
    let parts = cursor.split_once('.').and_then(|(place, within)| {
        Some((
            place.parse().ok()?,
            (!within.is_empty()).then(|| within.into()),
        ))
    });
    parts.ok_or_else(|| {
        Error::new(
            Code::BadCursor,
            "the cursor is damaged, or belongs to another token",
        )
    })
}

/// The replicas' own counts would include what the token may not see.
async fn count<F>(list: impl Fn(Selection) -> F) -> Result<Response, Error>
where
    F: Future<Output = Result<Page, Error>>,
{
    let (mut count, mut cursor) = (0, None);
    loop {
        let page = list(Selection {
            cursor,
            limit: Some(MAX_ITEMS),
            ..Selection::default()
        })
        .await?;
        count += page.items.len() as i64;
        cursor = page.cursor;
        if cursor.is_none() {
            return Ok(Response::Count(count));
        }
    }
}

fn outside_prefix(limits: &Limits) -> Error {
    forbidden(&format!(
        "may use only the keys that begin with {:?}",
        limits.prefix
    ))
}

fn forbidden(rule: &str) -> Error {
    Error::new(Code::Forbidden, format!("the token {rule}"))
}
