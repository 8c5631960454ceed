//! Lays faults out in time, and keeps track of the nodes that they can be aimed at.

use std::fmt::Write;

use super::regions::Regions;
use crate::rng::Rng;

/// Faults begin within this many milliseconds of an era's start.
pub const ERA_MILLIS: usize = 6000;

/// Schedules one fault of some kind, at this many milliseconds into the era.
pub type FaultKind = fn(&mut Generator, usize);

/// What is known of the cluster at the point that the script has reached.
pub struct Generator {
    pub rng: Rng,
    pub regions: Regions,
    zones: usize,
    /// How many nodes have been given a name.
    named: usize,
    /// How many namespaces have been made. Each gets a new name, as the checkers go by names.
    pub namespaces: usize,
    /// The nodes that are in the ring, whatever became of the changes so far.
    pub members: Vec<String>,
    /// A node whose disk was copied in an earlier era.
    pub snapshot: Option<String>,
    /// The fewest members that the cluster may have had so far.
    pub fewest_members: usize,
    pub era: EraPlan,
    /// The choices about tokens, if the seed has any.
    pub token_rng: Option<Rng>,
    /// Whether every node proposes its own conditional writes.
    pub has_rivals: bool,
}

/// What has been scheduled for the current era.
#[derive(Default)]
pub struct EraPlan {
    /// Lines, each with its time.
    lines: Vec<(usize, String)>,
    /// Lines that follow all the others.
    last_lines: Vec<String>,
    joiners: Vec<String>,
    /// Whether the cluster config changes.
    pub ring_changes: bool,
    /// Whether a ring change is aborted, after which no joiner is known to be a member.
    pub aborts: bool,
    /// Whether a disk is destroyed.
    pub destroys: bool,
    /// Whether a disk is rolled back. Paxos assumes that no acceptor forgets, so the cluster config
    /// must then stay as it is.
    pub ring_frozen: bool,
}

impl Generator {
    pub fn new(rng: Rng, nodes: usize, regions: Regions, zones: usize) -> Self {
        Self {
            rng,
            regions,
            zones,
            named: nodes,
            namespaces: 0,
            members: (1..=nodes).map(|number| format!("n{number}")).collect(),
            snapshot: None,
            fewest_members: nodes,
            token_rng: None,
            has_rivals: false,
            era: EraPlan::default(),
        }
    }

    /// The text of one era, with faults of these kinds. `last_fault` schedules one more, once the
    /// others are known, and returns lines to follow the era.
    pub fn draw_era(
        &mut self,
        kinds: &[FaultKind],
        last_fault: impl FnOnce(&mut Self) -> String,
    ) -> String {
        let mut text = String::new();
        if let Some(node) = self.snapshot.take()
            && self.members.contains(&node)
            && self.tolerates_a_loss()
        {
            self.era.destroys = true;
            self.era.ring_frozen = true;
            // With GC epochs in between, the node must notice that its disk is an old one.
            if self.rng.chance(60) {
                text += "rounds 2\n";
            }
            self.at(self.rng.between(0..=2000), format!("rollback {node}"));
        }

        self.schedule_faults(kinds, ERA_MILLIS);

        self.schedule_tokens();

        if self.rng.chance(25) && !self.era.destroys {
            let node = self.member();
            self.at(self.rng.between(0..=ERA_MILLIS), format!("snapshot {node}"));
            self.snapshot = Some(node);
        }
        self.fewest_members = self.fewest_members.min(self.members.len());
        let afterwards = last_fault(self);
        text + &self.finish_era() + &afterwards
    }

    /// Schedules a few faults of these kinds, which begin by `latest`.
    pub fn schedule_faults(&mut self, kinds: &[FaultKind], latest: usize) {
        // In order of time, so that no fault is aimed at a node before it has a name.
        let count = self.rng.between(2..=6);
        let mut times: Vec<_> = (0..count).map(|_| self.rng.between(300..=latest)).collect();
        times.sort_unstable();
        for time in times {
            if let Some(schedule) = self.rng.pick(kinds) {
                schedule(self, time);
            }
        }
    }

    /// Writes out the lines that are scheduled up to `end`, and drops the others.
    pub fn cut_era(&mut self, end: usize) -> String {
        let mut era = std::mem::take(&mut self.era);
        era.lines.retain(|&(time, _)| time <= end);
        era.lines.sort_by_key(|&(time, _)| time);
        self.members.extend(era.joiners);
        with_waits(era.lines)
    }

    /// Writes the scheduled lines out, and then the recovery.
    fn finish_era(&mut self) -> String {
        let mut era = std::mem::take(&mut self.era);
        era.lines.retain(|&(time, _)| time <= ERA_MILLIS);
        era.lines.sort_by_key(|&(time, _)| time);
        let last_lines = era.last_lines.into_iter();
        era.lines.extend(last_lines.map(|line| (ERA_MILLIS, line)));
        let still_faulty = self.victim();
        era.lines
            .push((ERA_MILLIS + 500, format!("recover except {still_faulty}")));

        if !era.aborts {
            self.members.extend(era.joiners);
        }
        self.regions.end_era();
        with_waits(era.lines) + "probe\nrecover\nconverge\n"
    }

    /// Schedules lines at this many milliseconds into the era.
    pub fn at(&mut self, time: usize, lines: String) {
        self.era.lines.push((time, lines));
    }

    /// Schedules a line after all the faults of the era.
    pub fn at_end(&mut self, line: &str) {
        self.era.last_lines.push(line.to_owned());
    }

    /// Schedules a fault's start at `time`, and its end a random time later. A fault that would
    /// outlast the era is ended by the era's `recover`.
    pub fn during(&mut self, time: usize, start: String, end: String) {
        self.at(time, start);
        let longest = self.rng.one_of([200, 1500, 1500, 5000]);
        self.at(time + self.rng.between(1..=longest), end);
    }

    pub fn member(&self) -> String {
        self.rng
            .pick(&self.members)
            .expect("the last member never leaves")
    }

    /// Any node that was ever named. A fault that is aimed at one that is gone does nothing.
    pub fn victim(&self) -> String {
        format!("n{}", self.rng.between(1..=self.named))
    }

    /// Every name so far, with the newest last.
    pub fn names(&self) -> Vec<String> {
        (1..=self.named)
            .map(|number| format!("n{number}"))
            .collect()
    }

    /// Whether each key has all its N replicas.
    pub fn has_all_replicas(&self) -> bool {
        self.regions.has_all_replicas(&self.members)
    }

    /// Names a new node, and returns the line by which it joins.
    pub fn join_line(&mut self) -> String {
        self.join_line_for(None)
    }

    /// As [`Self::join_line`], perhaps in place of a node.
    pub fn join_line_for(&mut self, replaced: Option<&str>) -> String {
        self.named += 1;
        let name = format!("n{}", self.named);
        self.era.ring_changes = true;
        self.era.joiners.push(name.clone());

        let zone = if self.zones > 0 {
            format!(" zone=z{}", self.rng.between(1..=self.zones))
        } else {
            String::new()
        };
        let weight = self.rng.one_of(["", "", "", " weight=2"]);
        let region = self.regions.place(&name, replaced);
        let replace = replaced.map_or(String::new(), |old| format!(" replace={old}"));
        format!("join {name}{region}{zone}{weight}{replace}")
    }

    /// Takes a node out of the members, if the ring may change and can spare one.
    pub fn take_leaver(&mut self) -> Option<String> {
        let min_members = if self.era.destroys {
            3
        } else {
            self.rng.one_of([1, 3, 3])
        };
        if self.era.ring_frozen || self.members.len() <= min_members {
            return None;
        }
        let index = self.rng.between(0..=self.members.len() - 1);
        let leaver = self.members.remove(index);
        if self.era.destroys && self.regions.are_several() && !self.tolerates_a_loss() {
            self.members.insert(index, leaver);
            return None;
        }
        self.era.ring_changes = true;
        Some(leaver)
    }

    /// Claims the one disk that may be destroyed in this era. Returns false if none may be.
    pub fn claim_disk_loss(&mut self) -> bool {
        if self.era.aborts || self.era.destroys || !self.tolerates_a_loss() {
            return false;
        }
        self.era.destroys = true;
        true
    }

    /// Whether every key keeps a majority of its replicas when one is lost.
    pub fn tolerates_a_loss(&self) -> bool {
        self.regions.fewest_replicas(&self.members) >= 3
    }
}

/// The text of lines that are in order of time, with waits between them.
fn with_waits(lines: Vec<(usize, String)>) -> String {
    let mut text = String::new();
    let mut now = 0;
    for (time, line) in lines {
        if time > now {
            let _ = writeln!(text, "wait {}ms", time - now);
        }
        let _ = writeln!(text, "{line}");
        now = time;
    }
    text
}
