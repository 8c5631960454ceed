//! `scan` and `history`, and the paging that every listing shares.

use std::ffi::OsString;

use super::failure::Failure;
use super::keys::Key;
use super::output::{emit_json, emit_line, is_closed};
use super::request::{DataRequest, RequestArgs};
use crate::api::http::wire::{JsonItem, JsonPage};

const PAGE_SIZE: u64 = 1000;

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
    flags: RequestArgs,
}

pub(super) async fn scan(args: Scan) -> Result<(), Failure> {
    let request = args
        .flags
        .request_to("kv", &[])?
        .flag("values", args.values);
    print_all(request, args.bounds, &args.flags).await
}

pub(super) async fn history(key: Key) -> Result<(), Failure> {
    let request = key.request()?.flag("history", true);
    print_all(request, Bounds::default(), &key.flags).await
}

/// Prints one line for each item of a listing, fetching page after page.
pub(super) async fn print_all(
    request: DataRequest,
    bounds: Bounds,
    flags: &RequestArgs,
) -> Result<(), Failure> {
    let request = request
        .with_bytes("prefix", bounds.prefix)
        .with_bytes("start", bounds.start)
        .with_bytes("end", bounds.end)
        .flag("reverse", bounds.reverse);
    let mut remaining = bounds.limit.unwrap_or(u64::MAX);
    let mut cursor = None;

    while remaining > 0 && !is_closed() {
        let page_request = request
            .clone()
            .with("limit", Some(remaining.min(PAGE_SIZE)))
            .with("cursor", cursor);
        let page: JsonPage = page_request.get().await?;

        let wanted = remaining.try_into().unwrap_or(usize::MAX);
        for item in page.items.iter().take(wanted) {
            if flags.json() {
                emit_json(item)?;
            } else {
                emit_line(line(item))?;
            }
        }

        if page.cursor.is_none() {
            break;
        }
        remaining = remaining.saturating_sub(page.items.len() as u64);
        cursor = page.cursor;
    }
    Ok(())
}

/// The item's name or time, and then each version of its value, separated by tabs.
pub(super) fn line(item: &JsonItem) -> String {
    let mut cells = Vec::new();
    cells.extend(cell(&item.key, &item.key_base64));
    cells.extend(cell(&item.field, &item.field_base64));
    cells.extend(cell(&item.member, &item.member_base64));
    // An item of a history has no context, and is identified by its time.
    if item.context.is_none() {
        cells.extend(cell(&item.entry.time, &None));
    }
    for entry in item.siblings.iter().flatten().chain([&item.entry]) {
        cells.extend(cell(&entry.value, &entry.value_base64));
        cells.extend(entry.large.iter().map(|it| format!("({} bytes)", it.size)));
    }
    cells.join("\t")
}

/// Shows a JSON member or its `_base64` twin, if either is set.
pub(super) fn cell(text: &Option<String>, base64: &Option<String>) -> Option<String> {
    match text {
        Some(text) => Some(text.replace('\t', "\\t").replace('\n', "\\n")),
        None => base64.as_ref().map(|base64| format!("base64:{base64}")),
    }
}
