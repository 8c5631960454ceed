//! Clients that go on while nodes are killed and frozen.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use rustix::process::Signal;

use crate::common::Cluster;

/// Runs `client` again and again on four threads, while each of the `victims` is killed, restarted and frozen in
/// turn. It is given the numbers of its thread and of its round. Returns how often it has run.
pub fn during_faults(
    cluster: &mut Cluster,
    victims: &[usize],
    client: impl Fn(usize, u64) + Sync,
) -> u64 {
    let is_over = AtomicBool::new(false);
    let repeat = |thread| {
        let mut round = 0;
        while !is_over.load(SeqCst) {
            client(thread, round);
            round += 1;
        }
        round
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter((0..4).map(|number| scope.spawn(move || repeat(number))));
        let pause = || thread::sleep(Duration::from_millis(500));
        for &node in victims {
            pause();
            cluster[node].kill();
            pause();
            cluster[node].restart();
            cluster[node].await_ready();
            pause();
            cluster[node].signal(Signal::STOP);
            pause();
            cluster[node].signal(Signal::CONT);
        }
        is_over.store(true, SeqCst);
        threads.into_iter().map(|it| it.join().unwrap()).sum()
    })
}
