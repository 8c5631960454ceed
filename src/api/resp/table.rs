//! Every command: how many arguments it takes, which of them are keys, and who runs it.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::args::{Args, shown};
use super::reply::{Fault, Outcome};
use super::session::Session;
use super::slot::{self, Pure};
use super::{
    bits, expiry, fields, functions, hashes, keys, lcs, lists, script, server, sets, sorted,
    sorted_algebra, strings,
};

pub(super) struct Command {
    pub name: &'static str,
    /// With the name itself. Less than zero is a minimum.
    pub arity: i64,
    pub writes: bool,
    /// Whether its first argument is its only key.
    pub has_one_key: bool,
    run: Run,
    /// What a script runs for it.
    pub pure: Option<Pure>,
}

#[derive(Clone, Copy)]
enum Run {
    Data(for<'a> fn(&'a Session, Args) -> BoxFuture<'a, Outcome>),
    Session(for<'a> fn(&'a mut Session, Args) -> BoxFuture<'a, Outcome>),
    /// Its pure function, on the key's string or on its existence and expiry.
    OnString(Pure),
    OnAnyKey(Pure),
}

/// A command with its arguments.
pub(super) struct Call {
    pub command: &'static Command,
    pub args: Args,
}

/// `r` reads and `w` writes its one key. `R` and `W` do so with several keys, or with none.
macro_rules! commands {
    ($($names:literal $arity:literal $access:ident $how:ident($($handler:path),+);)*) => {
        [$(($names, $arity, stringify!($access), commands!(@$how $($handler),+)),)*]
    };
    (@data $handler:path) => { (Run::Data(|session, args| Box::pin($handler(session, args))), None) };
    (@data $handler:path, $pure:path) => { (Run::Data(|session, args| Box::pin($handler(session, args))), Some($pure as Pure)) };
    (@session $handler:path) => { (Run::Session(|session, args| Box::pin($handler(session, args))), None) };
    (@string $pure:path) => { (Run::OnString($pure), Some($pure as Pure)) };
    (@key $pure:path) => { (Run::OnAnyKey($pure), Some($pure as Pure)) };
}

pub(super) static COMMANDS: LazyLock<BTreeMap<&[u8], Command>> = LazyLock::new(|| {
    let rows = commands! {
        "hello" -1 R session(server::hello);
        "auth" -2 R session(server::auth);
        "quit" -1 R session(server::quit);
        "reset" 1 R session(server::reset);
        "select" 2 R session(server::select);
        "client" -2 R session(server::client);
        "multi" 1 R session(server::multi);
        "exec discard" 1 R session(server::exec);
        "ping" -1 R data(server::ping);
        "echo" 2 R data(server::ping);
        "info" -1 R data(server::info);
        "command" -1 R data(server::command);
        "config" -2 R data(server::config);
        "time" 1 R data(server::time);
        "readonly readwrite unwatch" 1 R data(server::ok);

        "del unlink" -2 W data(keys::delete, strings::delete);
        "exists touch" -2 R data(keys::exists, strings::exists);
        "type" 2 r data(keys::type_of);
        "expire pexpire expireat pexpireat" -3 w key(expiry::expire);
        "ttl pttl expiretime pexpiretime" 2 r key(expiry::time_left);
        "persist" 2 w key(expiry::persist);
        "scan" -2 R data(keys::scan);
        "keys" 2 R data(keys::keys);
        "randomkey" 1 R data(keys::random);
        "dbsize" 1 R data(keys::size);
        "flushdb flushall" -1 W data(keys::flush);
        "rename renamenx" 3 W data(keys::rename);
        "copy" -3 W data(keys::copy);

        "get" 2 r string(strings::get);
        "strlen" 2 r string(strings::length);
        "getrange substr" 4 r string(strings::get_range);
        "set" -3 w data(strings::set_at_once, strings::set);
        "setnx getset" 3 w data(strings::set_at_once, strings::set);
        "setex psetex" 4 w data(strings::set_at_once, strings::set);
        "getdel" 2 w string(strings::get_and_delete);
        "delifeq" 3 w string(strings::delete_if_equal);
        "getex" -2 w string(strings::get_and_expire);
        "setrange" 4 w string(strings::set_range);
        "append" 3 w data(strings::append_at_once, strings::append);
        "incr decr" 2 w data(strings::add_at_once, strings::add);
        "incrby decrby" 3 w data(strings::add_at_once, strings::add);
        "incrbyfloat" 3 w string(strings::add_float);
        "mget" -2 R data(strings::get_many);
        "mset msetnx" -3 W data(strings::set_many);
        "msetex" -4 W data(strings::set_many);
        "lcs" -3 R data(lcs::longest);
        "getbit" 3 r string(bits::get);
        "setbit" 4 w string(bits::set);
        "bitcount" -2 r string(bits::count);
        "bitpos" -3 r string(bits::position);
        "bitfield" -2 w string(bits::field);
        "bitfield_ro" -2 r string(bits::field);
        "bitop" -4 W data(bits::combine);

        "hset hmset" -4 w data(hashes::set);
        "hsetnx" 4 w data(hashes::set_if_absent);
        "hget hexists hstrlen" 3 r data(hashes::get);
        "hmget" -3 r data(hashes::get_many);
        "hdel" -3 w data(hashes::delete);
        "hgetall hkeys hvals" 2 r data(hashes::all);
        "hlen" 2 r data(hashes::length);
        "hincrby" 4 w data(hashes::add);
        "hincrbyfloat" 4 w data(hashes::add_float);
        "hrandfield" -2 r data(hashes::random);
        "hscan" -3 r data(hashes::scan);
        "hexpire hpexpire hexpireat hpexpireat" -6 w data(fields::expire);
        "hgetdel" -5 w data(fields::get_and_delete);
        "hgetex" -5 w data(fields::get_and_expire);
        "hsetex" -6 w data(fields::set_and_expire);
        "hpersist" -5 w data(fields::expire);
        "httl hpttl hexpiretime hpexpiretime" -5 r data(fields::expire);

        "sadd srem" -3 w data(sets::change);
        "sismember" 3 r data(sets::contains);
        "smismember" -3 r data(sets::contains);
        "smembers" 2 r data(sets::combine);
        "scard" 2 r data(sets::length);
        "spop" -2 w data(sets::pop);
        "srandmember" -2 r data(sets::random);
        "smove" 4 W data(sets::move_member);
        "sinter sunion sdiff" -2 R data(sets::combine);
        "sinterstore sunionstore sdiffstore" -3 W data(sets::combine);
        "sintercard" -3 R data(sets::count_common);
        "sscan" -3 r data(sets::scan);

        "zadd" -4 w data(sorted::add);
        "zincrby" 4 w data(sorted::add);
        "zrem" -3 w data(sorted::remove);
        "zscore" 3 r data(sorted::scores);
        "zmscore" -3 r data(sorted::scores);
        "zcard" 2 r data(sorted::count);
        "zcount zlexcount" 4 r data(sorted::count);
        "zrank zrevrank" -3 r data(sorted::rank);
        "zrange zrevrange zrangebyscore zrevrangebyscore zrangebylex zrevrangebylex" -4 r data(sorted::range);
        "zrangestore" -5 W data(sorted::range);
        "zremrangebyrank zremrangebyscore zremrangebylex" 4 w data(sorted::remove_range);
        "zpopmin zpopmax" -2 w data(sorted::pop);
        "zmpop" -4 W data(sorted::pop_first);
        "zrandmember" -2 r data(sorted::random);
        "zscan" -3 r data(sorted::scan);
        "zunion zinter zdiff zintercard" -3 R data(sorted_algebra::combine);
        "zunionstore zinterstore zdiffstore" -4 W data(sorted_algebra::combine);

        "lpush rpush lpushx rpushx" -3 w data(lists::push);
        "lpop rpop" -2 w data(lists::pop);
        "lmpop" -4 W data(lists::pop_first);
        "llen" 2 r data(lists::length);
        "lrange" 4 r data(lists::range);
        "lindex" 3 r data(lists::index);
        "lpos" -3 r data(lists::position);
        "lset" 4 w data(lists::set);
        "linsert" 5 w data(lists::insert);
        "lrem" 4 w data(lists::remove);
        "ltrim" 4 w data(lists::trim);
        "lmove" 5 W data(lists::move_item);
        "rpoplpush" 3 W data(lists::move_item);

        "eval evalsha" -3 W data(script::eval);
        "script" -2 R data(script::manage);
        "fcall" -3 W data(functions::call);
        "function" -2 W data(functions::manage);
    };
    let commands = rows.into_iter().flat_map(
        |(names, arity, access, (run, pure)): (&'static str, _, &str, _)| {
            let (writes, has_one_key) = (matches!(access, "w" | "W"), matches!(access, "r" | "w"));
            names.split(' ').map(move |name| {
                (
                    name.as_bytes(),
                    Command {
                        name,
                        arity,
                        writes,
                        has_one_key,
                        run,
                        pure,
                    },
                )
            })
        },
    );
    commands.collect()
});

/// What ringkv cannot honour, and why.
const REFUSED: [(&str, &str); 6] = [
    (
        "watch",
        "transactions have no isolation; use SET with IFEQ, or a script",
    ),
    (
        "blpop brpop blmove blmpop brpoplpush bzpopmin bzpopmax bzmpop",
        "nothing blocks; poll with the plain pop",
    ),
    (
        "subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe publish spublish pubsub",
        "there is no pub/sub",
    ),
    (
        "xadd xread xreadgroup xrange xrevrange xlen xgroup xack xdel xtrim xinfo xclaim xautoclaim xpending xsetid",
        "there are no streams",
    ),
    (
        "pfadd pfcount pfmerge geoadd geosearch geopos geodist dump restore sort sort_ro",
        "that command is not built",
    ),
    (
        "cluster replicaof slaveof sentinel wait waitaof",
        "each node passes for one standalone server, and replicates by itself",
    ),
];

impl Call {
    pub fn of(words: Vec<Bytes>) -> Outcome<Self> {
        let mut args = Args::new("", words);
        let name = args.bytes()?;
        let lower = name[..name.len().min(32)].to_ascii_lowercase();
        let Some(command) = COMMANDS.get(&lower[..]) else {
            let refused = REFUSED
                .iter()
                .find(|(names, _)| names.split(' ').any(|known| known.as_bytes() == lower));
            return Err(match refused {
                Some((_, why)) => Fault::new(format_args!(
                    "ringkv does not support {}: {why}",
                    shown(&name).to_uppercase()
                )),
                None => Fault::new(format_args!("unknown command '{}'", shown(&name))),
            });
        };
        let count = args.len() as i64 + 1;
        if count != command.arity && (command.arity > 0 || count < -command.arity) {
            return Err(Fault::arity(command.name));
        }
        args.command = command.name;
        Ok(Self { command, args })
    }

    pub async fn run(self, session: &Session) -> Outcome {
        match self.command.run {
            Run::Data(handler) => handler(session, self.args).await,
            Run::OnString(pure) => {
                Box::pin(slot::on_string(
                    session,
                    self.args,
                    self.command.writes,
                    pure,
                ))
                .await
            }
            Run::OnAnyKey(pure) => Box::pin(slot::on_any_key(session, self.args, pure)).await,
            Run::Session(_) => Err(Fault::new("the command cannot run beside others")),
        }
        .map_err(|fault| session.admit().err().unwrap_or(fault))
    }

    pub async fn run_alone(self, session: &mut Session) -> Outcome {
        if let Run::Session(handler) = self.command.run {
            handler(session, self.args).await
        } else {
            self.run(session).await
        }
    }

    pub fn is_on_keys(&self) -> bool {
        self.command.has_one_key
    }

    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.command.writes || other.command.writes)
            && self.args.iter().next() == other.args.iter().next()
    }

    pub fn is_for_strangers(&self) -> bool {
        matches!(self.command.name, "hello" | "auth" | "quit" | "reset")
    }

    pub fn steers_transaction(&self) -> bool {
        matches!(
            self.command.name,
            "multi" | "exec" | "discard" | "quit" | "reset"
        )
    }

    pub fn weight(&self) -> usize {
        self.args
            .iter()
            .fold(64, |weight, word| weight + 32 + word.len())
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
            let fault = Call::of(vec![name.clone().into()]).err().unwrap();
            assert!(fault.0.contains("does not support"), "{name}");
        }
    }
}
