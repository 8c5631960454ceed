//! JSON merge patch (RFC 7396). What the patch leaves alone keeps its digits and its order.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::json::{Json, Members, without_byte_order_mark};
use crate::{Code, Error};

/// Each level of a patch reads its part of the value again.
const MAX_DEPTH: usize = 32;

/// An absent value counts as an empty object.
pub fn merge_patch(value: Option<&[u8]>, patch: &[u8]) -> Result<Vec<u8>, Error> {
    let patch = parse(patch)
        .map_err(|cause| Error::new(Code::BadRequest, format!("the patch is not JSON: {cause}")))?;
    let value = value.map(parse).transpose().map_err(|_| not_json())?;
    let mut merged = Vec::new();
    merge(value, patch, MAX_DEPTH, &mut merged)?;
    Ok(merged)
}

fn parse(bytes: &[u8]) -> serde_json::Result<&RawValue> {
    serde_json::from_slice(without_byte_order_mark(bytes))
}

fn merge(
    value: Option<&RawValue>,
    patch: &RawValue,
    levels: usize,
    out: &mut Vec<u8>,
) -> Result<(), Error> {
    let changes = match Json::of(patch) {
        Json::Object(changes) => changes,
        Json::Invalid => {
            return Err(Error::new(
                Code::BadRequest,
                "the patch has half of a surrogate pair",
            ));
        }
        _ => {
            out.extend(patch.get().as_bytes());
            return Ok(());
        }
    };
    let Some(levels) = levels.checked_sub(1) else {
        return Err(Error::new(
            Code::BadRequest,
            format!("the patch has over {MAX_DEPTH} levels"),
        ));
    };
    let members = match value.map(Json::of) {
        Some(Json::Object(members)) => members,
        Some(Json::Invalid) => return Err(not_json()),
        _ => Members(Vec::new()),
    };

    let mut old = by_name(&members);
    let mut new = by_name(&changes);
    let mut is_first = true;
    out.push(b'{');
    for (name, _) in members.0.iter().chain(&changes.0) {
        let (member, change) = (old.remove(&**name), new.remove(&**name));
        let Some(latest) = change
            .or(member)
            .filter(|_| change.is_none_or(|it| it.get() != "null"))
        else {
            continue;
        };
        if !std::mem::take(&mut is_first) {
            out.push(b',');
        }
        serde_json::to_writer(&mut *out, name).expect("a string encodes into memory");
        out.push(b':');
        match change {
            Some(change) => merge(member, change, levels, out)?,
            None => out.extend(latest.get().as_bytes()),
        }
    }
    out.push(b'}');
    Ok(())
}

fn by_name<'a>(members: &'a Members<'a, &'a RawValue>) -> BTreeMap<&'a str, &'a RawValue> {
    members
        .0
        .iter()
        .map(|(name, value)| (&**name, *value))
        .collect()
}

fn not_json() -> Error {
    Error::new(
        Code::WrongType,
        "the value is not JSON, so a merge patch cannot change it",
    )
}
