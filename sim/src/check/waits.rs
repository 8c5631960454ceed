//! No waiter sleeps through a change, no item is popped twice or lost, and messages come at most once and in order.

use std::collections::BTreeSet;

use super::quorum::QuorumRules;
use crate::bank;
use crate::history::History;
use crate::tally::{Excuse, Tally};
use crate::violation::{Promise, Verdict};
use crate::waits::{Change, ChannelStory, End, NEW_VALUE, Queue, QueueStory, Story, Wait};

const CHANGES: [&str; 3] = [
    "wait for an overwrite",
    "wait for a delete",
    "wait for an expiry",
];
const MESSAGE: &str = "published message";

pub fn judge(waits: &[Wait], history: &History, n: usize, tally: &mut Tally) -> Verdict {
    tally.expect(CHANGES.into_iter().chain([MESSAGE, Queue::MOVE.name]));
    tally.expect(Queue::IN_ANY_NAMESPACE.map(|it| it.name));
    for wait in waits {
        let Some(story) = &wait.story else { continue };
        let excuse = excuse(wait, story, QuorumRules { history, n });
        let (kind, answers, verdict) = match story {
            Story::Change { change, end } => {
                let answers = usize::from(matches!(end, End::Answered(_)));
                (
                    CHANGES[*change as usize],
                    answers,
                    check_change(*change, end),
                )
            }
            Story::Queue(story) => {
                let served = story
                    .consumers
                    .iter()
                    .filter(|it| matches!(it, End::Answered(_)));
                (story.queue.name, served.count(), check_queue(story))
            }
            Story::Channel(story) => (MESSAGE, story.received.len(), check_channel(story)),
        };
        if let (Err(fault), None) = (verdict, excuse) {
            let (began, ended) = (wait.began.time, wait.ended.time);
            let detail = format!("{fault}, from {began:.3?} to {ended:.3?}: {story:?}");
            return Err(Promise::Waits.broken_at(&wait.key, detail));
        }
        (0..answers).for_each(|_| tally.count(kind, excuse));
    }
    Ok(())
}

fn excuse(wait: &Wait, story: &Story, rules: QuorumRules) -> Option<Excuse> {
    let Wait {
        key, began, ended, ..
    } = wait;
    match story {
        Story::Channel(_) => None,
        Story::Change {
            change: Change::Expiry,
            ..
        } if !rules.history.skews.is_empty() => Some(Excuse::WrongClocks),
        _ if key.starts_with(bank::NAMESPACE) => {
            let majority = began.replicas.min(ended.replicas) / 2 + 1;
            bank::excuse_in(rules.history, began.era..=ended.era, majority)
        }
        _ => rules.lost_disk_excuse(key, *began, *ended),
    }
}

fn check_change(change: Change, end: &End<Vec<String>>) -> Result<(), &'static str> {
    let expected = if change == Change::Overwrite {
        &[NEW_VALUE][..]
    } else {
        &[]
    };
    match end {
        End::Overslept => Err("a waiter slept through the change"),
        End::Early(_) => Err("a waiter was answered before the change"),
        End::Answered(values) if values != expected => Err("a waiter was not told of the change"),
        _ => Ok(()),
    }
}

fn check_queue(story: &QueueStory) -> Result<(), &'static str> {
    let mut found = Vec::from_iter(story.left.iter().flatten());
    let mut may_lose = 0;
    for consumer in &story.consumers {
        match consumer {
            End::Answered(items) | End::Early(items) => found.extend(items),
            End::Empty => {}
            End::Unknown => may_lose += 1,
            End::Overslept => return Err("a consumer slept beside an item"),
        }
    }
    let distinct = BTreeSet::from_iter(found.iter().copied());
    if distinct.len() < found.len() {
        return Err("an item was taken twice");
    }
    if !found
        .iter()
        .all(|it| story.acknowledged.contains(it) || story.in_doubt.contains(it))
    {
        return Err("an item turned up whose push was refused");
    }
    let lost = story
        .acknowledged
        .iter()
        .filter(|it| !distinct.contains(it));
    if story.left.is_some() && lost.count() > may_lose {
        return Err("an item is gone that no consumer got");
    }
    Ok(())
}

fn check_channel(story: &ChannelStory) -> Result<(), &'static str> {
    if !story.received.is_sorted_by(|a, b| a < b) {
        return Err("a message came twice, or out of order");
    }
    for (message, receivers) in story.receivers.iter().enumerate() {
        match receivers {
            Some(2..) => return Err("a publisher was told of more receivers than there are"),
            Some(1) if story.has_lasted && !story.received.contains(&message) => {
                return Err("a message was counted as received, and never came");
            }
            _ => {}
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items(text: &str) -> Vec<String> {
        text.split_whitespace().map(String::from).collect()
    }

    #[test]
    fn each_item_is_taken_once_unless_a_consumer_failed() {
        let check = |second, left| {
            check_queue(&QueueStory {
                queue: Queue::MOVE,
                acknowledged: items("a b"),
                in_doubt: items("c"),
                consumers: vec![End::Answered(items("a")), second],
                left: Some(items(left)),
            })
        };
        assert_eq!(check(End::Answered(items("c")), "b"), Ok(()));
        assert_eq!(check(End::Unknown, ""), Ok(()));
        assert!(check(End::Answered(items("a")), "b").is_err());
        assert!(check(End::Answered(items("d")), "b").is_err());
        assert!(check(End::Empty, "").is_err());
        assert!(check(End::Overslept, "b").is_err());
    }

    #[test]
    fn only_a_message_that_was_not_counted_may_be_missing() {
        let check = |received: &[usize]| {
            check_channel(&ChannelStory {
                receivers: vec![Some(1), Some(0), Some(1)],
                received: received.to_vec(),
                has_lasted: true,
            })
        };
        assert_eq!(check(&[0, 2]), Ok(()));
        for wrong in [&[0, 1][..], &[0, 2, 1], &[0, 0, 2]] {
            assert!(check(wrong).is_err());
        }
    }
}
