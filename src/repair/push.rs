//! Giving a peer this node's records at some addresses.

use super::RepairScope;
use super::throttle::cost_of;
use crate::cluster::Failure;
use crate::config::Shard;
use crate::transport::ReplicaRequest;
use crate::version::{Address, Records};

const MAX_MESSAGE_BYTES: usize = 1 << 20;

impl RepairScope<'_> {
    /// Returns once the peer has them on disk, with how many bytes that took.
    pub(super) async fn push(&self, shard: Shard, addresses: &[Address]) -> Result<u64, Failure> {
        let (mut records, mut size, mut total) = (Records::new(), 0, 0);
        for (index, address) in addresses.iter().enumerate() {
            let record = self
                .repair
                .replica
                .records()
                .read(self.fence, shard, address)?
                .record;
            if !record.is_empty() {
                size += address.as_bytes().len() + record.size();
                records.push((address.clone(), record));
            }
            if !records.is_empty() && (size >= MAX_MESSAGE_BYTES || index + 1 == addresses.len()) {
                let cost = cost_of(&records);
                self.ask(ReplicaRequest::Store {
                    shard,
                    records: std::mem::take(&mut records),
                    sync: true,
                })
                .await?;
                total += std::mem::take(&mut size) as u64;
                self.repair.throttle.spend(cost).await;
            }
        }
        Ok(total)
    }
}
