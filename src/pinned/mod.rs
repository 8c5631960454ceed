//! Holds today's encoders and decoders to the bytes of release 1, which are in
//! `tests/formats/1-wire`.
//!
//! Each test builds values, and compares their bytes with those that release 1 gave for the same
//! values. So a renamed variant, a moved field or a changed checksum fails here, and not in
//! somebody's upgrade. The files are never rewritten. What release 1 cannot read goes behind a
//! cluster level, with new files.

mod format_2;
pub mod native;
mod peer;

use std::collections::BTreeSet;
use std::fmt::Write;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::quic::frame::{self, Frame, HEADER, Style};

/// The variants that release 1 lacks, each with its enum. Say here what keeps each from that
/// release.
const LATER_VARIANTS: &[(&str, &str)] = &[
    // Only a node's own Redis server sends it, and never over the network.
    ("KeyOp", "claim_version"),
    // `cluster::answer_ping` sends it only to a caller whose greeting names a higher level.
    ("PeerResponse", "Pong"),
    // At level 1 `types::send_block` runs a block on the client's own node.
    ("CasOp", "block"),
    // `types::Head::delete` makes an offset only at level 2.
    ("Action", "Offset"),
    ("Role", "Offset"),
    // `node::recovery` refuses to send it at level 1.
    ("PeerRequest", "TakeBack"),
    // Only a client sends it, and release 1 refuses a request that it does not know.
    ("Change", "recover"),
    // `cluster::bid_farewell` sends it only at level 2.
    ("PeerRequest", "Farewell"),
    // `Coordinator::trace` asks only at level 2.
    ("ReplicaRequest", "Lineages"),
    ("PeerResponse", "Lineages"),
    // `replica::mention_full_disk` sends it only at level 2.
    ("PeerResponse", "PromisedOnFullDisk"),
    // `types` makes these only where `Scope::is_at_first_level` is false.
    ("Action", "DeleteRange"),
    ("Action", "Free"),
    ("Role", "RangeTombstone"),
    ("CasOp", "drop_default_expiry"),
    ("ReplicaRequest", "Census"),
    ("PeerResponse", "Census"),
    // `Coordinator::scan` sends it only at level 2.
    ("ReplicaRequest", "ScanLive"),
    // `repair::pull` asks only at level 2.
    ("ReplicaRequest", "Occupied"),
    ("PeerResponse", "Occupied"),
    // `Coordinator::begin_offer`, the proposer and `node::keys::run_batch` look at the level first.
    ("ReplicaRequest", "Offer"),
    ("ReplicaRequest", "AcceptAndCommit"),
    ("PeerRequest", "Several"),
    ("PeerResponse", "Several"),
    ("PeerError", "Declined"),
    // `cluster::require_level_2` stands before each waiter and each use of a channel.
    ("PeerRequest", "Wait"),
    ("PeerResponse", "Wait"),
    ("::Request", "wait"),
    // No namespace has a feed at level 1.
    ("PeerRequest", "ReadLog"),
    ("PeerResponse", "Log"),
    ("::Request", "feed"),
    ("::Response", "feed"),
    ("Code", "cursor_expired"),
    // As for a waiter.
    ("PeerRequest", "Channels"),
    ("PeerResponse", "Channels"),
    // `types::conditional` refuses a stream at level 1.
    ("CasOp", "stream"),
    ("Role", "Stream"),
    ("Type", "stream"),
    // Only a transactional namespace has these, and none can be made at level 1.
    ("PeerRequest", "ForwardTransaction"),
    ("::Request", "transaction"),
    ("::Response", "transacted"),
    ("::Response", "key_state"),
    ("KeyOp", "watch"),
    ("KeyOp", "drop_expired"),
    ("Role", "Register"),
    ("Role", "Integer"),
    ("Role", "MapTree"),
    ("Role", "SetTree"),
    // A node's Redis listener sends these, and only a transaction takes them to another node.
    ("KeyOp", "describe_end"),
    ("KeyOp", "length"),
    ("::Request", "count_keys"),
    // Only `backup` and `restore` send these, and no node passes them on.
    ("KeyOp", "put_restored"),
    ("KeyOp", "add_history"),
    ("::Request", "libraries"),
    ("::Response", "libraries"),
    ("::Request", "stored_tokens"),
    ("::Response", "stored_tokens"),
    ("::Request", "restore_tokens"),
    ("::Request", "limits"),
    ("::Response", "limits"),
    // `cluster::rotate_secret` requires level 2.
    ("::Request", "rotate_secret"),
    ("::Response", "rotated"),
    ("PeerRequest", "Rotate"),
    // No node is in another region at level 1, and no N changes.
    ("PeerRequest", "Relay"),
    ("PeerError", "Unconfirmed"),
    ("Change", "replicas"),
    // No index can be made at level 1, and `conditional::check_level` refuses a merge patch.
    ("ReplicaRequest", "ReadIndex"),
    ("PeerResponse", "Entries"),
    ("PeerRequest", "IndexBuilds"),
    ("PeerResponse", "IndexBuilds"),
    ("CasOp", "merge"),
    ("::Request", "query"),
    ("::Request", "indexes"),
    ("::Request", "create_index"),
    ("::Request", "drop_index"),
    ("::Response", "indexes"),
    ("::Response", "totals"),
    ("Code", "unknown_index"),
    ("Code", "index_needed"),
    ("Code", "index_not_ready"),
    // No namespace has a `max_value` at level 1.
    ("KeyOp", "upload"),
    ("KeyOp", "get_chunk"),
    ("::Response", "upload"),
    ("::Response", "chunk"),
    ("Role", "Upload"),
    // Rounds and listings in a memory namespace require level 2, and `conditional::check_level` refuses `modify`.
    ("MemoryRequest", "Promise"),
    ("MemoryRequest", "Accept"),
    ("PeerResponse", "Voted"),
    ("ReplicaRequest", "ListCached"),
    ("PeerResponse", "CachedKeys"),
    ("CasOp", "modify"),
    // `conditional::drop_later_conditions` takes it out at level 1.
    ("Condition", "expires"),
];

/// The lines of one file: a name, a space, and the bytes in hex or the text.
pub struct Samples {
    style: Style,
    lines: Vec<String>,
}

impl Samples {
    pub fn new(style: Style) -> Self {
        Self {
            style,
            lines: Vec::new(),
        }
    }

    pub fn text(&mut self, name: &str, text: &str) {
        self.lines.push(format!("{name} {text}"));
    }

    pub fn bytes(&mut self, name: &str, bytes: &[u8]) {
        let mut hex = String::new();
        bytes
            .iter()
            .for_each(|byte| write!(hex, "{byte:02x}").unwrap());
        self.text(name, &hex);
    }

    /// Adds a value, and checks that its bytes decode to the same value.
    pub fn value<T: Serialize + DeserializeOwned>(&mut self, name: &str, value: &T) {
        let bytes = self.encode(value);
        let decoded: T = frame::decode(&bytes).unwrap_or_else(|error| panic!("{name}: {error}"));
        assert_eq!(
            self.encode(&decoded),
            bytes,
            "{name} does not decode to itself"
        );
        self.bytes(name, &bytes);
    }

    /// Adds values of an enum, which must have no other variant but those in
    /// [`LATER_VARIANTS`]. So a new variant fails the test
    /// until its author has decided what keeps it from release 1.
    pub fn variants<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        values: impl IntoIterator<Item = T>,
    ) {
        let mut sampled = BTreeSet::new();
        for value in values {
            let variant = variant_name(&self.encode(&value));
            self.value(&format!("{name}.{variant}"), &value);
            sampled.insert(variant);
        }
        sampled.extend(
            LATER_VARIANTS
                .iter()
                .filter(|(of, _)| std::any::type_name::<T>().ends_with(of))
                .map(|(_, variant)| variant.to_string()),
        );
        assert_eq!(
            sampled,
            variant_names::<T>(),
            "each variant of {name} needs a sample"
        );
    }

    pub fn assert_as_in_release_1(self, file: &str) {
        self.assert_as_in(&format!("1-wire/{file}.txt"));
    }

    /// `file` lies under `tests/formats`.
    pub fn assert_as_in(self, file: &str) {
        let path = format!("{}/tests/formats/{file}", env!("CARGO_MANIFEST_DIR"));
        let pinned = std::fs::read_to_string(path).unwrap();
        for (now, then) in self.lines.iter().zip(pinned.lines()) {
            assert_eq!(now, then, "the bytes differ from those in {file}");
        }
        assert_eq!(self.lines.len(), pinned.lines().count());
    }

    fn encode(&self, value: &impl Serialize) -> Vec<u8> {
        Frame::new(value, self.style).unwrap().bytes()[HEADER..].to_vec()
    }
}

/// MessagePack has a variant as its name, or as a map of one entry from its name to its content.
fn variant_name(encoded: &[u8]) -> String {
    const MAP_OF_ONE: u8 = 0x81;
    rmp_serde::from_slice(encoded.strip_prefix(&[MAP_OF_ONE]).unwrap_or(encoded)).unwrap()
}

/// Serde lists them, in backquotes, when it is given a name that is none of them.
fn variant_names<T: DeserializeOwned>() -> BTreeSet<String> {
    let error = serde_json::from_str::<T>(r#""?""#)
        .err()
        .unwrap()
        .to_string();
    error
        .split('`')
        .skip(3)
        .step_by(2)
        .map(String::from)
        .collect()
}
