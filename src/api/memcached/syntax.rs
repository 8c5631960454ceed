//! Reads the first line of a command. Its errors are worded as Memcached's.

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;

use super::command::{Command, GetOptions, Line, Meta, MetaVerb, Mode, Step, Store, number};

pub const MAX_KEY: usize = 250;
const MAX_OPAQUE: usize = 32;
const UNKNOWN: &str = "ERROR";
pub const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format";
const BAD_EXPTIME: &str = "CLIENT_ERROR invalid exptime argument";
/// Clients choose their commands by the number at the beginning.
pub const VERSION: &str = concat!("VERSION 1.6.0-ringkv-", env!("CARGO_PKG_VERSION"));

/// The error is the reply.
type Parsed<T> = Result<T, &'static str>;

/// What follows a line.
#[derive(Clone, Copy, PartialEq)]
pub enum Follows {
    Command,
    /// A value of this length, and a line end.
    Value(usize),
    /// A value of unknown length, which could pass for commands.
    Garbage,
}

/// `line` is without its end.
pub fn parse(line: &[u8]) -> (Line, Follows) {
    let words = line
        .split(|&byte| byte == b' ')
        .filter(|word| !word.is_empty());
    let words = Vec::from_iter(words);
    let (name, mut args) = match words.split_first() {
        Some((name, args)) => (*name, args),
        None => (&b""[..], &[][..]),
    };
    let least_args = match name {
        b"flush_all" | b"verbosity" => 0,
        b"delete" => 1,
        b"incr" | b"decr" | b"touch" => 2,
        b"cas" => 5,
        _ if mode_of(name).is_some() => 4,
        _ => usize::MAX,
    };
    let noreply = args.len() > least_args && args.last() == Some(&&b"noreply"[..]);
    if noreply {
        args = &args[..args.len() - 1];
    }

    let length_at = match name {
        b"ms" => Some(1),
        _ => mode_of(name).map(|_| 3),
    };
    let follows = match length_at.map(|at| args.get(at).and_then(|it| number::<u32>(it))) {
        None => Follows::Command,
        Some(Some(length)) => Follows::Value(length as usize),
        Some(None) => Follows::Garbage,
    };
    let command = command(name, args).unwrap_or_else(Command::Fixed);
    (Line { command, noreply }, follows)
}

/// Whether a line that begins so may name many keys.
pub fn may_be_long(beginning: &[u8]) -> bool {
    [&b"get "[..], b"gets ", b"gat ", b"gats "]
        .iter()
        .any(|name| beginning.starts_with(name))
}

fn command(name: &[u8], args: &[&[u8]]) -> Parsed<Command> {
    Ok(match (name, args) {
        (b"get" | b"gets", keys @ [_, ..]) => get(name, None, keys)?,
        (b"gat" | b"gats", [time, keys @ ..]) => {
            get(name, Some(exptime(time).ok_or(BAD_EXPTIME)?), keys)?
        }
        (b"cas", [key, flags, time, length, token]) => {
            let token = Some(number(token).ok_or(BAD_FORMAT)?);
            store(Mode::Set, [key, flags, time, length], token)?
        }
        (_, [key, flags, time, length]) if name != b"cas" && mode_of(name).is_some() => store(
            mode_of(name).ok_or(UNKNOWN)?,
            [key, flags, time, length],
            None,
        )?,
        (b"delete", [word] | [word, b"0"]) => Command::Delete { key: key(word)? },
        (b"delete", [_, _]) => {
            return Err("CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]");
        }
        (b"incr" | b"decr", [word, by]) => {
            let key = key(word)?;
            let by = number(by).ok_or("CLIENT_ERROR invalid numeric delta argument")?;
            let step = if name == b"incr" {
                Step::Up(by)
            } else {
                Step::Down(by)
            };
            Command::Adjust { key, step }
        }
        (b"touch", [word, time]) => Command::Touch {
            key: key(word)?,
            exptime: exptime(time).ok_or(BAD_EXPTIME)?,
        },
        (b"mg", [key, flags @ ..]) => meta(MetaVerb::Get, key, flags)?,
        (b"ms", [key, length, flags @ ..]) => {
            number::<u32>(length).ok_or(BAD_FORMAT)?;
            meta(MetaVerb::Set, key, flags)?
        }
        (b"md", [key, flags @ ..]) => meta(MetaVerb::Delete, key, flags)?,
        (b"ma", [key, flags @ ..]) => meta(MetaVerb::Arithmetic, key, flags)?,
        (b"mg" | b"ms" | b"md" | b"ma", _) => return Err(BAD_FORMAT),
        (b"mn", _) => Command::Fixed("MN"),
        (b"flush_all", []) => Command::Flush,
        (b"flush_all", [delay]) => match exptime(delay).ok_or(BAD_EXPTIME)? {
            ..=0 => Command::Flush,
            _ => return Err("CLIENT_ERROR ringkv takes no delay for flush_all"),
        },
        (b"stats", _) => Command::Stats {
            group: args.first().map(|it| Bytes::copy_from_slice(it)),
        },
        (b"version", _) => Command::Fixed(VERSION),
        (b"verbosity", [_]) => Command::Fixed("OK"),
        (b"quit", _) => Command::Quit,
        _ => return Err(UNKNOWN),
    })
}

fn mode_of(name: &[u8]) -> Option<Mode> {
    Some(match name {
        b"set" | b"cas" => Mode::Set,
        b"add" => Mode::Add,
        b"replace" => Mode::Replace,
        b"append" => Mode::Append,
        b"prepend" => Mode::Prepend,
        _ => return None,
    })
}

fn get(name: &[u8], exptime: Option<i64>, keys: &[&[u8]]) -> Parsed<Command> {
    Ok(Command::Get {
        keys: keys.iter().map(|it| key(it)).collect::<Parsed<_>>()?,
        options: GetOptions {
            with_token: name.ends_with(b"s"),
            exptime,
        },
    })
}

fn store(
    mode: Mode,
    [word, flags, time, length]: [&[u8]; 4],
    token: Option<u64>,
) -> Parsed<Command> {
    number::<u32>(length).ok_or(BAD_FORMAT)?;
    Ok(Command::Store(Store {
        mode,
        key: key(word)?,
        flags: number(flags).ok_or(BAD_FORMAT)?,
        exptime: exptime(time).ok_or(BAD_FORMAT)?,
        token,
        bytes: Bytes::new(),
    }))
}

fn meta(verb: MetaVerb, word: &[u8], flags: &[&[u8]]) -> Parsed<Command> {
    let mut meta = Meta {
        verb,
        key: key(word)?,
        flags: Vec::new(),
        bytes: Bytes::new(),
    };
    for flag in flags {
        let (&letter, argument) = flag.split_first().ok_or(BAD_FORMAT)?;
        if meta.has(letter) {
            return Err("CLIENT_ERROR duplicate flag");
        }
        check_flag(verb, letter, argument)?;
        meta.flags.push(Bytes::copy_from_slice(flag));
    }
    if meta.has(b'b') {
        let decoded = BASE64_STANDARD.decode(word);
        meta.key = decoded
            .map_err(|_| "CLIENT_ERROR error decoding key")?
            .into();
    }
    Ok(Command::Meta(meta))
}

fn check_flag(verb: MetaVerb, letter: u8, argument: &[u8]) -> Parsed<()> {
    let (taken, unsupported) = match verb {
        MetaVerb::Get => ("cfstuvNRT", "hlEC"),
        MetaVerb::Set => ("cCFMT", "IENs"),
        MetaVerb::Delete => ("CIT", "Ex"),
        MetaVerb::Arithmetic => ("ctvCDJMNT", "E"),
    };
    // `P` and `L` are for proxies.
    if unsupported.as_bytes().contains(&letter) {
        return Err("CLIENT_ERROR ringkv does not support this flag");
    } else if !taken.as_bytes().contains(&letter) && !b"bkqOPL".contains(&letter) {
        return Err("CLIENT_ERROR invalid flag");
    }
    let is_sound = match (letter, verb) {
        (b'N' | b'R' | b'T', _) => exptime(argument).is_some(),
        (b'C' | b'D' | b'J', _) => number::<u64>(argument).is_some(),
        (b'F', _) => number::<u32>(argument).is_some(),
        (b'M', MetaVerb::Set) => matches!(argument, b"E" | b"A" | b"P" | b"R" | b"S"),
        (b'M', _) => matches!(argument, b"I" | b"+" | b"D" | b"-"),
        (b'O', _) if argument.len() > MAX_OPAQUE => {
            return Err("CLIENT_ERROR opaque token too long");
        }
        _ => true,
    };
    is_sound
        .then_some(())
        .ok_or("CLIENT_ERROR bad token in command line format")
}

fn key(word: &[u8]) -> Parsed<Bytes> {
    (word.len() <= MAX_KEY)
        .then(|| Bytes::copy_from_slice(word))
        .ok_or(BAD_FORMAT)
}

fn exptime(word: &[u8]) -> Option<i64> {
    number(word).filter(|&time| time <= u32::MAX.into())
}

/// A reply of one line.
pub fn line(text: &str) -> Vec<u8> {
    [text.as_bytes(), b"\r\n"].concat()
}
