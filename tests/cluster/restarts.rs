//! A rolling restart, as the manual has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use ringkv::{Client, Options};

use crate::common::{Cluster, PATIENCE, ensure, eventually};

#[test]
fn a_rolling_restart_fails_no_request_of_the_rust_client() {
    let (mut cluster, runtime) = (
        Cluster::start(3, "sled"),
        tokio::runtime::Runtime::new().unwrap(),
    );
    let (ca, mut options) = (
        std::fs::read(cluster[0].dir.join("ca.pem")).unwrap(),
        Options::default(),
    );
    options.timeout = Some(PATIENCE);
    let client = runtime
        .block_on(Client::connect([cluster.seed()], ca))
        .unwrap()
        .with_options(options);
    let (done, rounds) = (
        Arc::new(AtomicBool::new(false)),
        Arc::new(AtomicUsize::new(0)),
    );
    let work = |worker| {
        let (client, done, rounds) = (client.clone(), done.clone(), rounds.clone());
        runtime.spawn(async move {
            while !done.load(SeqCst) {
                let round = rounds.fetch_add(1, SeqCst);
                let key = format!("{worker}-{}", round % 50);
                client.put(&key, round.to_string(), None).await.unwrap();
                assert_eq!(
                    client.get(&key).await.unwrap().entries[0].value.bytes,
                    round.to_string()
                );
            }
        })
    };
    let workers: Vec<_> = (0..4).map(work).collect();
    for index in 0..3 {
        let goal = rounds.load(SeqCst) + 200;
        eventually("the load goes on", || {
            ensure(
                rounds.load(SeqCst) >= goal || workers.iter().any(|worker| worker.is_finished()),
                (),
            )
        });
        eventually("it can be stopped", || {
            ensure(
                cluster[index]
                    .cli(&["node", "check", &format!("n{index}")])
                    .code
                    == Some(0),
                (),
            )
        });
        cluster[index].stop();
        assert!(
            cluster
                .running()
                .all(|other| other.fetch("/readyz").status == 200)
        );
        cluster[index].restart();
        cluster[index].await_ready();
    }
    done.store(true, SeqCst);
    workers
        .into_iter()
        .for_each(|worker| runtime.block_on(worker).unwrap());
}
