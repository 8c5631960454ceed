//! One script, played from start to end on a runtime of its own.

use std::fmt::Write;
use std::time::Duration;

use ringkv::internal::Bug;

use crate::check::{self, Evidence};
use crate::history::History;
use crate::play::{Clients, Player};
use crate::script::{Script, Step};
use crate::violation::Violation;
use crate::world::{Cluster, Notes, Tag, capture_panics};

/// A run with fewer judged writes or reads than this proves little.
const ENOUGH: usize = 10;
/// The story of a key ends with the request that is blamed, and is at most this long.
const STORY_LINES: usize = 40;

/// All that a finished run leaves behind.
pub struct Run {
    pub violation: Option<Violation>,
    pub evidence: Evidence,
    pub history: History,
    pub notes: Notes,
    /// Of the machines, by place.
    pub names: Vec<String>,
    pub faults: usize,
    /// In virtual time.
    pub length: Duration,
}

impl Run {
    pub fn of(script: &Script, bug: Option<Bug>) -> Self {
        capture_panics();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        runtime
            .expect("a runtime without I/O needs nothing from the system")
            .block_on(Self::play(script, bug))
    }

    async fn play(script: &Script, bug: Option<Bug>) -> Self {
        let cluster = Cluster::new(script.shape.clone(), bug);
        let clients = Clients::new(cluster.clone());
        let mut player = Player::new(clients.clone());
        let played = tokio::select! {
            biased;
            () = cluster.journal.failed() => Ok(()),
            played = player.play(&script.lines) => played,
        };
        let mut notes = std::mem::take(&mut *cluster.journal.notes());
        let history = std::mem::take(&mut *clients.history.lock());
        cluster
            .places(|_| true)
            .into_iter()
            .for_each(|place| cluster.crash(place));
        // A wrong answer comes first: it is nearer to the cause than what the disks show later.
        let answers = check::answers(&history, script.shape.replicas.into());
        Self {
            evidence: answers.clone().unwrap_or_default(),
            violation: notes.violation.take().or(answers.err()).or(played.err()),
            history,
            notes,
            names: cluster.names(),
            faults: script
                .lines
                .iter()
                .filter(|line| matches!(line.step, Step::Fault(_) | Step::Ring { .. }))
                .count(),
            length: cluster.journal.now(),
        }
    }

    /// The hash of every message, commit and answer, with its time.
    pub fn trace(&self) -> u64 {
        self.notes.trace
    }

    pub fn successes(&self) -> usize {
        self.history.requests().filter(|op| op.succeeded()).count()
    }

    pub fn proves_little(&self) -> bool {
        self.evidence.writes < ENOUGH || self.evidence.reads < ENOUGH
    }

    pub fn summary(&self) -> String {
        let Evidence {
            writes,
            excused_writes,
            reads,
            deeds,
        } = self.evidence;
        let marks: Vec<_> = self
            .notes
            .marks
            .iter()
            .map(|(mark, count)| format!("{mark:?} {count}"))
            .collect();
        [
            format!(
                "played {:.1?} on {} machines, with {} faults and changes",
                self.length,
                self.names.len(),
                self.faults
            ),
            format!("requests {}, of which {} succeeded", self.history.requests().count(), self.successes()),
            format!("judged {writes} writes, {reads} reads and {deeds} answers about other types; excused {excused_writes} writes"),
            format!("calls {}", self.notes.calls.values().sum::<u64>()),
            format!("marks {}", marks.join(", ")),
            format!("trace {:016x}", self.trace()),
        ]
        .join("\n")
    }

    /// The broken promise, with the story of its key.
    pub fn failure(&self) -> Option<String> {
        let violation = self.violation.as_ref()?;
        let mut text = format!("FAILED {violation}");
        if let Some(key) = &violation.key {
            let story = self.story(key, &violation.detail);
            let _ = write!(text, "\nthe story of {key}:\n{}", story.join("\n"));
        }
        Some(text)
    }

    /// The requests that the detail names, and the latest of the key's others, among the faults.
    fn story(&self, key: &str, detail: &str) -> Vec<String> {
        let words: Vec<_> = detail.split([' ', ',', ';', '\n']).collect();
        let is_named = |tag: &Tag| words.contains(&tag.to_string().as_str());
        let ops = &self.history.ops;
        let mut tags: Vec<_> = (0..ops.len())
            .filter(|&index| ops[index].key == key)
            .map(Tag)
            .collect();
        let blamed = tags
            .iter()
            .rposition(is_named)
            .map_or(Duration::MAX, |at| ops[tags[at].0].ended.time);
        tags.retain(|tag| ops[tag.0].began.time <= blamed);
        let recent = tags.len().saturating_sub(STORY_LINES);
        let told = tags
            .iter()
            .enumerate()
            .filter(|(at, tag)| *at >= recent || is_named(tag));
        let mut lines: Vec<_> = told
            .map(|(_, &tag)| {
                (
                    ops[tag.0].began.time,
                    self.history.describe(tag, &self.names),
                )
            })
            .collect();
        let deeds = self
            .history
            .deeds
            .iter()
            .enumerate()
            .filter(|(_, deed)| deed.op.key == key);
        let last = deeds
            .clone()
            .rfind(|(number, _)| words.contains(&format!("@{number}").as_str()));
        let blamed = last.map_or(blamed, |(_, deed)| deed.op.ended.time);
        let deeds = deeds
            .filter(|(_, deed)| deed.op.began.time <= blamed)
            .rev()
            .take(2 * STORY_LINES);
        lines.extend(deeds.map(|(number, deed)| {
            (
                deed.op.began.time,
                self.history.describe_deed(number, &self.names),
            )
        }));
        let steps: Vec<_> = self
            .notes
            .steps()
            .filter(|&(time, ..)| time <= blamed)
            .collect();
        lines.extend(
            steps
                .iter()
                .rev()
                .take(STORY_LINES)
                .rev()
                .map(|(time, text, _)| (*time, format!("-- {text}"))),
        );
        lines.sort_by_key(|&(time, _)| time);
        lines
            .iter()
            .map(|(time, text)| format!("{:>9.3}s  {text}", time.as_secs_f64()))
            .collect()
    }
}
