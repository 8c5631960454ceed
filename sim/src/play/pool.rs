//! Starts and stops the background clients of a `clients` line.

use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::bank_clients::BankClient;
use super::clients::Clients;
use super::feed_clients::FeedClient;
use super::random_client::RandomClient;
use super::redis_clients::RedisClient;
use super::waiting_clients::WaitingClient;
use crate::documents;
use crate::rng::Rng;
use crate::script::Load;
use crate::world::MachineId;

const CLIENTS_PER_WORKLOAD: usize = 3;
const CLIENTS_PER_FEATURE: usize = 2;

/// The clients of one [`Load`].
pub struct ClientPool {
    load: Load,
    via: Option<Vec<MachineId>>,
    stop: CancellationToken,
    tasks: JoinSet<()>,
}

impl ClientPool {
    /// Starts the load's clients. They use the nodes in `via`, or with `None` whichever serve.
    pub fn start(clients: &Clients, load: Load, via: Option<Vec<MachineId>>) -> Self {
        let stop = CancellationToken::new();
        let mut tasks = JoinSet::new();

        for &feature in &load.features {
            for _ in 0..CLIENTS_PER_FEATURE {
                let stream = format!("{feature} {}", clients.history.lock().tick());
                let rng = Rng::new(clients.cluster.seed, &stream);
                let client = RandomClient::new(clients.clone(), load.clone(), via.clone(), rng);
                tasks.spawn(client.run_feature(feature, stop.clone()));
            }
        }

        let on_values = std::iter::repeat_n(None, load.clients);
        let on_types = load
            .workloads
            .iter()
            .flat_map(|&workload| [Some(workload); CLIENTS_PER_WORKLOAD]);
        for (number, workload) in on_values.chain(on_types).enumerate() {
            // The tick keeps a later pool's clients from repeating this one's draws.
            let stream = format!("client {number} {}", clients.history.lock().tick());
            let rng = Rng::new(clients.cluster.seed, &stream);
            let client = RandomClient::new(clients.clone(), load.clone(), via.clone(), rng);
            match workload {
                Some(workload) => tasks.spawn(client.run_workload(workload, stop.clone())),
                None => tasks.spawn(client.run_on_values(stop.clone())),
            };
        }
        for _ in (0..CLIENTS_PER_WORKLOAD).filter(|_| !load.redis.is_empty()) {
            let stream = format!("redis client {}", clients.history.lock().tick());
            let client = RedisClient {
                clients: clients.clone(),
                families: load.redis.clone(),
                via: via.clone(),
                think: load.think,
                rng: Rng::new(clients.cluster.seed, &stream),
            };
            tasks.spawn(client.run(stop.clone()));
        }
        for _ in 0..load.transactions {
            let stream = format!("bank client {}", clients.history.lock().tick());
            let client = BankClient {
                clients: clients.clone(),
                via: via.clone(),
                think: load.think,
                sends_queries: load.documents > 0,
                rng: Rng::new(clients.cluster.seed, &stream),
            };
            tasks.spawn(client.run(stop.clone()));
        }
        for _ in 0..load.waiters {
            let stream = format!("waiting client {}", clients.history.lock().tick());
            let client = WaitingClient {
                clients: clients.clone(),
                via: via.clone(),
                rng: Rng::new(clients.cluster.seed, &stream),
                stop: stop.clone(),
                in_bank: load.transactions > 0,
            };
            tasks.spawn(client.run());
        }
        for number in (0..=load.documents).filter(|_| load.documents > 0) {
            let stream = format!("document client {}", clients.history.lock().tick());
            let rng = Rng::new(clients.cluster.seed, &stream);
            let mut client = RandomClient::new(clients.clone(), load.clone(), via.clone(), rng);
            client.use_namespace(documents::NAMESPACE.into());
            if number == 0 {
                tasks.spawn(client.run_queries(stop.clone()));
            } else {
                tasks.spawn(client.run_on_values(stop.clone()));
            }
        }
        for followed in &load.follow {
            let stream = format!("follower of {followed} {}", clients.history.lock().tick());
            let rng = Rng::new(clients.cluster.seed, &stream);
            let client = FeedClient::new(clients.clone(), followed, via.clone(), rng);
            tasks.spawn(client.run(stop.clone()));
        }
        if !load.collections.is_empty() {
            let stream = format!("collections {}", clients.history.lock().tick());
            let rng = Rng::new(clients.cluster.seed, &stream);
            let client = RandomClient::new(clients.clone(), load.clone(), via.clone(), rng);
            tasks.spawn(client.run_on_collections(stop.clone()));
        }
        Self {
            load,
            via,
            stop,
            tasks,
        }
    }

    /// Stops the clients, once each has finished its request.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        std::mem::take(&mut self.tasks).join_all().await;
    }

    pub fn is_stopped(&self) -> bool {
        self.stop.is_cancelled()
    }

    /// Starts new clients in place of those that were stopped.
    pub fn restart(self, clients: &Clients) -> Self {
        Self::start(clients, self.load, self.via)
    }
}
