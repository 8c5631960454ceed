//! The transactions that clients draw.

use ringkv::internal;

use super::NAMESPACE;
use super::step::{Name, Step, key_of};
use crate::redis::Command;
use crate::rng::Rng;

const ACCOUNTS: [Name; 3] = ["k-a", "k-b", "k-c"];
const LISTS: [Name; 2] = ["k-left", "k-right"];
const NOTES: [Name; 2] = ["k-note", "k-memo"];
const LEASES: [Name; 2] = ["lease", Step::LEASE_MAP];
const MAP: Name = "k-map";
/// It runs the commands in `ARGV`, each after its number of words. So it declares none of its keys.
const SCRIPT: &str = "local replies, at = {}, 1 while at <= #ARGV do local last = at + ARGV[at] \
    replies[#replies + 1] = redis.call(unpack(ARGV, at + 1, last)) at = last + 1 end return replies";

#[derive(Clone, Debug)]
pub struct Transaction {
    pub steps: Vec<Step>,
    pub channel: Channel,
}

/// How a transaction is sent.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Typed,
    /// With an idempotency key, and again after any failure.
    Resent,
    Block,
    Script,
    /// The first step reads a key after `WATCH`, and the others are a block.
    Watched,
    /// It has one step, which reads.
    Query,
}

impl Transaction {
    pub const JOURNAL: Name = "k-journal";

    /// `number` is its place in the book.
    pub fn draw(number: usize, rng: &Rng) -> Self {
        use Channel::*;

        let number = number as i64;
        let mut channel = rng.one_of([Typed, Resent, Resent, Block, Script]);
        let is_typed = matches!(channel, Typed | Resent);
        let amount = rng.between(1..=1000) as i64;
        let from = rng.one_of(ACCOUNTS);
        let to = rng.one_of(ACCOUNTS);
        let field = rng.between(0..=60) as i64;
        let lease = rng.one_of(LEASES);
        let mut steps = match rng.between(0..=19) {
            0 => vec![Step::Add(to, 3 * amount)],
            1..4 if is_typed => vec![Step::Add(to, amount), Step::Withdraw(from, amount)],
            1..4 => vec![Step::Add(to, amount), Step::Add(from, -amount)],
            4..6 => {
                channel = Watched;
                vec![Step::Get(from), Step::Put(from, amount)]
            }
            6..8 => LISTS.map(|list| Step::Push(list, number)).into(),
            8 => vec![Step::Pop(LISTS[0]), Step::Items(Self::JOURNAL)],
            9 => vec![Step::Put(rng.one_of(NOTES), number)],
            10 => vec![Step::Delete(
                rng.one_of([NOTES[0], NOTES[1], LISTS[1], MAP]),
            )],
            11..13 => {
                let fields = (field..field + 12).map(|it| Step::PutField(MAP, it, number));
                fields.chain([Step::DeleteField(MAP, field + 20)]).collect()
            }
            13 => vec![Step::Lease(lease, number, rng.millis(50..=900))],
            14..16 => vec![Step::GetLease(lease)],
            16 => vec![Step::Get(from)],
            17 if !is_typed => vec![Step::Keys, Step::Get(NOTES[0])],
            _ => Self::audit().steps,
        };
        if steps.iter().any(|step| step.is_write()) {
            steps.push(Step::Push(Self::JOURNAL, number));
        }
        Self { steps, channel }
    }

    pub fn draw_query(rng: &Rng) -> Self {
        let step = rng.one_of([
            Step::Get(rng.one_of(ACCOUNTS)),
            Step::Get(rng.one_of(NOTES)),
            Step::GetLease(rng.one_of(LEASES)),
            Step::GetField(MAP, Step::INDEXED_FIELD),
        ]);
        Self {
            steps: vec![step],
            channel: Channel::Query,
        }
    }

    /// Reads all of the book, and its journal first.
    pub fn audit() -> Self {
        let lists = [Self::JOURNAL].into_iter().chain(LISTS).map(Step::Items);
        let values = ACCOUNTS.into_iter().chain(NOTES).map(Step::Get);
        let others = LEASES
            .map(Step::GetLease)
            .into_iter()
            .chain([Step::Fields(MAP)]);
        Self {
            steps: lists.chain(values).chain(others).collect(),
            channel: Channel::Typed,
        }
    }

    pub fn is_write(&self) -> bool {
        self.steps.iter().any(|step| step.is_write())
    }

    pub fn typed(&self, book: usize, number: usize) -> internal::Transaction {
        let mut typed = internal::Transaction {
            namespace: NAMESPACE.into(),
            ops: self
                .steps
                .iter()
                .filter_map(|it| it.operation(book))
                .collect(),
            ..Default::default()
        };
        let key = || key_of(book, &format!("request{number}"));
        typed.options.idempotency_key = (self.channel == Channel::Resent).then(key);
        typed
    }

    /// The pipeline. Its last reply is the transaction's, and that of a watched read is the second.
    pub fn commands(&self, book: usize) -> Vec<Command> {
        let word = |word: &str| vec![word.to_owned()];
        let mut commands = Vec::from_iter(self.steps.iter().map(|step| step.command(book)));
        if self.channel == Channel::Script {
            let counted = |words: Command| [word(&words.len().to_string()), words].concat();
            let start = ["EVAL", SCRIPT, "0"].map(String::from).into_iter();
            return vec![
                start
                    .chain(commands.into_iter().flat_map(counted))
                    .collect(),
            ];
        }

        let mut pipeline = Vec::new();
        if self.channel == Channel::Watched {
            let read = commands.remove(0);
            pipeline = vec![vec!["WATCH".into(), read[1].clone()], read];
        }
        [pipeline, vec![word("MULTI")], commands, vec![word("EXEC")]].concat()
    }
}
