//! Checks the size and form of what a client sends.

use crate::protocol::{MAX_VALUE, Value, not_for_large_values};
use crate::version::Payload;
use crate::{Code, Error};

const MAX_CONTENT_TYPE: usize = 256;

/// Checks a client's value, and turns it into what is stored. It refuses a large one.
pub(super) fn checked_payload(value: Value) -> Result<Payload, Error> {
    if value.is_large() {
        return Err(not_for_large_values());
    }
    admitted_payload(value)
}

/// The same for the [values of a request](crate::protocol::KeyOp::values_mut), whose manifests have been admitted.
pub(super) fn admitted_payload(value: Value) -> Result<Payload, Error> {
    check_size("value", value.bytes.len(), MAX_VALUE)?;
    if let Some(content_type) = &value.content_type {
        check_content_type(content_type)?;
    }
    Ok(match &value.manifest {
        Some(manifest) => Payload::of_manifest(manifest, value.content_type),
        None => Payload::value(value.bytes, value.content_type),
    })
}

pub(super) fn check_size(what: &str, size: usize, limit: usize) -> Result<(), Error> {
    if size <= limit {
        return Ok(());
    }
    Err(Error::new(
        Code::TooLarge,
        format!("the {what} has {size} bytes, and the limit is {limit}"),
    ))
}

/// A content type is sent back in an HTTP header, so it must be fit for one.
fn check_content_type(content_type: &str) -> Result<(), Error> {
    check_size("content type", content_type.len(), MAX_CONTENT_TYPE)?;

    let is_printable = |byte: u8| byte == b'\t' || (b' '..=b'~').contains(&byte);
    if !content_type.bytes().all(is_printable) {
        return Err(Error::new(
            Code::BadRequest,
            "the content type must be printable ASCII",
        ));
    }
    Ok(())
}
