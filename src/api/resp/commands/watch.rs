//! `WATCH` and `UNWATCH`.
//!
//! The connection remembers the state of each watched key, and `EXEC` sends those along as guards. So a
//! sequencer keeps nothing for a watcher, and loses nothing when another takes over.

use crate::Error;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome};
use crate::protocol::{KeyOp, MAX_ITEMS, Operation, Request, Transacted, Transaction};

pub async fn watch(session: &mut Session, args: Args) -> Outcome {
    if !session.is_transactional() {
        session.check_login()?;
        return Err(Error::needs_transactions("WATCH").into());
    }
    let watched = add_watches(session, args).await;
    // A pipeline has sent its `EXEC` already, which must not run unguarded.
    session.watches.has_failed |= watched.is_err();
    watched
}

pub async fn unwatch(session: &mut Session, _: Args) -> Outcome {
    session.watches = Default::default();
    Ok(OK)
}

async fn add_watches(session: &mut Session, mut args: Args) -> Outcome {
    let keys = args.rest();
    if session.watches.states.len() + keys.len() > MAX_ITEMS {
        return Err(Fault::new(format_args!(
            "a connection watches at most {MAX_ITEMS} keys"
        )));
    }
    let ops = keys
        .iter()
        .map(|key| Operation::new(key.clone(), KeyOp::Watch));
    let transaction = Transaction {
        namespace: session.namespace.clone(),
        ops: ops.collect(),
        ..Transaction::default()
    };
    let request = Request::Transaction(Box::new(transaction));
    let Transacted { results, .. } = session.request(request).await?;
    if results.len() < keys.len() {
        return Err(Fault::new("a key cannot be watched"));
    }

    for (key, result) in std::iter::zip(keys, results) {
        let state = result.into_result()?.try_into()?;
        // A slice of the command would keep all of that in memory.
        let place = (session.namespace.clone(), key.to_vec().into());
        session.watches.states.entry(place).or_insert(state);
    }
    Ok(OK)
}
