//! Following a namespace's change feed.

use std::time::Duration;

use bytes::Bytes;
use futures_util::{Stream, stream};

use super::Client;
use crate::protocol::{FeedRequest, Request};
use crate::{Error, FeedPage};

/// How long each request of a follower waits for a change.
const LONG_POLL: Duration = Duration::from_secs(30);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The keys of a namespace that change, each at least once and as it is now. The namespace needs the setting `changes`.
///
/// To keep a copy with no gap, take a cursor, then scan, and then follow from that cursor. Do so again after
/// [`Code::CursorExpired`](crate::Code::CursorExpired).
///
/// ```no_run
/// # async fn example(client: ringkv::Client) -> Result<(), ringkv::Error> {
/// use futures_util::TryStreamExt;
///
/// let feed = client.feed().prefix("user:").with_values();
/// let mut pages = std::pin::pin!(feed.follow(feed.now().await?));
/// while let Some(page) = pages.try_next().await? {
///     for item in page.items {
///         println!("{:?} is now {:?}", item.key, item.entries);
///     }
/// }
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Feed {
    client: Client,
    request: FeedRequest,
}

impl Client {
    /// The change feed of this handle's namespace.
    pub fn feed(&self) -> Feed {
        let (namespace, options) = self.scope();
        let request = FeedRequest {
            namespace,
            options,
            ..FeedRequest::default()
        };
        let client = self.clone();
        Feed { client, request }
    }
}

impl Feed {
    /// Only the keys that begin with this.
    #[must_use]
    pub fn prefix(mut self, prefix: impl AsRef<[u8]>) -> Self {
        self.request.prefix = Bytes::copy_from_slice(prefix.as_ref());
        self
    }

    /// Has the items bring their plain values.
    #[must_use]
    pub fn with_values(mut self) -> Self {
        self.request.values = true;
        self
    }

    /// A cursor for the changes from here on.
    pub async fn now(&self) -> Result<String, Error> {
        let request = Request::Feed(Box::new(self.request.clone()));
        Ok(self.client.ask::<FeedPage>(request).await?.cursor)
    }

    /// The next page. While nothing has changed it waits for `at_most`, which may be five minutes.
    pub async fn read(&self, cursor: &str, at_most: Duration) -> Result<FeedPage, Error> {
        let request = FeedRequest {
            cursor: Some(cursor.into()),
            at_most,
            ..self.request.clone()
        };
        self.client.ask(Request::Feed(Box::new(request))).await
    }

    /// Page after page, of which some are empty and only bring a later cursor. While the cluster is unavailable, it gives
    /// an error each second and goes on. Any other error ends it.
    pub fn follow(
        &self,
        cursor: String,
    ) -> impl Stream<Item = Result<FeedPage, Error>> + Send + use<> {
        let first = Some((self.clone(), cursor, Duration::ZERO));
        stream::unfold(first, async |state| {
            let (feed, cursor, pause) = state?;
            if !pause.is_zero() {
                tokio::time::sleep(pause).await;
            }
            let outcome = feed.read(&cursor, LONG_POLL).await;
            let next = match &outcome {
                Ok(page) => Some((feed, page.cursor.clone(), Duration::ZERO)),
                Err(error) if error.code.is_failure() => Some((feed, cursor, RETRY_PAUSE)),
                Err(_) => None,
            };
            Some((outcome, next))
        })
    }
}
