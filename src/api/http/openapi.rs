//! The OpenAPI description, made from the table of routes.

use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::operation::{Content, Operation};
use super::parameters::{Form, Parameter, Place};
use super::wire::Problem;

pub(super) fn describe(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut schemas, mut paths) = (settings.into_generator(), json!({}));
    for operation in operations {
        paths[operation.path.replace('*', "")][operation.method.as_str().to_lowercase()] =
            of(operation, &mut schemas);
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

fn of(operation: &Operation, schemas: &mut SchemaGenerator) -> Value {
    let in_path = operation.path.split('/').filter(|part| part.starts_with('{')).map(|part| {
        let name = part.trim_matches(['{', '*', '}']);
        let example = if name == "namespace" { "default" } else { name };
        json!({ "name": name, "in": "path", "required": true, "example": example, "schema": { "type": "string", "minLength": 1 } })
    });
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
    for (status, meaning, content) in &operation.answers {
        let mut response = json!({ "description": meaning });
        content
            .iter()
            .for_each(|content| response["content"] = media(content, schemas));
        responses.insert(status.to_string(), response);
    }
    let parameters: Vec<_> = in_path
        .chain(operation.parameters.iter().copied().map(parameter))
        .collect();
    let mut described =
        json!({ "summary": operation.summary, "parameters": parameters, "responses": responses });
    operation
        .body
        .iter()
        .for_each(|body| described["requestBody"] = json!({ "content": media(body, schemas) }));
    described
}

fn parameter(
    Parameter {
        name,
        place,
        form,
        meaning,
    }: &Parameter,
) -> Value {
    let schema = match form {
        Form::Flag => json!({ "type": "boolean" }),
        Form::Integer => json!({ "type": "integer" }),
        Form::Text("") => json!({ "type": "string" }),
        Form::Text(example) => json!({ "type": "string", "examples": [example] }),
    };
    let location = if *place == Place::Header {
        "header"
    } else {
        "query"
    };
    json!({ "name": name, "in": location, "required": *place == Place::Required, "description": meaning, "schema": schema })
}

fn media(content: &Content, schemas: &mut SchemaGenerator) -> Value {
    match content {
        Content::Media(media) => json!({ *media: {} }),
        Content::Json(schema) => json!({ "application/json": { "schema": schema(schemas) } }),
    }
}
