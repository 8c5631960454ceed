//! The product as its users meet it: real processes, sockets and disks.

#[path = "../common/mod.rs"]
mod common;

/// Makes a test on each engine of every function that takes one.
macro_rules! on_both_engines {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn sled() {
                super::$test("sled");
            }

            #[test]
            fn fjall() {
                super::$test("fjall");
            }
        }
    )*};
}

mod access;
mod bench;
mod blocks;
mod caches;
mod channels;
mod cli;
mod clocks;
mod collections;
mod combinations;
mod conditional;
mod dead_data;
mod default_ttl;
mod deployment;
mod element_scans;
mod errors;
mod expiry;
mod faults;
mod feed;
mod format_2;
mod formats;
mod full_disks;
mod graceful;
mod healing;
mod history;
mod http;
mod large_values;
mod limited_tokens;
mod limits;
mod membership;
mod monitoring;
mod pipelines;
mod queries;
mod recovery;
mod redis_errors;
mod regions;
mod renames;
mod replication;
mod restarts;
mod retries;
mod rotation;
mod scripts;
mod slow_clients;
mod startup;
mod streams;
mod tables;
mod transactions;
mod transfer;
mod types;
mod waiting;
mod whole_backups;
