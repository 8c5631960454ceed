//! `XADD`, `XTRIM`, `XDEL`, `XLEN`, `XRANGE`, `XREVRANGE` and `XSETID`.

use super::id::Id;
use super::stream::Stream;
use crate::api::resp::commands::expiry::known_time;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};

/// A trim with `~` removes entries only by so many, as Redis does, unless it removes all.
const TRIM_STEP: i64 = 100;
const DEFAULT_TRIM_LIMIT: i64 = 100 * TRIM_STEP;

/// The options of `XADD` and `XTRIM`.
#[derive(Default)]
struct Options {
    threshold: Option<Threshold>,
    is_approximate: bool,
    limit: Option<i64>,
    must_exist: bool,
}

enum Threshold {
    MaxLength(i64),
    MinId(Id),
}

/// The ID that `XADD` is given.
enum NewId {
    Next,
    NextAt(u64),
    Exactly(Id),
}

pub async fn add(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let mut options = Options::default();
    while options.parse_one(&mut args)? {}
    let wanted = args
        .optional()
        .map(|word| NewId::parse(&word))
        .transpose()?;
    options.check()?;
    let fields = args.rest();
    let Some(wanted) = wanted.filter(|_| !fields.is_empty() && fields.len().is_multiple_of(2))
    else {
        return Err(Fault::arity("xadd"));
    };
    if matches!(wanted, NewId::Exactly(Id::MIN)) {
        return Err(Fault::new(
            "The ID specified in XADD must be greater than 0-0",
        ));
    }

    let mut stream = Stream::open(session, key).await?;
    if options.must_exist && !stream.exists {
        return Ok(Reply::Null);
    }
    let id = wanted.after(stream.summary.last_id, session)?;
    stream.append(id, &fields).await?;
    options.trim(&stream).await?;
    Ok(id.into())
}

pub async fn trim(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let mut options = Options::default();
    while options.parse_one(&mut args)? {}
    args.finish()?;
    options.check()?;
    if options.threshold.is_none() {
        return Err(Fault::new(
            "syntax error, XTRIM must be called with a trimming strategy",
        ));
    }
    Ok(options
        .trim(&Stream::open(session, key).await?)
        .await?
        .into())
}

pub async fn delete(session: &Session, mut args: Args) -> Outcome {
    let mut stream = Stream::open(session, args.bytes()?).await?;
    if !stream.exists {
        return Ok(Reply::Integer(0));
    }
    let ids: Vec<_> = args
        .iter()
        .map(|it| Id::parse(it))
        .collect::<Outcome<_>>()?;
    let mut deleted = 0;
    for id in ids {
        if stream.delete(id).await? {
            deleted += 1;
            stream.summary.max_deleted_id = id.max(stream.summary.max_deleted_id);
        }
    }
    if deleted > 0 {
        stream.write(vec![stream.summary_pair()]).await?;
    }
    Ok(Reply::Integer(deleted))
}

pub async fn length(session: &Session, mut args: Args) -> Outcome {
    let stream = Stream::open(session, args.bytes()?).await?;
    Ok(stream.length().await?.into())
}

pub async fn range(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let reverse = args.command == "xrevrange";
    let (first, second) = (args.bytes()?, args.bytes()?);
    let (start, end) = if reverse {
        (second, first)
    } else {
        (first, second)
    };
    let ids = Id::parse_start(&start)?..=Id::parse_end(&end)?;
    let mut limit = u64::MAX;
    while args.len() > 1 && args.flag("COUNT") {
        limit = args.integer()?.max(0) as u64;
    }
    args.finish()?;

    let stream = Stream::open(session, key).await?;
    if stream.exists && limit == 0 {
        return Ok(Reply::NullArray);
    }
    Ok(Reply::array(stream.entries(ids, reverse, limit).await?))
}

pub async fn set_id(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let id = Id::parse(&args.bytes()?)?;
    let (mut entries_added, mut max_deleted_id) = (None, Id::MIN);
    while let Some(option) = args.option() {
        match (&option[..], args.len()) {
            ("ENTRIESADDED", 1..) => {
                let count = Some(args.integer()?).filter(|&count| count >= 0);
                entries_added =
                    Some(count.ok_or_else(|| Fault::new("entries_added must be positive"))?);
            }
            ("MAXDELETEDID", 1..) => {
                max_deleted_id = Id::parse(&args.bytes()?)?;
                if id < max_deleted_id {
                    return Err(too_small("the provided max_deleted_entry_id"));
                }
            }
            _ => return Err(Fault::SYNTAX),
        }
    }

    let mut stream = Stream::open(session, key).await?;
    if !stream.exists {
        return Err(Fault::new("no such key"));
    }
    if id < stream.summary.max_deleted_id {
        return Err(too_small("current max_deleted_entry_id"));
    }
    if stream.last_entry().await?.is_some_and(|last| id < last.id) {
        return Err(too_small("the target stream top item"));
    }
    let length = stream.length().await?;
    if entries_added.is_some_and(|added| added < length) {
        return Err(Fault::new(
            "The entries_added specified in XSETID is smaller than the target stream length",
        ));
    }
    let summary = &mut stream.summary;
    summary.last_id = id;
    summary.entries_added = entries_added.unwrap_or(summary.entries_added);
    if max_deleted_id != Id::MIN {
        summary.max_deleted_id = max_deleted_id;
    }
    stream.write(vec![stream.summary_pair()]).await?;
    Ok(OK)
}

fn too_small(than: &str) -> Fault {
    Fault::new(format_args!(
        "The ID specified in XSETID is smaller than {than}"
    ))
}

impl Options {
    /// Returns whether the next argument was an option.
    fn parse_one(&mut self, args: &mut Args) -> Outcome<bool> {
        if args.command == "xadd" && args.flag("NOMKSTREAM") {
            self.must_exist = true;
            return Ok(true);
        }
        if args.len() < 2 {
            return Ok(false);
        }
        if args.flag("LIMIT") {
            let limit = Some(args.integer()?).filter(|&limit| limit >= 0);
            self.limit = Some(limit.ok_or_else(|| Fault::new("The LIMIT argument must be >= 0."))?);
            return Ok(true);
        }
        let Ok(is_length) = args.either("MAXLEN", "MINID") else {
            return Ok(false);
        };
        if self.threshold.is_some() {
            return Err(Fault::new(
                "syntax error, MAXLEN and MINID options at the same time are not compatible",
            ));
        }
        self.is_approximate = args.len() > 1 && args.either("~", "=").unwrap_or(false);
        self.threshold = Some(if is_length {
            let length = Some(args.integer()?).filter(|&length| length >= 0);
            Threshold::MaxLength(
                length.ok_or_else(|| Fault::new("The MAXLEN argument must be >= 0."))?,
            )
        } else {
            Threshold::MinId(Id::parse(&args.bytes()?)?)
        });
        Ok(true)
    }

    fn check(&self) -> Outcome<()> {
        let lack = match self.limit {
            Some(1..) if self.threshold.is_none() => "specifying a trimming strategy",
            Some(_) if !self.is_approximate => "the special ~ option",
            _ => return Ok(()),
        };
        Err(Fault::new(format_args!(
            "syntax error, LIMIT cannot be used without {lack}"
        )))
    }

    /// Returns how many entries it has removed.
    async fn trim(&self, stream: &Stream<'_>) -> Outcome<i64> {
        let Some(threshold) = &self.threshold else {
            return Ok(0);
        };
        let length = stream.length().await?;
        let mut count = match *threshold {
            Threshold::MaxLength(most) => length - most,
            Threshold::MinId(id) => stream.count_below(id).await?,
        };
        if self.is_approximate {
            let limit = Some(self.limit.unwrap_or(DEFAULT_TRIM_LIMIT)).filter(|&it| it > 0);
            count = count.min(limit.unwrap_or(i64::MAX));
            if count < length {
                count -= count % TRIM_STEP;
            }
        }
        if count <= 0 {
            return Ok(0);
        }
        stream.delete_first(count as u64).await
    }
}

impl NewId {
    fn parse(word: &[u8]) -> Outcome<Self> {
        Ok(match word.strip_suffix(b"-*") {
            _ if word == b"*" => Self::Next,
            Some(millis) if !millis.contains(&b'-') => Self::NextAt(Id::parse(millis)?.millis),
            _ => Self::Exactly(Id::parse(word)?),
        })
    }

    fn after(self, last: Id, session: &Session) -> Outcome<Id> {
        let next = last.next().ok_or_else(|| {
            Fault::new("The stream has exhausted the last possible ID, unable to add more items")
        })?;
        let first_at = |millis| Id {
            millis,
            sequence: 0,
        };
        let id = match self {
            Self::Next => next.max(first_at(known_time(session.now())? as u64)),
            Self::NextAt(millis) if millis == next.millis => next,
            Self::NextAt(millis) => first_at(millis),
            Self::Exactly(id) => id,
        };
        if id <= last {
            return Err(Fault::new(
                "The ID specified in XADD is equal or smaller than the target stream top item",
            ));
        }
        Ok(id)
    }
}
