//! Clients that write throughout the story, each on a thread of its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::{Mutex, RwLock};

use crate::client::{Client, DELETE_AGE, DELETE_EVERY, Tally};
use crate::common::{Http, ensure, eventually};
use crate::ledger::Keys;

/// Leaves the cores to the nodes, and keeps the data small enough to read it all after every step.
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct Load {
    shared: Arc<Shared>,
    workers: Vec<Worker>,
}

#[derive(Default)]
struct Shared {
    /// Each client holds this for a whole round, and takes it before its own lock.
    nodes: RwLock<Vec<Http>>,
    stopping: AtomicBool,
}

struct Worker {
    client: Arc<Mutex<Client>>,
    thread: JoinHandle<()>,
}

impl Load {
    /// Goes on through these nodes, as a load balancer would. It returns once the others are idle.
    pub fn aim_at(&self, nodes: Vec<Http>) {
        *self.shared.nodes.write() = nodes;
    }

    pub fn add_client(&mut self, namespace: &str, token: &str) {
        let keys = Keys {
            namespace: namespace.into(),
            owner: format!("client-{}", self.workers.len()),
        };
        let client = Arc::new(Mutex::new(Client::new(keys, token)));
        let thread = thread::spawn({
            let shared = self.shared.clone();
            let client = client.clone();
            move || shared.write_until_stopped(&client)
        });
        self.workers.push(Worker { client, thread });
    }

    /// Waits until every client has had each kind of request acknowledged again, so that no step
    /// passes for want of load. It fails if that does not happen.
    pub fn advance(&self) {
        let goals = Vec::from_iter(
            self.workers
                .iter()
                .map(|worker| worker.tally().clean_rounds.max(DELETE_AGE) + DELETE_EVERY),
        );
        for (worker, goal) in self.workers.iter().zip(goals) {
            eventually("enough writes are acknowledged", || {
                assert!(!worker.thread.is_finished(), "a client has failed");
                let rounds = worker.tally().clean_rounds;
                ensure(rounds >= goal, format!("{rounds} of {goal} rounds"))
            });
        }
    }

    /// Checks each client's ledger against the cluster. The other clients go on writing meanwhile.
    pub fn verify(&self) {
        let nodes = self.shared.nodes.read().clone();
        for worker in &self.workers {
            worker.client.lock().verify(&nodes);
        }
    }

    /// The sum over all clients.
    pub fn tally(&self) -> Tally {
        let mut sum = Tally::default();
        for tally in self.workers.iter().map(Worker::tally) {
            sum.clean_rounds += tally.clean_rounds;
            sum.acknowledged += tally.acknowledged;
            sum.failed += tally.failed;
        }
        sum
    }

    /// Stops the clients, and checks their ledgers a last time.
    pub fn finish(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        let nodes = self.shared.nodes.read().clone();
        for worker in self.workers.drain(..) {
            worker.thread.join().expect("no client has failed");
            worker.client.lock().verify(&nodes);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopping.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            let _ = worker.thread.join();
        }
    }
}

impl Shared {
    fn write_until_stopped(&self, client: &Mutex<Client>) {
        while !self.stopping.load(SeqCst) {
            let nodes = self.nodes.read();
            client.lock().write_round(&nodes);
            drop(nodes);
            thread::sleep(PAUSE_BETWEEN_ROUNDS);
        }
    }
}

impl Worker {
    fn tally(&self) -> Tally {
        self.client.lock().tally()
    }
}
