//! Draws the operations of a workload.

use bytes::Bytes;
use rand::RngExt;
use rand::distr::Alphanumeric;
use rand::rngs::SmallRng;

/// The skew of YCSB's Zipfian workloads.
pub(super) const SKEW: f64 = 0.99;
/// Each value is a slice of one random text, which starts at one of this many offsets.
const OFFSETS: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Mix {
    /// Half reads and half writes, like YCSB's A
    A,
    /// 95% reads, like YCSB's B
    B,
    /// Reads alone, like YCSB's C
    C,
    /// Writes alone
    Write,
    /// Write every key once, in order
    Load,
    /// Conditional puts of new keys
    Create,
    /// Conditional adds of 1. Give them a --prefix of their own
    Add,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Distribution {
    /// Every key is as likely
    Uniform,
    /// A few keys get most of the requests
    Zipfian,
}

/// A read of a numbered key, or with a value a write.
pub(super) struct Operation {
    pub key: u64,
    pub value: Option<Bytes>,
}

pub(super) struct Workload {
    mix: Mix,
    distribution: Distribution,
    keys: u64,
    value_size: usize,
    text: Bytes,
    pub writes_documents: bool,
}

#[derive(Clone, Copy)]
pub(super) enum OperationKind {
    Read,
    Write,
}

impl Operation {
    pub fn kind(&self) -> OperationKind {
        match self.value {
            Some(_) => OperationKind::Write,
            None => OperationKind::Read,
        }
    }
}

impl Mix {
    pub fn has_reads(self) -> bool {
        self.reads() > 0.0
    }

    fn reads(self) -> f64 {
        match self {
            Self::A => 0.5,
            Self::B => 0.95,
            Self::C => 1.0,
            Self::Write | Self::Load | Self::Create | Self::Add => 0.0,
        }
    }
}

impl Workload {
    pub fn new(mix: Mix, distribution: Distribution, keys: u64, value_size: usize) -> Self {
        let letters = rand::make_rng::<SmallRng>().sample_iter(Alphanumeric);
        Self {
            mix,
            distribution,
            keys,
            value_size,
            text: letters.take(value_size + OFFSETS).collect(),
            writes_documents: false,
        }
    }

    pub fn operation(&self, number: u64, rng: &mut SmallRng) -> Operation {
        let key = match (self.mix, self.distribution) {
            (Mix::Load, _) => number,
            (Mix::Create, _) => rng.random(),
            (_, Distribution::Uniform) => rng.random_range(0..self.keys),
            (_, Distribution::Zipfian) => zipfian_rank(self.keys, rng) - 1,
        };
        let value = (!rng.random_bool(self.mix.reads())).then(|| {
            let offset = rng.random_range(0..OFFSETS);
            let text = self.text.slice(offset..offset + self.value_size);
            if self.writes_documents {
                document(&text, rng)
            } else {
                text
            }
        });
        Operation { key, value }
    }
}

/// A product, whose notes pad it to the length of `text`.
fn document(text: &[u8], rng: &mut SmallRng) -> Bytes {
    let [kind, euros, cents, stock, a, b, c] =
        [20, 1000, 100, 10_000, 1000, 1000, 1000].map(|it| rng.random_range(0..it));
    let start = format!(
        r#"{{"kind":"kind{kind}","price":{euros}.{cents:02},"stock":{stock},"title":"word{a} word{b} word{c}","notes":""#
    );
    let end = br#""}"#;
    let notes = &text[..text.len().saturating_sub(start.len() + end.len())];
    [start.as_bytes(), notes, end].concat().into()
}

/// Draws rank k of 1 to `ranks` in proportion to k^-SKEW, by rejection-inversion: pick a point of
/// the area under that curve, and keep it if it lies in the last k^-SKEW of the strip around k.
fn zipfian_rank(ranks: u64, rng: &mut SmallRng) -> u64 {
    let power = 1.0 - SKEW;
    let area_up_to = |x: f64| x.powf(power) / power;
    let areas = area_up_to(1.5) - 1.0..area_up_to(ranks as f64 + 0.5);
    loop {
        let area = rng.random_range(areas.clone());
        let rank = (area * power)
            .powf(power.recip())
            .round()
            .clamp(1.0, ranks as f64);
        if area >= area_up_to(rank + 0.5) - rank.powf(-SKEW) {
            return rank as u64;
        }
    }
}
