//! What one client has been promised, and the check that a cluster still holds it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use serde_json::Value;

use crate::common::Http;

/// Small, so that a listing takes several pages and each cursor is used at another node.
const PAGE_ITEMS: usize = 25;

/// The paths of one client's keys. All are below `/v1`, in one namespace.
pub struct Keys {
    pub namespace: String,
    /// Starts every key, so that clients can share a namespace.
    pub owner: String,
}

impl Keys {
    /// The path of the key `name` under a route such as `maps`.
    pub fn path(&self, route: &str, name: &str) -> String {
        format!("/v1/{route}/{}/{}:{name}", self.namespace, self.owner)
    }

    /// The key of the plain value `name`, as a scan shows it.
    pub fn value_key(&self, name: &str) -> String {
        format!("{}:value:{name}", self.owner)
    }

    pub fn value_path(&self, name: &str) -> String {
        self.path("kv", &format!("value:{name}"))
    }
}

/// The acknowledged state of one client's keys.
#[derive(Default)]
pub struct Ledger {
    pub values: Items,
    pub map: Items,
    pub set: Items,
    pub list: Items,
    pub sorted_set: Items,
    pub counter: Sum,
    pub conditional_sum: Sum,
    /// Keys of short-lived values, each with a moment by which it has expired.
    pub expiring: Vec<(String, Instant)>,
}

/// What a listing must show: exactly these items in the order of their names, apart from the unknown ones.
#[derive(Default)]
pub struct Items {
    /// Each item, with the fields that it must have in the listing.
    present: BTreeMap<String, Value>,
    /// Items with a write of unknown outcome, which may yet take effect. They are never checked again.
    unknown: BTreeSet<String>,
}

/// A number to which each request adds one.
#[derive(Default)]
pub struct Sum {
    acknowledged: u64,
    unknown: u64,
}

/// What a client knows of a write.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Acknowledged,
    Unknown,
}

impl Ledger {
    /// Asserts that everything acknowledged is there and that nothing deleted or expired is back.
    /// Reads have `r=all`, so every replica must understand them, whatever its release.
    pub fn verify(&mut self, keys: &Keys, nodes: &[Http]) {
        let now = Instant::now();
        for (key, _) in self.expiring.extract_if(.., |(_, expired)| *expired < now) {
            self.values.unknown.remove(&key);
        }

        let scan = format!(
            "/v1/kv/{}?values=true&prefix={}",
            keys.namespace,
            keys.value_key("")
        );
        self.values
            .verify(&scan, "key", &list_by_pages(&scan, nodes));

        for (items, route, name_field) in
            [(&self.map, "maps", "field"), (&self.set, "sets", "member")]
        {
            let path = keys.path(route, route);
            items.verify(
                &path,
                name_field,
                &list_by_pages(&format!("{path}?reverse=false"), nodes),
            );
        }

        for node in nodes {
            let read = |path: &str| {
                node.fetch(&format!("{path}?r=all&timeout=60s"))
                    .is(200)
                    .json()
            };
            let list = |path: &str| {
                let page = node
                    .fetch(&format!("{path}?r=all&timeout=60s&limit=10000"))
                    .is(200)
                    .json();
                page["items"].as_array().unwrap().clone()
            };

            let path = keys.path("lists", "lists");
            self.list.verify(&path, "value", &list(&path));
            let path = keys.path("sorted-sets", "sorted-sets");
            self.sorted_set.verify(&path, "member", &list(&path));
            let path = keys.path("counters", "counters");
            self.counter.verify(&path, &read(&path)["value"]);
            let path = keys.path("kv", "sum");
            self.conditional_sum.verify(&path, &read(&path));
        }
    }
}

/// Follows a listing to its end, and asks each page of the next node.
fn list_by_pages(path_and_query: &str, nodes: &[Http]) -> Vec<Value> {
    let mut items = Vec::new();
    let mut cursor = String::new();
    for node in nodes.iter().cycle() {
        let path = format!("{path_and_query}&r=all&timeout=60s&limit={PAGE_ITEMS}&cursor={cursor}");
        let page = node.fetch(&path).is(200).json();
        items.extend_from_slice(page["items"].as_array().unwrap());
        match page["cursor"].as_str() {
            Some(next) => cursor = next.into(),
            None => break,
        }
    }
    items
}

impl Items {
    pub fn insert(&mut self, name: &str, fields: Value, outcome: Outcome) {
        match outcome {
            Outcome::Acknowledged if !self.unknown.contains(name) => {
                self.present.insert(name.into(), fields);
            }
            _ => self.stop_checking(name),
        }
    }

    pub fn remove(&mut self, name: &str, outcome: Outcome) {
        self.present.remove(name);
        if outcome == Outcome::Unknown {
            self.stop_checking(name);
        }
    }

    pub fn stop_checking(&mut self, name: &str) {
        self.present.remove(name);
        self.unknown.insert(name.into());
    }

    /// The first item that is known to be there.
    pub fn first(&self) -> Option<String> {
        self.present.keys().next().cloned()
    }

    pub fn is_unknown(&self, name: &str) -> bool {
        self.unknown.contains(name)
    }

    fn verify(&self, path: &str, name_field: &str, listing: &[Value]) {
        let mut expected = self.present.iter();
        for item in listing {
            let name = item[name_field].as_str().unwrap();
            if self.unknown.contains(name) {
                continue;
            }
            assert!(
                self.present.contains_key(name),
                "{path}: {item} was deleted or has expired"
            );

            let (next, fields) = expected
                .next()
                .unwrap_or_else(|| panic!("{path}: {name} is there twice"));
            assert_eq!(name, next, "{path}: {next} is missing or out of order");
            for (field, value) in fields.as_object().unwrap() {
                assert_eq!(&item[field], value, "{path}: {field} of {item}");
            }
        }
        assert_eq!(expected.next(), None, "{path}: an item is missing");
    }
}

impl Sum {
    pub fn add_one(&mut self, outcome: Outcome) {
        match outcome {
            Outcome::Acknowledged => self.acknowledged += 1,
            Outcome::Unknown => self.unknown += 1,
        }
    }

    fn possible(&self) -> RangeInclusive<u64> {
        self.acknowledged..=self.acknowledged + self.unknown
    }

    fn verify(&self, path: &str, found: &Value) {
        let possible = self.possible();
        assert!(
            possible.contains(&found.as_u64().unwrap()),
            "{path} is {found}, not in {possible:?}"
        );
    }
}
