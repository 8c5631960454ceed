//! The commands that read, count or remove a range of a sorted set.

use bytes::Bytes;

use super::destination::Destination;
use super::sorted_sets::{ALL_RANKS, Scores, apply, count_in, members_reply};
use crate::api::content::scored_members;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::{parse_double, parse_integer};
use crate::api::resp::wire::{Args, Fault, Outcome};
use crate::protocol::{Edge, Extent, SortedOp, Type};

/// What the two bounds of a range are.
#[derive(Clone, Copy, PartialEq)]
enum By {
    Rank,
    Score,
    /// Members, in byte order.
    Lex,
}

struct RangeOptions {
    by: By,
    reverse: bool,
    scores: Scores,
    offset: i64,
    limit: i64,
}

/// `ZRANGE`, `ZRANGESTORE`, and the older commands whose names fix the order or the kind of bounds.
pub async fn range(session: &Session, mut args: Args) -> Outcome {
    let destination = args.destination();
    let key = args.bytes()?;
    let first = args.bytes()?;
    let second = args.bytes()?;
    let options = RangeOptions::parse(args)?;

    // In reverse, scores and members are given from high to low.
    let extent = if options.reverse && options.by != By::Rank {
        options.by.extent(&second, &first)?
    } else {
        options.by.extent(&first, &second)?
    };
    // A negative number becomes huge: such an offset leaves nothing, and such a limit is none.
    let range = SortedOp::Range {
        extent,
        reverse: options.reverse,
        offset: options.offset as u64,
        limit: options.limit as u64,
    };
    let sources = std::slice::from_ref(&key);
    let destination = Destination::open(session, destination, Type::SortedSet, sources).await?;
    let members = scored_members(apply(session, &key, range).await?);

    let Some(destination) = destination else {
        return Ok(members_reply(members, options.scores));
    };
    let size = members.len();
    destination.store_sorted_set(members).await?;
    Ok(size.into())
}

/// `ZCARD`, `ZCOUNT` and `ZLEXCOUNT`.
pub async fn count(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let extent = match args.command {
        "zcard" => ALL_RANKS,
        "zcount" => By::Score.extent(&args.bytes()?, &args.bytes()?)?,
        _ => By::Lex.extent(&args.bytes()?, &args.bytes()?)?,
    };
    Ok(count_in(session, &key, extent).await?.into())
}

/// The `ZREMRANGEBY` family.
pub async fn remove(session: &Session, mut args: Args) -> Outcome {
    let key = args.bytes()?;
    let extent = By::of(args.command).extent(&args.bytes()?, &args.bytes()?)?;
    let decision = apply(session, &key, SortedOp::RemoveRange { extent }).await?;
    Ok(decision.number.into())
}

impl RangeOptions {
    fn parse(mut args: Args) -> Outcome<Self> {
        let is_general = matches!(args.command, "zrange" | "zrangestore");
        let mut options = Self {
            by: By::of(args.command),
            reverse: args.command.starts_with("zrev"),
            scores: Scores::Without,
            offset: 0,
            limit: -1,
        };
        while let Some(option) = args.option() {
            match &option[..] {
                "WITHSCORES" if args.command != "zrangestore" => options.scores = Scores::With,
                "LIMIT" if args.len() >= 2 => {
                    options.offset = args.integer()?;
                    options.limit = args.integer()?;
                }
                "REV" if is_general && !options.reverse => options.reverse = true,
                "BYSCORE" if is_general && options.by == By::Rank => options.by = By::Score,
                "BYLEX" if is_general && options.by == By::Rank => options.by = By::Lex,
                _ => return Err(Fault::SYNTAX),
            }
        }

        match options.by {
            By::Rank if options.limit != -1 => Err(Fault::new(
                "syntax error, LIMIT is only supported in combination with either BYSCORE or BYLEX",
            )),
            By::Lex if options.scores == Scores::With => Err(Fault::new(
                "syntax error, WITHSCORES not supported in combination with BYLEX",
            )),
            // Redis accepts `LIMIT n -1` with ranks, and ignores it.
            By::Rank => Ok(Self {
                offset: 0,
                ..options
            }),
            By::Score | By::Lex => Ok(options),
        }
    }
}

impl By {
    fn of(command: &str) -> Self {
        if command.ends_with("byscore") {
            Self::Score
        } else if command.ends_with("bylex") {
            Self::Lex
        } else {
            Self::Rank
        }
    }

    fn extent(self, low: &Bytes, high: &Bytes) -> Outcome<Extent> {
        Ok(match self {
            Self::Rank => Extent::Ranks(rank_bound(low)?, rank_bound(high)?),
            Self::Score => Extent::Scores(score_bound(low)?, score_bound(high)?),
            Self::Lex => Extent::Members(member_bound(low)?, member_bound(high)?),
        })
    }
}

fn rank_bound(text: &[u8]) -> Outcome<i64> {
    parse_integer(text).ok_or(Fault::NOT_INTEGER)
}

fn score_bound(text: &[u8]) -> Outcome<Edge<f64>> {
    let edge = match text.strip_prefix(b"(") {
        Some(number) => parse_double(number).map(Edge::Excluding),
        None => parse_double(text).map(Edge::Including),
    };
    edge.ok_or_else(|| Fault::new("min or max is not a float"))
}

fn member_bound(text: &Bytes) -> Outcome<Edge<Bytes>> {
    match &text[..] {
        b"-" => Ok(Edge::Lowest),
        b"+" => Ok(Edge::Highest),
        [b'(', ..] => Ok(Edge::Excluding(text.slice(1..))),
        [b'[', ..] => Ok(Edge::Including(text.slice(1..))),
        _ => Err(Fault::new("min or max not valid string range item")),
    }
}
