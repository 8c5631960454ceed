//! The commands of pub/sub. `types::channels` carries the messages.

use std::sync::Arc;

use bytes::Bytes;

use super::scan::parse_pattern;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::Permission;
use crate::transport::{Message, SubscriptionKind as Kind};
use crate::types::{Delivery, Subscriber, glob};

/// `SUBSCRIBE`, `PSUBSCRIBE` and `SSUBSCRIBE`.
pub async fn subscribe(session: &mut Session, mut args: Args) -> Outcome {
    let reach = session.reach(Permission::Read)?;
    let channels = session.channels()?;
    let subscriber = match &session.subscriber {
        Some(subscriber) => subscriber.clone(),
        None => Arc::new(channels.new_subscriber().await?),
    };
    session.subscriber = Some(subscriber.clone());

    let kind = kind_of(args.command);
    let mut replies = Vec::new();
    for name in args.rest() {
        // Each that has succeeded is confirmed, since its messages will come.
        let allowed = session.check_channel(&name);
        if let Err(error) = allowed.and_then(|()| subscriber.subscribe(kind, &name, reach.clone()))
        {
            replies.push(Reply::Error(error.into()));
            break;
        }
        channels.note_subscription(&name).await;
        replies.push(confirmation(args.command, Some(name), Some(&subscriber)));
    }
    Ok(Reply::Several(replies))
}

/// With no names, it ends all subscriptions of its kind.
pub async fn unsubscribe(session: &mut Session, mut args: Args) -> Outcome {
    let kind = kind_of(args.command);
    let subscriber = session.subscriber.as_deref();
    let mut names = args.rest();
    if names.is_empty() {
        names.extend(subscriber.into_iter().flat_map(|it| it.names(kind)));
    }
    if names.is_empty() {
        return Ok(confirmation(args.command, None, subscriber));
    }
    let end = |name: Bytes| {
        subscriber.inspect(|it| it.unsubscribe(kind, &name));
        confirmation(args.command, Some(name), subscriber)
    };
    Ok(Reply::Several(names.into_iter().map(end).collect()))
}

/// `PUBLISH` and `SPUBLISH`. A script's message waits until its transaction is chosen, so it has no receivers yet.
pub async fn publish(session: &Session, mut args: Args) -> Outcome {
    args.iter()
        .take(1)
        .try_for_each(|it| session.check_channel(it))?;
    if let Some(postponed) = &session.postponed {
        postponed.keep(args)?;
        return Ok(Reply::Integer(0));
    }
    let message = Message {
        channel: args.bytes()?,
        payload: args.bytes()?,
        is_sharded: args.command == "spublish",
        publisher: session.reach(Permission::Write)?,
    };
    let received = session.channels()?.publish(vec![message]).await?;
    Ok(Reply::Integer(received.iter().sum::<u64>() as i64))
}

/// `PUBSUB`, which counts on all nodes.
pub async fn inspect(session: &Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    let kind = match &subcommand[..] {
        "NUMPAT" => Kind::Pattern,
        "SHARDCHANNELS" | "SHARDNUMSUB" => Kind::Sharded,
        _ => Kind::Channel,
    };
    let count = async |names: Option<Vec<Bytes>>| {
        match &names {
            Some(names) => names.iter().try_for_each(|it| session.check_channel(it))?,
            None => session.check_channel(b"")?,
        }
        let asker = session.reach(Permission::Read)?;
        Outcome::Ok(session.channels()?.count(kind, names, asker).await?)
    };
    match (&subcommand[..], args.len()) {
        ("CHANNELS" | "SHARDCHANNELS", 0 | 1) => {
            let pattern = (!args.is_empty())
                .then(|| parse_pattern(&mut args))
                .transpose()?;
            let is_wanted =
                |name: &Bytes| pattern.as_ref().is_none_or(|it| glob::matches(it, name));
            Ok(Reply::array(
                count(None).await?.into_keys().filter(is_wanted),
            ))
        }
        ("NUMSUB" | "SHARDNUMSUB", _) => {
            let names = args.rest();
            let mut distinct = names.clone();
            distinct.sort_unstable();
            distinct.dedup();
            let counts = count(Some(distinct)).await?;
            let with_count = |name: Bytes| {
                let count = counts.get(&name).copied().unwrap_or(0);
                [name.into(), Reply::Integer(count as i64)]
            };
            Ok(Reply::array(names.into_iter().flat_map(with_count)))
        }
        ("NUMPAT", 0) => Ok(count(None).await?.len().into()),
        (other, _) => Err(Fault::unknown_subcommand("PUBSUB", other)),
    }
}

/// What a subscriber is sent.
pub fn push_of(
    Delivery {
        kind,
        name,
        message,
    }: Delivery,
) -> Reply {
    let mut words: Vec<Reply> = match kind {
        Kind::Channel => vec!["message".into()],
        Kind::Pattern => vec!["pmessage".into(), name.into()],
        Kind::Sharded => vec!["smessage".into()],
    };
    words.extend([
        message.channel.clone().into(),
        message.payload.clone().into(),
    ]);
    Reply::Push(words)
}

fn kind_of(command: &str) -> Kind {
    match command {
        "psubscribe" | "punsubscribe" => Kind::Pattern,
        "ssubscribe" | "sunsubscribe" => Kind::Sharded,
        _ => Kind::Channel,
    }
}

/// It says how many subscriptions are left. Sharded ones are counted apart.
fn confirmation(
    command: &'static str,
    name: Option<Bytes>,
    subscriber: Option<&Subscriber>,
) -> Reply {
    let count = subscriber.map_or(0, |it| match kind_of(command) {
        Kind::Sharded => it.count(Kind::Sharded),
        _ => it.count(Kind::Channel) + it.count(Kind::Pattern),
    });
    Reply::Push(vec![command.into(), name.into(), count.into()])
}
