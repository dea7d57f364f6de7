//! Generates the OpenAPI document from the routes.

use actix_web::http::Method;
use schemars::SchemaGenerator;
use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::auth::Scope;
use crate::parameter::ParameterType;
use crate::route::{Property, ResponseKind, Route};
use crate::types::{EraseRequest, ErrorResponse, TokenRequest};

pub const ERASE_OPERATION: &str = "erase";
pub const CREATE_TOKEN_OPERATION: &str = "createToken";
const INGEST_CONTENT_TYPES: [&str; 6] = [
    "application/x-ndjson",
    "application/json",
    "application/cloudevents+json",
    "application/cloudevents-batch+json",
    "text/csv",
    "application/vnd.apache.arrow.stream",
];

pub fn build_document(routes: &[Route]) -> Value {
    let mut generator = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into())
        .into_generator();
    let mut paths = json!({});
    for route in routes {
        let method = route.method.as_str().to_lowercase();
        paths[route.path][method] = describe_operation(route, &mut generator);
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Weir", "version": env!("CARGO_PKG_VERSION") },
        "paths": paths,
        "components": {
            "schemas": generator.take_definitions(true),
            "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } },
        },
    })
}

fn describe_operation(route: &Route, generator: &mut SchemaGenerator) -> Value {
    let error_content = describe_content(&ResponseKind::json::<ErrorResponse>(), generator);
    let success_content = describe_content(&route.response, generator);
    let mut operation = json!({
        "operationId": route.operation_id,
        "summary": route.summary,
        "parameters": describe_parameters(route),
        "responses": {
            "200": { "description": "Success", "content": success_content },
            "default": { "description": "Error; retry 429 and 503", "content": error_content },
        },
    });
    if route.scope != Scope::Public {
        operation["security"] = json!([{ "token": [route.scope.as_str()] }]);
    }
    if route.scope == Scope::Ingest {
        let mut content = Map::new();
        for content_type in INGEST_CONTENT_TYPES {
            content.insert(content_type.into(), json!({}));
        }
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
    if let Some(body) = get_json_body(route) {
        let content = describe_content(&body, generator);
        operation["requestBody"] = json!({ "required": true, "content": content });
    }
    operation
}

/// Returns the schema of the route's JSON request body. Such a route ignores `Idempotency-Key`.
fn get_json_body(route: &Route) -> Option<ResponseKind> {
    match route.operation_id {
        ERASE_OPERATION => Some(ResponseKind::json::<EraseRequest>()),
        CREATE_TOKEN_OPERATION => Some(ResponseKind::json::<TokenRequest>()),
        _ => None,
    }
}

fn describe_parameters(route: &Route) -> Vec<Value> {
    let mut parameters = Vec::new();
    for segment in route.path.split('/') {
        if let Some(name) = segment
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
        {
            parameters.push(json!({
                "name": name,
                "in": "path",
                "required": true,
                "schema": { "type": "string" },
            }));
        }
    }
    for parameter in route.parameters {
        let schema = match parameter.ty {
            ParameterType::String => json!({ "type": "string" }),
            ParameterType::Integer => json!({ "type": "integer" }),
            ParameterType::Boolean => json!({ "type": "boolean" }),
            ParameterType::StringArray => json!({ "type": "array", "items": { "type": "string" } }),
        };
        parameters.push(json!({
            "name": parameter.name,
            "in": "query",
            "description": parameter.description,
            "schema": schema,
        }));
    }
    if route.method == Method::POST && get_json_body(route).is_none() {
        parameters.push(json!({
            "name": "Idempotency-Key",
            "in": "header",
            "description": "A retry with the same key has no second effect for 24 hours, \
                            or indefinitely if the request resets",
            "schema": { "type": "string" },
        }));
    }
    parameters
}

fn describe_content(response: &ResponseKind, generator: &mut SchemaGenerator) -> Value {
    match response {
        ResponseKind::Json(build_schema) => {
            json!({ "application/json": { "schema": build_schema(generator) } })
        }
        ResponseKind::ContentType(content_type) => json!({ *content_type: {} }),
        ResponseKind::Rows(metadata) => json!({
            "application/json": { "schema": build_rows_schema(metadata) },
            "application/x-ndjson": {},
            "text/csv": {},
            "text/plain": {},
        }),
    }
}

fn build_rows_schema(metadata: &[Property]) -> Value {
    let row_array = json!({ "type": "array", "items": { "type": "object" } });
    let mut properties = Map::new();
    for property in metadata {
        properties.insert(property.name.into(), json!({ "type": property.types }));
    }
    properties.insert("rows".into(), row_array.clone());
    let required: Vec<_> = properties.keys().cloned().collect();
    let description = "The number of groups whose results cannot be computed, if there are any";
    properties.insert(
        "rejected".into(),
        json!({ "type": "integer", "description": description }),
    );
    properties.insert("rejected_rows".into(), row_array);
    json!({ "type": "object", "required": required, "properties": properties })
}
