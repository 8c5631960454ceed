//! Random elements of a collection, at a cost that does not grow with it.
//!
//! They are drawn from a *sample*: a run of neighbouring elements that starts at a random place.
//! So not all elements are equally likely.

use bytes::Bytes;
use futures_util::future::try_join;
use rand::RngExt;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::api::resp::listing::{Listing, check_collected};
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{Item, Selection, Type};

/// The fewest elements in a sample, if the collection has so many.
pub const MIN_SAMPLE: usize = 256;
/// The most elements that one command draws with repeats, or pops.
pub const MAX_DRAWN: u64 = 100_000;
/// The most random choices that are made to find where a sample starts.
const MAX_DESCENT: usize = 16;

/// The arguments of `SRANDMEMBER`, `HRANDFIELD` and `ZRANDMEMBER`.
pub struct RandomOptions {
    /// A negative count allows repeats.
    pub count: Option<i64>,
    with_values: bool,
}

impl RandomOptions {
    /// `values_flag` is the option by which the command also returns values, if it has one.
    pub fn parse(mut args: Args, values_flag: Option<&str>) -> Outcome<Self> {
        if values_flag.is_none() && args.len() > 1 {
            return Err(Fault::SYNTAX);
        }
        let count = if args.is_empty() {
            None
        } else {
            Some(args.signed()?)
        };
        let with_values = values_flag.is_some_and(|flag| args.flag(flag));
        args.finish()?;

        let max_count = if with_values { i64::MAX / 2 } else { i64::MAX };
        if count.is_some_and(|count| count < -(MAX_DRAWN as i64) || count > max_count) {
            return Err(Fault::new("value is out of range"));
        }
        Ok(Self { count, with_values })
    }

    /// How many different elements the sample must have.
    pub fn distinct_count(&self) -> usize {
        self.count.unwrap_or(1).max(1) as usize
    }

    /// Draws from a sample of names with their values.
    pub fn reply(&self, session: &Session, mut sample: Vec<(Bytes, Reply)>) -> Outcome {
        let mut rng = session.rng();
        sample.shuffle(&mut rng);
        let drawn: Vec<_> = match self.count {
            None => return Ok(sample.pop().map(|(name, _)| name).into()),
            Some(count @ 0..) => sample.into_iter().take(count as usize).collect(),
            Some(negative) => (0..negative.unsigned_abs())
                .filter_map(|_| sample.choose(&mut rng).cloned())
                .collect(),
        };

        let size = |(name, value): &(Bytes, Reply)| match value {
            Reply::Bulk(bytes) => name.len() + bytes.len(),
            _ => name.len(),
        };
        check_collected(drawn.iter().map(size).sum())?;

        let pairs = drawn
            .into_iter()
            .map(|(name, value)| (Reply::from(name), value));
        if self.with_values {
            Ok(Reply::Pairs(pairs.collect()))
        } else {
            Ok(Reply::array(pairs.map(|(name, _)| name)))
        }
    }
}

/// A sample of at least `min_size` elements of a hash or set, or all that it has.
pub async fn sample(
    session: &Session,
    key: &Bytes,
    of: Type,
    min_size: usize,
) -> Outcome<Vec<Item>> {
    let list = |start: Bytes, end: Bytes| {
        let selection = Selection {
            start,
            end,
            limit: Some(MIN_SAMPLE),
            ..Selection::default()
        };
        Listing::elements(session, key, of, selection)
    };

    // Most collections are small, and this one read gets all of their elements.
    let first = list(Bytes::new(), Bytes::new())
        .at_least(MIN_SAMPLE)
        .await?;
    if first.len() < MIN_SAMPLE {
        return Ok(first);
    }

    let size = min_size.max(MIN_SAMPLE);
    let start = random_start(session, key, of).await?;
    let mut items = list(start.clone(), Bytes::new()).at_least(size).await?;
    if !start.is_empty() {
        // Wrap around to the beginning for what is missing.
        let missing = size.saturating_sub(items.len());
        items.extend(list(Bytes::new(), start).at_least(missing).await?);
    }
    Ok(items)
}

/// A sample in random order.
pub async fn shuffled_sample(
    session: &Session,
    key: &Bytes,
    of: Type,
    min_size: usize,
) -> Outcome<Vec<Item>> {
    let mut items = sample(session, key, of, min_size).await?;
    items.shuffle(&mut session.rng());
    Ok(items)
}

/// Elements have no ranks to choose from. So this walks down their names as down a trie, and takes
/// a random branch wherever the names under the current prefix differ.
async fn random_start(session: &Session, key: &Bytes, of: Type) -> Outcome<Bytes> {
    let mut prefix = Bytes::new();
    for _ in 0..MAX_DESCENT {
        let ascending = Selection::prefix(&prefix);
        let descending = Selection {
            reverse: true,
            ..ascending.clone()
        };
        let (lowest, highest) = try_join(
            first_name(session, key, of, ascending),
            first_name(session, key, of, descending),
        )
        .await?;

        let common = lowest
            .iter()
            .zip(&highest)
            .take_while(|(a, b)| a == b)
            .count();
        let Some(&max_byte) = highest.get(common) else {
            return Ok(lowest);
        };
        let min_byte = lowest.get(common).map_or(0, |&byte| byte.min(max_byte));
        let branch = [
            &highest[..common],
            &[session.rng().random_range(min_byte..=max_byte)],
        ]
        .concat();

        let next = first_name(session, key, of, Selection::range(branch, "")).await?;
        prefix = next.slice(..next.len().min(common + 1));
    }
    Ok(prefix)
}

/// Empty if nothing is selected.
async fn first_name(
    session: &Session,
    key: &Bytes,
    of: Type,
    selection: Selection,
) -> Outcome<Bytes> {
    let selection = Selection {
        limit: Some(1),
        ..selection
    };
    let items = Listing::elements(session, key, of, selection)
        .at_least(1)
        .await?;
    let first = items.into_iter().next();
    Ok(first.map(|item| item.name).unwrap_or_default())
}
