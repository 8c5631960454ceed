//! While no client writes, every backup holds the same, and so does every namespace that one was restored to.

use std::collections::BTreeSet;
use std::time::SystemTime;

use bytes::Bytes;

use crate::backups::{BackedUpKey, BackedUpNamespace};
use crate::follower::Content;
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict, Violation};

/// What the tally calls the keys that are compared.
pub const BACKED_UP_KEY: &str = "key in a backup";
pub const RESTORED_KEY: &str = "restored key";

/// A namespace as it is at rest, which others are held to.
pub struct Original<'a> {
    pub name: &'a str,
    pub namespace: &'a BackedUpNamespace,
    /// What expires by then may or may not be there. `None` if clocks were wrong.
    pub now: Option<SystemTime>,
}

impl Original<'_> {
    /// It must have the keys, types and plain values that a scan finds.
    pub fn agrees_with_scan(&self, scanned: &Content) -> Verdict {
        let keys = BTreeSet::from_iter(self.namespace.keys.keys().chain(scanned.keys()));
        for key in keys {
            let backed_up = self.namespace.keys.get(key);
            let held = backed_up.map_or(Vec::new(), BackedUpKey::as_scanned);
            let mut found = scanned.get(key).cloned().unwrap_or_default();
            found.iter_mut().for_each(|(_, values)| values.sort());
            if found != held && self.excuse_for(backed_up).is_none() {
                let detail = format!("a scan finds {found:?}, and a backup has {backed_up:?}");
                return Err(self.broken_at(key, detail));
            }
        }
        Ok(())
    }

    /// `other` must have just the keys that begin with `prefix`, and all that they hold.
    pub fn equals(
        &self,
        other: &BackedUpNamespace,
        prefix: &str,
        kind: &str,
        tally: &mut Tally,
    ) -> Verdict {
        let is_within = |key: &&Bytes| key.starts_with(prefix.as_bytes());
        let own_keys = self.namespace.keys.keys().filter(is_within);
        for key in BTreeSet::from_iter(own_keys.chain(other.keys.keys())) {
            let own = self.namespace.keys.get(key).filter(|_| is_within(&key));
            let others = other.keys.get(key);
            let excuse = self.excuse_for(own).or(self.excuse_for(others));
            tally.count(kind, excuse);

            let [own, others] = [own, others].map(|it| it.map(|it| &it.facts));
            if own != others && excuse.is_none() {
                let detail = format!("the {kind} has {others:?}, and the cluster has {own:?}");
                return Err(self.broken_at(key, detail));
            }
        }
        // A limited token may not create indexes.
        if prefix.is_empty() && self.namespace.indexes != other.indexes {
            let detail = format!("the indexes of {} became {:?}", self.name, other.indexes);
            return Err(Promise::Backups.broken(detail));
        }
        Ok(())
    }

    fn excuse_for(&self, key: Option<&BackedUpKey>) -> Option<Excuse> {
        let expiry = key?.first_expiry?;
        match self.now {
            Some(now) => (expiry <= now).then_some(Excuse::Expired),
            None => Some(Excuse::WrongClocks),
        }
    }

    fn broken_at(&self, key: &[u8], detail: String) -> Violation {
        let path = format!("{}/{}", self.name, String::from_utf8_lossy(key));
        Promise::Backups.broken_at(path.trim_start_matches("default/"), detail)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use ringkv::Type;

    use super::*;

    const NOW: Duration = Duration::from_secs(10);

    /// Each key with its value, and the second at which that expires.
    fn namespace(keys: &[(&'static str, &'static str, Option<u64>)]) -> BackedUpNamespace {
        let keys = keys.iter().map(|&(key, value, expires)| {
            let held = BackedUpKey {
                types: vec![Type::Value],
                values: vec![value.into()],
                facts: vec![(Type::Value, value.into())],
                earlier_versions: Vec::new(),
                first_expiry: expires.map(|it| SystemTime::UNIX_EPOCH + Duration::from_secs(it)),
            };
            (key.into(), held)
        });
        BackedUpNamespace {
            keys: keys.collect(),
            ..BackedUpNamespace::default()
        }
    }

    fn original(namespace: &BackedUpNamespace) -> Original<'_> {
        Original {
            name: "default",
            namespace,
            now: Some(SystemTime::UNIX_EPOCH + NOW),
        }
    }

    #[test]
    fn a_copy_may_differ_only_in_what_has_expired() {
        let (a, b) = (("a", "1", None), ("b", "2", Some(20)));
        let held = namespace(&[a, b, ("c", "3", Some(5))]);
        for (keys, prefix, passes) in [
            (&[a, b][..], "", true),
            (&[a], "", false),
            (&[("a", "9", None), b], "", false),
            (&[a, b, ("d", "4", None)], "", false),
            (&[a], "a", true),
            (&[a, b], "a", false),
        ] {
            let copy = namespace(keys);
            let verdict =
                original(&held).equals(&copy, prefix, RESTORED_KEY, &mut Tally::default());
            assert_eq!(verdict.is_ok(), passes, "{keys:?} within {prefix:?}");
        }
    }

    #[test]
    fn a_backup_lacks_nothing_that_a_scan_finds() {
        let scanned = Content::from([("a".into(), vec![(Type::Value, vec!["1".into()])])]);
        let agrees = |keys| {
            original(&namespace(keys))
                .agrees_with_scan(&scanned)
                .is_ok()
        };
        assert!(agrees(&[("a", "1", None)]));
        assert!(!agrees(&[("a", "2", None)]));
        assert!(!agrees(&[]));
    }
}
