//! `ringkv bench`: what it sends and reports, never how fast.

use rustix::process::Signal;

use crate::common::{Cluster, Node, Outcome, Running, ringkv, run};

#[test]
fn it_writes_its_keys_and_sends_every_request_on_both_protocols() {
    let cluster = Cluster::start(3, "fjall");
    for protocol in ["http", "quic"] {
        let flags =
            format!("--protocol {protocol} --prefix {protocol}?é --keys 30 --value-size 5KiB");
        let cold = bench(
            &cluster[0],
            &format!("{flags} --workload c --no-load --rate 20 --duration 1 --json"),
        );
        assert_eq!(cold.exits(0).json()["missing"], 20);

        let report = bench(
            &cluster[0],
            &format!("{flags} --rate 60 --duration 1 -w all --json"),
        )
        .exits(0)
        .json();
        assert_eq!(
            [
                &report["all"]["requests"],
                &report["missing"],
                &report["unsent"]
            ],
            [60, 0, 0]
        );
        let key = |number: u32| format!("{protocol}?é{number}");
        let entries = cluster[1].cli(&["get", &key(29)]);
        assert!(entries.stdout.len() >= 5 << 10, "{entries:?}");
        cluster[1].cli(&["exists", &key(30)]).exits(1);

        bench(&cluster[0], &format!("{flags} --namespace nowhere"))
            .exits(3)
            .says("nowhere");
    }
}

#[test]
fn failures_are_counted_and_an_interrupted_run_still_reports() {
    let mut cluster = Cluster::start(3, "fjall");
    let flags = [
        "bench",
        "--workload",
        "write",
        "--rate",
        "10",
        "--duration",
        "1h",
        "--url",
        &cluster[0].url,
    ];
    let mut endless = Running::start(ringkv().args(flags));
    endless.await_stderr("Measuring");
    endless.signal(Signal::INT);
    assert!(endless.wait().exits(0).text().contains("P99.9"));

    cluster[2].kill();
    let failing = bench(
        &cluster[0],
        "--workload write -w all --rate 5 --duration 1 --json",
    );
    let report = failing.exits(3).says("5 of 5 requests failed").json();
    assert_eq!(report["writes"]["per_second"], 0.0);
    bench(&cluster[0], "--keys 3 -w all")
        .exits(3)
        .says("cannot write the keys");
}

fn bench(node: &Node, flags: &str) -> Outcome {
    let mut command = ringkv();
    command
        .args(["bench", "--url", &node.url])
        .args(flags.split(' '));
    run(command.arg("--ca-file").arg(node.dir.join("ca.pem")))
}
