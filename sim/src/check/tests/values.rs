//! Histories of a plain value.

use std::time::Duration;

use ringkv::{Quorum, Ttl};

use super::{next_op, wait};
use crate::check::{Agreed, answers, outcome};
use crate::history::{History, Kind, Op, Outcome};
use crate::violation::Promise;
use crate::world::{Crash, Tag, Unanswered};

const KEY: &str = "ns/k";

/// Requests on one key that follow each other, with N=3 and majorities.
#[derive(Default)]
struct Sequence(History);

impl Sequence {
    fn add(&mut self, kind: Kind, basis: Option<Tag>, outcome: Outcome) -> Tag {
        let op = next_op(&mut self.0, KEY, kind, outcome);
        self.0.ops.push(Op { basis, ..op });
        Tag(self.0.ops.len() - 1)
    }

    fn write(&mut self, kind: Kind, basis: Option<Tag>) -> Tag {
        self.add(
            kind,
            basis,
            Outcome::Written {
                copies: 2,
                context: String::new().into(),
                sloppy: false,
            },
        )
    }

    fn get(&mut self, values: &[Tag]) -> Tag {
        self.add(
            Kind::Get,
            None,
            Outcome::Read {
                values: values.to_vec(),
                context: String::new().into(),
                sloppy: false,
            },
        )
    }

    /// The promise that the answers break.
    fn broken(&self) -> Option<Promise> {
        answers(&self.0, 3).err().map(|violation| violation.promise)
    }

    /// The promise that is broken if the replicas converge on these values.
    fn broken_by(&self, values: &[Tag]) -> Option<Promise> {
        outcome(&self.0, 3, &Agreed::from([(KEY.into(), values.to_vec())]))
            .err()
            .map(|violation| violation.promise)
    }
}

#[test]
fn concurrent_puts_must_both_survive() {
    let mut requests = Sequence::default();
    let empty = requests.get(&[]);
    let [a, b] = [(); 2].map(|()| requests.write(Kind::Put, Some(empty)));
    assert_eq!(requests.broken_by(&[a, b]), None);
    assert_eq!(requests.broken_by(&[b]), Some(Promise::NoLoss));
    assert_eq!(
        requests.broken_by(&[a, b, b]),
        Some(Promise::TruthfulAnswers)
    );
    assert_eq!(
        requests.broken_by(&[a, b, Tag(99)]),
        Some(Promise::TruthfulAnswers)
    );
    requests.get(&[a]);
    assert_eq!(requests.broken(), Some(Promise::ReadYourWrites));
}

#[test]
fn a_deleted_value_must_not_return() {
    let mut requests = Sequence::default();
    let put = requests.write(Kind::Put, None);
    requests.write(Kind::Delete, Some(put));
    assert_eq!(requests.broken_by(&[]), None);
    assert_eq!(requests.broken_by(&[put]), Some(Promise::StaysDeleted));
    requests.get(&[put]);
    assert_eq!(requests.broken(), Some(Promise::ReadYourWrites));
}

#[test]
fn an_unanswered_put_happens_wholly_or_not_at_all() {
    let mut requests = Sequence::default();
    let old = requests.write(Kind::Put, None);
    let new = requests.add(
        Kind::Put,
        Some(old),
        Outcome::Unanswered(Unanswered::Crashed),
    );
    assert_eq!(
        (requests.broken_by(&[old]), requests.broken_by(&[new])),
        (None, None)
    );
    assert_eq!(requests.broken_by(&[]), Some(Promise::NoLoss));
    assert_eq!(
        requests.broken_by(&[old, new]),
        Some(Promise::TruthfulAnswers)
    );
    requests.0.ops[new.0].outcome = Outcome::Unanswered(Unanswered::NotRunning);
    assert_eq!(requests.broken_by(&[new]), Some(Promise::TruthfulAnswers));
}

#[test]
fn an_acknowledgement_needs_its_copies() {
    let mut requests = Sequence::default();
    requests.add(
        Kind::Put,
        None,
        Outcome::Written {
            copies: 1,
            context: String::new().into(),
            sloppy: false,
        },
    );
    assert_eq!(requests.broken(), Some(Promise::Stored));
    requests.0.ops[0].settings.w = Quorum::Count(1);
    requests.get(&[]);
    assert_eq!(requests.broken(), None);
}

#[test]
fn only_the_loss_of_every_acknowledging_copy_excuses_a_write() {
    let mut requests = Sequence::default();
    requests.write(Kind::Put, None);
    requests.0.era().lost.insert(0);
    assert_eq!(requests.broken_by(&[]), Some(Promise::NoLoss));
    requests.0.era().lost.insert(1);
    assert_eq!(requests.broken_by(&[]), None);
}

#[test]
fn a_read_cannot_excuse_itself_by_claiming_a_fallback() {
    let mut requests = Sequence::default();
    requests.write(Kind::Put, None);
    let outcome = Outcome::Read {
        values: Vec::new(),
        context: String::new().into(),
        sloppy: true,
    };
    let read = requests.add(Kind::Get, None, outcome);
    assert_eq!(requests.broken(), Some(Promise::TruthfulAnswers));
    requests.0.ops[read.0].settings.sloppy = true;
    assert_eq!(requests.broken(), None);
}

#[test]
fn a_time_to_live_excuses_a_loss_only_once_it_can_have_run_out() {
    for (millis, verdict) in [(50, Some(Promise::ReadYourWrites)), (150, None)] {
        let mut requests = Sequence::default();
        let put = requests.write(Kind::Put, None);
        requests.0.ops[put.0].settings.ttl = Some(Ttl::For(Duration::from_millis(100)));
        wait(&mut requests.0, millis);
        requests.get(&[]);
        assert_eq!(requests.broken(), verdict);
    }
}

#[test]
fn without_sync_only_crashes_before_the_sync_excuse_a_loss() {
    let verdict = |namespace: &str, synced_before: &[u64]| {
        let mut requests = Sequence::default();
        requests.0.unsynced.insert(namespace.into());
        requests.write(Kind::Put, None);
        for (machine, &millis) in synced_before.iter().enumerate() {
            requests.0.crashes.push(Crash {
                machine,
                time: Duration::from_millis(9),
                synced_before: Duration::from_millis(millis),
            });
        }
        requests.broken_by(&[])
    };
    assert_eq!(verdict("ns", &[0, 0]), None);
    for synced_before in [&[][..], &[0], &[0, 5]] {
        assert_eq!(verdict("ns", synced_before), Some(Promise::NoLoss));
    }
    assert_eq!(verdict("other", &[0, 0]), Some(Promise::NoLoss));
}
