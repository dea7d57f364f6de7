//! The JSON Schema of specs, for editors. It includes the shorthands that the loader expands.

use serde_json::{Map, Value, json};
use weir_core::{Kind, Registry};

use crate::test_definition::Test;

/// Removes null from the allowed values and the default, because TOML has no null.
fn remove_null(keywords: &mut Map<String, Value>) {
    keywords.retain(|keyword, value| keyword != "default" || !value.is_null());
    for keyword in ["type", "enum", "anyOf"] {
        if let Some(Value::Array(choices)) = keywords.get_mut(keyword) {
            choices.retain(|choice| {
                !choice.is_null() && *choice != "null" && choice["type"] != "null"
            });
        }
    }
}

/// Extends the schema of a value to allow a parameter reference, a single item for a list, and a
/// number or Boolean for an expression.
fn allow_shorthands(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    remove_null(keywords);
    for (keyword, value) in keywords.iter_mut() {
        match (&**keyword, value) {
            ("items" | "additionalProperties", value) => allow_shorthands(value),
            ("properties", Value::Object(members)) => {
                members.values_mut().for_each(allow_shorthands)
            }
            ("anyOf", Value::Array(choices)) => choices.iter_mut().for_each(allow_shorthands),
            _ => {}
        }
    }
    let accepts_string = match keywords.get("type") {
        Some(Value::Array(types)) => types.contains(&"string".into()),
        Some(single_type) => single_type == "string",
        None => false,
    };
    let mut shorthands = Vec::new();
    if keywords.get("format").is_some_and(|format| format == "sql") {
        shorthands.push(json!({ "type": ["number", "boolean"] }));
    } else if (accepts_string && !keywords.contains_key("enum")) || keywords.contains_key("anyOf") {
        return;
    } else {
        shorthands.extend(keywords.get("items").cloned());
        shorthands.push(json!({ "$ref": "#/definitions/parameter" }));
    }
    keywords.shift_remove("format");
    let mut wrapper: Map<_, _> = ["description", "default"]
        .into_iter()
        .filter_map(|keyword| keywords.shift_remove_entry(keyword))
        .collect();
    let alternatives = [vec![schema.take()], shorthands].concat();
    wrapper.insert("anyOf".into(), alternatives.into());
    *schema = wrapper.into();
}

fn create_cell_schema(name: &str, kind: &Kind) -> Value {
    let mut schema = kind.schema().to_value();
    let mut properties = Map::new();
    let type_schema = json!({ "const": name, "description": schema["description"] });
    properties.insert("type".to_owned(), type_schema);
    if let Value::Object(settings) = schema["properties"].take() {
        for (key, mut value) in settings {
            allow_shorthands(&mut value);
            properties.insert(key, value);
        }
    }
    if !kind.contract.sends.is_empty() {
        let mut routes = Map::new();
        for message in kind.contract.sends {
            let receivers = json!({ "$ref": "#/definitions/receivers" });
            routes.insert(message.name().to_owned(), receivers);
        }
        let route_schema = json!({
            "description": "The receivers of each message type.",
            "type": "object",
            "properties": routes,
            "additionalProperties": false,
        });
        properties.insert("route".to_owned(), route_schema);
    }
    let mut required = vec![json!("type")];
    required.extend(schema["required"].as_array().cloned().unwrap_or_default());
    json!({
        "title": name,
        "type": "object",
        "properties": properties,
        "required": required,
        "additionalProperties": false,
    })
}

/// Returns the JSON Schema of specs that use the cell types in `registry`.
pub fn schema(registry: &Registry) -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let test_schema = settings.into_generator().into_root_schema_for::<Test>();
    let cell_schemas: Vec<_> = registry
        .iter()
        .map(|(name, kind)| create_cell_schema(name, kind))
        .collect();
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "A Weir spec",
        "type": "object",
        "properties": {
            "name": {
                "description": "The system name. Defaults to the file name without its extension.",
                "type": "string",
            },
            "params": {
                "description": "The default value of each parameter. `${NAME}` references one.",
                "type": "object",
            },
            "cells": {
                "description": "The cells, by name.",
                "type": "object",
                "additionalProperties": { "type": "object", "oneOf": cell_schemas },
            },
            "tests": { "type": "array", "items": test_schema },
        },
        "required": ["cells"],
        "additionalProperties": false,
        "definitions": {
            "parameter": { "type": "string", "pattern": "\\$\\{" },
            "receivers": {
                "description": "A cell, or a list of cells.",
                "type": ["string", "array"],
                "items": { "type": "string" },
            },
        },
    })
}
