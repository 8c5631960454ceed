//! Power cuts and full disks under a real node, on each engine. `make chaos` runs these, as root.

mod image;
mod ledger;
mod node;

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use image::Image;
use ledger::{Ledger, MAX_VALUE};
use node::{Node, soon};
use rand::RngExt;
use ringkv::internal::{DataDir, DiskError};

/// Each engine moves a value out of its tree at 16 KiB.
const SMALL: &[usize] = &[0, 1, 200, 200, 4 << 10, 12 << 10, 16_000];
const MEDIUM: &[usize] = &[0, 200, 16_300, 16 << 10, 64 << 10, 200_000];
const LARGE: &[usize] = &[MAX_VALUE, 0, 1 << 20, 200, 5 << 20];

macro_rules! on_each_engine {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            #[ignore = "needs root: run `make chaos`"]
            fn sled() {
                super::$test("sled");
            }

            #[test]
            #[ignore = "needs root: run `make chaos`"]
            fn fjall() {
                super::$test("fjall");
            }
        }
    )*};
}

on_each_engine!(
    power_cuts_lose_nothing,
    a_cut_loses_writes_if_the_log_is_not_synced,
    a_cut_loses_writes_if_the_engine_is_not_synced,
    a_node_stops_short_of_filling_its_disk,
    a_node_outlasts_a_disk_that_another_program_fills,
    deletes_make_room_on_a_full_disk,
    the_logs_grow_into_the_reserve_of_a_full_disk,
);

fn power_cuts_lose_nothing(engine: &str) {
    // fjall holds overwritten values for two compactions, which are some 600 MiB of writes.
    let (image, mut clients) = (Image::new(2048), Clients::new());
    let mut node = Node::start(&image, engine).unwrap();
    for round in 0..12 {
        // Some 12 MiB of small values fill a log. Cuts fall before, in and after checkpoints.
        clients.write_until_killed(&node, [5, 2500, 400, 1500][round % 4], round % 3 == 2);
        if round % 5 == 3 {
            // The page cache outlives this crash. Whatever the node then shows must outlive the cut.
            clients
                .check(&Node::start(&image, engine).unwrap())
                .unwrap();
        }
        image.cut_power();
        node = Node::start(&image, engine).unwrap();
        clients
            .check(&node)
            .unwrap_or_else(|loss| panic!("after cut {round}: {loss}"));
    }
}

fn a_cut_loses_writes_if_the_log_is_not_synced(engine: &str) {
    assert_loss_without_sync(engine, "store/log.", 50, false);
}

fn a_cut_loses_writes_if_the_engine_is_not_synced(engine: &str) {
    assert_loss_without_sync(engine, &format!("store/{engine}"), 1000, true);
}

/// Shows that the test above can fail, and that `kill -9` alone would not make it.
fn assert_loss_without_sync(engine: &str, files: &str, writes: usize, large: bool) {
    let (image, mut clients) = (Image::new(2048), Clients::new());
    drop(Node::start(&image, engine).unwrap());
    let start = || Node::start_without_sync(&image, engine, files).unwrap();
    clients.write_until_killed(&start(), writes, large);
    clients.check(&start()).unwrap();
    // A start makes the filesystem commit its journal, which may take unsynced data along.
    clients.write_until_killed(&start(), writes, large);
    image.cut_power();
    let outcome = Node::start(&image, engine).and_then(|node| clients.check(&node));
    println!("{}", outcome.expect_err("nothing was lost"));
}

fn a_node_stops_short_of_filling_its_disk(engine: &str) {
    let (image, mut ledger) = (Image::new(256), Ledger::new(0));
    image.occupy(64);
    let node = Node::start(&image, engine).unwrap();
    write_until_refused(&node, &mut ledger, 0);
    outlast_full_disk(&image, engine, node, &mut ledger, 0);
}

fn a_node_outlasts_a_disk_that_another_program_fills(engine: &str) {
    let (image, mut ledger) = (Image::new(256), Ledger::new(0));
    let node = Node::start(&image, engine).unwrap();
    for key in 0..500 {
        assert_eq!(
            ledger.write(&node, key, Some(MEDIUM[key % MEDIUM.len()])),
            Some(204)
        );
    }
    image.occupy(256);
    write_until_refused(&node, &mut ledger, 500);
    outlast_full_disk(&image, engine, node, &mut ledger, 256);
}

fn deletes_make_room_on_a_full_disk(engine: &str) {
    let (image, mut ledger) = (Image::new(256), Ledger::new(0));
    let node = Node::start(&image, engine).unwrap();
    let refused = write_until_refused(&node, &mut ledger, 0);
    for key in 0..refused / 2 {
        assert_eq!(ledger.write(&node, key, None), Some(204));
    }
    for key in 0..100 {
        assert!(
            soon(|| ledger.write(&node, key, Some(200_000)) == Some(204)),
            "puts do not resume"
        );
    }
    drop(node);
    image.cut_power();
    ledger.check(&Node::start(&image, engine).unwrap()).unwrap();
}

/// Small logs end a quarter past their limit, and large ones with half of the reserve left for the start.
fn the_logs_grow_into_the_reserve_of_a_full_disk(engine: &str) {
    for (log_limit, mebibytes) in [(4 << 20, 8.5..9.5), (u64::MAX, 12.0..15.0)] {
        let (image, value) = (Image::new(256), bytes::Bytes::from(vec![7; 64 << 10]));
        let open = || {
            DataDir::open_with(
                &image.root().join("data"),
                engine.parse().ok(),
                1 << 20,
                log_limit,
            )
        };
        let (data, key) = (open().unwrap(), |number: u32| number.to_be_bytes().to_vec());
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let mut outcomes = (0..1000).map(|number| {
            image.occupy(256);
            (
                number,
                runtime.block_on(
                    data.disk()
                        .commit([(key(number).into(), Some(value.clone()))].into()),
                ),
            )
        });
        let (taken, outcome) = outcomes.find(|(_, outcome)| outcome.is_err()).unwrap();
        assert_eq!(outcome, Err(DiskError::Full));
        assert!(
            mebibytes.contains(&(f64::from(taken) / 16.0)),
            "{taken} values were taken"
        );

        data.close();
        image.occupy(256);
        image.cut_power();
        let data = open().unwrap();
        (0..taken).for_each(|number| {
            assert_eq!(data.disk().get(&key(number)).unwrap(), Some(value.clone()))
        });
    }
}

/// Returns the key that was refused.
fn write_until_refused(node: &Node, ledger: &mut Ledger, first_key: usize) -> usize {
    let mut answers = (first_key..20_000).map(|key| {
        (
            key,
            ledger.write(node, key, Some(MEDIUM[key % MEDIUM.len()])),
        )
    });
    let (key, status) = answers
        .find(|(_, status)| *status != Some(204))
        .expect("the disk never fills");
    assert_eq!(status, Some(507));
    key
}

/// Reads and deletes go on, also after power cuts, and puts resume by themselves once there is room.
/// Before each cut, the other program takes up to `greed` MiB of whatever has become free.
fn outlast_full_disk(image: &Image, engine: &str, mut node: Node, ledger: &mut Ledger, greed: u64) {
    ledger.check(&node).unwrap();
    assert!(
        soon(|| ledger.write(&node, 1, None) == Some(204)),
        "a delete is refused"
    );
    for key in 2..5 {
        image.occupy(greed);
        drop(node);
        image.cut_power();
        node = Node::start(image, engine).unwrap();
        ledger.check(&node).unwrap();
        assert_eq!(ledger.write(&node, key, None), Some(204));
    }
    write_until_refused(&node, ledger, 10_000);

    image.vacate();
    assert!(
        soon(|| ledger.write(&node, 3, Some(200)) == Some(204)),
        "puts do not resume"
    );
    // Enough for checkpoints, which must work again too.
    for key in 0..40 {
        assert!(
            soon(|| ledger.write(&node, key, Some(200_000)) == Some(204)),
            "puts stop again"
        );
    }
    drop(node);
    image.cut_power();
    ledger.check(&Node::start(image, engine).unwrap()).unwrap();
}

/// Each has its own lengths of value, and a number of keys that it overwrites and deletes.
struct Clients(Vec<(Ledger, &'static [usize], usize)>);

impl Clients {
    fn new() -> Self {
        let kinds = [
            (SMALL, 600),
            (SMALL, 600),
            (SMALL, 600),
            (SMALL, 20),
            (MEDIUM, 200),
            (LARGE, 3),
        ];
        Self(
            (0..)
                .zip(kinds)
                .map(|(name, (lengths, keys))| (Ledger::new(name), lengths, keys))
                .collect(),
        )
    }

    /// Kills the node in mid-write, once it has acknowledged so many writes, and if `large` some of each
    /// large length.
    fn write_until_killed(&mut self, node: &Node, writes: usize, large: bool) {
        let (done, large_done, killed) = (
            &AtomicUsize::new(0),
            &AtomicUsize::new(0),
            &AtomicBool::new(false),
        );
        let is_enough =
            || done.load(SeqCst) >= writes && (!large || large_done.load(SeqCst) >= LARGE.len());
        std::thread::scope(|scope| {
            for (ledger, lengths, keys) in self
                .0
                .iter_mut()
                .filter(|client| large || client.1 != LARGE)
            {
                scope.spawn(move || {
                    let done = if *lengths == LARGE { large_done } else { done };
                    // A `None` among the lengths is a delete.
                    for length in lengths.iter().copied().map(Some).chain([None]).cycle() {
                        let key = ledger.rng.random_range(0..*keys);
                        let status = ledger.write(node, key, length);
                        if status != Some(204) {
                            let was_killed = killed.swap(true, SeqCst);
                            node.kill();
                            return assert!(
                                was_killed && status.is_none(),
                                "a write got {status:?}"
                            );
                        }
                        done.fetch_add(1, SeqCst);
                        if is_enough() {
                            killed.store(true, SeqCst);
                            return node.kill();
                        }
                    }
                });
            }
        });
    }

    fn check(&mut self, node: &Node) -> Result<(), String> {
        self.0
            .iter_mut()
            .try_for_each(|(ledger, ..)| ledger.check(node))
    }
}
