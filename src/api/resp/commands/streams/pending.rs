//! `XACK`, `XPENDING`, `XCLAIM` and `XAUTOCLAIM`: the entries that a group has delivered, and still waits for.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::group::{Group, Pending, check_name};
use super::id::Id;
use super::stream::Stream;
use crate::api::resp::commands::expiry::known_time;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply, printable};

const IDS_PER_READ: u64 = 256;
const DEFAULT_AUTOCLAIM_COUNT: i64 = 100;
/// `XAUTOCLAIM` looks at so many pending entries for each that it may claim.
const LOOKS_PER_CLAIM: i64 = 10;

/// What a consumer asks for, of each entry that it claims.
struct Claim {
    consumer: Bytes,
    now: i64,
    min_idle: i64,
    /// The time of delivery that the entry is given.
    delivered: i64,
    deliveries: Option<i64>,
    /// Takes an entry that is not pending too.
    is_forced: bool,
    is_id_only: bool,
}

enum Claimed {
    Entry(Reply),
    /// The entry is no longer in the stream, and now no longer pending.
    Deleted,
    No,
}

pub async fn acknowledge(session: &Session, mut args: Args) -> Outcome {
    let stream = &Stream::open(session, args.bytes()?).await?;
    let Some(group) = Group::find(stream, &args.bytes()?).await? else {
        return Ok(Reply::Integer(0));
    };
    let ids: Vec<_> = args
        .iter()
        .map(|it| Id::parse(it))
        .collect::<Outcome<_>>()?;
    let mut acknowledged = 0;
    for id in ids {
        if let Some(pending) = group.pending(id).await? {
            stream
                .write(group.release(id, &pending.consumer).into())
                .await?;
            acknowledged += 1;
        }
    }
    Ok(Reply::Integer(acknowledged))
}

/// `XPENDING`.
pub async fn list(session: &Session, mut args: Args) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    if args.is_empty() {
        let stream = &Stream::open(session, key).await?;
        return summarise(&Group::open(stream, &name, "").await?).await;
    }
    if !(3..=6).contains(&args.len()) {
        return Err(Fault::SYNTAX);
    }
    let min_idle = if args.flag("IDLE") {
        args.integer()?
    } else {
        0
    };
    let (start, end, count) = (args.bytes()?, args.bytes()?, args.integer());
    let count = count?.max(0) as usize;
    let ids = Id::parse_start(&start)?..=Id::parse_end(&end)?;
    let consumer = args.optional();

    let stream = &Stream::open(session, key).await?;
    let group = Group::open(stream, &name, "").await?;
    let now = known_time(session.now())?;
    let found = find_idle(&group, consumer.as_deref(), ids, count, |it| {
        now - it.delivered >= min_idle
    });
    let row = |(id, it): (Id, Pending)| {
        let idle = (now - it.delivered).max(0);
        Reply::Array(vec![
            id.into(),
            it.consumer.into(),
            idle.into(),
            it.deliveries.into(),
        ])
    };
    Ok(Reply::array(found.await?.into_iter().map(row)))
}

/// The first `count` of the pending entries that are `idle` enough.
pub(super) async fn find_idle(
    group: &Group<'_>,
    consumer: Option<&[u8]>,
    mut ids: RangeInclusive<Id>,
    count: usize,
    is_idle: impl Fn(&Pending) -> bool,
) -> Outcome<Vec<(Id, Pending)>> {
    let mut found = Vec::new();
    loop {
        let page = group
            .pending_ids(consumer, ids.clone(), false, IDS_PER_READ)
            .await?;
        for &id in &page {
            if found.len() == count {
                return Ok(found);
            }
            found.extend(group.pending(id).await?.filter(&is_idle).map(|it| (id, it)));
        }
        match page.last().and_then(|last| last.next()) {
            Some(next) => ids = next..=*ids.end(),
            None => return Ok(found),
        }
    }
}

async fn summarise(group: &Group<'_>) -> Outcome {
    let count = group.count_pending(None).await?;
    if count == 0 {
        return Ok(Reply::Array(vec![
            count.into(),
            Reply::Null,
            Reply::Null,
            Reply::NullArray,
        ]));
    }
    let mut reply = vec![count.into()];
    for reverse in [false, true] {
        reply.push(
            group
                .pending_ids(None, Id::MIN..=Id::MAX, reverse, 1)
                .await?
                .pop()
                .into(),
        );
    }
    let mut by_consumer = Vec::new();
    for (name, _) in group.consumers().await? {
        let count = group.count_pending(Some(&name)).await?;
        if count > 0 {
            by_consumer.push(Reply::array([name, count.to_string().into()]));
        }
    }
    reply.push(Reply::Array(by_consumer));
    Ok(Reply::Array(reply))
}

pub async fn claim(session: &Session, mut args: Args) -> Outcome {
    let stream = &Stream::open(session, args.bytes()?).await?;
    let mut group = Group::open(stream, &args.bytes()?, "").await?;
    let mut claim = Claim::parse(session, &mut args)?;
    let ids = Vec::from_iter(args.iter().map_while(|it| Id::parse(it).ok()));
    args.take(ids.len() as u64);

    let mut last_id = Id::MIN;
    while let Some(word) = args.optional() {
        let option = printable(&word);
        let number = |args: &mut Args, name: &str| {
            let invalid = || Fault::new(format_args!("Invalid {name} option argument for XCLAIM"));
            parse_integer(&args.bytes()?).ok_or_else(invalid)
        };
        match (&option.to_ascii_uppercase()[..], args.len()) {
            ("FORCE", _) => claim.is_forced = true,
            ("JUSTID", _) => claim.is_id_only = true,
            (name @ "IDLE", 1..) => {
                claim.delivered = claim.now.saturating_sub(number(&mut args, name)?)
            }
            (name @ "TIME", 1..) => claim.delivered = number(&mut args, name)?,
            (name @ "RETRYCOUNT", 1..) => {
                claim.deliveries = Some(number(&mut args, name)?).filter(|&it| it >= 0)
            }
            ("LASTID", 1..) => last_id = Id::parse(&args.bytes()?)?,
            _ => {
                return Err(Fault::new(format_args!(
                    "Unrecognized XCLAIM option '{option}'"
                )));
            }
        }
    }
    if !(0..=claim.now).contains(&claim.delivered) {
        claim.delivered = claim.now;
    }
    if last_id > group.progress.last_id {
        group.progress.last_id = last_id;
        stream.write(vec![group.progress_pair()]).await?;
    }

    let mut claimed = Vec::new();
    for id in ids {
        if let Claimed::Entry(entry) = claim.apply(&group, id).await? {
            claimed.push(entry);
        }
    }
    claim.finish(&group, &claimed).await?;
    Ok(Reply::Array(claimed))
}

pub async fn claim_idle(session: &Session, mut args: Args) -> Outcome {
    let (key, name) = (args.bytes()?, args.bytes()?);
    let mut claim = Claim::parse(session, &mut args)?;
    let start = Id::parse_start(&args.bytes()?)?;
    let mut count = DEFAULT_AUTOCLAIM_COUNT;
    while let Some(option) = args.option() {
        match (&option[..], args.len()) {
            ("COUNT", 1..) => {
                let given =
                    parse_integer(&args.bytes()?).filter(|it| (1..=i64::MAX / 16).contains(it));
                count = given.ok_or_else(|| Fault::new("COUNT must be > 0"))?;
            }
            ("JUSTID", _) => claim.is_id_only = true,
            _ => return Err(Fault::SYNTAX),
        }
    }

    let stream = &Stream::open(session, key).await?;
    let group = Group::open(stream, &name, "").await?;
    let looks = (count * LOOKS_PER_CLAIM) as usize;
    let mut ids = group
        .pending_ids(None, start..=Id::MAX, false, looks as u64 + 1)
        .await?
        .into_iter();
    let (mut claimed, mut deleted) = (Vec::new(), Vec::new());
    for id in ids.by_ref().take(looks) {
        match claim.apply(&group, id).await? {
            Claimed::Entry(entry) => claimed.push(entry),
            Claimed::Deleted => deleted.push(id),
            Claimed::No => {}
        }
        if claimed.len() + deleted.len() == count as usize {
            break;
        }
    }
    claim.finish(&group, &claimed).await?;
    let cursor = ids.next().unwrap_or(Id::MIN);
    Ok(Reply::Array(vec![
        cursor.into(),
        Reply::Array(claimed),
        Reply::array(deleted),
    ]))
}

impl Claim {
    /// From the consumer and the least time that an entry must have been idle.
    fn parse(session: &Session, args: &mut Args) -> Outcome<Self> {
        let consumer = args.bytes()?;
        check_name(&consumer)?;
        let min_idle = parse_integer(&args.bytes()?).ok_or_else(|| {
            let command = args.command.to_uppercase();
            Fault::new(format_args!("Invalid min-idle-time argument for {command}"))
        })?;
        let now = known_time(session.now())?;
        Ok(Self {
            consumer,
            now,
            min_idle,
            delivered: now,
            deliveries: None,
            is_forced: false,
            is_id_only: false,
        })
    }

    async fn apply(&self, group: &Group<'_>, id: Id) -> Outcome<Claimed> {
        let stream = group.stream;
        let before = group.pending(id).await?;
        let entry = match (stream.entry(id).await?, &before) {
            (None, Some(before)) => {
                stream
                    .write(group.release(id, &before.consumer).into())
                    .await?;
                return Ok(Claimed::Deleted);
            }
            (Some(entry), Some(before))
                if self.min_idle <= 0 || self.now - before.delivered >= self.min_idle =>
            {
                entry
            }
            (Some(entry), None) if self.is_forced => entry,
            _ => return Ok(Claimed::No),
        };
        let so_far = before.as_ref().map_or(1, |it| it.deliveries);
        let pending = Pending {
            consumer: self.consumer.clone(),
            delivered: self.delivered,
            deliveries: self
                .deliveries
                .unwrap_or(so_far.saturating_add((!self.is_id_only).into())),
        };
        stream
            .write(group.assign(id, &pending, before.as_ref()))
            .await?;
        Ok(Claimed::Entry(if self.is_id_only {
            id.into()
        } else {
            entry.into()
        }))
    }

    async fn finish(&self, group: &Group<'_>, claimed: &[Reply]) -> Outcome<()> {
        let visit = group
            .note_visit(&self.consumer, !claimed.is_empty())
            .await?;
        group.stream.write(Vec::from_iter(visit)).await.map(drop)
    }
}
