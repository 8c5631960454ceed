//! `scan` and `history`, and the paging that every listing shares.

use std::ffi::OsString;

use super::Failure;
use super::errand::{Errand, Reach};
use super::keys::Key;
use super::output::{emit_json, emit_line, is_closed};
use crate::api::http::wire::{JsonItem, JsonPage};

const PAGE: u64 = 1000;

#[derive(clap::Args, Default)]
pub(super) struct Bounds {
    /// Only names that begin with this
    #[arg(long)]
    prefix: Option<OsString>,

    /// The lowest name
    #[arg(long)]
    start: Option<OsString>,

    /// Only names below this
    #[arg(long)]
    end: Option<OsString>,

    /// From the highest name down
    #[arg(long)]
    reverse: bool,

    /// Stop after so many
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

#[derive(clap::Args)]
pub(super) struct Scan {
    #[command(flatten)]
    bounds: Bounds,

    /// Print each key's value after a tab
    #[arg(long)]
    values: bool,

    #[command(flatten)]
    reach: Reach,
}

pub(super) async fn scan(
    Scan {
        bounds,
        values,
        reach,
    }: Scan,
) -> Result<(), Failure> {
    print_all(reach.at("kv", &[])?.flag("values", values), bounds, &reach).await
}

pub(super) async fn history(key: Key) -> Result<(), Failure> {
    print_all(
        key.errand()?.flag("history", true),
        Bounds::default(),
        &key.reach,
    )
    .await
}

/// One line for each item, page after page.
pub(super) async fn print_all(
    errand: Errand,
    bounds: Bounds,
    reach: &Reach,
) -> Result<(), Failure> {
    let Bounds {
        prefix,
        start,
        end,
        reverse,
        limit,
    } = bounds;
    let errand = errand
        .with_bytes("prefix", prefix)
        .with_bytes("start", start)
        .with_bytes("end", end)
        .flag("reverse", reverse);
    let (mut left, mut cursor) = (limit.unwrap_or(u64::MAX), None);
    while left > 0 && !is_closed() {
        let page: JsonPage = errand
            .clone()
            .with("limit", Some(left.min(PAGE)))
            .with("cursor", cursor)
            .get()
            .await?;
        for item in page
            .items
            .iter()
            .take(left.try_into().unwrap_or(usize::MAX))
        {
            if reach.remote.json {
                emit_json(item)
            } else {
                emit_line(line(item))
            }?;
        }
        left = if page.cursor.is_some() {
            left.saturating_sub(page.items.len() as u64)
        } else {
            0
        };
        cursor = page.cursor;
    }
    Ok(())
}

/// The name or time, and then each version, with tabs between.
fn line(item: &JsonItem) -> String {
    let names = [
        (&item.key, &item.key_base64),
        (&item.field, &item.field_base64),
        (&item.member, &item.member_base64),
    ];
    let versions = item
        .siblings
        .iter()
        .flatten()
        .chain([&item.entry])
        .map(|entry| (&entry.value, &entry.value_base64));
    let cells = names
        .into_iter()
        .chain([(
            &item.entry.time.clone().filter(|_| item.context.is_none()),
            &None,
        )])
        .chain(versions)
        .filter_map(|(text, base64)| match (text, base64) {
            (Some(text), _) => Some(text.replace('\t', "\\t").replace('\n', "\\n")),
            (_, base64) => base64.as_ref().map(|base64| format!("base64:{base64}")),
        })
        .collect::<Vec<_>>();
    cells.join("\t")
}
