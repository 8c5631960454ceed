//! The shop's requests, and the checks of their answers.

use std::time::Duration;

use bytes::Bytes;
use ringkv::{Applied, Client, Code, Condition, Entry, Error, Value};
use ringkv_sim::judge::{Rng, Tag};

use super::{CACHE, PREFIX, Shop};

pub(super) const DOCUMENTS: usize = 12;
pub(super) const BRIEF: Duration = Duration::from_secs(2);
const FILM_BYTES: usize = 17 << 20;

pub(super) fn document_key(number: usize) -> String {
    format!("{PREFIX}document{number}")
}

pub(super) fn film_key() -> String {
    format!("{PREFIX}film")
}

/// The number of the write that made this version, which must be whole.
pub(super) fn number_of(entry: &Entry) -> u64 {
    let bytes = &entry.value.bytes;
    if bytes.len() == FILM_BYTES {
        let Tag(number) = Tag::of(bytes);
        assert_ne!(number, usize::MAX, "a large value is damaged");
        return number as u64;
    }
    let document: serde_json::Value = serde_json::from_slice(bytes).expect("a value is damaged");
    document["number"].as_u64().unwrap()
}

impl Shop {
    pub(super) fn use_document(&self, rng: &Rng) {
        let key = document_key(rng.between(0..=DOCUMENTS - 1));
        let client = &self.client;
        match rng.between(0..=9) {
            0 => self.write(&key, true, |_| client.delete(&key, None)),
            1 => {
                let brief = client.with_ttl(BRIEF);
                self.write(&key, true, |it| brief.put(&key, document(it), None));
            }
            2..5 => self.write(&key, false, |it| client.put(&key, document(it), None)),
            5 => {
                let query = client.query().gte("number", 0).with_values();
                if let Ok(page) = self.runtime.block_on(query.page(None)) {
                    self.check_listing(&page.items);
                    self.count("query");
                }
            }
            _ => _ = self.read(client, &key, "document"),
        }
    }

    pub(super) fn use_film(&self, _: &Rng) {
        let key = film_key();
        let film = |number| Value::new(Tag(number as usize).value(FILM_BYTES));
        self.write(&key, false, |it| self.client.put(&key, film(it), None));
        _ = self.read(&self.client, &key, "large value");
    }

    /// An item may be lost at any time, as if it expired.
    pub(super) fn use_cache(&self, rng: &Rng) {
        let key = format!("{PREFIX}page{}", rng.between(0..=3));
        let cache = self.client.namespace(CACHE);
        match rng.between(0..=3) {
            0 => self.write(&key, true, |it| cache.put(&key, document(it), None)),
            1 => self.write(&key, true, |it| {
                cache.put_if(&key, document(it), Condition::Present)
            }),
            _ => _ = self.read(&cache, &key, "cached item"),
        }
    }

    /// Checks what the key holds against the last write that was acknowledged before.
    pub(super) fn read(&self, client: &Client, key: &str, kind: &'static str) -> Result<(), Error> {
        let (least, may_be_absent) = self.last_acknowledged(key);
        let read = self.runtime.block_on(client.get(key));
        let entries = read.inspect_err(assert_is_excused)?.entries;
        let numbers = Vec::from_iter(entries.iter().map(number_of));
        let in_doubt = self.writes_in_doubt.lock();
        let may_be_latest = |number| number >= &least || in_doubt.contains(number);
        assert!(
            numbers.iter().any(may_be_latest) || (may_be_absent && numbers.is_empty()),
            "{key} shows {numbers:?}, although write {least} was acknowledged"
        );
        self.count(kind);
        Ok(())
    }

    /// A query must list each document that is surely there, and nothing of another tenant.
    pub(super) fn check_listing(&self, items: &[ringkv::Item]) {
        let listed = Vec::from_iter(items.iter().map(|it| String::from_utf8_lossy(&it.name)));
        assert!(listed.iter().all(|it| it.starts_with(PREFIX)), "{listed:?}");
        for key in (0..DOCUMENTS).map(document_key) {
            let (_, may_be_absent) = self.last_acknowledged(&key);
            let is_listed = listed.iter().any(|it| *it == key);
            assert!(is_listed || may_be_absent, "a query has missed {key}");
        }
    }

    fn last_acknowledged(&self, key: &str) -> (u64, bool) {
        *self.acknowledged.lock().get(key).unwrap_or(&(0, true))
    }

    fn write<T, F>(&self, key: &str, removes: bool, send: impl FnOnce(u64) -> F)
    where
        F: Future<Output = Result<T, Error>>,
    {
        let number = {
            let mut sent = self.sent.lock();
            *sent += 1;
            *sent
        };
        let outcome = self.runtime.block_on(send(number));
        let mut acknowledged = self.acknowledged.lock();
        let last = acknowledged.entry(key.to_owned()).or_insert((0, true));
        match outcome.inspect_err(assert_is_excused) {
            Ok(_) => {
                *last = (
                    number,
                    removes || self.removals_in_doubt.lock().contains(key),
                )
            }
            Err(error) if error.applied == Applied::Unknown => {
                self.writes_in_doubt.lock().insert(number);
                if removes {
                    last.1 = true;
                    self.removals_in_doubt.lock().insert(key.to_owned());
                }
            }
            Err(_) => {}
        }
    }
}

fn document(number: u64) -> Bytes {
    format!(r#"{{"number": {number}}}"#).into()
}

/// No fault explains these.
fn assert_is_excused(error: &Error) {
    use Code::*;
    let blames_request = matches!(
        error.code,
        BadRequest | WrongType | TooLarge | Forbidden | Unsupported | Internal
    );
    assert!(!blames_request, "{error}");
}
