//! The background client that queries documents, the steps on indexes, and their checks at rest.

use ringkv::internal::{Request, Response};
use ringkv::{Code, RegionalQuorum};
use tokio_util::sync::CancellationToken;

use super::clients::{Clients, ValueRequest};
use super::player::Player;
use super::poller::{PATIENCE, Poller};
use super::random_client::RandomClient;
use crate::documents::{Answer, Answered, FIELDS, NAMESPACE, Query, VALUES};
use crate::history::{Kind, Op, Outcome};
use crate::rng::Rng;
use crate::script::{ExpectedOutcome, IndexChange};
use crate::settings::Settings;
use crate::violation::{Promise, Verdict};
use crate::world::{MachineId, Tag, Unanswered};

/// How many queries must succeed at each convergence.
const AUDIT_QUERIES: usize = 6;

impl RandomClient {
    pub async fn run_queries(self, stop: CancellationToken) {
        while stop.run_until_cancelled(self.think()).await.is_some() {
            if let Some(mut get) = self.draw_request() {
                get.settings.sloppy = false;
                let query = Query::draw(&self.rng);
                let _ = self
                    .clients
                    .query(query, get.via, get.settings, || self.draw_node())
                    .await;
            }
        }
    }
}

impl Clients {
    /// Reads all pages of a query, each through a node of its own, and logs the answer. Fails with the code of an error, if one came.
    async fn query(
        &self,
        query: Query,
        via: MachineId,
        settings: Settings,
        next_node: impl Fn() -> Option<MachineId>,
    ) -> Result<(), Option<Code>> {
        let get = ValueRequest::new(Kind::Get, NAMESPACE, via, settings);
        let mut op = self.pending_op(&mut self.history.lock(), &get);
        let mut request = query.request();
        request.options = settings.read_options();
        if self.cluster.shape.is_limited && query.is_on_maps {
            request.limits.get_or_insert_default().families = FIELDS.map(String::from).into();
        }
        // A local quorum is that of one region.
        let is_local = settings.regional_r == Some(RegionalQuorum::Local);

        let mut node = via;
        let mut items = Vec::new();
        let answer = loop {
            match self
                .ask_query(node, Request::Query(Box::new(request.clone())), settings)
                .await?
            {
                Response::Page(page) => {
                    items.extend(page.items.iter().map(|item| {
                        let siblings = item.entries.iter().map(|it| Tag::of(&it.value.bytes));
                        (
                            String::from_utf8_lossy(&item.name).into_owned(),
                            Vec::from_iter(siblings),
                        )
                    }));
                    request.cursor = page.cursor;
                }
                Response::Totals(totals) => {
                    let sum = totals[0]
                        .sum
                        .as_ref()
                        .and_then(|it| it.as_str().parse().ok());
                    break Answer::Totals {
                        count: totals[0].count,
                        sum: sum.unwrap_or(u64::MAX),
                    };
                }
                other => panic!("a query was answered by {other:?}"),
            }
            if request.cursor.is_none() {
                break Answer::Listed(items);
            }
            node = next_node().filter(|_| !is_local).unwrap_or(via);
        };

        op.ended = self.moment(&mut self.history.lock(), via);
        op.is_part = true;
        op.outcome = read_of(Vec::new());
        self.cluster
            .journal
            .trace(via, via, format!("{answer:?}").as_bytes());
        tracing::debug!("{query:?} -> {answer:?}, in {:?}", op.latency());
        self.record_shown_values(&op, &answer);
        self.queries.lock().push(Answered { op, query, answer });
        Ok(())
    }

    async fn ask_query(
        &self,
        via: MachineId,
        request: Request,
        settings: Settings,
    ) -> Result<Response, Option<Code>> {
        let fail = |promise: Promise, detail| self.cluster.journal.fail(promise.broken(detail));
        match self.exchange_once(via, request, settings).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(error)) => {
                if matches!(
                    error.code,
                    Code::BadRequest | Code::Internal | Code::TooLarge
                ) {
                    fail(
                        Promise::TruthfulAnswers,
                        format!("a query was told: {error}"),
                    );
                }
                Err(Some(error.code))
            }
            Err(why) => {
                if why == Unanswered::Hung {
                    fail(
                        Promise::KeepsRunning,
                        "a query outlived its deadline".into(),
                    );
                }
                Err(None)
            }
        }
    }

    fn record_shown_values(&self, op: &Op, answer: &Answer) {
        let Answer::Listed(items) = answer else {
            return;
        };
        for (key, siblings) in items.iter().filter(|(key, _)| key.starts_with(VALUES)) {
            self.history.lock().ops.push(Op {
                key: format!("{NAMESPACE}/{key}"),
                outcome: read_of(siblings.clone()),
                ..op.clone()
            });
        }
    }
}

impl Player {
    pub(super) async fn change_index(
        &mut self,
        change: &IndexChange,
        expected: &ExpectedOutcome,
    ) -> Verdict {
        let Some(via) = self.any_node() else {
            return expected.check_unsent();
        };
        let (namespace, name) = (change.namespace.clone(), change.name.clone());
        let request = match change.definition.clone() {
            Some(definition) => Request::CreateIndex {
                namespace,
                name,
                definition,
            },
            None => Request::DropIndex { namespace, name },
        };
        let clients = self.clients.clone();
        let send = async move { clients.exchange(via, request, Settings::default()).await };
        if expected.is_background() {
            self.background.spawn(async move { _ = send.await });
            return Ok(());
        }
        expected.check_answer(&send.await)
    }

    /// At rest, every index comes to be built and to have just the entries of its records, and queries succeed.
    pub(super) async fn audit_indexes(&self) -> Verdict {
        let poller = Poller::new(PATIENCE);
        for id in self.in_service() {
            // The entries of a damaged record are never found again.
            let was_damaged = self
                .clients
                .history
                .lock()
                .eras
                .iter()
                .any(|era| era.lost.contains(&id));
            loop {
                let faults = self.cluster.disk(id).index_faults();
                if faults.unfinished + faults.missing == 0 && (faults.stray == 0 || was_damaged) {
                    break;
                }
                let detail = format!("the indexes of {} have {faults:?}", self.cluster.name(id));
                poller.wait(Promise::Queries.broken(detail)).await?;
            }
        }

        if self.clients.queries.lock().is_empty() {
            return Ok(());
        }
        let rng = Rng::new(
            self.cluster.seed,
            &format!("audit of queries {}", self.clients.history.lock().tick()),
        );
        for query in std::iter::repeat_with(|| Query::draw(&rng)).take(AUDIT_QUERIES) {
            while let Some(via) = self.any_node() {
                match self
                    .clients
                    .query(query.clone(), via, Settings::default(), || self.any_node())
                    .await
                {
                    Ok(()) | Err(Some(Code::IndexNeeded | Code::UnknownNamespace)) => break,
                    Err(code) => {
                        let detail = format!("{query:?} fails with no fault on: {code:?}");
                        poller.wait(Promise::NoMaster.broken(detail)).await?;
                    }
                }
            }
        }
        Ok(())
    }
}

fn read_of(values: Vec<Tag>) -> Outcome {
    Outcome::Read {
        values,
        context: String::new().into(),
        sloppy: false,
    }
}
