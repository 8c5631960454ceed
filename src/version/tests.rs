//! Records against a slow model that keeps whole causal histories, and the edge cases of contexts.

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

/// The slow model: every write that was ever heard of, and every one that some write replaced.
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

/// The counters of the live versions.
fn live(record: &Record) -> BTreeSet<u64> {
    record
        .versions()
        .iter()
        .map(|version| version.dot.counter)
        .collect()
}

fn dot(actor: u64, counter: u64) -> Dot {
    Dot {
        actor: Actor(actor),
        counter,
    }
}

fn merged(a: &Record, b: &Record) -> Record {
    let mut both = a.clone();
    both.merge(b);
    both
}

/// Returns the context that the writer gets back.
fn write(
    record: &mut Record,
    context: &CausalContext,
    actor: u64,
    counter: u64,
    gc_epoch: u64,
) -> CausalContext {
    let dot = dot(actor, counter);
    record.discard(context, GcEpoch(gc_epoch));
    record.add(
        Version {
            dot,
            payload: Payload::default(),
            expiry: Expiry::default(),
        },
        GcEpoch(gc_epoch),
    );
    context.after_write(record, Some(dot))
}

/// A record, and the model of what it should hold.
#[derive(Clone, Default)]
struct Replica {
    record: Record,
    history: History,
}

/// A causal context, and the model of the writes that it covers.
#[derive(Clone, Default)]
struct Client {
    context: CausalContext,
    knows: BTreeSet<u64>,
}

/// Plays the steps on records and on the model side by side, and returns every state passed
/// through. The number of a step is the counter of its write.
fn play(steps: &[Step]) -> Vec<Replica> {
    let mut replicas = vec![Replica::default(); REPLICAS];
    let mut actors: Vec<u64> = (100..).take(REPLICAS).collect();
    let mut clients = vec![Client::default(); CLIENTS];
    let mut states = replicas.clone();
    for (time, step) in (1..).zip(steps) {
        match *step {
            Step::Read { client, replica } => {
                clients[client] = Client {
                    context: CausalContext::all_of(&replicas[replica].record),
                    knows: replicas[replica].history.heard.clone(),
                };
            }
            Step::Write {
                client,
                replica,
                delete,
            } => {
                let Replica { record, history } = &mut replicas[replica];
                let client = &mut clients[client];
                history.heard.extend(&client.knows);
                history.replaced.extend(&client.knows);
                if delete {
                    record.discard(&client.context, GcEpoch(0));
                    client.context = client.context.after_write(record, None);
                } else {
                    client.context = write(record, &client.context, actors[replica], time, 0);
                    history.heard.insert(time);
                    client.knows.insert(time);
                }
                assert!(delete || client.context.covers(dot(actors[replica], time)));
                check_context_after_write(client, &replicas[replica], &states, time);
                states.push(replicas[replica].clone());
            }
            Step::Sync { from, to } => {
                let Replica { record, history } = replicas[from].clone();
                replicas[to].record.merge(&record);
                replicas[to].history.heard.extend(history.heard);
                replicas[to].history.replaced.extend(history.replaced);
                states.push(replicas[to].clone());
            }
            Step::Restart { replica } => actors[replica] = 1000 + time,
            Step::Touch { replica, serial } => {
                let record = &mut replicas[replica].record;
                let dots: Vec<Dot> = record.dots().collect();
                let until = Some(WallTime(time));
                record.update_expiry(
                    &dots,
                    Expiry {
                        serial,
                        until,
                        turns: 0,
                    },
                );
                states.push(replicas[replica].clone());
            }
        }
    }
    states
}

/// Checks which earlier writes a writer's new context covers, and updates the model to match. They
/// must all be dead, and beside a sibling they must be ones that the writer knew already.
fn check_context_after_write(
    client: &mut Client,
    replica: &Replica,
    states: &[Replica],
    time: u64,
) {
    let earlier: BTreeSet<u64> = states
        .iter()
        .flat_map(|state| state.record.dots())
        .filter(|&dot| client.context.covers(dot))
        .map(|dot| dot.counter)
        .collect();
    assert!(
        earlier.is_subset(&replica.history.replaced),
        "a writer's context covers an unread sibling"
    );
    let has_sibling = live(&replica.record).iter().any(|&write| write != time);
    assert!(
        !has_sibling || earlier.is_subset(&client.knows),
        "a writer's context covers what a sibling may have replaced"
    );
    client.knows.retain(|&write| write == time);
    client.knows.extend(earlier);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, failure_persistence: None, ..Default::default() })]

    #[test]
    fn records_agree_with_whole_causal_histories(steps in steps()) {
        for Replica { record, history } in play(&steps) {
            prop_assert_eq!(live(&record), history.live());
        }
    }

    #[test]
    fn merge_is_commutative_associative_and_idempotent(steps in steps(), picks: [prop::sample::Index; 3]) {
        let states = play(&steps);
        let [a, b, c] = picks.map(|pick| &pick.get(&states).record);
        prop_assert_eq!(merged(a, b), merged(b, a));
        prop_assert_eq!(merged(&merged(a, b), c), merged(a, &merged(b, c)));
        prop_assert_eq!(&merged(a, a), a);
        let address = Address::head(b"k");
        prop_assert_eq!(a.digest(&address) == b.digest(&address), a == b);
    }

    #[test]
    fn a_context_of_some_versions_kills_just_those(steps in steps(), pick: prop::sample::Index, mask: u64) {
        let mut record = pick.get(&play(&steps)).record.clone();
        let spared: BTreeSet<u64> = live(&record).into_iter().filter(|counter| mask >> counter & 1 == 0).collect();
        let context = CausalContext::of_chosen_and_dead(&record, |version| !spared.contains(&version.dot.counter));
        prop_assert_eq!(CausalContext::decode(&context.encode(7), 7), Some(context.clone()));
        record.discard(&context, GcEpoch(0));
        prop_assert_eq!(live(&record), spared);
    }

    #[test]
    fn a_context_round_trips_and_any_damage_is_noticed(steps in steps(), pick: prop::sample::Index, at: prop::sample::Index) {
        let context = CausalContext::all_of(&pick.get(&play(&steps)).record);
        let text = context.encode(7);
        prop_assert_eq!(CausalContext::decode(&text, 7), Some(context));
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
    let mut context = CausalContext::default();
    for counter in 2..1000 {
        context = write(&mut record, &context, 11, counter, 0);
    }
    assert_eq!(live(&record), BTreeSet::from([1, 999]));
    assert!(context.encode(0).len() < 100);
}

#[test]
fn a_tombstone_goes_three_gc_epochs_after_the_delete() {
    let mut record = Record::default();
    let context = write(&mut record, &CausalContext::default(), 11, 1, 2);
    record.discard(&context, GcEpoch(10));
    assert_eq!(record.garbage_since(), Some(GcEpoch(10)));
    record.trim(GcEpoch(12).horizon());
    assert!(record.is_tombstone());
    record.trim(GcEpoch(13).horizon());
    assert!(record.is_empty());
}

#[test]
fn contexts_do_not_bring_trimmed_actors_back() {
    let (mut record, mut context) = (Record::default(), CausalContext::default());
    for restart in 1..200 {
        context = write(&mut record, &context, 10 + restart, restart, restart);
        record.trim(GcEpoch(restart).horizon());
    }
    assert_eq!(live(&record), BTreeSet::from([199]));
    assert!(record.clock_entries() <= 4, "{record:?}");
}

#[test]
fn a_context_that_spares_a_total_spares_the_one_before_it() {
    let total = |counter| empty_version(Role::Counter, 11, counter);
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
    let context = write(&mut behind, &CausalContext::default(), 11, 1, 0);
    write(&mut behind, &CausalContext::default(), 12, 2, 0);
    let mut ahead = behind.clone();
    write(&mut ahead, &context, 13, 3, 0);
    behind.discard(
        &CausalContext::of_chosen_only(&ahead, |version| version.dot.counter == 2),
        GcEpoch(0),
    );
    assert_eq!(live(&behind), BTreeSet::from([1]));
    assert_eq!(live(&merged(&behind, &ahead)), BTreeSet::from([3]));
}

fn empty_version(role: Role, actor: u64, counter: u64) -> Version {
    let dot = dot(actor, counter);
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
    edit.apply(record, GcEpoch(0), WallTime(0), |_| dot(actor, counter))
}

/// A value above an offset of the same actor, and a copy that has only the offset before that one.
fn retyped_head_and_stale_copy() -> (Record, Record) {
    let mut stale = Record::default();
    stale.add(empty_version(Role::Offset, 10, 1), GcEpoch(4));
    let mut head = Record::default();
    head.add(empty_version(Role::Offset, 10, 2), GcEpoch(4));
    head.add(empty_version(Role::Value, 10, 5), GcEpoch(4));
    (head, stale)
}

fn context_of_values(head: &Record) -> CausalContext {
    CausalContext::of_all_but_spared(head, |it| it.role() == Role::Value)
}

#[test]
fn a_context_covers_the_dead_values_above_what_it_spares() {
    let (mut head, _) = retyped_head_and_stale_copy();
    let context = context_of_values(&head);
    assert!(context.covers(dot(10, 3)) && !context.covers(dot(10, 2)));

    head.discard(&context, GcEpoch(4));
    assert_eq!(Vec::from_iter(head.dots()), [dot(10, 2)]);
}

#[test]
fn a_minter_must_have_heard_of_what_is_spared_until_that_is_reaped_or_lost() {
    let (head, mut stale) = retyped_head_and_stale_copy();
    let context = context_of_values(&head);
    assert!(context.check_minter(&head, Forgotten::default).is_ok());
    let may_mint = |horizon| {
        let flush = None;
        context
            .check_minter(&stale, || Forgotten { horizon, flush })
            .is_ok()
    };
    assert!(!may_mint(Some(GcEpoch(6).horizon())));
    assert!(may_mint(Some(GcEpoch(7).horizon())));
    assert!(!may_mint(None), "a copy that is rebuilding");

    stale.discard(&context, GcEpoch(7));
    assert_eq!(Vec::from_iter(stale.dots()), [dot(10, 1)]);
}

#[test]
fn the_context_after_a_write_still_spares_other_types() {
    let (mut head, stale) = retyped_head_and_stale_copy();
    let context = context_of_values(&head);
    head.discard(&context, GcEpoch(4));
    head.add(empty_version(Role::Value, 11, 6), GcEpoch(4));

    let next = context.after_write(&head, Some(dot(11, 6)));
    assert!(next.covers(dot(11, 6)) && next.covers(dot(10, 5)) && !next.covers(dot(10, 2)));
    assert!(next.check_minter(&stale, Forgotten::default).is_err());
}

#[test]
fn a_context_that_spares_something_keeps_its_text() {
    let context = context_of_values(&retyped_head_and_stale_copy().0);
    let text = "AZKRlAoFkM___________5GTkgIKpk9mZnNldAQTRw9Xy1Y5WA";
    assert_eq!(context.encode(7), text);
    assert_eq!(CausalContext::decode(text, 7), Some(context));
}

#[test]
fn a_head_is_edited_only_by_a_replica_that_has_what_stays() {
    let marker = || Action::Marker {
        role: Role::Map,
        generation: 0,
        expiry: Expiry::default(),
    };
    for (role, action) in [
        (Role::Map, Action::Delete),
        (Role::Lifetime, marker()),
        (
            Role::Lifetime,
            Action::Add {
                by: 1,
                generation: 0,
            },
        ),
    ] {
        let mut behind = Record::default();
        behind.add(empty_version(role, 11, 1), GcEpoch(0));
        let mut ahead = behind.clone();
        ahead.take(|_| true, GcEpoch(0));
        ahead.add(empty_version(role, 12, 2), GcEpoch(0));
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
fn a_new_marker_lasts_as_long_as_one_that_its_minter_lacks() {
    let (mut behind, mut ahead) = (Record::default(), Record::default());
    ahead.add(empty_version(Role::Map, 12, 1), GcEpoch(0));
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
fn a_restored_record_keeps_own_writes_and_kills_nothing_else() {
    let mut theirs = Record::default();
    write(&mut theirs, &CausalContext::default(), 11, 1, 0);
    let mut ours = theirs.clone();
    write(&mut ours, &CausalContext::default(), 12, 2, 0);
    ours.retain_own_writes(|actor| actor == Actor(12), GcEpoch(9));
    assert_eq!(live(&ours), BTreeSet::from([2]));
    assert_eq!(live(&merged(&ours, &theirs)), BTreeSet::from([1, 2]));
}

#[test]
fn the_example_in_the_module_header_holds() {
    const A: u64 = 11;
    const B: u64 = 12;
    let mut at_a = Record::default();
    write(&mut at_a, &CausalContext::default(), A, 1, 0);
    let mut at_b = at_a.clone();

    let both_read = CausalContext::all_of(&at_a);
    write(&mut at_a, &both_read, A, 2, 0);
    write(&mut at_a, &both_read, A, 3, 0);
    assert_eq!(live(&at_a), BTreeSet::from([2, 3]));
    at_a.discard(&CausalContext::all_of(&at_a), GcEpoch(0));
    assert!(at_a.is_tombstone());

    write(&mut at_b, &CausalContext::default(), B, 4, 0);
    assert_eq!(live(&merged(&at_a, &at_b)), BTreeSet::from([4]));
}

#[test]
fn a_merge_keeps_the_highest_promise_and_the_latest_proposal() {
    let accepted = |ballot| {
        let proposal = Proposal {
            revision: ballot,
            records: Records::new(),
            lineage: None,
        };
        let mut record = Record::default();
        record.propose(ballot, Some(&proposal), GcEpoch(0));
        record
    };
    let mut promised = accepted(256);
    promised.promise(768, GcEpoch(0));

    let mut record = merged(&promised, &accepted(512));
    record.discard(&CausalContext::all_of(&record), GcEpoch(0));
    assert_eq!(record.ballot(), 768);
    assert_eq!(live(&record), BTreeSet::from([512]));
    assert!(record.proposal().unwrap().is_undecided_in(&record));
}

#[test]
fn counters_at_the_ends_of_their_range_do_not_wrap() {
    assert_eq!(ballot_above(255), Some(256));
    assert_eq!(ballot_above(256), Some(512));
    assert_eq!(ballot_above(u64::MAX - 512), Some(u64::MAX - 511));
    assert_eq!(ballot_above(u64::MAX - 511), None);
    assert_eq!(ballot_above(u64::MAX), None);

    let last_touch = Expiry {
        turns: 0,
        serial: u64::MAX,
        until: None,
    };
    assert_eq!(last_touch.touched(WallTime(1), None).serial, u64::MAX);

    let mut record = Record::default();
    record.versions.push(empty_version(Role::Value, 11, 0));
    let context = CausalContext::of_chosen_and_dead(&record, |_| false);
    assert_eq!(context, CausalContext::default());
}

#[test]
fn a_malformed_record_trips_no_assertion() {
    let mut sound = Record::default();
    write(&mut sound, &CausalContext::default(), 11, 1, 0);
    let mut malformed = sound.clone();
    let uncovered = empty_version(Role::Value, 12, 2);
    malformed.versions.extend([uncovered.clone(), uncovered]);
    assert!(!malformed.is_well_formed());

    for mut record in [merged(&sound, &malformed), merged(&malformed, &sound)] {
        write(&mut record, &CausalContext::all_of(&sound), 11, 3, 0);
        record.promise(256, GcEpoch(0));
        record.trim(GcEpoch(9));
        record.retain_own_writes(|_| true, GcEpoch(9));
    }
}
