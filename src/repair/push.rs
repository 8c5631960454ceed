//! Gives a peer this node's records at some addresses.

use super::session::Session;
use super::throttle::cost_of;
use crate::cluster::Failure;
use crate::config::Shard;
use crate::storage::{Priority, Reader};
use crate::transport::{PeerResponse, ReplicaRequest};
use crate::version::{Address, Records};

/// A message ends after the record that passes this.
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Sends the records as they are now. Returns their size, once the peer has them on disk.
pub(super) async fn push(
    session: Session<'_>,
    shard: Shard,
    addresses: &[Address],
    priority: Priority,
) -> Result<u64, Failure> {
    let stored = session.context.replica().records();
    let places = Vec::from_iter(addresses.iter().map(|address| (shard, address)));
    let _loads = stored.preload(Reader::Background, places).await;
    let mut message = Records::new();
    let mut message_bytes = 0;
    let mut total_bytes = 0;
    for address in addresses {
        let record = stored
            .read(Reader::Background, session.fence, shard, address)
            .await?
            .record;
        if record.is_empty() {
            continue;
        }
        let bytes = address.as_bytes().len() + record.size();
        message.push((address.clone(), record));
        message_bytes += bytes;
        total_bytes += bytes as u64;

        if message_bytes >= MAX_MESSAGE_BYTES {
            send(session, shard, std::mem::take(&mut message), priority).await?;
            message_bytes = 0;
        }
    }

    if !message.is_empty() {
        send(session, shard, message, priority).await?;
    }
    Ok(total_bytes)
}

/// Like [`push`], but first asks which of the records the peer lacks. After a ring change it has
/// most of them already.
pub(super) async fn push_lacking(
    session: Session<'_>,
    shard: Shard,
    digests: &[(Address, u64)],
) -> Result<u64, Failure> {
    let request = ReplicaRequest::Lacks {
        shard,
        digests: digests.to_vec(),
    };
    let PeerResponse::Lacking(positions) = session.ask(request).await? else {
        return Err(Failure::garbled());
    };

    let mut addresses = Vec::new();
    for position in positions {
        let (address, _) = digests.get(position).ok_or_else(Failure::garbled)?;
        addresses.push(address.clone());
    }
    // The sender may be a full disk that waits to drop its copy.
    let priority = if session.view.level.is_first() {
        Priority::Ordinary
    } else {
        Priority::Transfer
    };
    push(session, shard, &addresses, priority).await
}

async fn send(
    session: Session<'_>,
    shard: Shard,
    records: Records,
    priority: Priority,
) -> Result<(), Failure> {
    let cost = cost_of(&records);
    session
        .ask(ReplicaRequest::Store {
            shard,
            records,
            sync: true,
            priority,
        })
        .await?;
    session.context.transfer_throttle().spend(cost).await;
    Ok(())
}
