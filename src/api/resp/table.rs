//! Every command: its name, how many arguments it takes, whether it writes, and its handler.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use super::commands::{
    Invocation, SlotCommand, bitfield, bits, blocking_pops, client, expiry, functions, hash_fields,
    hashes, hyperloglog, info, key_size, keys, lcs, lengths, lists, moves, multi_key, pubsub,
    rename, restore, scan, scripts, server, set, sets, sort, sorted_set_algebra, sorted_set_ranges,
    sorted_sets, streams, strings, watch,
};
use super::session::Session;
use super::wire::{Args, Fault, Outcome, printable};
use crate::protocol::MAX_VALUE;

#[derive(Clone, Copy)]
pub struct Command {
    pub name: &'static str,
    /// The number of words, counting the name. As in Redis, `-n` means at least `n`.
    pub arity: i64,
    effect: Effect,
    pub handler: Handler,
    pub family: Family,
}

/// What a command works on.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    Connection,
    /// Keys of any type.
    Keys,
    Strings,
    Hashes,
    Sets,
    SortedSets,
    Lists,
    Streams,
    Channels,
    Scripts,
}

#[derive(Clone, Copy)]
enum Effect {
    /// Reads its first argument, which is its only key.
    ReadsKey,
    /// Writes its first argument, which is its only key.
    WritesKey,
    /// Reads any number of keys, or none.
    Reads,
    /// Writes any number of keys.
    Writes,
}

#[derive(Clone, Copy)]
pub enum Handler {
    /// Sends its own requests to the node.
    Data(for<'a> fn(&'a Session, Args) -> BoxFuture<'a, Outcome>),
    /// Changes the session, so it cannot run beside other commands.
    Session(for<'a> fn(&'a mut Session, Args) -> BoxFuture<'a, Outcome>),
    /// Looks up Lua code, which the dispatcher then runs.
    Script(fn(&Session, Args) -> Outcome<Invocation>),
    /// A pure function of the key's string and its expiry.
    OnString(SlotCommand),
    /// A pure function of whether a key of any type exists, and of its expiry.
    OnAnyKey(SlotCommand),
    /// `EXEC`, which the dispatcher runs itself since it runs other commands.
    Exec,
    /// `COMMAND`, which the dispatcher runs itself since it reads this table.
    Introspection,
}

/// Each row is `"names" arity Effect kind(handler);`, where `kind` picks the [`Handler`]. The rows
/// follow the `[Family]` that they belong to.
macro_rules! commands {
    ($([$family:ident] $($names:literal $arity:literal $effect:ident $kind:ident($($handler:path)?);)*)*) => {
        [$($(Command {
            name: $names,
            arity: $arity,
            effect: Effect::$effect,
            handler: commands!(@$kind $($handler)?),
            family: Family::$family,
        },)*)*]
    };
    (@data $run:path) => { Handler::Data(|session, args| Box::pin($run(session, args))) };
    (@session $run:path) => { Handler::Session(|session, args| Box::pin($run(session, args))) };
    (@script $look_up:path) => { Handler::Script($look_up) };
    (@string $pure:path) => { Handler::OnString($pure) };
    (@key $pure:path) => { Handler::OnAnyKey($pure) };
    (@exec) => { Handler::Exec };
    (@introspection) => { Handler::Introspection };
}

/// The commands by their names in lower case.
pub static COMMANDS: LazyLock<BTreeMap<&[u8], Command>> = LazyLock::new(|| {
    let rows = commands! {
        [Connection]
        "hello" -1 Reads session(client::hello);
        "auth" -2 Reads session(client::auth);
        "quit" -1 Reads session(client::quit);
        "reset" 1 Reads session(client::reset);
        "select" 2 Reads session(client::select);
        "client" -2 Reads session(client::client);
        "multi" 1 Reads session(client::multi);
        "exec" 1 Reads exec();
        "discard" 1 Reads session(client::discard);
        "ping" -1 Reads data(server::ping);
        "echo" 2 Reads data(server::ping);
        "info" -1 Reads data(info::run);
        "role" 1 Reads data(server::role);
        "command" -1 Reads introspection();
        "config" -2 Reads data(server::config);
        "time" 1 Reads data(server::time);
        "readonly readwrite" 1 Reads data(server::ok);
        "watch" -2 Reads session(watch::watch);
        "unwatch" 1 Reads session(watch::unwatch);

        [Keys]
        "del unlink" -2 Writes data(keys::delete);
        "exists touch" -2 Reads data(keys::exists);
        "type" 2 ReadsKey data(keys::type_of);
        "expire pexpire expireat pexpireat" -3 WritesKey key(expiry::expire);
        "ttl pttl expiretime pexpiretime" 2 ReadsKey key(expiry::time_left);
        "persist" 2 WritesKey key(expiry::persist);
        "memory" -2 Reads data(key_size::memory);
        "object" -2 Reads data(key_size::object);
        "scan" -2 Reads data(scan::keys);
        "keys" 2 Reads data(keys::matching);
        "randomkey" 1 Reads data(keys::random);
        "dbsize" 1 Reads data(lengths::of_database);
        "flushdb flushall" -1 Writes data(keys::flush);
        "rename renamenx" 3 Writes data(rename::run);
        "restore" -4 Writes data(restore::run);
        "copy" -3 Writes data(keys::copy);
        "sort" -2 Writes data(sort::run);
        "sort_ro" -2 Reads data(sort::run);

        [Strings]
        "get" 2 ReadsKey string(strings::get);
        "strlen" 2 ReadsKey string(strings::length);
        "getrange substr" 4 ReadsKey string(strings::get_range);
        "set" -3 WritesKey data(set::set);
        "setnx getset" 3 WritesKey data(set::set);
        "setex psetex" 4 WritesKey data(set::set);
        "getdel" 2 WritesKey string(strings::get_and_delete);
        "delifeq" 3 WritesKey string(strings::delete_if_equal);
        "getex" -2 WritesKey string(set::get_and_expire);
        "setrange" 4 WritesKey string(strings::set_range);
        "append" 3 WritesKey data(strings::append);
        "incr decr" 2 WritesKey data(strings::add);
        "incrby decrby" 3 WritesKey data(strings::add);
        "incrbyfloat" 3 WritesKey string(strings::add_float);
        "mget" -2 Reads data(multi_key::get);
        "mset msetnx" -3 Writes data(multi_key::set);
        "msetex" -4 Writes data(multi_key::set);
        "lcs" -3 Reads data(lcs::run);
        "getbit" 3 ReadsKey string(bits::get);
        "setbit" 4 WritesKey string(bits::set);
        "bitcount" -2 ReadsKey string(bits::count);
        "bitpos" -3 ReadsKey string(bits::position);
        "bitfield" -2 WritesKey string(bitfield::run);
        "bitfield_ro" -2 ReadsKey string(bitfield::run);
        "bitop" -4 Writes data(bits::combine);
        "pfadd" -2 WritesKey string(hyperloglog::add);
        "pfcount" -2 Reads data(hyperloglog::count);
        "pfmerge" -2 Writes data(hyperloglog::merge);

        [Hashes]
        "hset hmset" -4 WritesKey data(hashes::set);
        "hsetnx" 4 WritesKey data(hashes::set_if_absent);
        "hget hexists hstrlen" 3 ReadsKey data(hashes::get);
        "hmget" -3 ReadsKey data(hashes::get_many);
        "hdel" -3 WritesKey data(hashes::delete);
        "hgetall hkeys hvals" 2 ReadsKey data(hashes::all);
        "hlen" 2 ReadsKey data(hashes::length);
        "hincrby" 4 WritesKey data(hashes::add);
        "hincrbyfloat" 4 WritesKey data(hashes::add_float);
        "hrandfield" -2 ReadsKey data(hashes::random);
        "hscan" -3 ReadsKey data(scan::hash);
        "hexpire hpexpire hexpireat hpexpireat" -6 WritesKey data(hash_fields::expire);
        "hgetdel" -5 WritesKey data(hash_fields::get_and_delete);
        "hgetex" -5 WritesKey data(hash_fields::get_and_expire);
        "hsetex" -6 WritesKey data(hash_fields::set_and_expire);
        "hpersist" -5 WritesKey data(hash_fields::expire);
        "httl hpttl hexpiretime hpexpiretime" -5 ReadsKey data(hash_fields::expire);

        [Sets]
        "sadd srem" -3 WritesKey data(sets::change);
        "sismember" 3 ReadsKey data(sets::contains);
        "smismember" -3 ReadsKey data(sets::contains);
        "smembers" 2 ReadsKey data(sets::combine);
        "scard" 2 ReadsKey data(sets::length);
        "spop" -2 WritesKey data(sets::pop);
        "srandmember" -2 ReadsKey data(sets::random);
        "smove" 4 Writes data(moves::set_member);
        "sinter sunion sdiff" -2 Reads data(sets::combine);
        "sinterstore sunionstore sdiffstore" -3 Writes data(sets::combine);
        "sintercard" -3 Reads data(sets::count_common);
        "sscan" -3 ReadsKey data(scan::set);

        [SortedSets]
        "zadd" -4 WritesKey data(sorted_sets::add);
        "zincrby" 4 WritesKey data(sorted_sets::add);
        "zrem" -3 WritesKey data(sorted_sets::remove);
        "zscore" 3 ReadsKey data(sorted_sets::scores);
        "zmscore" -3 ReadsKey data(sorted_sets::scores);
        "zcard" 2 ReadsKey data(sorted_set_ranges::count);
        "zcount zlexcount" 4 ReadsKey data(sorted_set_ranges::count);
        "zrank zrevrank" -3 ReadsKey data(sorted_sets::rank);
        "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex" -4 ReadsKey data(sorted_set_ranges::range);
        "zrangestore" -5 Writes data(sorted_set_ranges::range);
        "zremrangebyrank zremrangebyscore zremrangebylex" 4 WritesKey data(sorted_set_ranges::remove);
        "zpopmin zpopmax" -2 WritesKey data(sorted_sets::pop);
        "zmpop" -4 Writes data(sorted_sets::pop_first);
        "bzpopmin bzpopmax" -3 Writes data(blocking_pops::try_once);
        "bzmpop" -5 Writes data(blocking_pops::try_once);
        "zrandmember" -2 ReadsKey data(sorted_sets::random);
        "zscan" -3 ReadsKey data(scan::sorted_set);
        "zunion zinter zdiff zintercard" -3 Reads data(sorted_set_algebra::combine);
        "zunionstore zinterstore zdiffstore" -4 Writes data(sorted_set_algebra::combine);

        [Lists]
        "lpush rpush lpushx rpushx" -3 WritesKey data(lists::push);
        "lpop rpop" -2 WritesKey data(lists::pop);
        "lmpop" -4 Writes data(lists::pop_first);
        "llen" 2 ReadsKey data(lists::length);
        "lrange" 4 ReadsKey data(lists::range);
        "lindex" 3 ReadsKey data(lists::index);
        "lpos" -3 ReadsKey data(lists::position);
        "lset" 4 WritesKey data(lists::set);
        "linsert" 5 WritesKey data(lists::insert);
        "lrem" 4 WritesKey data(lists::remove);
        "ltrim" 4 WritesKey data(lists::trim);
        "lmove" 5 Writes data(moves::list_item);
        "rpoplpush" 3 Writes data(moves::list_item);
        "blpop brpop" -3 Writes data(blocking_pops::try_once);
        "blmpop" -5 Writes data(blocking_pops::try_once);
        "blmove" 6 Writes data(blocking_pops::try_once);
        "brpoplpush" 4 Writes data(blocking_pops::try_once);

        [Streams]
        "xadd" -5 WritesKey data(streams::entries::add);
        "xtrim" -4 WritesKey data(streams::entries::trim);
        "xdel" -3 WritesKey data(streams::entries::delete);
        "xlen" 2 ReadsKey data(streams::entries::length);
        "xrange xrevrange" -4 ReadsKey data(streams::entries::range);
        "xsetid" -3 WritesKey data(streams::entries::set_id);
        "xread" -4 Reads data(streams::read::run);
        "xreadgroup" -7 Writes data(streams::read::run);
        "xgroup" -2 Writes data(streams::groups::run);
        "xack" -4 WritesKey data(streams::pending::acknowledge);
        "xpending" -3 ReadsKey data(streams::pending::list);
        "xclaim" -6 WritesKey data(streams::pending::claim);
        "xautoclaim" -6 WritesKey data(streams::pending::claim_idle);
        "xinfo" -2 Reads data(streams::info::run);

        [Channels]
        "subscribe psubscribe ssubscribe" -2 Reads session(pubsub::subscribe);
        "unsubscribe punsubscribe sunsubscribe" -1 Reads session(pubsub::unsubscribe);
        "publish spublish" 3 Writes data(pubsub::publish);
        "pubsub" -2 Reads data(pubsub::inspect);

        [Scripts]
        "eval evalsha" -3 Writes script(scripts::eval);
        "eval_ro evalsha_ro" -3 Reads script(scripts::eval);
        "script" -2 Reads data(scripts::manage);
        "fcall" -3 Writes script(functions::call);
        "fcall_ro" -3 Reads script(functions::call);
        "function" -2 Writes data(functions::manage);
    };

    let mut commands = BTreeMap::new();
    for row in rows {
        for name in row.name.split(' ') {
            commands.insert(name.as_bytes(), Command { name, ..row });
        }
    }
    commands
});

/// The Redis commands that ringkv does not support, and why.
const REFUSED: [(&str, &str); 2] = [
    (
        "geoadd geodist geohash geopos georadius georadius_ro georadiusbymember georadiusbymember_ro geosearch \
         geosearchstore dump",
        "that command is not built",
    ),
    (
        "cluster replicaof slaveof sentinel wait waitaof",
        "each node passes for one standalone server, and replicates by itself",
    ),
];

/// A command with its arguments, whose number has been checked.
#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "Vec<Bytes>", try_from = "Vec<Bytes>")]
pub struct Call {
    pub command: &'static Command,
    pub args: Args,
}

/// Looks up the command that the first word names.
pub fn parse(words: Vec<Bytes>) -> Outcome<Call> {
    parse_with(words, Fault::arity)
}

/// Scripts are told of a wrong number of arguments in other words than clients are.
pub fn parse_with(words: Vec<Bytes>, arity_error: fn(&str) -> Fault) -> Outcome<Call> {
    if words.iter().any(|word| word.len() > MAX_VALUE) {
        let limit = MAX_VALUE >> 20;
        return Err(Fault::new(format_args!(
            "an argument is over the limit of {limit} MiB"
        )));
    }
    let mut args = Args::new("", words);
    let name = args.bytes()?;
    let lowercase = name[..name.len().min(32)].to_ascii_lowercase();
    let Some(command) = COMMANDS.get(&lowercase[..]) else {
        return Err(unknown_command(&name, &lowercase));
    };

    if !command.accepts(args.len() + 1) {
        return Err(arity_error(command.name));
    }
    args.command = command.name;
    Ok(Call { command, args })
}

fn unknown_command(name: &[u8], lowercase: &[u8]) -> Fault {
    let name = printable(name);
    let is_among = |names: &str| names.split(' ').any(|known| known.as_bytes() == lowercase);
    match REFUSED.iter().find(|(names, _)| is_among(names)) {
        Some((_, why)) => Fault::new(format_args!(
            "ringkv does not support {}: {why}",
            name.to_uppercase()
        )),
        None => Fault::new(format_args!("unknown command '{name}'")),
    }
}

impl Family {
    /// Whether its keys are made of records that are written apart.
    pub fn has_elements(self) -> bool {
        matches!(self, Self::Hashes | Self::Sets)
    }
}

impl Command {
    pub fn writes(&self) -> bool {
        matches!(self.effect, Effect::WritesKey | Effect::Writes)
    }

    /// Whether its first argument is its only key.
    pub fn has_one_key(&self) -> bool {
        matches!(self.effect, Effect::ReadsKey | Effect::WritesKey)
    }

    /// Whether it reads or writes the keys of a namespace.
    pub fn is_on_data(&self) -> bool {
        !matches!(self.family, Family::Connection | Family::Channels)
            && !matches!(self.name, "script" | "function")
    }

    pub fn is_blocking_pop(&self) -> bool {
        matches!(self.family, Family::Lists | Family::SortedSets) && self.name.starts_with('b')
    }

    pub fn publishes(&self) -> bool {
        self.family == Family::Channels && self.writes()
    }

    /// Whether it begins or ends subscriptions.
    pub fn subscribes(&self) -> bool {
        self.name.ends_with("subscribe")
    }

    pub fn needs_login(&self) -> bool {
        !matches!(self.name, "hello" | "auth" | "quit" | "reset")
    }

    /// Whether it runs at once after `MULTI`, and is not queued.
    pub fn controls_transaction(&self) -> bool {
        matches!(self.name, "multi" | "exec" | "discard" | "quit" | "reset")
    }

    fn accepts(&self, words: usize) -> bool {
        if self.arity > 0 {
            words as i64 == self.arity
        } else {
            words as i64 >= -self.arity
        }
    }
}

impl Call {
    /// Whether two commands on one key each must run in order: the key is the same, and one writes
    /// it.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let either_writes = self.command.writes() || other.command.writes();
        either_writes && self.args.iter().next() == other.args.iter().next()
    }
}

impl From<Call> for Vec<Bytes> {
    fn from(mut call: Call) -> Self {
        [vec![call.command.name.into()], call.args.rest()].concat()
    }
}

impl TryFrom<Vec<Bytes>> for Call {
    type Error = Fault;

    fn try_from(words: Vec<Bytes>) -> Outcome<Self> {
        parse(words)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_manual_lists_every_command_and_no_other() {
        let manual =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/redis.md")).unwrap();
        let tables = manual
            .split_once("## Commands")
            .unwrap()
            .1
            .split_once("## Refused")
            .unwrap();
        let listed = |text: &str| -> BTreeSet<String> {
            let cells = text
                .lines()
                .filter_map(|line| line.strip_prefix("| `")?.split_once(" |"))
                .map(|(cell, _)| cell);
            cells
                .flat_map(|cell| cell.split(", "))
                .map(|name| name.trim_matches('`').to_lowercase())
                .collect()
        };
        assert_eq!(
            listed(tables.0),
            COMMANDS
                .values()
                .map(|command| command.name.to_owned())
                .collect()
        );
        for name in listed(tables.1) {
            let fault = parse(vec![name.clone().into()]).err().unwrap();
            assert!(fault.0.contains("does not support"), "{name}");
        }
    }
}
