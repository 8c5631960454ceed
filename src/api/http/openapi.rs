//! The OpenAPI description, made from the table of routes.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::operation::{Content, Operation};
use super::parameters::{Parameter, Place, ValueType};
use super::wire::Problem;

pub(super) fn describe(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for operation in operations {
        let path = operation.path.replace('*', "");
        let method = operation.method.as_str().to_lowercase();
        paths[path][method] = describe_operation(operation, &mut schemas);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "ringkv", "version": env!("CARGO_PKG_VERSION"), "description": env!("CARGO_PKG_DESCRIPTION") },
        "paths": paths,
        "security": [{}, { "token": [] }],
        "components": {
            "schemas": schemas.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn describe_operation(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let responses = describe_responses(operation, schemas);
    let in_path = operation
        .path
        .split('/')
        .filter(|segment| segment.starts_with('{'))
        .map(describe_path_parameter);
    let others = operation.parameters.iter().copied().map(describe_parameter);
    let parameters: Vec<_> = in_path.chain(others).collect();

    let mut described = json!({
        "summary": operation.summary,
        "parameters": parameters,
        "responses": responses,
    });
    if let Some(body) = &operation.body {
        described["requestBody"] = json!({ "content": describe_content(body, schemas) });
    }
    described
}

fn describe_responses(operation: &Operation, schemas: &mut SchemaGenerator) -> Map<String, Value> {
    let problem =
        json!({ "application/problem+json": { "schema": schemas.subschema_for::<Problem>() } });
    let mut responses = Map::new();
    for (class, meaning) in [
        ("4XX", "The request is refused, or finds nothing"),
        ("5XX", "The cluster cannot serve it now"),
    ] {
        responses.insert(
            class.into(),
            json!({ "description": meaning, "content": problem }),
        );
    }
    for spec in &operation.responses {
        let mut response = json!({ "description": spec.meaning });
        if let Some(content) = &spec.content {
            response["content"] = describe_content(content, schemas);
        }
        responses.insert(spec.status.to_string(), response);
    }
    responses
}

/// `segment` is like `{namespace}` or `{*key}`.
fn describe_path_parameter(segment: &str) -> Value {
    let name = segment.trim_matches(['{', '*', '}']);
    let example = if name == "namespace" { "default" } else { name };
    json!({
        "name": name,
        "in": "path",
        "required": true,
        "example": example,
        "schema": { "type": "string", "minLength": 1 },
    })
}

fn describe_parameter(parameter: &Parameter) -> Value {
    let schema = match parameter.value_type {
        ValueType::Flag => json!({ "type": "boolean" }),
        ValueType::Integer => json!({ "type": "integer" }),
        ValueType::Text("") => json!({ "type": "string" }),
        ValueType::Text(example) => json!({ "type": "string", "examples": [example] }),
    };
    let location = if parameter.place == Place::Header {
        "header"
    } else {
        "query"
    };
    json!({
        "name": parameter.name,
        "in": location,
        "required": parameter.place == Place::RequiredQuery,
        "description": parameter.meaning,
        "schema": schema,
    })
}

fn describe_content(content: &Content, schemas: &mut SchemaGenerator) -> Value {
    match content {
        Content::Media(media) => json!({ *media: {} }),
        Content::Json(schema) => json!({ "application/json": { "schema": schema(schemas) } }),
    }
}
