//! Turns a seed into a script.
//!
//! Each seed turns on only some kinds of fault, so that a run can be all about one of them, and rare
//! mixes occur. A run has up to three eras. Each ends with a quorum healed, then with everything
//! healed. At most one disk is destroyed in an era, so a majority's acknowledgement stays binding.

use std::fmt::Write;

use crate::deed::Trade;
use crate::dice::Dice;

/// The milliseconds of an era in which faults begin.
const ERA: usize = 6000;

type Trouble = fn(&mut Plot, usize);

/// Each kind of fault, with the share of seeds that have it.
const TROUBLES: &[(u32, Trouble)] = &[
    (60, Plot::crash),
    (30, Plot::crash_in_mid_call),
    (15, Plot::power_cut),
    (30, Plot::pause),
    (60, Plot::partition),
    (35, Plot::cut),
    (25, Plot::reset),
    (45, Plot::weather),
    (35, Plot::bad_disk),
    (30, Plot::clock),
    (40, Plot::join),
    (30, Plot::leave),
    (12, Plot::abort),
    (25, Plot::duel),
    (35, Plot::destroy),
    (15, Plot::outrun_own_disk),
    (15, Plot::strand_with_stand_in),
    (15, Plot::damage_fresh_copy),
    (10, Plot::drop_namespace),
];

/// The text of the seed's script. It has `nodes` nodes at first, if that is given.
pub fn draw(seed: u64, nodes: Option<usize>) -> String {
    let dice = Dice::new(seed, "script");
    let nodes = nodes.unwrap_or(dice.one_of([1, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 5, 5, 6, 7]));
    let n = dice.one_of([1, 2, 3, 3, 3, 3, 3, 3, 3, 3, 4, 5]);
    let zones = dice.one_of([0, 0, 0, 2, 3]);
    let mut text = format!(
        "cluster nodes={nodes} n={n} partitions={} zones={zones} hints={} chunk={} busy={}{}{}{} seed={seed}\n{}\n",
        dice.one_of([8, 16, 32]).max(nodes.next_power_of_two() * 2),
        dice.one_of([2, 1000, 1000]),
        dice.one_of([1, 3, 512]),
        dice.one_of([0, 4]),
        dice.one_of(["", "", " rate=30000"]),
        dice.one_of(["", " rivals"]),
        if nodes > 1 && dice.chance(25) {
            " bootstrap"
        } else {
            ""
        },
        clients(&dice),
    );
    let mut troubles: Vec<_> = TROUBLES
        .iter()
        .filter(|(share, _)| dice.chance(*share))
        .map(|&(_, trouble)| trouble)
        .collect();
    troubles.extend(dice.pick(TROUBLES).map(|(_, trouble)| trouble));
    let members = (1..=nodes).map(|number| format!("n{number}")).collect();
    let mut plot = Plot {
        dice,
        n,
        zones,
        named: nodes,
        namespaces: 0,
        members,
        snapshot: None,
        era: Era::default(),
    };
    for _ in 0..plot.dice.one_of([1, 2, 2, 3]) {
        plot.era(&troubles, &mut text);
    }
    if plot.dice.chance(4) {
        text += &plot.fence_after_move();
    }
    text
}

fn clients(dice: &Dice) -> String {
    let (r, w) = match dice.between(0..=19) {
        0 => ("one", "all"),
        1 => ("all", "one"),
        _ => ("quorum", "quorum"),
    };
    let trades = dice
        .shuffled(Trade::ALL.into())
        .into_iter()
        .take(dice.one_of([1, 1, 2]));
    let trades = trades
        .map(|trade| trade.to_string())
        .collect::<Vec<_>>()
        .join(",");
    let cache = if trades.contains("caches") {
        "namespace cache storage=memory max_bytes=4096\n"
    } else {
        ""
    };
    format!(
        "{cache}clients {} with={trades} fields={}% groups={}% keys={} think={}ms r={r} w={w} timeout={}ms reads={}% deletes={}% blind={}% sloppy={}% mixed={}%",
        dice.between(3..=5),
        dice.one_of([0, 0, 30]),
        dice.one_of([0, 5, 15]),
        dice.one_of([1, 3, 6, 12]),
        dice.one_of([60, 100, 150]),
        dice.one_of([200, 500, 1000]),
        dice.one_of([20, 40, 60]),
        dice.one_of([0, 5, 15, 40]),
        dice.one_of([0, 0, 10, 50, 100]),
        dice.one_of([0, 0, 0, 20, 60]),
        dice.one_of([0, 0, 20, 50]),
    )
}

struct Plot {
    dice: Dice,
    n: usize,
    zones: usize,
    /// How many nodes have been given a name.
    named: usize,
    /// How many namespaces. The checkers would take two of one name for the same.
    namespaces: usize,
    /// The nodes that are in the ring, whatever became of the changes so far.
    members: Vec<String>,
    /// A node whose disk was copied in an earlier era.
    snapshot: Option<String>,
    era: Era,
}

#[derive(Default)]
struct Era {
    /// Lines, each with its time.
    lines: Vec<(usize, String)>,
    joiners: Vec<String>,
    ring_changes: bool,
    aborts: bool,
    destroys: bool,
    /// A disk goes back in time. Paxos assumes that no voter's does, so the ring stays as it is.
    ring_frozen: bool,
}

impl Plot {
    fn era(&mut self, troubles: &[Trouble], text: &mut String) {
        if let Some(node) = self
            .snapshot
            .take()
            .filter(|node| self.members.contains(node) && self.bears_a_loss())
        {
            (self.era.destroys, self.era.ring_frozen) = (true, true);
            if self.dice.chance(60) {
                *text += "rounds 2\n";
            }
            self.at(self.dice.between(0..=2000), format!("rollback {node}"));
        }
        // In order of time, so that no fault is aimed at a node before it has a name.
        let mut times: Vec<_> = (0..self.dice.between(2..=6))
            .map(|_| self.dice.between(300..=ERA))
            .collect();
        times.sort_unstable();
        for time in times {
            self.dice
                .pick(troubles)
                .into_iter()
                .for_each(|trouble| trouble(self, time));
        }
        if self.dice.chance(25) && !self.era.destroys {
            let node = self.member();
            self.at(self.dice.between(0..=ERA), format!("snapshot {node}"));
            self.snapshot = Some(node);
        }
        let spared = self.victim();
        let mut era = std::mem::take(&mut self.era);
        era.lines.sort_by_key(|&(time, _)| time);
        let mut now = 0;
        for (time, line) in era
            .lines
            .into_iter()
            .filter(|&(time, _)| time <= ERA)
            .chain([(ERA + 500, format!("recover except {spared}"))])
        {
            if time > now {
                let _ = writeln!(text, "wait {}ms", time - now);
            }
            let _ = writeln!(text, "{line}");
            now = time;
        }
        *text += "probe\nrecover\nconverge\n";
        if !era.aborts {
            self.members.extend(era.joiners);
        }
    }

    fn crash(&mut self, time: usize) {
        let node = self.victim();
        match self.dice.one_of([
            "crash", "crash", "crash", "stop", "restart", "restart", "move",
        ]) {
            verb @ ("crash" | "stop") => {
                self.during(time, format!("{verb} {node}"), format!("start {node}"))
            }
            verb => self.at(time, format!("{verb} {node}")),
        }
    }

    fn crash_in_mid_call(&mut self, time: usize) {
        let call = self
            .dice
            .one_of(["store", "store", "write", "fetch", "groups", "vote"]);
        let (verb, end) = (
            self.dice.one_of(["restart", "restart", "reset"]),
            self.dice.one_of(["sender", "receiver"]),
        );
        self.at(time, format!("await {call}\n{verb} {end}"));
    }

    fn power_cut(&mut self, time: usize) {
        self.at(time, "await store\nrestart all".into());
    }

    fn pause(&mut self, time: usize) {
        let node = self.victim();
        self.during(time, format!("pause {node}"), format!("resume {node}"));
    }

    fn partition(&mut self, time: usize) {
        let mut side = self.dice.shuffled(self.members.clone());
        side.truncate(self.dice.between(1..=side.len().div_ceil(2)));
        self.during(
            time,
            format!(
                "{} {}",
                self.dice.one_of(["partition", "partition", "isolate"]),
                side.join(" ")
            ),
            "heal".into(),
        );
    }

    fn cut(&mut self, time: usize) {
        let (a, b) = (
            self.victim(),
            if self.dice.chance(30) {
                "all".into()
            } else {
                self.victim()
            },
        );
        let flapping = self
            .dice
            .one_of(["", "", " flapping=80ms", " flapping=700ms"]);
        let (there, back) = (
            format!("cut {a} -> {b}{flapping}"),
            format!("cut {b} -> {a}{flapping}"),
        );
        let both = format!("{there}\n{back}");
        self.during(
            time,
            self.dice.one_of([&there, &back, &both]).clone(),
            "heal".into(),
        );
    }

    fn reset(&mut self, time: usize) {
        self.at(time, format!("reset {}", self.victim()));
    }

    fn weather(&mut self, time: usize) {
        let share = || self.dice.one_of([0, 2, 10, 25]);
        let delay = self.dice.one_of([20, 200, 3000]);
        let line = format!(
            "network loss={}% duplicate={}% late={}% delay={delay}ms",
            share(),
            share(),
            share()
        );
        self.during(time, line, "network".into());
    }

    fn bad_disk(&mut self, time: usize) {
        let (node, state) = (self.victim(), self.dice.one_of(["slow", "failing", "full"]));
        self.during(
            time,
            format!("disk {node} {state}"),
            format!("disk {node} sound"),
        );
    }

    fn clock(&mut self, time: usize) {
        let (sign, by) = (
            self.dice.one_of(['+', '-']),
            self.dice.one_of(["50ms", "3s", "1h", "24h"]),
        );
        self.at(time, format!("clock {} {sign}{by}", self.victim()));
    }

    fn join(&mut self, time: usize) {
        if !self.era.ring_frozen {
            let line = self.joining();
            self.at(time, line);
        }
    }

    fn leave(&mut self, time: usize) {
        if let Some(node) = self.leaver() {
            self.at(time, format!("leave {node} &"));
        }
    }

    fn abort(&mut self, time: usize) {
        if !self.era.ring_frozen && !self.era.destroys {
            self.era.aborts = true;
            if self.dice.chance(50) {
                self.join(time)
            } else {
                self.leave(time)
            }
            self.at(ERA.min(time + self.dice.between(5..=200)), "abort &".into());
        }
    }

    /// One proposer gets its change accepted and is cut off. The others restart, and propose another.
    fn duel(&mut self, time: usize) {
        if self.era.ring_frozen {
            return;
        }
        let acceptors = self.dice.one_of(["receiver", "all"]);
        let (first, second) = (self.joining(), self.joining());
        let lines = format!(
            "{first}\nawait accept\nisolate sender\nwait 10ms\nrestart {acceptors}\n{second}"
        );
        self.during(time, lines, "heal".into());
    }

    /// A write is acknowledged by the other homes, and its minter crashes before its own disk has it.
    fn outrun_own_disk(&mut self, time: usize) {
        let (node, key) = (self.member(), format!("outrun{time}"));
        let lines = [
            format!("get {key} via {node} as late -> any"),
            format!(
                "disk {node} slow\nput {key} first via {node} -> any\nrestart {node}\ndisk {node} sound"
            ),
            format!("wait 1ms\nput {key} second via {node} as late &"),
        ];
        self.at(time, lines.join("\n"));
    }

    /// Sloppy writes reach one home and a stand-in, and the home loses its disk before it meets another.
    fn strand_with_stand_in(&mut self, time: usize) {
        let members = self.dice.shuffled(self.members.clone());
        let [home, stand_in, _, _, ..] = &members[..] else {
            return;
        };
        if self.spend_a_disk() {
            self.era.ring_changes = true;
            let puts = format!("repeat 8\nput stranded{time}-$i v via {home} sloppy &\nend");
            self.at(
                time,
                format!("partition {home} {stand_in}\n{puts}\nwait 2s\nwipe {home}\nheal"),
            );
        }
    }

    /// One home misses a write and another's copy is damaged, while the third is out of reach.
    fn damage_fresh_copy(&mut self, time: usize) {
        let members = self.dice.shuffled(self.members.clone());
        let [absent, damaged, sound, ..] = &members[..] else {
            return;
        };
        if self.spend_a_disk() {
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

    /// A lock is taken while the clocks are ahead and then reaped, and other nodes take over its key.
    fn fence_after_move(&mut self) -> String {
        // An idle connection to a node that was restarted fails its next request, however late that comes.
        let each = |step: &str| format!("repeat 6\n{step} -> any\nend\n");
        let joins: String = (0..self.members.len() + 2)
            .map(|_| self.joining() + "\n")
            .collect();
        let (take, release) = (each("create fence$i 1"), each("erase fence$i"));
        format!(
            "clients 0\nclock all +1h\n{take}{release}clock all +0s\nrounds 5\n{joins}settle\n{take}"
        )
    }

    /// Tells whether a disk may be destroyed in this era, and if so leaves none for later.
    fn spend_a_disk(&mut self) -> bool {
        !self.era.aborts && self.bears_a_loss() && !std::mem::replace(&mut self.era.destroys, true)
    }

    fn destroy(&mut self, time: usize) {
        if !self.spend_a_disk() {
            return;
        }
        let node = self.member();
        match self.dice.between(0..=5) {
            0 | 1 => {
                self.era.ring_changes = true;
                self.at(time, format!("wipe {node}"));
            }
            2 => {
                self.members.retain(|member| *member != node);
                let line = self.joining();
                self.at(time, format!("{line} replace={node}"));
            }
            3 if self.members.len() > 3 => {
                self.members.retain(|member| *member != node);
                self.era.ring_changes = true;
                self.at(time, format!("remove {node} &"));
            }
            4 if !self.era.ring_changes => {
                self.era.ring_frozen = true;
                self.at(self.dice.between(0..=time - 1), format!("snapshot {node}"));
                self.at(time, format!("rollback {node}"));
            }
            // Damage that no request meets is found when the node next starts.
            _ => {
                self.at(time, format!("corrupt {node}\ncorrupt {node}"));
                self.at(
                    ERA.min(time + self.dice.between(0..=2000)),
                    format!("restart {node}"),
                );
            }
        }
    }

    fn joining(&mut self) -> String {
        self.named += 1;
        self.era.ring_changes = true;
        self.era.joiners.push(format!("n{}", self.named));
        let zone = if self.zones > 0 {
            format!(" zone=z{}", self.dice.between(1..=self.zones))
        } else {
            String::new()
        };
        format!(
            "join n{}{zone}{}",
            self.named,
            self.dice.one_of(["", "", "", " weight=2"])
        )
    }

    fn leaver(&mut self) -> Option<String> {
        let fewest = if self.era.destroys {
            3
        } else {
            self.dice.one_of([1, 3, 3])
        };
        (!self.era.ring_frozen && self.members.len() > fewest).then(|| {
            self.era.ring_changes = true;
            self.members
                .remove(self.dice.between(0..=self.members.len() - 1))
        })
    }

    /// Whether every key keeps a majority of its homes when one is lost.
    fn bears_a_loss(&self) -> bool {
        self.n.min(self.members.len()) >= 3
    }

    fn member(&self) -> String {
        self.dice
            .pick(&self.members)
            .expect("the last member never leaves")
    }

    /// Any node that was ever named: one that is gone comes to no harm.
    fn victim(&self) -> String {
        format!("n{}", self.dice.between(1..=self.named))
    }

    fn at(&mut self, time: usize, lines: String) {
        self.era.lines.push((time, lines));
    }

    /// A fault that would outlast the era is ended by its `recover`.
    fn during(&mut self, time: usize, start: String, end: String) {
        self.at(time, start);
        let longest = self.dice.one_of([200, 1500, 1500, 5000]);
        self.at(time + self.dice.between(1..=longest), end);
    }
}
