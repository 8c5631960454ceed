//! The parsers that need no node. Where a checksum would stop nearly all input, it is also forged.

use std::io;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::cli::transfer::archive::{Chapter, Reader, Writer};
use crate::config::Shard;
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

const BINDING: u64 = 7;
const BACKUP: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/all.backup");

fn sealed(body: &[u8]) -> String {
    BASE64_URL_SAFE_NO_PAD.encode([body, &xxh3_64_with_seed(body, BINDING).to_le_bytes()].concat())
}

fn put(causal_context: CausalContext) -> Edit {
    Edit::new(
        Address::head(b"k"),
        causal_context,
        Action::Put(Payload::default(), Expiry::default()),
    )
}

/// Tells whether the write shows.
fn write(record: &mut Record, causal_context: CausalContext, actor: u64) -> bool {
    let mint = |highest| Dot {
        counter: highest + 1,
        actor: Actor(actor),
    };
    let dot = put(causal_context).apply(record, GcEpoch(1), WallTime(1), mint);
    record
        .versions()
        .iter()
        .any(|version| dot == Ok(Some(version.dot)))
}

fn siblings() -> Record {
    let mut record = Record::default();
    assert!([10, 11, 10, 10].into_iter().all(|actor| write(
        &mut record,
        CausalContext::default(),
        actor
    )));
    record
}

/// Whatever a context claims, the write that carries it shows.
pub fn context(input: &[u8]) -> bool {
    CausalContext::decode(&String::from_utf8_lossy(input), BINDING);
    let Some(causal_context) = CausalContext::decode(&sealed(input), BINDING) else {
        return false;
    };
    assert_eq!(
        CausalContext::decode(&causal_context.encode(BINDING), BINDING).as_ref(),
        Some(&causal_context)
    );
    assert_eq!(CausalContext::decode(&sealed(input), BINDING + 1), None);
    assert!(write(&mut siblings(), causal_context, 10));
    true
}

pub fn contexts() -> Vec<Vec<u8>> {
    let record = siblings();
    let all = [
        CausalContext::default(),
        CausalContext::all_of(&record),
        CausalContext::of_chosen_and_dead(&record, |version| version.dot.counter != 3),
    ];
    let unsealed = |causal_context: CausalContext| {
        BASE64_URL_SAFE_NO_PAD
            .decode(causal_context.encode(BINDING))
            .expect("it is base64")
    };
    all.map(unsealed)
        .map(|bytes| bytes[..bytes.len() - 8].to_vec())
        .into()
}

/// A cursor has one spelling, and fits one listing.
pub fn cursor(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    if let Some(name) = cursor::decode(&text, BINDING) {
        assert_eq!(cursor::encode(&name, BINDING), text);
    }
    let Some(name) = cursor::decode(&sealed(input), BINDING) else {
        return false;
    };
    assert_eq!(
        (&name[..], cursor::decode(&sealed(input), BINDING + 1)),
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

/// What was read can be sent on, and then reads the same.
fn survives<T: Serialize + DeserializeOwned>(body: &[u8]) -> bool {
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
    survives::<Call>(input) | survives::<Reply>(input) | survives::<Hello>(input)
}

pub fn peer_frames() -> Vec<Vec<u8>> {
    let (shard, address) = (
        Shard {
            namespace: NamespaceId(0),
            partition: Partition(1),
        },
        Address::head(b"k"),
    );
    let (records, range) = (
        vec![(address.clone(), siblings())],
        AddressRange::with_prefix(&address, 9).into(),
    );
    let write = Write {
        shard,
        edits: vec![put(CausalContext::all_of(&siblings()))],
        sync: true,
        not_after: None,
    };
    let asks = [
        PeerRequest::Write {
            write: write.into(),
            consistency: Consistency {
                quorum: Quorum::All,
                sloppy: true,
            },
            wait: Default::default(),
        },
        PeerRequest::Replica(ReplicaRequest::Store {
            shard,
            records: records.clone(),
            sync: true,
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
    let calls = asks.map(|request| {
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
    });
    calls
        .into_iter()
        .chain(replies)
        .chain([hello])
        .map(|frame| frame[HEADER..].into())
        .collect()
}

fn read(file: &[u8]) -> io::Result<Vec<Chapter>> {
    let (mut reader, mut all) = (Reader::new(file)?, Vec::new());
    while let chapters @ [_, ..] = &reader.next_block()?[..] {
        all.extend_from_slice(chapters);
    }
    Ok(all)
}

fn written(chapters: Vec<Chapter>) -> io::Result<Vec<u8>> {
    let mut writer = Writer::new(Vec::new())?;
    chapters
        .into_iter()
        .try_for_each(|chapter| writer.add(chapter))?;
    writer.finish()
}

/// The input is tried as a file, as a block, and as what a block unpacks to.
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
    let taken = files
        .into_iter()
        .flatten()
        .filter_map(|file| read(&file).ok())
        .map(|chapters| {
            let once = written(chapters).expect("what was read can be written");
            assert_eq!(read(&once).and_then(written).ok().as_ref(), Some(&once));
            assert!(read(&once[..once.len() - 1]).is_err());
        });
    taken.count() > 0
}

pub fn backups() -> Vec<Vec<u8>> {
    let chapters = std::fs::read(BACKUP)
        .and_then(|file| read(&file))
        .expect("the stored backup is sound");
    let blocks = chapters
        .iter()
        .map(|chapter| rmp_serde::to_vec_named(&[chapter]).expect("it was read"));
    blocks
        .chain(written(chapters[..2].into()))
        .filter(|sample| sample.len() < 2048)
        .collect()
}
