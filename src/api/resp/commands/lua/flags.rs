//! What a script declares in its `#!lua` line, or a function when it is registered.

use crate::api::resp::wire::{Fault, Outcome, printable};

/// All but the first concern limits and modes that ringkv does not have.
const FLAGS: [&str; 5] = [
    "no-writes",
    "allow-oom",
    "allow-stale",
    "no-cluster",
    "allow-cross-slot-keys",
];

#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    Allowed,
    Refused,
}

pub struct Script<'a> {
    /// It keeps the line break after a `#!` line, so that its lines keep their numbers.
    pub body: &'a [u8],
    /// `None` without such a line.
    pub declared: Option<Writes>,
}

impl Writes {
    pub fn of_flags(flags: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        if flags.into_iter().any(|flag| flag.as_ref() == "no-writes") {
            Self::Refused
        } else {
            Self::Allowed
        }
    }
}

impl<'a> Script<'a> {
    pub fn parse(source: &'a [u8]) -> Outcome<Self> {
        if !source.starts_with(b"#!") {
            return Ok(Self {
                body: source,
                declared: None,
            });
        }
        let end = memchr::memchr(b'\n', source);
        let (line, body) =
            source.split_at(end.ok_or_else(|| Fault::new("Invalid script shebang"))?);
        let line = String::from_utf8_lossy(line);
        let mut words = line.split_ascii_whitespace();
        if words.next() != Some("#!lua") {
            return Err(Fault::new("Unexpected engine in script shebang"));
        }

        let mut flags = Vec::new();
        for option in words {
            let unknown = || {
                Fault::new(format_args!(
                    "Unknown lua shebang option: {}",
                    printable(option.as_bytes())
                ))
            };
            let names = option.strip_prefix("flags=").ok_or_else(unknown)?;
            flags.extend(names.split_terminator(','));
        }
        if let Some(unknown) = flags.iter().find(|flag| !FLAGS.contains(flag)) {
            let flag = printable(unknown.as_bytes());
            return Err(Fault::new(format_args!(
                "Unexpected flag in script shebang: {flag}"
            )));
        }
        Ok(Self {
            body,
            declared: Some(Writes::of_flags(flags)),
        })
    }
}
