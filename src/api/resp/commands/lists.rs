//! The commands on lists.

use bytes::Bytes;

use crate::api::content::list_items;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::protocol::{CasOp, CasRequest, Condition, Decision, ListOp, Type};

/// How many items `LPOS` reads with one request.
const SEARCH_PAGE: i64 = 1000;

async fn apply(session: &Session, key: &Bytes, op: ListOp) -> Outcome<Decision> {
    session.cas(key, CasOp::List(op)).await
}

pub async fn push(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let must_exist = args.command.ends_with('x');
    let push = ListOp::Push {
        front: args.command.starts_with('l'),
        items: args.rest(),
    };
    let request = CasRequest {
        conditions: Vec::from_iter(must_exist.then_some(Condition::Present)),
        ..CasRequest::lenient(CasOp::List(push))
    };
    let decision: Decision = session.on_key(&key, request.into()).await?;
    Ok(decision.number.unwrap_or(0).into())
}

pub async fn pop(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    if args.len() > 1 {
        return Err(Fault::arity(args.command));
    }
    let count = args.pop_count()?;

    let pop = ListOp::Pop {
        front: args.command == "lpop",
        count: count.unwrap_or(1),
    };
    let decision = apply(session, &key, pop).await?;
    Ok(match count {
        None => list_items(decision).pop().into(),
        Some(_) if decision.existed => Reply::array(list_items(decision)),
        Some(_) => Reply::NullArray,
    })
}

/// The arguments of `LMPOP` and `ZMPOP`.
pub struct MultiPop {
    pub keys: Vec<Bytes>,
    /// The end to pop from, as one of the words that `parse` was given.
    pub end: &'static str,
    pub count: u64,
}

impl MultiPop {
    pub fn parse(mut args: Args, ends: [&'static str; 2]) -> Outcome<Self> {
        let key_count = args.at_least(1, "numkeys should be greater than 0")?;
        let keys = args.take(key_count).ok_or(Fault::SYNTAX)?;
        let end = ends
            .into_iter()
            .find(|end| args.flag(end))
            .ok_or(Fault::SYNTAX)?;
        let count = if args.len() > 1 && args.flag("COUNT") {
            args.at_least(1, "count should be greater than 0")?
        } else {
            1
        };
        args.finish()?;
        Ok(Self { keys, end, count })
    }
}

/// `LMPOP` pops from the first of its lists that exists.
pub async fn pop_first(session: &Session, args: Args) -> Outcome {
    let MultiPop { keys, end, count } = MultiPop::parse(args, ["LEFT", "RIGHT"])?;
    let front = end == "LEFT";
    for key in keys {
        let decision = apply(session, &key, ListOp::Pop { front, count }).await?;
        if decision.existed {
            let items = Reply::array(list_items(decision));
            return Ok(Reply::Array(vec![key.into(), items]));
        }
    }
    Ok(Reply::NullArray)
}

pub async fn length(session: &Session, mut args: Args) -> Outcome {
    // Even an empty range gives the length of the list.
    let empty_range = ListOp::Range { start: 1, stop: 0 };
    let decision = apply(session, &args.bytes()?, empty_range).await?;
    Ok(decision.number.into())
}

pub async fn range(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let start = args.integer()?;
    let stop = args.integer()?;
    let decision = apply(session, &key, ListOp::Range { start, stop }).await?;
    Ok(Reply::array(list_items(decision)))
}

pub async fn index(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    // Redis reports a bad index only if the list exists.
    let at = match args.integer() {
        Ok(at) => at,
        Err(fault) if session.exists_as(&key, Type::List).await? => return Err(fault),
        Err(_) => return Ok(Reply::Null),
    };
    let decision = apply(
        session,
        &key,
        ListOp::Range {
            start: at,
            stop: at,
        },
    )
    .await?;
    Ok(list_items(decision).pop().into())
}

pub async fn set(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    // Redis reports a bad index only if the list exists.
    let index = match args.integer() {
        Ok(index) => index,
        Err(fault) if session.exists_as(&key, Type::List).await? => return Err(fault),
        Err(_) => return Err(Fault::new("no such key")),
    };
    let item = args.bytes()?;
    apply(session, &key, ListOp::Set { index, item }).await?;
    Ok(OK)
}

/// Replies with the new length, -1 if the pivot is not there, or 0 if the list is not.
pub async fn insert(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let insert = ListOp::Insert {
        before: args.either("BEFORE", "AFTER")?,
        pivot: args.bytes()?,
        item: args.bytes()?,
    };
    let decision = apply(session, &key, insert).await?;
    Ok(Reply::Integer(match decision.number {
        Some(length) => length,
        None if decision.existed => -1,
        None => 0,
    }))
}

pub async fn remove(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let count = args.signed()?;
    let item = args.bytes()?;
    let decision = apply(session, &key, ListOp::Remove { count, item }).await?;
    Ok(decision.number.into())
}

pub async fn trim(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let start = args.integer()?;
    let stop = args.integer()?;
    apply(session, &key, ListOp::Trim { start, stop }).await?;
    Ok(OK)
}

/// The options of `LPOS`.
struct Search {
    /// The first match to return, counted from 1. A negative rank searches from the end.
    rank: i64,
    /// How many matches to return. 0 means all.
    count: Option<u64>,
    /// How many items to compare at most. 0 means all.
    max_length: i64,
}

impl Search {
    fn parse(mut args: Args) -> Outcome<Self> {
        let mut search = Self {
            rank: 1,
            count: None,
            max_length: 0,
        };
        while let Some(option) = args.option() {
            match &option[..] {
                "RANK" => search.rank = args.signed()?,
                "COUNT" => search.count = Some(args.at_least(0, "COUNT can't be negative")?),
                "MAXLEN" => {
                    search.max_length = args.at_least(0, "MAXLEN can't be negative")? as i64
                }
                _ => return Err(Fault::SYNTAX),
            }
            if search.rank == 0 {
                return Err(Fault::new(
                    "RANK can't be zero: use 1 to start from the first match, 2 from the second ... or use negative to start from the end of the list",
                ));
            }
        }
        Ok(search)
    }

    /// The indexes of the items that equal `wanted`. It reads pages until it has `enough` of them.
    async fn find(
        &self,
        session: &Session,
        key: &Bytes,
        wanted: &Bytes,
        enough: usize,
    ) -> Outcome<Vec<i64>> {
        let is_forward = self.rank > 0;
        let mut found = Vec::new();
        // `first`, `last` and `end` count from the end of the list at which the search starts.
        let mut first = 0;
        let mut end = if self.max_length == 0 {
            i64::MAX
        } else {
            self.max_length
        };

        while first < end && found.len() < enough {
            let last = end.min(first + SEARCH_PAGE) - 1;
            let page = if is_forward {
                ListOp::Range {
                    start: first,
                    stop: last,
                }
            } else {
                ListOp::Range {
                    start: -1 - last,
                    stop: -1 - first,
                }
            };
            let decision = apply(session, key, page).await?;
            let length = decision.number.unwrap_or(0);
            let mut items = list_items(decision);
            if !is_forward {
                items.reverse();
            }

            for (at, item) in (first..).zip(items) {
                if item == *wanted {
                    found.push(if is_forward { at } else { length - 1 - at });
                }
            }
            first = last + 1;
            end = end.min(length);
        }
        Ok(found)
    }
}

/// `LPOS`.
pub async fn position(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let wanted = args.bytes()?;
    let search = Search::parse(args)?;
    let skipped = search.rank.unsigned_abs() as usize - 1;
    let returned = match search.count {
        None => 1,
        Some(0) => usize::MAX,
        Some(count) => count as usize,
    };

    let found = search
        .find(session, &key, &wanted, skipped.saturating_add(returned))
        .await?;
    let mut indexes = found.into_iter().skip(skipped).take(returned);
    Ok(match search.count {
        Some(_) => Reply::array(indexes),
        None => indexes.next().into(),
    })
}
