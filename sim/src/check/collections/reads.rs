//! Holds each answer to the writes that its request must find, and to those that it may.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use ringkv::Type;

use super::event::{Effect, Event, NEVER};
use super::lives::Lives;
use crate::check::crdts::is_subset_sum;
use crate::collections::{CollectionRequest, Reply};
use crate::violation::{Promise, Verdict};

/// What is wrong with an answer, if anything.
type Finding = Result<(), String>;

/// An answered request, with the writes around it.
struct Reader<'a> {
    lives: &'a Lives<'a>,
    event: &'a Event<'a>,
    certain: Vec<&'a Event<'a>>,
    possible: Vec<&'a Event<'a>>,
}

/// Whether the answer says something about the key that [`check`] can find wrong.
pub fn is_checked(event: &Event) -> bool {
    event.reply.is_some_and(|reply| *reply != Reply::Done)
}

pub fn check<'a>(lives: &'a Lives<'a>, event: &'a Event<'a>) -> Verdict {
    let Some(reply) = event.reply.filter(|_| is_checked(event)) else {
        return Ok(());
    };
    let reader = Reader {
        lives,
        event,
        certain: lives.certain(event).collect(),
        possible: lives.possible(event).collect(),
    };
    let finding = match reply {
        Reply::Done => Ok(()),
        Reply::Existed(existed) => reader.check_existence(*existed, reader.subject()),
        Reply::Decided(decided) => {
            reader.check_existence(decided.before.is_some(), reader.subject())
        }
        Reply::WrongType => reader.check_wrong_type(),
        Reply::Versions(versions) => reader.check_versions(versions),
        Reply::Count(count) => reader.check_count(*count),
        Reply::Length(length) => reader.check_length(*length),
        Reply::Listed(types) => reader.check_listed(types),
        Reply::Described { holds, expires } => {
            reader.check_described(*holds, expires.unwrap_or(NEVER))
        }
    };

    let promise = match reply {
        Reply::Count(_) => Promise::Counters,
        _ => Promise::Collections,
    };
    finding.map_err(|fault| promise.broken(format!("%{} {fault}", event.number)))
}

impl<'a> Reader<'a> {
    /// Tells whether a write is among what the request is about: its element, type or key.
    fn subject(&self) -> impl Fn(&Event) -> bool {
        let request = self.event.request();
        let is_on_element = matches!(request, CollectionRequest::Element(..));
        let name = self.event.name();
        move |write| {
            (request.of().is_none() || request.of() == write.request().of())
                && (!is_on_element || name == write.name())
        }
    }

    fn check_existence(&self, exists: bool, is_meant: impl Fn(&Event) -> bool) -> Finding {
        if exists && !self.possible.iter().any(|write| is_meant(write)) {
            return Err("finds something, though all that was written there is gone".into());
        }
        match self.certain.iter().find(|write| is_meant(write)) {
            Some(write) if !exists => Err(misses(write)),
            _ => Ok(()),
        }
    }

    /// The key must have another type. A write may be refused though it has the request's too.
    fn check_wrong_type(&self) -> Finding {
        let of = self.event.request().of();
        self.check_existence(true, |write| write.request().of() != of)?;
        if self.event.request().is_write() {
            return Ok(());
        }
        self.check_existence(false, |write| write.request().of() == of)
    }

    fn check_versions(&self, versions: &[(String, i64)]) -> Finding {
        let is_meant = self.subject();
        for (name, value) in versions {
            let is_source = |write: &&Event| {
                let may_have_value = matches!(
                    write.effect(),
                    Some(Effect::Write(written)) if written.is_none_or(|written| written == *value)
                );
                is_meant(write) && write.name() == name && may_have_value
            };
            if !self.possible.iter().any(is_source) {
                return Err(format!(
                    "shows {name}={value}, which is gone or was never written"
                ));
            }
        }
        self.check_existence(false, |write| {
            is_meant(write) && versions.iter().all(|(name, _)| name != write.name())
        })
    }

    fn check_length(&self, length: usize) -> Finding {
        let is_meant = self.subject();
        let names = |writes: &[&'a Event<'a>]| {
            BTreeSet::from_iter(writes.iter().filter(|it| is_meant(it)).map(|it| it.name())).len()
        };
        let (fewest, most) = (names(&self.certain), names(&self.possible));
        if (fewest..=most).contains(&length) {
            return Ok(());
        }
        Err(format!(
            "counts {length} elements, where there are from {fewest} to {most}"
        ))
    }

    /// A count is the sum of the increments that must be there and of some that may, each once.
    fn check_count(&self, count: Option<i64>) -> Finding {
        let own = increment(self.event);
        if own.is_none() {
            self.check_existence(count.is_some(), self.subject())?;
        }
        let Some(count) = count else { return Ok(()) };

        let is_certain = |write: &Event| self.certain.iter().any(|other| other.is(write));
        let certain = self.certain.iter().filter_map(|write| increment(write));
        let mut rest = count.saturating_sub(certain.sum());
        let uncertain = self.possible.iter().filter(|write| !is_certain(write));
        let mut optional: Vec<_> = uncertain.filter_map(|write| increment(write)).collect();
        if self.may_end_at_once() {
            optional.extend(own);
        } else {
            rest = rest.saturating_sub(own.unwrap_or(0));
        }

        optional.sort_by_key(|by| Reverse(by.abs()));
        if is_subset_sum(rest, &optional) {
            return Ok(());
        }
        Err(format!(
            "is off by {rest}, which no choice among {optional:?} explains"
        ))
    }

    /// Whether a delete or an expiry can have taken an increment before it was answered.
    fn may_end_at_once(&self) -> bool {
        let event = self.event;
        let mut others = self.lives.events().iter();
        others.any(|other| {
            let removes = other.effect_on(event) == Some(Effect::Remove) && !other.precedes(event);
            let expires = other.lifetime().is_some_and(|window| {
                window.earliest <= event.ended() && event.began() < window.latest
            });
            !event.precedes(other) && (removes || expires)
        })
    }

    fn check_listed(&self, types: &[Type]) -> Finding {
        [Type::Value, Type::Map, Type::Set, Type::Counter]
            .into_iter()
            .try_for_each(|of| {
                self.check_existence(types.contains(&of), |write| {
                    write.request().of() == Some(of)
                })
            })
    }

    fn check_described(&self, holds: Option<Type>, until: Duration) -> Finding {
        let is_meant = |write: &Event| holds.is_none() || write.request().of() == holds;
        self.check_existence(holds.is_some(), is_meant)?;
        if holds.is_none() {
            return Ok(());
        }

        let lives = self.lives;
        for write in self.certain.iter().filter(|write| is_meant(write)) {
            if until < lives.guaranteed_until(write, self.event) {
                let number = write.number;
                return Err(format!("gives the key an end before that of %{number}"));
            }
        }
        // As in Redis, the elements' own times to live need not show in the key's.
        let tells_end = *self.event.request() == CollectionRequest::DescribeEnd;
        if !tells_end || lives.events().iter().any(has_own_ttl) {
            return Ok(());
        }
        let ends = self.possible.iter();
        let latest = ends.map(|write| lives.possible_until(write, self.event));
        if latest.max().is_some_and(|latest| latest < until) {
            return Err("gives the key longer than any of its elements has".into());
        }
        match self.early_absence(until) {
            Some(later) => Err(format!("gives the key a life that %{later} finds over")),
            None => Ok(()),
        }
    }

    /// A later request that finds the key absent before `until`, with no write in between.
    fn early_absence(&self, until: Duration) -> Option<usize> {
        let events = self.lives.events();
        let is_undisturbed = |later: &Event| {
            let mut writes = events.iter().filter(|other| other.request().is_write());
            writes.all(|write| write.precedes(self.event) || later.precedes(write))
        };
        let finds_nothing = |later: &Event| match later.reply {
            Some(Reply::Described { holds, .. }) => holds.is_none(),
            Some(Reply::Listed(types)) => types.is_empty(),
            _ => false,
        };
        let later = events.iter().find(|later| {
            later.sees(self.event)
                && later.window(Duration::ZERO).latest < until
                && finds_nothing(later)
                && is_undisturbed(later)
        });
        later.map(|later| later.number)
    }
}

fn misses(write: &Event) -> String {
    let number = write.number;
    format!("misses %{number}, which nothing can have removed and which has not expired")
}

fn has_own_ttl(event: &Event) -> bool {
    event.request().element_ttl().is_some() && event.may_have_acted()
}

fn increment(event: &Event) -> Option<i64> {
    match event.request() {
        CollectionRequest::Increment(by, _) => Some(*by),
        _ => None,
    }
}
