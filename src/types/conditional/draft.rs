//! Applies steps to a record, one after another, and gathers what they change into a proposal.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::ForwardedCas;
use super::output::Yield;
use super::tree::{NodeCache, TreeRoots, Trees};
use crate::protocol::{CasOp, Condition, Decision, Type, Value, WallTime};
use crate::types::Key;
use crate::types::key::{context_of_value, payload};
use crate::types::scope::{entry, etag};
use crate::version::{
    Actor, Address, CausalContext, Expiry, GcEpoch, Kind, Payload, Proposal, Record, Role, Version,
};
use crate::{Code, Error};

pub(super) struct CasBatch<'a> {
    key: &'a Key<'a>,
    gc_epoch: GcEpoch,
    /// As it is after the steps so far.
    record: Record,
    /// What they have done to it, and to other records of the key.
    news: Record,
    beside: BTreeMap<Address, Record>,
    node_cache: NodeCache,
}

/// What a step does to the record.
enum Effect {
    Keep,
    Remove,
    Write(Payload, Expiry),
}

impl<'a> CasBatch<'a> {
    pub fn new(key: &'a Key<'a>, record: Record, gc_epoch: GcEpoch) -> Self {
        Self {
            key,
            gc_epoch,
            record,
            news: Record::default(),
            beside: BTreeMap::new(),
            node_cache: NodeCache::default(),
        }
    }

    /// A step that fails changes nothing.
    pub async fn apply(&mut self, job: &ForwardedCas, revision: u64) -> Result<Decision, Error> {
        let (key, step) = (self.key, &job.step);
        let (role, is_other) = self.role_of(job)?;
        let live: Vec<Version> = self.live(job, role).cloned().collect();
        let existed = is_other || !live.is_empty();
        let matches =
            |etags: &[String]| matches!(&live[..], [only] if etags.contains(&etag(only.dot)));
        let mut met = step.conditions.iter().all(|condition| match condition {
            Condition::Absent => !existed,
            Condition::Present => existed,
            Condition::Matches(etags) => matches(etags),
        });
        let recalled = live
            .iter()
            .filter(|version| step.return_previous && version.role() == Role::Value);
        let entries = recalled
            .map(|version| entry(version, None))
            .collect::<Result<_, _>>()?;
        // What is changed in place keeps its expiry, unless the request gives one.
        let kept = live
            .last()
            .filter(|_| job.ttl.is_none())
            .map(|version| Expiry::until(version.expiry.until));
        let kept = kept.map_or_else(|| key.expiry(job.ttl), Ok)?;

        let (mut effect, mut yielded) = (Effect::Keep, Yield::default());
        match (&step.op, live.last()) {
            _ if !met => {}
            (CasOp::Read, _) | (CasOp::Delete(_) | CasOp::Touch(..), None) => {}
            (CasOp::Put(value), _) => {
                effect = Effect::Write(payload(value.clone())?, key.expiry(job.ttl)?)
            }
            (CasOp::Delete(_), Some(_)) => effect = Effect::Remove,
            (CasOp::Touch(_, ttl), Some(latest)) => {
                only_one(&live)?;
                effect = Effect::Write(latest.payload.clone(), key.expiry(Some(*ttl))?);
            }
            (CasOp::DropExpired(now), _) => {
                if self
                    .roots_version()
                    .is_some_and(|version| version.expiry.is_over(*now))
                {
                    effect = Effect::Remove;
                }
            }
            (CasOp::Add { by, min }, _) => {
                let old = only_one(&live)?;
                let number = old
                    .as_ref()
                    .map_or(Ok(0), |old| integer(&old.bytes, step.lenient))?;
                let sum = number
                    .checked_add(*by)
                    .ok_or_else(|| overflow(number, *by))?;
                // A value that is below its floor may still be raised.
                met = min.is_none_or(|min| sum >= min || *by > 0);
                yielded.number = Some(if met { sum } else { number });
                if met {
                    effect = Effect::Write(
                        payload(Value {
                            bytes: sum.to_string().into(),
                            ..old.unwrap_or_default()
                        })?,
                        kept,
                    );
                }
            }
            (CasOp::Append(tail), _) => {
                let old = only_one(&live)?.unwrap_or_default();
                let bytes = Bytes::from([&old.bytes[..], tail].concat());
                yielded = Yield::number(bytes.len() as u64);
                effect = Effect::Write(payload(Value { bytes, ..old })?, kept);
            }
            (CasOp::List(_) | CasOp::Sorted(_), latest) => {
                (effect, yielded) =
                    Box::pin(self.change_trees(&step.op, role, latest, kept, revision)).await?;
            }
        }
        self.carry_out(effect, job, role, revision)?;

        let after = if matches!(step.op, CasOp::Put(_)) {
            Role::Value
        } else {
            role
        };
        let etag = Some(self.live(job, after).collect::<Vec<_>>())
            .filter(|live| live.len() == 1)
            .map(|live| etag(live[0].dot));
        let causal_context = match job.address.is(Kind::Head) {
            true => context_of_value(&self.record, &key.header(&self.record)),
            false => CausalContext::all_of(&self.record),
        };
        let (context, Yield { number, pieces }) =
            (key.context(&job.address, &causal_context), yielded);
        Ok(Decision {
            met,
            existed,
            revision: self.record.revision(),
            etag,
            context,
            entries,
            number,
            pieces,
        })
    }

    /// `None` if no step has changed anything.
    pub fn proposal(self, address: &Address) -> Option<Proposal> {
        let revision = self.news.revision();
        let nodes = self.node_cache.into_records(self.gc_epoch);
        let records = [(address.clone(), self.news)]
            .into_iter()
            .chain(nodes)
            .chain(self.beside)
            .collect();
        (revision > 0).then_some(Proposal { revision, records })
    }

    /// The role of the versions that the step is about, and whether the key is a map, set or counter.
    fn role_of(
        &self,
        ForwardedCas { step, address, .. }: &ForwardedCas,
    ) -> Result<(Role, bool), Error> {
        let (wanted, takes_any) = match step.op {
            CasOp::List(_) => (Role::List, false),
            CasOp::Sorted(_) => (Role::SortedSet, false),
            CasOp::Delete(of) | CasOp::Touch(of, _)
                if matches!(of, Type::Map | Type::Set | Type::Counter | Type::Other) =>
            {
                return Err(Error::new(
                    Code::BadRequest,
                    "only a value, a list or a sorted set is written conditionally",
                ));
            }
            CasOp::Delete(of) | CasOp::Touch(of, _) => {
                (of.role(), step.lenient && !step.return_previous)
            }
            CasOp::Put(_) | CasOp::Read => (Role::Value, step.lenient && !step.return_previous),
            CasOp::Add { .. } | CasOp::Append(_) => (Role::Value, false),
            CasOp::DropExpired(_) => return Ok((Role::List, false)),
        };
        if !address.is(Kind::Head) {
            return Ok((Role::Value, false));
        }
        let header = self.key.header(&self.record);
        let roots = [Role::List, Role::SortedSet]
            .into_iter()
            .find(|&role| header.has(role));
        // Any write replaces a list or sorted set, so no other type may pass for being beside one.
        match (takes_any, roots) {
            (true, _) => Ok((roots.unwrap_or(Role::Value), header.has_collection())),
            (false, Some(roots)) if roots != wanted => Err(roots.wrong_type_error(wanted)),
            (false, _) => header.check(wanted).map(|()| (wanted, false)),
        }
    }

    fn live(&self, job: &ForwardedCas, role: Role) -> impl Iterator<Item = &Version> {
        let (key, values) = (
            self.key,
            self.key
                .visible(&self.record, job.generations.0)
                .collect::<Vec<_>>(),
        );
        let losers = if job.step.lenient {
            values.len().saturating_sub(1)
        } else {
            0
        };
        let roots = self
            .roots_version()
            .filter(move |version| version.role() == role && !version.expiry.is_over(key.now));
        values
            .into_iter()
            .skip(losers)
            .filter(move |_| role == Role::Value)
            .chain(roots)
    }

    fn roots_version(&self) -> Option<&Version> {
        self.record
            .versions()
            .iter()
            .find(|version| matches!(version.role(), Role::List | Role::SortedSet))
    }

    async fn change_trees(
        &mut self,
        act: &CasOp,
        role: Role,
        current: Option<&Version>,
        expiry: Expiry,
        revision: u64,
    ) -> Result<(Effect, Yield), Error> {
        let roots = current.map_or(Ok(TreeRoots::new(revision)), |version| {
            TreeRoots::decode(&version.payload)
        })?;
        let mut trees = Trees::new(self.key, &mut self.node_cache, roots, revision);
        let yielded = match act {
            CasOp::List(op) => op.apply(&mut trees).await?,
            CasOp::Sorted(op) => op.apply(&mut trees).await?,
            _ => Yield::default(),
        };
        let effect = match trees.finish()? {
            None => Effect::Keep,
            Some(roots) if roots.is_empty() => Effect::Remove,
            Some(roots) => Effect::Write(roots.encode(role), expiry),
        };
        Ok((effect, yielded))
    }

    fn carry_out(
        &mut self,
        effect: Effect,
        job: &ForwardedCas,
        role: Role,
        revision: u64,
    ) -> Result<(), Error> {
        let mut content = match effect {
            Effect::Keep => return Ok(()),
            Effect::Remove => None,
            Effect::Write(payload, expiry) => Some((payload, expiry)),
        };
        if let Some((payload, _)) = &mut content {
            payload.attributes.generation = job.generations.1;
        }
        let goes_on = content
            .as_ref()
            .filter(|(payload, _)| payload.attributes.role != Role::Value);
        let next_life = goes_on
            .map(|(payload, _)| TreeRoots::decode(payload))
            .transpose()?
            .map(|roots| roots.life);
        let old = self
            .roots_version()
            .map(|version| TreeRoots::decode(&version.payload))
            .transpose()?;
        if let Some(old) = old.filter(|old| old.has_nodes() && Some(old.life) != next_life) {
            // It has expired already, so `expiry` finds it, and removes the nodes that it names.
            let address = Address::prefix(Kind::OrphanedTree, &job.address.key())
                .join(&old.life.to_be_bytes());
            let marker = (Payload::default(), Expiry::until(Some(WallTime(0))));
            self.beside
                .entry(address)
                .or_default()
                .decide(revision, Some(marker), self.gc_epoch);
        }
        let takes_values = role == Role::Value
            || job.step.lenient && !matches!(job.step.op, CasOp::List(_) | CasOp::Sorted(_));
        let replaced = |version: &Version| {
            version.dot.actor == Actor::DECIDED || takes_values && version.role() == Role::Value
        };
        let mut news =
            CausalContext::of_chosen_and_dead(&self.record, replaced).into_tombstone(self.gc_epoch);
        news.decide(revision, content, self.gc_epoch);
        self.record.merge(&news);
        self.news.merge(&news);
        Ok(())
    }
}

/// The value that is to be changed in place.
fn only_one(live: &[Version]) -> Result<Option<Value>, Error> {
    match live {
        [] => Ok(None),
        [only] => Ok(Some(Value {
            bytes: only.payload.decompressed()?,
            content_type: only.payload.content_type.clone(),
        })),
        _ => {
            let detail = format!(
                "the key has {} siblings; put their merged value first",
                live.len()
            );
            Err(Error::new(Code::ConditionFailed, detail))
        }
    }
}

/// Redis takes only the `exact` spelling. Otherwise a value may end in the newline that `echo` gave it.
fn integer(bytes: &[u8], exact: bool) -> Result<i64, Error> {
    let number = str::from_utf8(bytes).ok().and_then(|text| {
        text.trim_start_matches('\u{feff}')
            .trim()
            .parse::<i64>()
            .ok()
    });
    number
        .filter(|number| !exact || number.to_string().as_bytes() == bytes)
        .ok_or_else(|| Error::new(Code::NotANumber, "the value is not an integer of 64 bits"))
}

fn overflow(number: i64, by: i64) -> Error {
    Error::new(
        Code::Overflow,
        format!("the value is {number}, and adding {by} would overflow 64 bits"),
    )
}
