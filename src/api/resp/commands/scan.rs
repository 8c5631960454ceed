//! `SCAN`, `HSCAN`, `SSCAN` and `ZSCAN`.
//!
//! A Redis cursor is a 64-bit number, and must be valid on any node. For keys it is a hash, in whose
//! order they are scanned. For elements, see [`element_pages`].

use bytes::Bytes;

use super::element_pages;
use super::element_walk::Collection;
use crate::api::resp::listing::Listing;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, Outcome, Reply, printable};
use crate::protocol::{Page, Request, Selection, Type};
use crate::types::glob;

/// Matching costs the pattern's length for each byte of each key.
const MAX_PATTERN: usize = 1024;

const TYPE_NAMES: [(Type, &str); 7] = [
    (Type::Value, "string"),
    (Type::Map, "hash"),
    (Type::Set, "set"),
    (Type::List, "list"),
    (Type::SortedSet, "zset"),
    (Type::Stream, "stream"),
    (Type::Counter, "counter"),
];

#[derive(Default)]
struct ScanOptions {
    count: usize,
    pattern: Option<Bytes>,
    type_name: Option<String>,
    names_only: bool,
}

pub async fn keys(session: &Session, mut args: Args) -> Outcome {
    let cursor = parse_cursor(&mut args)?;
    let options = ScanOptions::parse(args)?;
    let wanted_type = options.type_name.as_deref();
    if let Some(name) = wanted_type
        && name != "stream"
        && !TYPE_NAMES.iter().any(|&(_, known)| known == name)
    {
        return Err(Fault::new(format_args!("unknown type name '{name}'")));
    }

    let page = page_of_keys(session, cursor, &options).await?;
    let found = page
        .items
        .into_iter()
        .filter(|item| wanted_type.is_none_or(|name| name == type_name(item.holds)))
        .map(|item| (item.name, None));
    Ok(options.reply(page.cursor, found))
}

async fn page_of_keys(session: &Session, cursor: u64, options: &ScanOptions) -> Outcome<Page> {
    // If all keys with the pattern's prefix fit one page, the scan ends at once, however many
    // other keys there are.
    if cursor == 0 {
        let selection = Selection {
            limit: Some(options.count.clamp(100, 10_000)),
            ..Selection::prefix(options.prefix())
        };
        let mut by_prefix = Listing::keys(session, selection);
        if let Some(items) = by_prefix.next_page().await?
            && by_prefix.is_finished()
        {
            return Ok(Page {
                items,
                cursor: None,
            });
        }
    }

    let by_hash = Request::ScanByHash {
        namespace: session.namespace.clone(),
        from: cursor,
        count: options.count,
    };
    Ok(session.request(by_hash).await?)
}

pub async fn hash(session: &Session, args: Args) -> Outcome {
    elements(session, args, Type::Map).await
}

pub async fn set(session: &Session, args: Args) -> Outcome {
    elements(session, args, Type::Set).await
}

pub async fn sorted_set(session: &Session, args: Args) -> Outcome {
    elements(session, args, Type::SortedSet).await
}

async fn elements(session: &Session, mut args: Args, of: Type) -> Outcome {
    let key = args.bytes()?;
    let cursor = parse_cursor(&mut args)?;
    let options = match ScanOptions::parse(args) {
        Ok(options) => options,
        // Redis checks the type first, and the options only if the key exists.
        Err(fault) if session.exists_as(&key, of).await? => return Err(fault),
        Err(_) => return Ok(ScanOptions::default().reply(None, std::iter::empty())),
    };

    let collection = Collection {
        session,
        key: &key,
        of,
        prefix: options.prefix(),
    };
    let page = element_pages::read(collection, cursor, options.count).await?;
    let found = page.elements.into_iter().map(|it| (it.name, it.value));
    Ok(options.reply(Some(page.cursor.to_string()), found))
}

impl ScanOptions {
    fn parse(mut args: Args) -> Outcome<Self> {
        let mut options = Self {
            count: 10,
            ..Self::default()
        };
        while let Some(option) = args.option() {
            match (&option[..], args.command) {
                ("MATCH", _) => options.pattern = Some(parse_pattern(&mut args)?),
                ("COUNT", _) => match usize::try_from(args.integer()?) {
                    Ok(count @ 1..) => options.count = count,
                    _ => return Err(Fault::SYNTAX),
                },
                ("TYPE", "scan") => {
                    options.type_name = Some(printable(&args.bytes()?).to_lowercase())
                }
                ("NOVALUES", "hscan") | ("NOSCORES", "zscan") => options.names_only = true,
                _ => return Err(Fault::SYNTAX),
            }
        }
        Ok(options)
    }

    fn prefix(&self) -> &[u8] {
        glob::prefix(self.pattern.as_deref().unwrap_or_default())
    }

    /// The next cursor, and each name that matches followed by its value, if it has one.
    fn reply(
        &self,
        cursor: Option<String>,
        found: impl Iterator<Item = (Bytes, Option<Reply>)>,
    ) -> Reply {
        let mut items = Vec::new();
        for (name, value) in found {
            if self
                .pattern
                .as_ref()
                .is_none_or(|pattern| glob::matches(pattern, &name))
            {
                items.push(name.into());
                if !self.names_only {
                    items.extend(value);
                }
            }
        }
        let cursor = cursor.unwrap_or("0".into());
        Reply::Array(vec![cursor.into(), Reply::Array(items)])
    }
}

/// The name that Redis has for a type.
pub fn type_name(holds: Type) -> &'static str {
    let row = TYPE_NAMES.iter().find(|(known, _)| *known == holds);
    row.map_or("unknown", |(_, name)| name)
}

pub fn parse_pattern(args: &mut Args) -> Outcome<Bytes> {
    let pattern = args.bytes()?;
    if pattern.len() > MAX_PATTERN {
        return Err(Fault::new("a pattern has at most 1,024 bytes"));
    }
    Ok(pattern)
}

fn parse_cursor(args: &mut Args) -> Outcome<u64> {
    str::from_utf8(&args.bytes()?)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or_else(|| Fault::new("invalid cursor"))
}
