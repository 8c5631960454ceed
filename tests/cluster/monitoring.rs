//! What the Redis protocol tells monitoring tools.

use crate::common::{Cluster, Redis, SECRET, ensure, eventually};

fn field(redis: &mut Redis, name: &str) -> Option<String> {
    let info = redis.say("INFO");
    let value = info
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    value.map(String::from)
}

#[test]
fn info_counts_keys_clients_and_commands() {
    let cluster = Cluster::start(3, "sled");
    let (mut redis, mut other) = (cluster[0].redis(), cluster[0].redis());
    assert_eq!(cluster[1].redis().say("MSET a 1 b 2 c 3"), "OK");
    assert_eq!(
        (other.say("SELECT 2"), other.say("SADD s x y")),
        ("OK".into(), "2".into())
    );
    for (database, keys) in [("db0", "keys=3"), ("db2", "keys=1")] {
        eventually("the keys are counted", || {
            let shown = field(&mut redis, database);
            ensure(shown.as_deref() == Some(keys), shown)
        });
    }

    let mut number = |name| field(&mut redis, name).unwrap().parse::<u64>().unwrap();
    assert_eq!(
        (
            number("connected_clients"),
            number("total_connections_received")
        ),
        (2, 2)
    );
    assert_eq!(number("process_id"), u64::from(cluster[0].process().id()));
    assert!((number("used_memory") >> 20).abs_diff(cluster[0].mebibytes("VmRSS:")) < 32);
    let before = number("total_commands_processed");
    assert_eq!(other.say("PING"), "PONG");
    assert_eq!(number("total_commands_processed"), before + 2);
    assert_eq!(redis.say("ROLE").trim(), "master 0");
}

#[test]
fn client_list_shows_others_only_to_those_who_may_see_them() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let token = node.cli(&["token", "create", "shop"]).exits(0).text();
    let (mut admin, mut shop) = (node.redis(), node.redis());
    assert_eq!(admin.say(&format!("AUTH {SECRET}")), "OK");
    for command in [
        &format!("AUTH {}", token.trim()),
        "CLIENT SETNAME worker",
        "CLIENT SETINFO lib-name demo",
    ] {
        assert_eq!(shop.say(command), "OK");
    }
    for command in ["CLIENT LIST", "CLIENT INFO"] {
        let own = shop.say(command);
        assert!(
            own.lines().count() == 1 && own.contains("name=worker"),
            "{own}"
        );
    }
    shop.say("GET k");

    let list = admin.say("CLIENT LIST");
    let address = format!(" addr={} ", shop.0.get_ref().local_addr().unwrap());
    let line = list.lines().find(|line| line.contains(&address)).unwrap();
    for field in [
        "name=worker",
        "cmd=get",
        "user=shop",
        "lib-name=demo",
        "db=0",
        "multi=-1",
    ] {
        assert!(
            line.split(' ').any(|shown| shown == field),
            "{field}: {line}"
        );
    }
    assert_eq!(list.lines().count(), 2);
}

#[test]
fn memory_usage_and_object_describe_every_type() {
    let cluster = Cluster::start(1, "sled");
    let mut redis = cluster[0].redis();
    for (write, bytes, encoding) in [
        ("SET k 12345", "6", "int"),
        ("HSET k a 123 b 456", "9", "hashtable"),
        ("SADD k a b c d e f g h i", "10", "hashtable"),
        ("RPUSH k ab cd ef gh ij kl mn", "15", "quicklist"),
        ("ZADD k 1 a 2 b 3 c 4 d 5 e 6 f", "55", "skiplist"),
        ("DEL k", "nil", "nil"),
    ] {
        redis.say("DEL k");
        redis.say(write);
        let shown = (redis.say("MEMORY USAGE k"), redis.say("OBJECT ENCODING k"));
        assert_eq!(shown, (bytes.into(), encoding.into()), "{write}");
    }
}
