//! The fixed set of runs: every scenario, the first seeds, and the command line.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use ringkv_sim::{Run, draw};

/// The exit status, and all that was printed.
fn sim(args: &[&str]) -> (i32, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_ringkv-sim"))
        .args(args)
        .output()
        .unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
    )
}

fn play(source: &str) -> Run {
    let run = Run::of(&source.parse().unwrap(), None);
    assert_eq!(run.failure(), None, "in\n{source}");
    run
}

fn scratch(name: &str, content: impl AsRef<[u8]>) -> String {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

#[test]
fn every_scenario_passes() {
    let files: Vec<_> = std::fs::read_dir("scenarios")
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    let args: Vec<_> = ["run"]
        .into_iter()
        .chain(files.iter().map(|file| file.to_str().unwrap()))
        .collect();
    let (status, output) = sim(&args);
    assert_eq!(status, 0, "{output}");
}

#[test]
fn the_first_seeds_pass() {
    let (status, output) = sim(&["--seeds", "0..30"]);
    assert!(
        status == 0 && output.contains("30 of 30 seeds passed"),
        "{output}"
    );
}

#[test]
fn the_first_disasters_are_survived() {
    let (status, output) = sim(&["--seeds", "0..10", "--disaster"]);
    assert!(
        status == 0 && output.contains("value that a survivor held"),
        "{output}"
    );
}

#[test]
fn a_run_says_what_a_restored_disk_excused() {
    let summary = play(include_str!("../scenarios/restored-acceptor.sim")).summary();
    // The second grant of the lock is excused. The first is judged, as are both on the other key.
    let line = " 3 register create; excused 1 for a restored disk\n";
    assert!(summary.contains(line), "{summary}");
}

#[test]
fn three_nodes_give_the_same_trace_twice() {
    let source =
        |seed| format!("cluster nodes=3 seed={seed}\nclients 3\nwait 1s\ncrash n1\nwait 1s");
    assert_eq!(play(&source(1)).trace(), play(&source(1)).trace());
    assert_ne!(play(&source(1)).trace(), play(&source(2)).trace());
}

#[test]
fn a_seed_gives_the_same_trace_in_every_process() {
    for seed in 0..4 {
        let trace = format!("trace {:016x}", play(&draw(seed, None)).trace());
        assert!(
            sim(&["--seed", &seed.to_string()])
                .1
                .lines()
                .any(|line| line == trace),
            "seed {seed}"
        );
    }
}

/// Through a replica, a read takes two calls, and so does a write with a context or without. Any
/// other node needs one more.
#[test]
fn messages_per_request_do_not_grow_from_5_to_100_nodes() {
    let names = "name a = replicas k\nname d = others k\nwait 1s\nmeasure";
    let requests =
        "put k v via a\nwait 20ms\nget k via d as c\nput k w via d as c\nwait 20ms\nget k via a";
    for nodes in [5, 100] {
        play(&format!(
            "cluster nodes={nodes} partitions=256\n{names}\nrepeat 50\n{requests}\nend\nexpect calls = 500"
        ));
    }
}

#[test]
fn a_failure_is_explained_shrunk_and_reported() {
    let file = scratch(
        "fails.sim",
        "cluster\nrestart n1\nwait 2s\nput <k> <b>\ncrash n2\nget <k> -> <b>\nexpect failures = 1",
    );
    let report = scratch("fails.html", "");
    let (status, output) = sim(&["run", &file, "--shrink", "--report", &report]);
    assert_eq!(status, 1, "{output}");
    assert!(
        output.contains("FAILED at line 7") && output.contains("replay it with: ringkv-sim run"),
        "{output}"
    );
    assert!(
        output.ends_with("cluster seed=0\nexpect failures = 1\n"),
        "{output}"
    );

    for steps in ["put <b> <b>\nget <b> -> other", "join <b>\nsettle"] {
        let file = scratch("markup.sim", format!("cluster\n{steps}"));
        assert_eq!(sim(&["run", &file, "--report", &report]).0, 1);
        let page = std::fs::read_to_string(&report).unwrap();
        assert!(
            page.contains("&lt;b&gt;") && !page.contains("<b>"),
            "{page}"
        );
    }
}

#[test]
fn the_chart_of_a_report_counts_what_its_summary_counts() {
    let report = scratch("seed-7.html", "");
    assert_eq!(sim(&["--seed", "7", "--report", &report]).0, 0);
    let page = std::fs::read_to_string(&report).unwrap();

    // A column has up to two bars, and each has the tooltip "3 of 5 succeeded".
    let mut columns = BTreeMap::new();
    for bar in page.split("<rect class=") {
        if let ["ok" | "failed", x, .., succeeded, "of", all, "succeeded"] =
            Vec::from_iter(bar.split("</title>").next().unwrap().split([' ', '>']))[..]
        {
            columns.insert(x, [succeeded, all].map(|it| it.parse::<usize>().unwrap()));
        }
    }
    let succeeded: usize = columns.values().map(|[succeeded, _]| succeeded).sum();
    let all: usize = columns.values().map(|[_, all]| all).sum();
    let summary = format!("requests {all}, of which {succeeded} succeeded");
    assert!(all > 0 && page.contains(&summary), "{summary}");
}

#[test]
fn a_report_has_a_band_for_each_fault_of_the_network_and_the_clocks() {
    let faults = "network loss=5% duplicate=6% late=7%\nclock n2 +1h\nisolate n3";
    let file = scratch("bands.sim", format!("cluster\n{faults}\nwait 2s\nrecover"));
    let report = scratch("bands.html", "");
    let (status, output) = sim(&["run", &file, "--report", &report]);
    assert_eq!(status, 0, "{output}");
    let page = std::fs::read_to_string(&report).unwrap();
    for words in [
        "5% of packets are lost",
        "6% of messages arrive twice",
        "7% of messages are up to 100ms late",
        "the clock is 3600s ahead",
        "some links are cut",
    ] {
        assert_eq!(page.matches(words).count(), 1, "{words}");
    }
}

#[test]
fn a_mistake_is_reported_before_anything_is_played() {
    for (content, message) in [
        (&b"cluster\ncrash n9"[..], "line 2: no node is named `n9`"),
        (b"\xff\xfec\0", "not UTF-8"),
    ] {
        let (status, output) = sim(&[
            "run",
            "scenarios/clock-ahead.sim",
            &scratch("wrong.sim", content),
        ]);
        assert!(
            status == 2 && output.contains(message) && !output.contains("trace"),
            "{output}"
        );
    }
    assert_eq!(sim(&["--seeds", "5..5"]).0, 2);
}

/// This only has to compile: each pair must be one type.
#[test]
fn the_type_names_of_release_1_can_be_imported() {
    use ringkv_sim::judge::{
        Completion, Deed, Dice, Invocation, Rng, Task, Told, Trade, TypedOp, Workload,
    };

    let _: Option<TypedOp> = None::<Deed>;
    let _: Invocation = Task::Members;
    let _: Completion = Told::default();
    let _: Workload = Trade::Sets;
    let _: Rng = Dice::new(0, "stream");
}
