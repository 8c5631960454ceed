//! `XREAD` and `XREADGROUP`, as far as they do not block.

use std::time::Duration;

use bytes::Bytes;

use super::group::{Group, Pending, check_name};
use super::id::Id;
use super::stream::Stream;
use crate::api::resp::commands::expiry::known_time;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply};

/// Either command, taken apart.
#[derive(Clone)]
pub struct StreamRead {
    /// The group and the consumer.
    pub group: Option<(Bytes, Bytes)>,
    /// Zero waits for ever.
    pub block: Option<Duration>,
    count: Option<i64>,
    needs_no_ack: bool,
    /// Each key, with the word that says where to read from.
    streams: Vec<(Bytes, Bytes)>,
}

enum Position {
    After(Id),
    /// The entry that was added last, by `+`.
    Last,
    /// What no consumer of the group has got, by `>`.
    Undelivered,
}

impl StreamRead {
    pub fn parse(mut args: Args) -> Outcome<Self> {
        let command = args.command;
        let mut read = Self {
            group: None,
            block: None,
            count: None,
            needs_no_ack: false,
            streams: Vec::new(),
        };
        loop {
            match (&args.option().unwrap_or_default()[..], args.len()) {
                ("BLOCK", 1..) => read.block = Some(parse_block(&args.bytes()?)?),
                ("COUNT", 1..) => read.count = Some(args.integer()?).filter(|&count| count > 0),
                ("STREAMS", 1..) => break,
                (option @ "GROUP", 2..) | (option @ "NOACK", _) if command == "xread" => {
                    return Err(Fault::new(format_args!(
                        "The {option} option is only supported by XREADGROUP. You called XREAD instead."
                    )));
                }
                ("GROUP", 2..) => read.group = Some((args.bytes()?, args.bytes()?)),
                ("NOACK", _) => read.needs_no_ack = true,
                _ => return Err(Fault::SYNTAX),
            }
        }
        let mut keys = args.rest();
        if keys.len() % 2 == 1 {
            let symbol = if command == "xread" { '$' } else { '>' };
            return Err(Fault::new(format_args!(
                "Unbalanced '{command}' list of streams: for each stream key an ID or '{symbol}' must be specified."
            )));
        }
        if command == "xreadgroup" && read.group.is_none() {
            return Err(Fault::new("Missing GROUP option for XREADGROUP"));
        }
        let positions = keys.split_off(keys.len() / 2);
        read.streams = std::iter::zip(keys, positions).collect();
        Ok(read)
    }

    pub fn keys(&self) -> Vec<Bytes> {
        self.streams.iter().map(|(key, _)| key.clone()).collect()
    }

    /// The same read, of each stream alone.
    pub fn split(&self) -> Vec<Self> {
        let common = Self {
            streams: Vec::new(),
            ..self.clone()
        };
        let alone = |stream: &(Bytes, Bytes)| Self {
            streams: vec![stream.clone()],
            ..common.clone()
        };
        self.streams.iter().map(alone).collect()
    }

    /// The command, without `BLOCK`.
    pub fn words(&self) -> Vec<Bytes> {
        let mut words = match self.group.clone() {
            Some((group, consumer)) => vec!["xreadgroup".into(), "GROUP".into(), group, consumer],
            None => vec![Bytes::from("xread")],
        };
        words.extend(
            self.count
                .into_iter()
                .flat_map(|it| ["COUNT".into(), it.to_string().into()]),
        );
        words.extend(self.needs_no_ack.then(|| "NOACK".into()));
        words.push("STREAMS".into());
        let (keys, positions): (Vec<_>, Vec<_>) = self.streams.iter().cloned().unzip();
        [words, keys, positions].concat()
    }

    /// Has each `$` stand for the end of its stream as it is now, for a read that will be tried again.
    pub async fn fix_ends(&mut self, session: &Session) -> Outcome<()> {
        for (key, position) in &mut self.streams {
            if *position == "$" {
                let end = Stream::open(session, key.clone()).await?.summary.last_id;
                *position = end.to_string().into();
            }
        }
        Ok(())
    }

    /// Fails as the read would, and changes nothing.
    pub async fn check(&self, session: &Session) -> Outcome<()> {
        for (key, word) in &self.streams {
            self.open(&Stream::open(session, key.clone()).await?, word)
                .await?;
        }
        Ok(())
    }

    async fn open<'a>(
        &self,
        stream: &'a Stream<'a>,
        word: &[u8],
    ) -> Outcome<(Option<Group<'a>>, Position)> {
        let group = match &self.group {
            Some((name, consumer)) => {
                check_name(consumer)?;
                Some(Group::open(stream, name, " in XREADGROUP with GROUP option").await?)
            }
            None => None,
        };
        let position = match (word, &group) {
            (b"$", None) => Position::After(stream.summary.last_id),
            (b"+", None) => Position::Last,
            (b">", Some(_)) => Position::Undelivered,
            (&[symbol @ (b'$' | b'+')], Some(_)) => {
                let symbol = char::from(symbol);
                return Err(Fault::new(format_args!(
                    "The {symbol} ID is meaningless in the context of XREADGROUP: you want to read the history of this \
                     consumer by specifying a proper ID, or use the > ID to get new messages. The {symbol} ID would \
                     just return an empty result set."
                )));
            }
            (b">", None) => {
                return Err(Fault::new(
                    "The > ID can be specified only when calling XREADGROUP using the GROUP <group> <consumer> option.",
                ));
            }
            _ => Position::After(Id::parse(word)?),
        };
        Ok((group, position))
    }

    /// `None` leaves the stream out of the reply.
    async fn read_one(&self, stream: &Stream<'_>, word: &[u8]) -> Outcome<Option<Vec<Reply>>> {
        let limit = self.count.map_or(u64::MAX, |count| count as u64);
        let (group, position) = self.open(stream, word).await?;
        let entries = match (group.zip(self.group.as_ref()), position) {
            (Some((group, (_, consumer))), Position::After(id)) => {
                return redeliver(&group, consumer, id, limit).await.map(Some);
            }
            (Some((group, (_, consumer))), _) => self.deliver(group, consumer, limit).await?,
            (None, Position::After(id)) => match id.next() {
                Some(first) => into_replies(stream.entries(first..=Id::MAX, false, limit).await?),
                None => Vec::new(),
            },
            (None, _) => into_replies(stream.entry(stream.summary.last_id).await?),
        };
        Ok(Some(entries).filter(|it| !it.is_empty()))
    }

    async fn deliver(
        &self,
        mut group: Group<'_>,
        consumer: &Bytes,
        limit: u64,
    ) -> Outcome<Vec<Reply>> {
        let stream = group.stream;
        let now = known_time(stream.session().now())?;
        let entries = match group.progress.last_id.next() {
            Some(first) => stream.entries(first..=Id::MAX, false, limit).await?,
            None => Vec::new(),
        };
        let is_active = !entries.is_empty() && !self.needs_no_ack;
        let mut writes = Vec::from_iter(group.note_visit(consumer, is_active).await?);
        if let [first, ..] = &entries[..] {
            let extent = stream.extent().await?;
            // Only after `XGROUP SETID` can any of them be pending already.
            let may_be_pending = !group
                .pending_ids(None, first.id..=Id::MAX, false, 1)
                .await?
                .is_empty();
            let pending = Pending {
                consumer: consumer.clone(),
                delivered: now,
                deliveries: 1,
            };
            for entry in &entries {
                group.advance(entry.id, &extent);
                if !self.needs_no_ack {
                    let before = if may_be_pending {
                        group.pending(entry.id).await?
                    } else {
                        None
                    };
                    writes.extend(group.assign(entry.id, &pending, before.as_ref()));
                }
            }
            writes.push(group.progress_pair());
        }
        stream.write(writes).await?;
        Ok(into_replies(entries))
    }
}

pub async fn run(session: &Session, args: Args) -> Outcome {
    let read = StreamRead::parse(args)?;
    if read.streams.len() > 1 {
        read.check(session).await?;
    }
    let mut found = Vec::new();
    for (key, word) in &read.streams {
        let stream = Stream::open(session, key.clone()).await?;
        if let Some(entries) = read.read_one(&stream, word).await? {
            found.push((key.clone().into(), Reply::Array(entries)));
        }
    }
    Ok(reply_of(found))
}

/// The reply for the streams that have something, each with its key.
pub fn reply_of(found: Vec<(Reply, Reply)>) -> Reply {
    if found.is_empty() {
        Reply::NullArray
    } else {
        Reply::NestedMap(found)
    }
}

/// The consumer's own pending entries above `after`. One that has been deleted comes without its fields.
async fn redeliver(
    group: &Group<'_>,
    consumer: &Bytes,
    after: Id,
    limit: u64,
) -> Outcome<Vec<Reply>> {
    let stream = group.stream;
    let now = known_time(stream.session().now())?;
    let ids = match after.next() {
        Some(first) => {
            group
                .pending_ids(Some(consumer), first..=Id::MAX, false, limit)
                .await?
        }
        None => Vec::new(),
    };
    let mut writes = Vec::from_iter(group.note_visit(consumer, false).await?);
    let mut replies = Vec::new();
    for id in ids {
        let Some((entry, mut pending)) = stream.entry(id).await?.zip(group.pending(id).await?)
        else {
            replies.push(Reply::Array(vec![id.into(), Reply::NullArray]));
            continue;
        };
        pending.delivered = now;
        pending.deliveries = pending.deliveries.saturating_add(1);
        writes.extend(group.assign(id, &pending, None));
        replies.push(entry.into());
    }
    stream.write(writes).await?;
    Ok(replies)
}

fn into_replies<T: Into<Reply>>(entries: impl IntoIterator<Item = T>) -> Vec<Reply> {
    entries.into_iter().map(Into::into).collect()
}

fn parse_block(word: &[u8]) -> Outcome<Duration> {
    let millis = parse_integer(word)
        .ok_or_else(|| Fault::new("timeout is not an integer or out of range"))?;
    let millis = u64::try_from(millis).map_err(|_| Fault::new("timeout is negative"))?;
    Ok(Duration::from_millis(millis))
}
