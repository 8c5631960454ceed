//! Small histories, each right or wrong in one way.

use ringkv::Quorum;

use super::{Agreed, answers, outcome};
use crate::history::{History, Kind, Moment, Op, Outcome};
use crate::script::Settings;
use crate::violation::Promise;
use crate::world::{Tag, Unanswered};

/// Requests on one key that follow each other, with N=3 and majorities.
#[derive(Default)]
struct Story(History);

impl Story {
    fn add(&mut self, kind: Kind, basis: Option<Tag>, outcome: Outcome) -> Tag {
        let mut moment = || Moment {
            tick: self.0.tick(),
            replicas: 3,
            ..Moment::default()
        };
        let (began, ended, settings) = (moment(), moment(), Settings::default());
        self.0.ops.push(Op {
            is_part: false,
            kind,
            key: "k".into(),
            label: String::new(),
            via: 0,
            basis,
            settings,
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

    fn broken(&self) -> Option<Promise> {
        answers(&self.0, 3).err().map(|violation| violation.promise)
    }

    fn broken_by(&self, values: &[Tag]) -> Option<Promise> {
        outcome(&self.0, 3, &Agreed::from([("k".into(), values.to_vec())]))
            .err()
            .map(|violation| violation.promise)
    }
}

#[test]
fn concurrent_puts_must_both_survive() {
    let mut story = Story::default();
    let empty = story.get(&[]);
    let [a, b] = [(); 2].map(|()| story.write(Kind::Put, Some(empty)));
    assert_eq!(story.broken_by(&[a, b]), None);
    assert_eq!(story.broken_by(&[b]), Some(Promise::NoLoss));
    assert_eq!(story.broken_by(&[a, b, b]), Some(Promise::TruthfulAnswers));
    assert_eq!(
        story.broken_by(&[a, b, Tag(99)]),
        Some(Promise::TruthfulAnswers)
    );
    story.get(&[a]);
    assert_eq!(story.broken(), Some(Promise::ReadYourWrites));
}

#[test]
fn a_deleted_value_must_not_return() {
    let mut story = Story::default();
    let put = story.write(Kind::Put, None);
    story.write(Kind::Delete, Some(put));
    assert_eq!(story.broken_by(&[]), None);
    assert_eq!(story.broken_by(&[put]), Some(Promise::StaysDeleted));
    story.get(&[put]);
    assert_eq!(story.broken(), Some(Promise::ReadYourWrites));
}

#[test]
fn an_unanswered_put_happens_wholly_or_not_at_all() {
    let mut story = Story::default();
    let old = story.write(Kind::Put, None);
    let new = story.add(
        Kind::Put,
        Some(old),
        Outcome::Unanswered(Unanswered::Crashed),
    );
    assert_eq!(
        (story.broken_by(&[old]), story.broken_by(&[new])),
        (None, None)
    );
    assert_eq!(story.broken_by(&[]), Some(Promise::NoLoss));
    assert_eq!(story.broken_by(&[old, new]), Some(Promise::TruthfulAnswers));
    story.0.ops[new.0].outcome = Outcome::Unanswered(Unanswered::NotRunning);
    assert_eq!(story.broken_by(&[new]), Some(Promise::TruthfulAnswers));
}

#[test]
fn an_acknowledgement_needs_its_copies() {
    let mut story = Story::default();
    story.add(
        Kind::Put,
        None,
        Outcome::Written {
            copies: 1,
            context: String::new().into(),
            sloppy: false,
        },
    );
    assert_eq!(story.broken(), Some(Promise::Stored));
    story.0.ops[0].settings.w = Quorum::Count(1);
    story.get(&[]);
    assert_eq!(story.broken(), None);
}

#[test]
fn only_the_loss_of_every_acknowledging_copy_excuses_a_write() {
    let mut story = Story::default();
    story.write(Kind::Put, None);
    story.0.era().lost.insert(0);
    assert_eq!(story.broken_by(&[]), Some(Promise::NoLoss));
    story.0.era().lost.insert(1);
    assert_eq!(story.broken_by(&[]), None);
}
