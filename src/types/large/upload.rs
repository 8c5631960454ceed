//! A client's steps of an upload, and the check of the manifest that it then puts.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::records::{UploadId, UploadState, delete, put};
use crate::env::Bug;
use crate::protocol::{
    KeyRequest, MAX_VALUE, Manifest, Response, UploadOp, UploadTerms, check_max_value,
};
use crate::types::key::Key;
use crate::types::scope::Scope;
use crate::version::Record;
use crate::{Applied, Code, Error};

/// For how many GC epochs after its check a manifest may still be minted.
pub(super) const EPOCHS_TO_MINT: u64 = 2;

/// The key's scope must be [durable](Scope::make_durable).
pub async fn run_upload_op(key: &Key<'_>, op: UploadOp) -> Result<Response, Error> {
    let outcome = match op {
        UploadOp::Begin { size } => begin(key, size).await.map(Response::Upload),
        UploadOp::PutChunk {
            upload,
            index,
            bytes,
        } => put_chunk(key, UploadId::new(key, upload), index, bytes)
            .await
            .map(|receipt| Response::Count(receipt.cast_signed())),
        UploadOp::Settle { upload } => settle(key, UploadId::new(key, upload))
            .await
            .map(|()| Response::Count(0)),
    };
    // No reader can tell whether one of these took effect, and each may be sent again.
    outcome.map_err(|error| Error {
        applied: Applied::No,
        ..error
    })
}

/// Checks the large values of a write, and fills in their manifests. The scope must be durable.
pub async fn admit_manifests(scope: &Scope<'_>, request: &mut KeyRequest) -> Result<(), Error> {
    if request.field.is_some() {
        let detail = format!("a field has at most {MAX_VALUE} bytes");
        return Err(Error::new(Code::TooLarge, detail));
    }
    let key = Key::new(scope, &request.key)?;
    for manifest in request.op.manifests_mut() {
        check_max_value(manifest.size, max_value(scope)?)?;
        check_is_complete(scope, manifest)?;
        // The epoch is read first, so it is no later than that of a revocation which the read misses.
        let gc_epoch = scope.keyspace().replica().gc_epoch();
        read_if_open(&key, &UploadId::new(&key, manifest.upload), None).await?;
        manifest.last_gc_epoch = gc_epoch.0 + EPOCHS_TO_MINT;
        manifest.namespace.clone_from(&request.namespace);
        manifest.key = request.key.clone();
    }
    Ok(())
}

async fn begin(key: &Key<'_>, size: u64) -> Result<UploadTerms, Error> {
    let scope = key.scope();
    check_max_value(size, scope.namespace().max_value())?;
    let max_value = max_value(scope)?;

    let id = UploadId::new(key, scope.env().random());
    let edits = [id.entry(), id.permit()].map(|it| put(it, &Record::default(), Bytes::new()));
    key.write(edits.into(), None, &[]).await?;
    Ok(UploadTerms {
        upload: id.number,
        chunk_size: chunk_size(scope),
        max_value,
    })
}

/// Returns the receipt.
async fn put_chunk(key: &Key<'_>, id: UploadId, index: u32, bytes: Bytes) -> Result<u64, Error> {
    let scope = key.scope();
    let length = bytes.len() as u64;
    if !(1..=chunk_size(scope)).contains(&length) {
        let detail = format!("a chunk has from 1 to {} bytes", chunk_size(scope));
        return Err(Error::new(Code::BadRequest, detail));
    }
    let end = u64::from(index) * chunk_size(scope) + length;
    check_max_value(end, max_value(scope)?)?;

    let mut state = read_if_open(key, &id, Some(index)).await?;
    let sent_before = state.page.take(&id.chunk(index));
    let edits = vec![
        put(id.chunk(index), &sent_before, bytes),
        put(id.entry(), &state.entry, Bytes::new()),
    ];
    key.write(edits, None, &state.page.responsive).await?;
    Ok(receipt(id.number, index.into(), length))
}

async fn settle(key: &Key<'_>, id: UploadId) -> Result<(), Error> {
    max_value(key.scope())?;
    let state = id.read(key).await?;
    if !state.is_settled() {
        let edit = delete(id.permit(), &state.permit);
        key.write(vec![edit], None, &state.page.responsive).await?;
    }
    Ok(())
}

async fn read_if_open(
    key: &Key<'_>,
    id: &UploadId,
    chunk: Option<u32>,
) -> Result<UploadState, Error> {
    let state = id.read_with(key, chunk).await?;
    if state.is_open() || key.scope().env().planted(Bug::IgnorePermit) {
        return Ok(state);
    }
    let idle_timeout = humantime::format_duration(key.scope().keyspace().chunking().idle_timeout);
    let detail = format!("the upload has ended, as one does that pauses for {idle_timeout}");
    Err(Error::new(Code::SlowRequest, detail))
}

fn check_is_complete(scope: &Scope, manifest: &Manifest) -> Result<(), Error> {
    let receipts = || {
        let all = manifest.chunks_of(&(0..manifest.size)).map(|index| {
            let bytes = manifest.bytes_of(index);
            receipt(manifest.upload, index, bytes.end - bytes.start)
        });
        all.fold(0, u64::wrapping_add)
    };
    if manifest.chunk_size == chunk_size(scope) && manifest.receipts == receipts() {
        return Ok(());
    }
    let detail = "the manifest does not fit the chunks that were put";
    Err(Error::new(Code::BadRequest, detail))
}

fn receipt(upload: u64, index: u64, length: u64) -> u64 {
    xxh3_64_with_seed([index, length].map(u64::to_le_bytes).as_flattened(), upload)
}

/// Fails in a namespace that has never taken large values, since no collector looks there.
fn max_value(scope: &Scope) -> Result<u64, Error> {
    scope.namespace().max_value.ok_or_else(|| {
        let detail =
            format!("the namespace's max_value is {MAX_VALUE} bytes, so it takes no uploads");
        Error::new(Code::TooLarge, detail)
    })
}

fn chunk_size(scope: &Scope) -> u64 {
    scope.keyspace().chunking().chunk_size as u64
}
