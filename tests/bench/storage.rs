//! One node's storage alone, on Linux: `cargo bench --bench storage -- --engine fjall`.
//!
//! A write does what a replica's does: it reads its key, and then shares a commit with others.

use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use bytesize::ByteSize;
use clap::Parser;
use ringkv::internal::{DataDir, Disk, EngineKind, Write};
use tokio::time::Instant;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t)]
    engine: EngineKind,
    /// Keys to load, in ten steps
    #[arg(long, default_value_t = 3_000_000, value_parser = clap::value_parser!(u64).range(10..))]
    keys: u64,
    /// Writes in one commit
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    batch: u16,
    #[arg(long, default_value = "256MiB")]
    cache_size: ByteSize,
    /// Load keys in rising order, as with a counter or a time, in place of a random one
    #[arg(long)]
    rising: bool,
    /// Where to make the temporary data directory
    #[arg(long, default_value = "target")]
    dir: PathBuf,
    /// Cargo passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let args = Args::parse();
    let home = tempfile::tempdir_in(&args.dir)?;
    let open = || DataDir::open(&home, Some(args.engine), args.cache_size.as_u64());
    let (dir, step) = (open()?, args.keys / 10);
    let sample =
        |seed| (0..step).map(move |n| xxh3_64_with_seed(&n.to_le_bytes(), seed) % (10 * step));

    println!(
        "{:<18}{:>10}{:>10}{:>14}{:>14}",
        "", "per s", "CPU µs", "slowest ms", "peak RSS MiB"
    );
    for first in (0..10).map(|n| n * step) {
        let name = format!("load to {}", first + step);
        measure(&name, step, args.write(&*dir.disk(), first..first + step)).await?;
    }
    measure("overwrite", step, args.write(&*dir.disk(), sample(1))).await?;
    measure("read", step, args.read(&*dir.disk(), sample(2))).await?;
    dir.close();

    let (start, cpu) = (Instant::now(), cpu_time()?);
    let dir = open()?;
    args.read(&*dir.disk(), sample(3).take(100)).await?;
    println!(
        "open and read: {:.1?}, {:.1?} of CPU",
        start.elapsed(),
        cpu_time()? - cpu
    );
    dir.close();
    println!("on disk: {}", ByteSize(size(home.path())?));
    Ok(())
}

impl Args {
    /// Laid out as a record's key is, over 1,024 partitions.
    fn key(&self, n: u64) -> Bytes {
        let hash = xxh3_64(&n.to_le_bytes());
        let name = format!("k{}", if self.rising { n } else { hash });
        [
            b"d\0\0\0\0\0\0",
            &(hash as u16 % 1024).to_be_bytes()[..],
            name.as_bytes(),
        ]
        .concat()
        .into()
    }

    /// Returns the time of the slowest commit.
    async fn write(&self, disk: &dyn Disk, keys: impl Iterator<Item = u64>) -> Result<Duration> {
        let (mut keys, mut slowest) = (keys.peekable(), Duration::ZERO);
        while keys.peek().is_some() {
            let write = |n| {
                disk.get(&self.key(n))
                    .map(|_| (self.key(n), Some(value(n))))
            };
            let batch = keys.by_ref().take(self.batch.into()).map(write);
            let batch = batch.collect::<std::result::Result<Vec<Write>, _>>()?;
            let start = Instant::now();
            disk.commit(batch.into()).await?;
            slowest = slowest.max(start.elapsed());
        }
        Ok(slowest)
    }

    /// Returns the time of the slowest read.
    async fn read(&self, disk: &dyn Disk, keys: impl Iterator<Item = u64>) -> Result<Duration> {
        let mut slowest = Duration::ZERO;
        for n in keys {
            let (key, start) = (self.key(n), Instant::now());
            let found = disk.get(&key)?;
            slowest = slowest.max(start.elapsed());
            if found != Some(value(n)) {
                return Err(format!("key {n} has the wrong value").into());
            }
        }
        Ok(slowest)
    }
}

/// 200 bytes that do not compress, and 56 for a record's clock and checksum.
fn value(n: u64) -> Bytes {
    let words: [_; 32] =
        std::array::from_fn(|i| xxh3_64_with_seed(&n.to_le_bytes(), i as u64).to_le_bytes());
    Bytes::copy_from_slice(words.as_flattened())
}

async fn measure(
    name: &str,
    count: u64,
    work: impl Future<Output = Result<Duration>>,
) -> Result<()> {
    let (start, cpu) = (Instant::now(), cpu_time()?);
    let slowest = work.await?.as_millis();
    let rate = count as f64 / start.elapsed().as_secs_f64();
    let cpu = (cpu_time()? - cpu).as_secs_f64() * 1e6 / count as f64;
    println!(
        "{name:<18}{rate:>10.0}{cpu:>10.1}{slowest:>14}{:>14}",
        peak_memory_kib()? >> 10
    );
    Ok(())
}

/// Of all threads, in the process and in the kernel.
fn cpu_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let ticks = stat
        .rsplit(')')
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .skip(11)
        .take(2);
    Ok(Duration::from_millis(
        10 * ticks
            .map(str::parse::<u64>)
            .sum::<std::result::Result<u64, _>>()?,
    ))
}

fn peak_memory_kib() -> Result<u64> {
    let status = fs::read_to_string("/proc/self/status")?;
    Ok(status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:")
        .nth(1)
        .ok_or("no VmHWM")?
        .parse()?)
}

fn size(path: &Path) -> Result<u64> {
    if path.is_dir() {
        fs::read_dir(path)?.map(|entry| size(&entry?.path())).sum()
    } else {
        Ok(path.metadata()?.len())
    }
}
