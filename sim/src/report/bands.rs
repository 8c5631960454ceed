//! The faults that a machine's health does not show: those of the network, and wrong clocks.

use std::time::Duration;

use crate::run::Run;
use crate::world::{Event, LinkFaults};

/// One kind of fault over time.
pub struct Band {
    pub label: String,
    /// From each time on, the fault in words, or `None` while there is none.
    pub changes: Vec<(Duration, Option<String>)>,
}

/// A band for each kind of fault that the run had.
pub fn all(run: &Run) -> Vec<Band> {
    let mut bands = vec![
        network(run, "packet loss", |LinkFaults { loss, .. }, _| {
            (loss > 0).then(|| format!("{loss}% of packets are lost"))
        }),
        network(run, "duplicates", |LinkFaults { duplicate, .. }, _| {
            (duplicate > 0).then(|| format!("{duplicate}% of messages arrive twice"))
        }),
        network(run, "delays", |LinkFaults { late, delay, .. }, _| {
            (late > 0).then(|| format!("{late}% of messages are up to {delay:?} late"))
        }),
        network(run, "cut links", |_, has_cuts| {
            has_cuts.then(|| "some links are cut".into())
        }),
    ];
    bands.extend((0..run.names.len()).map(|machine| clock(run, machine)));

    bands.retain(|band| band.changes.iter().any(|(_, fault)| fault.is_some()));
    for band in &mut bands {
        band.changes.dedup_by(|later, earlier| later.1 == earlier.1);
    }
    bands
}

/// `describe` is given the links' faults, and whether any link is cut.
fn network(run: &Run, label: &str, describe: fn(LinkFaults, bool) -> Option<String>) -> Band {
    let events = run.notes.events.iter();
    let changes = events.filter_map(|(time, event)| match *event {
        Event::Network { faults, has_cuts } => Some((*time, describe(faults, has_cuts))),
        _ => None,
    });
    Band {
        label: label.into(),
        changes: changes.collect(),
    }
}

fn clock(run: &Run, machine: usize) -> Band {
    let skews = run.history.skews.iter().filter(|(_, id, _)| *id == machine);
    let changes = skews.map(|&(time, _, micros)| {
        let direction = if micros > 0 { "ahead" } else { "behind" };
        let error = Duration::from_micros(micros.unsigned_abs());
        let words = (micros != 0).then(|| format!("the clock is {error:?} {direction}"));
        (time, words)
    });
    Band {
        label: format!("{} clock", run.names[machine]),
        changes: changes.collect(),
    }
}
