//! Three drawings over one axis of virtual time.

use std::fmt::Write;
use std::time::Duration;

use super::escape;
use crate::history::Op;
use crate::run::Run;
use crate::world::{Condition, Event};

const WIDTH: f64 = 1100.0;
const LEFT: f64 = 70.0;
const RIGHT: f64 = 20.0;
const TOP: f64 = 10.0;
const LANE: f64 = 32.0;
const PLOT: f64 = 120.0;
const BUCKETS: usize = 100;

/// Each condition's style and words.
const CONDITIONS: [(Condition, &str, &str); 5] = [
    (Condition::Up, "up", "up"),
    (Condition::BadDisk, "disk", "bad disk"),
    (Condition::CutOff, "cut", "links cut"),
    (Condition::Paused, "paused", "paused"),
    (Condition::Down, "down", "down"),
];

pub fn all(run: &Run) -> String {
    // The wait for reaping at the end has nothing to show.
    let last = run
        .notes
        .events
        .iter()
        .map(|(time, _)| *time)
        .chain(run.history.ops.iter().map(|op| op.ended.time))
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
    for op in run.history.ops.iter().filter(|op| !op.is_pending()) {
        buckets[(op.began.time.as_secs_f64() / axis.seconds * BUCKETS as f64) as usize].push(op);
    }
    let conditions = CONDITIONS.iter().map(|&(_, class, words)| (class, words));
    format!(
        "<h2>Nodes</h2>{}{}<h2>Requests, by when they began</h2>{}{}<h2>Latency of those that succeeded</h2>{}{}",
        legend(conditions.chain([("change", "ring change"), ("step", "step (point at it)")])),
        lanes(run, &axis),
        legend([("ok", "succeeded"), ("failed", "failed or unknown")]),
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

    /// Puts the body on a grid, with the labels at the left.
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
            let (x, seconds) = (
                self.x(Duration::from_secs_f64(seconds)),
                (seconds * 100.0).round() / 100.0,
            );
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

fn lanes(run: &Run, axis: &Axis) -> String {
    let top = |lane: usize| TOP + LANE * lane as f64;
    let mut body = String::new();
    for place in 0..run.names.len() {
        let (mut conditions, mut epochs) = (Vec::new(), Vec::new());
        for (time, event) in &run.notes.events {
            match *event {
                Event::Became(at, condition) if at == place => {
                    conditions.push((axis.x(*time), condition))
                }
                Event::Adopted {
                    place: at,
                    epoch,
                    changing,
                } if at == place => epochs.push((axis.x(*time), (epoch, changing))),
                _ => {}
            }
        }
        for (from, to, condition) in spans(&conditions) {
            if let Some((_, class, words)) = CONDITIONS.iter().find(|known| known.0 == condition) {
                body += &bar(class, (from, top(place) + 10.0), (to - from, 13.0), words);
            }
        }
        // A node that has left keeps its last document, but no longer takes part in any change.
        let gone = conditions
            .last()
            .filter(|last| last.1 == Condition::Gone)
            .map_or(WIDTH, |last| last.0);
        for (from, to, (epoch, _)) in spans(&epochs).filter(|(.., (_, changing))| *changing) {
            body += &bar(
                "change",
                (from, top(place) + 24.0),
                (to.min(gone) - from, 4.0),
                &format!("epoch {epoch}"),
            );
        }
    }
    for (time, text, at) in run.notes.steps() {
        let (x, everyone) = (axis.x(time), [run.names.len()]);
        for &lane in if at.is_empty() { &everyone } else { at } {
            let y = top(lane) + if at.is_empty() { 12.0 } else { 2.0 };
            let _ = write!(
                body,
                "<path class=step d='M{x:.1} {}l-5 -8h10z'><title>{}</title></path>",
                y + 8.0,
                escape(text)
            );
        }
    }
    let names = run.names.iter().cloned().chain(["cluster".into()]);
    axis.frame(
        LANE * (run.names.len() + 1) as f64,
        names
            .enumerate()
            .map(|(lane, name)| (top(lane) + 16.5, name)),
        &body,
    )
}

fn success(buckets: &[Vec<&Op>], axis: &Axis) -> String {
    let mut body = String::new();
    for (x, width, ops) in columns(buckets) {
        let succeeded = ops.iter().filter(|op| op.succeeded()).count();
        let (failed, words) = (
            PLOT - PLOT * succeeded as f64 / ops.len() as f64,
            format!("{succeeded} of {} succeeded", ops.len()),
        );
        for (class, y, height) in [("failed", TOP, failed), ("ok", TOP + failed, PLOT - failed)] {
            if height > 0.0 {
                body += &bar(class, (x, y), (width, height), &words);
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

/// The scale is logarithmic, from 1 ms to 10 s.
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
            body.extend(millis.map(|&millis| {
                bar(
                    class,
                    (x, y(millis) - 1.5),
                    (width, 3.0),
                    &format!("{class}: {millis} ms"),
                )
            }));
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

/// Each state lasts until the next begins.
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

/// Even what took no time is wide enough to see.
fn bar(class: &str, (x, y): (f64, f64), (width, height): (f64, f64), words: &str) -> String {
    format!(
        "<rect class={class} x={x:.1} y={y:.1} width={:.1} height={height:.1}><title>{words}</title></rect>",
        width.max(1.5)
    )
}

fn legend<'a>(entries: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    let entries: String = entries
        .into_iter()
        .map(|(class, words)| format!("<li><i class={class}></i>{words}"))
        .collect();
    format!("<ul class=legend>{entries}</ul>")
}
