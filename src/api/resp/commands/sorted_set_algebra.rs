//! Unions, intersections and differences of sorted sets. A plain set counts with scores of 1.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::destination::Destination;
use super::sets::{self, SetOperation};
use super::sorted_sets::{self, Scores};
use crate::api::resp::listing::{ITEM_OVERHEAD, check_collected};
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_double;
use crate::api::resp::wire::{Args, Fault, Outcome};
use crate::protocol::Type;

struct Query {
    operation: SetOperation,
    sources: Vec<Source>,
    /// Combines the scores of a member that is in several sources.
    aggregate: fn(f64, f64) -> f64,
    scores: Scores,
}

struct Source {
    key: Bytes,
    is_plain_set: bool,
    weight: f64,
}

pub async fn combine(session: &Session, mut args: Args) -> Outcome {
    let destination = args.destination();
    let mut query = Query {
        operation: SetOperation::of(args.command),
        sources: take_sources(session, &mut args).await?,
        aggregate: |a, b| a + b,
        scores: Scores::Without,
    };
    if args.command == "zintercard" {
        let limit = sets::parse_limit(&mut args)?;
        return Ok(query.evaluate(session).await?.len().min(limit).into());
    }
    query.parse_options(args)?;
    let sources = Vec::from_iter(query.sources.iter().map(|source| source.key.clone()));
    let destination = Destination::open(session, destination, Type::SortedSet, &sources).await?;

    // The sort is stable, so equal scores stay in order of member. Adding zero turns -0 into 0.
    let mut members = Vec::from_iter(query.evaluate(session).await?);
    members.sort_by(|(_, a), (_, b)| (a + 0.0).total_cmp(&(b + 0.0)));

    let Some(destination) = destination else {
        return Ok(sorted_sets::members_reply(members, query.scores));
    };
    let size = members.len();
    destination.store_sorted_set(members).await?;
    Ok(size.into())
}

/// Takes the number of keys and the keys. Redis checks their types before it reads any option.
async fn take_sources(session: &Session, args: &mut Args) -> Outcome<Vec<Source>> {
    let count = args.integer()?;
    if count < 1 {
        let command = args.command;
        return Err(Fault::new(format_args!(
            "at least 1 input key is needed for '{command}' command"
        )));
    }

    let mut sources = Vec::new();
    for key in args.take(count as u64).ok_or(Fault::SYNTAX)? {
        let is_plain_set = match session.describe(&key).await?.holds {
            Some(Type::Set) => true,
            Some(Type::SortedSet) | None => false,
            Some(_) => return Err(Fault::WRONG_TYPE),
        };
        sources.push(Source {
            key,
            is_plain_set,
            weight: 1.0,
        });
    }
    Ok(sources)
}

impl Query {
    fn parse_options(&mut self, mut args: Args) -> Outcome<()> {
        let is_difference = self.operation == SetOperation::Difference;
        while let Some(option) = args.option() {
            match &option[..] {
                "WEIGHTS" if !is_difference && args.len() >= self.sources.len() => {
                    for source in &mut self.sources {
                        source.weight = parse_double(&args.bytes()?)
                            .ok_or_else(|| Fault::new("weight value is not a float"))?;
                    }
                }
                "AGGREGATE" if !is_difference => {
                    self.aggregate = match args.option().as_deref() {
                        Some("SUM") => |a, b| a + b,
                        Some("MIN") => f64::min,
                        Some("MAX") => f64::max,
                        _ => return Err(Fault::SYNTAX),
                    }
                }
                "WITHSCORES" if !args.command.ends_with("store") => self.scores = Scores::With,
                _ => return Err(Fault::SYNTAX),
            }
        }
        Ok(())
    }

    async fn evaluate(&self, session: &Session) -> Outcome<BTreeMap<Bytes, f64>> {
        let mut result = BTreeMap::<Bytes, Vec<Term>>::new();
        for (index, source) in self.sources.iter().enumerate() {
            let members = source.read(session).await?;
            // The first source is taken as it is.
            let operation = if index == 0 {
                SetOperation::Union
            } else {
                self.operation
            };
            match operation {
                SetOperation::Union => {}
                SetOperation::Intersection => {
                    result.retain(|member, _| members.contains_key(member))
                }
                SetOperation::Difference => {
                    result.retain(|member, _| !members.contains_key(member))
                }
            }

            let source_size = members.len();
            for (member, score) in members {
                let term = Term {
                    source_size,
                    score: score * source.weight,
                };
                if let Some(terms) = result.get_mut(&member) {
                    terms.push(term);
                } else if operation == SetOperation::Union {
                    result.insert(member, vec![term]);
                }
            }
            let size = |(member, terms): (&Bytes, &Vec<Term>)| {
                ITEM_OVERHEAD + member.len() + size_of_val(&terms[1..])
            };
            check_collected(result.iter().map(size).sum())?;
        }
        let total = |(member, terms)| (member, self.total(terms));
        Ok(result.into_iter().map(total).collect())
    }

    /// With infinities the order matters. Redis goes from the smallest source to the largest, and in an
    /// intersection leaves a later product that is NaN to the aggregate.
    fn total(&self, mut terms: Vec<Term>) -> f64 {
        terms.sort_by_key(|term| term.source_size);
        let add = |total, term: &Term| {
            let score = match self.operation {
                SetOperation::Intersection => term.score,
                _ => zero_if_nan(term.score),
            };
            zero_if_nan((self.aggregate)(total, score))
        };
        terms[1..].iter().fold(zero_if_nan(terms[0].score), add)
    }
}

/// A member's weighted score in one source.
struct Term {
    source_size: usize,
    score: f64,
}

impl Source {
    async fn read(&self, session: &Session) -> Outcome<BTreeMap<Bytes, f64>> {
        if self.is_plain_set {
            let members = sets::all_members(session, &self.key).await?;
            Ok(members.into_iter().map(|member| (member, 1.0)).collect())
        } else {
            let members = sorted_sets::all_members(session, &self.key).await?;
            Ok(members.into_iter().collect())
        }
    }
}

/// As in Redis, infinity times zero is zero, and so is infinity minus infinity.
fn zero_if_nan(score: f64) -> f64 {
    if score.is_nan() { 0.0 } else { score }
}
