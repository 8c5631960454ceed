//! Slowly reads every record, over and over, to find damage.
//!
//! The Merkle trees are in memory, so anti-entropy would never notice a record that rots on disk.
//! To read it is enough: the replica drops a damaged record, and has its shard rebuilt.

use std::sync::Arc;
use std::time::Duration;

use super::context::RepairContext;
use super::throttle::Throttle;
use crate::config::Shard;
use crate::transport::Span;

const RECORDS_PER_SECOND: usize = 1024;
/// A full chunk of a walk has about 1 MiB at most.
const FULL_CHUNKS_PER_SECOND: usize = 4;
/// The mean pause between two passes over the disk.
const PAUSE: Duration = Duration::from_secs(10);

pub(super) async fn run(context: Arc<RepairContext>) {
    let throttle = Throttle::new(context.env(), RECORDS_PER_SECOND as u64);
    loop {
        context.env().sleep_about(PAUSE).await;
        let Some(view) = context.view() else {
            continue;
        };
        for shard in context.replica().trees().occupied(&view) {
            scrub_shard(&context, shard, &throttle).await;
        }
    }
}

async fn scrub_shard(context: &RepairContext, shard: Shard, throttle: &Throttle) {
    let replica = context.replica();
    let mut span = Span::all_of(shard);
    while let Some(view) = context.view() {
        let Ok(chunk) = replica
            .walker()
            .records(replica.fence(&view), &span, |_, _| false)
            .await
        else {
            return;
        };

        // A full chunk has its cost, even if it has only a few large records.
        let is_full = chunk.resume.is_some();
        let cost = if is_full {
            chunk
                .visited
                .max(RECORDS_PER_SECOND / FULL_CHUNKS_PER_SECOND)
        } else {
            chunk.visited
        };
        throttle.spend(cost).await;
        tokio::task::yield_now().await;

        span.after = chunk.resume;
        if span.after.is_none() {
            return;
        }
    }
}
