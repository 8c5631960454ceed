//! A client that sends a write again until it has an answer, with a ticket or an idempotency key.
//!
//! Its own way to the nodes has faults too: a send may be held up until after its resend, and an answer may be
//! lost. All sends are one request in the history, so the checkers find any that is applied twice.

use std::time::Duration;

use ringkv::internal::{KeyOp, Pace, Request, Resender, Response, TimeReading, lost_answer};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::clients::{Answer, Clients};
use crate::rng::Rng;
use crate::settings::{Resend, Settings};
use crate::world::{Machine, MachineId, Unanswered};

/// How long the client waits for an answer, while it may still send again.
const IMPATIENCE: Duration = Duration::from_millis(300);
const LONGEST_HOLDUP: Duration = Duration::from_millis(800);
const HOLDUP_PERCENT: u32 = 25;
const LOST_ANSWER_PERCENT: u32 = 15;

impl Clients {
    /// Sends the request once if it cannot be repeated.
    pub(super) async fn exchange_with_resends(
        &self,
        mut via: MachineId,
        mut request: Request,
        settings: Settings,
    ) -> Answer {
        let id = self.history.lock().tick();
        let rng = Rng::new(self.cluster.seed, &format!("resends of {id}"));
        let mut resender = self.resender_for(via, &mut request, settings, &rng).await;
        let mut under_way = JoinSet::new();

        let answer = loop {
            if let Some(cas) = request.conditional_mut() {
                cas.ticket = resender.next_ticket(Instant::now());
            }
            let answer = if resender.can_resend() {
                let sent = request.clone();
                self.send_unreliably(via, sent, settings, &rng, &mut under_way)
                    .await
            } else {
                self.exchange_once(via, request.clone(), settings).await
            };
            let error = match answer {
                Ok(Ok(_)) | Err(Unanswered::Hung) => break answer,
                Ok(Err(error)) => error,
                Err(_) if !resender.is_in_doubt() => break answer,
                Err(_) => lost_answer(),
            };
            let Some(time) = resender.resend_at(&error, Instant::now()) else {
                break Ok(Err(resender.conclude(error)));
            };
            sleep_until(time).await;
            let serving = self.cluster.machines_where(Machine::serves);
            via = rng.pick(&serving).unwrap_or(via);
        };
        under_way.join_all().await;
        answer
    }

    async fn resender_for(
        &self,
        via: MachineId,
        request: &mut Request,
        settings: Settings,
        rng: &Rng,
    ) -> Resender {
        let Request::Key(request) = request else {
            return Resender::default();
        };
        let is_conditional = matches!(&request.op, KeyOp::Conditional(cas) if cas.is_write());
        let is_increment = matches!(request.op, KeyOp::Add { .. });
        if settings.resend == Resend::WithKey && (is_conditional || is_increment) {
            request.options.idempotency_key = Some(format!("{:x}", rng.word()));
            return Resender::with_idempotency_key();
        }
        if !is_conditional {
            return Resender::default();
        }

        let asked = Instant::now();
        let Ok(Ok(Response::Topology(topology))) =
            self.exchange_once(via, Request::Topology, settings).await
        else {
            return Resender::default();
        };
        topology.tickets.map_or_else(Resender::default, |terms| {
            let clock = TimeReading::told(terms.time, asked, Instant::now());
            Resender::with_tickets(rng.word(), clock, Pace::default().reach(0))
        })
    }

    /// A send that the client has given up on goes on among those `under_way`.
    async fn send_unreliably(
        &self,
        via: MachineId,
        request: Request,
        settings: Settings,
        rng: &Rng,
        under_way: &mut JoinSet<()>,
    ) -> Answer {
        let holdup = rng
            .chance(HOLDUP_PERCENT)
            .then(|| rng.up_to(LONGEST_HOLDUP));
        let (answer, answered) = tokio::sync::oneshot::channel();
        let clients = self.clone();
        under_way.spawn(async move {
            sleep(holdup.unwrap_or_default()).await;
            let _ = answer.send(clients.exchange_once(via, request, settings).await);
        });
        if holdup.is_some() {
            return Ok(Err(lost_answer()));
        }
        match timeout(IMPATIENCE, answered).await {
            Ok(Ok(Ok(answer))) if !rng.chance(LOST_ANSWER_PERCENT) => Ok(answer),
            _ => Ok(Err(lost_answer())),
        }
    }
}
