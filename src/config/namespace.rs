//! Namespaces, and the edits of the config that create, change and drop them.

use serde::{Deserialize, Serialize};

use super::ClusterConfig;
use crate::protocol::{
    Conflicts, DEFAULT_NAMESPACE, History, NamespaceId, NamespaceSettings, Quorum, Storage, Ttl,
};
use crate::ring::MAX_REPLICAS;
use crate::{Code, Error};

/// Each adds a shard for every partition, which every node visits each second.
const MAX_NAMESPACES: usize = 128;
const MAX_HISTORY: u32 = 100;
const DEFAULT_MAX_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Namespace {
    pub id: NamespaceId,
    pub n: u8,
    pub r: Quorum,
    pub w: Quorum,
    pub sloppy: bool,
    pub sync: bool,
    pub conflicts: Conflicts,
    pub ttl: Ttl,
    pub history: History,
    pub storage: Storage,
    /// Only a memory namespace has it.
    pub max_bytes: Option<u64>,
}

impl Namespace {
    pub(super) fn new(id: NamespaceId, n: u8) -> Self {
        Self {
            id,
            n,
            r: Quorum::Majority,
            w: Quorum::Majority,
            sloppy: false,
            sync: true,
            conflicts: Conflicts::Siblings,
            ttl: Ttl::Forever,
            history: History::Off,
            storage: Storage::Disk,
            max_bytes: None,
        }
    }

    pub fn settings(&self) -> NamespaceSettings {
        NamespaceSettings {
            n: Some(self.n),
            r: Some(self.r),
            w: Some(self.w),
            sloppy: Some(self.sloppy),
            sync: Some(self.sync),
            conflicts: Some(self.conflicts),
            ttl: Some(self.ttl),
            history: Some(self.history),
            storage: Some(self.storage),
            max_bytes: self.max_bytes,
        }
    }

    pub fn check_quorum(&self, name: &str, quorum: Quorum) -> Result<Quorum, Error> {
        match quorum {
            Quorum::Count(count) if !(1..=self.n).contains(&count) => {
                let detail = format!(
                    "{name} is {count}, but must be from 1 to N, which is {}",
                    self.n
                );
                Err(Error::new(Code::BadQuorum, detail))
            }
            quorum => Ok(quorum),
        }
    }

    fn with(self, asked: &NamespaceSettings) -> Self {
        Self {
            id: self.id,
            n: asked.n.unwrap_or(self.n),
            r: asked.r.unwrap_or(self.r),
            w: asked.w.unwrap_or(self.w),
            sloppy: asked.sloppy.unwrap_or(self.sloppy),
            sync: asked.sync.unwrap_or(self.sync),
            conflicts: asked.conflicts.unwrap_or(self.conflicts),
            ttl: asked.ttl.unwrap_or(self.ttl),
            history: asked.history.unwrap_or(self.history),
            storage: asked.storage.unwrap_or(self.storage),
            max_bytes: asked.max_bytes.or(self.max_bytes),
        }
    }

    fn check(&self) -> Result<(), Error> {
        let in_memory = self.storage == Storage::Memory;
        let fault = match self.history {
            _ if !(1..=MAX_REPLICAS).contains(&self.n.into()) => {
                format!("n must be from 1 to {MAX_REPLICAS}")
            }
            _ if !in_memory && self.max_bytes.is_some() => {
                "max_bytes is only for storage in memory".into()
            }
            _ if self
                .max_bytes
                .is_some_and(|bytes| !(1 << 10..=1 << 44).contains(&bytes)) =>
            {
                "max_bytes must be from 1 KiB to 16 TiB".into()
            }
            _ if matches!(self.ttl, Ttl::Until(_)) => {
                "the ttl of a namespace is a length of time, and no date".into()
            }
            _ if in_memory && self.sloppy => "a memory namespace cannot be sloppy".into(),
            _ if in_memory && self.conflicts == Conflicts::Siblings => {
                "a memory namespace keeps no siblings: conflicts must be latest".into()
            }
            History::Last(_) | History::Within(_) if in_memory => {
                "a memory namespace keeps no history".into()
            }
            History::Last(count) if !(1..=MAX_HISTORY).contains(&count) => {
                format!("history must be from 1 to {MAX_HISTORY} versions")
            }
            History::Within(time) if Ttl::For(time).check().is_err() => {
                "history must be from 1 ms to 100 years".into()
            }
            _ => {
                return self
                    .check_quorum("r", self.r)
                    .and(self.check_quorum("w", self.w))
                    .and(self.ttl.check())
                    .map(drop);
            }
        };
        Err(Error::new(Code::BadRequest, fault))
    }
}

impl ClusterConfig {
    /// The namespace that a client means.
    pub fn find_namespace(&self, name: &str) -> Result<&Namespace, Error> {
        self.namespaces.get(name).ok_or_else(|| {
            let name: String = name.chars().take(64).collect();
            Error::new(
                Code::UnknownNamespace,
                format!("there is no namespace {name:?}"),
            )
        })
    }

    /// Creates a namespace, or changes the settings that are given.
    pub fn put_namespace(&mut self, name: &str, asked: &NamespaceSettings) -> Result<(), Error> {
        let old = match self.namespaces.get(name) {
            Some(old) => *old,
            None => self.new_namespace(name, asked)?,
        };
        let new = old.with(asked);
        new.check()?;
        if (new.n, new.storage) != (old.n, old.storage) {
            return Err(Error::new(
                Code::Refused,
                "the n and the storage of a namespace never change",
            ));
        }
        self.namespaces.insert(name.to_owned(), new);
        Ok(())
    }

    pub fn drop_namespace(&mut self, id: NamespaceId) -> Result<(), Error> {
        if self
            .namespaces
            .get(DEFAULT_NAMESPACE)
            .is_some_and(|default| default.id == id)
        {
            return Err(Error::new(
                Code::Refused,
                "the namespace `default` cannot be dropped",
            ));
        }
        if self.namespace(id).is_some() {
            self.namespaces.retain(|_, namespace| namespace.id != id);
            self.ring_epoch = self.epoch;
        }
        Ok(())
    }

    fn new_namespace(&mut self, name: &str, asked: &NamespaceSettings) -> Result<Namespace, Error> {
        check_label("the name of a namespace", name)?;
        if self.namespaces.len() >= MAX_NAMESPACES {
            return Err(Error::new(
                Code::Refused,
                format!("a cluster has at most {MAX_NAMESPACES} namespaces"),
            ));
        }
        let new = Namespace::new(
            NamespaceId(self.created_namespaces),
            asked.n.unwrap_or(self.replication_factor() as u8),
        );
        // No replica may take part in a round, or serve a request, without knowing every shard.
        (self.created_namespaces, self.ring_epoch) = (self.created_namespaces + 1, self.epoch);
        Ok(match asked.storage {
            Some(storage @ Storage::Memory) => Namespace {
                storage,
                conflicts: Conflicts::Latest,
                max_bytes: Some(DEFAULT_MAX_BYTES),
                ..new
            },
            _ => new,
        })
    }
}

/// Names end up in logs, tables and URLs, so they are kept plain.
pub fn check_label(what: &str, label: &str) -> Result<(), Error> {
    const LONGEST: usize = 63;
    let is_plain = label
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    if is_plain && label.len() <= LONGEST && label.starts_with(|c: char| c.is_ascii_alphanumeric())
    {
        return Ok(());
    }
    let rule = format!(
        "up to {LONGEST} ASCII letters, digits, '-', '_' and '.', starting with a letter or digit"
    );
    let label: String = label.chars().take(2 * LONGEST).collect();
    Err(Error::new(
        Code::BadRequest,
        format!("{what} is {label:?}, and must be {rule}"),
    ))
}
