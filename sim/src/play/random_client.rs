//! A background client, which draws its requests.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringkv::{Quorum, RegionalQuorum, Selection, Ttl};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use super::clients::{Clients, ValueRequest};
use super::groups::{MAP, MapChange};
use crate::documents;
use crate::history::{Kind, TypedOp};
use crate::loss::key_of;
use crate::rng::Rng;
use crate::script::Load;
use crate::settings::{Resend, Settings};
use crate::typed::{Invocation, MAP_PREFIX};
use crate::workload::Workload;
use crate::world::{Machine, MachineId};

/// There are this many keys in all for each hot one.
const KEYS_PER_HOT_KEY: usize = 9;

pub struct RandomClient {
    pub(super) clients: Clients,
    pub(super) load: Load,
    /// The nodes that it uses, or `None` for whichever serve.
    via: Option<Vec<MachineId>>,
    /// What its keys of plain values begin with: nothing, or a namespace and a `/`.
    namespace: String,
    pub(super) rng: Rng,
}

impl RandomClient {
    pub fn new(clients: Clients, load: Load, via: Option<Vec<MachineId>>, rng: Rng) -> Self {
        Self {
            clients,
            load,
            via,
            namespace: String::new(),
            rng,
        }
    }

    /// Has the client keep its values in this namespace, and send requests on one at a time.
    pub(super) fn use_namespace(&mut self, name: String) {
        self.namespace = name + "/";
        self.load.groups = 0;
    }

    /// Sends requests on plain values and map fields until it is stopped.
    pub async fn run_on_values(self, stop: CancellationToken) {
        // A causal context is kept until the client next meets its key, so some are very old.
        let mut contexts = BTreeMap::new();
        while stop.run_until_cancelled(self.think()).await.is_some() {
            let Some(mut request) = self.draw_request() else {
                continue;
            };
            if self.is_on_documents()
                && request.kind == Kind::Delete
                && request.is_on_field()
                && self.rng.chance(40)
            {
                let on_field = |field| ValueRequest {
                    key: format!("{}:{field}", key_of(&request.key)),
                    ..request.clone()
                };
                self.clients
                    .change_map(MapChange::Clear, documents::FIELDS.map(on_field).into())
                    .await;
                continue;
            }
            if self.rng.chance(self.load.groups) {
                self.send_group(request).await;
                continue;
            }

            let needs_context = request.kind != Kind::Get && !self.rng.chance(self.load.blind);
            if needs_context {
                let kept = contexts.get(&request.key).copied();
                request.basis = kept.filter(|_| self.rng.chance(60));
            }
            if needs_context && request.basis.is_none() {
                let get = ValueRequest {
                    kind: Kind::Get,
                    ..request.clone()
                };
                let read = self.clients.send(get).await;
                if !self.clients.succeeded(read) {
                    continue;
                }
                request.basis = Some(read);
            }

            let key = request.key.clone();
            let tag = self.clients.send(request).await;
            if self.clients.succeeded(tag) {
                contexts.insert(key, tag);
            }
        }
    }

    /// Sends the requests of a typed workload until it is stopped.
    pub async fn run_workload(self, workload: Workload, stop: CancellationToken) {
        let uses_sorted_sets = self.clients.cluster.seed % 2 == 1;
        let mut known_etag = None;
        while stop.run_until_cancelled(self.think()).await.is_some() {
            if workload == Workload::Leases {
                self.watch_expiring_key(&stop).await;
                continue;
            }
            let (key, invocation) = workload.draw(
                uses_sorted_sets,
                &self.rng,
                &self.clients.history.lock(),
                known_etag.take(),
            );
            known_etag = self
                .send_typed(&key, invocation)
                .await
                .and_then(TypedOp::lesson);
        }
    }

    /// Writes a new key with a time to live, and reads it six times. Before the third read it may
    /// renew the key, delete it, or do both at once.
    async fn watch_expiring_key(&self, stop: &CancellationToken) {
        let rng = &self.rng;
        let prefix = rng.one_of(["lease", MAP_PREFIX]);
        let key = format!("{prefix}-{:x}", rng.word() >> 32);
        let draw_ttl = || Duration::from_millis(rng.one_of([300, 1500, 4000, 60_000]));
        self.send_typed(&key, Invocation::Lease(draw_ttl())).await;

        for read in 0..6 {
            let maybe_send = async |percent, invocation| {
                if read == 2 && rng.chance(percent) {
                    self.send_typed(&key, invocation).await;
                }
            };
            futures_util::join!(
                maybe_send(60, Invocation::Renew(draw_ttl())),
                maybe_send(30, Invocation::Revoke)
            );

            let pause = sleep(rng.millis(1..=700));
            if stop.run_until_cancelled(pause).await.is_none() {
                return;
            }
            self.send_typed(&key, Invocation::Look).await;
        }
    }

    /// The load's settings with majorities, whatever its quorums are, as the types' promises need
    /// them.
    pub(super) fn with_majorities(&self) -> Settings {
        Settings {
            r: Quorum::Majority,
            w: Quorum::Majority,
            regional_r: None,
            regional_w: None,
            sloppy: false,
            resend: self.draw_resend(),
            ..self.load.settings
        }
    }

    pub(super) fn draw_resend(&self) -> Resend {
        if self.load.resends == 0 || !self.rng.chance(self.load.resends) {
            return Resend::Never;
        }
        self.rng.one_of([Resend::WithTicket, Resend::WithKey])
    }

    async fn send_typed(&self, key: &str, invocation: Invocation) -> Option<TypedOp> {
        let settings = self.with_majorities();
        let via = self.draw_node()?;
        let number = self
            .clients
            .send_typed(key, invocation, via, settings)
            .await;
        Some(self.clients.history.lock().deeds[number].clone())
    }

    /// Sends a request on several values, of the same sort as `drawn`.
    async fn send_group(&self, drawn: ValueRequest) {
        let on_field = |name: &String| ValueRequest {
            key: format!("{MAP}:{name}"),
            ..drawn.clone()
        };
        match drawn.kind {
            Kind::Get => self.send_listing(drawn).await,
            _ if !drawn.is_on_field() => self.send_batch(drawn).await,
            Kind::Put => {
                let names = self.rng.shuffled(self.all_names());
                let puts = names.iter().take(3).map(on_field).collect();
                self.clients.change_map(MapChange::SetFields, puts).await;
            }
            Kind::Delete => {
                let deletes = self.all_fields().iter().map(on_field).collect();
                self.clients.change_map(MapChange::Clear, deletes).await;
            }
        }
    }

    /// Lists some keys or fields in small pages, each from a node of its own.
    async fn send_listing(&self, mut drawn: ValueRequest) {
        let prefix = format!("k{}", self.rng.between(1..=self.load.keys.min(9)));
        let mut names = self.all_names();
        names.retain(|name| name.starts_with(&prefix));

        let mut selection = Selection::prefix(&prefix);
        selection.values = true;
        selection.reverse = self.rng.chance(50);
        selection.limit = Some(self.rng.between(1..=4));

        drawn.settings.sloppy = false;
        let map = drawn.is_on_field().then_some(MAP);
        self.clients
            .list(map, selection, names, drawn, || self.draw_node())
            .await;
    }

    /// Sends `drawn` in a batch with up to three more requests.
    async fn send_batch(&self, drawn: ValueRequest) {
        let mut requests: Vec<_> = (0..3)
            .filter_map(|_| self.draw_request())
            .filter(|other| !other.is_on_field())
            .map(|other| ValueRequest::new(other.kind, &other.key, drawn.via, drawn.settings))
            .collect();
        requests.push(drawn);
        self.clients.batch(requests).await;
    }

    /// The names of all keys that the load uses, which are also those of the map's fields.
    fn all_names(&self) -> Vec<String> {
        let numbers = 1..=KEYS_PER_HOT_KEY * self.load.keys;
        numbers.map(|number| format!("k{number}")).collect()
    }

    /// All that a delete of the map can remove. Earlier clients may have used more names than these.
    fn all_fields(&self) -> Vec<String> {
        let mut names = self.all_names();
        let history = self.clients.history.lock();
        let fields = history
            .ops
            .iter()
            .filter_map(|op| op.key.strip_prefix(MAP)?.strip_prefix(':'));
        let earlier =
            BTreeSet::from_iter(fields.filter(|field| names.iter().all(|it| it != field)));
        names.extend(earlier.into_iter().map(String::from));
        names
    }

    fn is_on_documents(&self) -> bool {
        self.namespace.strip_suffix('/') == Some(documents::NAMESPACE)
    }

    fn draw_document(&self, is_hot: bool) -> String {
        let Self { rng, namespace, .. } = self;
        let number = rng.between(1..=if is_hot { 4 } else { 8 + 2 * self.load.keys });
        if rng.chance(35) {
            let field = rng.one_of(documents::FIELDS);
            return format!("{namespace}{}{}:{field}", documents::MAPS, number % 6);
        }
        format!("{namespace}{}{number}", documents::VALUES)
    }

    pub(super) fn think(&self) -> Sleep {
        sleep(Duration::from_millis(1) + self.rng.up_to(2 * self.load.think))
    }

    pub(super) fn draw_node(&self) -> Option<MachineId> {
        match &self.via {
            Some(nodes) => self.rng.pick(nodes),
            None => self
                .rng
                .pick(&self.clients.cluster.machines_where(Machine::serves)),
        }
    }

    /// `None` if no node serves.
    pub(super) fn draw_request(&self) -> Option<ValueRequest> {
        let Self { load, rng, .. } = self;
        let via = self.draw_node()?;
        let is_hot = rng.chance(60);
        let is_read = rng.chance(load.reads);
        let is_delete = rng.chance(load.deletes);
        let kind = if is_read {
            Kind::Get
        } else if is_delete {
            Kind::Delete
        } else {
            Kind::Put
        };

        let mut settings = Settings {
            sloppy: rng.chance(load.sloppy),
            ..load.settings
        };
        if rng.chance(load.mixed) {
            let quorums = [Quorum::Count(1), Quorum::Majority, Quorum::All];
            settings.r = rng.one_of(quorums);
            settings.w = rng.one_of(quorums);
        }
        if load.regional > 0 && rng.chance(load.regional) {
            use RegionalQuorum::{Each, Local};
            let pairs = [(Local, Local), (Local, Local), (Local, Each), (Each, Local)];
            let (r, w) = rng.one_of(pairs);
            (settings.regional_r, settings.regional_w) = (Some(r), Some(w));
        }

        if self.is_on_documents() {
            if kind == Kind::Put && rng.chance(8) {
                settings.ttl = Some(Ttl::For(rng.millis(100..=3000)));
            }
            let key = self.draw_document(is_hot);
            return Some(ValueRequest::new(kind, &key, via, settings));
        }
        let is_field = rng.chance(load.fields);
        let keys = if is_hot {
            load.keys
        } else {
            KEYS_PER_HOT_KEY * load.keys
        };
        let name = format!("k{}", rng.between(1..=keys));
        let key = if is_field {
            format!("{MAP}:{name}")
        } else {
            name
        };
        let key = self.namespace.clone() + &key;
        Some(ValueRequest::new(kind, &key, via, settings))
    }
}
