//! The kinds of fault that a seed can draw, each as the lines of a script.

use super::generator::{ERA_MILLIS, FaultKind, Generator};

/// Each kind of fault, with the percentage of seeds that have it.
pub const FAULT_KINDS: &[(u32, FaultKind)] = &[
    (60, Generator::crash),
    (30, Generator::crash_in_mid_call),
    (15, Generator::power_cut),
    (30, Generator::pause),
    (60, Generator::partition),
    (35, Generator::cut),
    (25, Generator::reset),
    (45, Generator::lossy_network),
    (35, Generator::bad_disk),
    (30, Generator::clock),
    (40, Generator::join),
    (30, Generator::leave),
    (12, Generator::abort),
    (25, Generator::rival_proposers),
    (35, Generator::destroy),
    (15, Generator::crash_before_own_sync),
    (15, Generator::strand_with_fallback),
    (15, Generator::damage_fresh_copy),
    (10, Generator::drop_namespace),
];

/// Those that write no key, and roll no disk back.
pub const FAULTS_BESIDE_BACKUPS: &[FaultKind] = &[
    Generator::crash,
    Generator::crash_in_mid_call,
    Generator::power_cut,
    Generator::pause,
    Generator::partition,
    Generator::cut,
    Generator::reset,
    Generator::lossy_network,
    Generator::bad_disk,
    Generator::join,
    Generator::leave,
    Generator::wipe,
];

impl Generator {
    fn crash(&mut self, time: usize) {
        let node = self.victim();
        match self.rng.one_of([
            "crash", "crash", "crash", "stop", "restart", "restart", "move",
        ]) {
            verb @ ("crash" | "stop") => {
                self.during(time, format!("{verb} {node}"), format!("start {node}"))
            }
            verb => self.at(time, format!("{verb} {node}")),
        }
    }

    /// Restarts or disconnects one end of a call, after it is handled and before its reply arrives.
    fn crash_in_mid_call(&mut self, time: usize) {
        let call = self.rng.one_of([
            "store", "store", "offer", "write", "fetch", "groups", "vote", "commit",
        ]);
        let verb = self.rng.one_of(["restart", "restart", "reset"]);
        let end = self.rng.one_of(["sender", "receiver"]);
        self.at(time, format!("await {call}\n{verb} {end}"));
    }

    /// Restarts all nodes at once, just as a write has reached a replica.
    fn power_cut(&mut self, time: usize) {
        self.at(time, "await store\nrestart all".into());
    }

    fn pause(&mut self, time: usize) {
        let node = self.victim();
        self.during(time, format!("pause {node}"), format!("resume {node}"));
    }

    fn partition(&mut self, time: usize) {
        let mut side = self.rng.shuffled(self.members.clone());
        side.truncate(self.rng.between(1..=side.len().div_ceil(2)));
        let verb = self.rng.one_of(["partition", "partition", "isolate"]);
        self.during(time, format!("{verb} {}", side.join(" ")), "heal".into());
    }

    /// Cuts a link in one direction or in both.
    fn cut(&mut self, time: usize) {
        let a = self.victim();
        let b = if self.rng.chance(30) {
            "all".into()
        } else {
            self.victim()
        };
        let flapping = self
            .rng
            .one_of(["", "", " flapping=80ms", " flapping=700ms"]);

        let there = format!("cut {a} -> {b}{flapping}");
        let back = format!("cut {b} -> {a}{flapping}");
        let both = format!("{there}\n{back}");
        let lines = self.rng.one_of([&there, &back, &both]).clone();
        self.during(time, lines, "heal".into());
    }

    fn reset(&mut self, time: usize) {
        self.at(time, format!("reset {}", self.victim()));
    }

    fn lossy_network(&mut self, time: usize) {
        let share = || self.rng.one_of([0, 2, 10, 25]);
        let delay = self.rng.one_of([20, 200, 3000]);
        let line = format!(
            "network loss={}% duplicate={}% late={}% delay={delay}ms",
            share(),
            share(),
            share()
        );
        self.during(time, line, "network".into());
    }

    fn bad_disk(&mut self, time: usize) {
        let node = self.victim();
        let state = self.rng.one_of(["slow", "failing", "full"]);
        self.during(
            time,
            format!("disk {node} {state}"),
            format!("disk {node} sound"),
        );
    }

    fn clock(&mut self, time: usize) {
        let sign = self.rng.one_of(['+', '-']);
        let by = self.rng.one_of(["50ms", "3s", "1h", "24h"]);
        self.at(time, format!("clock {} {sign}{by}", self.victim()));
    }

    fn join(&mut self, time: usize) {
        if !self.era.ring_frozen {
            let line = self.join_line();
            self.at(time, line);
        }
    }

    fn leave(&mut self, time: usize) {
        if let Some(node) = self.take_leaver() {
            self.at(time, format!("leave {node} &"));
        }
    }

    /// Begins a ring change, and aborts it soon after.
    fn abort(&mut self, time: usize) {
        if !self.era.ring_frozen && !self.era.destroys {
            self.era.aborts = true;
            if self.rng.chance(50) {
                self.join(time)
            } else {
                self.leave(time)
            }
            self.at(
                ERA_MILLIS.min(time + self.rng.between(5..=200)),
                "abort &".into(),
            );
        }
    }

    /// One proposer gets its ring change accepted and is cut off. The acceptors restart, and
    /// another change is proposed. They must remember what they accepted.
    fn rival_proposers(&mut self, time: usize) {
        if self.era.ring_frozen {
            return;
        }
        let acceptors = self.rng.one_of(["receiver", "all"]);
        let first = self.join_line();
        let second = self.join_line();
        let lines = format!(
            "{first}\nawait accept\nisolate sender\nwait 10ms\nrestart {acceptors}\n{second}"
        );
        self.during(time, lines, "heal".into());
    }

    /// A write is acknowledged by the other replicas, and its minter crashes before its own disk
    /// has it. The minter's next write must not reuse the dot.
    fn crash_before_own_sync(&mut self, time: usize) {
        let node = self.member();
        let key = format!("outrun{time}");
        let lines = [
            format!("get {key} via {node} as late -> any"),
            format!(
                "disk {node} slow\nput {key} first via {node} -> any\nrestart {node}\ndisk {node} sound"
            ),
            format!("wait 1ms\nput {key} second via {node} as late &"),
        ];
        self.at(time, lines.join("\n"));
    }

    /// Sloppy writes reach one replica and a fallback, and the replica loses its disk before it
    /// meets another. The fallback then has the only copy.
    fn strand_with_fallback(&mut self, time: usize) {
        let members = self.rng.shuffled(self.members.clone());
        let [replica, fallback, _, _, ..] = &members[..] else {
            return;
        };
        if self.claim_disk_loss() {
            self.era.ring_changes = true;
            let puts = format!("repeat 8\nput stranded{time}-$i v via {replica} sloppy &\nend");
            self.at(
                time,
                format!("partition {replica} {fallback}\n{puts}\nwait 2s\nwipe {replica}\nheal"),
            );
        }
    }

    /// One replica misses a write and another's copy is damaged, while the third is out of reach.
    fn damage_fresh_copy(&mut self, time: usize) {
        let members = self.rng.shuffled(self.members.clone());
        let [absent, damaged, sound, ..] = &members[..] else {
            return;
        };
        if self.claim_disk_loss() {
            let each = |step: String| format!("repeat 4\n{step}\nend");
            let lines = [
                format!("crash {absent}"),
                each(format!("put fresh{time}-$i v via {damaged} -> any")),
                each(format!("corrupt {damaged} key=fresh{time}-$i")),
                format!("isolate {sound}\nstart {absent}\nwait 20ms"),
                each(format!("get fresh{time}-$i via {absent} &")),
            ];
            self.during(time, lines.join("\n"), "heal".into());
        }
    }

    fn drop_namespace(&mut self, time: usize) {
        if !self.era.ring_frozen {
            self.era.ring_changes = true;
            self.namespaces += 1;
            let name = format!("brief{}", self.namespaces);
            let filling = format!("repeat 3\nincrement {name}/c$i 1 -> any\nend");
            self.at(
                time,
                format!("namespace {name} -> any\n{filling}\ndrop {name} -> any"),
            );
        }
    }

    /// Locks are taken while the clocks are ahead, and are then released and reaped. Other nodes
    /// take over their keys, and the locks are taken again. Their revisions must still rise.
    pub fn retake_locks_after_move(&mut self) -> String {
        // Any outcome is allowed: an idle connection to a node that was restarted fails its next
        // request, however late that comes.
        let each = |step: &str| format!("repeat 6\n{step} -> any\nend\n");
        let joins: String = (0..self.members.len() + 2)
            .map(|_| self.join_line() + "\n")
            .collect();
        let take = each("create fence$i 1");
        let release = each("erase fence$i");
        format!(
            "clients 0\nclock all +1h\n{take}{release}clock all +0s\nrounds 5\n{joins}settle\n{take}"
        )
    }

    fn wipe(&mut self, time: usize) {
        if self.claim_disk_loss() {
            self.era.ring_changes = true;
            self.at(time, format!("wipe {}", self.member()));
        }
    }

    /// Loses one node's copies: by a wipe, a replacement, a removal, a rollback or damage.
    fn destroy(&mut self, time: usize) {
        if !self.claim_disk_loss() {
            return;
        }
        let node = self.member();
        match self.rng.between(0..=5) {
            0 | 1 => {
                self.era.ring_changes = true;
                self.at(time, format!("wipe {node}"));
            }
            2 => {
                self.members.retain(|member| *member != node);
                let line = self.join_line_for(Some(&node));
                self.at(time, line);
            }
            3 if self.members.len() > 3 => {
                self.members.retain(|member| *member != node);
                self.era.ring_changes = true;
                self.at(time, format!("remove {node} &"));
            }
            4 if !self.era.ring_changes => {
                self.era.ring_frozen = true;
                self.at(self.rng.between(0..=time - 1), format!("snapshot {node}"));
                self.at(time, format!("rollback {node}"));
            }
            // Damage that no request meets is found when the node next starts.
            _ => {
                self.at(time, format!("corrupt {node}\ncorrupt {node}"));
                self.at(
                    ERA_MILLIS.min(time + self.rng.between(0..=2000)),
                    format!("restart {node}"),
                );
            }
        }
    }
}
