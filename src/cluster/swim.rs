//! Which members are up, by SWIM.
//!
//! Once a second a node pings one peer. If no answer comes, it asks three others to try, so one bad
//! link condemns nobody. If they fail too, it gossips a suspicion, and the peer has a few seconds
//! to refute that before it is declared down. Each node's load is the same in a cluster of any
//! size.
//!
//! `foca` runs the protocol. Its verdict of "down" is final for an *identity*: a node's id with the
//! number of one start of its process. The node comes back with a higher number.
//!
//! This module adds what SWIM cannot know: who ought to be there. It keeps announcing itself to
//! each missing member, and that heals any split.
//!
//! Verdicts only say whom to ask first. They never move data.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::num::NonZero;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use foca::{AccumulatingRuntime, Codec, Foca, Header, Member, Message, NoCustomBroadcast, Timer};
use parking_lot::Mutex;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::env::{Env, Mark};
use crate::ring::NodeId;
use crate::transport::{Hello, MAX_DATAGRAM, Network, Target};

const PROBE_EVERY: Duration = Duration::from_secs(1);
const PROBE_WAIT: Duration = Duration::from_millis(400);
/// How long a suspect, or a member that was never heard from, has to speak up.
const GRACE: Duration = Duration::from_secs(4);
const GOSSIP_EVERY: Duration = Duration::from_millis(250);
const ANNOUNCE_EVERY: Duration = Duration::from_secs(2);
/// Long enough for all gossip about a former member to have died down.
const FORGET_AFTER: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Down,
}

/// Who ought to be up, and where verdicts go. It must not call back into [`Swim`].
pub trait Roster: Send + Sync + 'static {
    /// The other present members.
    fn peers(&self) -> Vec<Target>;

    /// The first verdict on a member, or a change of the verdict or of its address.
    fn observed(&self, node: NodeId, address: Arc<str>, liveness: Liveness);
}

pub struct Swim {
    env: Env,
    network: Arc<dyn Network>,
    roster: Arc<dyn Roster>,
    /// `None` once the node has left.
    state: Mutex<Option<State>>,
    earlier_wakeup: Notify,
}

impl Swim {
    /// `start_number` should rise with each start. If it has not, the peers say so and it is
    /// raised.
    pub fn start(
        env: &Env,
        network: Arc<dyn Network>,
        me: NodeId,
        address: Arc<str>,
        start_number: u64,
        roster: Arc<dyn Roster>,
    ) -> Arc<Self> {
        let random = Xoshiro256PlusPlus::seed_from_u64(env.random());
        let state = State {
            foca: Foca::new(
                Identity {
                    node: me,
                    start_number,
                    address,
                },
                config(),
                random,
                MessagePack,
            ),
            effects: AccumulatingRuntime::new(),
            wakeups: BTreeMap::from([((env.now(), 0), Wakeup::AnnounceToMissing)]),
            wakeups_set: 0,
            gossiping: false,
            verdicts: BTreeMap::new(),
        };
        let state = Mutex::new(Some(state));
        let swim = Arc::new(Self {
            env: env.clone(),
            network,
            roster,
            state,
            earlier_wakeup: Notify::new(),
        });
        env.spawn(swim.clone().run_timers());
        swim
    }

    pub fn receive(&self, from: &Hello, bytes: Bytes) {
        let Ok(Header {
            src, dst, message, ..
        }) = MessagePack.decode_header(&bytes[..])
        else {
            return;
        };
        let mut state = self.state.lock();
        let Some(state) = state.as_mut() else { return };
        let me = state.foca.identity().clone();
        if src.node != from.node || dst.node != me.node {
            return;
        }
        if dst > me {
            // The sender knows a later identity of this node, so our disk is an old one.
            let next = Identity {
                start_number: dst.start_number.saturating_add(1),
                ..me.clone()
            };
            log_error(state.foca.change_identity(next, &mut state.effects));
        }
        match state.member(src.node).map(|known| known.id().clone()) {
            // It may be the sender whose disk is old. Show it the identity that it must outdo.
            Some(known) if known > src => self.announce(state, known, src.address),
            // foca ignores what is meant for an earlier identity, and the sender would come to
            // suspect us.
            _ if dst < me && message != Message::Announce => {
                self.announce(state, src.clone(), src.address)
            }
            _ => log_error(state.foca.handle_data(&bytes, &mut state.effects)),
        }
        let next_wakeup = state.next_wakeup();
        self.apply_effects(state);
        if state.next_wakeup() < next_wakeup {
            self.earlier_wakeup.notify_one();
        }
    }

    /// Tells the peers that this node is stopping, and falls silent.
    pub fn leave(&self) {
        if let Some(mut state) = self.state.lock().take() {
            log_error(state.foca.leave_cluster(&mut state.effects));
            self.send(&mut state);
        }
    }

    /// One task sleeps for all timers.
    async fn run_timers(self: Arc<Self>) {
        while let Some(next) = self.fire_due_wakeups() {
            let _ = tokio::time::timeout_at(next, self.earlier_wakeup.notified()).await;
        }
    }

    fn fire_due_wakeups(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let state = state.as_mut()?;
        let now = self.env.now();
        while let Some(first) = state
            .wakeups
            .first_entry()
            .filter(|first| first.key().0 <= now)
        {
            let delay = now - first.key().0;
            match first.remove() {
                Wakeup::AnnounceToMissing => self.announce_to_missing(state),
                Wakeup::Gossip => {
                    state.gossiping = false;
                    log_error(state.foca.gossip(&mut state.effects));
                }
                Wakeup::Foca(timer) => self.fire_foca_timer(state, timer, delay),
            }
            self.apply_effects(state);
        }
        state.next_wakeup()
    }

    fn fire_foca_timer(&self, state: &mut State, timer: Timer<Identity>, delay: Duration) {
        let now = self.env.now();
        match &timer {
            Timer::ChangeSuspectToDown {
                member_id,
                incarnation,
                ..
            } => {
                let suspect = Member::new(member_id.clone(), *incarnation, foca::State::Suspect);
                if state.member(member_id.node) != Some(&suspect) {
                    // It was refuted, yet foca would still tell the peer that it is down.
                    return;
                }
                if delay > PROBE_WAIT {
                    // This node was paused itself, and the refutation may be waiting unread.
                    return state.set(now + PROBE_EVERY, Wakeup::Foca(timer));
                }
            }
            Timer::RemoveDown(identity) if state.verdicts.contains_key(&identity.node) => {
                if state
                    .member(identity.node)
                    .is_some_and(|member| member.id() == identity)
                {
                    state.set(now + FORGET_AFTER, Wakeup::Foca(timer));
                }
                return;
            }
            _ => {}
        }
        log_error(state.foca.handle_timer(timer, &mut state.effects));
    }

    /// foca stops probing a peer that is down, so without this two sides would never meet again.
    fn announce_to_missing(&self, state: &mut State) {
        let mut pause = ANNOUNCE_EVERY;
        for (node, address) in self.report(state) {
            match state.verdicts[&node] {
                Verdict::Reported {
                    liveness: Liveness::Alive,
                    ..
                } => continue,
                Verdict::Reported {
                    liveness: Liveness::Down,
                    ..
                } => self.env.mark(Mark::SwimReannounced),
                Verdict::Unheard { .. } => pause = PROBE_WAIT,
            }
            let known = state.member(node).map(|member| member.id().clone());
            let identity = known.unwrap_or_else(|| Identity {
                node,
                start_number: 0,
                address: address.clone(),
            });
            self.announce(state, identity, address);
        }
        state.set(self.env.now() + pause, Wakeup::AnnounceToMissing);
    }

    /// Tells the roster what has changed, and returns its members.
    fn report(&self, state: &mut State) -> Vec<(NodeId, Arc<str>)> {
        let now = self.env.now();
        let peers: Vec<_> = self
            .roster
            .peers()
            .into_iter()
            .filter_map(|peer| Some((peer.node?, peer.address)))
            .collect();
        let known: BTreeMap<_, _> = state
            .foca
            .iter_membership_state()
            .map(|member| (member.id().node, member))
            .collect();
        let mut old_verdicts = std::mem::take(&mut state.verdicts);
        for (node, listed) in &peers {
            let old = old_verdicts
                .remove(node)
                .unwrap_or(Verdict::Unheard { since: now });
            let verdict = match (known.get(node), &old) {
                (Some(member), _) => Verdict::Reported {
                    address: member.id().address.clone(),
                    liveness: match member.state() {
                        foca::State::Down => Liveness::Down,
                        foca::State::Alive | foca::State::Suspect => Liveness::Alive,
                    },
                },
                (None, Verdict::Unheard { since }) if now - *since >= GRACE => Verdict::Reported {
                    address: listed.clone(),
                    liveness: Liveness::Down,
                },
                (None, _) => old.clone(),
            };
            if let Verdict::Reported { address, liveness } = &verdict
                && verdict != old
            {
                if *liveness == Liveness::Down {
                    self.env.mark(Mark::SwimDeclaredDown);
                }
                self.roster.observed(*node, address.clone(), *liveness);
            }
            state.verdicts.insert(*node, verdict);
        }
        peers
    }

    fn announce(&self, state: &mut State, identity: Identity, address: Arc<str>) {
        let to = Target {
            node: Some(identity.node),
            address,
        };
        let mut effects = AccumulatingRuntime::new();
        log_error(state.foca.announce(identity, &mut effects));
        if let Some((_, bytes)) = effects.to_send() {
            self.network.datagram(&to, bytes);
        }
    }

    fn apply_effects(&self, state: &mut State) {
        // After a change of identity foca probes nobody until it is next given updates.
        log_error(
            state
                .foca
                .apply_many(std::iter::empty(), false, &mut state.effects),
        );
        self.send(state);
        let now = self.env.now();
        // foca has one wait for all peers. A far one gets a round trip more, and two for the indirect probes.
        let mut round_trip = Duration::ZERO;
        while let Some((mut after, timer)) = state.effects.to_schedule() {
            match &timer {
                Timer::SendIndirectProbe { probed_id, .. } => {
                    let probed = Target {
                        node: Some(probed_id.node),
                        address: probed_id.address.clone(),
                    };
                    round_trip = self.network.round_trip(&probed).unwrap_or_default();
                    after += round_trip;
                }
                Timer::ProbeRandomMember(_) => after += 3 * round_trip,
                _ => {}
            }
            state.set(now + after, Wakeup::Foca(timer));
        }
        // foca's own gossip timer would also tick while there is nothing to say.
        if !state.gossiping && state.foca.updates_backlog() > 0 && state.foca.num_members() > 0 {
            state.gossiping = true;
            state.set(now + GOSSIP_EVERY, Wakeup::Gossip);
        }
        if std::iter::from_fn(|| state.effects.to_notify()).count() > 0 {
            self.report(state);
        }
    }

    fn send(&self, state: &mut State) {
        while let Some((to, bytes)) = state.effects.to_send() {
            self.network.datagram(
                &Target {
                    node: Some(to.node),
                    address: to.address,
                },
                bytes,
            );
        }
    }
}

struct State {
    foca: Foca<Identity, MessagePack, Xoshiro256PlusPlus, NoCustomBroadcast>,
    effects: AccumulatingRuntime<Identity>,
    /// By time, and then in the order in which they were set. `AnnounceToMissing` is always among
    /// them.
    wakeups: BTreeMap<(Instant, u64), Wakeup>,
    wakeups_set: u64,
    gossiping: bool,
    /// One for each member on the roster.
    verdicts: BTreeMap<NodeId, Verdict>,
}

impl State {
    fn member(&self, node: NodeId) -> Option<&Member<Identity>> {
        self.foca
            .iter_membership_state()
            .find(|member| member.id().node == node)
    }

    fn set(&mut self, at: Instant, wakeup: Wakeup) {
        self.wakeups_set += 1;
        self.wakeups.insert((at, self.wakeups_set), wakeup);
    }

    fn next_wakeup(&self) -> Option<Instant> {
        self.wakeups.first_key_value().map(|(&(at, _), _)| at)
    }
}

enum Wakeup {
    Foca(Timer<Identity>),
    Gossip,
    AnnounceToMissing,
}

/// What the roster has been told of a member.
#[derive(Clone, PartialEq)]
enum Verdict {
    Unheard {
        since: Instant,
    },
    Reported {
        address: Arc<str>,
        liveness: Liveness,
    },
}

/// One start of a node. Of two identities of the same node, the greater is the later.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Identity {
    node: NodeId,
    start_number: u64,
    address: Arc<str>,
}

impl foca::Identity for Identity {
    type Addr = NodeId;

    fn renew(&self) -> Option<Self> {
        Some(Self {
            start_number: self.start_number.checked_add(1)?,
            ..self.clone()
        })
    }

    fn addr(&self) -> NodeId {
        self.node
    }

    fn win_addr_conflict(&self, other: &Self) -> bool {
        self > other
    }
}

struct MessagePack;

impl Codec<Identity> for MessagePack {
    type Error = std::io::Error;

    fn encode_header(
        &mut self,
        header: &Header<Identity>,
        buf: impl BufMut,
    ) -> std::io::Result<()> {
        rmp_serde::encode::write(&mut buf.writer(), header).map_err(std::io::Error::other)
    }

    fn decode_header(&mut self, buf: impl Buf) -> std::io::Result<Header<Identity>> {
        rmp_serde::from_read(buf.reader()).map_err(std::io::Error::other)
    }

    fn encode_member(
        &mut self,
        member: &Member<Identity>,
        buf: impl BufMut,
    ) -> std::io::Result<()> {
        rmp_serde::encode::write(&mut buf.writer(), member).map_err(std::io::Error::other)
    }

    fn decode_member(&mut self, buf: impl Buf) -> std::io::Result<Member<Identity>> {
        rmp_serde::from_read(buf.reader()).map_err(std::io::Error::other)
    }
}

fn config() -> foca::Config {
    foca::Config {
        probe_period: PROBE_EVERY,
        probe_rtt: PROBE_WAIT,
        suspect_to_down_after: GRACE,
        // News that every node passes on k times misses a given node with a chance of about e^-k.
        max_transmissions: const { NonZero::new(16).unwrap() },
        max_packet_size: const { NonZero::new(MAX_DATAGRAM).unwrap() },
        remove_down_after: Some(FORGET_AFTER),
        notify_down_members: true,
        ..foca::Config::simple()
    }
}

/// foca's errors are about one packet or timer, and leave it in working order.
fn log_error(result: Result<(), foca::Error>) {
    if let Err(error) = result {
        tracing::debug!(%error, "SWIM skipped a step");
    }
}
