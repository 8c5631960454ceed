//! Library functions that are written in Rust.
//!
//! Each is called through a wrapper in `prelude.lua`, for two reasons. mlua panics if it has to hold
//! some 8,000 strings at once, so the arguments arrive in one table. And it raises errors as opaque
//! objects, so they leave as results, which the wrapper raises as the strings that scripts expect.

use std::cell::Cell;
use std::fmt::Display;
use std::rc::Rc;

use mlua::{Function, IntoLuaMulti, Lua, Table, Value};

use super::limits::{Exceeded, Limits};

/// The most values that a function returns, which leaves mlua room for others.
const MAX_RESULTS: usize = 7000;

/// What a library function raises.
pub enum Raised {
    /// The script's line is put before it.
    Message(String),
    Value(Value),
}

pub type Returned<T> = Result<T, Raised>;

/// Adds functions to the libraries of one interpreter.
pub struct Natives<'a> {
    pub lua: &'a Lua,
    pub limits: Rc<Limits>,
    /// The line from which the script last made a call.
    pub line: Rc<Cell<usize>>,
    /// Makes the wrapper of a function.
    pub wrap: Function,
}

/// One call of a library function. Its arguments are numbered from 1, as in Lua's messages.
pub struct Call<'a> {
    pub lua: &'a Lua,
    pub limits: &'a Limits,
    pub argument_count: usize,
    arguments: Table,
    name: &'static str,
}

impl Natives<'_> {
    /// A new global table.
    pub fn library(&self, name: &str) -> mlua::Result<Table> {
        let library = self.lua.create_table()?;
        self.lua.globals().raw_set(name, &library)?;
        Ok(library)
    }

    pub fn add<T: IntoLuaMulti>(
        &self,
        library: &Table,
        name: &'static str,
        run: impl Fn(&Call) -> Returned<T> + 'static,
    ) -> mlua::Result<()> {
        let limits = self.limits.clone();
        let line = self.line.clone();
        let native = move |lua: &Lua, (arguments, argument_count)| {
            let call = Call {
                lua,
                limits: &limits,
                argument_count,
                arguments,
                name,
            };
            match run(&call) {
                Ok(results) => (true, results).into_lua_multi(lua),
                Err(Raised::Value(value)) => (false, value).into_lua_multi(lua),
                Err(Raised::Message(text)) => {
                    (false, format!("user_script:{}: {text}", line.get())).into_lua_multi(lua)
                }
            }
        };
        let wrapped: Function = self.wrap.call(self.lua.create_function(native)?)?;
        library.raw_set(name, wrapped)
    }
}

impl Call<'_> {
    pub fn value(&self, position: usize) -> Returned<Value> {
        Ok(self.arguments.raw_get(position)?)
    }

    /// A number is turned into text, as everywhere in Lua.
    pub fn string(&self, position: usize) -> Returned<mlua::String> {
        let text = self.lua.coerce_string(self.value(position)?)?;
        text.ok_or_else(|| self.bad_argument(position, "string expected"))
    }

    pub fn number(&self, position: usize) -> Returned<f64> {
        let number = self.lua.coerce_number(self.value(position)?)?;
        number.ok_or_else(|| self.bad_argument(position, "number expected"))
    }

    /// Drops the fraction.
    pub fn integer(&self, position: usize) -> Returned<i64> {
        Ok(self.number(position)? as i64)
    }

    pub fn integer_or(&self, position: usize, default: i64) -> Returned<i64> {
        match self.value(position)? {
            Value::Nil => Ok(default),
            _ => self.integer(position),
        }
    }

    pub fn expect_count(&self, count: usize) -> Returned<()> {
        if self.argument_count == count {
            return Ok(());
        }
        let name = self.name;
        Err(Raised::new(format_args!(
            "wrong number of arguments to '{name}'"
        )))
    }

    pub fn bad_argument(&self, position: usize, cause: &str) -> Raised {
        let name = self.name;
        Raised::new(format_args!(
            "bad argument #{position} to '{name}' ({cause})"
        ))
    }
}

impl Raised {
    pub fn new(text: impl Display) -> Self {
        Self::Message(text.to_string())
    }
}

impl From<mlua::Error> for Raised {
    fn from(error: mlua::Error) -> Self {
        Self::new(error)
    }
}

impl From<Exceeded> for Raised {
    fn from(limit: Exceeded) -> Self {
        Self::new(limit)
    }
}

/// Adds to the results of a function that may have any number.
pub fn push_result(results: &mut Vec<Value>, value: Value) -> Returned<()> {
    if results.len() >= MAX_RESULTS {
        return Err(Raised::new("too many results"));
    }
    results.push(value);
    Ok(())
}

/// Lua 5.1 has only one kind of number, which mlua gives as two.
pub fn as_number(value: &Value) -> Option<f64> {
    match *value {
        Value::Integer(number) => Some(number as f64),
        Value::Number(number) => Some(number),
        _ => None,
    }
}

/// Lua's name for the type of a value.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Integer(_) => "number",
        other => other.type_name(),
    }
}

/// What the keys of a table are, for the formats that tell arrays from maps.
pub struct Keys {
    pub count: usize,
    /// `None` unless all are positive integers.
    pub highest: Option<usize>,
}

impl Keys {
    pub fn of(table: &Table, limits: &Limits) -> Returned<Self> {
        let mut count = 0;
        let mut highest = Some(0);
        for pair in table.pairs::<Value, Value>() {
            limits.spend(1)?;
            count += 1;
            highest = match pair? {
                (Value::Integer(key @ 1..), _) => highest.map(|it: usize| it.max(key as usize)),
                _ => None,
            };
        }
        Ok(Self { count, highest })
    }
}
