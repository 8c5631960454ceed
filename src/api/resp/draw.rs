//! Random elements of a collection, at a cost that does not grow with it.
#![expect(
    clippy::disallowed_methods,
    reason = "this protocol lies outside the simulator"
)]

use bytes::Bytes;
use rand::seq::{IndexedRandom, SliceRandom};

use super::args::Args;
use super::reply::{Fault, Outcome, Reply};
use super::session::{MAX_GATHERED, Session, too_much};
use crate::protocol::{Item, Selection, Type};

/// Elements are drawn from a run of so many neighbours, at a random place.
pub(super) const RUN: usize = 256;
const MAX_DESCENT: usize = 16;
pub(super) const MAX_DRAWN: u64 = 100_000;

/// The arguments of `SRANDMEMBER` and its kin.
pub(super) struct Draw {
    /// Below zero, elements may repeat.
    pub count: Option<i64>,
    with_values: bool,
}

impl Draw {
    pub fn parse(mut args: Args, flag: Option<&str>) -> Outcome<Self> {
        if flag.is_none() && args.len() > 1 {
            return Err(Fault::SYNTAX);
        }
        let count = (args.len() > 0).then(|| args.signed()).transpose()?;
        let with_values = flag.is_some_and(|flag| args.flag(flag));
        args.finish()?;
        if count
            .is_some_and(|count| count < -(MAX_DRAWN as i64) || with_values && count > i64::MAX / 2)
        {
            return Err(Fault::new("value is out of range"));
        }
        Ok(Self { count, with_values })
    }

    pub fn size(&self) -> usize {
        self.count.unwrap_or(1).max(1) as usize
    }

    pub fn reply(&self, mut from: Vec<(Bytes, Reply)>) -> Outcome {
        from.shuffle(&mut rand::rng());
        let drawn: Vec<_> = match self.count {
            None => return Ok(from.pop().map(|(name, _)| name).into()),
            Some(count @ 0..) => from.into_iter().take(count as usize).collect(),
            Some(count) => (count..0)
                .filter_map(|_| from.choose(&mut rand::rng()).cloned())
                .collect(),
        };
        let size = |(name, value): &(Bytes, Reply)| {
            name.len()
                + if let Reply::Bulk(bytes) = value {
                    bytes.len()
                } else {
                    0
                }
        };
        if drawn.iter().map(size).sum::<usize>() > MAX_GATHERED {
            return Err(too_much());
        }
        let pairs = drawn.into_iter().map(|(name, value)| (name.into(), value));
        Ok(if self.with_values {
            Reply::Pairs(pairs.collect())
        } else {
            Reply::array(pairs.map(|(name, _): (Reply, _)| name))
        })
    }
}

/// A run of at least so many elements of a map or set, if it has them.
pub(super) async fn sample(
    session: &Session,
    key: &Bytes,
    of: Type,
    least: usize,
) -> Outcome<Vec<Item>> {
    let (of, run) = (
        Some((key, of)),
        Selection {
            limit: Some(RUN),
            ..Selection::default()
        },
    );
    // Most collections are small, and this one read has all of them.
    let first = session.gather(of, run.clone(), RUN).await?;
    if first.len() < RUN {
        return Ok(first);
    }
    let (start, least) = (random_place(session, of).await?, least.max(RUN));
    let mut items = session
        .gather(
            of,
            Selection {
                start: start.clone(),
                ..run.clone()
            },
            least,
        )
        .await?;
    if !start.is_empty() {
        let missing = least.saturating_sub(items.len());
        items.extend(
            session
                .gather(of, Selection { end: start, ..run }, missing)
                .await?,
        );
    }
    Ok(items)
}

/// The same in random order, for one who takes the elements away.
pub(super) async fn candidates(session: &Session, key: &Bytes, of: Type) -> Outcome<Vec<Item>> {
    let mut items = sample(session, key, of, 1).await?;
    items.shuffle(&mut rand::rng());
    Ok(items)
}

/// Elements have no ranks. So it follows the names byte by byte, and turns at random where they differ.
async fn random_place(session: &Session, of: Option<(&Bytes, Type)>) -> Outcome<Bytes> {
    let first = async |selection: Selection| -> Outcome<Bytes> {
        let found = session
            .gather(
                of,
                Selection {
                    limit: Some(1),
                    ..selection
                },
                1,
            )
            .await?;
        Ok(found
            .into_iter()
            .next()
            .map(|item| item.name)
            .unwrap_or_default())
    };
    let mut prefix = Bytes::new();
    for _ in 0..MAX_DESCENT {
        let below = Selection::prefix(&prefix);
        let (low, high) = (
            first(below.clone()).await?,
            first(Selection {
                reverse: true,
                ..below
            })
            .await?,
        );
        let shared = low.iter().zip(&high).take_while(|(a, b)| a == b).count();
        let Some(&highest) = high.get(shared) else {
            return Ok(low);
        };
        let turn =
            rand::random_range(low.get(shared).map_or(0, |&lowest| lowest.min(highest))..=highest);
        let next = first(Selection::range([&high[..shared], &[turn]].concat(), "")).await?;
        prefix = next.slice(..next.len().min(shared + 1));
    }
    Ok(prefix)
}
