//! What a backup file holds, in a form in which two can be compared.

use std::collections::BTreeMap;
use std::time::SystemTime;

use bytes::Bytes;
use ringkv::internal::ArchiveEntry;
use ringkv::internal::content::{Content, Sibling};
use ringkv::{IndexDefinition, NamespaceSettings, Storage, Type, Value};

use crate::downloads::{content_of, identity_of};

/// A restore writes each namespace under its name with this before it.
pub const COPY_PREFIX: &str = "copy-";

/// The namespaces on disk, by name.
pub type Backup = BTreeMap<String, BackedUpNamespace>;

#[derive(Clone, Default)]
pub struct BackedUpNamespace {
    pub settings: NamespaceSettings,
    pub indexes: BTreeMap<String, IndexDefinition>,
    pub keys: BTreeMap<Bytes, BackedUpKey>,
}

#[derive(Clone, Debug, Default)]
pub struct BackedUpKey {
    /// Several only if they were created concurrently.
    pub types: Vec<Type>,
    /// What tells apart the siblings of a plain value, in sorted order.
    pub values: Vec<Bytes>,
    /// One for each sibling, element, earlier version and expiry, with the type that it belongs to, in sorted order.
    pub facts: Vec<(Type, String)>,
    /// Those of the facts that are of earlier versions.
    pub earlier_versions: Vec<String>,
    /// The first moment at which any of it expires.
    pub first_expiry: Option<SystemTime>,
}

/// Fails if a large value lacks its bytes, or has others.
pub fn read(entries: Vec<ArchiveEntry>) -> Result<Backup, String> {
    let mut namespaces = Vec::<(String, BackedUpNamespace)>::new();
    let mut uploads = BTreeMap::<u64, Vec<u8>>::new();
    for entry in entries {
        match (entry, namespaces.last_mut()) {
            (ArchiveEntry::Namespace(name, settings), _) => {
                let namespace = BackedUpNamespace {
                    settings,
                    ..BackedUpNamespace::default()
                };
                namespaces.push((name, namespace));
            }
            (ArchiveEntry::Index(name, definition), Some((_, namespace))) => {
                namespace.indexes.insert(name, definition);
            }
            (
                ArchiveEntry::Chunk {
                    upload,
                    index,
                    bytes,
                },
                _,
            ) => {
                let content = uploads.entry(upload).or_default();
                if index == 0 {
                    content.clear();
                }
                content.extend(bytes);
            }
            (ArchiveEntry::Part(part), Some((_, namespace))) => {
                part.large_values()
                    .try_for_each(|it| check_chunks(it, &uploads))?;
                let key = namespace.keys.entry(part.key).or_default();
                key.add_content(part.content, part.expires);
            }
            (ArchiveEntry::History(part), Some((_, namespace))) => {
                let key = namespace.keys.entry(part.of.key).or_default();
                for past in part.versions {
                    check_chunks(&past.value, &uploads)?;
                    let (field, value) = (&part.of.field, identity_of(&past.value));
                    let fact = format!("{field:?} was {value:?} at {:?}", past.time);
                    key.earlier_versions.push(fact.clone());
                    key.add(type_with(field.as_ref()), fact, past.expires);
                }
            }
            _ => {}
        }
    }

    namespaces.retain(|(_, it)| it.settings.storage == Some(Storage::Disk));
    for key in namespaces
        .iter_mut()
        .flat_map(|(_, it)| it.keys.values_mut())
    {
        key.values.sort();
        key.facts.sort_by(|a, b| a.1.cmp(&b.1));
    }
    Ok(namespaces.into_iter().collect())
}

fn check_chunks(value: &Value, uploads: &BTreeMap<u64, Vec<u8>>) -> Result<(), String> {
    let Some(upload) = ringkv::internal::upload_of(value) else {
        return Ok(());
    };
    let media_type = value.content_type.as_deref().unwrap_or_default();
    if uploads.get(&upload).map_or(&[][..], Vec::as_slice) == content_of(media_type) {
        return Ok(());
    }
    Err(format!("the chunks of {media_type} are not its bytes"))
}

impl BackedUpNamespace {
    /// A version that lingered beyond the count is listed again once a newer one expires. This leaves out those
    /// that have turned up so since the `backup`, which a restore of that cannot have.
    pub fn without_uncovered_versions(mut self, backup: &Self) -> Self {
        for (name, key) in &mut self.keys {
            let Some(then) = backup.keys.get(name) else {
                continue;
            };
            if then.first_expiry.is_some() && then.first_expiry != key.first_expiry {
                key.facts.retain(|(_, fact)| {
                    !key.earlier_versions.contains(fact) || then.earlier_versions.contains(fact)
                });
            }
        }
        self
    }

    /// What a restore brings back: of each key, the first type.
    pub fn restorable(&self) -> Self {
        let mut restorable = self.clone();
        for key in restorable.keys.values_mut() {
            key.types.truncate(1);
            key.facts.retain(|(of, _)| key.types.contains(of));
        }
        restorable
    }
}

impl BackedUpKey {
    /// Each type, with the values that a scan shows of it.
    pub fn as_scanned(&self) -> Vec<(Type, Vec<Bytes>)> {
        let with_values = |&of: &Type| match of {
            Type::Value => (of, self.values.clone()),
            _ => (of, Vec::new()),
        };
        self.types.iter().map(with_values).collect()
    }

    /// The parts of a collection may be cut differently in two backups, so no fact tells of that.
    fn add_content(&mut self, content: Content, expires: Option<SystemTime>) {
        let of = content.holds();
        if !self.types.contains(&of) {
            self.types.push(of);
            self.add(of, format!("{of:?}"), expires);
        }
        match content {
            Content::Value(siblings) => {
                self.values
                    .extend(siblings.iter().map(|it| identity_of(&it.value)));
                self.add_siblings(None, siblings);
            }
            Content::Counter(count) => self.add(of, count.to_string(), None),
            Content::Map(fields) => {
                for (field, siblings) in fields {
                    self.add_siblings(Some(field), siblings);
                }
            }
            Content::Set(members) => {
                for (member, expires) in members {
                    self.add(of, format!("{member:?}"), expires);
                }
            }
            Content::List(items) => {
                for item in items {
                    self.add(of, format!("{item:?} as item {}", self.facts.len()), None);
                }
            }
            Content::SortedSet(members) => {
                for scored in members {
                    self.add(of, format!("{scored:?}"), None);
                }
            }
            Content::Stream(pairs) => {
                for pair in pairs {
                    self.add(of, format!("{pair:?}"), None);
                }
            }
        }
    }

    fn add_siblings(&mut self, field: Option<Bytes>, siblings: Vec<Sibling>) {
        for Sibling {
            value,
            expires,
            time,
        } in siblings
        {
            let value = identity_of(&value);
            self.add(
                type_with(field.as_ref()),
                format!("{field:?} is {value:?} since {time:?}"),
                expires,
            );
        }
    }

    fn add(&mut self, of: Type, fact: String, expires: Option<SystemTime>) {
        self.first_expiry = self.first_expiry.into_iter().chain(expires).min();
        let fact = match expires {
            Some(time) => format!("{fact}, until {time:?}"),
            None => fact,
        };
        self.facts.push((of, fact));
    }
}

/// The type that a version belongs to.
fn type_with(field: Option<&Bytes>) -> Type {
    field.map_or(Type::Value, |_| Type::Map)
}
