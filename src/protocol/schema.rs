//! The JSON schemas of the settings that are written as scalars, for the OpenAPI document.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Changes, History, Quorum, Ttl};

macro_rules! scalar_schema {
    ($($name:ty: $examples:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number", "null"], "examples": $examples })
            }
        }
    )*};
}

scalar_schema! {
    Quorum: ["one", "quorum", "all", 2],
    Ttl: ["30m", 1800, null],
    Changes: ["24h", null],
    History: [3, "10d", null],
}
