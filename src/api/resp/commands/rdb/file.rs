//! An RDB file: a header, keys among notes on what follows, and a checksum.

use std::io::{self, Read};
use std::time::SystemTime;

use bytes::Bytes;
use rdb::constants::op_code::*;

use super::input::{Input, malformed, number, time_of};
use super::value::{Decoded, module_name, read_value};

const FIRST_VERSION_WITH_CHECKSUM: u16 = 5;

pub struct FileReader<R> {
    input: Input<R>,
    database: u64,
    /// A replica's snapshot names the database that its primary's next commands are for.
    pub stream_database: u64,
    has_ended: bool,
}

pub enum FileItem {
    Key {
        database: u64,
        key: Bytes,
        expires: Option<SystemTime>,
        value: Decoded,
    },
    /// The text of a library of functions.
    Library(Bytes),
    /// Describes something that belongs to no key, and that ringkv cannot hold.
    LeftOut(String),
}

/// Whether a file that begins so is one of these.
pub fn has_rdb_header(start: &[u8]) -> bool {
    start.first_chunk().and_then(version_in).is_some()
}

fn version_in(header: &[u8; 9]) -> Option<u16> {
    let digits = header
        .strip_prefix(b"REDIS")
        .or(header.strip_prefix(b"VALKEY"))?;
    number(digits).ok()
}

impl<R: Read> FileReader<R> {
    pub fn new(reader: R) -> io::Result<Self> {
        // A key must fit in memory, as it did in the server's.
        let mut input = Input::new(reader, 0, u64::MAX);
        input.version = version_in(&input.array()?)
            .ok_or_else(|| malformed("it does not begin as an RDB file does"))?;
        Ok(Self {
            input,
            database: 0,
            stream_database: 0,
            has_ended: false,
        })
    }

    /// `None` once the checksum has been found right.
    pub fn next_item(&mut self) -> io::Result<Option<FileItem>> {
        let input = &mut self.input;
        let mut expires = None;
        let mut has_metadata = false;
        while !self.has_ended {
            match input.byte()? {
                SELECTDB => self.database = input.length()?,
                EXPIRETIME_MS => expires = Some(time_of(input.millis()?)),
                EXPIRETIME => {
                    expires = Some(time_of(
                        1000 * i64::from(u32::from_le_bytes(input.array()?)),
                    ))
                }
                AUX => {
                    let (name, value) = (input.string()?, input.string()?);
                    if name == "repl-stream-db" {
                        // It is -1 if the next command is to be `SELECT`.
                        self.stream_database = number::<i64>(&value)?.max(0) as u64;
                    }
                }
                // Hints of sizes, and what the server evicts by.
                RESIZEDB => _ = (input.length()?, input.length()?),
                SLOT_INFO => _ = (input.length()?, input.length()?, input.length()?),
                IDLE => _ = input.length()?,
                FREQ => _ = input.byte()?,
                KEY_META if !input.is_valkey() => {
                    has_metadata = true;
                    input.sequence(|it| it.array::<4>().and_then(|_| it.skip_module_data()))?;
                }
                FUNCTION2 => return Ok(Some(FileItem::Library(input.string()?))),
                MODULE_AUX => {
                    let module = module_name(input.length()?);
                    input.skip_module_data()?;
                    return Ok(Some(FileItem::LeftOut(format!(
                        "the data of the module {module}"
                    ))));
                }
                EOF => {
                    self.has_ended = true;
                    check_sum(input)?;
                    if !input.is_at_end()? {
                        let what = "what follows the snapshot, such as the commands of an append-only file";
                        return Ok(Some(FileItem::LeftOut(what.into())));
                    }
                }
                encoding => {
                    let key = input.string()?;
                    let mut value = read_value(input, encoding).map_err(|cause| {
                        let key = key.escape_ascii().to_string();
                        io::Error::new(cause.kind(), format!("at the key \"{key:.200}\", {cause}"))
                    })?;
                    if has_metadata {
                        value
                            .left_out
                            .get_or_insert("what modules have attached to it".into());
                    }
                    let database = self.database;
                    return Ok(Some(FileItem::Key {
                        database,
                        key,
                        expires,
                        value,
                    }));
                }
            }
        }
        Ok(None)
    }
}

fn check_sum(input: &mut Input<impl Read>) -> io::Result<()> {
    if input.version < FIRST_VERSION_WITH_CHECKSUM {
        return Ok(());
    }
    // A server with `rdbchecksum no` writes zero.
    let allowed = [0, input.checksum()];
    if !allowed.contains(&u64::from_le_bytes(input.array()?)) {
        return Err(malformed("its checksum is wrong"));
    }
    Ok(())
}
