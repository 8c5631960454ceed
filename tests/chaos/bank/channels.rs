//! The five ways in which a client sends a transaction.

use std::time::Duration;

use ringkv::{Applied, Client, Error};
use serde_json::{Value, json};

use super::NAMESPACE;
use super::model::Step;
use crate::cluster::{MACHINES, RESP_PORT, ip};
use crate::common::{Redis, SECRET};
use crate::protocols::{failure, http, resp};

/// The numbers that the steps gave.
pub type Outcome = Result<Vec<i64>, Error>;

const MAX_SENDS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Channel {
    /// With an idempotency key, and again through the next node after any failure.
    Http,
    Block,
    Script,
    /// The client adds by itself, between `WATCH` and `EXEC`.
    Watched,
    /// The same in `Client::transaction`.
    Rust,
}

/// The steps of one transaction, on the keys that begin with `prefix`.
pub struct Transaction<'a> {
    pub prefix: &'a str,
    pub number: i64,
    pub steps: &'a [Step],
}

impl Transaction<'_> {
    pub fn over_http(&self, first_node: usize) -> Outcome {
        let operation = |&step: &Step| match step {
            Step::Add(name, by) => json!({"op": "add", "key": self.key(name), "by": by}),
            Step::Get(name) => json!({"op": "get", "key": self.key(name)}),
            Step::Push(name, item) => {
                json!({"op": "list_push", "key": self.key(name), "value": item.to_string()})
            }
            Step::Items(_) => unreachable!("only a block reads lists"),
        };
        let body = json!({"ops": Vec::from_iter(self.steps.iter().map(operation))});
        let number_in = |result: &Value| {
            let value = result["value"].as_str().map(|text| text.parse().unwrap());
            let counted = result["number"].as_i64().or(result["length"].as_i64());
            value.or(counted).unwrap_or(0)
        };

        let key = self.key(&self.number.to_string());
        let mut applied = Applied::No;
        for node in (first_node..).take(MAX_SENDS) {
            match http::transact(node % MACHINES, NAMESPACE, &key, &body) {
                Ok(answer) => {
                    let results = answer["results"].as_array().unwrap();
                    return Ok(results.iter().map(number_in).collect());
                }
                Err(error) if error.applied == Applied::Unknown => applied = Applied::Unknown,
                Err(_) => {}
            }
        }
        Err(failure("no node has answered", applied))
    }

    pub fn as_block(&self, node: usize) -> Outcome {
        let commands = self.steps.iter().map(|&step| self.command(step));
        Ok(numbers_in(&exec(&mut connect(node)?, commands)?))
    }

    pub fn as_script(&self, node: usize) -> Outcome {
        let call =
            |&step: &Step| format!("redis.call('{}')", self.command(step).replace(' ', "','"));
        let calls = Vec::from_iter(self.steps.iter().map(call)).join(",");
        let reply = connect(node)?.say(&format!("EVAL \"return {{{calls}}}\" 0"));
        Ok(numbers_in(&resp::checked(reply)?))
    }

    /// It must write, or its reply could be that of an aborted block.
    pub fn watched(&self, node: usize) -> Outcome {
        let mut redis = connect(node)?;
        let mut sums = Vec::new();
        let mut commands = Vec::new();
        for &step in self.steps {
            let Step::Add(name, by) = step else {
                commands.push(self.command(step));
                continue;
            };
            let key = self.key(name);
            prepare(&mut redis, &format!("WATCH {key}"))?;
            let sum = numbers_in(&prepare(&mut redis, &format!("GET {key}"))?)[0] + by;
            commands.push(format!("SET {key} {sum}"));
            sums.push(sum);
        }

        let reply = exec(&mut redis, commands.into_iter())?;
        if reply == "nil" {
            return Err(failure("a watched key has changed", Applied::No));
        }
        let mut sums = sums.into_iter();
        let number = |word: &str| match word {
            "OK" => sums.next().unwrap(),
            _ => word.parse().unwrap(),
        };
        Ok(reply.split(' ').map(number).collect())
    }

    pub async fn in_rust(&self, client: &Client) -> Outcome {
        let body = |tx: Client| async move {
            let mut numbers = Vec::new();
            for &step in self.steps {
                numbers.push(match step {
                    Step::Add(name, by) => {
                        let sum = read_number(&tx, self.key(name)).await? + by;
                        tx.put(self.key(name), sum.to_string(), None).await?;
                        sum
                    }
                    Step::Get(name) => read_number(&tx, self.key(name)).await?,
                    // The dry run's length holds, since a change of the list is a conflict.
                    Step::Push(name, item) => {
                        let list = tx.list(self.key(name));
                        list.push_back([item.to_string()]).await? as i64
                    }
                    Step::Items(_) => unreachable!("only a block reads lists"),
                });
            }
            Ok(numbers)
        };
        client.namespace(NAMESPACE).transaction(body).await
    }

    fn command(&self, step: Step) -> String {
        match step {
            Step::Add(name, by) => format!("INCRBY {} {by}", self.key(name)),
            Step::Get(name) => format!("GET {}", self.key(name)),
            Step::Push(name, item) => format!("RPUSH {} {item}", self.key(name)),
            Step::Items(name) => format!("LRANGE {} 0 -1", self.key(name)),
        }
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }
}

pub fn connect(node: usize) -> Result<Redis, Error> {
    let redis = Redis::connect((ip(node), RESP_PORT).into(), Duration::from_secs(6));
    let mut redis = redis.map_err(|error| failure(error, Applied::No))?;
    prepare(&mut redis, &format!("AUTH {SECRET}"))?;
    prepare(&mut redis, &format!("SELECT {NAMESPACE}"))?;
    Ok(redis)
}

/// Sends a command that cannot apply the transaction.
fn prepare(redis: &mut Redis, command: &str) -> Result<String, Error> {
    resp::checked(redis.say(command)).map_err(|error| failure(error, Applied::No))
}

fn exec(redis: &mut Redis, commands: impl Iterator<Item = String>) -> Result<String, Error> {
    prepare(redis, "MULTI")?;
    for command in commands {
        prepare(redis, &command)?;
    }
    resp::checked(redis.say("EXEC"))
}

fn numbers_in(reply: &str) -> Vec<i64> {
    let number = |word: &str| match word {
        "nil" => 0,
        _ => word.parse().expect(reply),
    };
    reply.split_whitespace().map(number).collect()
}

async fn read_number(client: &Client, key: String) -> Result<i64, Error> {
    let entries = client.get(key).await?.entries;
    let text = entries.first().map_or(&b"0"[..], |it| &it.value.bytes);
    Ok(str::from_utf8(text).unwrap().parse().unwrap())
}
