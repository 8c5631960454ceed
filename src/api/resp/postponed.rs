//! What the scripts of a transaction have published.
//!
//! A transaction may run again, or not be chosen. So its messages go back to the client's node behind its replies,
//! and are published from there.

use parking_lot::Mutex;

use super::wire::{Args, Fault, Outcome, Reply};
use crate::protocol::MAX_VALUE;

/// The messages, with their bytes.
#[derive(Default)]
pub struct Postponed(Mutex<(Vec<Reply>, usize)>);

impl Postponed {
    /// Keeps a `PUBLISH` or `SPUBLISH`.
    pub fn keep(&self, mut publish: Args) -> Outcome<()> {
        let (messages, bytes) = &mut *self.0.lock();
        let is_sharded = Reply::Boolean(publish.command == "spublish");
        let message = Reply::Array(vec![
            is_sharded,
            publish.bytes()?.into(),
            publish.bytes()?.into(),
        ]);
        *bytes += message.size();
        if *bytes > MAX_VALUE {
            return Err(Fault::new(
                "the scripts of a transaction publish at most 16 MiB",
            ));
        }
        messages.push(message);
        Ok(())
    }

    pub fn take(&self) -> Vec<Reply> {
        std::mem::take(&mut self.0.lock().0)
    }

    /// The command that one of those stands for.
    pub fn command_of(message: Reply) -> Option<Args> {
        let Reply::Array(words) = message else {
            return None;
        };
        let [
            Reply::Boolean(is_sharded),
            Reply::Bulk(channel),
            Reply::Bulk(payload),
        ] = &words[..]
        else {
            return None;
        };
        let command = if *is_sharded { "spublish" } else { "publish" };
        Some(Args::new(command, [channel.clone(), payload.clone()]))
    }
}
