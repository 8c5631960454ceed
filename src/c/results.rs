//! What C is given. Each result is the first field of a box that also owns all that it points to.

use std::ffi::{CString, c_char};
use std::ptr::null;

use ringkv::{Page, Read};

use crate::status::Failure;

/// Bytes, with no NUL at their end.
#[repr(C)]
pub struct Slice {
    pub data: *const u8,
    pub len: usize,
}

/// One version of a value.
#[repr(C)]
pub struct Version {
    pub value: Slice,
    /// Names it, for `ringkv_put_if`.
    pub etag: *const c_char,
}

/// The answer to `ringkv_get`. All that it points to is valid until it is freed.
#[repr(C)]
pub struct Versions {
    /// None if the key is absent, and several siblings if writes were concurrent. The latest is last.
    pub versions: *const Version,
    pub count: usize,
    /// Give this to a put or delete to replace exactly these versions.
    pub context: *const c_char,
}

/// The answer to `ringkv_scan`. All that it points to is valid until it is freed.
#[repr(C)]
pub struct Keys {
    /// A page may be empty and still not the last.
    pub keys: *const Slice,
    pub count: usize,
    /// Leads to the next page. It is NULL on the last.
    pub cursor: *const c_char,
}

#[repr(C)]
struct Owned<View, Element, Source> {
    view: View,
    elements: Vec<Element>,
    texts: Vec<CString>,
    source: Source,
}

impl Slice {
    fn of(bytes: &[u8]) -> Self {
        Self {
            data: bytes.as_ptr(),
            len: bytes.len(),
        }
    }
}

impl Versions {
    pub(crate) fn of(read: Read) -> Result<*mut Self, Failure> {
        let mut texts = Vec::new();
        let mut elements = Vec::new();
        for entry in &read.entries {
            elements.push(Version {
                value: Slice::of(&entry.value.bytes),
                etag: keep(&mut texts, &entry.etag)?,
            });
        }
        let view = Self {
            versions: elements.as_ptr(),
            count: elements.len(),
            context: keep(&mut texts, read.context.as_str())?,
        };
        Ok(Box::into_raw(Box::new(Owned {
            view,
            elements,
            texts,
            source: read,
        }))
        .cast())
    }
}

impl Keys {
    pub(crate) fn of(mut page: Page) -> Result<*mut Self, Failure> {
        // A key with two types is listed for each.
        page.items.dedup_by(|a, b| a.name == b.name);
        let mut texts = Vec::new();
        let elements = Vec::from_iter(page.items.iter().map(|item| Slice::of(&item.name)));
        let view = Self {
            keys: elements.as_ptr(),
            count: elements.len(),
            cursor: page
                .cursor
                .as_ref()
                .map_or(Ok(null()), |it| keep(&mut texts, it))?,
        };
        Ok(Box::into_raw(Box::new(Owned {
            view,
            elements,
            texts,
            source: page,
        }))
        .cast())
    }
}

/// Frees the answer to `ringkv_get`. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_read_free(read: *mut Versions) {
    if !read.is_null() {
        drop(unsafe { Box::from_raw(read.cast::<Owned<Versions, Version, Read>>()) });
    }
}

/// Frees the answer to `ringkv_scan`. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_page_free(page: *mut Keys) {
    if !page.is_null() {
        drop(unsafe { Box::from_raw(page.cast::<Owned<Keys, Slice, Page>>()) });
    }
}

/// A copy for C, which lives as long as `texts`.
fn keep(texts: &mut Vec<CString>, text: &str) -> Result<*const c_char, Failure> {
    let text = CString::new(text).map_err(std::io::Error::from)?;
    Ok(texts.push_mut(text).as_ptr())
}
