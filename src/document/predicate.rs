//! A client's filter, as a test of documents and as the sort keys under which they are found.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use super::index::{Content, Index};
use super::number;
use super::words::Folded;
use crate::protocol::{Filter, IndexType, IndexValue, MAX_KEY};
use crate::{Code, Error};

const MAX_ALTERNATIVES: usize = 256;
const MAX_WORDS: usize = 64;
/// No sort key begins with this: it is in no UTF-8, and is no sign.
const ABOVE_ALL: u8 = u8::MAX;

pub struct Predicate {
    pub index: Arc<Index>,
    test: Test,
}

enum Test {
    Within(SortKeyRanges),
    HasWords(Folded),
}

/// In order, and not overlapping.
#[derive(Clone)]
pub struct SortKeyRanges(pub Vec<Range<Vec<u8>>>);

impl Predicate {
    /// `name` is the index's, for messages.
    pub fn new(name: &str, index: Arc<Index>, filter: &Filter) -> Result<Self, Error> {
        let test = match index.holds() {
            _ if *filter == Filter::default() => Err("has no operator".into()),
            IndexType::Text => words_of(filter).map(Test::HasWords),
            holds => ranges_of(filter, holds).map(Test::Within),
        };
        let refusal = |cause: String| {
            let holds = index.holds().name();
            Error::new(
                Code::BadRequest,
                format!("the condition on the {holds} index `{name}` {cause}"),
            )
        };
        Ok(Self {
            test: test.map_err(refusal)?,
            index,
        })
    }

    pub fn holds_for(&self, key: &[u8], content: &Content) -> bool {
        match &self.test {
            Test::Within(ranges) => {
                let mut is_found = false;
                self.index
                    .for_each_sort_key(key, content, |it| is_found |= ranges.contains(it));
                is_found
            }
            Test::HasWords(words) => {
                let mut missing = Vec::new();
                words.for_each_token(|token| missing.push(token));
                self.index.for_each_text(key, content, |text| {
                    Folded::new(text)
                        .for_each_token(|token| missing.retain(|it| !it.is_found_in(token)));
                    true
                });
                missing.is_empty()
            }
        }
    }

    /// A document that passes has a sort key in each of these. Those that are likely to be rare come first.
    pub fn needed_sort_keys(&self) -> Vec<SortKeyRanges> {
        match &self.test {
            Test::Within(ranges) => vec![ranges.clone()],
            Test::HasWords(words) => {
                let mut needed = Vec::new();
                words.for_each_token(|token| needed.extend(token.needed_sort_keys()));
                needed.sort_by_key(|&it| (Reverse(it.len()), it));
                needed.dedup();
                needed
                    .into_iter()
                    .map(|it| SortKeyRanges(vec![only(it.into())]))
                    .collect()
            }
        }
    }
}

impl SortKeyRanges {
    pub fn all() -> Self {
        Self(vec![Vec::new()..vec![ABOVE_ALL]])
    }

    pub fn contains(&self, sort_key: &[u8]) -> bool {
        let first_above = self.0.partition_point(|it| &it.end[..] <= sort_key);
        self.0
            .get(first_above)
            .is_some_and(|it| &it.start[..] <= sort_key)
    }

    /// The one sort key in them, if there is just one.
    pub fn single(&self) -> Option<&[u8]> {
        match &self.0[..] {
            [range] => single_in(range),
            _ => None,
        }
    }

    fn narrow(&mut self, to: Range<Vec<u8>>) {
        self.0.retain_mut(|range| {
            *range = (&range.start).max(&to.start).clone()..(&range.end).min(&to.end).clone();
            !range.is_empty()
        });
    }
}

/// The one sort key in a range, if there is just one.
pub fn single_in(range: &Range<Vec<u8>>) -> Option<&[u8]> {
    range.end.strip_suffix(&[0]).filter(|it| *it == range.start)
}

fn words_of(filter: &Filter) -> Result<Folded, String> {
    let others = Filter {
        words: None,
        ..filter.clone()
    };
    let Some(text) = filter
        .words
        .as_ref()
        .filter(|_| others == Filter::default())
    else {
        return Err("takes only `match`".into());
    };
    check_length(text)?;
    let words = Folded::new(text);
    let mut count = 0;
    words.for_each_token(|_| count += 1);
    if !(1..=MAX_WORDS).contains(&count) {
        return Err(format!(
            "has {count} words, and must have from 1 to {MAX_WORDS}"
        ));
    }
    Ok(words)
}

fn ranges_of(filter: &Filter, holds: IndexType) -> Result<SortKeyRanges, String> {
    if filter.words.is_some() {
        return Err("has `match`, which needs an index of the type text".into());
    }
    let mut ranges = SortKeyRanges::all();
    if let Some(values) = &filter.one_of {
        if values.len() > MAX_ALTERNATIVES {
            return Err(format!("has over {MAX_ALTERNATIVES} values in `in`"));
        }
        let mut sort_keys: Vec<_> = values
            .iter()
            .map(|it| sort_key_of(it, holds))
            .collect::<Result<_, _>>()?;
        sort_keys.sort();
        sort_keys.dedup();
        ranges.0 = sort_keys.into_iter().map(only).collect();
    }
    if let Some(prefix) = &filter.prefix {
        if holds != IndexType::String {
            return Err("has `prefix`, which needs an index of the type string".into());
        }
        check_length(prefix)?;
        ranges.narrow(prefix.as_bytes().into()..[prefix.as_bytes(), &[ABOVE_ALL]].concat());
    }

    let exactly = |value: &Option<IndexValue>| {
        value
            .as_ref()
            .map(|it| sort_key_of(it, holds).map(only))
            .transpose()
    };
    let starts = [
        exactly(&filter.gte)?.map(|it| it.start),
        exactly(&filter.gt)?.map(|it| it.end),
    ];
    let ends = [
        exactly(&filter.lt)?.map(|it| it.start),
        exactly(&filter.lte)?.map(|it| it.end),
    ];
    let start = starts.into_iter().flatten().max().unwrap_or_default();
    let end = ends.into_iter().flatten().min().unwrap_or(vec![ABOVE_ALL]);
    ranges.narrow(start..end);
    Ok(ranges)
}

fn sort_key_of(value: &IndexValue, holds: IndexType) -> Result<Vec<u8>, String> {
    check_length(value.as_str())?;
    match (holds, value) {
        (IndexType::Number, _) => number::sort_key(value.as_str()).ok_or_else(|| {
            format!(
                "has {:?}, which is not a number, or is out of range",
                value.as_str()
            )
        }),
        (_, IndexValue::String(text)) => Ok(text.as_bytes().into()),
        (_, IndexValue::Number(digits)) => {
            Err(format!("has the number {digits}; put it in quotes"))
        }
    }
}

fn only(sort_key: Vec<u8>) -> Range<Vec<u8>> {
    let next = [&sort_key[..], &[0]].concat();
    sort_key..next
}

fn check_length(text: &str) -> Result<(), String> {
    if text.len() > MAX_KEY {
        return Err(format!("has a value of over {MAX_KEY} bytes"));
    }
    Ok(())
}
