//! The checker of values and maps with a time to live.
//!
//! Such a key must be shown until the reader's time passes its expiry, and not afterward. It may go
//! earlier only once the times of all its replicas have passed the expiry, as they then delete it.
//! `clock_bounds` says how far off a node's time can be: in a cluster of three or more, one wrong
//! clock excuses nothing on the other nodes. All times are in microseconds since the run began.

use super::clocks::any_clock;
use super::key_history::{KeyHistory, may_have_taken_effect};
use crate::history::{Op, TypedOp};
use crate::typed::{Completion, Invocation};

/// A write that may have set the key's expiry, with the bounds of the expiry that it set.
struct Grant<'a> {
    write: &'a TypedOp,
    earliest: i64,
    latest: i64,
}

pub fn check_read(key: &KeyHistory, read: &Op, answer: &Completion) -> Option<String> {
    let grants = grants(key, read);
    if grants.is_empty() {
        answer.met.then(|| "shows what was never written".into())
    } else if answer.numbers.iter().any(|&number| number != 1) {
        Some("shows a value that nobody put there".into())
    } else if answer.met {
        check_shown(key, read, &grants, answer.expires)
    } else {
        check_missing(key, read, &grants)
    }
}

/// A renewal finds the key while it surely lives, and not once it is surely gone. Any replica may
/// be the one whose clock decides that.
pub fn check_renewal(key: &KeyHistory, renewal: &Op, answer: &Completion) -> Option<String> {
    let mut grants = grants(key, renewal);
    grants.retain(|grant| !std::ptr::eq(&grant.write.op, renewal));
    let [earliest_now, latest_now] = any_clock(key.rules.history, renewal);
    let mut revokes = key
        .visible_to(renewal)
        .filter(|typed| typed.task == Invocation::Revoke);

    if answer.met {
        let is_gone = |grant: &Grant| {
            grant.latest <= earliest_now
                || revokes.clone().any(|revoke| {
                    key.must_see(&revoke.op, grant.write) && key.must_see(renewal, revoke)
                })
        };
        grants
            .iter()
            .all(is_gone)
            .then(|| "renewed what was gone".into())
    } else {
        let lives = revokes.next().is_none()
            && grants
                .iter()
                .any(|grant| key.must_see(renewal, grant.write))
            && grants.iter().all(|grant| latest_now < grant.earliest);
        lives.then(|| "found nothing to renew, although the key has not expired".into())
    }
}

/// The grants that the read may have seen. The first is the write that created the key.
fn grants<'a>(key: &KeyHistory<'a>, read: &Op) -> Vec<Grant<'a>> {
    let mut grants = Vec::new();
    for write in key.visible_to(read) {
        if let Invocation::Lease(ttl) | Invocation::Renew(ttl) = write.task
            && may_have_taken_effect(write)
        {
            let walls = key.rules.history.walls(&write.op);
            let [earliest, latest] = walls.map(|wall| wall + ttl.as_micros() as i64);
            grants.push(Grant {
                write,
                earliest,
                latest,
            });
        }
    }
    grants
}

/// A key that is shown was not deleted, has not expired, and has an expiry that some write gave it.
fn check_shown(
    key: &KeyHistory,
    read: &Op,
    grants: &[Grant],
    expires: Option<i64>,
) -> Option<String> {
    let is_revoked = key.visible_to(read).any(|typed| {
        typed.task == Invocation::Revoke
            && key.must_see(&typed.op, grants[0].write)
            && key.must_see(read, typed)
    });
    if is_revoked {
        return Some("shows what was revoked".into());
    }

    let [earliest_now, _] = key.rules.history.walls(read);
    if expires.is_some_and(|expiry| expiry <= earliest_now) {
        return Some("shows what had expired by its node's time".into());
    }

    let is_replaced = |grant: &Grant| {
        grants.iter().any(|later| {
            key.must_see(&later.write.op, grant.write) && key.must_see(read, later.write)
        })
    };
    let is_granted = |expiry: i64| {
        grants
            .iter()
            .filter(|grant| !is_replaced(grant))
            .any(|grant| (grant.earliest..=grant.latest).contains(&expiry))
    };
    (!expires.is_some_and(is_granted))
        .then(|| format!("shows an expiry that nobody gave, or that was replaced: {expires:?}"))
}

/// A key that is missing may have been unseen or deleted, or some clock may have passed its expiry.
fn check_missing(key: &KeyHistory, read: &Op, grants: &[Grant]) -> Option<String> {
    let may_be_revoked = key
        .visible_to(read)
        .any(|typed| typed.task == Invocation::Revoke);
    if may_be_revoked || !key.must_see(read, grants[0].write) {
        return None;
    }

    let history = key.rules.history;
    let replicas = grants
        .iter()
        .map(|grant| grant.write.op.began.replicas)
        .fold(read.ended.replicas, usize::min);
    let earliest_expiry = match grants {
        // A renewal is binding only if it ended before the replicas could have deleted the key.
        [first, renewal]
            if key.must_see(read, renewal.write)
                && history.reached_by(replicas, renewal.write.op.ended.time) < first.earliest =>
        {
            renewal.earliest
        }
        _ => grants.iter().map(|grant| grant.earliest).min()?,
    };

    let [_, reader_clock] = history.walls(read);
    let replicas_clock = history.reached_by(replicas, read.ended.time);
    (reader_clock.max(replicas_clock) < earliest_expiry)
        .then(|| "misses a value that has not expired".into())
}
