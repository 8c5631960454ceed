//! The report's three charts, over one axis of virtual time: the nodes' health, the share of
//! requests that succeeded, and their latency.

use std::fmt::Write;
use std::time::Duration;

use super::bands::{self, Band};
use super::markup::{Rect, bar, escape, legend};
use crate::history::Op;
use crate::run::Run;
use crate::world::{Event, Health, MachineId};

const WIDTH: f64 = 1100.0;
/// The margins around each chart.
const LEFT: f64 = 90.0;
const RIGHT: f64 = 20.0;
const TOP: f64 = 10.0;
/// The height of one machine's lane.
const LANE: f64 = 32.0;
/// The height of the other two charts.
const PLOT: f64 = 120.0;
/// Requests are grouped into this many equal slices of time.
const BUCKETS: usize = 100;

/// The CSS class and the words for each state of health.
const HEALTH_STYLES: [(Health, &str, &str); 5] = [
    (Health::Up, "up", "up"),
    (Health::BadDisk, "disk", "bad disk"),
    (Health::CutOff, "cut", "links cut"),
    (Health::Paused, "paused", "paused"),
    (Health::Down, "down", "down"),
];

pub fn all(run: &Run) -> String {
    // The wait for reaping at the end has nothing to show.
    let last = run
        .notes
        .events
        .iter()
        .map(|(time, _)| *time)
        .chain(
            run.history
                .requests()
                .map(|op| op.began.time.max(op.ended.time)),
        )
        .max();
    let end = if run.violation.is_some() {
        run.length
    } else {
        last.unwrap_or_default()
    };
    let axis = Axis {
        seconds: end.as_secs_f64().max(0.1) * 1.02,
    };
    let mut buckets = vec![Vec::new(); BUCKETS];
    // These are the requests that the summary counts, so that the two agree.
    for op in run.history.requests() {
        let fraction = op.began.time.as_secs_f64() / axis.seconds;
        buckets[(fraction * BUCKETS as f64) as usize].push(op);
    }
    let failed = run.history.requests().count() - run.successes();
    let succeeded = format!("{} succeeded", run.successes());
    let failed = format!("{failed} failed or unknown");
    let healths = HEALTH_STYLES
        .iter()
        .map(|&(_, class, words)| (class, words));
    format!(
        "<h2>Nodes</h2>{}{}<h2>Requests, by when they began</h2>{}{}<h2>Latency of those that succeeded</h2>{}{}",
        legend(healths.chain([
            ("fault", "fault of the network or a clock"),
            ("change", "ring change"),
            ("step", "step (point at it)")
        ])),
        lanes(run, &axis),
        legend([("ok", succeeded.as_str()), ("failed", failed.as_str())]),
        success(&buckets, &axis),
        legend([("median", "median"), ("slowest", "slowest")]),
        latency(&buckets, &axis),
    )
}

struct Axis {
    seconds: f64,
}

impl Axis {
    fn x(&self, time: Duration) -> f64 {
        LEFT + (WIDTH - LEFT - RIGHT) * (time.as_secs_f64() / self.seconds).min(1.0)
    }

    /// Draws a chart's body on a grid. Each label is a height and the text to the left of it.
    fn frame(
        &self,
        height: f64,
        labels: impl IntoIterator<Item = (f64, String)>,
        body: &str,
    ) -> String {
        let bottom = TOP + height;
        let mut svg = format!("<svg viewBox='0 0 {WIDTH} {}' role=img>", bottom + 24.0);
        let steps =
            (-2..8).flat_map(|power| [1.0, 2.0, 5.0].map(|digit| digit * 10f64.powi(power)));
        let step = steps
            .into_iter()
            .find(|step| self.seconds / step <= 14.0)
            .unwrap_or(self.seconds);
        for seconds in (0..=(self.seconds / step) as u32).map(|tick| f64::from(tick) * step) {
            let x = self.x(Duration::from_secs_f64(seconds));
            let seconds = (seconds * 100.0).round() / 100.0;
            let _ = write!(svg, "<path class=grid d='M{x:.1} {TOP}V{bottom}'/>");
            let _ = write!(
                svg,
                "<text x={x:.1} y={} text-anchor=middle>{seconds} s</text>",
                bottom + 16.0
            );
        }
        for (y, label) in labels {
            let _ = write!(
                svg,
                "<path class=grid d='M{LEFT} {y:.1}H{}'/>",
                WIDTH - RIGHT
            );
            let _ = write!(
                svg,
                "<text x={} y={:.1} text-anchor=end>{}</text>",
                LEFT - 8.0,
                y + 4.0,
                escape(&label)
            );
        }
        format!("<div class=chart>{svg}{body}</svg></div>")
    }
}

/// One lane for each machine, one for the steps that were aimed at none, and one for each band.
fn lanes(run: &Run, axis: &Axis) -> String {
    let cluster_lane = run.names.len();
    let mut body: String = (0..cluster_lane)
        .map(|id| machine_lane(run, axis, id))
        .collect();

    for (time, text, targets) in run.notes.steps() {
        let x = axis.x(time);
        if targets.is_empty() {
            body += &step_arrow(x, lane_top(cluster_lane) + 20.0, text);
        }
        for &id in targets {
            body += &step_arrow(x, lane_top(id) + 10.0, text);
        }
    }

    let bands = bands::all(run);
    for (index, band) in bands.iter().enumerate() {
        body += &band_lane(band, axis, cluster_lane + 1 + index);
    }

    let names = run.names.iter().cloned().chain(["cluster".into()]);
    let names = names.chain(bands.iter().map(|band| band.label.clone()));
    let labels = names
        .enumerate()
        .map(|(lane, name)| (lane_top(lane) + 16.5, name));
    axis.frame(
        LANE * (cluster_lane + 1 + bands.len()) as f64,
        labels,
        &body,
    )
}

fn band_lane(band: &Band, axis: &Axis, lane: usize) -> String {
    let changes = band.changes.iter();
    let changes = Vec::from_iter(changes.map(|(time, fault)| (axis.x(*time), fault.as_deref())));
    let mut body = String::new();
    for (from, to, fault) in spans(&changes) {
        if let Some(words) = fault {
            let rect = Rect {
                x: from,
                y: lane_top(lane) + 10.0,
                width: to - from,
                height: 13.0,
            };
            body += &bar("fault", rect, words);
        }
    }
    body
}

/// A machine's health over time, and below it the ring changes that it took part in.
fn machine_lane(run: &Run, axis: &Axis, machine: MachineId) -> String {
    let mut healths = Vec::new();
    let mut configs = Vec::new();
    for (time, event) in &run.notes.events {
        match *event {
            Event::Became(id, health) if id == machine => healths.push((axis.x(*time), health)),
            Event::Adopted {
                id,
                epoch,
                changing,
            } if id == machine => configs.push((axis.x(*time), changing.then_some(epoch))),
            _ => {}
        }
    }

    let top = lane_top(machine);
    let mut body = String::new();
    for (from, to, health) in spans(&healths) {
        if let Some((_, class, words)) = HEALTH_STYLES.iter().find(|(styled, ..)| *styled == health)
        {
            let rect = Rect {
                x: from,
                y: top + 10.0,
                width: to - from,
                height: 13.0,
            };
            body += &bar(class, rect, words);
        }
    }

    // A node that has left keeps its last cluster config, but no longer takes part in any change.
    let gone_at = match healths.last() {
        Some(&(x, Health::Gone)) => x,
        _ => WIDTH,
    };
    for (from, to, changing_in) in spans(&configs) {
        if let Some(epoch) = changing_in {
            let rect = Rect {
                x: from,
                y: top + 24.0,
                width: to.min(gone_at) - from,
                height: 4.0,
            };
            body += &bar("change", rect, &format!("epoch {epoch}"));
        }
    }
    body
}

fn lane_top(lane: usize) -> f64 {
    TOP + LANE * lane as f64
}

/// A triangle that points down at `(x, y)`, with the step's text as its tooltip.
fn step_arrow(x: f64, y: f64, text: &str) -> String {
    let text = escape(text);
    format!("<path class=step d='M{x:.1} {y}l-5 -8h10z'><title>{text}</title></path>")
}

/// The share of each bucket's requests that succeeded.
fn success(buckets: &[Vec<&Op>], axis: &Axis) -> String {
    let mut body = String::new();
    for (x, width, ops) in columns(buckets) {
        let succeeded = ops.iter().filter(|op| op.succeeded()).count();
        let failed = PLOT - PLOT * succeeded as f64 / ops.len() as f64;
        let words = format!("{succeeded} of {} succeeded", ops.len());
        for (class, y, height) in [("failed", TOP, failed), ("ok", TOP + failed, PLOT - failed)] {
            if height > 0.0 {
                body += &bar(
                    class,
                    Rect {
                        x,
                        y,
                        width,
                        height,
                    },
                    &words,
                );
            }
        }
    }
    axis.frame(
        PLOT,
        [0, 50, 100].map(|share| {
            (
                TOP + PLOT * f64::from(100 - share) / 100.0,
                format!("{share}%"),
            )
        }),
        &body,
    )
}

/// The median and the slowest latency in each bucket, on a logarithmic scale from 1 ms to 10 s.
fn latency(buckets: &[Vec<&Op>], axis: &Axis) -> String {
    let y = |millis: u128| TOP + PLOT * (1.0 - (millis.clamp(1, 10_000) as f64).log10() / 4.0);
    let mut body = String::new();
    for (x, width, ops) in columns(buckets) {
        let mut millis: Vec<_> = ops
            .iter()
            .filter(|op| op.succeeded())
            .map(|op| op.latency().as_millis())
            .collect();
        millis.sort_unstable();
        for (class, millis) in [
            ("slowest", millis.last()),
            ("median", millis.get(millis.len() / 2)),
        ] {
            if let Some(&millis) = millis {
                let rect = Rect {
                    x,
                    y: y(millis) - 1.5,
                    width,
                    height: 3.0,
                };
                body += &bar(class, rect, &format!("{class}: {millis} ms"));
            }
        }
    }
    let labels = [
        (1, "1 ms"),
        (10, "10 ms"),
        (100, "100 ms"),
        (1000, "1 s"),
        (10_000, "10 s"),
    ];
    axis.frame(
        PLOT,
        labels.map(|(millis, label)| (y(millis), label.into())),
        &body,
    )
}

/// The left edge and width of each bucket that has requests.
fn columns<'a>(buckets: &'a [Vec<&'a Op>]) -> impl Iterator<Item = (f64, f64, &'a Vec<&'a Op>)> {
    let width = (WIDTH - LEFT - RIGHT) / BUCKETS as f64;
    buckets
        .iter()
        .enumerate()
        .filter(|(_, ops)| !ops.is_empty())
        .map(move |(at, ops)| (LEFT + width * at as f64, width - 1.0, ops))
}

/// Turns changes of state into the start, end and state of each stretch between them.
fn spans<T: Copy>(changes: &[(f64, T)]) -> impl Iterator<Item = (f64, f64, T)> {
    let ends = changes
        .iter()
        .skip(1)
        .map(|&(x, _)| x)
        .chain([WIDTH - RIGHT]);
    changes
        .iter()
        .zip(ends)
        .map(|(&(from, state), to)| (from, to, state))
}
