//! Applies steps to a record, one after another, and gathers what they change into a proposal.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::step::Yield;
use super::tree::{Grove, Shelf, Trees};
use super::{Act, Condition, Decision, Job};
use crate::env::WallTime;
use crate::types::key::{payload, seen_of_value};
use crate::types::scope::{entry, etag};
use crate::types::{Key, Type, Value};
use crate::version::{Actor, Address, Kind, Lease, Payload, Proposal, Record, Role, Round, Seen, Version};
use crate::{Code, Error};

pub(super) struct Draft<'a> {
    key: &'a Key<'a>,
    round: Round,
    /// As it is after the steps so far.
    record: Record,
    /// What they have done to it, and to other records of the key.
    news: Record,
    beside: BTreeMap<Address, Record>,
    shelf: Shelf,
}

/// What a step does to the record.
enum Effect {
    Keep,
    Remove,
    Write(Payload, Lease),
}

impl<'a> Draft<'a> {
    pub fn new(key: &'a Key<'a>, record: Record, round: Round) -> Self {
        Self { key, round, record, news: Record::default(), beside: BTreeMap::new(), shelf: Shelf::default() }
    }

    /// A step that fails changes nothing.
    pub async fn apply(&mut self, job: &Job, revision: u64) -> Result<Decision, Error> {
        let (key, step) = (self.key, &job.step);
        let (role, is_other) = self.role_of(job)?;
        let live: Vec<Version> = self.live(job, role).cloned().collect();
        let existed = is_other || !live.is_empty();
        let matches = |etags: &[String]| matches!(&live[..], [only] if etags.contains(&etag(only.dot)));
        let mut met = step.conditions.iter().all(|condition| match condition {
            Condition::Absent => !existed,
            Condition::Present => existed,
            Condition::Matches(etags) => matches(etags),
        });
        let recalled = live.iter().filter(|version| step.recall && version.role() == Role::Value);
        let entries = recalled.map(|version| entry(version, None)).collect::<Result<_, _>>()?;
        // What is changed in place keeps its expiry, unless the request gives one.
        let kept = live.last().filter(|_| job.ttl.is_none()).map(|version| Lease::until(version.lease.until));
        let kept = kept.map_or_else(|| key.lease(job.ttl), Ok)?;

        let (mut effect, mut yielded) = (Effect::Keep, Yield::default());
        match (&step.act, live.last()) {
            _ if !met => {}
            (Act::Read, _) | (Act::Delete(_) | Act::Touch(..), None) => {}
            (Act::Put(value), _) => effect = Effect::Write(payload(value.clone())?, key.lease(job.ttl)?),
            (Act::Delete(_), Some(_)) => effect = Effect::Remove,
            (Act::Touch(_, ttl), Some(latest)) => {
                only_one(&live)?;
                effect = Effect::Write(latest.payload.clone(), key.lease(Some(*ttl))?);
            }
            (Act::Lapse(now), _) => {
                if self.grove_version().is_some_and(|version| version.lease.is_over(*now)) {
                    effect = Effect::Remove;
                }
            }
            (Act::Add { by, min }, _) => {
                let old = only_one(&live)?;
                let number = old.as_ref().map_or(Ok(0), |old| integer(&old.bytes, step.lenient))?;
                let sum = number.checked_add(*by).ok_or_else(|| overflow(number, *by))?;
                // A value that is below its floor may still be raised.
                met = min.is_none_or(|min| sum >= min || *by > 0);
                yielded.number = Some(if met { sum } else { number });
                if met {
                    effect = Effect::Write(
                        payload(Value { bytes: sum.to_string().into(), ..old.unwrap_or_default() })?,
                        kept,
                    );
                }
            }
            (Act::Append(tail), _) => {
                let old = only_one(&live)?.unwrap_or_default();
                let bytes = Bytes::from([&old.bytes[..], tail].concat());
                yielded = Yield::number(bytes.len() as u64);
                effect = Effect::Write(payload(Value { bytes, ..old })?, kept);
            }
            (Act::List(_) | Act::Sorted(_), latest) => {
                (effect, yielded) =
                    Box::pin(self.change_trees(&step.act, role, latest, kept, revision)).await?;
            }
        }
        self.carry_out(effect, job, role, revision)?;

        let after = if matches!(step.act, Act::Put(_)) { Role::Value } else { role };
        let etag = Some(self.live(job, after).collect::<Vec<_>>())
            .filter(|live| live.len() == 1)
            .map(|live| etag(live[0].dot));
        let seen = match job.address.is(Kind::Head) {
            true => seen_of_value(&self.record, &key.header(&self.record)),
            false => Seen::all_of(&self.record),
        };
        let (context, Yield { number, pieces }) = (key.context(&job.address, &seen), yielded);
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
        let nodes = self.shelf.into_records(self.round);
        let records = [(address.clone(), self.news)].into_iter().chain(nodes).chain(self.beside).collect();
        (revision > 0).then_some(Proposal { revision, records })
    }

    /// The role of the versions that the step is about, and whether the key is a map, set or counter.
    fn role_of(&self, Job { step, address, .. }: &Job) -> Result<(Role, bool), Error> {
        let (wanted, takes_any) = match step.act {
            Act::List(_) => (Role::List, false),
            Act::Sorted(_) => (Role::SortedSet, false),
            Act::Delete(of) | Act::Touch(of, _)
                if matches!(of, Type::Map | Type::Set | Type::Counter | Type::Other) =>
            {
                return Err(Error::new(
                    Code::BadRequest,
                    "only a value, a list or a sorted set is written conditionally",
                ));
            }
            Act::Delete(of) | Act::Touch(of, _) => (of.role(), step.lenient && !step.recall),
            Act::Put(_) | Act::Read => (Role::Value, step.lenient && !step.recall),
            Act::Add { .. } | Act::Append(_) => (Role::Value, false),
            Act::Lapse(_) => return Ok((Role::List, false)),
        };
        if !address.is(Kind::Head) {
            return Ok((Role::Value, false));
        }
        let header = self.key.header(&self.record);
        let grove = [Role::List, Role::SortedSet].into_iter().find(|&role| header.has(role));
        // Any write replaces a list or sorted set, so no other type may pass for being beside one.
        match (takes_any, grove) {
            (true, _) => Ok((grove.unwrap_or(Role::Value), header.has_collection())),
            (false, Some(grove)) if grove != wanted => Err(grove.is_not(wanted)),
            (false, _) => header.check(wanted).map(|()| (wanted, false)),
        }
    }

    fn live(&self, job: &Job, role: Role) -> impl Iterator<Item = &Version> {
        let (key, values) = (self.key, self.key.visible(&self.record, job.eras.0).collect::<Vec<_>>());
        let losers = if job.step.lenient { values.len().saturating_sub(1) } else { 0 };
        let grove = self
            .grove_version()
            .filter(move |version| version.role() == role && !version.lease.is_over(key.now));
        values.into_iter().skip(losers).filter(move |_| role == Role::Value).chain(grove)
    }

    fn grove_version(&self) -> Option<&Version> {
        self.record.versions().iter().find(|version| matches!(version.role(), Role::List | Role::SortedSet))
    }

    async fn change_trees(
        &mut self,
        act: &Act,
        role: Role,
        current: Option<&Version>,
        lease: Lease,
        revision: u64,
    ) -> Result<(Effect, Yield), Error> {
        let grove = current.map_or(Ok(Grove::new(revision)), |version| Grove::decode(&version.payload))?;
        let mut trees = Trees::new(self.key, &mut self.shelf, grove, revision);
        let yielded = match act {
            Act::List(op) => op.apply(&mut trees).await?,
            Act::Sorted(op) => op.apply(&mut trees).await?,
            _ => Yield::default(),
        };
        let effect = match trees.finish()? {
            None => Effect::Keep,
            Some(grove) if grove.is_empty() => Effect::Remove,
            Some(grove) => Effect::Write(grove.encode(role), lease),
        };
        Ok((effect, yielded))
    }

    fn carry_out(&mut self, effect: Effect, job: &Job, role: Role, revision: u64) -> Result<(), Error> {
        let mut content = match effect {
            Effect::Keep => return Ok(()),
            Effect::Remove => None,
            Effect::Write(payload, lease) => Some((payload, lease)),
        };
        if let Some((payload, _)) = &mut content {
            payload.traits.era = job.eras.1;
        }
        let goes_on = content.as_ref().filter(|(payload, _)| payload.traits.role != Role::Value);
        let next_life =
            goes_on.map(|(payload, _)| Grove::decode(payload)).transpose()?.map(|grove| grove.life);
        let old = self.grove_version().map(|version| Grove::decode(&version.payload)).transpose()?;
        if let Some(old) = old.filter(|old| old.has_nodes() && Some(old.life) != next_life) {
            // It has expired already, so `expiry` finds it, and removes the nodes that it names.
            let address = Address::under(Kind::Debris, &job.address.key()).join(&old.life.to_be_bytes());
            let marker = (Payload::default(), Lease::until(Some(WallTime(0))));
            self.beside.entry(address).or_default().decide(revision, Some(marker), self.round);
        }
        let takes_values =
            role == Role::Value || job.step.lenient && !matches!(job.step.act, Act::List(_) | Act::Sorted(_));
        let replaced = |version: &Version| {
            version.dot.actor == Actor::DECIDED || takes_values && version.role() == Role::Value
        };
        let mut news = Seen::of(&self.record, replaced).into_tombstone(self.round);
        news.decide(revision, content, self.round);
        self.record.merge(&news);
        self.news.merge(&news);
        Ok(())
    }
}

/// The value that is to be changed in place.
fn only_one(live: &[Version]) -> Result<Option<Value>, Error> {
    match live {
        [] => Ok(None),
        [only] => {
            Ok(Some(Value { bytes: only.payload.unpack()?, content_type: only.payload.content_type.clone() }))
        }
        _ => {
            let detail = format!("the key has {} siblings; put their merged value first", live.len());
            Err(Error::new(Code::ConditionFailed, detail))
        }
    }
}

/// Redis takes only the `exact` spelling. Otherwise a value may end in the newline that `echo` gave it.
fn integer(bytes: &[u8], exact: bool) -> Result<i64, Error> {
    let number = str::from_utf8(bytes)
        .ok()
        .and_then(|text| text.trim_start_matches('\u{feff}').trim().parse::<i64>().ok());
    number
        .filter(|number| !exact || number.to_string().as_bytes() == bytes)
        .ok_or_else(|| Error::new(Code::NotANumber, "the value is not an integer of 64 bits"))
}

fn overflow(number: i64, by: i64) -> Error {
    Error::new(Code::Overflow, format!("the value is {number}, and adding {by} would overflow 64 bits"))
}
