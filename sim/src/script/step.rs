//! What one line of a script can say. docs/simulator.md gives the words for each.

use std::time::Duration;

use ringkv::internal::Mark;
use ringkv::{NamespaceSettings, Quorum, Ttl};

use crate::deed::{Task, Trade};
use crate::world::{DiskState, Weather};

/// Names of nodes, or `all`. They are looked up when the step is played.
pub type Nodes = Vec<String>;

#[derive(Clone, Debug)]
pub enum Step {
    Wait(Duration),
    /// Waits until a call of this name is handled, and names its ends `sender` and `receiver`.
    Await(String),
    /// Gives names to a key's homes, or to the nodes that are not.
    Name {
        names: Vec<String>,
        key: String,
        homes: bool,
    },
    Fault(Fault),
    Ring {
        change: RingChange,
        via: Option<String>,
        wanted: Wanted,
    },
    Ask(Ask),
    /// Creates or changes a namespace, or with no settings drops it.
    Namespace {
        name: String,
        settings: Option<NamespaceSettings>,
        wanted: Wanted,
    },
    /// Replaces the clients that run in the background.
    Clients(Load),
    /// Puts new keys, so many a second, without waiting for the answers.
    Flood {
        rate: u32,
        count: u32,
        settings: Settings,
    },
    /// Ends every fault but those of the given nodes.
    Recover {
        except: Nodes,
    },
    /// Requests must succeed through every sound node, if a majority of each key's homes is sound.
    Probe,
    Settle,
    Converge,
    /// Waits for this many more reaping rounds.
    Rounds(u64),
    /// Later expectations count from here.
    Measure,
    Expect(Expectation),
}

#[derive(Clone, Debug)]
pub enum Fault {
    Crash(Nodes),
    Stop(Nodes),
    Start(Nodes),
    Restart(Nodes),
    /// Restarts on another address.
    Move(Nodes),
    Pause(Nodes),
    Resume(Nodes),
    /// Cuts between the groups. Nodes that none names form one more.
    Partition(Vec<Nodes>),
    Isolate(Nodes),
    Cut {
        from: Nodes,
        to: Nodes,
        flapping: Option<Duration>,
    },
    Heal,
    Reset(Nodes),
    Network(Weather),
    Disk(Nodes, DiskState),
    /// Sets the wall clock off by this many microseconds.
    Clock(Nodes, i64),
    Snapshot(Nodes),
    Rollback(Nodes),
    Wipe(Nodes),
    Corrupt(Nodes, Option<String>),
}

#[derive(Clone, Debug)]
pub enum RingChange {
    Join {
        name: String,
        zone: Option<String>,
        weight: Option<u32>,
        replace: Option<String>,
        poses_as: Option<String>,
        /// It first founds a cluster of its own, and is then told to join.
        founded: bool,
    },
    Leave(String),
    Remove {
        name: String,
        force: bool,
    },
    Abort,
}

/// One request of a named client.
#[derive(Clone, Debug)]
pub struct Ask {
    pub verb: Verb,
    pub key: String,
    pub via: Option<String>,
    /// Whose context a write carries, and who keeps the context that comes back.
    pub client: Option<String>,
    pub settings: Settings,
    pub wanted: Wanted,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Get,
    Put(String),
    Delete,
    /// Reads, joins the siblings' items with this one, and writes them back.
    Append(String),
    /// Lists the keys that begin with this one.
    Scan,
    Do(Task),
}

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub r: Quorum,
    pub w: Quorum,
    pub sloppy: bool,
    pub timeout: Duration,
    /// Bytes in a value.
    pub size: usize,
    pub ttl: Option<Ttl>,
}

#[derive(Clone, Debug)]
pub enum Wanted {
    /// The script goes on without waiting for the answer.
    Background,
    /// Each is an outcome's word, or the values of a read in sorted order.
    OneOf(Vec<String>),
}

/// Clients that draw their requests. The shares are in percent.
#[derive(Clone, Debug)]
pub struct Load {
    pub clients: usize,
    /// How many keys are hot. Eight times as many are seldom touched.
    pub keys: usize,
    pub think: Duration,
    pub settings: Settings,
    pub reads: u32,
    /// Of writes.
    pub deletes: u32,
    /// Of writes: those without a context.
    pub blind: u32,
    pub sloppy: u32,
    /// Requests that draw their own R and W.
    pub mixed: u32,
    /// Requests on the fields of a map.
    pub fields: u32,
    /// Batches, listings and changes of several fields.
    pub groups: u32,
    /// Each has clients of its own.
    pub trades: Vec<Trade>,
    pub via: Nodes,
}

#[derive(Clone, Debug)]
pub enum Expectation {
    Number {
        measure: Measure,
        comparison: Comparison,
        bound: u64,
        within: Duration,
    },
    /// The status of some node says that it waits for something with these words.
    Waiting(String),
    /// The node ends by itself, for a reason with these words.
    Exit(String, String),
}

#[derive(Clone, Debug)]
pub enum Measure {
    Records,
    Members,
    Alive,
    Items(String),
    Siblings,
    Context,
    Successes,
    Failures,
    Slowest,
    Calls(Option<String>),
    Mark(Mark),
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    AtMost,
    Exactly,
    AtLeast,
}

impl Default for Settings {
    fn default() -> Self {
        let (r, w) = (Quorum::Majority, Quorum::Majority);
        Self {
            r,
            w,
            sloppy: false,
            timeout: Duration::from_secs(5),
            size: 0,
            ttl: None,
        }
    }
}

impl Comparison {
    pub fn holds(self, found: u64, bound: u64) -> bool {
        match self {
            Self::AtMost => found <= bound,
            Self::Exactly => found == bound,
            Self::AtLeast => found >= bound,
        }
    }
}
