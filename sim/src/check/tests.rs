//! Small histories, each right or wrong in one way.

use ringkv::Quorum;

use super::{Agreed, answers, outcome};
use crate::history::{History, Kind, Moment, Op, Outcome};
use crate::settings::Settings;
use crate::violation::Promise;
use crate::world::{Tag, Unanswered};

/// Requests on one key that follow each other, with N=3 and majorities.
#[derive(Default)]
struct Sequence(History);

impl Sequence {
    fn add(&mut self, kind: Kind, basis: Option<Tag>, outcome: Outcome) -> Tag {
        let mut moment = || Moment {
            tick: self.0.tick(),
            replicas: 3,
            ..Moment::default()
        };
        let began = moment();
        let ended = moment();
        self.0.ops.push(Op {
            is_part: false,
            kind,
            key: "k".into(),
            label: String::new(),
            via: 0,
            basis,
            settings: Settings::default(),
            began,
            ended,
            outcome,
        });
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
        outcome(&self.0, 3, &Agreed::from([("k".into(), values.to_vec())]))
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
