//! Plain values: one record for each key.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Context, Entry, MAX_KEY, MAX_VALUE, Options, Read, Value, Written};
use crate::cluster::{Cluster, OVERDUE, View};
use crate::coordinator::{Coordinator, Found, Purpose};
use crate::ring::{Quorum, Shard};
use crate::transport::{Demand, Edit};
use crate::version::{Address, Dot, Payload, Seen};
use crate::{Code, Error};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_CONTENT_TYPE: usize = 256;

/// A request about one key that has passed its checks, with the namespace's defaults filled in.
pub struct Key {
    pub view: Arc<View>,
    pub shard: Shard,
    pub address: Address,
    began: Instant,
    pub deadline: Instant,
    read: Demand,
    write: Demand,
    /// The client asked for a W below R, and said nothing of R.
    write_needs_fewer: bool,
}

impl Key {
    pub fn new(cluster: &Cluster, namespace: &str, key: &[u8], options: &Options) -> Result<Self, Error> {
        let view = cluster.member()?;
        let Some(namespace) = view.namespaces.get(namespace) else {
            let name: String = namespace.chars().take(64).collect();
            return Err(Error::new(Code::UnknownNamespace, format!("there is no namespace {name:?}")));
        };
        if key.is_empty() {
            return Err(Error::new(Code::BadRequest, "the key is empty"));
        }
        check_size("key", key.len(), MAX_KEY)?;
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Error::new(Code::BadRequest, "timeout must be above zero, and five minutes at most"));
        }
        let demand = |name: &str, asked: Option<Quorum>, default: Quorum| match asked.unwrap_or(default) {
            Quorum::Count(count) if !(1..=namespace.n).contains(&count) => Err(Error::new(
                Code::BadQuorum,
                format!("{name} is {count}, but must be from 1 to N, which is {}", namespace.n),
            )),
            quorum => Ok(Demand { quorum, sloppy: options.sloppy.unwrap_or(namespace.sloppy) }),
        };
        let (read, write) = (demand("r", options.r, namespace.r)?, demand("w", options.w, namespace.w)?);
        if view.expected_nodes > 0 {
            let detail = format!("the cluster is still forming, and needs {} nodes", view.expected_nodes);
            return Err(Error::new(Code::Unavailable, detail));
        }
        let needs_fewer = write.quorum.of(namespace.n.into()) < read.quorum.of(namespace.n.into());
        let began = cluster.env.now();
        Ok(Self {
            shard: view.shard_of(namespace.id, key),
            address: Address::head(key),
            began,
            deadline: began + timeout,
            write_needs_fewer: options.r.is_none() && needs_fewer,
            read,
            write,
            view,
        })
    }

    pub async fn get(self, coordinator: &Coordinator, in_haste: bool) -> Result<Read, Error> {
        let (view, purpose) =
            (self.view.clone(), if in_haste { Purpose::ValuesInHaste } else { Purpose::Values });
        let found =
            coordinator.read(view, self.shard, &self.address, self.read, purpose, self.deadline).await?;
        let entries = found.record.versions().iter().map(|version| {
            let Payload { bytes, content_type } = version.payload.clone();
            Entry { value: Value { bytes, content_type }, etag: etag(version.dot) }
        });
        Ok(Read {
            entries: entries.collect(),
            context: self.context(&Seen::all_of(&found.record)),
            sloppy: found.sloppy,
        })
    }

    /// Writes the value, or deletes for `None`. Without a context it replaces what a read would return.
    pub async fn set(
        self,
        coordinator: &Coordinator,
        value: Option<Value>,
        context: Option<Context>,
    ) -> Result<Written, Error> {
        let payload = value.map(payload).transpose()?;
        let (seen, responsive) = match context {
            Some(context) => (self.seen(&context)?, Default::default()),
            None => {
                let found = self.look(coordinator).await?;
                (Seen::all_of(&found.record), found.responsive)
            }
        };
        let edit = Edit { shard: self.shard, address: self.address.clone(), seen, payload };
        let receipt =
            coordinator.write(self.view.clone(), &edit, self.write, &responsive, self.deadline).await?;
        Ok(Written {
            context: self.context(&receipt.seen),
            etag: receipt.dot.map(etag),
            sloppy: receipt.sloppy,
        })
    }

    /// A client that lowers only W wants to write with few replicas up, so this read then makes do with W.
    async fn look(&self, coordinator: &Coordinator) -> Result<Found, Error> {
        let read = |demand, until| {
            coordinator.read(self.view.clone(), self.shard, &self.address, demand, Purpose::Outline, until)
        };
        if !self.write_needs_fewer {
            return read(self.read, self.deadline).await;
        }
        match read(self.read, self.began + OVERDUE.min((self.deadline - self.began) / 2)).await {
            Ok(found) => Ok(found),
            Err(_) => read(self.write, self.deadline).await,
        }
    }

    fn context(&self, seen: &Seen) -> Context {
        Context(seen.encode(self.binding()))
    }

    fn seen(&self, context: &Context) -> Result<Seen, Error> {
        Seen::decode(context.as_str(), self.binding())
            .ok_or_else(|| Error::new(Code::BadContext, "the context is damaged, or belongs to another key"))
    }

    /// Actors serve many keys, so another key's context would kill versions that its holder never saw.
    fn binding(&self) -> u64 {
        xxh3_64_with_seed(self.address.as_bytes(), self.view.cluster.0 ^ u64::from(self.shard.namespace.0))
    }
}

fn payload(Value { bytes, content_type }: Value) -> Result<Payload, Error> {
    check_size("value", bytes.len(), MAX_VALUE)?;
    if let Some(content_type) = &content_type {
        check_size("content type", content_type.len(), MAX_CONTENT_TYPE)?;
        if !content_type.bytes().all(|byte| byte == b'\t' || (b' '..=b'~').contains(&byte)) {
            return Err(Error::new(Code::BadRequest, "the content type must be printable ASCII"));
        }
    }
    Ok(Payload { bytes, content_type })
}

fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::new(Code::TooLarge, format!("the {what} has {size} bytes, and the limit is {limit}")))
}

fn etag(dot: Dot) -> String {
    format!("{:x}-{:x}", dot.counter, dot.actor.0)
}
