//! Reads the parts of a line that name no node, and so depend on no earlier line.

use std::str::FromStr;
use std::time::Duration;

use ringkv::NamespaceSettings;
use ringkv::internal::{
    Chunking, DEFAULT_REGION, Level, Permission, QuorumSetting, RegionCounts, Release, Token,
    Tuning,
};

use super::Replicas;
use super::step::{ExpectedOutcome, Step};
use super::words::{Parsed, Words, number, percent, text, time};
use crate::features::Feature;
use crate::settings::Settings;
use crate::typed::Invocation;
use crate::workload::Workload;
use crate::world::ClusterShape;

/// The calls between nodes, by the names that `Call::name` gives them. `document` fetches the
/// cluster config, `browse` is a range read, and `step` forwards a conditional write.
const CALLS: &str = "ping probe join document prepare accept write report read store offer commit bundle census occupied browse scan memory step promise vote held farewell groups roots leaves fetch lacks reclaim transaction lineages alarm wake publish log relay";

/// Release 1 is played by today's code, held to what that release can read and say.
pub const RELEASE_1: Release = Release {
    highest_level: Level::FIRST,
    holds_upgrade: false,
};

/// A value of a few dozen bytes has several chunks, and a run sees them collected.
const TINY_CHUNKS: Chunking = Chunking {
    chunk_size: 16,
    idle_timeout: Duration::from_secs(3),
    grace: Duration::from_millis(300),
};

/// Reads the `cluster` line.
pub fn shape(mut words: Words) -> Parsed<ClusterShape> {
    if words.optional() != Some("cluster") {
        return Err("a scenario begins with a line such as `cluster nodes=3`".into());
    }
    let default = Tuning::default();
    let shape = ClusterShape {
        nodes: words.setting("nodes", number(1..=200))?.unwrap_or(3),
        replicas: words.setting("n", number(1..=7))?.unwrap_or(3),
        partitions: words.setting("partitions", number(8..=4096))?.unwrap_or(16),
        zones: words.setting("zones", number(0..=200))?.unwrap_or(0),
        regions: words
            .setting("regions", |list| list.split(',').map(text).collect())?
            .unwrap_or_else(|| vec![DEFAULT_REGION.into()]),
        far: words.setting("far", time)?.unwrap_or_default(),
        bootstrap: words.flag("bootstrap"),
        tuning: Tuning {
            max_hints: words
                .setting("hints", number(0..=1_000_000))?
                .unwrap_or(default.max_hints),
            chunk_records: words
                .setting("chunk", number(1..=10_000))?
                .unwrap_or(default.chunk_records),
            large_collection: words
                .setting("large", number(1..=10_000))?
                .unwrap_or(default.large_collection),
            forwards_cas: !words.flag("rivals"),
            busy_at: words
                .setting("busy", number(0..=10_000))?
                .unwrap_or(default.busy_at),
            paced_from: words
                .setting("paced", number(0..=10_000))?
                .unwrap_or(default.paced_from),
            transfer_rate: words
                .setting("rate", number(100..=1 << 40))?
                .unwrap_or(default.transfer_rate),
            chunking: TINY_CHUNKS,
        },
        cold: words.setting("cold", percent)?.unwrap_or(0),
        distance: words.setting("distance", time)?.unwrap_or_default(),
        sync: words.setting("sync", time)?.unwrap_or_default(),
        release: match words.setting("release", number(1..=2))? {
            Some(1) => RELEASE_1,
            _ => Release::default(),
        },
        is_limited: words.flag("limited"),
        seed: words.setting("seed", number(0..=u64::MAX))?.unwrap_or(0),
    };
    if shape.bootstrap && shape.regions.len() > 1 {
        return Err(
            "with `bootstrap`, nobody could tell which of the regions is the home region".into(),
        );
    }
    words.finish().map(|()| shape)
}

/// Reads `5` or `eu=3,us=3`.
pub fn replicas(word: &str) -> Parsed<Replicas> {
    if !word.contains('=') {
        return number(1..=7)(word).map(Replicas::AtHome);
    }
    let counts = RegionCounts::from_str(word).map_err(|error| error.detail)?;
    Ok(Replicas::InRegions(counts.0))
}

/// Reads the options of a request.
pub fn settings(words: &mut Words) -> Parsed<Settings> {
    let default = Settings::default();
    let quorum = |word: &str| QuorumSetting::from_str(word).map_err(|error| error.detail);
    let (r, regional_r) = QuorumSetting::split(words.setting("r", quorum)?);
    let (w, regional_w) = QuorumSetting::split(words.setting("w", quorum)?);
    Ok(Settings {
        r: r.unwrap_or(default.r),
        w: w.unwrap_or(default.w),
        regional_r,
        regional_w,
        timeout: words.setting("timeout", time)?.unwrap_or(default.timeout),
        size: words
            .setting("size", number(0..=32 << 20))?
            .unwrap_or(default.size),
        ttl: words.setting("ttl", time)?.map(Into::into),
        ..default
    })
}

/// Reads a request on a type other than a plain value.
pub fn invocation(verb: &str, words: &mut Words) -> Parsed<Invocation> {
    let mut amount = || {
        words
            .next("the number")
            .and_then(number(-1 << 50..=1 << 50))
    };
    Ok(match verb {
        "insert" => Invocation::Insert(amount()?),
        "discard" => Invocation::Discard(amount()?),
        "increment" => Invocation::Increment(amount()?),
        "create" => Invocation::Create(amount()?),
        "push" => Invocation::Push(amount()?, false),
        "lease" => Invocation::Lease(time(words.next("the time")?)?),
        "renew" => Invocation::Renew(time(words.next("the time")?)?),
        "members" => Invocation::Members,
        "count" => Invocation::Count,
        "revoke" => Invocation::Revoke,
        "look" => Invocation::Look,
        "erase" => Invocation::Erase,
        "read" => Invocation::Read,
        "pop" => Invocation::Pop(true),
        _ => Invocation::Items,
    })
}

/// Reads `&` or `-> OUTCOME or OUTCOME`. With neither, the step must succeed.
pub fn expected_outcome(words: &mut Words) -> Parsed<ExpectedOutcome> {
    if words.flag("&") {
        return Ok(ExpectedOutcome::Background);
    }
    let outcomes = words
        .split_at("->")
        .map_or(vec!["ok"], |mut outcomes| outcomes.rest());
    let choices = outcomes.split(|&word| word == "or").map(|choice| {
        let mut values = choice.to_vec();
        values.sort_unstable();
        text(&values.join(" ")).map_err(|_| "an outcome is missing after `->`".to_owned())
    });
    choices.collect::<Parsed<_>>().map(ExpectedOutcome::OneOf)
}

pub fn call(word: &str) -> Parsed<String> {
    if CALLS.split(' ').any(|call| call == word) {
        text(word)
    } else {
        Err(format!("`{word}` is not one of the calls: {CALLS}"))
    }
}

/// Reads `flood RATE for TIME`.
pub fn flood(words: &mut Words) -> Parsed<Step> {
    let length = time(words.after("for")?.ok_or("write `flood RATE for TIME`")?)?;
    let settings = settings(words)?;
    let rate: u32 = number(1..=100_000)(words.next("the rate")?)?;
    let count = length.as_millis() * u128::from(rate) / 1000;
    if !(1..=100_000).contains(&count) {
        return Err("a flood has 1 to 100,000 requests".into());
    }
    Ok(Step::Flood {
        rate,
        count: count as u32,
        settings,
    })
}

pub fn workload(word: &str) -> Parsed<Workload> {
    let found = Workload::ALL
        .into_iter()
        .find(|workload| workload.to_string() == word);
    found.ok_or_else(|| {
        let names = Workload::ALL.map(|workload| workload.to_string());
        format!("`{word}` is not one of {}", names.join(", "))
    })
}

pub fn feature(word: &str) -> Parsed<Feature> {
    Feature::from_name(word).ok_or_else(|| {
        let names = Feature::ALL.map(|feature| feature.to_string());
        format!("`{word}` is not one of {}", names.join(", "))
    })
}

/// Reads a token's limits and access, and then the one namespace to which it is limited, if there is one.
pub fn token(name: &str, words: &mut Words) -> Parsed<Token> {
    let prefix = words.setting("prefix", text)?;
    let families = Vec::from_iter(words.setting("family", text)?);
    let access = match words.next("the access")? {
        "read" => Permission::Read,
        "write" => Permission::Write,
        "admin" => Permission::Admin,
        other => return Err(format!("a token can read, write or admin, not `{other}`")),
    };
    let namespaces = Vec::from_iter(words.optional().map(String::from));
    Ok(Token {
        prefix,
        families,
        ..Token::new(name.to_owned(), access, namespaces)
    })
}

/// Reads a namespace's settings, by their names in the HTTP API. A bare name means `name=true`.
pub fn namespace(words: &mut Words) -> Parsed<NamespaceSettings> {
    let mut object = serde_json::Map::new();
    for word in words.rest() {
        let (name, value) = word.split_once('=').unwrap_or((word, "true"));
        // What is not valid JSON is taken as a string.
        let value = value.parse().unwrap_or_else(|_| value.into());
        object.insert(name.to_owned(), value);
    }
    serde_json::from_value(object.into()).map_err(|error| error.to_string())
}
