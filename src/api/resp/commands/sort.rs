//! `SORT` and `SORT_RO`, of a list, set or sorted set.

use std::cmp::Ordering;

use bytes::Bytes;

use super::whole_key::WholeKey;
use super::{slot_requests, sorted_sets};
use crate::Error;
use crate::api::content::list_items;
use crate::api::resp::listing::{Listing, MAX_COLLECTED};
use crate::api::resp::session::{Session, request_each};
use crate::api::resp::wire::number::parse_double;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::{CasOp, ListOp, Selection, Type};

/// How many keys of `BY` and `GET` are read between two checks of the memory that they take.
const LOOKUPS_AT_ONCE: usize = 32;

#[derive(Default)]
struct Options {
    by: Option<Bytes>,
    /// The offset and the count.
    limit: Option<(i64, i64)>,
    gets: Vec<Bytes>,
    is_descending: bool,
    is_alphabetic: bool,
    destination: Option<Bytes>,
}

/// What an item is sorted by. A `BY` key that is absent comes first among texts, and counts as 0 among numbers.
#[derive(PartialEq, PartialOrd)]
enum Weight {
    Number(f64),
    Text(Option<Bytes>),
}

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let mut options = Options::parse(args)?;
    // A destination is deleted before it is filled, and a failure in between would lose the items.
    if options.destination.as_ref() == Some(&key) && !session.is_isolated() {
        return Err(Error::needs_transactions("SORT into its own source").into());
    }
    let (holds, mut items) = load(session, &key).await?;

    // A pattern without a star asks for no order. A set has none of its own, so what is stored of one is sorted.
    let mut is_unsorted = options.by.as_ref().is_some_and(|by| !by.contains(&b'*'));
    if is_unsorted && holds == Some(Type::Set) && options.destination.is_some() {
        (is_unsorted, options.is_alphabetic, options.by) = (false, true, None);
    }
    if !is_unsorted {
        items = sorted(session, items, &options).await?;
    }
    if options.is_descending && !(is_unsorted && holds == Some(Type::Set)) {
        items.reverse();
    }
    if let Some((offset, count)) = options.limit {
        items.drain(..items.len().min(offset.max(0) as usize));
        items.truncate(usize::try_from(count).unwrap_or(usize::MAX));
    }

    let results = if options.gets.is_empty() {
        items.into_iter().map(Some).collect()
    } else {
        look_up_all(session, &items, &options.gets).await?
    };
    let Some(destination) = options.destination else {
        return Ok(Reply::array(results));
    };
    let count = results.len();
    let items = results.into_iter().map(Option::unwrap_or_default);
    WholeKey::list(items.collect())
        .store(session, &destination)
        .await?;
    Ok(count.into())
}

impl Options {
    fn parse(mut args: Args) -> Outcome<Self> {
        let mut options = Self::default();
        while let Some(option) = args.option() {
            match (&option[..], args.len()) {
                ("ASC" | "DESC", _) => options.is_descending = option == "DESC",
                ("ALPHA", _) => options.is_alphabetic = true,
                ("LIMIT", 2..) => options.limit = Some((args.integer()?, args.integer()?)),
                ("STORE", 1..) if args.command == "sort" => options.destination = args.optional(),
                ("BY", 1..) => options.by = args.optional(),
                ("GET", 1..) => options.gets.push(args.bytes()?),
                _ => return Err(Fault::SYNTAX),
            }
        }
        Ok(options)
    }
}

async fn load(session: &Session, key: &Bytes) -> Outcome<(Option<Type>, Vec<Bytes>)> {
    let holds = session.describe(key).await?.holds;
    let items = match holds {
        None => Vec::new(),
        Some(Type::List) => {
            let all = CasOp::List(ListOp::Range { start: 0, stop: -1 });
            list_items(session.cas(key, all).await?)
        }
        Some(Type::Set) => {
            let members = Listing::elements(session, key, Type::Set, Selection::default());
            members.all().await?.into_iter().map(|it| it.name).collect()
        }
        Some(Type::SortedSet) => {
            let members = sorted_sets::all_members(session, key).await?;
            members.into_iter().map(|(member, _)| member).collect()
        }
        Some(_) => return Err(Fault::WRONG_TYPE),
    };
    Ok((holds, items))
}

/// In ascending order. Items of equal weight go by their bytes.
async fn sorted(session: &Session, items: Vec<Bytes>, options: &Options) -> Outcome<Vec<Bytes>> {
    let weights = match &options.by {
        Some(by) => look_up_all(session, &items, std::slice::from_ref(by)).await?,
        None => items.iter().cloned().map(Some).collect(),
    };
    let weigh = |weight: Option<Bytes>| match weight {
        text if options.is_alphabetic => Ok(Weight::Text(text)),
        Some(text) => parse_double(text.trim_ascii_start())
            .map(Weight::Number)
            .ok_or_else(|| Fault::new("One or more scores can't be converted into double")),
        None => Ok(Weight::Number(0.0)),
    };
    let weights: Vec<_> = weights.into_iter().map(weigh).collect::<Outcome<_>>()?;
    let mut weighed = Vec::from_iter(std::iter::zip(weights, items));
    weighed.sort_by(|a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    Ok(weighed.into_iter().map(|(_, item)| item).collect())
}

/// For each item in turn, what each pattern leads to.
async fn look_up_all(
    session: &Session,
    items: &[Bytes],
    patterns: &[Bytes],
) -> Outcome<Vec<Option<Bytes>>> {
    let count = items.len() * patterns.len();
    let lookup = |at: usize| {
        (
            patterns[at % patterns.len()].clone(),
            items[at / patterns.len()].clone(),
        )
    };
    let mut bytes = 0;
    let mut found = Vec::new();
    while found.len() < count {
        let wave = Vec::from_iter((found.len()..count).take(LOOKUPS_AT_ONCE).map(lookup));
        for value in request_each(wave, |(pattern, item)| look_up(session, pattern, item)).await? {
            bytes += size_of::<Bytes>() + value.as_ref().map_or(0, Bytes::len);
            if bytes > MAX_COLLECTED {
                return Err(Fault::new(
                    "the values of BY or GET are over the limit of 64 MiB",
                ));
            }
            found.push(value);
        }
    }
    Ok(found)
}

/// The first star of the pattern stands for the item, and `->` after it leads to a field. `#` is the item itself.
async fn look_up(session: &Session, pattern: Bytes, item: Bytes) -> Outcome<Option<Bytes>> {
    if pattern == "#" {
        return Ok(Some(item));
    }
    let Some(star) = memchr::memchr(b'*', &pattern) else {
        return Ok(None);
    };
    let after = pattern.slice(star + 1..);
    let arrow = memchr::memmem::find(&after, b"->").filter(|at| at + 2 < after.len());
    let field = arrow.map(|at| after.slice(at + 2..));
    let key = [
        &pattern[..star],
        &item,
        &after[..arrow.unwrap_or(after.len())],
    ]
    .concat();
    match slot_requests::read(session, &key.into(), field.as_ref()).await {
        Err(fault) if fault == Fault::WRONG_TYPE => Ok(None),
        slot => Ok(slot?.value),
    }
}
