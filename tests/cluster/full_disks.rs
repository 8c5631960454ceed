//! Nodes whose disks count as full. tests/power_cut fills real filesystems, which needs root.
#![cfg(target_os = "linux")]

use xxhash_rust::xxh3::xxh3_64;

use crate::common::{Cluster, Node, ensure, eventually};

/// A node measures its free space by its reserve file. Here that leads to a file of the node's own
/// process, on a filesystem with no blocks.
fn restart_with_full_disk(node: &mut Node) {
    node.stop();
    let reserve = node.dir.join("store/reserve");
    std::fs::remove_file(&reserve).unwrap();
    std::os::unix::fs::symlink("/proc/self/comm", reserve).unwrap();
    node.restart();
    node.await_ready();
}

#[test]
fn whatever_frees_data_goes_on_when_all_disks_are_full() {
    let mut cluster = Cluster::start(3, "sled");
    let mut redis = cluster[0].redis();
    for command in [
        "RPUSH list a b c",
        "ZADD sorted 1 a 2 b",
        "SET lock me NX",
        "SADD set a",
    ] {
        assert!(!redis.say(command).starts_with('-'), "{command}");
    }
    cluster.nodes.iter_mut().for_each(restart_with_full_disk);

    let mut redis = cluster[0].redis();
    for command in ["RPUSH list d", "SET other me NX", "SET plain v"] {
        let reply = redis.say(command);
        assert!(reply.contains("disk is full"), "{command}: {reply}");
    }
    for (command, reply) in [
        ("LPOP list", "a"),
        ("LRANGE list 0 -1", "b c"),
        ("ZREM sorted a", "1"),
        ("EXPIRE set 100", "1"),
        ("SPOP set", "a"),
        ("DEL list sorted lock", "3"),
        ("DBSIZE", "0"),
    ] {
        assert_eq!(redis.say(command), reply, "{command}");
    }
}

#[test]
fn a_join_ends_beside_a_full_disk_and_frees_room_on_it() {
    let mut cluster = Cluster::start(3, "sled");
    for key in 0..100 {
        cluster[0].put(&format!("old{key}?w=all"), "v").is(204);
    }
    restart_with_full_disk(&mut cluster[2]);
    // The disk misses several times what its overdraft can make up for.
    let hashes = (0..12_500_u32).map(|number| xxh3_64(&number.to_le_bytes()));
    let incompressible = Vec::from_iter(hashes.flat_map(u64::to_le_bytes));
    for key in 0..30 {
        cluster[0]
            .put(&format!("new{key}"), &incompressible)
            .is(204);
    }

    cluster.join(&[]);
    cluster.settle();
    eventually("the full disk has dropped its former partitions", || {
        let status = cluster[0].status();
        ensure(
            status["nodes"][2]["records"]
                .as_u64()
                .is_some_and(|records| records < 100),
            status,
        )
    });
}
