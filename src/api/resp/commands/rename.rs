//! `RENAME` and `RENAMENX`: a copy, and then the removal of just what was copied.
//!
//! To delete the source outright would lose whatever was written to it during the copy.
//!
//! | If another client changes | Then |
//! |---|---|
//! | A string, a sorted set, or a field that is a number | That is copied again. To leave it in the source would count an increment's base twice. |
//! | A list | The copied items are removed one by one, and new ones stay in the source. |
//! | Any other field or member | Its new version stays in the source. |

use bytes::Bytes;

use super::decimal;

use super::move_lock::{Turn, is_in_memory};
use super::moves::{ListEnd, MAX_ATTEMPTS};
use super::whole_key::{Version, WholeKey};
use crate::api::resp::session::{Session, request_each};
use crate::api::resp::wire::{Args, Fault, OK, Outcome};
use crate::env::Bug;
use crate::protocol::{
    CasOp, CasRequest, Condition, Decision, Element, Item, KeyOp, Ttl, Type, Written, portions,
};

struct Rename<'a> {
    session: &'a Session,
    from: Bytes,
    to: Bytes,
    turn: Turn<'a>,
}

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let from = args.bytes()?;
    let to = args.bytes()?;
    let only_if_absent = args.command == "renamenx";
    let reply = |is_renamed: bool| {
        if only_if_absent {
            is_renamed.into()
        } else {
            OK
        }
    };
    if !session.exists(&from).await? {
        return Err(no_such_key());
    }
    if from == to {
        return Ok(reply(false));
    }

    let turn = Turn::take(session, &[&from, &to]).await?;
    let rename = Rename {
        session,
        from,
        to,
        turn,
    };
    let work = async {
        let stays = only_if_absent && session.exists(&rename.to).await?;
        if !stays {
            rename.copy_and_remove().await?;
        }
        Ok(reply(!stays))
    };
    let outcome = work.await;
    rename.turn.end().await;
    outcome
}

impl Rename<'_> {
    async fn copy_and_remove(&self) -> Outcome<()> {
        for _ in 0..MAX_ATTEMPTS {
            let loaded = WholeKey::load(self.session, &self.from).await?;
            let (copy, version) = loaded.ok_or_else(no_such_key)?;
            copy.store(self.session, &self.to).await?;
            if self.remove(version).await? {
                return Ok(());
            }
        }
        Err(kept_changing())
    }

    /// Removes what was copied from the source. `false` if it must be copied again.
    async fn remove(&self, version: Version) -> Outcome<bool> {
        let Self { session, from, .. } = self;
        if session.is_isolated()
            || is_in_memory(session)
            || session.shared().env.planted(Bug::RenameDeletesSource)
        {
            session.delete(from).await?;
            return Ok(true);
        }
        match version {
            Version::Whole { etag } => return Ok(self.delete_if(None, etag).await?.met),
            Version::Siblings(context) => {
                let context = Some(context);
                session
                    .on_key::<Written>(from, KeyOp::Delete { context })
                    .await?;
            }
            Version::List { etag, items } => {
                if !self.delete_if(None, etag).await?.met {
                    self.remove_items(items).await?;
                }
            }
            Version::Elements { of, items } => self.remove_elements(of, items).await?,
        }
        Ok(true)
    }

    async fn remove_items(&self, items: Vec<Bytes>) -> Outcome<()> {
        let [source, destination] = [&self.from, &self.to].map(|key| ListEnd { key, front: true });
        // After another move, equal items in the source could be the only ones.
        self.turn.check().await?;
        let remove = |item: Bytes| async move {
            let is_removed = source.remove(self.session, &item).await?;
            Ok((!is_removed).then_some(item))
        };
        let gone = Vec::from_iter(request_each(items, remove).await?.into_iter().flatten());
        if gone.is_empty() {
            return Ok(());
        }

        // They were popped, unless another move has taken them to the same place.
        self.turn.check().await?;
        let withdraw = |item: Bytes| async move { destination.withdraw(self.session, &item).await };
        request_each(gone, withdraw).await.map(drop)
    }

    async fn remove_elements(&self, of: Type, items: Vec<Item>) -> Outcome<()> {
        let mut numbers = Vec::new();
        let mut removals = Vec::new();
        for item in items {
            match &item.entries[..] {
                [only] if of == Type::Map && decimal::parse(&only.value.bytes).is_some() => {
                    numbers.push((item.name, only.etag.clone()));
                }
                _ => removals.push(Element {
                    name: item.name,
                    value: None,
                    context: item.context,
                }),
            }
        }

        for portion in portions(&removals, |removal| removal.name.len()) {
            let change = KeyOp::Change {
                of,
                elements: portion.to_vec(),
                lifetime: None,
            };
            self.session.on_key::<Written>(&self.from, change).await?;
        }
        let remove = |(field, etag)| self.remove_number(field, etag);
        request_each(numbers, remove).await.map(drop)
    }

    async fn remove_number(&self, field: Bytes, mut etag: String) -> Outcome<()> {
        for _ in 0..MAX_ATTEMPTS {
            let decision = self.delete_if(Some(&field), etag).await?;
            if decision.met {
                return Ok(());
            }
            // A field that was deleted meanwhile goes from the copy too.
            let latest = decision.entries.last();
            if latest.is_none() {
                self.turn.check().await?;
            }
            let element = Element {
                name: field.clone(),
                value: latest.map(|latest| latest.value.clone()),
                context: None,
            };
            let assign = KeyOp::Assign {
                of: Type::Map,
                elements: vec![element],
            };
            let ttl = latest.map(|latest| Ttl::ending_at(latest.expires));
            self.session
                .on_field::<i64>(&self.to, None, assign, ttl)
                .await?;
            match latest {
                Some(latest) => etag = latest.etag.clone(),
                None => return Ok(()),
            }
        }
        Err(kept_changing())
    }

    async fn delete_if(&self, field: Option<&Bytes>, etag: String) -> Outcome<Decision> {
        let delete = CasRequest {
            conditions: vec![Condition::etag(etag)],
            return_previous: field.is_some(),
            ..CasRequest::lenient(CasOp::Delete(Type::Value))
        };
        self.session
            .on_field(&self.from, field, delete.into(), None)
            .await
    }
}

fn no_such_key() -> Fault {
    Fault::new("no such key")
}

fn kept_changing() -> Fault {
    Fault::new("other clients kept changing the source")
}
