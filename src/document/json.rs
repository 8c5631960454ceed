//! JSON that is parsed one level at a time. A part that is not asked for stays text, so numbers keep every digit.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// The top level of some JSON.
pub enum Json<'a> {
    Object(Members<'a, &'a RawValue>),
    Array(&'a RawValue),
    String(Cow<'a, str>),
    Number(&'a str),
    Boolean,
    Null,
    Invalid,
}

/// The members of an object, in their order. A name may come twice.
pub struct Members<'a, T>(pub Vec<(Cow<'a, str>, T)>);

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Json<'a> {
    pub fn parse(bytes: &'a [u8]) -> Self {
        let bytes = without_byte_order_mark(bytes);
        if bytes.trim_ascii_start().starts_with(b"{") {
            return serde_json::from_slice(bytes).map_or(Self::Invalid, Self::Object);
        }
        serde_json::from_slice(bytes).map_or(Self::Invalid, Self::of)
    }

    pub fn of(raw: &'a RawValue) -> Self {
        let text = raw.get();
        let parsed = match text.as_bytes()[0] {
            b'{' => serde_json::from_str(text).map(Self::Object),
            b'[' => Ok(Self::Array(raw)),
            b'"' => serde_json::from_str(text).map(|Text(text)| Self::String(text)),
            b't' | b'f' => Ok(Self::Boolean),
            b'n' => Ok(Self::Null),
            _ => Ok(Self::Number(text)),
        };
        parsed.unwrap_or(Self::Invalid)
    }
}

impl<T> Members<'_, T> {
    /// Of several with one name, the last counts.
    pub fn get(&self, name: &str) -> Option<&T> {
        let found = self.0.iter().rfind(|(other, _)| other == name);
        found.map(|(_, value)| value)
    }
}

pub(super) fn without_byte_order_mark(bytes: &[u8]) -> &[u8] {
    bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes)
}

/// Visits the elements of an array with their positions. There may be millions, so they are not collected.
pub(super) fn for_each_element(array: &RawValue, visit: impl FnMut(usize, &RawValue)) {
    struct Elements<F>(F);

    impl<'de, F: FnMut(usize, &RawValue)> Visitor<'de> for Elements<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
            let mut position = 0;
            while let Some(element) = array.next_element()? {
                (self.0)(position, element);
                position += 1;
            }
            Ok(())
        }
    }

    let outcome = array.deserialize_seq(Elements(visit));
    debug_assert!(outcome.is_ok(), "a raw value is valid JSON");
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Members<'de, T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct InOrder<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> Visitor<'de> for InOrder<T> {
            type Value = Members<'de, T>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(8);
                while let Some((Text(name), value)) = object.next_entry()? {
                    members.push((name, value));
                }
                Ok(Members(members))
            }
        }

        deserializer.deserialize_map(InOrder(PhantomData))
    }
}
