//! The background clients of [`Feature`]s, which draw their requests.

use std::time::Duration;

use ringkv::Type;
use tokio_util::sync::CancellationToken;

use super::random_client::RandomClient;
use crate::features::{
    CacheAnswer, CacheRequest, END_OF_TIME, End, Feature, FeatureRequest, ListOp, LockOp, Path,
    Query, RESTORED_AT, ROOMY_NAMESPACE, SortedOp, TIGHT_NAMESPACE, TimedRequest, VersionedRequest,
    Way,
};
use crate::history::Logged;
use crate::rng::Rng;
use crate::settings::Resend;
use crate::workload::{MAX_OPS_PER_KEY, MAX_UNKNOWN_PER_KEY};

/// The end of a key that is written only to evict others.
const FILLER: &str = "-filler";

/// A lock as its client last changed it. The lease may have run out since.
struct Grant {
    key: String,
    etag: String,
    revision: u64,
}

impl RandomClient {
    /// Sends the feature's requests until it is stopped.
    pub async fn run_feature(mut self, feature: Feature, stop: CancellationToken) {
        if feature == Feature::Large {
            self.load.fields = 0;
        }
        if matches!(feature, Feature::Unsynced | Feature::Large) {
            self.use_namespace(feature.to_string());
            return self.run_on_values(stop).await;
        }

        let mut grant = None;
        let mut last_read = None;
        while stop.run_until_cancelled(self.think()).await.is_some() {
            match feature {
                Feature::Mutexes => grant = self.use_lock(grant).await,
                Feature::Queues | Feature::Rankings => self.use_sequence(feature).await,
                Feature::Versions => self.use_history().await,
                Feature::Uploads => self.use_uploads().await,
                Feature::Cached => {
                    // Rounds are short, so rivals are rare unless each client has two under way.
                    let both = futures_util::join!(self.use_cache(last_read), self.use_cache(None));
                    last_read = both.1;
                }
                _ => {
                    if let Some(via) = self.draw_node() {
                        self.clients.try_any_token(via, &self.rng).await;
                    }
                }
            }
        }
    }

    /// Sends one request on the current lock, and returns the client's grant afterwards.
    async fn use_lock(&self, grant: Option<Grant>) -> Option<Grant> {
        let rng = &self.rng;
        let key = current_key(&self.clients.history.lock().timed, Feature::Mutexes);
        let grant = grant.filter(|grant| grant.key == key);
        let ttl = Duration::from_millis(rng.one_of([50, 150, 400, 1500]));

        let request = match (rng.between(0..=9), &grant) {
            (0..3, _) => TimedRequest::read_all(Type::Value, draw_way(rng)),
            (3..7, Some(grant)) => TimedRequest::Lock(LockOp::Renew {
                etag: grant.etag.clone(),
                revision: grant.revision,
                ttl,
            }),
            (7, Some(grant)) => TimedRequest::Lock(LockOp::Release {
                etag: grant.etag.clone(),
                revision: grant.revision,
            }),
            _ => TimedRequest::Lock(LockOp::Acquire {
                holder: fresh_number(rng),
                ttl,
            }),
        };
        let is_write = request.is_write();
        let via = self.draw_node()?;
        let answer = self
            .clients
            .send_timed(&key, request, via, self.with_majorities());
        match answer.await {
            Some(answer) if is_write && answer.met => Some(Grant {
                key,
                etag: answer.etag?,
                revision: answer.revision?,
            }),
            // A stale grant is often kept, since it must be refused.
            _ => grant.filter(|_| rng.chance(70)),
        }
    }

    async fn use_sequence(&self, feature: Feature) {
        let key = current_key(&self.clients.history.lock().timed, feature);
        let request = draw_on_sequence(&self.rng, feature);
        if let Some(via) = self.draw_node() {
            let settings = self.with_majorities();
            self.clients.send_timed(&key, request, via, settings).await;
        }
    }

    async fn use_history(&self) {
        let (key, request) = draw_on_history(&self.rng, &self.clients.history.lock().versioned);
        if let Some(via) = self.draw_node() {
            let mut settings = self.with_majorities();
            // A history refuses an idempotency key, and has a ticket sent again without.
            if settings.resend == Resend::WithKey {
                settings.resend = Resend::WithTicket;
            }
            let clients = &self.clients;
            let shown = clients.send_versioned(&key, request, via, settings).await;
            if shown.is_some_and(|it| it.len() > 1)
                && self.rng.chance(20)
                && let Some(context) = clients.context_of_nothing(&key, via, settings).await
            {
                let delete = VersionedRequest::DeleteNothing(context);
                clients.send_versioned(&key, delete, via, settings).await;
            }
        }
    }

    /// Returns what it has read, for a later swap.
    async fn use_cache(&self, last_read: Option<CacheAnswer>) -> Option<CacheAnswer> {
        let rng = &self.rng;
        let number = current_key_number(&self.clients.history.lock().cached, |key| {
            !key.ends_with(FILLER)
        });
        let traits = Rng::new(number as u64, "cached key");
        let namespace = traits.one_of([ROOMY_NAMESPACE, ROOMY_NAMESPACE, TIGHT_NAMESPACE]);
        let (is_counter, expires) = (traits.chance(50), traits.chance(20));
        let mut key = format!("{namespace}/item{number}");

        let fresh = fresh_number(rng);
        let request = match (rng.between(0..=19), last_read) {
            (0..7, _) if namespace == TIGHT_NAMESPACE => {
                key = format!("{namespace}/{:x}{FILLER}", rng.word());
                CacheRequest::Set(fresh, None)
            }
            (
                0..3,
                Some(CacheAnswer {
                    found: Some(item),
                    etag,
                    ..
                }),
            ) => CacheRequest::Swap(item, etag, fresh),
            (0..5, _) => CacheRequest::Get,
            (5..7, _) => CacheRequest::Read,
            (7..9, _) => CacheRequest::Set(fresh, expires.then(|| rng.millis(20..=400))),
            (9..12, _) => CacheRequest::Add(fresh),
            (12, _) => CacheRequest::Delete,
            _ if is_counter => CacheRequest::Increment(fresh),
            _ => CacheRequest::Append(fresh),
        };
        let is_read = !request.is_write();
        let (via, settings) = (self.draw_node()?, self.with_majorities());
        let answer = self.clients.send_cached(&key, request, via, settings).await;
        answer.filter(|_| is_read)
    }
}

fn draw_on_sequence(rng: &Rng, feature: Feature) -> TimedRequest {
    let of = if feature == Feature::Queues {
        Type::List
    } else {
        Type::SortedSet
    };
    let ttl = Duration::from_millis(rng.one_of([30, 100, 400, 2000]));
    match rng.between(0..=39) {
        0 => TimedRequest::Delete(of),
        1..3 => TimedRequest::Expire(of, ttl),
        3..5 => TimedRequest::Describe(of),
        5..9 => TimedRequest::read_all(of, draw_way(rng)),
        _ if of == Type::List => draw_on_list(rng, ttl),
        _ => draw_on_sorted_set(rng),
    }
}

fn draw_on_list(rng: &Rng, ttl: Duration) -> TimedRequest {
    let end = draw_end(rng);
    TimedRequest::List(match rng.between(0..=29) {
        0..16 => {
            let items = (0..rng.between(1..=3)).map(|_| fresh_number(rng));
            ListOp::Push(end, items.collect(), rng.chance(8).then_some(ttl))
        }
        16..21 => ListOp::Pop(end, rng.one_of([1, 2])),
        21 => ListOp::Trim(draw_index(rng), draw_index(rng)),
        _ => {
            let query = Query::Indexes(draw_index(rng), draw_index(rng));
            return TimedRequest::Read(query, draw_way(rng));
        }
    })
}

fn draw_on_sorted_set(rng: &Rng) -> TimedRequest {
    let end = draw_end(rng);
    // Few enough that members are met again, and that scores are equal.
    let member = rng.between(1..=16) as i64;
    let score = || rng.between(0..=8) as i64 - 4;
    let read = |query| TimedRequest::Read(query, draw_way(rng));
    match rng.between(0..=30) {
        0..12 => TimedRequest::Sorted(SortedOp::Set((member, score()))),
        12..16 => TimedRequest::Sorted(SortedOp::Increment {
            member,
            by: score(),
        }),
        16..18 => TimedRequest::Sorted(SortedOp::Remove(member)),
        18..20 => TimedRequest::Sorted(SortedOp::Pop(end, rng.one_of([1, 2]))),
        20..22 => read(Query::Ranks(draw_index(rng), draw_index(rng), end)),
        22..24 => read(Query::Scores(score() - 2, score() + 2)),
        24..28 => read(Query::RankOf(member, end)),
        _ => read(Query::ScoreOf(member)),
    }
}

fn draw_end(rng: &Rng) -> End {
    rng.one_of([End::Front, End::Back])
}

fn draw_index(rng: &Rng) -> i64 {
    rng.between(0..=12) as i64 - 6
}

/// A request and its key. The key's number decides whether it is a value or a field, which paths
/// its writes take, whether some expire, and whether it begins as a restored one.
fn draw_on_history(rng: &Rng, log: &[Logged<VersionedRequest>]) -> (String, VersionedRequest) {
    let number = current_key_number(log, |_| true);
    let traits = Rng::new(number as u64, "versioned key");
    let field = traits.one_of(["", ":f"]);
    let key = format!("{}/note{number}{field}", Feature::Versions);
    let path = rng.one_of(traits.one_of([
        [Path::Ordinary; 2],
        [Path::Conditional; 2],
        [Path::Ordinary, Path::Conditional],
    ]));
    let expires = traits.chance(30) && rng.chance(20);

    let is_restored = traits.chance(30);
    if is_restored && number == log.len() {
        let put = VersionedRequest::Put(fresh_number(rng), Path::Restored, None);
        return (key, put);
    }
    // A restore goes on to the past once it has written the current version.
    let wants_past = is_restored && log[number].answer.is_some() && log.len() < number + 12;

    let follows_expiring_put = log[number..]
        .last()
        .is_some_and(|it| it.request.ttl().is_some());

    let request = match rng.between(0..=29) {
        0..12 if follows_expiring_put => VersionedRequest::Persist,
        0..12 if wants_past => {
            let age = rng.between(1..=1_000_000) as i64;
            VersionedRequest::AddPast(fresh_number(rng), RESTORED_AT - age)
        }
        0..14 => {
            let ttl = Duration::from_millis(rng.one_of([50, 400]));
            VersionedRequest::Put(fresh_number(rng), path, expires.then_some(ttl))
        }
        14..16 => VersionedRequest::Delete(path),
        16 => VersionedRequest::DeleteKey,
        17..24 => VersionedRequest::List,
        _ => {
            let mut answers = log[number..]
                .iter()
                .filter_map(|entry| entry.answer.as_ref());
            let shown = answers.rfind(|versions| !versions.is_empty());
            let time = shown.and_then(|versions| rng.pick(versions)?.time);
            let time = time.filter(|_| rng.chance(80));
            VersionedRequest::At(time.map_or(END_OF_TIME, |time| time + rng.one_of([-1, 0, 0, 1])))
        }
    };
    (key, request)
}

fn draw_way(rng: &Rng) -> Way {
    rng.one_of([Way::Paxos, Way::Optimistic, Way::Optimistic])
}

/// From so wide a range that each number in a history points to one write.
fn fresh_number(rng: &Rng) -> i64 {
    rng.between(1 << 40..=1 << 50) as i64
}

/// The key that all clients of the feature use at present.
fn current_key(log: &[Logged<TimedRequest>], feature: Feature) -> String {
    let stem = feature.to_string();
    let number = current_key_number(log, |key| key.starts_with(&stem));
    format!("{stem}{number}")
}

/// A key is numbered by the place of its first request in the log. Clients move on to a new one
/// before the checker's search would take too long.
fn current_key_number<R: FeatureRequest>(
    log: &[Logged<R>],
    is_ours: impl Fn(&str) -> bool,
) -> usize {
    let Some(last) = log.iter().rfind(|entry| is_ours(&entry.op.key)) else {
        return log.len();
    };
    let is_on_key = |entry: &&Logged<R>| entry.op.key == last.op.key;
    let ops = log.iter().filter(is_on_key).map(|entry| &entry.op);
    let unknown = ops.clone().filter(|op| op.is_write_in_doubt());
    if ops.count() < MAX_OPS_PER_KEY && unknown.count() < MAX_UNKNOWN_PER_KEY {
        log.iter().take_while(|entry| !is_on_key(entry)).count()
    } else {
        log.len()
    }
}
