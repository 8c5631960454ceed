//! `ringkv::Client` against real nodes on loopback.
#![allow(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "these tests run in real time"
)]

mod cluster;
mod feed;
mod lists_and_sorted_sets;
mod relay;
mod resends;
mod transactions;
mod values;
mod waiting;
