//! libringkv: the Rust client and the embedded node, for C. It is a package of its own, and all of ringkv's `unsafe`.
//!
//! | File | Job |
//! |---|---|
//! | `lib` | The functions |
//! | `arguments` | Borrowing what C passes |
//! | `results` | What C is given, and frees |
//! | `status` | Turning errors and panics into a status |
//!
//! The comments here are copied to `ringkv.h`, whose head gives the rules that make these functions safe to call.

#![allow(unsafe_code)]
#![allow(
    clippy::missing_safety_doc,
    reason = "the header has one contract for all"
)]

mod arguments;
mod results;
mod status;

use std::ffi::c_char;
use std::time::Duration;

use ringkv::{Client, Code, Condition, Context, Node, Selection, Settings};
use tokio::runtime::Runtime;

use self::arguments::{Out, bytes, optional_text, text};
use self::results::{Keys, Versions};
use self::status::{Failure, Status, guarded};

const MAX_TTL_MS: u64 = 100 * 365 * 24 * 3600 * 1000;

/// A node in this process, or a connection to a cluster.
pub struct Handle {
    client: Client,
    node: Option<Node>,
    runtime: Runtime,
}

impl Handle {
    unsafe fn borrow<'a>(handle: *const Self) -> Result<&'a Self, Failure> {
        unsafe { handle.as_ref() }.ok_or_else(|| Failure::argument("the handle is NULL"))
    }

    /// With a `ttl_ms` of 0, writes get the namespace's.
    unsafe fn client(&self, space: *const c_char, ttl_ms: u64) -> Result<Client, Failure> {
        let client = match unsafe { optional_text("the namespace", space) }? {
            Some(name) => self.client.namespace(name),
            None => self.client.clone(),
        };
        Ok(match ttl_ms {
            0 => client,
            MAX_TTL_MS.. => return Err(Failure::argument("ttl_ms is 100 years or more")),
            _ => client.with_ttl(Duration::from_millis(ttl_ms)),
        })
    }

    fn start(settings: Settings) -> Result<Self, Failure> {
        let runtime = Runtime::new()?;
        let node = runtime.block_on(Node::start(settings))?;
        let ready =
            runtime.block_on(async { tokio::time::timeout(READY_TIMEOUT, node.ready()).await });
        let handle = Self {
            client: node.client(),
            node: Some(node),
            runtime,
        };
        match ready {
            Ok(ready) => Ok(ready.map(|()| handle)?),
            Err(_) => Err(Failure::new(
                Status::RingkvUnavailable,
                "the node has not caught up with its cluster in time",
            )),
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if let Some(node) = self.node.take() {
            self.runtime.block_on(node.stop());
        }
    }
}

const READY_TIMEOUT: Duration = Duration::from_secs(60);

/// Starts a node that keeps its data in `data_dir`, and founds a cluster of one if that is empty. It listens for
/// peers and clients at the UDP address `quic`, or with NULL at a free port on loopback.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_start(
    data_dir: *const c_char,
    quic: *const c_char,
    out: *mut *mut Handle,
) -> Status {
    guarded(|| unsafe {
        let out = Out::new(out)?;
        let quic = optional_text("the address", quic)?.unwrap_or("127.0.0.1:0");
        let settings = Settings::new(text("the data directory", data_dir)?).quic(quic);
        out.give(Box::into_raw(Box::new(Handle::start(settings)?)))
    })
}

/// Starts a node from the file that `ringkv serve --config` takes, which may have it join a cluster. It waits for up
/// to a minute until the node has caught up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_start_from_file(
    config_file: *const c_char,
    out: *mut *mut Handle,
) -> Status {
    guarded(|| unsafe {
        let out = Out::new(out)?;
        let settings = Settings::from_file(text("the file's name", config_file)?)?;
        out.give(Box::into_raw(Box::new(Handle::start(settings)?)))
    })
}

/// Connects to a cluster. `seeds` are the QUIC addresses of some nodes, with commas between them. `ca_file` names the
/// `ca.pem` of any node's data directory. `token` may be NULL where none is needed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_connect(
    seeds: *const c_char,
    ca_file: *const c_char,
    token: *const c_char,
    out: *mut *mut Handle,
) -> Status {
    guarded(|| unsafe {
        let out = Out::new(out)?;
        let ca_file = text("the certificate's file name", ca_file)?;
        let ca_pem = std::fs::read(ca_file)
            .map_err(|cause| Failure::argument(format!("{ca_file}: {cause}")))?;
        let mut builder = Client::builder(text("the seeds", seeds)?.split(','), ca_pem);
        if let Some(token) = optional_text("the token", token)? {
            builder = builder.token(token);
        }
        let runtime = Runtime::new()?;
        let client = runtime.block_on(builder.connect())?;
        out.give(Box::into_raw(Box::new(Handle {
            client,
            node: None,
            runtime,
        })))
    })
}

/// Stops the node or ends the connection, and frees the handle. No other call on it may be under way. What was read
/// through it stays valid. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_close(handle: *mut Handle) {
    if !handle.is_null() {
        guarded(|| {
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}

/// Reads every version of a key. An absent key is no failure, and has none. Free it with `ringkv_read_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_get(
    handle: *const Handle,
    space: *const c_char,
    key: *const u8,
    key_len: usize,
    out: *mut *mut Versions,
) -> Status {
    guarded(|| unsafe {
        let out = Out::new(out)?;
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, 0)?;
        let read = handle
            .runtime
            .block_on(client.get(bytes("the key", key, key_len)?))?;
        out.give(Versions::of(read)?)
    })
}

/// Tells whether the key holds anything, of any type.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_exists(
    handle: *const Handle,
    space: *const c_char,
    key: *const u8,
    key_len: usize,
    exists: *mut bool,
) -> Status {
    guarded(|| unsafe {
        if exists.is_null() {
            return Err(Failure::argument("there is no place for the result"));
        }
        exists.write(false);
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, 0)?;
        let read = client.get_range(bytes("the key", key, key_len)?, 0..0);
        exists.write(match handle.runtime.block_on(read) {
            Err(error) if error.code == Code::WrongType => true,
            read => !read?.entries.is_empty(),
        });
        Ok(())
    })
}

/// Replaces the versions that a read's `context` saw, or with NULL whatever a read would return. The value expires
/// after `ttl_ms` milliseconds, or with 0 as its namespace says.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_put(
    handle: *const Handle,
    space: *const c_char,
    key: *const u8,
    key_len: usize,
    value: *const u8,
    value_len: usize,
    context: *const c_char,
    ttl_ms: u64,
) -> Status {
    guarded(|| unsafe {
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, ttl_ms)?;
        let key = bytes("the key", key, key_len)?;
        let value = bytes("the value", value, value_len)?;
        handle
            .runtime
            .block_on(client.put(key, value, context_of(context)?))?;
        Ok(())
    })
}

/// Puts the value only if the key's one version has this `etag`, or with NULL only if the key is absent. Otherwise it
/// gives `RINGKV_CONDITION_FAILED`. Of racing calls with the same condition, at most one succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_put_if(
    handle: *const Handle,
    space: *const c_char,
    key: *const u8,
    key_len: usize,
    value: *const u8,
    value_len: usize,
    etag: *const c_char,
    ttl_ms: u64,
) -> Status {
    guarded(|| unsafe {
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, ttl_ms)?;
        let key = bytes("the key", key, key_len)?;
        let value = bytes("the value", value, value_len)?;
        let condition = optional_text("the ETag", etag)?.map_or(Condition::Absent, Condition::etag);
        handle
            .runtime
            .block_on(client.put_if(key, value, condition))?;
        Ok(())
    })
}

/// Removes the versions that a read's `context` saw, or with NULL whatever a read would return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_delete(
    handle: *const Handle,
    space: *const c_char,
    key: *const u8,
    key_len: usize,
    context: *const c_char,
) -> Status {
    guarded(|| unsafe {
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, 0)?;
        let key = bytes("the key", key, key_len)?;
        handle
            .runtime
            .block_on(client.delete(key, context_of(context)?))?;
        Ok(())
    })
}

/// Lists one page of the keys that begin with `prefix`, in byte order. `cursor` is that of the page before, or NULL
/// for the first. `limit` is up to 10,000, and 0 means 1,000. Free it with `ringkv_page_free`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringkv_scan(
    handle: *const Handle,
    space: *const c_char,
    prefix: *const u8,
    prefix_len: usize,
    cursor: *const c_char,
    limit: usize,
    out: *mut *mut Keys,
) -> Status {
    guarded(|| unsafe {
        let out = Out::new(out)?;
        let handle = Handle::borrow(handle)?;
        let client = handle.client(space, 0)?;
        let mut selection = Selection::prefix(bytes("the prefix", prefix, prefix_len)?);
        selection.cursor = optional_text("the cursor", cursor)?.map(String::from);
        selection.limit = (limit > 0).then_some(limit);
        out.give(Keys::of(handle.runtime.block_on(client.scan(&selection))?)?)
    })
}

unsafe fn context_of(context: *const c_char) -> Result<Option<Context>, Failure> {
    let text = unsafe { optional_text("the context", context) }?;
    Ok(text.map(|text| text.to_owned().into()))
}
