//! How a namespace's `ttl` and a collection's own expiry go together.
//!
//! An element that is written without a `ttl` gets the namespace's, as a *default*. An expiry that
//! the whole collection is given takes the place of that default: the elements that are there lose
//! theirs, and later ones get none. So `EXPIRE` of a hash means what it means for a string.

use std::time::Duration;

use super::conditional::Conditional;
use super::entry::etag;
use super::key::Key;
use super::scope::Scope;
use crate::coordinator::MergedPage;
use crate::env::Bug;
use crate::protocol::{CasOp, CasRequest, Condition, Ttl, Type, WallTime};
use crate::version::{Action, CausalContext, Edit, Expiry, Header, Record, Role, Version};
use crate::{Code, Error};

/// A write that renews an element after its end is refused, and with it the rest of its page. Each
/// further attempt leaves out the elements that end within the next of these times.
const MARGINS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(100),
    Duration::from_secs(1),
];

/// Takes the default expiry from every element. The collection must have its own already, and a
/// marker that does not expire.
pub(super) async fn drop_default_expiries(
    key: &Key<'_>,
    role: Role,
    header: &Header,
) -> Result<(), Error> {
    if key.scope().env().planted(Bug::KeepDefaultExpiry) {
        return Ok(());
    }
    let mut pages = key.pages(&key.element_prefix(role));
    while let Some(page) = pages.next().await? {
        touch_ordinary(key, &page, header).await?;

        let mut touches = Vec::new();
        for (address, record) in &page.records {
            if !needs_paxos(key.scope(), record, header) {
                continue;
            }
            // A later write has no default, and must keep the expiry that it has.
            touches.extend(defaults(key.scope(), record, header).map(|version| {
                let touch = CasRequest {
                    conditions: vec![Condition::etag(etag(version.dot))],
                    ..CasRequest::new(CasOp::Touch(Type::Value, Ttl::Forever))
                };
                (address.clone(), touch)
            }));
        }
        Conditional::new(key).apply_to_each(touches, header).await?;
    }
    Ok(())
}

/// When the collection will be gone if nobody writes to it: at its own expiry, or with its last
/// element. Only a namespace's `ttl` counts for the latter, since Redis reports no expiry for a hash
/// whose fields were each given one.
pub(super) async fn end_of_collection(
    key: &Key<'_>,
    role: Role,
    header: &Header,
) -> Result<Option<WallTime>, Error> {
    let scope = key.scope();
    if !scope.has_default_ttl() {
        return Ok(header.until);
    }
    let own_end = Expiry::until(header.until).end();
    let mut last_end = scope.now();
    let mut pages = key.pages(&key.element_prefix(role));
    while let Some(page) = pages.next().await? {
        let records = page.records.values();
        let live =
            records.flat_map(|record| scope.visible_values(record, header.oldest_generation));
        last_end = live.map(|it| it.expiry.end()).fold(last_end, Ord::max);
        if last_end >= own_end {
            return Ok(header.until);
        }
    }
    Ok(Some(last_end))
}

/// A conditional write that is under way would undo an ordinary touch. But a conditional touch
/// cannot tell siblings apart.
fn needs_paxos(scope: &Scope, element: &Record, header: &Header) -> bool {
    let live = scope.visible_values(element, header.oldest_generation);
    element.has_paxos_state() && live.count() == 1
}

/// Touches the elements of a page that need no Paxos.
async fn touch_ordinary(key: &Key<'_>, page: &MergedPage, header: &Header) -> Result<(), Error> {
    let scope = key.scope();
    let mut outcome = Ok(());
    for margin in MARGINS {
        let soon = scope.env().wall().plus(margin);
        let mut edits = Vec::new();
        let mut first_end = WallTime(u64::MAX);
        for (address, record) in page
            .records
            .iter()
            .filter(|(_, it)| !needs_paxos(scope, it, header))
        {
            for version in defaults(scope, record, header).filter(|it| !it.expiry.is_over(soon)) {
                first_end = first_end.min(version.expiry.end());
                let action = Action::Touch(vec![version.dot], Expiry::without_default());
                edits.push(Edit::new(address.clone(), CausalContext::default(), action));
            }
        }
        if edits.is_empty() {
            return Ok(());
        }

        let written = key.write(edits, Some(first_end), &page.responsive).await;
        outcome = written.map(drop);
        if !matches!(&outcome, Err(error) if error.code == Code::Unavailable) {
            break;
        }
    }
    outcome
}

fn defaults<'r>(
    scope: &Scope,
    element: &'r Record,
    header: &Header,
) -> impl Iterator<Item = &'r Version> + use<'r> {
    let live = scope.visible_values(element, header.oldest_generation);
    live.filter(|version| version.expiry.is_default())
}
