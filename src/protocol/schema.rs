//! The JSON schemas of the settings that are written as scalars, for the OpenAPI document.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};

use super::{Changes, History, QuorumSetting, Ttl};

macro_rules! scalar_schema {
    ($($name:ty as $title:literal: $examples:tt,)*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                $title.into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({ "type": ["string", "number", "null"], "examples": $examples })
            }
        }
    )*};
}

scalar_schema! {
    QuorumSetting as "Quorum": ["one", "quorum", "all", "local_quorum", "each_quorum", 2],
    Ttl as "Ttl": ["30m", 1800, null],
    Changes as "Changes": ["24h", null],
    History as "History": [3, "10d", null],
}
