//! The classic commands. Each returns its whole reply.

use std::io::Write;

use bytes::Bytes;

use super::command::{GetOptions, Step, Store};
use super::session::{Outcome, Session};
use super::stats::Counter;
use super::syntax::line;
use crate::Error;

/// One key of a get, which is nothing for a miss.
pub async fn get(
    session: &Session<'_>,
    key: &Bytes,
    options: GetOptions,
) -> Result<Vec<u8>, Error> {
    let item = match options.exptime {
        Some(exptime) => session.get_and_touch(key, exptime).await?,
        None => session.get(key).await?,
    };
    session.shared.stats.count_get(item.is_some());
    let Some(item) = item else {
        return Ok(Vec::new());
    };

    let mut reply = Vec::with_capacity(key.len() + item.bytes.len() + 64);
    reply.extend_from_slice(b"VALUE ");
    reply.extend_from_slice(key);
    _ = write!(reply, " {} {}", item.labels.flags, item.bytes.len());
    if options.with_token {
        _ = write!(reply, " {}", item.token());
    }
    for part in [&b"\r\n"[..], &item.bytes, b"\r\n"] {
        reply.extend_from_slice(part);
    }
    Ok(reply)
}

pub async fn store(
    session: &Session<'_>,
    store: &Store,
    is_plain_set: bool,
) -> Result<Vec<u8>, Error> {
    session.shared.stats.count(Counter::Sets);
    if is_plain_set {
        return session.set(store).await.map(|()| line("STORED"));
    }
    Ok(line(match session.store(store).await? {
        Outcome::Done(_) => "STORED",
        Outcome::NotStored => "NOT_STORED",
        Outcome::Changed => "EXISTS",
        Outcome::NotFound => "NOT_FOUND",
    }))
}

pub async fn delete(session: &Session<'_>, key: &Bytes) -> Result<Vec<u8>, Error> {
    let existed = session.delete(key).await?;
    Ok(line(if existed { "DELETED" } else { "NOT_FOUND" }))
}

pub async fn touch(session: &Session<'_>, key: &Bytes, exptime: i64) -> Result<Vec<u8>, Error> {
    session.shared.stats.count(Counter::Touches);
    let exists = session.touch(key, exptime).await?;
    Ok(line(if exists { "TOUCHED" } else { "NOT_FOUND" }))
}

pub async fn adjust(session: &Session<'_>, key: &Bytes, step: Step) -> Result<Vec<u8>, Error> {
    Ok(match session.adjust(key, step, None, None).await? {
        Outcome::Done(decision) => line(&decision.number.unwrap_or(0).cast_unsigned().to_string()),
        _ => line("NOT_FOUND"),
    })
}

pub async fn flush(session: &Session<'_>) -> Result<Vec<u8>, Error> {
    session.shared.stats.count(Counter::Flushes);
    session.flush().await.map(|()| line("OK"))
}
