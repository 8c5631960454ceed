//! A replica's answers to its peers.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::join_all;

use super::census::CensusTaker;
use super::indexes::read_index;
use super::local::Replica;
use super::paxos::acceptor::Promise;
use super::read_range::read_range;
use super::record_store::LocalCopy;
use super::scan::{DeadHeads, Scan};
use super::shards::check_known;
use crate::cluster::View;
use crate::config::Shard;
use crate::env::Bug;
use crate::ring::NodeId;
use crate::storage::Reader;
use crate::transport::{Fence, PeerError, PeerResponse, ReadMode, ReplicaRequest, ShardRoot, Span};
use crate::version::{Address, AddressRange, Kind, Record};

/// The reply to a bundle takes no further records once it has this many bytes of them.
const MAX_BUNDLE_BYTES: usize = 4 << 20;

pub async fn serve(
    replica: &Replica,
    view: &View,
    caller: NodeId,
    fence: Fence,
    request: ReplicaRequest,
) -> Result<PeerResponse, PeerError> {
    let records = replica.records();
    if !request.is_for_client() {
        // Repair relies on this node never again taking a write with an earlier fence, even after a
        // crash. So the fence goes to disk first.
        replica.state().check_fence(fence)?;
        replica.store().sync_metadata().await?;
    }

    // Boxed, to keep small the future that every read and write needs.
    let scan = move |namespace, range: Box<AddressRange>, mode, dead| {
        Box::pin(async move {
            let scan = Scan {
                records,
                view,
                fence,
                namespace,
                range: *range,
                mode,
                dead,
            };
            let page = replica.scanner().run(scan).await;
            page.map(|page| PeerResponse::Page(Box::new(page)))
        })
    };

    // The arms that return early have checked the fence themselves, when they read or wrote.
    let response = match request {
        ReplicaRequest::Read {
            shard,
            address,
            known,
            mode,
            synced,
        } => {
            check_known(view, shard)?;
            let copy = records.read(Reader::Peer, fence, shard, &address).await?;
            if synced {
                records.sync_record(shard, &address).await?;
            }
            return Ok(show(copy, &address, known, mode));
        }
        ReplicaRequest::Store {
            shard,
            records: others,
            sync,
            priority,
        } => {
            check_known(view, shard)?;
            records
                .merge_all(Reader::Peer, fence, shard, &others, priority)
                .await?;
            // Even if nothing changed: the copy that was here may not be on disk yet.
            if sync {
                records.sync(shard).await?;
            }
            return Ok(PeerResponse::Done);
        }
        ReplicaRequest::Offer {
            shard,
            records: offered,
            assumed,
            sync,
        } => {
            check_known(view, shard)?;
            replica
                .offers()
                .take(fence, shard, &offered, assumed)
                .await?;
            if sync {
                records.sync(shard).await?;
            }
            return Ok(PeerResponse::Done);
        }
        ReplicaRequest::Promise {
            shard,
            address,
            ballot,
            known,
        } => {
            check_known(view, shard)?;
            let acceptor = replica.acceptor();
            let promise = acceptor.promise(Reader::Peer, fence, shard, &address, ballot);
            let Promise { copy, kept } = match Box::pin(promise).await {
                Err(PeerError::Outbid(highest)) => return Ok(PeerResponse::Outbid(highest)),
                promise => promise?,
            };
            kept.await?;
            let promise = show(copy, &address, known, ReadMode::Values);
            return Ok(mention_full_disk(replica, view, promise));
        }
        ReplicaRequest::Accept {
            shard,
            address,
            vote,
            priority,
        } => {
            check_known(view, shard)?;
            let acceptor = replica.acceptor();
            let accept = acceptor.accept(fence, shard, &address, &vote, priority);
            let in_sync = match Box::pin(accept).await {
                Err(PeerError::Outbid(highest)) => return Ok(PeerResponse::Outbid(highest)),
                accepted => accepted?.in_sync,
            };
            records.sync(shard).await?;
            return Ok(PeerResponse::Copy {
                record: None,
                in_sync,
            });
        }
        ReplicaRequest::AcceptAndCommit {
            shard,
            address,
            vote,
            priority,
        } => {
            check_known(view, shard)?;
            let acceptor = replica.acceptor();
            Box::pin(acceptor.accept_and_commit(fence, shard, &address, &vote, priority)).await?;
            records.sync(shard).await?;
            return Ok(PeerResponse::Done);
        }
        ReplicaRequest::Lineages {
            shard,
            address,
            above,
            ticket,
        } => {
            check_known(view, shard)?;
            let acceptor = replica.acceptor();
            let lineages = acceptor.lineages(fence, shard, &address, above, ticket);
            PeerResponse::Lineages(Box::new(Box::pin(lineages).await?))
        }
        ReplicaRequest::Memory {
            shard,
            address,
            request,
        } => {
            return replica
                .memory()
                .serve(replica.state(), view, fence, shard, &address, *request);
        }
        ReplicaRequest::ReadRange {
            shard,
            query,
            synced,
        } => {
            check_known(view, shard)?;
            // Each chunk's write begins with this read, so it waits before its bytes are sent.
            if query.points.first().is_some_and(|it| it.is(Kind::Upload)) {
                Box::pin(replica.store().keep_pace_with_chunks()).await;
            }
            let read = || read_range(records, fence, shard, &query).map(Box::new);
            let page = replica.store().read(Reader::Peer, read).await?;
            // A new range tombstone may hide conditional writes, which a crash must not bring back
            // once a reader has seen them go.
            let is_unconfirmed = |(_, record): &(Address, Record)| {
                record.range_tombstones().count()
                    > record.confirmed_range_tombstones(fence.gc_epoch).count()
            };
            if synced || page.records.iter().any(is_unconfirmed) {
                records.sync(shard).await?;
            }
            PeerResponse::Page(page)
        }
        ReplicaRequest::Scan {
            namespace,
            range,
            mode,
        } => scan(namespace, range, mode, DeadHeads::Sent).await?,
        ReplicaRequest::ScanLive {
            namespace,
            range,
            mode,
        } => scan(namespace, range, mode, DeadHeads::LeftOut).await?,
        ReplicaRequest::Census(request) => {
            let take = async move {
                CensusTaker {
                    records,
                    view,
                    fence,
                }
                .take(*request)
                .await
            };
            PeerResponse::Census(Box::new(Box::pin(take).await?))
        }
        ReplicaRequest::ReadIndex(request) => {
            let page = Box::pin(read_index(records, view, fence, &request)).await?;
            PeerResponse::Entries(Box::new(page))
        }
        ReplicaRequest::ListCached { namespace, order } => {
            let page = replica
                .memory()
                .list(replica.state(), fence, namespace, &order)?;
            PeerResponse::CachedKeys(Box::new(page))
        }
        ReplicaRequest::Occupied => occupied(replica, view)?,
        ReplicaRequest::Groups(_) => PeerResponse::Groups {
            boot: replica.cluster().boot_id(),
            hashes: replica.trees().group_hashes(view, caller)?,
            clock: replica.env().own_clock(),
        },
        ReplicaRequest::Roots(shards) => roots(replica, &shards)?,
        ReplicaRequest::Leaves(shard) => {
            PeerResponse::Leaves(replica.trees().leaves(shard).ok_or(PeerError::Loading)?)
        }
        ReplicaRequest::Fetch { span, known } => {
            check_known(view, span.shard)?;
            Box::pin(fetch(replica, fence, &span, known)).await?
        }
        ReplicaRequest::Lacks { shard, digests } => {
            let lacking = Box::pin(lacking(replica, view, fence, shard, &digests)).await?;
            // The caller drops its own copy of whatever is not lacking.
            records.sync(shard).await?;
            PeerResponse::Lacking(lacking)
        }
    };
    replica.state().check_fence(fence)?;
    Ok(response)
}

/// Serves a bundle. Its requests run at once, so they share the waits for the disk.
pub async fn serve_several(
    replica: &Replica,
    view: &View,
    caller: NodeId,
    fence: Fence,
    requests: Vec<ReplicaRequest>,
) -> Vec<Result<PeerResponse, PeerError>> {
    let bytes = &AtomicUsize::new(0);
    let serve_one = |request| async move {
        let response = serve(replica, view, caller, fence, request).await?;
        let size = match &response {
            PeerResponse::Copy {
                record: Some(record),
                ..
            } => record.size(),
            PeerResponse::Page(page) => page.records.iter().map(|(_, it)| it.size()).sum(),
            _ => return Ok(response),
        };
        if bytes.fetch_add(size, Relaxed) > MAX_BUNDLE_BYTES {
            return Err(PeerError::Declined);
        }
        Ok(response)
    };
    join_all(requests.into_iter().map(serve_one)).await
}

/// Tells a proposer, with the promise, if this node would refuse a proposal that adds data.
pub fn mention_full_disk(replica: &Replica, view: &View, promise: PeerResponse) -> PeerResponse {
    match promise {
        PeerResponse::Copy { record, in_sync }
            if replica.store().is_full()
                && !view.level.is_first()
                && !replica.env().planted(Bug::RefuseFreeing) =>
        {
            PeerResponse::PromisedOnFullDisk { record, in_sync }
        }
        response => response,
    }
}

/// Leaves out the record if the caller has the same one.
fn show(copy: LocalCopy, address: &Address, known: Option<u64>, mode: ReadMode) -> PeerResponse {
    let LocalCopy {
        mut record,
        in_sync,
    } = copy;
    if known == Some(record.digest(address)) {
        return PeerResponse::Copy {
            record: None,
            in_sync,
        };
    }
    mode.apply(&mut record);
    PeerResponse::Copy {
        record: Some(record),
        in_sync,
    }
}

fn roots(replica: &Replica, shards: &[Shard]) -> Result<PeerResponse, PeerError> {
    let before = replica.state().current();
    let mut roots = Vec::with_capacity(shards.len());
    for &shard in shards {
        let summary = replica.trees().summary(shard).ok_or(PeerError::Loading)?;
        roots.push(if before.quarantined.contains_key(&shard) {
            ShardRoot::QUARANTINED
        } else {
            ShardRoot {
                hash: summary.root,
                in_sync: !before.rebuild.contains(&shard),
            }
        });
    }
    // After a loss, a copy that was just called in sync may be so no longer.
    if replica.state().peek().losses != before.losses {
        return Err(PeerError::Loading);
    }
    Ok(PeerResponse::Roots {
        roots,
        losses: before.losses,
        presumed_ballot: replica.records().ballot_ceiling().presumed(),
    })
}

fn occupied(replica: &Replica, view: &View) -> Result<PeerResponse, PeerError> {
    let before = replica.state().current();
    let summaries = replica.trees().summaries(view).ok_or(PeerError::Loading)?;
    let mut shards = before.rebuild.clone();
    shards.extend(before.quarantined.keys());
    shards.extend(summaries.into_iter().map(|(shard, _)| shard));
    if replica.state().peek().losses != before.losses {
        return Err(PeerError::Loading);
    }
    Ok(PeerResponse::Occupied {
        shards: shards.into_iter().collect(),
        presumed_ballot: replica.records().ballot_ceiling().presumed(),
    })
}

async fn fetch(
    replica: &Replica,
    fence: Fence,
    span: &Span,
    mut known: Vec<u64>,
) -> Result<PeerResponse, PeerError> {
    known.sort_unstable();
    let is_unknown =
        |address: &Address, record: &Record| known.binary_search(&record.digest(address)).is_err();
    let chunk = replica.walker().records(fence, span, is_unknown).await?;
    Ok(PeerResponse::Chunk {
        records: chunk.items,
        resume: chunk.resume,
    })
}

/// The positions of the digests that differ from those of this node's records.
async fn lacking(
    replica: &Replica,
    view: &View,
    fence: Fence,
    shard: Shard,
    digests: &[(Address, u64)],
) -> Result<Vec<usize>, PeerError> {
    let places = digests.iter().map(|(address, _)| (shard, address));
    let _loads = replica
        .records()
        .preload(Reader::Background, Vec::from_iter(places))
        .await;
    let mut lacking = Vec::new();
    for (position, (address, digest)) in digests.iter().enumerate() {
        check_known(view, shard)?;
        let copy = replica
            .records()
            .read(Reader::Background, fence, shard, address)
            .await?;
        if copy.record.digest(address) != *digest {
            lacking.push(position);
        }
    }
    Ok(lacking)
}
