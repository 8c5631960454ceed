//! A request's way through the cluster: which node is next, and whether it may be sent again.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::ClientBuilder;
use super::member::{Dialer, Member, Miss};
use super::routes::Routes;
use crate::protocol::{DEFAULT_TIMEOUT, MAX_TIMEOUT, Request, Response};
use crate::{Applied, Code, Error};

/// The node keeps the deadline and can say more about a miss, so the client waits a little longer.
const GRACE: Duration = Duration::from_millis(500);
/// After this many nodes have said that they cannot serve a request, the others will be no better.
const MAX_REFUSALS: usize = 3;
const GC_EPOCH_PAUSE: Duration = Duration::from_millis(50);
/// Milliseconds between looks at the ring while requests are made, and while they meet trouble.
const REFRESH_EVERY: u64 = 5000;
const REFRESH_IN_TROUBLE: u64 = 500;

pub struct Cluster {
    dialer: Arc<Dialer>,
    seeds: Vec<Arc<Member>>,
    routes: ArcSwap<Routes>,
    /// On the dialer's clock.
    refreshed: AtomicU64,
}

impl Cluster {
    pub async fn connect(settings: ClientBuilder) -> Result<Arc<Self>, Error> {
        if settings.seeds.is_empty() {
            return Err(Error::new(
                Code::BadRequest,
                "a client needs the address of at least one node",
            ));
        }
        let dialer = Arc::new(Dialer::new(&settings.ca_pem, settings.token)?);
        let seeds = settings
            .seeds
            .iter()
            .map(|seed| Ok(Member::new(checked(seed)?, dialer.clone())));
        let seeds = seeds.collect::<Result<Vec<_>, Error>>()?;
        let routes = ArcSwap::from_pointee(Routes::without_ring(&seeds));
        let cluster = Arc::new(Self {
            dialer,
            seeds,
            routes,
            refreshed: AtomicU64::new(0),
        });
        cluster.refresh().await?;
        Ok(cluster)
    }

    pub async fn call(self: &Arc<Self>, request: &Request) -> Result<Response, Error> {
        self.refresh_if_older(REFRESH_EVERY);
        self.send(request, || self.refresh_if_older(REFRESH_IN_TROUBLE))
            .await
    }

    async fn send(&self, request: &Request, on_trouble: impl Fn()) -> Result<Response, Error> {
        let timeout = request
            .options()
            .and_then(|options| options.timeout)
            .unwrap_or(DEFAULT_TIMEOUT)
            .min(MAX_TIMEOUT);
        let deadline = Instant::now() + timeout + GRACE;
        let mut tried = Vec::new();
        let mut refusals = Vec::new();
        loop {
            let member = self.routes.load().pick(request, &tried);
            let Some(member) = member else {
                // A node that answered has the last word. Silent ones are worth another round.
                if let Some(refusal) = refusals.pop() {
                    return Err(refusal);
                }
                tried.clear();
                tokio::time::sleep(GC_EPOCH_PAUSE).await;
                continue;
            };
            match member.ask(request, deadline).await {
                Ok(response) => return Ok(response),
                Err(Miss::Final(error)) => return Err(error),
                Err(Miss::Refused(error) | Miss::Unreachable(error))
                    if error.applied == Applied::Unknown =>
                {
                    on_trouble();
                    return Err(error);
                }
                Err(Miss::Refused(error)) if refusals.len() + 1 >= MAX_REFUSALS => {
                    return Err(error);
                }
                Err(Miss::Refused(error) | Miss::Unreachable(error))
                    if Instant::now() >= deadline =>
                {
                    return Err(refusals.pop().unwrap_or(error));
                }
                Err(Miss::Refused(error)) => refusals.push(error),
                Err(Miss::Unreachable(_)) => {}
            }
            on_trouble();
            tried.push(member);
        }
    }

    /// Only requests cause this, so an idle client costs the cluster nothing but keep-alives.
    fn refresh_if_older(self: &Arc<Self>, age: u64) {
        let (now, last) = (self.dialer.clock(), self.refreshed.load(Relaxed));
        if now >= last + age
            && self
                .refreshed
                .compare_exchange(last, now, Relaxed, Relaxed)
                .is_ok()
        {
            let cluster = self.clone();
            self.dialer.runtime.spawn(async move {
                if let Err(error) = cluster.refresh().await {
                    tracing::debug!(%error, "the client keeps its old ring");
                }
            });
        }
    }

    async fn refresh(&self) -> Result<(), Error> {
        let ring = self.send(&Request::Topology, || {}).await?.try_into()?;
        let meet = |address: &str| Member::new(address, self.dialer.clone());
        self.routes.store(Arc::new(self.routes.load().succeeded_by(
            ring,
            &self.seeds,
            meet,
        )));
        Ok(())
    }
}

fn checked(seed: &str) -> Result<&str, Error> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', ',', ' ']);
    match seed.trim().rsplit_once(':') {
        Some((host, port)) if is_host(host) && matches!(port.parse::<u16>(), Ok(1..)) => {
            Ok(seed.trim())
        }
        _ => Err(Error::new(
            Code::BadRequest,
            format!("{seed:?} is not a node's QUIC address: use host:port"),
        )),
    }
}
