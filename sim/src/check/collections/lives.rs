//! Which writes a request must find, and which it may.
//!
//! A write ends by a remove, by its own expiry or by that of its collection. For a given reader,
//! [`Lives::guaranteed_until`] works out the earliest that any of these can have come, and
//! [`Lives::possible_until`] the latest. Whatever was concurrent counts against the first and for
//! the second, so between them lies all that the cluster is free to choose.
//!
//! For example, `a` is written, and the map is given 400 ms to live. A write of `b` that began
//! after those 400 ms is guaranteed for ever, and `a` is no longer possible. A write of `c` that
//! was under way at that moment is possible for ever, and guaranteed to nobody.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use ringkv::Type;

use super::event::{Effect, Event, NEVER, Window};
use crate::collections::ElementOp;

/// The bound of a write that is gone, or need not be there.
const GONE: Duration = Duration::ZERO;

/// The requests on one key, in the order in which they began.
pub struct Lives<'a> {
    events: &'a [Event<'a>],
    /// The results of [`Self::guaranteed_until`], which asks itself about earlier readers.
    guarantees: RefCell<BTreeMap<(usize, usize), Duration>>,
}

impl<'a> Lives<'a> {
    pub fn new(events: &'a [Event<'a>]) -> Self {
        Self {
            events,
            guarantees: RefCell::default(),
        }
    }

    pub fn events(&self) -> &'a [Event<'a>] {
        self.events
    }

    /// The writes and touches whose elements the reader must find.
    pub fn certain(&self, reader: &'a Event) -> impl Iterator<Item = &'a Event<'a>> {
        self.others(reader)
            .filter(move |write| self.guaranteed_until(write, reader) > reader.ended())
    }

    /// The writes that the reader may find.
    pub fn possible(&self, reader: &'a Event) -> impl Iterator<Item = &'a Event<'a>> {
        self.others(reader)
            .filter(move |write| self.possible_until(write, reader) > reader.began())
    }

    /// Until when the reader can count on the element that was written or touched.
    pub fn guaranteed_until(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let pair = (write.number, reader.number);
        if let Some(&until) = self.guarantees.borrow().get(&pair) {
            return until;
        }
        // Among concurrent requests the question can lead back to itself, and then nothing is sure.
        self.guarantees.borrow_mut().insert(pair, GONE);
        let until = if reader.sees(write) && self.is_granted(write) {
            self.element_lasts_until(write, reader)
                .min(self.collection_lasts_until(write, reader))
        } else {
            GONE
        };
        self.guarantees.borrow_mut().insert(pair, until);
        until
    }

    /// From when on the reader must not find what was written.
    pub fn possible_until(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let is_replaced = self.others(reader).any(|other| {
            matches!(
                other.effect_on(write),
                Some(Effect::Write(_) | Effect::Remove)
            ) && other.sees(write)
                && reader.sees(other)
                && self.undoers(other, write, reader).next().is_none()
        });
        if is_replaced || !matches!(write.effect(), Some(Effect::Write(_))) {
            return GONE;
        }
        // A remove that is undone may yet have ended the collection, and then the touch begins another.
        let rewrites = self
            .others(reader)
            .filter(|other| other.effect_on(write) == Some(Effect::Remove))
            .flat_map(|remove| self.undoers(remove, write, reader));
        let collection_end = rewrites
            .map(|touch| self.collection_ends_by(touch, reader))
            .fold(self.collection_ends_by(write, reader), Duration::max);
        self.element_ends_by(write, reader).min(collection_end)
    }

    /// A conditional touch writes its value again, and so outlasts an ordinary write or remove that
    /// is concurrent with it.
    fn undoers(
        &self,
        change: &'a Event,
        write: &'a Event,
        reader: &'a Event,
    ) -> impl Iterator<Item = &'a Event<'a>> {
        let is_conditional = change.element_op().is_some_and(ElementOp::is_conditional);
        self.others(reader).filter(move |touch| {
            !is_conditional
                && matches!(
                    touch.element_op(),
                    Some(ElementOp::Renew(_) | ElementOp::Expire(_))
                )
                && touch.effect_on(write).is_some()
                && !touch.precedes(change)
                && !change.precedes(touch)
        })
    }

    /// The other requests that the reader may have met: those that began before it ended.
    fn others(&self, reader: &'a Event) -> impl Iterator<Item = &'a Event<'a>> + Clone + use<'a> {
        let events = self.events.iter();
        events.filter(move |other| !other.is(reader) && !reader.precedes(other))
    }

    /// The changes of the whole key's expiry that the reader may have met.
    fn lifetimes(&self, reader: &'a Event) -> impl Iterator<Item = (&'a Event<'a>, Window)> {
        self.others(reader)
            .filter_map(|change| Some((change, change.lifetime()?)))
    }

    /// Whether the request left its element in being. A touch that races the expiry need not.
    fn is_granted(&self, write: &'a Event) -> bool {
        match write.effect() {
            Some(Effect::Write(_)) => true,
            Some(Effect::Touch) => self
                .certain(write)
                .any(|earlier| earlier.effect_on(write).is_some()),
            _ => false,
        }
    }

    /// The earliest end that the write, or any request that did not come before it, can have given
    /// to its element.
    fn element_lasts_until(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let mut changes = self.others(reader).filter(|other| !other.precedes(write));
        let is_in_place = changes.clone().any(Event::changes_in_place);
        let inherited = self
            .others(reader)
            .filter(|other| is_in_place && other.effect_on(write) != Some(Effect::Remove));

        let end = |other: &'a Event| match other.effect_on(write) {
            None => NEVER,
            Some(Effect::Remove) => GONE,
            Some(_) => self.own_earliest_end(other, reader),
        };
        let ends = changes.by_ref().chain(inherited).map(end);
        ends.min().unwrap_or(GONE)
    }

    fn own_earliest_end(&self, write: &'a Event, reader: &'a Event) -> Duration {
        if let Some(ttl) = write.request().element_ttl() {
            return write.window(ttl).earliest;
        }
        match default_window(write) {
            Some(default) if !self.escapes_default(write, default, reader) => default.earliest,
            _ => NEVER,
        }
    }

    /// Whether the collection's own expiry has certainly replaced the namespace's for this write.
    fn escapes_default(&self, write: &'a Event, default: Window, reader: &'a Event) -> bool {
        if write.request().of() == Some(Type::Value) {
            return false;
        }
        self.lifetimes(reader).any(|(change, lifetime)| {
            // The write must not have been removed, or the change may have met another collection.
            let came_in_time = change.sees(write)
                && reader.sees(change)
                && change.ended() < default.earliest
                && self.collection_lasts_until(write, change) > change.ended();
            let is_undone = || {
                self.lifetimes(write)
                    .any(|(other, window)| window == Window::NEVER && !other.precedes(change))
            };
            let was_running =
                || lifetime != Window::NEVER && self.continues(change, write) && !is_undone();
            change.is(write) || came_in_time || was_running()
        })
    }

    /// Whether `later` certainly met the collection whose expiry was changed.
    fn continues(&self, change: &'a Event, later: &'a Event) -> bool {
        later.sees(change)
            && self
                .certain(later)
                .any(|element| element.is(change) || change.sees(element))
    }

    /// The earliest time at which the collection of the write can have expired.
    fn collection_lasts_until(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let is_void = |&(change, window): &(&'a Event, Window)| {
            let has_passed = window.latest <= write.began();
            let is_superseded = self.lifetimes(reader).any(|(next, _)| {
                next.sees(change) && reader.sees(next) && next.ended() < window.earliest
            });
            has_passed || is_superseded || self.was_emptied_between(change, write)
        };
        let binding = self.lifetimes(reader).filter(|change| !is_void(change));
        let ends = binding.map(|(_, window)| window.earliest);
        ends.min().unwrap_or(NEVER)
    }

    /// Whether the key certainly held nothing at some time after `first`, and by the start of
    /// `last`.
    fn was_emptied_between(&self, first: &'a Event, last: &'a Event) -> bool {
        self.events.iter().any(|probe| {
            probe.sees(first)
                && (probe.is(last) || probe.precedes(last))
                && self.possible(probe).next().is_none()
        })
    }

    /// The latest end that the write, or a touch of it, can have given to its element.
    fn element_ends_by(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let mut ends = vec![(write, self.own_latest_end(write, reader))];
        for touch in self.others(reader) {
            let Some(ttl) = touch.request().element_ttl() else {
                continue;
            };
            let may_apply = touch.effect_on(write) == Some(Effect::Touch)
                && !touch.precedes(write)
                && ends.iter().any(|&(_, end)| touch.began() < end);
            if !may_apply {
                continue;
            }
            if touch.sees(write) && reader.sees(touch) {
                ends.retain(|(earlier, _)| !touch.sees(earlier));
            }
            ends.push((touch, touch.window(ttl).latest));
        }
        ends.iter().map(|&(_, end)| end).max().unwrap_or(NEVER)
    }

    fn own_latest_end(&self, write: &'a Event, reader: &'a Event) -> Duration {
        if let Some(ttl) = write.request().element_ttl() {
            return write.window(ttl).latest;
        }
        let Some(default) = default_window(write).filter(|_| !write.changes_in_place()) else {
            return NEVER;
        };
        let may_escape = self.lifetimes(reader).any(|(change, window)| {
            let was_over = window.latest <= write.began() || window == Window::NEVER;
            change.began() < default.latest && !(change.precedes(write) && was_over)
        });
        if may_escape { NEVER } else { default.latest }
    }

    /// The time by which the collection of the write has certainly expired.
    fn collection_ends_by(&self, write: &'a Event, reader: &'a Event) -> Duration {
        let is_binding = |&(change, window): &(&'a Event, Window)| {
            let may_be_changed = self.lifetimes(reader).any(|(other, _)| {
                !other.is(change) && !other.precedes(change) && other.began() < window.latest
            });
            reader.sees(change)
                && !may_be_changed
                && (change.is(write) || change.sees(write) || self.continues(change, write))
        };
        let ends = self.lifetimes(reader).filter(is_binding);
        ends.map(|(_, window)| window.latest).min().unwrap_or(NEVER)
    }
}

/// When the write expires by its namespace's `ttl`. For a counter that is a lifetime instead.
fn default_window(write: &Event) -> Option<Window> {
    let is_counter = write.request().of() == Some(Type::Counter);
    let ttl = write.sent.default_ttl.filter(|_| !is_counter)?;
    Some(write.window(ttl))
}
