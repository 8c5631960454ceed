//! Through the Rust client.

use ringkv::internal::{KeyRequest, Request};
use ringkv::{Client, Code, Error, Options};
use ringkv_sim::judge::{Kind, Outcome, Tag, Task, Told};

use super::{Order, written};

pub async fn send(
    client: &Client,
    Order {
        kind,
        key,
        value,
        context,
    }: &Order<'_>,
) -> Result<Outcome, Error> {
    Ok(match kind {
        Kind::Put => written(client.put(key, *value, context.clone()).await?.context),
        Kind::Delete => written(client.delete(key, context.clone()).await?.context),
        Kind::Get => {
            let read = client.get(key).await?;
            let values = read
                .entries
                .iter()
                .map(|entry| Tag::of(&entry.value.bytes))
                .collect();
            Outcome::Read {
                values,
                context: read.context,
                sloppy: read.sloppy,
            }
        }
    })
}

pub async fn perform(client: &Client, key: &str, task: &Task) -> Result<Told, Error> {
    let (namespace, options, (op, ..)) = ("default".into(), Options::default(), task.request(key));
    let request = KeyRequest {
        namespace,
        key: key.to_owned().into(),
        field: None,
        op,
        options,
    };
    match ringkv::internal::send(client, Request::Key(request)).await {
        Err(error) if error.code == Code::KeyNotFound => Ok(Told::default()),
        response => Ok(task.interpret(response?)),
    }
}
