//! A request's way through the cluster: which node is next, and whether it may be sent again.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use arc_swap::ArcSwap;
use tokio::time::Instant;

use super::dialer::{Dialer, millis};
use super::remote_node::{CallError, RemoteNode};
use super::routes::Routes;
use crate::protocol::{
    DEFAULT_TIMEOUT, KeyOp, KeyRequest, MAX_TIMEOUT, Pace, Request, Resender, Response,
};
use crate::{Applied, Code, Error};

/// The node enforces the timeout and can say why it was missed, so the client waits a little
/// longer.
const GRACE: Duration = Duration::from_millis(500);
/// After this many nodes have said that they cannot serve a request, the others will be no better.
const MAX_REFUSALS: usize = 3;
/// The pause before all nodes are tried again, when none has answered.
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How often the ring is fetched while requests are made.
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);
/// How often it is fetched while requests meet nodes that fail.
const REFRESH_INTERVAL_ON_FAILURE: Duration = Duration::from_millis(500);

/// A client's view of a cluster: its nodes, and which of them hold which keys.
pub struct Cluster {
    dialer: Arc<Dialer>,
    seeds: Vec<Arc<RemoteNode>>,
    routes: ArcSwap<Routes>,
    /// When the last fetch of the ring began, on the dialer's clock.
    last_refresh: AtomicU64,
    pace: Pace,
}

impl Cluster {
    /// Fetches the ring from the first seed that answers.
    pub async fn connect(
        seeds: &[String],
        ca_pem: &[u8],
        token: Option<String>,
        region: Option<String>,
    ) -> Result<Arc<Self>, Error> {
        if seeds.is_empty() {
            return Err(Error::new(
                Code::BadRequest,
                "a client needs the address of at least one node",
            ));
        }
        let dialer = Arc::new(Dialer::new(ca_pem, token)?);
        let seeds = seeds
            .iter()
            .map(|seed| Ok(RemoteNode::new(check_address(seed)?, dialer.clone())))
            .collect::<Result<Vec<_>, Error>>()?;

        let routes = ArcSwap::from_pointee(Routes::without_ring(&seeds, region));
        let cluster = Arc::new(Self {
            dialer,
            seeds,
            routes,
            last_refresh: AtomicU64::new(0),
            pace: Pace::default(),
        });
        cluster.refresh().await?;
        Ok(cluster)
    }

    pub async fn call(self: &Arc<Self>, request: Request) -> Result<Response, Error> {
        self.refresh_if_older(REFRESH_INTERVAL);
        let on_failure = || self.refresh_if_older(REFRESH_INTERVAL_ON_FAILURE);
        let mut resender = self.resender_for(&request);
        let outcome = self.call_with_failover(request, &mut resender, on_failure);
        outcome.await.map_err(|error| resender.conclude(error))
    }

    #[expect(
        clippy::disallowed_methods,
        reason = "the simulator runs no Rust client"
    )]
    fn resender_for(&self, request: &Request) -> Resender {
        if request
            .options()
            .is_some_and(|it| it.idempotency_key.is_some())
        {
            return Resender::with_idempotency_key();
        }
        if let Request::Key(KeyRequest {
            namespace,
            op: KeyOp::Conditional(cas),
            ..
        }) = request
            && cas.is_write()
            && let Some(clock) = self.routes.load().ticket_clock(namespace)
        {
            return Resender::with_tickets(rand::random(), clock, self.pace.reach(cas.weight()));
        }
        Resender::default()
    }

    /// Tries one node after another. `on_failure` is called when a node fails in a way that a stale
    /// ring could explain.
    async fn call_with_failover(
        &self,
        mut request: Request,
        resender: &mut Resender,
        on_failure: impl Fn(),
    ) -> Result<Response, Error> {
        let timeout = request.options().and_then(|options| options.timeout);
        let timeout = timeout.unwrap_or(DEFAULT_TIMEOUT).min(MAX_TIMEOUT);
        let end_of_wait =
            Instant::now() + request.longest_wait().unwrap_or_default().min(MAX_TIMEOUT);
        let deadline = end_of_wait + timeout + GRACE;

        let mut tried = Vec::new();
        let mut refusals = Vec::new();
        loop {
            let next = self.routes.load().pick(&request, &tried);
            let Some(node) = next else {
                // All nodes have been tried. A refusal is final, but silent nodes may yet answer.
                if let Some(refusal) = refusals.pop() {
                    return Err(refusal);
                }
                tried.clear();
                tokio::time::sleep(RETRY_PAUSE).await;
                continue;
            };

            if let Some(wait) = request.longest_wait_mut()
                && !tried.is_empty()
            {
                *wait = end_of_wait.saturating_duration_since(Instant::now());
            }
            if let Some(cas) = request.conditional_mut() {
                cas.ticket = resender.next_ticket(Instant::now());
            }
            let failure = match node.call(&request, resender.can_resend(), deadline).await {
                Ok(response) => {
                    resender.note_answer(&self.pace, Instant::now());
                    return Ok(response);
                }
                Err(failure) => failure,
            };
            if let Some(time) = resender.resend_at(failure.error(), Instant::now()) {
                tokio::time::sleep_until(time.min(deadline)).await;
                on_failure();
                tried.clear();
                // A node that has answered is asked last for a while anyway.
                tried.extend(matches!(failure, CallError::Unreachable(_)).then_some(node));
                continue;
            }
            let (error, was_refused) = match failure {
                CallError::Final(error) => return Err(error),
                CallError::Refused(error) => (error, true),
                CallError::Unreachable(error) => (error, false),
            };
            // To resend this write could apply it twice.
            if error.applied == Applied::Unknown {
                on_failure();
                return Err(error);
            }
            if was_refused && refusals.len() + 1 >= MAX_REFUSALS {
                return Err(error);
            }
            // A refusal says more about the cause than a timeout does.
            if Instant::now() >= deadline {
                return Err(refusals.pop().unwrap_or(error));
            }

            if was_refused {
                refusals.push(error);
            }
            on_failure();
            tried.push(node);
        }
    }

    /// Fetches the ring in the background. Only requests cause this, so an idle client costs the
    /// cluster nothing but keep-alives.
    fn refresh_if_older(self: &Arc<Self>, age: Duration) {
        let now = self.dialer.now_millis();
        let last = self.last_refresh.load(Relaxed);
        if now < last + millis(age) {
            return;
        }
        // Of the requests that get here together, one starts the fetch.
        let claimed = self
            .last_refresh
            .compare_exchange(last, now, Relaxed, Relaxed);
        if claimed.is_err() {
            return;
        }

        let cluster = self.clone();
        self.dialer.spawn(async move {
            if let Err(error) = cluster.refresh().await {
                tracing::debug!(%error, "the client keeps its old ring");
            }
        });
    }

    async fn refresh(&self) -> Result<(), Error> {
        let asked = Instant::now();
        let resender = &mut Resender::default();
        let response = self
            .call_with_failover(Request::Topology, resender, || {})
            .await?;
        let ring = response.try_into()?;
        let routes = self
            .routes
            .load()
            .with_ring(ring, asked, &self.seeds, &self.dialer);
        self.routes.store(Arc::new(routes));
        Ok(())
    }
}

/// Returns a seed's `host:port` without the blanks around it.
fn check_address(seed: &str) -> Result<&str, Error> {
    let is_host = |host: &str| !host.is_empty() && !host.contains(['/', ',', ' ']);
    let is_port = |port: &str| matches!(port.parse::<u16>(), Ok(1..));
    let address = seed.trim();
    match address.rsplit_once(':') {
        Some((host, port)) if is_host(host) && is_port(port) => Ok(address),
        _ => Err(Error::new(
            Code::BadRequest,
            format!("{seed:?} is not a node's QUIC address: use host:port"),
        )),
    }
}
