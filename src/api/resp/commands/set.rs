//! `SET`, the older commands that it has replaced, and `GETEX`, which shares its options.

use bytes::Bytes;

use super::expiry::{expiry_time, invalid_expiry, known_time};
use super::slot::{Slot, latest_value, ttl_until};
use super::slot_requests;
use crate::api::resp::session::Session;
use crate::api::resp::wire::number::parse_integer;
use crate::api::resp::wire::{Args, Fault, OK, Outcome, Reply};
use crate::protocol::{
    CasRequest, Condition, Decision, KeyOp, Summary, Type, Value, not_for_large_values,
};

/// The options of `SET`, and of `MSETEX`, `HSETEX`, `GETEX` and `HGETEX`, which each take some of
/// them.
#[derive(Default)]
pub struct SetOptions {
    /// Empty for the commands that take several values, or none.
    value: Bytes,
    /// `XX` is `true`, and `NX` is `false`.
    pub must_exist: Option<bool>,
    /// `FXX` is `true`, and `FNX` is `false`.
    pub fields_must_exist: Option<bool>,
    /// `IFEQ`.
    must_equal: Option<Bytes>,
    /// `GET`.
    returns_previous: bool,
    /// `KEEPTTL`.
    pub keeps_expiry: bool,
    /// `PERSIST`.
    removes_expiry: bool,
    /// In milliseconds since 1970.
    pub expires: Option<i64>,
}

/// What a `SET` did.
pub struct SetResult {
    pub is_written: bool,
    previous: Option<Bytes>,
}

/// An expiry as the client gave it. It is checked last, since Redis reports syntax errors first.
struct RawExpiry {
    unit: String,
    amount: Bytes,
}

impl SetOptions {
    /// Parses the arguments after the key.
    pub fn parse(args: &mut Args, now: i64) -> Outcome<Self> {
        let command = args.command;
        let mut options = Self::default();
        let mut expiry = None;
        match command {
            "setex" | "psetex" => {
                expiry = Some(RawExpiry {
                    unit: command.to_owned(),
                    amount: args.bytes()?,
                })
            }
            "setnx" | "msetnx" => options.must_exist = Some(false),
            "getset" => options.returns_previous = true,
            _ => {}
        }
        if matches!(command, "set" | "setex" | "psetex" | "setnx" | "getset") {
            options.value = args.bytes()?;
        }

        while let Some(option) = args.option() {
            options.parse_option(option, args, &mut expiry)?;
        }
        if let Some(expiry) = expiry {
            options.expires = Some(expiry.time(command, known_time(now)?)?);
        }
        Ok(options)
    }

    /// An option that the command lacks, or that contradicts an earlier one, is a syntax error.
    fn parse_option(
        &mut self,
        option: String,
        args: &mut Args,
        expiry: &mut Option<RawExpiry>,
    ) -> Outcome<()> {
        let command = args.command;
        let is_getex = command.ends_with("getex");
        match &option[..] {
            "NX" | "XX" if !is_getex && self.must_equal.is_none() => {
                set_consistently(&mut self.must_exist, option == "XX")?;
            }
            "FNX" | "FXX" if command == "hsetex" => {
                set_consistently(&mut self.fields_must_exist, option == "FXX")?;
            }
            "IFEQ"
                if command == "set" && self.must_exist.is_none() && self.must_equal.is_none() =>
            {
                self.must_equal = Some(args.bytes()?);
            }
            "GET" if command == "set" => self.returns_previous = true,
            "KEEPTTL" if !is_getex && expiry.is_none() => self.keeps_expiry = true,
            "PERSIST" if is_getex && expiry.is_none() => self.removes_expiry = true,
            "EX" | "PX" | "EXAT" | "PXAT" if !self.keeps_expiry && !self.removes_expiry => {
                if expiry.as_ref().is_some_and(|given| given.unit != option) {
                    return Err(Fault::SYNTAX);
                }
                *expiry = Some(RawExpiry {
                    unit: option,
                    amount: args.bytes()?,
                });
            }
            _ => return Err(Fault::SYNTAX),
        }
        Ok(())
    }

    /// Writes one key with these options, all but `IFEQ`. `None` deletes it.
    pub async fn write(
        &self,
        session: &Session,
        key: &Bytes,
        value: Option<Value>,
    ) -> Outcome<SetResult> {
        let mut found = Summary::default();
        if self.keeps_expiry {
            found = session.on_key(key, KeyOp::DescribeEnd).await?;
        } else if self.must_exist == Some(true) && !self.returns_previous {
            found = session.describe(key).await?;
        }
        let ttl = if self.keeps_expiry {
            slot_requests::ttl_to_keep(&found)
        } else {
            self.expires.map(ttl_until)
        };

        if !self.needs_cas(found.holds) {
            match value {
                Some(value) => session.replace(key, value, ttl).await?,
                None => _ = session.delete(key).await?,
            }
            return Ok(SetResult {
                is_written: true,
                previous: None,
            });
        }

        let request = CasRequest {
            conditions: Vec::from_iter(self.must_exist.map(Condition::exists)),
            return_previous: self.returns_previous,
            ..CasRequest::put_or_delete(value)
        };
        let decision: Decision = if self.keeps_expiry {
            slot_requests::put_keeping_expiry(session, key, None, request, found).await?
        } else {
            session.on_field(key, None, request.into(), ttl).await?
        };
        Ok(SetResult {
            is_written: decision.met,
            previous: latest_value(&decision.entries),
        })
    }

    async fn set(&self, session: &Session, command: &str, key: &Bytes, value: Value) -> Outcome {
        // To an absent key that is no change, and no watcher is told of one.
        let has_expired = self.expires.is_some_and(|time| time <= session.now());
        let result = self
            .write(session, key, (!has_expired).then_some(value))
            .await?;
        Ok(self.reply(command, result))
    }

    /// `holds` is the key's type, if `XX` or `KEEPTTL` has had it read.
    fn needs_cas(&self, holds: Option<Type>) -> bool {
        match self.must_exist {
            _ if self.returns_previous => true,
            None if !self.keeps_expiry => false,
            Some(false) => true,
            // A conditional write cannot remove the elements of these types. So for them, that
            // read is all the check there is.
            _ => !matches!(holds, Some(Type::Map | Type::Set | Type::Counter)),
        }
    }

    fn reply(&self, command: &str, result: SetResult) -> Reply {
        if command == "setnx" {
            result.is_written.into()
        } else if self.returns_previous {
            result.previous.into()
        } else if result.is_written {
            OK
        } else {
            Reply::Null
        }
    }
}

fn set_consistently(setting: &mut Option<bool>, value: bool) -> Outcome<()> {
    if *setting == Some(!value) {
        return Err(Fault::SYNTAX);
    }
    *setting = Some(value);
    Ok(())
}

impl RawExpiry {
    fn time(&self, command: &str, now: i64) -> Outcome<i64> {
        let amount = parse_integer(&self.amount).ok_or(Fault::NOT_INTEGER)?;
        // Only the commands on fields take zero.
        let min_amount = if command.starts_with('h') { 0 } else { 1 };
        if amount < min_amount {
            return Err(invalid_expiry(command));
        }
        expiry_time(&self.unit, amount, now).ok_or_else(|| invalid_expiry(command))
    }
}

/// `SET` with `IFEQ`.
fn set_if_equal(mut args: Args, slot: &mut Slot) -> Outcome {
    let options = SetOptions::parse(&mut args, slot.now)?;
    let previous = slot.value.clone();
    let is_written = options.must_equal == previous;

    if is_written {
        let expires = if options.keeps_expiry {
            slot.expires
        } else {
            options.expires
        };
        slot.write(options.value.clone());
        slot.expire_at(expires);
    }
    Ok(options.reply(
        args.command,
        SetResult {
            is_written,
            previous,
        },
    ))
}

/// `SET`. Only `IFEQ` has to read the value first.
pub async fn set(session: &Session, all_args: Args) -> Outcome {
    let mut args = all_args.clone();
    let key = args.bytes()?;
    let options = SetOptions::parse(&mut args, session.now())?;
    if options.must_equal.is_some() {
        return slot_requests::write_string(session, all_args, set_if_equal).await;
    }

    let value = options.value.clone().into();
    options.set(session, args.command, &key, value).await
}

/// `SET`, with `value` in place of the one among its arguments.
pub async fn set_large(session: &Session, mut args: Args, value: Value) -> Outcome {
    let key = args.bytes()?;
    let options = SetOptions::parse(&mut args, session.now())?;
    if options.must_equal.is_some() {
        return Err(not_for_large_values().into());
    }
    options.set(session, args.command, &key, value).await
}

/// `GETEX`.
pub fn get_and_expire(mut args: Args, slot: &mut Slot) -> Outcome {
    let options = SetOptions::parse(&mut args, slot.now)?;
    let value = slot.value.clone();
    if value.is_some() && (options.removes_expiry || options.expires.is_some()) {
        slot.expire_at(options.expires);
    }
    Ok(value.into())
}
