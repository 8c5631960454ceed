//! Bounds what the replies of one block add up to.

use super::listing::MAX_COLLECTED;
use super::wire::{Fault, Reply, Version};

#[derive(Default)]
pub struct ReplyLimit {
    bytes: usize,
    encoded: Vec<u8>,
}

impl ReplyLimit {
    /// Counts the reply, and tells whether all so far are within the limit.
    pub fn admits(&mut self, reply: &Reply) -> bool {
        self.encoded.clear();
        reply.write(&mut self.encoded, Version::Resp3);
        self.bytes += self.encoded.len();
        self.bytes <= MAX_COLLECTED
    }

    /// The reply of a command that has run, or an error in its place.
    pub fn cut(&mut self, reply: Reply) -> Reply {
        if self.admits(&reply) {
            return reply;
        }
        Reply::Error(Fault::new(
            "the command ran, but the replies are over 64 MiB",
        ))
    }
}
