//! How the frames that wait for a client are counted.

/// Long writes are made in pieces of this size, so that it shows whether the other side reads.
pub const PIECE: usize = 256 << 10;

/// What to do with a frame when the outbox is full.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WhenFull {
    Refuse,
    /// Let the meter pass its usual bounds. The reply to a write may hold the only copy of what that removed.
    Overdraw,
    /// Queue it anyway. This is for the short reply that reports that there was no room.
    Overflow,
}

/// Decides how many bytes may wait on one connection.
pub trait Meter: Send + Sync {
    /// Counts the bytes, unless there is no room for them.
    fn add(&self, bytes: usize, when_full: WhenFull) -> bool;

    /// The bytes have been sent.
    fn remove(&self, bytes: usize);

    /// Some of them have.
    fn note_progress(&self);
}
