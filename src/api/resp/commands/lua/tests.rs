//! What no script can do. tests/interop compares the libraries' results with Valkey's.

use bytes::Bytes;

use super::limits::MAX_TIME;
use super::sandbox::Sandbox;
use super::values::to_reply;
use super::{Invocation, Program, Server, Writes};
use crate::api::resp::wire::{Fault, Outcome, Reply, Version};

/// Answers a command with the number of its words, and fails one named `fail`.
struct Counter;

impl Server for Counter {
    fn call(&self, words: Vec<Bytes>, _: Writes) -> Outcome {
        match words.first() {
            Some(name) if name == "fail" => Err(Fault::SYNTAX),
            _ => Ok(words.len().into()),
        }
    }

    fn random(&self) -> u64 {
        1
    }
}

fn run(source: &str) -> Outcome {
    let invocation = Invocation {
        program: Program::Script(source.to_owned().into()),
        keys: Vec::new(),
        arguments: vec!["argument".into(); 10_000],
        is_read_only: false,
    };
    invocation.run(Counter)
}

#[track_caller]
fn fails(source: &str, cause: &str) {
    let fault = run(source).unwrap_err();
    assert!(fault.0.contains(cause), "{source}: {fault}");
}

#[test]
fn every_endless_loop_is_stopped() {
    let sparse = "local t = {1, 2, 3, 4} for i = 0, 40 do t['k' .. i] = 0 end \
        for i = 29, 0, -1 do t[5 * 2 ^ i / 2] = 1 end";
    let loops = [
        "while true do pcall(function() while true do end end) end".into(),
        "xpcall(function() while true do end end, function() while true do end end)".into(),
        "pcall(function() while true do end end) return 1".into(),
        "table.insert({}, -2000000000, 1)".into(),
        format!("{sparse} while true do table.remove(t, 1) table.insert(t, 1, 1) end"),
        "string.find(('a'):rep(300), ('a*'):rep(20) .. 'b')".into(),
        "string.gsub(('('):rep(3e6), '%b()', '')".into(),
        "local s, t = ('x'):rep(1e3):rep(4e3), {} for i = 1, 1e4 do t[i] = s end table.sort(t)"
            .into(),
    ];
    std::thread::scope(|scope| {
        for source in &loops {
            scope.spawn(|| fails(source, "ran for over"));
        }
    });
}

#[test]
fn edge_arguments_are_errors() {
    for (source, cause) in [
        ("return {unpack({1, 2, 3}, 0, 2147483647)}", "out of bounds"),
        ("return {unpack({1, 2, 3}, -2e9, 2e9)}", "too many results"),
        ("return {unpack({}, 0 / 0, 1)}", "out of bounds"),
        ("string.find('a', ('a?'):rep(201))", "too complex"),
        ("cjson.decode(('['):rep(1e4))", "nested"),
        ("local t = {} t[1] = t cjson.encode(t)", "nesting"),
        ("cmsgpack.unpack(('\\145'):rep(1e4))", "nested"),
        ("cmsgpack.unpack(('\\161a'):rep(1e4))", "too many results"),
        (
            "cmsgpack.unpack('\\221\\255\\255\\255\\255')",
            "Missing bytes",
        ),
        ("table.insert(nil, 1)", "user_script:1: bad argument #1"),
        ("struct.unpack('c2147483647', 'a')", "too short"),
        ("struct.pack('i99999999999', 1)", "overflow"),
        (
            "local function f() return ('a'):gsub('.', f) end f()",
            "stack overflow",
        ),
    ] {
        fails(source, cause);
    }
}

#[test]
fn one_string_cannot_be_multiplied_past_the_limits() {
    let many = "local s, t = ('x'):rep(1e3):rep(1e3), {} for i = 1, 100 do t[i] = s end";
    for (source, cause) in [
        ("redis.call(unpack(t))", "over the limit"),
        ("cmsgpack.pack(t)", "not enough memory"),
        ("table.concat(t)", "not enough memory"),
        ("('x'):rep(100):gsub('.', s)", "not enough memory"),
        ("return t", "too large"),
        (
            "local p = '^' .. s:sub(1, 65000) local function f() s:gsub(p, f) end f()",
            "not enough memory",
        ),
    ] {
        fails(&format!("{many}; {source}"), cause);
    }
}

#[test]
fn thousands_of_strings_pass_in_and_out() {
    let source = "return {#ARGV, redis.call(unpack(ARGV, 1, 7900))}";
    assert_eq!(run(source), Ok(Reply::array([10_000_i64, 7900])));
    let growing = "local function more(...) redis.call(...) return more('a', 'b', 'c', 'd', 'e', 'f', ...) end \
        more(unpack(ARGV, 1, 7960))";
    fails(growing, "stack overflow");
}

#[tokio::test(start_paused = true)]
async fn a_result_is_read_whole_after_the_time_is_over() {
    let sandbox = Sandbox::without_server().unwrap();
    let script = sandbox
        .compile(b"return {{err = 'E'}, {map = {1}}}")
        .unwrap();
    let result = sandbox.call(&script, ()).unwrap();
    tokio::time::advance(MAX_TIME).await;
    sandbox.lift_limits().unwrap();

    let map = Reply::Map(vec![(Reply::Integer(1), Reply::Integer(1))]);
    let expected = Reply::Array(vec![Reply::Error(Fault("E".into())), map]);
    assert_eq!(to_reply(&result, Version::Resp2), Ok(expected));
}

#[test]
fn nothing_leads_out() {
    let source = "local names = {} for name in pairs(_G) do names[#names + 1] = name end \
        table.sort(names) return table.concat(names, ' ') .. ' ' .. type(string.dump)";
    let names = "ARGV KEYS _G _VERSION assert bit cjson cmsgpack error getmetatable ipairs math next \
        pairs pcall rawequal rawget rawset redis select server setmetatable string struct table \
        tonumber tostring type unpack xpcall nil";
    assert_eq!(run(source), Ok(names.into()));
    fails("\x1bLua", "the script failed");
}

/// These are the replies of release 1.
#[test]
fn results_and_errors_keep_their_text() {
    for (source, expected) in [
        (
            "return 0.1 + 0.2 .. ' ' .. 1e15 .. ' ' .. 1 / 3",
            "0.3 1e+15 0.33333333333333",
        ),
        ("x = 5 return x .. tostring(y)", "5nil"),
        (
            "math.randomseed(42) return math.random(1e6) .. ' ' .. math.random()",
            "33470 0.32996420763897",
        ),
        (
            "local t = {1, 2} table.insert(t, 1, 0) return table.remove(t, 2) .. table.concat(t)",
            "102",
        ),
    ] {
        assert_eq!(run(source), Ok(expected.into()), "{source}");
    }
    fails(
        "\nreturn redis.call('fail')",
        "ERR syntax error script: on @user_script:2.",
    );
    fails(
        "error('no')",
        "ERR the script failed: runtime error: user_script:1: no",
    );
}
