use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;
use crate::protocol::WallTime;

const REPLICAS: usize = 3;
const CLIENTS: usize = 3;

#[derive(Clone, Debug)]
enum Step {
    Read {
        client: usize,
        replica: usize,
    },
    Write {
        client: usize,
        replica: usize,
        delete: bool,
    },
    Sync {
        from: usize,
        to: usize,
    },
    Restart {
        replica: usize,
    },
    Touch {
        replica: usize,
        serial: u64,
    },
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let step = prop_oneof![
        2 => (0..CLIENTS, 0..REPLICAS).prop_map(|(client, replica)| Step::Read { client, replica }),
        4 => (0..CLIENTS, 0..REPLICAS, prop::bool::weighted(0.2))
            .prop_map(|(client, replica, delete)| Step::Write { client, replica, delete }),
        3 => (0..REPLICAS, 0..REPLICAS).prop_map(|(from, to)| Step::Sync { from, to }),
        1 => (0..REPLICAS).prop_map(|replica| Step::Restart { replica }),
        1 => (0..REPLICAS, 1..4u64).prop_map(|(replica, serial)| Step::Touch { replica, serial }),
    ];
    prop::collection::vec(step, 0..40)
}

/// The slow model: every write that was ever heard of, and every one that some write had seen.
#[derive(Clone, Default)]
struct History {
    heard: BTreeSet<u64>,
    replaced: BTreeSet<u64>,
}

impl History {
    fn live(&self) -> BTreeSet<u64> {
        &self.heard - &self.replaced
    }
}

fn live(record: &Record) -> BTreeSet<u64> {
    record
        .versions()
        .iter()
        .map(|version| version.dot.counter)
        .collect()
}

fn merged(a: &Record, b: &Record) -> Record {
    let mut both = a.clone();
    both.merge(b);
    both
}

fn write(
    record: &mut Record,
    causal_context: &CausalContext,
    actor: u64,
    counter: u64,
    gc_epoch: u64,
) -> CausalContext {
    let dot = Dot {
        actor: Actor(actor),
        counter,
    };
    record.discard(causal_context, GcEpoch(gc_epoch));
    record.add(
        Version {
            dot,
            payload: Payload::default(),
            expiry: Expiry::default(),
        },
        GcEpoch(gc_epoch),
    );
    causal_context.after_write(record, Some(dot))
}

/// Plays the steps on records and on the model side by side, and returns every state passed through.
fn play(steps: &[Step]) -> Vec<(Record, History)> {
    let mut replicas = vec![(Record::default(), History::default()); REPLICAS];
    let mut actors: Vec<u64> = (100..).take(REPLICAS).collect();
    let mut clients = vec![(CausalContext::default(), BTreeSet::new()); CLIENTS];
    let mut states = replicas.clone();
    for (time, step) in (1..).zip(steps) {
        match *step {
            Step::Read { client, replica } => {
                let (record, history) = &replicas[replica];
                clients[client] = (CausalContext::all_of(record), history.heard.clone());
            }
            Step::Write {
                client,
                replica,
                delete,
            } => {
                let ((record, history), (causal_context, knows)) =
                    (&mut replicas[replica], &mut clients[client]);
                history.heard.extend(&*knows);
                history.replaced.extend(&*knows);
                if delete {
                    record.discard(causal_context, GcEpoch(0));
                    *causal_context = causal_context.after_write(record, None);
                } else {
                    *causal_context = write(record, causal_context, actors[replica], time, 0);
                    history.heard.insert(time);
                    knows.insert(time);
                }
                // The receipt must cover the writer's own write. With no sibling, it may cover any that is dead here.
                assert!(
                    delete
                        || causal_context.0.covers(Dot {
                            actor: Actor(actors[replica]),
                            counter: time
                        })
                );
                let dots = states
                    .iter()
                    .flat_map(|(record, _)| record.versions())
                    .map(|version| version.dot);
                let earlier: BTreeSet<u64> = dots
                    .filter(|&dot| causal_context.0.covers(dot))
                    .map(|dot| dot.counter)
                    .collect();
                assert!(
                    earlier.is_subset(&history.replaced),
                    "a receipt covers an unseen sibling"
                );
                let has_sibling = live(record).iter().any(|&write| write != time);
                assert!(
                    !has_sibling || earlier.is_subset(knows),
                    "a receipt covers what a sibling may have replaced"
                );
                knows.retain(|&write| write == time);
                knows.extend(earlier);
                states.push(replicas[replica].clone());
            }
            Step::Sync { from, to } => {
                let (theirs, known) = replicas[from].clone();
                replicas[to].0.merge(&theirs);
                replicas[to].1.heard.extend(known.heard);
                replicas[to].1.replaced.extend(known.replaced);
                states.push(replicas[to].clone());
            }
            Step::Restart { replica } => actors[replica] = 1000 + time,
            Step::Touch { replica, serial } => {
                let record = &mut replicas[replica].0;
                let dots: Vec<_> = record
                    .versions()
                    .iter()
                    .map(|version| version.dot)
                    .collect();
                record.update_expiry(
                    &dots,
                    Expiry {
                        serial,
                        until: Some(WallTime(time)),
                    },
                );
                states.push(replicas[replica].clone());
            }
        }
    }
    states
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn records_agree_with_whole_causal_histories(steps in steps()) {
        for (record, history) in play(&steps) {
            prop_assert_eq!(live(&record), history.live());
        }
    }

    #[test]
    fn merge_is_commutative_associative_and_idempotent(steps in steps(), picks: [prop::sample::Index; 3]) {
        let states = play(&steps);
        let [a, b, c] = picks.map(|pick| &pick.get(&states).0);
        prop_assert_eq!(merged(a, b), merged(b, a));
        prop_assert_eq!(merged(&merged(a, b), c), merged(a, &merged(b, c)));
        prop_assert_eq!(&merged(a, a), a);
        let address = Address::head(b"k");
        prop_assert_eq!(a.digest(&address) == b.digest(&address), a == b);
    }

    #[test]
    fn a_context_of_some_versions_kills_just_those(steps in steps(), pick: prop::sample::Index, mask: u64) {
        let mut record = pick.get(&play(&steps)).0.clone();
        let spared: BTreeSet<u64> = live(&record).into_iter().filter(|counter| mask >> counter & 1 == 0).collect();
        let causal_context = CausalContext::of_chosen_and_dead(&record, |version| !spared.contains(&version.dot.counter));
        prop_assert_eq!(CausalContext::decode(&causal_context.encode(7), 7), Some(causal_context.clone()));
        record.discard(&causal_context, GcEpoch(0));
        prop_assert_eq!(live(&record), spared);
    }

    #[test]
    fn a_context_round_trips_and_any_damage_is_noticed(steps in steps(), pick: prop::sample::Index, at: prop::sample::Index) {
        let causal_context = CausalContext::all_of(&pick.get(&play(&steps)).0);
        let text = causal_context.encode(7);
        prop_assert_eq!(CausalContext::decode(&text, 7), Some(causal_context));
        prop_assert_eq!(CausalContext::decode(&text, 8), None);
        let at = at.index(text.len());
        prop_assert_eq!(CausalContext::decode(&text[..at], 7), None);
        let other = if &text[at..=at] == "A" { "B" } else { "A" };
        prop_assert_eq!(CausalContext::decode(&format!("{}{other}{}", &text[..at], &text[at + 1..]), 7), None);
    }
}

#[test]
fn a_writer_that_never_reads_keeps_a_small_context_and_spares_the_sibling() {
    let mut record = Record::default();
    write(&mut record, &CausalContext::default(), 11, 1, 0);
    let mut causal_context = CausalContext::default();
    for counter in 2..1000 {
        causal_context = write(&mut record, &causal_context, 11, counter, 0);
    }
    assert_eq!(live(&record), BTreeSet::from([1, 999]));
    assert!(causal_context.encode(0).len() < 100);
}

#[test]
fn a_tombstone_goes_three_rounds_after_the_delete() {
    let mut record = Record::default();
    let causal_context = write(&mut record, &CausalContext::default(), 11, 1, 2);
    record.discard(&causal_context, GcEpoch(10));
    assert_eq!(record.garbage_since(), Some(GcEpoch(10)));
    record.trim(GcEpoch(12).horizon());
    assert!(record.is_tombstone());
    record.trim(GcEpoch(13).horizon());
    assert!(record.is_empty());
}

#[test]
fn contexts_do_not_bring_trimmed_actors_back() {
    let (mut record, mut causal_context) = (Record::default(), CausalContext::default());
    for restart in 1..200 {
        causal_context = write(&mut record, &causal_context, 10 + restart, restart, restart);
        record.trim(GcEpoch(restart).horizon());
    }
    assert_eq!(live(&record), BTreeSet::from([199]));
    assert!(record.clock_entries() <= 4, "{record:?}");
}

#[test]
fn a_context_that_spares_a_total_spares_the_one_before_it() {
    let total = |counter| bare(Role::Counter, 11, counter);
    let (mut behind, mut ahead) = (Record::default(), Record::default());
    behind.add(total(1), GcEpoch(0));
    ahead.add(total(2), GcEpoch(0));
    behind.discard(
        &CausalContext::of_chosen_and_dead(&ahead, |_| false),
        GcEpoch(0),
    );
    assert_eq!(live(&behind), BTreeSet::from([1]));
}

#[test]
fn clearing_a_version_away_spares_what_its_sibling_replaced() {
    let mut behind = Record::default();
    let causal_context = write(&mut behind, &CausalContext::default(), 11, 1, 0);
    write(&mut behind, &CausalContext::default(), 12, 2, 0);
    let mut ahead = behind.clone();
    write(&mut ahead, &causal_context, 13, 3, 0);
    behind.discard(
        &CausalContext::of_chosen_only(&ahead, |version| version.dot.counter == 2),
        GcEpoch(0),
    );
    assert_eq!(live(&behind), BTreeSet::from([1]));
    assert_eq!(live(&merged(&behind, &ahead)), BTreeSet::from([3]));
}

fn bare(role: Role, actor: u64, counter: u64) -> Version {
    let dot = Dot {
        actor: Actor(actor),
        counter,
    };
    Version {
        dot,
        payload: Payload::empty(role, 0),
        expiry: Expiry::default(),
    }
}

fn mint(
    record: &mut Record,
    edit: &Edit,
    actor: u64,
    counter: u64,
) -> Result<Option<Dot>, crate::Error> {
    edit.apply(record, GcEpoch(0), WallTime(0), |_| Dot {
        actor: Actor(actor),
        counter,
    })
}

#[test]
fn a_head_is_edited_only_by_a_replica_that_has_what_stays() {
    let mark = || Action::Marker {
        role: Role::Map,
        generation: 0,
        expiry: Expiry::default(),
    };
    for (role, action) in [
        (Role::Map, Action::Delete),
        (Role::Lifetime, mark()),
        (
            Role::Lifetime,
            Action::Add {
                by: 1,
                generation: 0,
            },
        ),
    ] {
        let mut behind = Record::default();
        behind.add(bare(role, 11, 1), GcEpoch(0));
        let mut ahead = behind.clone();
        ahead.take(|_| true, GcEpoch(0));
        ahead.add(bare(role, 12, 2), GcEpoch(0));
        let edit = Edit::of_head(Address::head(b"k"), &ahead, |_| false, action);
        assert_eq!(
            mint(&mut behind, &edit, 11, 3).unwrap_err().code,
            crate::Code::Unavailable
        );
        assert_eq!(live(&behind), BTreeSet::from([1]));
        mint(&mut ahead, &edit, 12, 3).unwrap();
        assert!(live(&merged(&behind, &ahead)).contains(&2));
    }
}

#[test]
fn a_new_mark_lasts_as_long_as_one_that_its_minter_lacks() {
    let (mut behind, mut ahead) = (Record::default(), Record::default());
    ahead.add(bare(Role::Map, 12, 1), GcEpoch(0));
    let brief = Action::Marker {
        role: Role::Map,
        generation: 0,
        expiry: Expiry::until(Some(WallTime(5))),
    };
    mint(
        &mut behind,
        &Edit::of_head(Address::head(b"k"), &ahead, |_| false, brief),
        11,
        2,
    )
    .unwrap();
    assert_eq!(
        (live(&behind), behind.first_expiry()),
        (BTreeSet::from([2]), None)
    );
}

#[test]
fn salvage_keeps_own_writes_and_kills_nothing_else() {
    let mut theirs = Record::default();
    write(&mut theirs, &CausalContext::default(), 11, 1, 0);
    let mut ours = theirs.clone();
    write(&mut ours, &CausalContext::default(), 12, 2, 0);
    ours.retain_own_writes(|actor| actor == Actor(12), GcEpoch(9));
    assert_eq!(live(&ours), BTreeSet::from([2]));
    assert_eq!(live(&merged(&ours, &theirs)), BTreeSet::from([1, 2]));
}
