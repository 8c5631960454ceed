//! What clients saw who waited for a change, an item or a message. Each wait has a key or a channel to itself.

use crate::history::Moment;

#[derive(Debug)]
pub struct Wait {
    /// `[NAMESPACE/]KEY`.
    pub key: String,
    pub began: Moment,
    pub ended: Moment,
    /// `None` while it is under way, and if faults kept it from beginning.
    pub story: Option<Story>,
}

#[derive(Debug)]
pub enum Story {
    /// A reader waited for a value to differ from [`OLD_VALUE`].
    Change {
        change: Change,
        end: End<Vec<String>>,
    },
    Queue(QueueStory),
    Channel(ChannelStory),
}

pub const OLD_VALUE: &str = "old";
pub const NEW_VALUE: &str = "new";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Overwrite,
    Delete,
    Expiry,
}

/// What became of one waiter.
#[derive(Debug)]
pub enum End<T> {
    Answered(T),
    /// It was answered before anything had been done that it waited for.
    Early(T),
    /// Its time was up, or it was told that it had changed nothing.
    Empty,
    /// It failed, or was given up while its node could not reach the key.
    Unknown,
    /// What it waited for had happened, its node could reach the key for a long time, and it slept on.
    Overslept,
}

/// Consumers waited for one item each, and at least as many were then pushed.
#[derive(Debug)]
pub struct QueueStory {
    pub queue: Queue,
    pub acknowledged: Vec<String>,
    /// The items whose pushes have an unknown outcome.
    pub in_doubt: Vec<String>,
    pub consumers: Vec<End<Vec<String>>>,
    /// What was left in the end, if that could be read.
    pub left: Option<Vec<String>>,
}

/// The commands on one kind of queue. `@` stands for its key, `$item` for an item, and `$s` or `$ms` for a timeout.
#[derive(Clone, Copy, Debug)]
pub struct Queue {
    pub name: &'static str,
    pub create: Option<&'static str>,
    pub push: &'static str,
    pub pop: &'static str,
    /// A conditional write that changes nothing.
    pub probe: &'static str,
    /// Gives the items that no consumer has got.
    pub rest: &'static str,
}

const LIST: Queue = Queue {
    name: "BLPOP",
    create: None,
    push: "RPUSH @ $item",
    pop: "BLPOP @ @other $s",
    probe: "LREM @ 0 none",
    rest: "LRANGE @ 0 -1",
};

impl Queue {
    /// Only a transactional namespace moves an item in one step.
    pub const MOVE: Self = Self {
        name: "BLMOVE",
        pop: "BLMOVE @ @taken LEFT RIGHT $s",
        ..LIST
    };
    pub const IN_ANY_NAMESPACE: [Self; 3] = [
        LIST,
        Self {
            name: "BZPOPMIN",
            create: None,
            push: "ZADD @ 1 $item",
            pop: "BZPOPMIN @ $s",
            probe: "ZREM @ none",
            rest: "ZRANGE @ 0 -1",
        },
        Self {
            name: "XREADGROUP",
            create: Some("XGROUP CREATE @ group $ MKSTREAM"),
            push: "XADD @ * job $item",
            pop: "XREADGROUP GROUP group consumer COUNT 1 BLOCK $ms STREAMS @ >",
            probe: "XACK @ group 0-1",
            rest: "XREADGROUP GROUP group auditor STREAMS @ >",
        },
    ];
}

/// One client published the numbers from 0 on, and another was subscribed.
#[derive(Debug)]
pub struct ChannelStory {
    /// For each message, how many receivers its publisher was told of.
    pub receivers: Vec<Option<i64>>,
    pub received: Vec<usize>,
    /// Whether the subscriber's connection lasted until after the last message.
    pub has_lasted: bool,
}
