//! How a namespace's `ttl` and a collection's own expiry go together.
//!
//! An element that is written without a `ttl` gets the namespace's, as a *default*. An expiry that
//! the whole collection is given takes the place of that default: the elements that are there lose
//! theirs, and later ones get none. So `EXPIRE` of a hash means what it means for a string.

use std::time::Duration;

use super::conditional::Conditional;

use super::key::Key;
use super::scope::Scope;
use crate::coordinator::MergedPage;
use crate::env::Bug;
use crate::protocol::{CasOp, CasRequest, WallTime};
use crate::transport::ReadMode;
use crate::version::{
    Action, Actor, Address, CausalContext, Edit, Expiry, Header, Record, Role, Version,
};
use crate::{Code, Error};

/// A write that renews an element after its end is refused, and with it the rest of its page. Each
/// further attempt leaves out the elements that end within the next of these times.
const MARGINS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_millis(100),
    Duration::from_secs(1),
];

const TOUCHES_BEFORE_PAXOS: usize = 2;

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
        drop_in_page(key, page, header).await?;
    }
    Ok(())
}

/// A conditional write that is under way may put the default back. So the rounds on an element are
/// waited for, and then it is looked at again. Only one that keeps being written is left to Paxos,
/// which writes the value anew, and so could undo an ordinary delete.
async fn drop_in_page(key: &Key<'_>, mut page: MergedPage, header: &Header) -> Result<(), Error> {
    let scope = key.scope();
    let apply_to_each = async |addresses: &[Address], op: CasOp| {
        let requests = addresses
            .iter()
            .map(|it| (it.clone(), CasRequest::new(op.clone())));
        Conditional::new(key)
            .apply_to_each(requests.collect(), header)
            .await
    };
    let mut suspects = Vec::new();
    for _ in 0..TOUCHES_BEFORE_PAXOS {
        touch_ordinary(key, &page, header).await?;
        let is_suspect = |(_, record): &(&Address, &Record)| {
            record.has_paxos_state() && defaults(scope, record, header).next().is_some()
        };
        suspects = Vec::from_iter(
            page.records
                .iter()
                .filter(is_suspect)
                .map(|(it, _)| it.clone()),
        );
        if suspects.is_empty() {
            return Ok(());
        }
        apply_to_each(&suspects, CasOp::Read).await?;
        page = key
            .read_points(suspects.clone(), ReadMode::MetadataOnly)
            .await?;
    }

    suspects.retain(|address| {
        defaults(scope, &page.take(address), header).any(|it| it.dot.actor == Actor::DECIDED)
    });
    if !suspects.is_empty() && scope.is_at_first_level() {
        return Err(Error::new(
            Code::Unavailable,
            "other clients kept writing the key's elements",
        ));
    }
    apply_to_each(&suspects, CasOp::DropDefaultExpiry).await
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

/// Touches the elements of a page that have a default expiry.
async fn touch_ordinary(key: &Key<'_>, page: &MergedPage, header: &Header) -> Result<(), Error> {
    let scope = key.scope();
    let mut outcome = Ok(());
    for margin in MARGINS {
        let soon = scope.env().wall().plus(margin);
        let mut edits = Vec::new();
        let mut first_end = WallTime(u64::MAX);
        for (address, record) in &page.records {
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
