//! `RENAME` beside other renames.

use std::sync::Barrier;
use std::thread;

use crate::common::Cluster;

/// Sends the two commands at once, through two nodes.
fn race(cluster: &Cluster, commands: [String; 2]) -> [String; 2] {
    let barrier = &Barrier::new(2);
    thread::scope(|scope| {
        let senders = [0, 1].map(|index| {
            let mut redis = cluster[index].redis();
            let command = &commands[index];
            scope.spawn(move || {
                barrier.wait();
                redis.say(command)
            })
        });
        senders.map(|sender| sender.join().unwrap())
    })
}

#[test]
fn renames_of_the_same_keys_take_turns() {
    let cluster = Cluster::start(3, "sled");
    let mut redis = cluster[2].redis();
    for round in 0..4 {
        let [a, b, x] = ["a", "b", "x"].map(|name| format!("{name}{round}"));
        assert_eq!(redis.say(&format!("RPUSH {a} 1 2")), "2");
        assert_eq!(redis.say(&format!("RPUSH {b} 3 4")), "2");
        let swap = [format!("RENAME {a} {b}"), format!("RENAME {b} {a}")];
        let replies = race(&cluster, swap);
        assert_eq!(redis.say(&format!("EXISTS {a} {b}")), "1", "{replies:?}");

        redis.say(&format!("MSET {a} 1 {b} 2"));
        let claims = [format!("RENAMENX {a} {x}"), format!("RENAMENX {b} {x}")];
        let mut replies = race(&cluster, claims);
        replies.sort();
        assert_eq!(replies, ["0", "1"]);
    }
}
