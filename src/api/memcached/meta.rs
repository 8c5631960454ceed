//! The meta commands: `mg`, `ms`, `md` and `ma`. Each returns its whole reply.

use std::io::Write;
use std::time::SystemTime;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::command::{Meta, MetaVerb, Mode, Step, Store};
use super::item::{Item, Labels, token_of, ttl_of, ttl_of_touch};
use super::session::{Outcome, Session};
use super::stats::Counter;
use crate::protocol::{CasOp, Condition, Decision, Ttl, Type, WallTime};
use crate::{Code, Error};

/// How often a command that reads and then writes begins again, while other clients change its key.
const MAX_TRIES: usize = 32;

/// What a reply can show of an item.
#[derive(Default)]
struct Shown {
    token: u64,
    flags: u32,
    bytes: Bytes,
    /// Before the command's `T`.
    expires: Option<SystemTime>,
    /// What the client is told about fetching the item anew.
    advice: Vec<u8>,
    /// Whether the command's `N` has made it.
    is_new: bool,
}

pub async fn run(session: &Session<'_>, meta: &Meta) -> Result<Vec<u8>, Error> {
    let (code, shown) = match meta.verb {
        MetaVerb::Get => get(session, meta).await?,
        MetaVerb::Set => set(session, meta).await?,
        MetaVerb::Delete => (code_of(&delete(session, meta).await?), None),
        MetaVerb::Arithmetic => adjust(session, meta).await?,
    };
    let is_expected = match meta.verb {
        MetaVerb::Get => code == "EN",
        _ => code == "HD" && !shown.as_ref().is_some_and(|it| it.is_new),
    };
    if is_expected && meta.has(b'q') {
        return Ok(Vec::new());
    }
    Ok(reply(meta, code, shown, session.shared.env.wall()))
}

async fn get(session: &Session<'_>, meta: &Meta) -> Result<(&'static str, Option<Shown>), Error> {
    let key = &meta.key;
    let touch = meta.number(b'T');
    // Clients that race to win an item would defeat each other, if each try touched it.
    let mut puts_off_touch = false;
    for _ in 0..MAX_TRIES {
        let found = match touch {
            Some(exptime) if !puts_off_touch => session.get_and_touch(key, exptime).await?,
            _ => session.get(key).await?,
        };
        session.shared.stats.count_get(found.is_some());
        let Some(item) = found else {
            let Some(exptime) = meta.number(b'N') else {
                return Ok(("EN", None));
            };
            let won = Labels {
                is_won: true,
                ..Labels::default()
            };
            match create(session, meta, won.on(Bytes::new()), exptime).await? {
                Some(shown) => {
                    return Ok((
                        "HD",
                        Some(Shown {
                            advice: b"W".into(),
                            ..shown
                        }),
                    ));
                }
                None => continue,
            }
        };

        let Labels {
            flags,
            is_stale,
            is_won,
        } = item.labels;
        let mut shown = Shown {
            token: item.token(),
            flags,
            bytes: item.bytes.clone(),
            expires: item.expires,
            advice: [(is_won, b'Z'), (is_stale, b'X')]
                .into_iter()
                .filter_map(|(is, letter)| is.then_some(letter))
                .collect(),
            is_new: false,
        };
        let now = session.shared.env.wall();
        let expires = touch.map_or(item.expires, |it| end_of(ttl_of_touch(it), now));
        let left = seconds_left(expires, now);
        let is_due = left >= 0 && meta.number(b'R').is_some_and(|least: i64| left < least);
        if !is_won && (is_stale || is_due) {
            let won = CasOp::Put(
                Labels {
                    is_won: true,
                    ..item.labels
                }
                .on(item.bytes.clone()),
            );
            let ttl = touch.map(ttl_of_touch);
            let Outcome::Done(decision) = session.in_place_of(key, &item, won, ttl).await? else {
                puts_off_touch = touch.is_some();
                continue;
            };
            shown.token = token_after(&decision);
            shown.advice.push(b'W');
        } else if puts_off_touch {
            puts_off_touch = false;
            continue;
        }
        return Ok(("HD", Some(shown)));
    }
    Err(kept_changing())
}

async fn set(session: &Session<'_>, meta: &Meta) -> Result<(&'static str, Option<Shown>), Error> {
    session.shared.stats.count(Counter::Sets);
    let store = Store {
        mode: match meta.argument(b'M') {
            Some(b"E") => Mode::Add,
            Some(b"A") => Mode::Append,
            Some(b"P") => Mode::Prepend,
            Some(b"R") => Mode::Replace,
            _ => Mode::Set,
        },
        key: meta.key.clone(),
        flags: meta.number(b'F').unwrap_or(0),
        exptime: meta.number(b'T').unwrap_or(0),
        token: meta.number(b'C'),
        bytes: meta.bytes.clone(),
    };
    if store.mode == Mode::Set && store.token.is_none() && !meta.has(b'c') {
        return session.set(&store).await.map(|()| ("HD", None));
    }
    let outcome = session.store(&store).await?;
    let token = match &outcome {
        Outcome::Done(decision) => token_after(decision),
        _ => 0,
    };
    Ok((
        code_of(&outcome),
        Some(Shown {
            token,
            ..Shown::default()
        }),
    ))
}

async fn delete(session: &Session<'_>, meta: &Meta) -> Result<Outcome, Error> {
    let key = &meta.key;
    let token = meta.number(b'C');
    if !meta.has(b'I') {
        let delete = CasOp::Delete(Type::Value);
        if let Some(token) = token {
            return session.with_token(key, token, delete, None).await;
        }
        let decision = session.decide(key, Vec::new(), delete, None).await?;
        return Ok(if decision.existed {
            Outcome::Done(decision)
        } else {
            Outcome::NotFound
        });
    }

    for _ in 0..MAX_TRIES {
        let item = match session.get(key).await? {
            Some(item) if token.is_none_or(|it| it == item.token()) => item,
            Some(_) => return Ok(Outcome::Changed),
            None => return Ok(Outcome::NotFound),
        };
        let stale = Labels {
            is_stale: true,
            is_won: false,
            ..item.labels
        };
        let ttl = meta.number(b'T').map(ttl_of_touch);
        let put = CasOp::Put(stale.on(item.bytes.clone()));
        if let done @ Outcome::Done(_) = session.in_place_of(key, &item, put, ttl).await? {
            return Ok(done);
        }
    }
    Err(kept_changing())
}

async fn adjust(
    session: &Session<'_>,
    meta: &Meta,
) -> Result<(&'static str, Option<Shown>), Error> {
    let by = meta.number(b'D').unwrap_or(1);
    let step = match meta.argument(b'M') {
        Some(b"D" | b"-") => Step::Down(by),
        _ => Step::Up(by),
    };
    let ttl = meta.number(b'T').map(ttl_of_touch);
    for _ in 0..MAX_TRIES {
        let outcome = session
            .adjust(
                &meta.key,
                step,
                meta.number(b'C').filter(|&it| it != 0),
                ttl,
            )
            .await?;
        match (outcome, meta.number(b'N')) {
            (Outcome::Done(decision), _) => {
                let shown = Shown {
                    token: token_after(&decision),
                    bytes: decision
                        .number
                        .unwrap_or(0)
                        .cast_unsigned()
                        .to_string()
                        .into(),
                    expires: Item::latest(decision.entries).and_then(|it| it.expires),
                    ..Shown::default()
                };
                return Ok(("HD", Some(shown)));
            }
            (Outcome::NotFound, Some(exptime)) => {
                let initial = meta.number::<u64>(b'J').unwrap_or(0).to_string();
                if let Some(shown) = create(session, meta, initial.into(), exptime).await? {
                    return Ok(("HD", Some(shown)));
                }
            }
            (outcome, _) => return Ok((code_of(&outcome), None)),
        }
    }
    Err(kept_changing())
}

/// `None` if another client has come first. The command's `T` takes the place of the `exptime` of its `N`.
async fn create(
    session: &Session<'_>,
    meta: &Meta,
    value: crate::Value,
    exptime: i64,
) -> Result<Option<Shown>, Error> {
    let ttl = ttl_of(meta.number(b'T').unwrap_or(exptime));
    let bytes = value.bytes.clone();
    let decision = session
        .decide(&meta.key, vec![Condition::Absent], CasOp::Put(value), ttl)
        .await?;
    Ok(decision.met.then(|| Shown {
        token: token_after(&decision),
        bytes,
        expires: end_of(ttl_of_touch(exptime), session.shared.env.wall()),
        is_new: true,
        ..Shown::default()
    }))
}

fn reply(meta: &Meta, code: &str, mut shown: Option<Shown>, now: WallTime) -> Vec<u8> {
    let value = shown
        .as_ref()
        .filter(|_| meta.has(b'v'))
        .map(|it| it.bytes.clone());
    let mut reply = match &value {
        Some(value) => format!("VA {}", value.len()).into_bytes(),
        None => code.into(),
    };
    for flag in &meta.flags {
        _ = match (flag[0], &mut shown) {
            (b'O', _) => reply.write_all(&[b" ", &flag[..]].concat()),
            (b'k', _) if meta.has(b'b') => {
                write!(reply, " k{} b", BASE64_STANDARD.encode(&meta.key))
            }
            (b'k', _) => reply.write_all(&[b" k", &meta.key[..]].concat()),
            (b'c', Some(shown)) => write!(reply, " c{}", shown.token),
            (b'f', Some(shown)) => write!(reply, " f{}", shown.flags),
            (b's', Some(shown)) => write!(reply, " s{}", shown.bytes.len()),
            (b't', Some(shown)) => write!(reply, " t{}", seconds_left(shown.expires, now)),
            (b'T', Some(shown)) => {
                shown.expires = meta
                    .number(b'T')
                    .and_then(|it| end_of(ttl_of_touch(it), now));
                Ok(())
            }
            _ => Ok(()),
        };
    }
    for &letter in shown.iter().flat_map(|it| &it.advice) {
        reply.extend([b' ', letter]);
    }
    reply.extend(b"\r\n");
    if let Some(value) = value {
        reply.extend_from_slice(&value);
        reply.extend(b"\r\n");
    }
    reply
}

fn code_of(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Done(_) => "HD",
        Outcome::NotStored => "NS",
        Outcome::Changed => "EX",
        Outcome::NotFound => "NF",
    }
}

fn token_after(decision: &Decision) -> u64 {
    decision.etag.as_deref().map_or(0, token_of)
}

fn end_of(ttl: Ttl, now: WallTime) -> Option<SystemTime> {
    ttl.end(now).map(Into::into)
}

/// It is -1 for ever.
fn seconds_left(expires: Option<SystemTime>, now: WallTime) -> i64 {
    let left = |end| {
        WallTime::from(end)
            .0
            .saturating_sub(now.0)
            .div_ceil(1_000_000)
    };
    expires.map_or(-1, |end| left(end).cast_signed())
}

fn kept_changing() -> Error {
    Error::new(Code::Overloaded, "other clients kept changing the key")
}
