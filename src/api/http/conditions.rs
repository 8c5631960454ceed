//! Reads the headers of a conditional request: `If-Match` and `If-None-Match`.

use http::header::{self, HeaderName};

use super::call::Call;
use crate::protocol::Condition;
use crate::{Code, Error};

/// The conditions on a write. If there are none, it is a plain write.
pub(super) fn of_write(call: &Call) -> Result<Vec<Condition>, Error> {
    let mut conditions = Vec::new();
    if let Some(etags) = etags(call, &header::IF_MATCH) {
        conditions.push(if etags == ["*"] {
            Condition::Present
        } else {
            Condition::Matches(etags)
        });
    }
    if let Some(etags) = etags(call, &header::IF_NONE_MATCH) {
        if etags != ["*"] {
            return Err(Error::new(
                Code::Unsupported,
                "on a write, the if-none-match header can only be *",
            ));
        }
        conditions.push(Condition::Absent);
    }
    Ok(conditions)
}

/// Whether a read's `If-None-Match` says that the client has this version already.
pub(super) fn client_has(call: &Call, etag: &str) -> bool {
    let known = etags(call, &header::IF_NONE_MATCH).unwrap_or_default();
    known
        .iter()
        .any(|known| known == "*" || known.trim_start_matches("W/\"") == etag)
}

/// The ETags in a header, without their quotes, or `None` if it is absent. A weak ETag keeps its
/// `W/"` prefix, so that it never satisfies the condition of a write.
fn etags(call: &Call, name: &HeaderName) -> Option<Vec<String>> {
    let mut etags = Vec::new();
    for line in call.head.headers.get_all(name) {
        let line = String::from_utf8_lossy(line.as_bytes());
        etags.extend(
            line.split(',')
                .map(|etag| etag.trim().trim_matches('"').to_owned()),
        );
    }
    (!etags.is_empty()).then_some(etags)
}
