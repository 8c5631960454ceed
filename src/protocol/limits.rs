//! How large and how slow a request may be.

use std::time::Duration;

/// The longest key, in bytes.
pub const MAX_KEY: usize = 8 << 10;
/// The largest value that one request or record holds, in bytes.
pub const MAX_VALUE: usize = 16 << 20;
/// The highest `max_value` of a namespace.
pub const MAX_LARGE_VALUE: u64 = 1 << 30;
/// The most items in a page, a batch or one change of a collection.
pub const MAX_ITEMS: usize = 10_000;
/// The timeout of a request that gives none.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// The longest timeout that a request may ask for.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(300);

const PORTION_ITEMS: usize = 1000;
const PORTION_BYTES: usize = 4 << 20;

/// Cuts `items` into runs that are each well within the limits of one request. An item that is
/// larger than a portion gets one to itself.
pub fn portions<T>(items: &[T], size: fn(&T) -> usize) -> Vec<&[T]> {
    let mut portions = Vec::new();
    let mut rest = items;
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take(PORTION_ITEMS).take_while(|item| {
            bytes += size(item);
            bytes <= PORTION_BYTES
        });
        let (portion, later) = rest.split_at(fitting.count().max(1));
        portions.push(portion);
        rest = later;
    }
    portions
}
