//! A request's namespace, quorums and deadline, once they have passed their checks.

use std::fmt::Write as _;
use std::sync::Arc;

use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Keyspace;
use crate::cluster::View;
use crate::config::Namespace;
use crate::coordinator::Coordinator;
use crate::env::Env;
use crate::protocol::{
    Conflicts, Context, DEFAULT_TIMEOUT, Entry, MAX_TIMEOUT, NamespaceId, Options, Quorum, Storage,
    Ttl, Value, WallTime,
};
use crate::transport::Consistency;
use crate::version::{Address, CausalContext, Dot, Expiry, Header, Payload, Record, Role, Version};
use crate::{Code, Error};

pub struct Scope<'a> {
    pub(super) keyspace: &'a Arc<Keyspace>,
    pub(super) coordinator: &'a Coordinator,
    pub view: Arc<View>,
    pub namespace: Namespace,
    /// The one reading of the wall clock by which the request judges expiry.
    pub(super) now: WallTime,
    pub began: Instant,
    pub deadline: Instant,
    pub(super) read: Consistency,
    pub(super) write: Consistency,
    /// The client asked for a W below R, and said nothing of R.
    pub(super) write_needs_fewer: bool,
    /// The node is busy.
    pub under_load: bool,
    /// A write replaces all that its minter holds, so that many racing ones cannot pile up siblings.
    pub overrules: bool,
}

impl<'a> Scope<'a> {
    pub fn new(
        keyspace: &'a Arc<Keyspace>,
        namespace: &str,
        options: &Options,
    ) -> Result<Self, Error> {
        let view = keyspace.coordinator.replica().cluster().member()?;
        Self::of(keyspace, *view.find_namespace(namespace)?, view, options)
    }

    /// For the node's own work, with strict majorities.
    pub(super) fn internal(
        keyspace: &'a Arc<Keyspace>,
        id: NamespaceId,
        deadline: Instant,
    ) -> Result<Self, Error> {
        let view = keyspace.coordinator.replica().cluster().member()?;
        let dropped = || Error::new(Code::UnknownNamespace, "the namespace has been dropped");
        let majority = Some(Quorum::Majority);
        let options = Options {
            r: majority,
            w: majority,
            sloppy: Some(false),
            ..Options::default()
        };
        Ok(Self {
            deadline,
            ..Self::of(
                keyspace,
                *view.namespace(id).ok_or_else(dropped)?,
                view,
                &options,
            )?
        })
    }

    fn of(
        keyspace: &'a Arc<Keyspace>,
        namespace: Namespace,
        view: Arc<View>,
        options: &Options,
    ) -> Result<Self, Error> {
        let (coordinator, env) = (&keyspace.coordinator, keyspace.coordinator.replica().env());
        let timeout = options.timeout.unwrap_or(DEFAULT_TIMEOUT);
        if timeout.is_zero() || timeout > MAX_TIMEOUT {
            return Err(Error::new(
                Code::BadRequest,
                "timeout must be above zero, and five minutes at most",
            ));
        }
        let sloppy = options.sloppy.unwrap_or(namespace.sloppy);
        let read = Consistency {
            quorum: namespace.check_quorum("r", options.r.unwrap_or(namespace.r))?,
            sloppy,
        };
        let write = Consistency {
            quorum: namespace.check_quorum("w", options.w.unwrap_or(namespace.w))?,
            sloppy,
        };
        if view.expected_nodes > 0 {
            let detail = format!(
                "the cluster is still forming, and needs {} nodes",
                view.expected_nodes
            );
            return Err(Error::new(Code::Unavailable, detail));
        }
        let needs_fewer = write.quorum.of(namespace.n.into()) < read.quorum.of(namespace.n.into());
        let began = env.now();
        Ok(Self {
            now: env.wall(),
            deadline: began + timeout,
            write_needs_fewer: options.r.is_none() && needs_fewer,
            under_load: false,
            overrules: false,
            keyspace,
            coordinator,
            view,
            namespace,
            began,
            read,
            write,
        })
    }

    pub(super) fn env(&self) -> &Env {
        self.coordinator.replica().env()
    }

    pub fn is_in_memory(&self) -> bool {
        self.namespace.storage == Storage::Memory
    }

    /// Refuses `what` in a memory namespace, where any part of it could go missing.
    pub(super) fn needs_disk(&self, what: &str) -> Result<(), Error> {
        if self.is_in_memory() {
            return Err(Error::new(
                Code::Unsupported,
                format!("a memory namespace has no {what}"),
            ));
        }
        Ok(())
    }

    pub(super) fn single_winner(&self) -> bool {
        self.namespace.conflicts == Conflicts::Latest
    }

    pub(super) fn header(&self, head: &Record) -> Header {
        Header::of(head, self.now, self.namespace.conflicts)
    }

    /// The lease of something written now. With no `ttl`, it is the namespace's.
    pub(super) fn expiry(&self, ttl: Option<Ttl>) -> Result<Expiry, Error> {
        let ttl = ttl.unwrap_or(self.namespace.ttl).check()?;
        Ok(Expiry::until(ttl.end(self.now)))
    }

    /// The values that a reader is shown, in a record whose eras below `floor` are over.
    pub(super) fn visible<'r>(
        &self,
        record: &'r Record,
        floor: u32,
    ) -> impl Iterator<Item = &'r Version> + use<'r> {
        let values = move || {
            record
                .versions()
                .iter()
                .filter(move |v| v.role() == Role::Value && v.generation() >= floor)
        };
        let losers = if self.single_winner() {
            values().count().saturating_sub(1)
        } else {
            0
        };
        let now = self.now;
        values()
            .skip(losers)
            .filter(move |version| !version.expiry.is_over(now))
    }

    pub(super) fn context(&self, address: &Address, causal_context: &CausalContext) -> Context {
        Context(causal_context.encode(self.binding(address)))
    }

    pub(super) fn causal_context(
        &self,
        address: &Address,
        context: &Context,
    ) -> Result<CausalContext, Error> {
        CausalContext::decode(context.as_str(), self.binding(address)).ok_or_else(|| {
            Error::new(
                Code::BadContext,
                "the context is damaged, or belongs to another key",
            )
        })
    }

    /// Actors serve many keys, so another key's context would kill versions that its holder never saw.
    pub(super) fn binding(&self, address: &Address) -> u64 {
        xxh3_64_with_seed(
            address.as_bytes(),
            self.view.cluster.0 ^ u64::from(self.namespace.id.0),
        )
    }
}

/// A version as a client sees it. It expires by `until` at the latest.
pub(super) fn entry(version: &Version, until: Option<WallTime>) -> Result<Entry, Error> {
    let until = version.expiry.until.into_iter().chain(until).min();
    entry_of(&version.payload, etag(version.dot), until)
}

pub(super) fn entry_of(
    payload: &Payload,
    etag: String,
    until: Option<WallTime>,
) -> Result<Entry, Error> {
    let value = Value {
        bytes: payload.decompressed()?,
        content_type: payload.content_type.clone(),
    };
    Ok(Entry {
        value,
        etag,
        expires: until.map(Into::into),
        time: payload.attributes.time.map(Into::into),
    })
}

pub fn etag(dot: Dot) -> String {
    let mut etag = String::with_capacity(33);
    let _ = write!(etag, "{:x}-{:x}", dot.counter, dot.actor.0);
    etag
}
