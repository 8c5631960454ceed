//! The transactions that were sent on one book, and what came back.

use std::fmt;
use std::ops::RangeInclusive;

use ringkv::internal::{Failure, Response};
use ringkv::{Applied, Code, Error};

use super::query::numbers_of_answer;
use super::transaction::{Channel, Transaction};
use crate::history::{History, Moment};
use crate::redis::{Exchange, Reply};
use crate::tally::Excuse;

#[derive(Default)]
pub struct Book {
    /// A transaction's number is its place here.
    pub entries: Vec<Entry>,
}

pub struct Entry {
    pub transaction: Transaction,
    pub began: Moment,
    pub ended: Moment,
    pub fate: Fate,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Fate {
    /// With the numbers that each step gave. A watched read that failed gave none.
    Done(Vec<Option<Vec<i64>>>),
    /// Its withdrawal was refused.
    Overdrawn,
    /// It was told that nothing changed.
    Refused(String),
    Unknown(String),
}

impl Book {
    /// Why the book may be damaged by the end of this era. Any disk may hold the namespace's register.
    pub fn excuse(&self, history: &History, era: usize) -> Option<Excuse> {
        let first = self.entries.first()?.began.era;
        let replicas = self
            .entries
            .iter()
            .map(|it| it.began.replicas.min(it.ended.replicas));
        let majority = replicas.min()? / 2 + 1;
        excuse_in(history, first..=era, majority)
    }
}

/// Why any key of the namespace may be damaged in these eras.
pub fn excuse_in(
    history: &History,
    eras: RangeInclusive<usize>,
    majority: usize,
) -> Option<Excuse> {
    history.eras[eras].iter().find_map(|era| {
        if era.rolled_back {
            return Some(Excuse::RestoredDisk);
        }
        (era.lost.len() >= majority).then_some(Excuse::DestroyedDisks)
    })
}

impl Fate {
    pub fn of_response(transaction: &Transaction, response: Result<Response, Error>) -> Self {
        let transacted = match response {
            Ok(Response::Transacted(transacted)) => transacted,
            Ok(other) => {
                let done = numbers_of_answer(&other).map(|it| Self::Done(vec![Some(it)]));
                return done.unwrap_or_else(|| Self::Unknown(format!("{other:?}")));
            }
            Err(error) if error.applied == Applied::No => return Self::Refused(error.detail),
            Err(error) => return Self::Unknown(error.detail),
        };
        match transacted.failure {
            Some(Failure::Operation(_, error)) if error.code == Code::ConditionFailed => {
                Self::Overdrawn
            }
            // No transaction is drawn that could fail so. No model agrees with this.
            Some(_) => Self::Done(Vec::new()),
            None => {
                let results = std::iter::zip(&transaction.steps, transacted.results);
                Self::Done(
                    results
                        .map(|(step, it)| Some(step.numbers_of_result(it)))
                        .collect(),
                )
            }
        }
    }

    pub fn of_replies(transaction: &Transaction, exchange: &Exchange) -> Self {
        let replies = match exchange.last() {
            Some(Ok(Reply::Array(replies))) => replies,
            Some(Ok(Reply::Nil)) => return Self::Refused("a watched key changed".into()),
            Some(Ok(error)) if error.applied() == Some(Applied::No) => {
                return Self::Refused(error.to_string());
            }
            other => return Self::Unknown(format!("{other:?}")),
        };
        let mut replies = Vec::from_iter(replies.iter().map(Some));
        if transaction.channel == Channel::Watched {
            replies.insert(
                0,
                exchange[1]
                    .as_ref()
                    .ok()
                    .filter(|it| it.applied().is_none()),
            );
        }
        let replies = std::iter::zip(&transaction.steps, replies);
        Self::Done(
            replies
                .map(|(step, it)| it.map(|it| step.numbers_of_reply(it)))
                .collect(),
        )
    }

    /// Whether it says what became of the transaction, whichever send that was.
    pub fn is_answer(&self) -> bool {
        matches!(self, Self::Done(_) | Self::Overdrawn)
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Transaction { steps, channel } = &self.transaction;
        let began = self.began.time.as_secs_f64();
        let ended = self.ended.time.as_secs_f64();
        write!(
            f,
            "{began:.3}s to {ended:.3}s, {channel:?} {steps:?}: {:?}",
            self.fate
        )
    }
}
