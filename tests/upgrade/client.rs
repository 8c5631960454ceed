//! One client of the load. It writes every type in rounds, and keeps a ledger of what was acknowledged.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::common::{Answer, Http};
use crate::ledger::{Keys, Ledger, Outcome};

/// One round in this many also deletes.
pub const DELETE_EVERY: usize = 2;
/// The age, in rounds, of the item that is deleted.
pub const DELETE_AGE: usize = 6;
const FAR_FUTURE: &str = "2100-01-01T00:00:00Z";
const SHORT_TTL: Duration = Duration::from_millis(300);
/// A request to a node that has died without a word fails after this long, and the load goes on.
const DEADLINE: &str = "timeout=5s";

pub struct Client {
    keys: Keys,
    token: String,
    ledger: Ledger,
    /// The nodes of the current round.
    nodes: Vec<Http>,
    rounds: usize,
    tally: Tally,
}

/// What a client has done so far.
#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// Rounds in which every request was acknowledged.
    pub clean_rounds: usize,
    pub acknowledged: usize,
    pub failed: usize,
}

impl Client {
    pub fn new(keys: Keys, token: &str) -> Self {
        Self {
            keys,
            token: token.into(),
            ledger: Ledger::default(),
            nodes: Vec::new(),
            rounds: 0,
            tally: Tally::default(),
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally
    }

    pub fn verify(&mut self, nodes: &[Http]) {
        self.aim_at(nodes);
        self.ledger.verify(&self.keys, &self.nodes);
    }

    /// Adds an item to every type. Some rounds delete an old item too, so that data written under one
    /// release is deleted under another. Items with odd numbers stay for good, except in the list.
    pub fn write_round(&mut self, nodes: &[Http]) {
        self.aim_at(nodes);
        let failed_before = self.tally.failed;
        let name = item_name(self.rounds);

        self.put_and_overwrite(&name);
        self.put_with_expiry(&name);
        self.add_to_collections(&name);
        self.add_to_sums();
        if self.rounds >= DELETE_AGE && self.rounds.is_multiple_of(DELETE_EVERY) {
            self.delete_everywhere(&item_name(self.rounds - DELETE_AGE));
            self.pop();
        }

        self.rounds += 1;
        if self.tally.failed == failed_before {
            self.tally.clean_rounds += 1;
        }
    }

    /// Starts each round at another node, so that each kind of request comes to every node.
    fn aim_at(&mut self, nodes: &[Http]) {
        self.nodes = nodes
            .iter()
            .map(|node| node.with_token(&self.token))
            .collect();
        self.nodes.rotate_left(self.rounds % nodes.len());
    }

    /// The overwrite carries one node's context to the next. If that misread it, a sibling would stay.
    fn put_and_overwrite(&mut self, name: &str) {
        let key = self.keys.value_key(name);
        let path = self.keys.value_path(name);
        let Some(first) = self.send("PUT", &path, &[], b"first") else {
            return self.ledger.values.stop_checking(&key);
        };

        // The longer values are stored compressed.
        let value = format!("{key};").repeat(1 + self.rounds % 5 * 25);
        let context = first.context();
        let second = self.send(
            "PUT",
            &path,
            &[("ringkv-context", &context)],
            value.as_bytes(),
        );
        self.ledger
            .values
            .insert(&key, json!({"value": value}), outcome_of(&second));
    }

    fn put_with_expiry(&mut self, name: &str) {
        let lasting = format!("{name}-lasting");
        let path = format!("{}?ttl={FAR_FUTURE}", self.keys.value_path(&lasting));
        let outcome = self.write("PUT", &path, json!(1));
        let fields = json!({"value": "1", "expires": FAR_FUTURE});
        self.ledger
            .values
            .insert(&self.keys.value_key(&lasting), fields, outcome);

        let brief = format!("{name}-brief");
        let key = self.keys.value_key(&brief);
        let path = format!(
            "{}?ttl={}ms",
            self.keys.value_path(&brief),
            SHORT_TTL.as_millis()
        );
        self.ledger.values.stop_checking(&key);
        if self.write("PUT", &path, json!(1)) == Outcome::Acknowledged {
            self.ledger
                .expiring
                .push((key, Instant::now() + 2 * SHORT_TTL));
        }
    }

    fn add_to_collections(&mut self, name: &str) {
        let outcome = self.write(
            "PATCH",
            &self.collection("maps"),
            json!({"fields": {name: name}}),
        );
        self.ledger
            .map
            .insert(name, json!({"value": name}), outcome);

        let outcome = self.write("PATCH", &self.collection("sets"), json!({"add": [name]}));
        self.ledger.set.insert(name, json!({}), outcome);

        let outcome = self.write("POST", &self.collection("lists"), json!({"push": [name]}));
        self.ledger.list.insert(name, json!({}), outcome);

        let fields = json!({"score": self.rounds as f64 + 0.5});
        let path = format!("{}/{name}", self.collection("sorted-sets"));
        let outcome = self.write("PUT", &path, fields.clone());
        self.ledger.sorted_set.insert(name, fields, outcome);
    }

    fn add_to_sums(&mut self) {
        let outcome = self.write("POST", &self.collection("counters"), json!({"by": 1}));
        self.ledger.counter.add_one(outcome);

        let outcome = self.write("PATCH", &self.keys.path("kv", "sum"), json!({"add": 1}));
        self.ledger.conditional_sum.add_one(outcome);
    }

    fn delete_everywhere(&mut self, name: &str) {
        let outcome = self.delete(&self.keys.value_path(name));
        self.ledger
            .values
            .remove(&self.keys.value_key(name), outcome);

        let outcome = self.delete(&format!("{}/{name}", self.collection("maps")));
        self.ledger.map.remove(name, outcome);

        let outcome = self.delete(&format!("{}/{name}", self.collection("sets")));
        self.ledger.set.remove(name, outcome);

        let outcome = self.delete(&format!("{}/{name}", self.collection("sorted-sets")));
        self.ledger.sorted_set.remove(name, outcome);
    }

    fn pop(&mut self) {
        let first = self.ledger.list.first();
        let Some(answer) = self.send("POST", &self.collection("lists"), &[], br#"{"pop": 1}"#)
        else {
            if let Some(first) = first {
                self.ledger.list.stop_checking(&first);
            }
            return;
        };

        let answer = answer.json();
        let popped = answer["items"][0]["value"].as_str();
        if !popped.is_some_and(|name| self.ledger.list.is_unknown(name)) {
            assert_eq!(popped, first.as_deref(), "a pop takes the oldest item");
        }
        if let Some(name) = popped {
            self.ledger.list.remove(name, Outcome::Acknowledged);
        }
    }

    /// The path of this client's one key of a type, which is named after the route.
    fn collection(&self, route: &str) -> String {
        self.keys.path(route, route)
    }

    fn write(&mut self, method: &str, path: &str, body: Value) -> Outcome {
        outcome_of(&self.send(method, path, &[], body.to_string().as_bytes()))
    }

    fn delete(&mut self, path: &str) -> Outcome {
        outcome_of(&self.send("DELETE", path, &[], &[]))
    }

    /// Sends a request to the next node, and gives the answer if it is an acknowledgement. A cluster may
    /// be unavailable for a moment, but any other error fails the test.
    fn send(
        &mut self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Option<Answer> {
        self.nodes.rotate_left(1);
        let node = &self.nodes[0];
        let joint = if path.contains('?') { '&' } else { '?' };
        let answer = node.send(method, &format!("{path}{joint}{DEADLINE}"), headers, body);

        match answer.status {
            200 | 204 => {
                self.tally.acknowledged += 1;
                Some(answer)
            }
            503 | 504 => {
                eprintln!("{method} {}{path}: {answer:?}", node.url);
                self.tally.failed += 1;
                None
            }
            _ => panic!("{method} {}{path}: {answer:?}", node.url),
        }
    }
}

/// Names sort in the order of their rounds.
fn item_name(round: usize) -> String {
    format!("{round:06}")
}

fn outcome_of(acknowledgement: &Option<Answer>) -> Outcome {
    match acknowledgement {
        Some(_) => Outcome::Acknowledged,
        None => Outcome::Unknown,
    }
}
