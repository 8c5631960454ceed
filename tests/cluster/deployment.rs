//! What operators meet: new addresses, wrong settings, certificates and signals.

use std::fs;
use std::net::Ipv4Addr;
use std::path::Path;
use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use rustix::process::Signal;

use crate::common::{Cluster, Load, Node, Outcome, SECRET, ensure, eventually, ringkv, run};

/// The names go on leading to the old addresses for the whole test.
#[test]
fn a_rolling_restart_on_new_addresses_fails_no_request_while_names_are_stale() {
    let mut cluster = Cluster::empty("sled");
    let names = cluster.path().to_owned();
    let library = names.join("fixed_names.so");
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/fixed_names.c");
    run(Command::new("cc")
        .args(["-shared", "-fPIC", source, "-ldl", "-o"])
        .arg(&library))
    .exits(0);
    let launch = |node: &mut Node, arguments: &[&str]| {
        let mut command = node.command();
        let advertised = format!("{}.test:{}", node.name, node.address.port());
        command
            .args(["--name", &node.name, "--advertise", &advertised])
            .args(arguments);
        command
            .env("LD_PRELOAD", &library)
            .env("FIXED_NAMES", &names);
        node.launch(command.env("RINGKV_SECRET", SECRET));
    };

    for name in ["n0", "n1", "n2"] {
        let mut node = Node::new(name, names.join(name));
        std::os::unix::fs::symlink(
            node.address.ip().to_string(),
            names.join(format!("{name}.test")),
        )
        .unwrap();
        match cluster.nodes.first() {
            Some(seed) => launch(&mut node, &["--join", &seed.address.to_string()]),
            None => launch(&mut node, &[]),
        }
        cluster.nodes.push(node);
    }
    cluster.settle();

    let load = Load::start(cluster.clients());
    for index in 0..3 {
        let mut others = cluster.clients();
        others.remove(index);
        load.aim_at(others);
        let node = &mut cluster[index];
        node.stop();
        load.advance(20);

        let [a, b, c, d] = node
            .address
            .ip()
            .to_string()
            .parse::<Ipv4Addr>()
            .unwrap()
            .octets();
        node.address.set_ip([a, b + 128, c, d].into());
        launch(node, &[]);
        node.await_ready();
        load.aim_at(cluster.clients());
        load.advance(20);
    }
    let report = load.finish();
    report.assert_no_failure();
    report.assert_all_readable(&cluster[2]);
}

#[test]
fn a_node_is_not_ready_until_its_peers_reach_it() {
    let mut cluster = Cluster::start(3, "sled");
    let node = &mut cluster[2];
    node.stop();
    // At its old address, a peer's probe could reach it before that peer has heard of the new one.
    node.address = crate::common::free_address();
    let nowhere = crate::common::free_address().to_string();
    node.launch(node.command().args(["--advertise", &nowhere]));
    await_unready(node, &format!("waiting to be reached at {nowhere} by n"));
    node.stop();
    node.restart();
    node.await_ready();
}

#[test]
fn a_member_with_another_secret_is_not_ready_and_says_why() {
    let mut cluster = Cluster::start(3, "sled");
    let node = &mut cluster[2];
    node.stop();
    fs::write(node.dir.join("secret"), "the secret of some other cluster").unwrap();
    node.restart();
    await_unready(node, "has another cluster secret");
    cluster[0].fetch("/readyz").is(200);
}

#[track_caller]
fn await_unready(node: &Node, cause: &str) {
    eventually(&format!("/readyz says {cause:?}"), || {
        let answer = node.fetch("/readyz");
        assert_eq!(answer.status, 503);
        ensure(answer.text().contains(cause), answer)
    });
}

#[test]
fn settings_that_count_only_at_the_founding_get_a_warning() {
    let mut cluster = Cluster::start(1, "sled");
    let node = &mut cluster[0];
    node.stop();
    node.launch(
        node.command()
            .args(["--replicas", "5", "--partitions", "1024"]),
    );
    let log = node
        .process()
        .await_stderr("--replicas 5 is ignored: the cluster has 3");
    assert!(!log.contains("--partitions"));
}

#[test]
fn status_never_shows_a_node_as_alive_that_did_not_answer() {
    let mut cluster = Cluster::start(3, "sled");
    cluster[2].kill();
    let status = cluster[0].cli(&["status"]).exits(0).text();
    let row = status.lines().find(|line| line.starts_with("n2 ")).unwrap();
    assert!(row.contains(" no "), "{status}");
    assert_eq!(
        row.contains("no answer"),
        status.contains("n2 did not answer"),
        "{status}"
    );
}

#[test]
fn a_node_that_has_left_says_what_to_do_with_its_directory() {
    let mut cluster = Cluster::start(2, "sled");
    cluster[0]
        .cli(&["node", "leave", "n1", "--no-wait"])
        .exits(0);
    cluster[1].wait().exits(0);
    run(&mut cluster[1].command())
        .exits(0)
        .says("to join again, start it with an empty one");
}

#[test]
fn revoking_the_last_token_says_that_loopback_is_open() {
    let cluster = Cluster::start(1, "sled");
    let token = |action, name| {
        cluster[0]
            .cli(&["token", action, name, "--token", SECRET])
            .exits(0)
    };
    token("create", "one");
    token("create", "two");
    assert_eq!(token("revoke", "one").stderr, "");
    token("revoke", "two").says("that was the last token");
    cluster[0]
        .process()
        .await_stderr("the last token is revoked");
}

/// Writes `NAME.pem` and `NAME.key` as `openssl req -x509` does: marked as an authority.
fn self_signed(directory: &Path, name: &str, hosts: &[String], last_year: i32) {
    let mut parameters = CertificateParams::new(hosts).unwrap();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.not_after = rcgen::date_time_ymd(last_year, 1, 1);
    let key = KeyPair::generate().unwrap();
    fs::write(
        directory.join(format!("{name}.pem")),
        parameters.self_signed(&key).unwrap().pem(),
    )
    .unwrap();
    fs::write(directory.join(format!("{name}.key")), key.serialize_pem()).unwrap();
}

#[test]
fn a_self_signed_certificate_is_trusted_and_reloaded_on_sighup() {
    let cluster = Cluster::empty("sled");
    let directory = cluster.path();
    let mut node = Node::new("n0", directory.join("data"));
    let own_host = [node.address.ip().to_string()];
    self_signed(directory, "served", &own_host, 2100);
    fs::copy(directory.join("served.pem"), directory.join("first.pem")).unwrap();
    let flags = ["--tls-cert", "served.pem", "--tls-key", "served.key"];
    node.launch(node.command().current_dir(directory).args(flags));

    let url = node.url.replace("http:", "https:");
    let put = |trusted| -> Outcome {
        run(ringkv().current_dir(directory).args([
            "put",
            "k",
            "v",
            "--url",
            &url,
            "--ca-file",
            trusted,
        ]))
    };
    put("first.pem").exits(0);

    fs::write(directory.join("served.key"), "half written").unwrap();
    node.signal(Signal::HUP);
    node.process().await_stderr("keeping the TLS certificate");
    put("first.pem").exits(0);

    let renewals = [
        (&[][..], 2100, 0),
        (&["elsewhere.test".into()], 2100, 3),
        (&own_host, 2001, 3),
    ];
    for (earlier, (hosts, last_year, status)) in renewals.into_iter().enumerate() {
        self_signed(directory, "served", hosts, last_year);
        node.signal(Signal::HUP);
        eventually("it has reloaded", || {
            let log = node.process().stderr();
            ensure(
                log.matches("reloaded the TLS certificate").count() > earlier,
                log,
            )
        });
        put("served.pem").exits(status);
        put("first.pem").exits(3).says("certificate");
    }
}

/// Ubuntu 22.04 has systemd 249, and `%d` came with 251.
#[test]
fn the_systemd_unit_uses_only_old_specifiers() {
    let unit = include_str!("../../config/ringkv.service");
    let mut specifiers = unit.split('%').skip(1).peekable();
    assert!(specifiers.peek().is_some() && specifiers.all(|rest| rest.starts_with('H')));
    assert!(unit.contains("--secret-file ${CREDENTIALS_DIRECTORY}/secret"));
}
