//! The fuzz targets that need no node.
//!
//! A checksum would stop nearly all random input, so each input is also tried with a correct one.

use std::io;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cli::transfer::archive::{ArchiveEntry, Reader, Writer};
use crate::config::{Level, Shard};
use crate::protocol::{NamespaceId, Partition, Quorum, WallTime};
use crate::quic::frame::{Frame, HEADER, Header, Style, decode};
use crate::ring::NodeId;
use crate::transport::ReadMode;
use crate::transport::{
    Call, Consistency, Hello, PeerError, PeerRequest, PeerResponse, ReplicaRequest, Reply, Span,
    Write,
};
use crate::types::cursor;
use crate::version::{
    Action, Actor, Address, AddressRange, CausalContext, Dot, Edit, Expiry, GcEpoch, Payload,
    Record,
};

/// Stands for the hash that ties a context or a cursor to its key.
const BINDING: u64 = 7;
const CHECKSUM_LENGTH: usize = 8;
const BACKUP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/all.backup");

/// The text of a context or cursor with this body.
fn with_checksum(body: &[u8]) -> String {
    let checksum = xxh3_64_with_seed(body, BINDING).to_le_bytes();
    BASE64_URL_SAFE_NO_PAD.encode([body, &checksum].concat())
}

fn put(context: CausalContext) -> Edit {
    Edit::new(
        Address::head(b"k"),
        context,
        Action::Put(Payload::default(), Expiry::default()),
    )
}

/// Returns whether the record holds the new version afterwards.
fn write(record: &mut Record, context: CausalContext, actor: u64) -> bool {
    let mint = |highest| Dot {
        counter: highest + 1,
        actor: Actor(actor),
    };
    let dot = put(context).apply(record, GcEpoch(1), WallTime(1), mint);
    record
        .versions()
        .iter()
        .any(|version| dot == Ok(Some(version.dot)))
}

fn siblings() -> Record {
    let mut record = Record::default();
    for actor in [10, 11, 10, 10] {
        assert!(write(&mut record, CausalContext::default(), actor));
    }
    record
}

/// Whatever a context claims to cover, it cannot hide the write that carries it.
pub fn context(input: &[u8]) -> bool {
    CausalContext::decode(&String::from_utf8_lossy(input), BINDING);
    let Some(context) = CausalContext::decode(&with_checksum(input), BINDING) else {
        return false;
    };
    assert_eq!(
        CausalContext::decode(&context.encode(BINDING), BINDING).as_ref(),
        Some(&context)
    );
    assert_eq!(
        CausalContext::decode(&with_checksum(input), BINDING + 1),
        None
    );
    assert!(write(&mut siblings(), context, 10));
    true
}

pub fn contexts() -> Vec<Vec<u8>> {
    let record = siblings();
    let all = [
        CausalContext::default(),
        CausalContext::all_of(&record),
        CausalContext::of_chosen_and_dead(&record, |version| version.dot.counter != 3),
        CausalContext::of_all_but_spared(&record, |version| version.dot.counter != 3),
    ];
    let body = |context: CausalContext| {
        let text = context.encode(BINDING);
        let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).expect("it is base64");
        bytes.truncate(bytes.len() - CHECKSUM_LENGTH);
        bytes
    };
    all.map(body).into()
}

/// A cursor has one encoding, is refused under another binding, and leads past the name in it.
pub fn cursor(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if let Some(name) = cursor::decode(&text, BINDING) {
        assert_eq!(cursor::encode(&name, BINDING), text);
    }
    let Some(name) = cursor::decode(&with_checksum(input), BINDING) else {
        return false;
    };
    assert_eq!(
        (
            &name[..],
            cursor::decode(&with_checksum(input), BINDING + 1)
        ),
        (input, None)
    );
    for reverse in [false, true] {
        let mut range = AddressRange {
            reverse,
            ..AddressRange::with_prefix(&Address::head(b"a"), 1)
        };
        range.skip_past(&Address::head(&name));
        assert!(!range.contains(&Address::head(&name)));
    }
    true
}

pub fn cursors() -> Vec<Vec<u8>> {
    vec![
        Vec::new(),
        b"a\xff".into(),
        cursor::encode(b"apple", BINDING).into(),
    ]
}

fn frame(message: &impl Serialize) -> Vec<u8> {
    Frame::new(message, Style::Positional)
        .expect("a message can be encoded")
        .into_bytes()
}

/// If the body decodes as a `T`, that message must come through encoding and decoding unchanged.
fn round_trips<T: Serialize + DeserializeOwned>(body: &[u8]) -> bool {
    let Ok(once) = decode::<T>(body).map(|message| frame(&message)) else {
        return false;
    };
    assert_eq!(
        Header::parse(&once).map(|header| header.length),
        Some(once.len() - HEADER)
    );
    assert_eq!(
        decode::<T>(&once[HEADER..])
            .map(|message| frame(&message))
            .ok(),
        Some(once)
    );
    true
}

pub fn peer_frame(input: &[u8]) -> bool {
    round_trips::<Call>(input) | round_trips::<Reply>(input) | round_trips::<Hello>(input)
}

pub fn peer_frames() -> Vec<Vec<u8>> {
    let shard = Shard {
        namespace: NamespaceId(0),
        partition: Partition(1),
    };
    let address = Address::head(b"k");
    let records = vec![(address.clone(), siblings())];
    let range = AddressRange::with_prefix(&address, 9).into();
    let write = Write {
        shard,
        edits: vec![put(CausalContext::all_of(&siblings()))],
        sync: true,
        not_after: None,
    };
    let requests = [
        PeerRequest::Write {
            write: write.into(),
            consistency: Consistency::new(Quorum::All.into(), true),
            wait: Default::default(),
        },
        PeerRequest::Replica(ReplicaRequest::Store {
            shard,
            records: records.clone(),
            sync: true,
            priority: Default::default(),
        }),
        PeerRequest::Replica(ReplicaRequest::Scan {
            namespace: shard.namespace,
            range,
            mode: ReadMode::MetadataOnly,
        }),
        PeerRequest::Replica(ReplicaRequest::Fetch {
            span: Span::all_of(shard),
            known: vec![1],
        }),
        PeerRequest::Replica(ReplicaRequest::Promise {
            shard,
            address,
            ballot: 256,
            known: Some(1),
        }),
    ];
    let outcomes = [
        Ok(PeerResponse::Config(super::protocols::config())),
        Ok(PeerResponse::Chunk {
            records,
            resume: None,
        }),
        Err(PeerError::Stale(GcEpoch(3))),
    ];
    let calls = requests.map(|request| {
        frame(&Call {
            request,
            ..Call::ping()
        })
    });
    let replies = outcomes.map(|outcome| {
        frame(&Reply {
            outcome,
            ..Reply::pong()
        })
    });
    let hello = frame(&Hello {
        cluster: None,
        node: NodeId(1),
        address: "a:1".into(),
        highest_level: Level::HIGHEST,
        level: Level::FIRST,
    });
    calls
        .into_iter()
        .chain(replies)
        .chain([hello])
        .map(|frame| frame[HEADER..].into())
        .collect()
}

fn read_backup(file: &[u8]) -> io::Result<Vec<ArchiveEntry>> {
    let mut reader = Reader::new(file)?;
    let mut all = Vec::new();
    while let entries @ [_, ..] = &reader.next_block()?[..] {
        all.extend_from_slice(entries);
    }
    Ok(all)
}

fn write_backup(entries: Vec<ArchiveEntry>) -> io::Result<Vec<u8>> {
    let mut writer = Writer::new(Vec::new())?;
    entries
        .into_iter()
        .try_for_each(|entry| writer.add(entry))?;
    writer.finish()
}

/// The input is tried as a file, as a block, and as what a block decompresses to. What is read must
/// come through writing and reading unchanged, and be refused if it is cut short.
pub fn backup(input: &[u8]) -> bool {
    let file_with = |block: &[u8]| {
        let mut writer = Writer::new(Vec::new())?;
        writer.write_packed(block)?;
        writer.finish()
    };
    let files = [
        Ok(input.into()),
        file_with(input),
        file_with(&lz4_flex::compress_prepend_size(input)),
    ];
    let mut is_accepted = false;
    for file in files.into_iter().flatten() {
        if let Ok(entries) = read_backup(&file) {
            is_accepted = true;
            let once = write_backup(entries).expect("what was read can be written");
            assert_eq!(
                read_backup(&once).and_then(write_backup).ok().as_ref(),
                Some(&once)
            );
            assert!(read_backup(&once[..once.len() - 1]).is_err());
        }
    }
    is_accepted
}

pub fn backups() -> Vec<Vec<u8>> {
    let entries = std::fs::read(BACKUP)
        .and_then(|file| read_backup(&file))
        .expect("the stored backup is sound");
    let blocks = entries
        .iter()
        .map(|entry| rmp_serde::to_vec_named(&[entry]).expect("it was read"));
    blocks
        .chain(write_backup(entries[..2].into()))
        .filter(|sample| sample.len() < 2048)
        .collect()
}
