//! Power cuts and full disks under a real node, on each engine. `make chaos` runs these, as root.
//!
//! The `node` keeps its data on a disk `image` that can lose whatever was not synced. Each `client`
//! knows what the node has acknowledged, and checks after every cut that it is still there.

mod client;
mod image;
mod node;
mod writers;

use client::Client;
use image::Image;
use node::{Node, soon};
use ringkv::internal::{DataDir, DiskError};
use writers::{LargeValues, MEDIUM, Writers};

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
    let image = Image::new(2048);
    let mut writers = Writers::new();
    let mut node = Node::start(&image, engine).unwrap();
    for cut in 0..12 {
        // Some 12 MiB of small values fill a log. Cuts fall before, in and after checkpoints.
        let writes = [5, 2500, 400, 1500][cut % 4];
        let large = if cut % 3 == 2 {
            LargeValues::With
        } else {
            LargeValues::Without
        };
        writers.write_until_killed(&node, writes, large);
        if cut % 5 == 3 {
            // The page cache outlives this crash. Whatever the node then shows must outlive the cut.
            writers
                .check(&Node::start(&image, engine).unwrap())
                .unwrap();
        }
        image.cut_power();
        node = Node::start(&image, engine).unwrap();
        writers
            .check(&node)
            .unwrap_or_else(|loss| panic!("after cut {cut}: {loss}"));
    }
}

fn a_cut_loses_writes_if_the_log_is_not_synced(engine: &str) {
    assert_loss_without_sync(engine, "store/log.", 50, LargeValues::Without);
}

fn a_cut_loses_writes_if_the_engine_is_not_synced(engine: &str) {
    assert_loss_without_sync(engine, &format!("store/{engine}"), 1000, LargeValues::With);
}

/// Shows that `power_cuts_lose_nothing` can fail, and that `kill -9` alone would not make it.
fn assert_loss_without_sync(engine: &str, files: &str, writes: usize, large: LargeValues) {
    let image = Image::new(2048);
    let mut writers = Writers::new();
    drop(Node::start(&image, engine).unwrap());
    let start = || Node::start_without_sync(&image, engine, files).unwrap();
    writers.write_until_killed(&start(), writes, large);
    writers.check(&start()).unwrap();
    // A start makes the filesystem commit its journal, which may take unsynced data along.
    writers.write_until_killed(&start(), writes, large);
    image.cut_power();
    let outcome = Node::start(&image, engine).and_then(|node| writers.check(&node));
    println!("{}", outcome.expect_err("nothing was lost"));
}

fn a_node_stops_short_of_filling_its_disk(engine: &str) {
    let image = Image::new(256);
    let mut client = Client::new(0);
    image.occupy(64);
    let node = Node::start(&image, engine).unwrap();
    write_until_refused(&node, &mut client, 0);
    outlast_full_disk(&image, engine, node, &mut client, 0);
}

fn a_node_outlasts_a_disk_that_another_program_fills(engine: &str) {
    let image = Image::new(256);
    let mut client = Client::new(0);
    let node = Node::start(&image, engine).unwrap();
    for key in 0..500 {
        assert_eq!(
            client.write(&node, key, Some(MEDIUM[key % MEDIUM.len()])),
            Some(204)
        );
    }
    image.occupy(256);
    write_until_refused(&node, &mut client, 500);
    outlast_full_disk(&image, engine, node, &mut client, 256);
}

fn deletes_make_room_on_a_full_disk(engine: &str) {
    let image = Image::new(256);
    let mut client = Client::new(0);
    let node = Node::start(&image, engine).unwrap();
    let refused = write_until_refused(&node, &mut client, 0);
    for key in 0..refused / 2 {
        assert_eq!(client.write(&node, key, None), Some(204));
    }
    for key in 0..100 {
        assert!(
            soon(|| client.write(&node, key, Some(200_000)) == Some(204)),
            "puts do not resume"
        );
    }
    drop(node);
    image.cut_power();
    client.check(&Node::start(&image, engine).unwrap()).unwrap();
}

/// On a full disk the write-ahead logs use up the reserve. With a small limit they end a quarter
/// past it. With a large one they leave half of the reserve for the next start.
fn the_logs_grow_into_the_reserve_of_a_full_disk(engine: &str) {
    for (log_limit, mebibytes) in [(4 << 20, 8.5..9.5), (u64::MAX, 12.0..15.0)] {
        let image = Image::new(256);
        let value = bytes::Bytes::from(vec![7; 64 << 10]);
        let open = || {
            DataDir::open_with(
                &image.root().join("data"),
                engine.parse().ok(),
                1 << 20,
                log_limit,
            )
        };
        let data = open().unwrap();
        let key = |number: u32| number.to_be_bytes().to_vec();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .build()
            .unwrap();
        let mut outcomes = (0..1000).map(|number| {
            image.occupy(256);
            let batch = [(key(number).into(), Some(value.clone()))];
            (number, runtime.block_on(data.disk().commit(batch.into())))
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
        for number in 0..taken {
            assert_eq!(data.disk().get(&key(number)).unwrap(), Some(value.clone()));
        }
    }
}

/// Puts new keys until the node says that its disk is full. Returns the key that was refused.
fn write_until_refused(node: &Node, client: &mut Client, first_key: usize) -> usize {
    let mut answers = (first_key..20_000).map(|key| {
        (
            key,
            client.write(node, key, Some(MEDIUM[key % MEDIUM.len()])),
        )
    });
    let (key, status) = answers
        .find(|(_, status)| *status != Some(204))
        .expect("the disk never fills");
    assert_eq!(status, Some(507));
    key
}

/// Reads and deletes go on, also after power cuts, and puts resume by themselves once there is room.
/// Before each cut, the other program takes up to `stolen_mib` MiB of whatever has become free.
fn outlast_full_disk(
    image: &Image,
    engine: &str,
    mut node: Node,
    client: &mut Client,
    stolen_mib: u64,
) {
    client.check(&node).unwrap();
    assert!(
        soon(|| client.write(&node, 1, None) == Some(204)),
        "a delete is refused"
    );
    for key in 2..5 {
        image.occupy(stolen_mib);
        drop(node);
        image.cut_power();
        node = Node::start(image, engine).unwrap();
        client.check(&node).unwrap();
        assert_eq!(client.write(&node, key, None), Some(204));
    }
    write_until_refused(&node, client, 10_000);

    image.vacate();
    assert!(
        soon(|| client.write(&node, 3, Some(200)) == Some(204)),
        "puts do not resume"
    );
    // Enough for checkpoints, which must work again too.
    for key in 0..40 {
        assert!(
            soon(|| client.write(&node, key, Some(200_000)) == Some(204)),
            "puts stop again"
        );
    }
    drop(node);
    image.cut_power();
    client.check(&Node::start(image, engine).unwrap()).unwrap();
}
