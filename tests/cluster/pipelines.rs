//! Commands that share their rounds and messages answer as they would one by one.

use crate::common::Cluster;

#[test]
fn writes_to_one_key_keep_their_order_and_their_own_errors() {
    let cluster = Cluster::start(3, "fjall");
    for (index, node) in cluster.running().enumerate() {
        let mut redis = node.redis();
        assert_eq!(redis.say(&format!("HSET hash{index} f v")), "1");
        let exchanges = [
            ("RPUSH list# a", "1"),
            ("INCR list#", "-WRONGTYPE"),
            ("LPUSH list# b c", "3"),
            ("LSET list# 7 x", "-ERR index out of range"),
            ("RPUSH list#", "-ERR wrong number"),
            ("LTRIM list# 1 -1", "OK"),
            ("RPUSH list# d", "3"),
            ("LRANGE list# 0 -1", "b a d"),
            ("INCR hash#", "-WRONGTYPE"),
            ("RPUSH hash# a", "-WRONGTYPE"),
            ("INCRBY number# 5", "5"),
            ("APPEND number# 0", "2"),
            ("DECR number#", "49"),
        ];
        let pipeline = exchanges.map(|(command, _)| command).join("\r\n");
        let mut replies = vec![redis.say(&pipeline.replace('#', &index.to_string()))];
        replies.extend((1..exchanges.len()).map(|_| redis.reply()));
        for ((command, expected), reply) in std::iter::zip(exchanges, replies) {
            let is_expected_error = expected.starts_with('-') && reply.starts_with(expected);
            assert!(reply == expected || is_expected_error, "{command}: {reply}");
        }
    }
}

#[test]
fn an_mget_has_the_values_for_which_a_bundle_or_a_batch_has_no_room() {
    let mut cluster = Cluster::start(3, "fjall");
    cluster.join(&[]);
    cluster.settle();
    let mut redis = cluster[0].redis();
    let length = 3 << 20;
    let keys = Vec::from_iter((0..14).map(|number| format!("k{number}")));
    // Letters in no order, since what compresses would fit.
    let letter = |at: u64| b'a' + (xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) % 26) as u8;
    let value = String::from_utf8((0..length).map(letter).collect()).unwrap();
    for key in &keys {
        let set = format!(
            "*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n${length}\r\n{value}",
            key.len()
        );
        assert_eq!(redis.say(&set), "OK");
    }
    assert_eq!(redis.say("HSET hash f v"), "1");

    let reply = redis.say(&format!("MGET absent hash {}", keys.join(" ")));
    let lengths = Vec::from_iter(reply.split(' ').map(|value| value.len() as u64));
    assert_eq!(lengths[..2], [3, 3]);
    assert_eq!(lengths[2..], [length; 14]);
}
