//! A request as the checkers see it: when it took place, and what it may have done.

use std::time::Duration;

use ringkv::{Quorum, Type};

use crate::collections::{CollectionRequest, ElementOp, Life, Reply};
use crate::history::CollectionOp;
use crate::tally::Excuse;

/// The end of what does not expire.
pub const NEVER: Duration = Duration::MAX;
/// By how much the time that a node goes by may be off while all clocks are right.
pub const SLACK: Duration = Duration::from_millis(1);

/// A request that may have happened.
pub struct Event<'a> {
    /// Its number in the history.
    pub number: usize,
    pub sent: &'a CollectionOp,
    pub excuse: Option<Excuse>,
    /// Its answer, unless that is excused. Without one it may take effect at any later time.
    pub reply: Option<&'a Reply>,
}

/// The times between which something expires.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Window {
    pub earliest: Duration,
    pub latest: Duration,
}

/// What a request does to one element. A plain value and an increment count as elements too.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Writes it, with this value if that is known.
    Write(Option<i64>),
    /// Changes its expiry, and leaves its value.
    Touch,
    Remove,
}

impl<'a> Event<'a> {
    pub fn new(number: usize, sent: &'a CollectionOp, excuse: Option<Excuse>) -> Self {
        Self {
            number,
            sent,
            excuse,
            // What one replica has acknowledged may reach the others at any later time.
            reply: sent
                .reply
                .as_ref()
                .filter(|_| excuse.is_none() && sent.op.settings.w != Quorum::Count(1)),
        }
    }

    pub fn request(&self) -> &'a CollectionRequest {
        &self.sent.request
    }

    pub fn began(&self) -> Duration {
        self.sent.op.began.time
    }

    pub fn ended(&self) -> Duration {
        self.reply.map_or(NEVER, |_| self.sent.op.ended.time)
    }

    /// Whether this request was answered before the other began.
    pub fn precedes(&self, other: &Self) -> bool {
        self.reply.is_some() && self.sent.op.ended.tick < other.sent.op.began.tick
    }

    /// Whether this request was answered, and must have found what the other did.
    pub fn sees(&self, other: &Self) -> bool {
        self.reply.is_some() && other.precedes(self)
    }

    pub fn is(&self, other: &Self) -> bool {
        self.number == other.number
    }

    /// False if the answer says that the request changed nothing.
    pub fn may_have_acted(&self) -> bool {
        match self.reply {
            Some(Reply::WrongType) => false,
            Some(Reply::Decided(decided)) => decided.met,
            // A write that replaces or removes does so whether or not it found anything.
            Some(Reply::Existed(false)) => matches!(
                self.request(),
                CollectionRequest::Delete
                    | CollectionRequest::Element(_, _, ElementOp::Assign(_) | ElementOp::Unassign)
            ),
            _ => true,
        }
    }

    /// When something expires to which this request gave that long to live.
    pub fn window(&self, ttl: Duration) -> Window {
        Window {
            earliest: (self.began() + ttl).saturating_sub(SLACK),
            latest: self.ended().saturating_add(ttl + SLACK),
        }
    }

    /// When the whole key expires, if the request may have changed that.
    pub fn lifetime(&self) -> Option<Window> {
        let life = match self.request() {
            CollectionRequest::Increment(_, None) => self.sent.default_ttl.map(Life::For),
            request => request.lifetime(),
        };
        Some(match life.filter(|_| self.may_have_acted())? {
            Life::For(time) => self.window(time),
            Life::Forever => Window::NEVER,
        })
    }

    pub fn element_op(&self) -> Option<&'a ElementOp> {
        match self.request() {
            CollectionRequest::Element(_, _, op) => Some(op),
            _ => None,
        }
    }

    /// The element's name, which is empty for a plain value.
    pub fn name(&self) -> &'a str {
        match self.request() {
            CollectionRequest::Element(_, name, _) => name,
            _ => "",
        }
    }

    /// What the request may have done to its own element.
    pub fn effect(&self) -> Option<Effect> {
        use ElementOp::*;
        let op = match self.request() {
            _ if !self.may_have_acted() => return None,
            CollectionRequest::Increment(value, _) | CollectionRequest::PutValue(value) => {
                return Some(Effect::Write(Some(*value)));
            }
            CollectionRequest::Element(_, _, op) => op,
            _ => return None,
        };
        Some(match *op {
            Get | Read => return None,
            Remove | Unassign | Claim => Effect::Remove,
            Touch(_) | Renew(_) | Expire(_) => Effect::Touch,
            _ if self.request().of() == Some(Type::Set) => Effect::Write(Some(0)),
            Put(write, _) | Update(write) => Effect::Write(Some(write.value)),
            Assign(value) | Create(value) | Swap { new: value, .. } => Effect::Write(Some(value)),
            Add(_) => Effect::Write(match self.reply {
                Some(Reply::Decided(decided)) => decided.sum,
                _ => None,
            }),
        })
    }

    /// What the request may have done to the element of `other`. Each increment is an element of
    /// its own.
    pub fn effect_on(&self, other: &Self) -> Option<Effect> {
        let of = other.request().of();
        match self.request() {
            _ if !self.may_have_acted() => None,
            CollectionRequest::Delete | CollectionRequest::Flush => Some(Effect::Remove),
            CollectionRequest::Clear(cleared) => (of == Some(*cleared)).then_some(Effect::Remove),
            CollectionRequest::Increment(..) => self.effect().filter(|_| self.is(other)),
            request if request.of() == of && self.name() == other.name() => self.effect(),
            _ => None,
        }
    }

    /// Whether the element keeps the expiry that it had.
    pub fn changes_in_place(&self) -> bool {
        matches!(
            self.request(),
            CollectionRequest::Element(_, _, ElementOp::Add(_))
        )
    }
}

impl Window {
    pub const NEVER: Self = Self {
        earliest: NEVER,
        latest: NEVER,
    };
}
