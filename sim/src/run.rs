//! One script, played from start to end on a runtime of its own.

use std::fmt::Write;
use std::time::Duration;

use ringkv::internal::Bug;
use tokio::task::LocalSet;

use crate::check::{self, Evidence};
use crate::history::History;
use crate::play::{Clients, Player};
use crate::script::{Script, Step};
use crate::timeline::Timeline;
use crate::violation::Violation;
use crate::world::{Cluster, LIMITED_REQUEST, Observations, capture_panics};

/// A run with fewer judged writes or reads than this proves little.
const MIN_JUDGED: usize = 10;

/// All that a finished run leaves behind.
pub struct Run {
    /// The promise that was broken, if the run failed.
    pub violation: Option<Violation>,
    pub evidence: Evidence,
    pub history: History,
    /// The trace hash, the marks, the counts of calls and the timeline.
    pub notes: Observations,
    /// The machines' names, by their numbers.
    pub names: Vec<String>,
    /// How many faults and ring changes the script has.
    pub faults: usize,
    /// How long the run took, in virtual time.
    pub length: Duration,
}

impl Run {
    /// Plays the script, with the planted bug turned on if there is one.
    pub fn of(script: &Script, bug: Option<Bug>) -> Self {
        capture_panics();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .start_paused(true)
            .build();
        let runtime = runtime.expect("a runtime without I/O needs nothing from the system");
        LocalSet::new().block_on(&runtime, Self::play(script, bug))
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

        let mut notes = std::mem::take(&mut *cluster.journal.observations());
        let mut history = std::mem::take(&mut *clients.history.lock());
        history.crashes.clone_from(&notes.crashes);
        history.starts.clone_from(&notes.starts);
        history.stops.clone_from(&notes.stops);
        // A node's tasks refer to its process, which owns them. Only a crash frees both.
        for id in cluster.all_machines() {
            cluster.crash(id);
        }

        notes.tally.expect([LIMITED_REQUEST]);
        // A wrong answer comes first: it is nearer to the cause than what the disks show later.
        let answers = check::judge(&history, cluster.most_replicas(), &mut notes.tally);
        let redis = check::redis::judge(
            &clients.redis.lock(),
            &history,
            cluster.most_replicas(),
            &cluster.names(),
            &mut notes.tally,
        );
        let bank = check::bank::judge(&clients.books.lock(), &history, &mut notes.tally);
        let waits = check::waits::judge(
            &clients.waits.lock(),
            &history,
            cluster.most_replicas(),
            &mut notes.tally,
        );
        let queries = check::queries::judge(
            &clients.queries.lock(),
            &history,
            cluster.most_replicas(),
            &mut notes.tally,
        );
        let large = check::large::judge(
            &clients.downloads.lock(),
            &clients.refused_uploads.lock(),
            &history,
            &mut notes.tally,
        );
        Self {
            evidence: answers.clone().unwrap_or_default(),
            violation: notes
                .violation
                .take()
                .or(answers.err())
                .or(redis.err())
                .or(bank.err())
                .or(waits.err())
                .or(queries.err())
                .or(large.err())
                .or(played.err()),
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

    /// How many requests succeeded.
    pub fn successes(&self) -> usize {
        self.history.requests().filter(|op| op.succeeded()).count()
    }

    /// Whether too few writes or reads could be judged for a pass to mean much.
    pub fn proves_little(&self) -> bool {
        // After a disaster, the writes that must survive are those that the survivors held.
        let held = self.notes.tally.judged_of(check::HELD_VALUE);
        self.evidence.writes + held < MIN_JUDGED || self.evidence.reads < MIN_JUDGED
    }

    /// The run's figures, in a few lines.
    pub fn summary(&self) -> String {
        let marks = self.notes.marks.iter();
        let marks: Vec<_> = marks
            .map(|(mark, count)| format!("{mark:?} {count}"))
            .collect();
        let Self { length, faults, .. } = self;
        let machines = self.names.len();
        let requests = self.history.requests().count();
        format!(
            "played {length:.1?} on {machines} machines, with {faults} faults and changes\n\
             requests {requests}, of which {successes} succeeded\n\
             {tally}\n\
             calls {calls}\n\
             marks {marks}\n\
             trace {trace:016x}",
            tally = self.notes.tally,
            successes = self.successes(),
            calls = self.notes.calls.values().sum::<u64>(),
            marks = marks.join(", "),
            trace = self.trace(),
        )
    }

    /// The broken promise, with the history of its key. `None` if the run passed.
    pub fn failure(&self) -> Option<String> {
        let violation = self.violation.as_ref()?;
        let mut text = format!("FAILED {violation}");
        if let Some(key) = &violation.key {
            let timeline = Timeline {
                history: &self.history,
                observations: &self.notes,
                names: &self.names,
                key,
                detail: &violation.detail,
            };
            let _ = write!(text, "\nthe history of {key}:\n{}", timeline.render());
        }
        Some(text)
    }
}
