//! The requests on one key, among the faults around them, for the explanation of a failure.

use std::time::Duration;

use crate::features::FeatureRequest;
use crate::history::{History, Logged};
use crate::world::{Observations, Tag};

/// How many of the latest requests on a plain value are shown, and how many steps.
const MAX_LINES: usize = 40;
/// How many requests on another type are shown. The search for a linear order involves them all.
const MAX_TYPED_LINES: usize = 80;

/// What a timeline is made from.
pub struct Timeline<'a> {
    pub history: &'a History,
    pub observations: &'a Observations,
    /// The machines' names.
    pub names: &'a [String],
    pub key: &'a str,
    /// The violation's text. The timeline ends with the last request that this mentions.
    pub detail: &'a str,
}

struct Entry {
    time: Duration,
    text: String,
}

impl Timeline<'_> {
    /// One line for each request and step, in order of time.
    pub fn render(&self) -> String {
        let value_end = self.end_of_blamed_op().unwrap_or(Duration::MAX);
        let typed_end = self.end_of_blamed_typed_op();
        let end = typed_end
            .or(self.end_of_blamed_collection_op())
            .unwrap_or(value_end);

        let mut entries = self.ops(value_end);
        entries.extend(self.typed_ops(end));
        entries.extend(self.collection_ops(end));
        entries.extend(self.steps(end));
        entries.extend(self.logged(&self.history.timed));
        entries.extend(self.logged(&self.history.versioned));
        entries.extend(self.logged(&self.history.cached));
        entries.extend(self.logged(&self.history.tokens));
        entries.sort_by_key(|entry| entry.time);

        let line = |entry: &Entry| format!("{:>9.3}s  {}", entry.time.as_secs_f64(), entry.text);
        Vec::from_iter(entries.iter().map(line)).join("\n")
    }

    /// The key's latest requests in the log, up to the end of the one that is blamed.
    fn logged<R: FeatureRequest>(&self, log: &[Logged<R>]) -> Vec<Entry> {
        let on_key = log
            .iter()
            .enumerate()
            .filter(|(_, entry)| entry.op.key == self.key);
        let blamed = on_key
            .clone()
            .rfind(|(number, _)| self.mentions(&format!("@{number}")));
        let end = blamed.map_or(Duration::MAX, |(_, entry)| entry.op.ended.time);
        on_key
            .filter(|(_, entry)| entry.op.began.time <= end)
            .rev()
            .take(MAX_TYPED_LINES)
            .map(|(number, entry)| Entry {
                time: entry.op.began.time,
                text: entry.describe(number, self.names),
            })
            .collect()
    }

    fn mentions(&self, request: &str) -> bool {
        self.detail
            .split([' ', ',', ';', '\n'])
            .any(|word| word == request)
    }

    fn end_of_blamed_op(&self) -> Option<Duration> {
        let mut ops = self.history.ops.iter().enumerate();
        let (_, op) =
            ops.rfind(|&(index, op)| op.key == self.key && self.mentions(&Tag(index).to_string()))?;
        Some(op.ended.time)
    }

    fn end_of_blamed_typed_op(&self) -> Option<Duration> {
        let mut ops = self.history.deeds.iter().map(|typed| &typed.op).enumerate();
        let (_, op) =
            ops.rfind(|&(number, op)| op.key == self.key && self.mentions(&format!("@{number}")))?;
        Some(op.ended.time)
    }

    fn end_of_blamed_collection_op(&self) -> Option<Duration> {
        let mut ops = self.history.collections.iter().enumerate();
        let (_, sent) = ops.rfind(|(number, _)| self.mentions(&format!("%{number}")))?;
        Some(sent.op.ended.time)
    }

    /// The latest requests on a plain value, and any earlier ones that the violation mentions.
    fn ops(&self, end: Duration) -> Vec<Entry> {
        let ops = self.history.ops.iter().enumerate();
        let ops: Vec<_> = ops
            .filter(|(_, op)| op.key == self.key && op.began.time <= end)
            .collect();
        let first_recent = ops.len().saturating_sub(MAX_LINES);

        let mut entries = Vec::new();
        for (position, (index, op)) in ops.into_iter().enumerate() {
            let tag = Tag(index);
            if position >= first_recent || self.mentions(&tag.to_string()) {
                entries.push(Entry {
                    time: op.began.time,
                    text: self.history.describe(tag, self.names),
                });
            }
        }
        entries
    }

    fn typed_ops(&self, end: Duration) -> Vec<Entry> {
        let ops = self.history.deeds.iter().map(|typed| &typed.op).enumerate();
        ops.filter(|(_, op)| op.key == self.key && op.began.time <= end)
            .rev()
            .take(MAX_TYPED_LINES)
            .map(|(number, op)| Entry {
                time: op.began.time,
                text: self.history.describe_deed(number, self.names),
            })
            .collect()
    }

    fn collection_ops(&self, end: Duration) -> Vec<Entry> {
        let ops = self.history.collections.iter().enumerate();
        let mut entries: Vec<_> = ops
            .filter(|(_, sent)| sent.op.key == self.key && sent.op.began.time <= end)
            .map(|(number, sent)| Entry {
                time: sent.op.began.time,
                text: self.history.describe_collection_op(number, self.names),
            })
            .collect();
        entries.truncate(MAX_TYPED_LINES);
        entries
    }

    fn steps(&self, end: Duration) -> Vec<Entry> {
        let mut entries: Vec<_> = self
            .observations
            .steps()
            .filter(|&(time, ..)| time <= end)
            .map(|(time, text, _)| Entry {
                time,
                text: format!("-- {text}"),
            })
            .collect();
        entries.split_off(entries.len().saturating_sub(MAX_LINES))
    }
}
