//! What must come about in the end: service with a quorum, agreement without reads, and reaping.

use std::time::Duration;

use super::clients::Order;
use super::{PATIENCE, Player, Verdict, Vigil, unmet};
use crate::check::{self, Holdings};
use crate::history::{Era, Kind};
use crate::script::Settings;
use crate::violation::Promise;
use crate::world::{Condition, Standing};

/// How long requests may go on failing after a quorum is healed.
const RECOVERY: Duration = Duration::from_secs(30);
/// How long replicas may differ once the ring has settled.
const CONVERGENCE: Duration = Duration::from_secs(30);

impl Player {
    pub(super) async fn probe(&self) -> Verdict {
        let cluster = &self.cluster;
        let mut unsound = self.clients.history.lock().era().lost.clone();
        unsound.extend(
            self.in_service()
                .into_iter()
                .filter(|&place| cluster.condition(place) != Condition::Up),
        );
        // An even number of homes bears no more faults than one fewer.
        if unsound.len() > (cluster.fewest_replicas() - 1) / 2 {
            return Ok(());
        }
        let vigil = Vigil::new(RECOVERY);
        for via in cluster.places(|machine| machine.standing == Standing::Member) {
            for kind in [Kind::Put, Kind::Get]
                .into_iter()
                .filter(|_| !unsound.contains(&via))
            {
                let key = format!("probe{}", self.dice.between(1..=20));
                let order = Order {
                    kind,
                    key,
                    label: None,
                    via,
                    basis: None,
                    settings: Settings::default(),
                };
                loop {
                    let tag = self.clients.send(order.clone()).await;
                    if self.clients.succeeded(tag) {
                        break;
                    }
                    let story = self.clients.history.lock().describe(tag, &cluster.names());
                    let detail = format!("a majority is sound, but {story}");
                    if let Err(violation) = vigil
                        .wait(Promise::NoMaster.broken_at(&order.key, detail))
                        .await
                    {
                        return Err(self.with_statuses(violation).await);
                    }
                }
            }
        }
        Ok(())
    }

    /// The clients rest meanwhile, so that read repair cannot hide broken anti-entropy.
    pub(super) async fn converge(&mut self) -> Verdict {
        if let Some(crowd) = &mut self.crowd {
            crowd.dismiss().await;
        }
        self.settle().await?;
        let n = self.cluster.shape.replicas.into();
        let vigil = Vigil::new(CONVERGENCE);
        let agreed = loop {
            let violation =
                match check::agreed_values(&self.holdings(), self.in_service().len().min(n)) {
                    Ok(agreed) => break agreed,
                    Err(violation) => violation,
                };
            if let Err(violation) = vigil.wait(violation).await {
                return Err(self.with_statuses(violation).await);
            }
        };
        check::outcome(&self.clients.history.lock(), n, &agreed)?;
        self.audit().await?;
        self.clients.history.lock().eras.push(Era::default());
        self.crowd = self
            .crowd
            .take()
            .map(|crowd| self.clients.gather(&crowd.load, crowd.via));
        Ok(())
    }

    /// Every tombstone must go, no value with it, and what is left must be on its homes.
    pub(super) async fn reap(&mut self) -> Verdict {
        let vigil = Vigil::new(PATIENCE);
        while let Some((key, what)) = check::litter(&self.holdings()) {
            let detail = format!("the {what} of {key} has not been reaped");
            if let Err(violation) = vigil.wait(Promise::Converges.broken_at(&key, detail)).await {
                return Err(self.with_statuses(violation).await);
            }
        }
        self.converge().await?;
        // What expires meanwhile may be half reaped.
        for (key, copies) in self
            .holdings()
            .into_iter()
            .filter(|(_, copies)| copies.values().all(|copy| copy.versions > 0))
        {
            let mut homes = self
                .homes(key.split(['#', ':']).next().unwrap_or_default())
                .await
                .unwrap_or_default();
            homes.sort();
            if !copies.keys().eq(&homes) {
                let detail = format!("{key} belongs on {homes:?}, but is on {:?}", copies.keys());
                return Err(Promise::Converges.broken_at(&key, detail));
            }
        }
        Ok(())
    }

    pub(super) async fn pass_rounds(&self, rounds: u64) -> Verdict {
        let round = async || Some(self.status(self.any_node()?).await?.round);
        let goal = round()
            .await
            .ok_or_else(|| unmet("no node tells the round".into()))?
            + rounds;
        let vigil = Vigil::new(PATIENCE * rounds as u32);
        while round().await.is_none_or(|round| round < goal) {
            // Rounds run only while there is something to reap.
            for (kind, via) in [Kind::Put, Kind::Delete]
                .into_iter()
                .filter_map(|kind| Some((kind, self.any_node()?)))
            {
                let (key, settings) = ("litter".into(), Settings::default());
                self.clients
                    .send(Order {
                        kind,
                        key,
                        label: None,
                        via,
                        basis: None,
                        settings,
                    })
                    .await;
            }
            if let Err(violation) = vigil
                .wait(Promise::Converges.broken(format!("round {goal} has not begun")))
                .await
            {
                return Err(self.with_statuses(violation).await);
            }
        }
        Ok(())
    }

    pub(super) async fn dismiss_crowd(&mut self) {
        if let Some(mut crowd) = self.crowd.take() {
            crowd.dismiss().await;
        }
    }

    pub(super) fn holdings(&self) -> Holdings {
        let mut holdings = Holdings::new();
        for place in self.in_service() {
            let (disk, name) = (self.cluster.disk(place), self.cluster.name(place));
            let namespaces = disk
                .document()
                .map(|document| document.namespaces.clone())
                .unwrap_or_default();
            for record in disk.records() {
                let Some(key) = check::name_of(&record, &namespaces) else {
                    continue;
                };
                holdings
                    .entry(key)
                    .or_default()
                    .insert(name.clone(), record);
            }
        }
        holdings
    }
}
