//! Runs every target on seeded mutations of its samples.

use std::panic::catch_unwind;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::TARGETS;

/// Extreme numbers, as text and as MessagePack, and the headers of a huge array, map or string.
const EDGE_CASES: [&[u8]; 11] = [
    b"0",
    b"-1",
    b"9223372036854775807",
    b"-9223372036854775808",
    b"\r\n",
    b"\xcf\xff\xff\xff\xff\xff\xff\xff\xff",
    b"\xd3\x80\0\0\0\0\0\0\0",
    b"\xdd\xff\xff\xff\xff",
    b"\xdf\xff\xff\xff\xff",
    b"\xc6\xff\xff\xff\xff",
    b"\xc0",
];

/// A sample in which up to three ranges are deleted or replaced.
fn mutation(samples: &[Vec<u8>], rng: &mut Xoshiro256PlusPlus) -> Vec<u8> {
    let mut input = samples.choose(rng).unwrap().clone();
    for _ in 0..rng.random_range(1..=3) {
        let start = rng.random_range(0..=input.len());
        let length = *[0, 1, 1, 1, 4, 4096].choose(rng).unwrap();
        let end = input.len().min(start + length);
        let other = samples.choose(rng).unwrap();
        let replacement = match rng.random_range(0..5) {
            0 => Vec::new(),
            1 => other[rng.random_range(0..=other.len())..].to_vec(),
            2 => vec![rng.random()],
            _ => EDGE_CASES.choose(rng).unwrap().to_vec(),
        };
        input.splice(start..end, replacement);
    }
    input
}

fn withstands_mutations(name: &str, seeds: u64) {
    let target = TARGETS.iter().find(|target| target.name == name).unwrap();
    let samples = (target.samples)();
    for sample in &samples {
        assert!(
            (target.check)(sample),
            "a sample is refused: {}",
            sample.escape_ascii()
        );
    }
    let accepted = (0..seeds).filter(|&seed| {
        let input = mutation(&samples, &mut Xoshiro256PlusPlus::seed_from_u64(seed));
        catch_unwind(|| (target.check)(&input))
            .unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii()))
    });
    assert!(
        accepted.count() as u64 > seeds / 100,
        "too few mutations get past the parser to test it"
    );
}

#[test]
fn contexts() {
    withstands_mutations("context", 20_000);
}

#[test]
fn cursors() {
    withstands_mutations("cursor", 20_000);
}

#[test]
fn peer_frames() {
    withstands_mutations("peer", 20_000);
}

#[test]
fn backup_files() {
    withstands_mutations("backup", 10_000);
}

#[test]
fn native_requests() {
    withstands_mutations("native", 1000);
}

#[test]
fn redis_commands() {
    withstands_mutations("resp", 1000);
}

#[test]
fn memcached_commands() {
    withstands_mutations("memcached", 500);
}

#[test]
fn lua_libraries() {
    withstands_mutations("script", 60);
}
