//! Requests over QUIC, with the Rust client.

use ringkv::internal::{KeyRequest, Request};
use ringkv::{Client, Code, Error, Options};
use ringkv_sim::judge::{Completion, Invocation, Kind, Outcome, Tag};

use super::message::{ValueRequest, written};

pub async fn send(client: &Client, request: &ValueRequest<'_>) -> Result<Outcome, Error> {
    let ValueRequest {
        kind,
        key,
        value,
        context,
        ..
    } = request;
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

pub async fn send_typed(
    client: &Client,
    key: &str,
    invocation: &Invocation,
) -> Result<Completion, Error> {
    let (op, ..) = invocation.request(key);
    let request = KeyRequest {
        namespace: "default".into(),
        key: key.to_owned().into(),
        field: None,
        op,
        options: Options::default(),
    };
    match ringkv::internal::send(client, Request::Key(request)).await {
        Err(error) if error.code == Code::KeyNotFound => Ok(Completion::default()),
        response => Ok(invocation.interpret(response?)),
    }
}
