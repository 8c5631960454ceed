//! What one line of a script can say. docs/simulator.md gives the words for each.

use std::time::Duration;

use ringkv::NamespaceSettings;
use ringkv::internal::{Mark, Release, Token};

use crate::collections::{CollectionRequest, CollectionWorkload};
use crate::features::Feature;
use crate::redis::{Command, Family};
use crate::settings::Settings;
use crate::typed::Invocation;
use crate::workload::Workload;
use crate::world::{DiskState, LinkFaults};

/// Names of nodes, or `all`. They are looked up when the step is played.
pub type Nodes = Vec<String>;

#[derive(Clone, Debug)]
pub enum Step {
    Wait(Duration),
    /// Waits until a call of this name is handled, and names its ends `sender` and `receiver`.
    Await(String),
    /// Waits until a client begins a write to a collection, and names its node `sender`.
    AwaitRequest,
    /// Gives names to a key's replicas, or to the other members.
    Name {
        names: Vec<String>,
        key: String,
        role: KeyRole,
    },
    Fault(Fault),
    Ring {
        change: RingChange,
        via: Option<String>,
        expected: ExpectedOutcome,
    },
    Request(ScriptedRequest),
    Redis(Pipeline),
    /// Creates or changes a namespace, or with no settings drops it.
    Namespace {
        name: String,
        settings: Option<NamespaceSettings>,
        expected: ExpectedOutcome,
    },
    Token(TokenChange),
    Index(IndexChange, ExpectedOutcome),
    /// With a prefix, its token is limited to that.
    Backup {
        prefix: String,
        expected: ExpectedOutcome,
    },
    /// Restores the newest backup, with each namespace under another name.
    Restore(ExpectedOutcome),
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
    /// Ends every fault, makes a cluster of the machines that are left, and checks what it serves.
    Rescue,
    /// Requests must succeed through every healthy node, if a majority of each key's replicas is
    /// healthy.
    Probe,
    /// Waits until all nodes have the same ring, with no change under way.
    Settle,
    /// Settles, waits until the replicas of every key agree, and checks what they hold.
    Converge,
    /// Waits for this many more GC epochs.
    GcEpochs(u64),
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
    /// Cuts the links between the groups. The nodes that are in none form one more group.
    Partition(Vec<Nodes>),
    Isolate(Nodes),
    Cut {
        from: Nodes,
        to: Nodes,
        flapping: Option<Duration>,
    },
    Heal,
    Reset(Nodes),
    Network(LinkFaults),
    Disk(Nodes, DiskState),
    /// Sets the wall clock off by this many microseconds.
    Clock(Nodes, i64),
    /// Restarts with this release, unless the node has it already.
    Install(Nodes, Release),
    Snapshot(Nodes),
    Rollback(Nodes),
    Wipe(Nodes),
    /// Crashes for good, and tells no node.
    Lose(Nodes),
    /// Flips a bit in the record of this key, or in any record.
    Corrupt(Nodes, Option<String>),
}

/// What a node is to some key.
#[derive(Clone, Copy, Debug)]
pub enum KeyRole {
    Replica,
    /// A member that is not one of the key's replicas.
    Other,
}

#[derive(Clone, Debug)]
pub enum RingChange {
    Join(Joiner),
    Leave(String),
    Remove {
        name: String,
        force: bool,
    },
    Abort,
    /// `ringkv node recover`.
    Reclaim,
    Replicas(Replicas),
}

/// What every namespace is to have.
#[derive(Clone, Debug)]
pub enum Replicas {
    AtHome(u8),
    InRegions(crate::world::Counts),
}

/// A new node.
#[derive(Clone, Debug)]
pub struct Joiner {
    pub name: String,
    pub region: Option<String>,
    pub zone: Option<String>,
    pub weight: Option<u32>,
    /// The node that it replaces, which is crashed for good.
    pub replace: Option<String>,
    /// The node whose address it advertises, by mistake.
    pub poses_as: Option<String>,
    /// Whether it first founds a cluster of its own, and is then told to join.
    pub founded: bool,
}

/// The creation or the revocation of a token.
#[derive(Clone, Debug)]
pub struct TokenChange {
    pub name: String,
    /// The token to create, or `None` to revoke the one of that name.
    pub created: Option<Token>,
    pub via: Option<String>,
    pub expected: ExpectedOutcome,
}

/// One request of a named client.
#[derive(Clone, Debug)]
pub struct ScriptedRequest {
    pub verb: Verb,
    pub key: String,
    pub via: Option<String>,
    /// The client whose causal context a write carries, and who keeps the context that comes back.
    pub client: Option<String>,
    pub settings: Settings,
    pub expected: ExpectedOutcome,
}

/// Redis commands that are sent at once.
#[derive(Clone, Debug)]
pub struct Pipeline {
    pub via: Option<String>,
    pub commands: Vec<Command>,
    /// With `None`, no reply may be an error.
    pub expected: Option<ExpectedOutcome>,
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
    Typed(Invocation),
    Collection(CollectionRequest),
}

#[derive(Clone, Debug)]
pub enum ExpectedOutcome {
    /// The script goes on without waiting for the answer.
    Background,
    /// The acceptable outcomes. Each is a word such as `ok`, or the values of a read in sorted
    /// order.
    OneOf(Vec<String>),
}

/// Clients that draw their requests. The shares are in percent.
#[derive(Clone, Debug)]
pub struct Load {
    pub clients: usize,
    /// How many keys are hot. Eight times as many are seldom touched.
    pub keys: usize,
    /// The mean pause between one client's requests.
    pub think: Duration,
    pub settings: Settings,
    pub reads: u32,
    /// The share of writes that are deletes.
    pub deletes: u32,
    /// The share of writes that carry no causal context.
    pub blind: u32,
    pub sloppy: u32,
    /// Requests that draw their own R and W.
    pub mixed: u32,
    /// Requests that draw `local_quorum` or `each_quorum`.
    pub regional: u32,
    /// Conditional writes and increments that are sent again until they have an answer.
    pub resends: u32,
    /// Requests on the fields of a map.
    pub fields: u32,
    /// Requests on several values at once: batches, listings and changes of several fields.
    pub groups: u32,
    /// The features, each of which gets clients of its own.
    pub features: Vec<Feature>,
    /// The typed workloads, each of which gets clients of its own.
    pub workloads: Vec<Workload>,
    /// The families of Redis commands, which share clients of their own.
    pub redis: Vec<Family>,
    /// How many more clients send transactions.
    pub transactions: usize,
    /// How many more wait for changes, items and messages.
    pub waiters: usize,
    /// How many more write documents. With any, one more queries those.
    pub documents: usize,
    /// The namespaces whose feeds get a follower each, perhaps with `/PREFIX`.
    pub follow: Vec<String>,
    /// The kinds of episode among which one more client chooses.
    pub collections: Vec<CollectionWorkload>,
    pub via: Nodes,
}

#[derive(Clone, Debug)]
pub struct IndexChange {
    pub namespace: String,
    pub name: String,
    /// `None` drops the index.
    pub definition: Option<ringkv::IndexDefinition>,
}

#[derive(Clone, Debug)]
pub enum Expectation {
    Number {
        measure: Measure,
        comparison: Comparison,
        bound: u64,
        within: Duration,
    },
    /// The node has caught up, as `/readyz` tells.
    Ready(String),
    /// Since `measure`, the nodes that stay in the cluster have served every request that they took.
    Served,
    /// The status of some node says that it waits for something with these words.
    Waiting(String),
    /// The node ends by itself, for a reason with these words.
    Exit(String, String),
}

/// A figure that a script can put a bound on.
#[derive(Clone, Debug)]
pub enum Measure {
    Records,
    /// The size of what is on this node's disk.
    Bytes(String),
    Members,
    /// The lowest cluster level that a machine in service has stored.
    Level,
    /// How many machines in service have a disk that release 1 refuses.
    Marked,
    Alive,
    Items(String),
    Siblings,
    Context,
    Successes,
    Failures,
    Slowest,
    Elapsed,
    Calls(Option<String>),
    Mark(Mark),
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    AtMost,
    Exactly,
    AtLeast,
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
