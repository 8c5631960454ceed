//! `XINFO`. What it says of Redis's own structures is left out.

use super::group::{Group, Pending};
use super::id::Id;
use super::pending::find_idle;
use super::stream::{Extent, Stream};
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};

const DEFAULT_FULL_COUNT: usize = 10;

type Fields = Vec<(&'static str, Reply)>;

pub async fn run(session: &Session, mut args: Args) -> Outcome {
    let subcommand = args.option().unwrap_or_default();
    match (&subcommand[..], args.len()) {
        ("STREAM", 1..) | ("GROUPS", 1) | ("CONSUMERS", 2) => {}
        (other, _) => return Err(Fault::unknown_subcommand("XINFO", other)),
    }
    let stream = &Stream::open(session, args.bytes()?).await?;
    if !stream.exists {
        return Err(Fault::new("no such key"));
    }
    match &subcommand[..] {
        "GROUPS" => groups(stream).await,
        "CONSUMERS" => consumers(&Group::open_existing(stream, &args.bytes()?).await?).await,
        _ if args.is_empty() => summary(stream).await,
        _ => {
            let is_full = args.flag("FULL");
            let count = if args.flag("COUNT") {
                Some(args.integer()?)
            } else {
                None
            };
            if !is_full || !args.is_empty() {
                return Err(Fault::unknown_subcommand("XINFO", &subcommand));
            }
            let count = match count {
                Some(0) => usize::MAX,
                Some(count @ 1..) => count as usize,
                _ => DEFAULT_FULL_COUNT,
            };
            full(stream, count).await
        }
    }
}

async fn summary(stream: &Stream<'_>) -> Outcome {
    let mut fields = of_stream(&stream.extent().await?);
    let first = stream.entries(Id::MIN..=Id::MAX, false, 1).await?.pop();
    fields.extend([
        ("groups", Group::all(stream).await?.len().into()),
        ("first-entry", first.into()),
        ("last-entry", stream.last_entry().await?.into()),
    ]);
    Ok(map(fields))
}

async fn groups(stream: &Stream<'_>) -> Outcome {
    let extent = stream.extent().await?;
    let mut replies = Vec::new();
    for group in Group::all(stream).await? {
        let mut fields = vec![
            ("name", group.name.clone().into()),
            ("consumers", group.count_consumers().await?.into()),
            ("pending", group.count_pending(None).await?.into()),
        ];
        fields.extend(progress_of(&group, &extent));
        replies.push(map(fields));
    }
    Ok(Reply::Array(replies))
}

async fn consumers(group: &Group<'_>) -> Outcome {
    let now = group.stream.session().now();
    let mut replies = Vec::new();
    for (name, consumer) in group.consumers().await? {
        let pending = group.count_pending(Some(&name)).await?;
        replies.push(map(vec![
            ("name", name.into()),
            ("pending", pending.into()),
            ("idle", (now - consumer.seen).max(0).into()),
            (
                "inactive",
                consumer.active.map_or(-1, |it| (now - it).max(0)).into(),
            ),
        ]));
    }
    Ok(Reply::Array(replies))
}

/// With the first `count` of its entries, and of those that are pending in each group and with each consumer.
async fn full(stream: &Stream<'_>, count: usize) -> Outcome {
    let extent = stream.extent().await?;
    let mut groups = Vec::new();
    for group in Group::all(stream).await? {
        let mut consumers = Vec::new();
        for (name, consumer) in group.consumers().await? {
            let mut fields = vec![
                ("name", name.clone().into()),
                ("seen-time", consumer.seen.into()),
                ("active-time", consumer.active.unwrap_or(-1).into()),
            ];
            fields.extend(pending_of(&group, Some(&name), count).await?);
            consumers.push(map(fields));
        }
        let mut fields = vec![("name", group.name.clone().into())];
        fields.extend(progress_of(&group, &extent));
        fields.extend(pending_of(&group, None, count).await?);
        fields.push(("consumers", Reply::Array(consumers)));
        groups.push(map(fields));
    }
    let entries = stream
        .entries(Id::MIN..=Id::MAX, false, count as u64)
        .await?;
    let mut fields = of_stream(&extent);
    fields.extend([
        ("entries", Reply::array(entries)),
        ("groups", Reply::Array(groups)),
    ]);
    Ok(map(fields))
}

fn of_stream(extent: &Extent) -> Fields {
    vec![
        ("length", extent.length.into()),
        ("last-generated-id", extent.summary.last_id.into()),
        ("max-deleted-entry-id", extent.summary.max_deleted_id.into()),
        ("entries-added", extent.summary.entries_added.into()),
        ("recorded-first-entry-id", extent.first_id.into()),
    ]
}

fn progress_of(group: &Group, extent: &Extent) -> Fields {
    vec![
        ("last-delivered-id", group.progress.last_id.into()),
        ("entries-read", group.progress.entries_read.into()),
        ("lag", group.lag(extent).into()),
    ]
}

async fn pending_of(group: &Group<'_>, consumer: Option<&[u8]>, count: usize) -> Outcome<Fields> {
    let row = |(id, it): (Id, Pending)| {
        let mut row = vec![id.into()];
        row.extend(consumer.is_none().then(|| it.consumer.into()));
        row.extend([it.delivered.into(), it.deliveries.into()]);
        Reply::Array(row)
    };
    let pending = find_idle(group, consumer, Id::MIN..=Id::MAX, count, |_| true).await?;
    Ok(vec![
        ("pel-count", group.count_pending(consumer).await?.into()),
        ("pending", Reply::array(pending.into_iter().map(row))),
    ])
}

fn map(fields: Fields) -> Reply {
    Reply::Map(
        fields
            .into_iter()
            .map(|(name, value)| (name.into(), value))
            .collect(),
    )
}
