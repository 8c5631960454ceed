//! `map`, `set` and `counter`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::Method;
use serde::Serialize;

use super::failure::Failure;
use super::key_output::print_metadata;
use super::keys::check_presence;
use super::listing::{Bounds, print_all};
use super::output::{emit_json, emit_line};
use super::request::RequestArgs;
use crate::Ttl;
use crate::api::http::wire::{
    Count, FieldChange, Increment, Lifetime, MapPatch, SetPatch, encode_bytes,
};

#[derive(clap::Args)]
pub(super) struct Args<A: clap::Subcommand> {
    #[command(subcommand)]
    action: A,

    #[command(flatten)]
    flags: RequestArgs,
}

#[derive(clap::Subcommand)]
pub(super) enum Map {
    /// Write fields together
    Put {
        key: OsString,
        #[arg(required = true, value_name = "FIELD=VALUE")]
        fields: Vec<OsString>,
        /// How long these fields live
        #[arg(long)]
        ttl: Option<Ttl>,
    },
    /// Delete fields together
    Remove {
        key: OsString,
        #[arg(required = true)]
        fields: Vec<OsString>,
    },
    /// Print the fields and their values, in order
    List {
        key: OsString,
        #[command(flatten)]
        bounds: Bounds,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(clap::Subcommand)]
pub(super) enum Set {
    /// Add members
    Add {
        key: OsString,
        #[arg(required = true)]
        members: Vec<OsString>,
        /// How long these members live
        #[arg(long)]
        ttl: Option<Ttl>,
    },
    /// Remove members
    Remove {
        key: OsString,
        #[arg(required = true)]
        members: Vec<OsString>,
    },
    /// Exit with 0 if the set has a member, and with 1 if not
    Has { key: OsString, member: OsString },
    /// Print the members, in order
    List {
        key: OsString,
        #[command(flatten)]
        bounds: Bounds,
    },
    #[command(flatten)]
    Common(Common),
}

#[derive(clap::Subcommand)]
pub(super) enum Counter {
    /// Add to it, and print its value
    Add {
        key: OsString,
        #[arg(allow_negative_numbers = true, default_value_t = 1)]
        by: i64,
        /// How long the counter lives from now
        #[arg(long)]
        ttl: Option<Ttl>,
    },
    /// Print its value
    Get { key: OsString },
    #[command(flatten)]
    Common(Common),
}

#[derive(clap::Subcommand)]
pub(super) enum Common {
    /// Give all of it a new expiry: a time such as 30m, seconds, or none
    Expire { key: OsString, ttl: Ttl },
    /// Delete all of it
    Delete { key: OsString },
}

pub(super) async fn map(Args { action, flags }: Args<Map>) -> Result<(), Failure> {
    match action {
        Map::Put { key, fields, ttl } => {
            let items = fields.iter().map(|pair| parse_assignment(pair));
            let body = MapPatch {
                items: items.collect::<Result<_, _>>()?,
                ..MapPatch::default()
            };
            patch("maps", &key, &body, ttl, &flags).await
        }
        Map::Remove { key, fields } => {
            let items = fields
                .iter()
                .map(|field| field_change(field.as_bytes(), None));
            let body = MapPatch {
                items: items.collect(),
                ..MapPatch::default()
            };
            patch("maps", &key, &body, None, &flags).await
        }
        Map::List { key, bounds } => {
            print_all(flags.request_to("maps", &[&key])?, bounds, &flags).await
        }
        Map::Common(action) => run_common("maps", action, &flags).await,
    }
}

pub(super) async fn set(Args { action, flags }: Args<Set>) -> Result<(), Failure> {
    match action {
        Set::Add { key, members, ttl } => {
            let body = SetPatch {
                add_base64: to_base64(&members),
                ..SetPatch::default()
            };
            patch("sets", &key, &body, ttl, &flags).await
        }
        Set::Remove { key, members } => {
            let body = SetPatch {
                remove_base64: to_base64(&members),
                ..SetPatch::default()
            };
            patch("sets", &key, &body, None, &flags).await
        }
        Set::Has { key, member } => {
            check_presence(&flags.request_to("sets", &[&key, &member])?, &flags).await
        }
        Set::List { key, bounds } => {
            print_all(flags.request_to("sets", &[&key])?, bounds, &flags).await
        }
        Set::Common(action) => run_common("sets", action, &flags).await,
    }
}

pub(super) async fn counter(Args { action, flags }: Args<Counter>) -> Result<(), Failure> {
    let count: Count = match action {
        Counter::Add { key, by, ttl } => {
            let request = flags.request_to("counters", &[&key])?.with("ttl", ttl);
            request.post(&Increment { by }).await?
        }
        Counter::Get { key } => flags.request_to("counters", &[&key])?.get().await?,
        Counter::Common(action) => return run_common("counters", action, &flags).await,
    };
    if flags.json() {
        emit_json(&count)?;
    } else {
        emit_line(count.value)?;
    }
    Ok(())
}

/// Runs one of the actions that maps, sets and counters share.
async fn run_common(route: &str, action: Common, flags: &RequestArgs) -> Result<(), Failure> {
    match action {
        Common::Expire { key, ttl } => {
            patch(route, &key, &Lifetime { ttl: Some(ttl) }, None, flags).await
        }
        Common::Delete { key } => {
            let request = flags.request_to(route, &[&key])?;
            let response = request.send(Method::DELETE, Bytes::new()).await?;
            print_metadata(&response, flags)
        }
    }
}

/// Sends a PATCH and prints the result. `element_ttl` is for the elements that it writes.
async fn patch(
    route: &str,
    key: &OsStr,
    body: &impl Serialize,
    element_ttl: Option<Ttl>,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    let request = flags.request_to(route, &[key])?.with("ttl", element_ttl);
    print_metadata(&request.patch(body).await?, flags)
}

/// Parses `FIELD=VALUE`.
fn parse_assignment(pair: &OsStr) -> Result<FieldChange, Failure> {
    let mut halves = pair.as_bytes().splitn(2, |&byte| byte == b'=');
    match (halves.next(), halves.next()) {
        (Some(field), Some(value)) => Ok(field_change(field, Some(value))),
        _ => Err(Failure::Usage(format!("{pair:?} is not FIELD=VALUE"))),
    }
}

/// With no value, the change deletes the field.
fn field_change(field: &[u8], value: Option<&[u8]>) -> FieldChange {
    let (field, field_base64) = encode_bytes(field);
    let (value, value_base64) = value.map(encode_bytes).unwrap_or_default();
    FieldChange {
        field,
        field_base64,
        value,
        value_base64,
        ..FieldChange::default()
    }
}

fn to_base64(members: &[OsString]) -> Vec<String> {
    members
        .iter()
        .map(|member| STANDARD.encode(member.as_bytes()))
        .collect()
}
