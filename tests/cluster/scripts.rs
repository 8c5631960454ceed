//! Lua on real nodes: what a script may do, and what it cannot do to its node.

use std::io::Write;

use crate::common::{Cluster, SECRET};

#[test]
fn a_token_that_may_only_read_cannot_harm_a_node() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let token = node
        .cli(&["token", "create", "reader", "--access", "read"])
        .exits(0)
        .text();
    let mut redis = node.redis();
    assert_eq!(redis.say(&format!("AUTH {}", token.trim())), "OK");
    node.cap_memory(256);

    for (script, cause) in [
        ("return {unpack({1,2,3}, 0, 2147483647)}", "out of bounds"),
        ("table.insert({}, -2000000000, 1)", "ran for over"),
        (
            "local s = 'x' while true do s = s .. s end",
            "not enough memory",
        ),
        ("local t = {} t[1] = t return t", "too deep"),
        ("return loadstring('return 1')()", "nil value"),
    ] {
        let reply = redis.say(&format!("EVAL \"{script}\" 0"));
        assert!(
            reply.starts_with("-ERR") && reply.contains(cause),
            "{script}: {reply}"
        );
    }
    // It ends in time or is stopped, depending on the machine.
    redis.say("EVAL \"table.insert({}, -50000000, 1)\" 0");
    assert_eq!(redis.say("PING"), "PONG");
    node.client().with_token(SECRET).put("k", "v").is(204);
}

#[test]
fn other_requests_are_served_while_a_script_runs() {
    let cluster = Cluster::start(1, "sled");
    let node = &cluster[0];
    let mut busy = node.redis();
    let script = "redis.log(redis.LOG_WARNING, 'begun\\\\nforged') while true do end";
    let command = format!("EVAL \"{script}\" 0\r\n");
    // One after the other, so that the other client cannot be too slow to meet one.
    busy.0
        .get_mut()
        .write_all(command.repeat(100).as_bytes())
        .unwrap();

    node.process()
        .await_stderr(r#"a script says "begun\nforged""#);
    let mut other = node.redis();
    for _ in 0..200 {
        assert_eq!(
            other.say("EVAL \"return redis.call('set', KEYS[1], 1)\" 1 k"),
            "OK"
        );
    }
    assert!(node.process().stderr().matches("a script says").count() < 100);
}

#[test]
fn read_only_scripts_and_functions_do_not_write() {
    let cluster = Cluster::start(3, "sled");
    let mut redis = cluster[0].redis();
    let library = r##"FUNCTION LOAD "#!lua name=lib\n
        redis.register_function('put', function(keys) return redis.call('set', keys[1], 'function') end)
        redis.register_function{function_name='get', flags={'no-writes'}, callback=function(keys) return redis.call('get', keys[1]) end}
        redis.register_function{function_name='liar', flags={'no-writes'}, callback=function(keys) return redis.call('del', keys[1]) end}""##;
    assert_eq!(redis.say(&library.replace('\n', " ")), "lib");
    assert_eq!(redis.say("FCALL put 1 k"), "OK");

    let refused = "Write commands are not allowed from read-only scripts";
    for (command, expected) in [
        ("FCALL_RO get 1 k", "function"),
        ("FCALL_RO put 1 k", "with write flag"),
        ("FCALL liar 1 k", refused),
        (
            r#"EVAL_RO "return redis.call('get', KEYS[1])" 1 k"#,
            "function",
        ),
        (
            r#"EVAL_RO "return redis.call('del', KEYS[1])" 1 k"#,
            refused,
        ),
        (
            r##"EVAL "#!lua flags=no-writes\nreturn redis.call('del', KEYS[1])" 1 k"##,
            refused,
        ),
        (
            r#"EVAL "redis.call('del', KEYS[1]) while true do pcall(error) end" 1 k"#,
            "changed nothing",
        ),
    ] {
        let reply = redis.say(command);
        assert!(reply.contains(expected), "{command}: {reply}");
    }
    assert_eq!(cluster[1].get("k").text(), "function");
}
