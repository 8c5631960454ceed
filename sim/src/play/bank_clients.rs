//! The background clients that draw transactions, and the audit of their books.

use std::time::Duration;

use ringkv::internal::Request;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::clients::Clients;
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use crate::bank::{Book, Channel, Entry, Fate, NAMESPACE, Transaction};
use crate::redis;
use crate::rng::Rng;
use crate::settings::Settings;
use crate::violation::{Promise, Verdict};
use crate::world::{Machine, MachineId, Unanswered};

/// A client waits this long for its answer, and then goes on beside it.
const IMPATIENCE: Duration = Duration::from_millis(400);
/// The checker keeps a model for each write of a book.
const MAX_ENTRIES: usize = 200;
const MAX_RESENDS: usize = 4;

pub struct BankClient {
    pub clients: Clients,
    /// The nodes to use, or with `None` whichever serve.
    pub via: Option<Vec<MachineId>>,
    pub think: Duration,
    pub sends_queries: bool,
    pub rng: Rng,
}

impl BankClient {
    /// Sends transactions until `stop` is cancelled, and then waits for all answers.
    pub async fn run(self, stop: CancellationToken) {
        let mut under_way = JoinSet::new();
        while !stop.is_cancelled() {
            let serving = || self.clients.cluster.machines_where(Machine::serves);
            let nodes = self.via.clone().unwrap_or_else(serving);
            let route = Vec::from_iter((0..=MAX_RESENDS).filter_map(|_| self.rng.pick(&nodes)));
            if let Some(&via) = route.first() {
                let book = self.clients.open_book();
                let number = self.clients.books.lock()[book].entries.len();
                let transaction = if self.sends_queries && self.rng.chance(20) {
                    Transaction::draw_query(&self.rng)
                } else {
                    Transaction::draw(number, &self.rng)
                };
                self.clients.begin_transaction(book, transaction, via);
                let clients = self.clients.clone();
                under_way
                    .spawn(async move { clients.send_transaction(book, number, &route).await });
                let all_ended = async { while under_way.join_next().await.is_some() {} };
                let _ = timeout(IMPATIENCE, all_ended).await;
            }
            sleep(self.rng.up_to(2 * self.think).max(Duration::from_millis(1))).await;
        }
        while under_way.join_next().await.is_some() {}
    }
}

impl Clients {
    /// Each era has books of its own, since a loss may have damaged the earlier ones.
    fn open_book(&self) -> usize {
        let era = self.history.lock().eras.len() - 1;
        let mut books = self.books.lock();
        let is_open = |book: &Book| {
            book.entries.len() < MAX_ENTRIES && book.entries.iter().all(|it| it.began.era == era)
        };
        if !books.last().is_some_and(is_open) {
            books.push(Book::default());
        }
        books.len() - 1
    }

    /// Returns its number.
    fn begin_transaction(&self, book: usize, transaction: Transaction, via: MachineId) -> usize {
        let began = self.moment(&mut self.history.lock(), via);
        let entries = &mut self.books.lock()[book].entries;
        entries.push(Entry {
            transaction,
            began,
            ended: began,
            fate: Fate::Unknown("under way".into()),
        });
        entries.len() - 1
    }

    /// Only a transaction with an idempotency key goes on to the later nodes of the `route`.
    async fn send_transaction(&self, book: usize, number: usize, route: &[MachineId]) -> Fate {
        let transaction = self.books.lock()[book].entries[number].transaction.clone();
        let mut fate = self.send_once(&transaction, book, number, route[0]).await;
        let mut is_in_doubt = false;
        for &via in route
            .iter()
            .skip(1)
            .filter(|_| transaction.channel == Channel::Resent)
        {
            // An answer is sometimes lost on its way to the client too.
            if fate.is_answer() && (!number.is_multiple_of(4) || is_in_doubt) {
                break;
            }
            is_in_doubt |= !matches!(fate, Fate::Refused(_));
            fate = match self.send_once(&transaction, book, number, via).await {
                Fate::Refused(why) if is_in_doubt => Fate::Unknown(why),
                fate => fate,
            };
        }

        let ended = self.moment(&mut self.history.lock(), route[0]);
        let entry = &mut self.books.lock()[book].entries[number];
        entry.ended = ended;
        entry.fate = fate.clone();
        let journal = &self.cluster.journal;
        journal.trace(route[0], route[0], format!("{fate:?}").as_bytes());
        tracing::debug!("book {book}: #{number} {entry}");
        fate
    }

    async fn send_once(
        &self,
        transaction: &Transaction,
        book: usize,
        number: usize,
        via: MachineId,
    ) -> Fate {
        let request = match transaction.channel {
            Channel::Typed | Channel::Resent => Some(Request::Transaction(Box::new(
                transaction.typed(book, number),
            ))),
            Channel::Query => Some(Request::Query(Box::new(transaction.steps[0].query(book)))),
            _ => None,
        };
        let (fate, silence) = if let Some(request) = request {
            match self.exchange(via, request, Settings::default()).await {
                Ok(response) => (Fate::of_response(transaction, response), None),
                Err(why) => (Fate::Unknown(format!("{why:?}")), Some(why)),
            }
        } else {
            let commands = transaction.commands(book);
            let exchange = redis::exchange_in(&self.cluster, via, Some(NAMESPACE), &commands).await;
            let silence = exchange.last().and_then(|reply| reply.clone().err());
            (Fate::of_replies(transaction, &exchange), silence)
        };
        if silence == Some(Unanswered::Hung) {
            let detail = format!("transaction #{number} of book {book} never got its answer");
            self.cluster
                .journal
                .fail(Promise::KeepsRunning.broken(detail));
        }
        fate
    }

    /// Whether a loss may have left some book's trees torn.
    pub(super) fn has_damaged_book(&self) -> bool {
        let count = self.books.lock().len();
        (0..count).any(|book| self.is_damaged(book))
    }

    fn is_damaged(&self, book: usize) -> bool {
        let history = self.history.lock();
        self.books.lock()[book]
            .excuse(&history, history.eras.len() - 1)
            .is_some()
    }
}

impl Player {
    /// Reads all of every book that no loss has damaged. With no fault on, that must succeed.
    pub(super) async fn audit_books(&self) -> Verdict {
        let count = self.clients.books.lock().len();
        for book in (0..count).filter(|&book| !self.clients.is_damaged(book)) {
            let poller = Poller::new(PATIENCE);
            while let Some(via) = self.any_node() {
                let number = self
                    .clients
                    .begin_transaction(book, Transaction::audit(), via);
                let fate = self.clients.send_transaction(book, number, &[via]).await;
                if fate.is_answer() {
                    break;
                }
                let detail = format!("the audit of book {book} fails with no fault on: {fate:?}");
                poller.wait(Promise::NoMaster.broken(detail)).await?;
            }
        }
        Ok(())
    }
}
