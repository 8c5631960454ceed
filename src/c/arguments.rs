//! Borrows what C passes. A pointer must be NULL, or valid for the whole call.

use std::ffi::{CStr, c_char};
use std::ptr::{NonNull, null_mut};

use crate::status::Failure;

/// Where a result goes.
pub struct Out<T>(NonNull<*mut T>);

impl<T> Out<T> {
    /// Stores NULL there, which is what a failure leaves.
    pub unsafe fn new(out: *mut *mut T) -> Result<Self, Failure> {
        let out = NonNull::new(out)
            .ok_or_else(|| Failure::argument("there is no place for the result"))?;
        unsafe { out.write(null_mut()) };
        Ok(Self(out))
    }

    pub unsafe fn give(self, result: *mut T) -> Result<(), Failure> {
        unsafe { self.0.write(result) };
        Ok(())
    }
}

pub unsafe fn bytes<'a>(what: &str, data: *const u8, length: usize) -> Result<&'a [u8], Failure> {
    if length == 0 {
        return Ok(&[]);
    }
    if data.is_null() || isize::try_from(length).is_err() {
        return Err(Failure::argument(format!(
            "{what} is NULL, or its length is negative"
        )));
    }
    Ok(unsafe { std::slice::from_raw_parts(data, length) })
}

pub unsafe fn optional_text<'a>(
    what: &str,
    text: *const c_char,
) -> Result<Option<&'a str>, Failure> {
    if text.is_null() {
        return Ok(None);
    }
    let text = unsafe { CStr::from_ptr(text) }.to_str();
    text.map(Some)
        .map_err(|_| Failure::argument(format!("{what} is not UTF-8")))
}

pub unsafe fn text<'a>(what: &str, text: *const c_char) -> Result<&'a str, Failure> {
    unsafe { optional_text(what, text) }?
        .ok_or_else(|| Failure::argument(format!("{what} is NULL")))
}
