//! `PFADD`, `PFCOUNT` and `PFMERGE`. A HyperLogLog is a string in Redis's own format, so that one can be moved in or
//! out, and both count alike.
//!
//! It has 16,384 registers. An element's hash picks one, and raises it to the length of a run of zero bits.
//! After a header of 16 bytes, the *dense* form has six bits for each, and the *sparse* one their runs.

use bytes::Bytes;

use super::slot::Slot;
use super::slot_requests;
use crate::api::resp::session::Session;
use crate::api::resp::wire::{Args, Fault, OK, Outcome};

const INDEX_BITS: u32 = 14;
const REGISTERS: usize = 1 << INDEX_BITS;
/// The bits of a hash in which the run is counted.
const RUN_BITS: usize = 64 - INDEX_BITS as usize;
const REDIS_SEED: u64 = 0xadc8_3b19;
const MAGIC: &[u8] = b"HYLL";
const HEADER_BYTES: usize = 16;
const DENSE_BYTES: usize = REGISTERS * 6 / 8;
const MAX_SPARSE_BYTES: usize = 3000;
const MAX_SPARSE_VALUE: u8 = 32;

struct Sketch(Vec<u8>);

pub fn add(mut args: Args, slot: &mut Slot) -> Outcome {
    let mut sketch = Sketch::of(slot)?;
    let mut has_changed = slot.value.is_none();
    for element in args.rest() {
        has_changed |= sketch.add(&element);
    }
    if has_changed {
        slot.write(sketch.encode());
    }
    Ok(has_changed.into())
}

pub async fn count(session: &Session, mut args: Args) -> Outcome {
    Ok(union_of(session, &args.rest()).await?.estimate().into())
}

pub async fn merge(session: &Session, mut args: Args) -> Outcome {
    let keys = args.rest();
    let sources = union_of(session, &keys).await?;
    let merge = |slot: &mut Slot| {
        let mut sketch = Sketch::of(slot)?;
        sketch.merge(&sources);
        slot.write(sketch.encode());
        Ok(OK)
    };
    slot_requests::update(session, &keys[0], None, merge).await
}

async fn union_of(session: &Session, keys: &[Bytes]) -> Outcome<Sketch> {
    let mut union = Sketch::empty();
    for key in keys {
        union.merge(&Sketch::of(
            &slot_requests::read(session, key, None).await?,
        )?);
    }
    Ok(union)
}

impl Sketch {
    fn empty() -> Self {
        Self(vec![0; REGISTERS])
    }

    fn of(slot: &Slot) -> Outcome<Self> {
        let Some(bytes) = &slot.value else {
            return Ok(Self::empty());
        };
        let parts = bytes.split_at_checked(HEADER_BYTES);
        match parts.and_then(|(header, body)| Some((header.strip_prefix(MAGIC)?[0], body))) {
            Some((0, body)) if body.len() == DENSE_BYTES => Ok(Self::from_dense(body)),
            Some((1, body)) => Self::from_sparse(body)
                .ok_or(Fault("INVALIDOBJ Corrupted HLL object detected".into())),
            _ => Err(Fault(
                "WRONGTYPE Key is not a valid HyperLogLog string value.".into(),
            )),
        }
    }

    /// Three bytes hold four registers, from the lowest bits up.
    fn from_dense(body: &[u8]) -> Self {
        let unpack = |&[a, b, c]: &[u8; 3]| {
            let bits = u32::from_le_bytes([a, b, c, 0]);
            [0, 6, 12, 18].map(|shift| (bits >> shift & 63) as u8)
        };
        Self(body.as_chunks().0.iter().flat_map(unpack).collect())
    }

    /// `00nnnnnn` and `01nnnnnn nnnnnnnn` are runs of zeros, and `1vvvvvnn` is one of a value. Each number is one short.
    fn from_sparse(body: &[u8]) -> Option<Self> {
        let mut registers = Vec::with_capacity(REGISTERS);
        let mut bytes = body.iter().map(|&byte| usize::from(byte));
        while let Some(byte) = bytes.next() {
            let (value, run) = match byte >> 6 {
                0 => (0, byte),
                1 => (0, (byte & 63) << 8 | bytes.next()?),
                _ => ((byte >> 2 & 31) + 1, byte & 3),
            };
            let end = Some(registers.len() + run + 1).filter(|&end| end <= REGISTERS)?;
            registers.resize(end, value as u8);
        }
        (registers.len() == REGISTERS).then_some(Self(registers))
    }

    fn encode(&self) -> Bytes {
        let sparse = self.to_sparse();
        let mut bytes = MAGIC.to_vec();
        bytes.push(sparse.is_some().into());
        bytes.resize(HEADER_BYTES, 0);
        // This bit says that the header has no cached count.
        bytes[HEADER_BYTES - 1] = 1 << 7;
        bytes.extend(sparse.unwrap_or_else(|| self.to_dense()));
        bytes.into()
    }

    fn to_dense(&self) -> Vec<u8> {
        let pack = |four: &[u8; 4]| {
            let bits = four.iter().rfold(0, |bits, &it| bits << 6 | u32::from(it));
            let [a, b, c, _] = bits.to_le_bytes();
            [a, b, c]
        };
        self.0.as_chunks().0.iter().flat_map(pack).collect()
    }

    /// `None` if it would be too long, or a register too high.
    fn to_sparse(&self) -> Option<Vec<u8>> {
        let mut body = Vec::new();
        for run in self.0.chunk_by(|a, b| a == b) {
            let short = run.len() - 1;
            match run[0] {
                0 if short < 64 => body.push(short as u8),
                0 => body.extend((1 << 14 | short as u16).to_be_bytes()),
                value @ ..=MAX_SPARSE_VALUE => {
                    let code = |part: &[u8]| 1 << 7 | (value - 1) << 2 | (part.len() as u8 - 1);
                    body.extend(run.chunks(4).map(code));
                }
                _ => return None,
            }
        }
        (HEADER_BYTES + body.len() <= MAX_SPARSE_BYTES).then_some(body)
    }

    /// Returns whether a register has risen.
    fn add(&mut self, element: &[u8]) -> bool {
        let hash = murmur2::murmur64a(element, REDIS_SEED);
        let run = (hash >> INDEX_BITS | 1 << RUN_BITS).trailing_zeros() as u8 + 1;
        let register = &mut self.0[hash as usize % REGISTERS];
        let has_risen = run > *register;
        *register = run.max(*register);
        has_risen
    }

    fn merge(&mut self, other: &Self) {
        for (ours, &theirs) in std::iter::zip(&mut self.0, &other.0) {
            *ours = theirs.max(*ours);
        }
    }

    /// Otmar Ertl's improved estimator, from "New cardinality estimation algorithms for HyperLogLog sketches".
    fn estimate(&self) -> i64 {
        let mut histogram = [0.0; 64];
        for &register in &self.0 {
            histogram[usize::from(register)] += 1.0;
        }
        let m = REGISTERS as f64;
        let highest = m * tau((m - histogram[RUN_BITS + 1]) / m);
        let between = histogram[1..=RUN_BITS].iter();
        let sum = between.rfold(highest, |sum, count| (sum + count) * 0.5);
        let alpha = 0.5 / std::f64::consts::LN_2;
        (alpha * m * m / (sum + m * sigma(histogram[0] / m))).round() as i64
    }
}

fn sigma(mut x: f64) -> f64 {
    if x == 1.0 {
        return f64::INFINITY;
    }
    let (mut weight, mut sum) = (1.0, x);
    loop {
        x *= x;
        let next = sum + x * weight;
        if next == sum {
            return sum;
        }
        (weight, sum) = (2.0 * weight, next);
    }
}

fn tau(mut x: f64) -> f64 {
    if x == 0.0 || x == 1.0 {
        return 0.0;
    }
    let (mut weight, mut sum) = (1.0, 1.0 - x);
    loop {
        x = x.sqrt();
        weight *= 0.5;
        let next = sum - (1.0 - x).powi(2) * weight;
        if next == sum {
            return sum / 3.0;
        }
        sum = next;
    }
}
