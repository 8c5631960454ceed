//! ringkv's own headers, and its media types.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};

/// The causal context, which a read returns and a write may send back.
pub static CONTEXT: HeaderName = HeaderName::from_static("ringkv-context");
/// When the value expires.
pub static EXPIRES: HeaderName = HeaderName::from_static("ringkv-expires");
/// Makes a write safe to send again.
pub static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// The key's revision, in the response to a CAS request.
pub static REVISION: HeaderName = HeaderName::from_static("ringkv-revision");
/// `true` when a fallback counted toward the quorum.
pub static SLOPPY: HeaderName = HeaderName::from_static("ringkv-sloppy");

/// The type of a value that was stored without one.
pub const OCTET_STREAM: &str = "application/octet-stream";

pub fn is_json(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|media| media == "application/json")
}

pub const MERGE_PATCH: &str = "application/merge-patch+json";
