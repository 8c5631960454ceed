//! Transfers between accounts and appends to several lists, in a transactional namespace.
//!
//! `channels` sends them, and `model` has their history judged.

mod channels;
mod model;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use parking_lot::Mutex;
use ringkv::{Applied, Client, NamespaceSettings};
use ringkv_sim::judge::Rng;
use tokio::runtime::Handle;

use self::channels::{Channel, Outcome, Transaction};
use self::model::{Entry, JOURNAL, Step};
use crate::cluster::{Layout, MACHINES, REGIONS};
use crate::common::eventually;
use crate::faults::STABLE_NODE;
use crate::protocols::resp;

const NAMESPACE: &str = "bank";
const ACCOUNTS: [&str; 4] = ["a", "b", "c", "d"];
const LISTS: [&str; 2] = ["left", "right"];

/// The transactions of one cycle.
pub struct Bank<'a> {
    prefix: String,
    client: &'a Client,
    runtime: &'a Handle,
    /// Counts the starts and ends of transactions.
    clock: AtomicU64,
    entries: Mutex<Vec<Entry>>,
    successes: Mutex<BTreeMap<Channel, usize>>,
}

impl<'a> Bank<'a> {
    pub fn create_namespace(client: &Client, runtime: &Handle, layout: Layout) {
        let mut settings = NamespaceSettings::default();
        if layout == Layout::TwoRegions {
            settings.regions = Some(REGIONS.map(|name| (name.to_owned(), 3)).into());
        }
        settings.transactions = Some(true);
        eventually("the namespace is created", || {
            runtime.block_on(client.put_namespace(NAMESPACE, settings.clone()))
        });
    }

    pub fn new(prefix: String, client: &'a Client, runtime: &'a Handle) -> Self {
        Self {
            prefix,
            client,
            runtime,
            clock: AtomicU64::new(0),
            entries: Mutex::default(),
            successes: Mutex::default(),
        }
    }

    /// Draws one transaction, and sends it.
    pub fn transact(&self, rng: &Rng) {
        use Channel::*;

        let number = self.tick() as i64;
        let accounts = rng.shuffled(ACCOUNTS.into());
        let amount = rng.between(1..=1000) as i64;
        let mut channel = rng.one_of([Http, Block, Script, Watched, Rust]);
        let mut steps = match rng.between(0..=2) {
            0 => LISTS.map(|list| Step::Push(list, number)).into(),
            _ => vec![
                Step::Add(accounts[0], -amount),
                Step::Add(accounts[1], amount),
            ],
        };
        steps.push(Step::Push(JOURNAL, number));
        if rng.chance(30) {
            steps = ACCOUNTS.map(Step::Get).into();
            channel = rng.one_of([Http, Block, Script, Rust]);
        }
        let _ = self.send(number, steps, channel, rng.between(0..=MACHINES - 1));
    }

    /// Reads every key once more, judges the whole history, and deletes the keys.
    pub fn judge(&self) -> String {
        let lists = LISTS.into_iter().chain([JOURNAL]);
        let read = |steps: Vec<Step>| {
            eventually("the bank can be read", || {
                self.send(
                    self.tick() as i64,
                    steps.clone(),
                    Channel::Block,
                    STABLE_NODE,
                )
            })
        };
        let accounts = ACCOUNTS.map(Step::Get).into_iter();
        read(accounts.chain(LISTS.map(Step::Items)).collect());
        let journal = read(vec![Step::Items(JOURNAL)]);

        let entries = self.entries.lock();
        assert!(
            model::is_linearizable(&entries, &journal),
            "{}: no order explains {entries:?}",
            self.prefix
        );
        let successes = self.successes.lock();
        assert!(journal.len() >= 20, "too little to judge: {successes:?}");

        let keys = ACCOUNTS.into_iter().chain(lists);
        let keys = String::from_iter(keys.map(|name| format!(" {}{name}", self.prefix)));
        eventually("the bank's keys are deleted", || {
            resp::checked(channels::connect(STABLE_NODE)?.say(&format!("DEL{keys}")))
        });
        let in_doubt = entries.iter().filter(|it| it.answer.is_none()).count();
        format!("transactions {successes:?}, and {in_doubt} in doubt")
    }

    fn send(&self, number: i64, steps: Vec<Step>, channel: Channel, node: usize) -> Outcome {
        let transaction = Transaction {
            prefix: &self.prefix,
            number,
            steps: &steps,
        };
        let began = self.tick();
        let outcome = match channel {
            Channel::Http => transaction.over_http(node),
            Channel::Block => transaction.as_block(node),
            Channel::Script => transaction.as_script(node),
            Channel::Watched => transaction.watched(node),
            Channel::Rust => self.runtime.block_on(transaction.in_rust(self.client)),
        };
        let answer = outcome.clone().ok().map(|numbers| (self.tick(), numbers));

        if answer.is_some() {
            *self.successes.lock().entry(channel).or_default() += 1;
        }
        // One that was refused and yet applied leaves a journal that no order explains.
        if !outcome.as_ref().is_err_and(|it| it.applied == Applied::No) {
            self.entries.lock().push(Entry {
                number,
                steps,
                began,
                answer,
            });
        }
        outcome
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, SeqCst)
    }
}
