//! How the frames that wait for a client are counted.

/// Long writes are made in pieces of this size, so that it shows whether the other side reads.
pub const PIECE: usize = 256 << 10;

/// Decides how many bytes may wait on one connection.
pub trait Meter: Send + Sync {
    /// Counts the bytes, unless there is no room for them.
    fn add(&self, bytes: usize) -> bool;

    /// The bytes have been sent.
    fn remove(&self, bytes: usize);

    /// Some of them have.
    fn note_progress(&self);
}
