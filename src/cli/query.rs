//! `query`, which prints the documents that meet some conditions, or their totals.

use std::pin::pin;

use futures_util::{StreamExt, TryStreamExt};

use super::failure::Failure;
use super::listing::{cell, line};
use super::output::{emit_json, emit_line, is_closed, or_dash, table};
use super::request::RequestArgs;
use crate::api::http::wire::{JsonAggregate, JsonItem};
use crate::{Aggregate, IndexValue, Query, Totals};

const PAGE_SIZE: usize = 1000;

#[derive(clap::Args)]
#[command(
    after_help = "Example: ringkv query kind=tea 'price>=5' 'price<20' 'title~green sencha' --order-by price"
)]
pub(super) struct Args {
    /// An index, an operator and a value. The operators are =, <, <=, >, >=, ^= for a prefix, ~ for words, and |= for
    /// any of several values with commas between them
    #[arg(value_name = "CONDITION", value_parser = parse_condition)]
    conditions: Vec<Condition>,

    /// Only keys that begin with this
    #[arg(long)]
    prefix: Option<String>,

    /// Order by this index
    #[arg(long, value_name = "INDEX", conflicts_with = "totals")]
    order_by: Option<String>,

    /// From the highest value down
    #[arg(long, conflicts_with = "totals")]
    reverse: bool,

    /// Stop after so many
    #[arg(long, value_name = "N", conflicts_with = "totals")]
    limit: Option<usize>,

    /// Print each key's value after a tab
    #[arg(long, conflicts_with = "totals")]
    values: bool,

    #[command(flatten, next_help_heading = "Totals, in place of the documents")]
    totals: TotalsArgs,

    #[command(flatten)]
    flags: RequestArgs,
}

#[derive(clap::Args)]
#[group(id = "totals")]
struct TotalsArgs {
    /// How many match
    #[arg(long)]
    count: bool,

    /// The sum of an index of numbers
    #[arg(long, value_name = "INDEX")]
    sum: Option<String>,

    /// Its average
    #[arg(long, value_name = "INDEX")]
    avg: Option<String>,

    /// The lowest number or string of an index
    #[arg(long, value_name = "INDEX")]
    min: Option<String>,

    /// The highest
    #[arg(long, value_name = "INDEX")]
    max: Option<String>,

    /// One row of totals for each value of this index
    #[arg(long, value_name = "INDEX")]
    group_by: Option<String>,
}

#[derive(Clone)]
struct Condition {
    index: String,
    add_to: Operator,
    value: String,
}

type Operator = fn(Query, &str, &str) -> Query;

/// One that another begins with comes after that.
const OPERATORS: [(&str, Operator); 9] = [
    ("<=", |query, index, value| query.lte(index, value)),
    (">=", |query, index, value| query.gte(index, value)),
    ("^=", Query::starts_with),
    ("|=", |query, index, values| {
        query.one_of(index, values.split(','))
    }),
    ("==", |query, index, value| query.equals(index, value)),
    ("=", |query, index, value| query.equals(index, value)),
    ("<", |query, index, value| query.lt(index, value)),
    (">", |query, index, value| query.gt(index, value)),
    ("~", Query::matches),
];

pub(super) async fn run(args: Args) -> Result<(), Failure> {
    let mut query = args
        .flags
        .client()?
        .query()
        .key_prefix(args.prefix.as_deref().unwrap_or_default());
    for Condition {
        index,
        add_to,
        value,
    } in &args.conditions
    {
        query = add_to(query, index, value);
    }
    let TotalsArgs {
        count,
        sum,
        avg,
        min,
        max,
        group_by,
    } = args.totals;
    let wanted = Aggregate {
        sum,
        avg,
        min,
        max,
        group_by,
    };
    if count || wanted != Aggregate::default() {
        let totals = query.aggregate(wanted.clone()).await?;
        if args.flags.json() {
            return Ok(emit_json(&JsonAggregate::of(totals, &wanted, true))?);
        }
        return Ok(emit_line(totals_as_text(totals, &wanted))?);
    }

    if let Some(index) = &args.order_by {
        query = query.order_by(index);
    }
    if args.reverse {
        query = query.reverse();
    }
    if args.values {
        query = query.with_values();
    }
    let limit = args.limit.unwrap_or(usize::MAX);
    let mut items = pin!(query.limit(limit.min(PAGE_SIZE)).items().take(limit));
    while !is_closed()
        && let Some(item) = items.try_next().await?
    {
        let item = JsonItem::key(&item.name, item.holds).with_entries(item.entries, item.context);
        if args.flags.json() {
            emit_json(&item)?;
        } else {
            emit_line(line(&item))?;
        }
    }
    Ok(())
}

/// A count alone is a bare number.
fn totals_as_text(all: Vec<Totals>, wanted: &Aggregate) -> String {
    if let ([only], true) = (&all[..], *wanted == Aggregate::default()) {
        return only.count.to_string();
    }
    let is_shown = [
        &wanted.group_by,
        &Some(String::new()),
        &wanted.sum,
        &wanted.avg,
        &wanted.min,
        &wanted.max,
    ]
    .map(Option::is_some);
    let shown = |cells: [String; 6]| {
        Vec::from_iter(
            cells
                .into_iter()
                .zip(is_shown)
                .filter(|(_, is)| *is)
                .map(|(cell, _)| cell),
        )
    };
    let text = |value: Option<IndexValue>| or_dash(cell(&value.map(|it| it.to_string()), &None));
    let rows = all.into_iter().map(|it| {
        shown([
            text(it.group),
            it.count.to_string(),
            text(it.sum),
            text(it.avg),
            text(it.min),
            text(it.max),
        ])
    });
    table(
        shown(["GROUP", "COUNT", "SUM", "AVG", "MIN", "MAX"].map(String::from)),
        rows,
    )
}

fn parse_condition(text: &str) -> Result<Condition, String> {
    let end_of_name = text.find(|c: char| !(c.is_ascii_alphanumeric() || "-_.".contains(c)));
    let (index, rest) = text.split_at(end_of_name.unwrap_or(text.len()));
    if let Some(sign) = ["<>", "!=", "=>", "=<", "=~"]
        .iter()
        .find(|&it| rest.trim_start().starts_with(it))
    {
        return Err(format!(
            "{sign} is no operator; `ringkv query --help` lists them"
        ));
    }
    // Spaces before the operator are matched by those after it. Otherwise they belong to the value.
    let is_spaced = rest.starts_with(' ');
    let found = OPERATORS.iter().find_map(|&(sign, add_to)| {
        let value = rest
            .trim_start()
            .strip_prefix(sign)
            .filter(|_| !index.is_empty())?;
        let value = if is_spaced { value.trim_start() } else { value };
        Some(Condition {
            index: index.into(),
            add_to,
            value: value.into(),
        })
    });
    found.ok_or_else(|| "a condition is like kind=tea or 'price<20'. Quote it, since the shell takes < and > for itself".into())
}
