//! `map`, `set` and `counter`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::Method;

use super::Failure;
use super::errand::Reach;
use super::keys::{check_presence, report};
use super::listing::{Bounds, print_all};
use super::output::{emit_json, emit_line};
use crate::Ttl;
use crate::api::http::wire::{
    Count, FieldChange, Increment, Lifetime, MapPatch, SetPatch, encode_bytes,
};

#[derive(clap::Args)]
pub(super) struct Args<A: clap::Subcommand> {
    #[command(subcommand)]
    action: A,

    #[command(flatten)]
    reach: Reach,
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
    Whole(Whole),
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
    Whole(Whole),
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
    Whole(Whole),
}

#[derive(clap::Subcommand)]
pub(super) enum Whole {
    /// Give all of it a new expiry: a time such as 30m, seconds, or none
    Expire { key: OsString, ttl: Ttl },
    /// Delete all of it
    Delete { key: OsString },
}

pub(super) async fn map(Args { action, reach }: Args<Map>) -> Result<(), Failure> {
    let change = |field: &[u8], value: Option<&[u8]>| {
        let ((field, field_base64), (value, value_base64)) = (
            encode_bytes(field),
            value.map(encode_bytes).unwrap_or_default(),
        );
        FieldChange {
            field,
            field_base64,
            value,
            value_base64,
            ..FieldChange::default()
        }
    };
    let assignment = |pair: &OsString| {
        let mut halves = pair.as_bytes().splitn(2, |&byte| byte == b'=');
        let halves = halves.next().zip(halves.next());
        let (field, value) =
            halves.ok_or_else(|| Failure::Usage(format!("{pair:?} is not FIELD=VALUE")))?;
        Ok::<_, Failure>(change(field, Some(value)))
    };
    let (key, items, ttl) = match action {
        Map::Put { key, fields, ttl } => (
            key,
            fields.iter().map(assignment).collect::<Result<_, _>>()?,
            ttl,
        ),
        Map::Remove { key, fields } => (
            key,
            fields
                .iter()
                .map(|field| change(field.as_bytes(), None))
                .collect(),
            None,
        ),
        Map::List { key, bounds } => {
            return print_all(reach.at("maps", &[&key])?, bounds, &reach).await;
        }
        Map::Whole(action) => return whole("maps", action, &reach).await,
    };
    report(
        &reach
            .at("maps", &[&key])?
            .with("ttl", ttl)
            .patch(&MapPatch {
                items,
                ..MapPatch::default()
            })
            .await?,
        &reach,
    )
}

pub(super) async fn set(Args { action, reach }: Args<Set>) -> Result<(), Failure> {
    let encode = |members: Vec<OsString>| {
        members
            .iter()
            .map(|member| STANDARD.encode(member.as_bytes()))
            .collect()
    };
    let (key, patch, ttl) = match action {
        Set::Add { key, members, ttl } => (
            key,
            SetPatch {
                add_base64: encode(members),
                ..SetPatch::default()
            },
            ttl,
        ),
        Set::Remove { key, members } => (
            key,
            SetPatch {
                remove_base64: encode(members),
                ..SetPatch::default()
            },
            None,
        ),
        Set::Has { key, member } => {
            return check_presence(&reach.at("sets", &[&key, &member])?, &reach).await;
        }
        Set::List { key, bounds } => {
            return print_all(reach.at("sets", &[&key])?, bounds, &reach).await;
        }
        Set::Whole(action) => return whole("sets", action, &reach).await,
    };
    report(
        &reach
            .at("sets", &[&key])?
            .with("ttl", ttl)
            .patch(&patch)
            .await?,
        &reach,
    )
}

pub(super) async fn counter(Args { action, reach }: Args<Counter>) -> Result<(), Failure> {
    let count: Count = match action {
        Counter::Add { key, by, ttl } => {
            reach
                .at("counters", &[&key])?
                .with("ttl", ttl)
                .post(&Increment { by })
                .await?
        }
        Counter::Get { key } => reach.at("counters", &[&key])?.get().await?,
        Counter::Whole(action) => return whole("counters", action, &reach).await,
    };
    Ok(if reach.remote.json {
        emit_json(&count)
    } else {
        emit_line(count.value)
    }?)
}

async fn whole(route: &str, action: Whole, reach: &Reach) -> Result<(), Failure> {
    let response = match action {
        Whole::Expire { key, ttl } => {
            reach
                .at(route, &[&key])?
                .patch(&Lifetime { ttl: Some(ttl) })
                .await?
        }
        Whole::Delete { key } => {
            reach
                .at(route, &[&key])?
                .send(Method::DELETE, Bytes::new())
                .await?
        }
    };
    report(&response, reach)
}
