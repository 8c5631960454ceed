//! The OpenAPI description, made from the table of routes.

use http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use super::operation::{Content, Operation};
use super::parameters::{OF_ERROR, Parameter, Place, ValueType};
use super::wire::Problem;

pub(super) fn describe(operations: &[Operation]) -> Value {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let mut schemas = settings.into_generator();
    let mut paths = json!({});
    for operation in operations {
        let path = operation.path.replace('*', "");
        let heads = (operation.method == Method::GET).then_some(&Method::HEAD);
        for method in std::iter::once(&operation.method).chain(heads) {
            paths[&path][method.as_str().to_lowercase()] =
                describe_operation(operation, method, &mut schemas);
        }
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

/// The method and the words of the path, as in `get_maps_field` for `GET /v1/maps/{namespace}/{key}/{*field}`.
/// Generated clients name their functions by it, so it must never change.
fn operation_id(method: &Method, path: &str) -> String {
    let segments = Vec::from_iter(path.trim_start_matches("/v1").split('/'));
    let (last, earlier) = segments.split_last().unwrap_or((&"", &[]));
    let fixed = earlier.iter().filter(|segment| !segment.starts_with('{'));
    let words = fixed
        .chain([last])
        .flat_map(|segment| segment.split(|c: char| !c.is_alphanumeric()));
    let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
    let resource = if words.is_empty() {
        "dashboard".into()
    } else {
        words.join("_")
    };
    format!("{}_{resource}", method.as_str().to_lowercase())
}

fn describe_operation(
    operation: &Operation,
    method: &Method,
    schemas: &mut SchemaGenerator,
) -> Value {
    let mut responses = describe_responses(operation, schemas);
    if method == Method::HEAD {
        for response in responses.values_mut().filter_map(Value::as_object_mut) {
            response.remove("content");
        }
    }
    let in_path = operation
        .path
        .split('/')
        .filter(|segment| segment.starts_with('{'))
        .map(describe_path_parameter);
    let others = operation.parameters.iter().copied().map(describe_parameter);
    let parameters: Vec<_> = in_path.chain(others).collect();

    let mut described = json!({
        "operationId": operation_id(method, operation.path),
        "summary": operation.summary,
        "parameters": parameters,
        "responses": responses,
    });
    for body in &operation.bodies {
        if let Value::Object(content) = describe_content(body, schemas) {
            for (media_type, description) in content {
                described["requestBody"]["content"][media_type] = description;
            }
        }
    }
    described
}

fn describe_responses(operation: &Operation, schemas: &mut SchemaGenerator) -> Map<String, Value> {
    let problem =
        json!({ "application/problem+json": { "schema": schemas.subschema_for::<Problem>() } });
    let headers = || operation.response_headers.iter().copied();
    // A 404 has a context too.
    let of_errors = describe_headers(headers().chain(OF_ERROR));
    let mut responses = Map::new();
    for (class, meaning) in [
        ("4XX", "The request is refused, or finds nothing"),
        ("5XX", "The cluster cannot serve it now"),
    ] {
        responses.insert(
            class.into(),
            json!({ "description": meaning, "headers": of_errors, "content": problem }),
        );
    }
    for spec in &operation.responses {
        let mut response =
            json!({ "description": spec.meaning, "headers": describe_headers(headers()) });
        if let Some(content) = &spec.content {
            response["content"] = describe_content(content, schemas);
        }
        responses.insert(spec.status.to_string(), response);
    }
    responses
}

fn describe_headers<'a>(headers: impl Iterator<Item = &'a Parameter>) -> Map<String, Value> {
    let describe = |header: &Parameter| json!({ "description": header.meaning, "schema": { "type": "string" } });
    headers
        .map(|header| (header.name.into(), describe(header)))
        .collect()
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
