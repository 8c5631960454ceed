//! Whether moves, pops and drains conserve their items.
//!
//! Each item is added once, and in the end has been returned to a client or is in some key. A pop
//! with an unknown outcome may lose what it took. A move with one may double its item, and may never
//! lose it. A drain or `RENAME` of a set or hash may return a member that another returns too.

use std::collections::BTreeMap;

use super::Judgement;
use crate::redis::{Family, Reply};
use crate::redis_log::{Fate, RedisOp, Subject};
use crate::tally::Excuse;

/// What the replies say of a subject's items.
#[derive(Default)]
struct Ledger<'a> {
    /// The command that added each item, by its number.
    added: BTreeMap<&'a str, usize>,
    /// The commands that took each item, or found it in the audit.
    found: BTreeMap<&'a str, Vec<usize>>,
    /// How often each item entered each key, less how often it left or was found there.
    balances: BTreeMap<(&'a str, &'a str), i64>,
    /// How many items the commands with unknown outcomes may have lost.
    may_lose: usize,
    /// How many copies they may have left behind.
    may_double: usize,
    /// Whether a command has moved items without naming them.
    has_unnamed_moves: bool,
}

pub fn judge(subject: &Subject) -> Judgement {
    if !subject.is_audited {
        return Ok(vec![Some(Excuse::NeverRead); subject.ops.len()]);
    }
    let mut ledger = Ledger::default();
    if matches!(subject.family, Family::SetDrains | Family::HashDrains) {
        ledger.may_double = usize::MAX;
    }
    for (number, op) in subject.ops.iter().enumerate() {
        ledger.enter(number, op);
    }

    ledger.check_origins(subject)?;
    let could_lose_more = ledger.check_losses(subject)?;
    ledger.check_doubles()?;
    let knows_places = ledger.may_lose == 0 && ledger.may_double == 0 && !ledger.has_unnamed_moves;
    if knows_places {
        ledger.check_places(subject)?;
    }

    let excuse = |op: &RedisOp| {
        let is_judged = match op.verb() {
            "LMOVE" | "RPOPLPUSH" | "SMOVE" => knows_places,
            _ => !could_lose_more,
        };
        (!is_judged).then_some(Excuse::FailedCommand)
    };
    Ok(subject.ops.iter().map(excuse).collect())
}

impl<'a> Ledger<'a> {
    fn enter(&mut self, number: usize, op: &'a RedisOp) {
        let key = op.word(1);
        let fate = if op.is_drain() {
            op.drain_fates()[0]
        } else {
            op.fate()
        };
        if let Some(item) = op.added_item() {
            self.added.insert(item, number);
            *self.balances.entry((key, item)).or_default() += 1;
            return;
        }

        match (op.verb(), fate) {
            (_, Fate::Refused) => {}
            ("LMOVE" | "RPOPLPUSH" | "SMOVE", Fate::Unknown) => {
                self.may_double = self.may_double.saturating_add(1);
            }
            ("LMOVE" | "RPOPLPUSH", Fate::Answered(Reply::Text(item))) => self.moved(op, item),
            ("SMOVE", Fate::Answered(Reply::Integer(1))) => self.moved(op, op.word(3)),
            ("LMOVE" | "RPOPLPUSH" | "SMOVE", Fate::Answered(_)) => {}
            ("RENAME" | "SUNIONSTORE", Fate::Unknown) => self.may_double = usize::MAX,
            ("RENAME" | "SUNIONSTORE", Fate::Answered(_)) => self.has_unnamed_moves = true,

            ("LPOP" | "SPOP", Fate::Unknown) => {
                let count = op.block[0].get(2).and_then(|count| count.parse().ok());
                self.may_lose = self.may_lose.saturating_add(count.unwrap_or(1));
            }
            // A read that fails within a block that is answered excuses nothing.
            (_, Fate::Unknown) if op.is_drain() && op.fate() == Fate::Unknown => {
                self.may_lose = usize::MAX
            }
            (_, Fate::Unknown) => {}
            (verb, Fate::Answered(reply)) => {
                if op.is_drain() && !matches!(op.drain_fates()[1], Fate::Answered(_)) {
                    self.may_double = usize::MAX;
                }
                let step = if verb == "HGETALL" { 2 } else { 1 };
                for item in reply.texts().into_iter().step_by(step) {
                    self.found.entry(item).or_default().push(number);
                    *self.balances.entry((key, item)).or_default() -= 1;
                }
            }
        }
    }

    fn moved(&mut self, op: &'a RedisOp, item: &'a str) {
        *self.balances.entry((op.word(1), item)).or_default() -= 1;
        *self.balances.entry((op.word(2), item)).or_default() += 1;
    }

    /// Every item that turns up was added, by a command that was not refused.
    fn check_origins(&self, subject: &Subject) -> Result<(), String> {
        for (item, finders) in &self.found {
            let finder = finders[0];
            match self
                .added
                .get(item)
                .map(|&adder| (adder, &subject.ops[adder]))
            {
                None => return Err(format!("#{finder} returned {item}, which was never added")),
                Some((adder, add)) if add.fate() == Fate::Refused => {
                    return Err(format!(
                        "#{finder} returned {item}, though #{adder} was told that nothing changed"
                    ));
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Returns whether the loss of one more item would have passed.
    fn check_losses(&self, subject: &Subject) -> Result<bool, String> {
        let is_lost = |&(item, &adder): &(&&str, &usize)| {
            matches!(subject.ops[adder].fate(), Fate::Answered(_))
                && !self.found.contains_key(*item)
        };
        let lost = Vec::from_iter(self.added.iter().filter(is_lost).map(|(item, _)| *item));
        if lost.len() > self.may_lose {
            return Err(format!(
                "these are in no key, and no client got them: {}",
                lost.join(" ")
            ));
        }
        Ok(lost.len() < self.may_lose)
    }

    fn check_doubles(&self) -> Result<(), String> {
        let doubled = self.found.iter().filter(|(_, finders)| finders.len() > 1);
        let copies: usize = doubled.clone().map(|(_, finders)| finders.len() - 1).sum();
        if copies > self.may_double {
            let items = Vec::from_iter(doubled.map(|(item, _)| *item));
            return Err(format!(
                "these turned up more often than failed moves explain: {}",
                items.join(" ")
            ));
        }
        Ok(())
    }

    /// Each item was found where the replies to the moves say that it went.
    fn check_places(&self, subject: &Subject) -> Result<(), String> {
        for (&(key, item), &balance) in &self.balances {
            let add = self.added.get(item).map(|&adder| &subject.ops[adder]);
            let was_not_added = add
                .is_some_and(|add| add.word(1) == key && !matches!(add.fate(), Fate::Answered(_)));
            if balance != 0 && !(balance == 1 && was_not_added && !self.found.contains_key(item)) {
                return Err(format!("the replies do not add up for {item} in {key}"));
            }
        }
        Ok(())
    }
}
