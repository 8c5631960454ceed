//! Uploads and downloads. They go through ringkv's own client, which has a part in keeping them whole.

use std::ops::Range;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use ringkv::internal::{
    Backend, KeyOp, KeyRequest, Request, Response, begin_upload, client_of, lost_answer,
};
use ringkv::{Applied, Client, Code, Condition, Download, Error, Ttl, Upload};
use tokio::time::sleep;

use super::clients::{Answer, Clients, ValueRequest, split_path};
use super::random_client::RandomClient;
use crate::downloads::{Downloaded, Fetched, UNFINISHED, UPLOADS_NAMESPACE, content_of};
use crate::history::{Kind, Op, Outcome};
use crate::settings::Settings;
use crate::violation::Promise;
use crate::world::{MachineId, Tag, Unanswered};

const WHOLE: Range<u64> = 0..u64::MAX;

/// A client's way to one node.
struct Link {
    clients: Clients,
    via: MachineId,
    settings: Settings,
    /// To the last get or put, as opposed to the requests on chunks.
    answer: Mutex<Option<Answer>>,
    is_cut: Mutex<bool>,
}

impl Backend for Link {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<Response, Error>> {
        Box::pin(async move {
            let is_on_chunks = matches!(
                request,
                Request::Key(KeyRequest {
                    op: KeyOp::Upload(_) | KeyOp::GetChunk { .. },
                    ..
                })
            );
            let answer = if *self.is_cut.lock() {
                Err(Unanswered::NotRunning)
            } else {
                let sent = self.clients.exchange_once(self.via, request, self.settings);
                sent.await
            };
            if !is_on_chunks {
                *self.answer.lock() = Some(answer.clone());
            }
            self.check(&answer);
            match answer {
                Ok(answer) => answer,
                Err(Unanswered::NotRunning) => {
                    let mut unsent = lost_answer();
                    unsent.applied = Applied::No;
                    Err(unsent)
                }
                Err(_) => Err(lost_answer()),
            }
        })
    }
}

impl Link {
    fn open(clients: &Clients, request: &ValueRequest) -> (Arc<Self>, Client) {
        let link = Arc::new(Self {
            clients: clients.clone(),
            via: request.via,
            settings: request.settings,
            answer: Mutex::default(),
            is_cut: Mutex::default(),
        });
        let client = client_of(link.clone()).namespace(split_path(&request.key).0);
        (link, client.with_options(request.settings.write_options()))
    }

    fn check(&self, answer: &Answer) {
        let violation = match answer {
            Err(Unanswered::Hung) => {
                Promise::KeepsRunning.broken("a request on a large value outlived its deadline")
            }
            Ok(Err(error)) if matches!(error.code, Code::BadRequest | Code::TooLarge) => {
                Promise::TruthfulAnswers.broken(format!("a large value's client was told: {error}"))
            }
            _ => return,
        };
        self.clients.cluster.journal.fail(violation);
    }
}

impl Clients {
    /// A put or a get of a large value, as one request of the history.
    pub(super) async fn send_large(&self, request: &ValueRequest) -> Tag {
        let (tag, op) = self.begin(request);
        let (link, client) = Link::open(self, request);
        let key = split_path(&request.key).1;
        let KeyOp::Put { context, .. } = op else {
            let found = client.download(key).await;
            self.end(tag, link.answer.lock().take().expect("a get was sent"));
            let read = self.history.lock().ops[tag.0].clone();
            for version in found.into_iter().flat_map(|it| it.versions) {
                self.fetch(&read, version, WHOLE).await;
            }
            return tag;
        };

        let answer = match write_all(&client, key, &tag.media_type()).await {
            Ok(upload) => {
                let outcome = upload.finish(context).await;
                let of_put = link.answer.lock().take();
                of_put.unwrap_or(Ok(outcome.map(Response::Written)))
            }
            Err(error) => Ok(Err(error)),
        };
        self.end(tag, answer);
        tag
    }

    /// Reads a part of a version that `read` has shown, and logs what came of that.
    async fn fetch(&self, read: &Op, version: Download, range: Range<u64>) {
        let media_type = version.content_type().unwrap_or_default().to_owned();
        let content = content_of(&media_type);
        let within = |offset: u64| offset.min(content.len() as u64) as usize;
        let expected = &content[within(range.start)..within(range.end)];

        let has_right_size = version.size() == content.len() as u64;
        let mut version = version.range(range);
        let mut bytes = Vec::new();
        let result = loop {
            match version.next().await {
                Ok(Some(piece)) => bytes.extend(piece),
                Ok(None) if bytes == expected && has_right_size => break Fetched::Right,
                Ok(None) => break Fetched::Wrong,
                Err(_) if !expected.starts_with(&bytes) => break Fetched::Wrong,
                Err(error) if error.detail.contains("is lost") => break Fetched::Lost,
                Err(error) if error.code == Code::Internal => break Fetched::Wrong,
                Err(error) if error.code == Code::ConditionFailed => break Fetched::Gone,
                Err(_) => break Fetched::Failed,
            }
        };
        let op = Op {
            ended: self.moment(&mut self.history.lock(), read.via),
            ..read.clone()
        };
        tracing::debug!("{}: download of {media_type} -> {result:?}", op.key);
        self.downloads.lock().push(Downloaded {
            op,
            media_type,
            result,
        });
    }
}

impl RandomClient {
    /// Does one thing to a key in the namespace of uploads.
    pub(super) async fn use_uploads(&self) {
        let rng = &self.rng;
        let Some(via) = self.draw_node() else { return };
        let key = format!("film{}", rng.between(1..=3));
        let ttl = Ttl::For(rng.millis(50..=3000));
        let settings = Settings {
            ttl: Some(ttl).filter(|_| rng.chance(20)),
            ..self.with_majorities()
        };
        let path = format!("{UPLOADS_NAMESPACE}/{key}");
        let request = ValueRequest::new(Kind::Get, &path, via, settings);
        let (link, client) = Link::open(&self.clients, &request);

        match rng.between(0..=19) {
            0..7 => self.download(&request, &client).await,
            7 => _ = client.touch(&key, ttl).await,
            8 => _ = client.delete(&key, None).await,
            9 => {
                let upload = write_all(&client, &key, UNFINISHED).await;
                // Otherwise the client says that it has given up.
                *link.is_cut.lock() = rng.chance(50);
                drop(upload);
            }
            _ => self.upload(&path, &client).await,
        }
    }

    async fn upload(&self, path: &str, client: &Client) {
        let rng = &self.rng;
        let media_type = format!("sim/{:x}", rng.word());
        let Ok(upload) = write_all(client, split_path(path).1, &media_type).await else {
            return;
        };
        // For so long, at times, that the cluster gives up on it.
        if rng.chance(4) {
            sleep(rng.millis(2000..=25_000)).await;
        }
        let outcome = match rng
            .pick(&[Condition::Absent, Condition::Present])
            .filter(|_| rng.chance(60))
        {
            Some(condition) => upload.finish_if(condition).await.map(drop),
            None => upload.finish(None).await.map(drop),
        };
        tracing::debug!("{path}: upload of {media_type} -> {outcome:?}");
        if outcome.is_err_and(|error| error.applied == Applied::No) {
            self.clients.refused_uploads.lock().insert(media_type);
        }
    }

    async fn download(&self, request: &ValueRequest, client: &Client) {
        let Self { clients, rng, .. } = self;
        let mut read = clients.pending_op(&mut clients.history.lock(), request);
        let Ok(found) = client.download(split_path(&request.key).1).await else {
            return;
        };
        read.outcome = Outcome::plain_success();
        // The value may be replaced meanwhile.
        if rng.chance(10) {
            sleep(rng.millis(0..=5000)).await;
        }
        for version in found.versions {
            let start = rng.between(0..=60) as u64;
            let part = start..start + rng.between(0..=40) as u64;
            clients
                .fetch(&read, version, if rng.chance(50) { WHOLE } else { part })
                .await;
        }
    }
}

/// An upload that has only to be finished.
async fn write_all(client: &Client, key: &str, media_type: &str) -> Result<Upload, Error> {
    let upload = begin_upload(client, key.as_bytes()).await?;
    let mut upload = upload.with_content_type(media_type);
    upload.write(&content_of(media_type)).await?;
    Ok(upload)
}
