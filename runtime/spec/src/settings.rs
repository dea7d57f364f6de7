//! Deserializes the settings of one cell, and recovers from errors to report all of them.

use serde_json::Value as Schema;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use weir_core::{CellKind, ConfigError, Kind, find_closest_name};

use crate::cell_config::CellConfig;
use crate::diagnostics::{Diagnostics, Span};
use crate::params::format_scalar;

/// Encodes a cell's type, routes and settings independently of comments and layout.
///
/// Stores persist a hash of this text, so the encoding must not change.
pub(crate) fn to_canonical_text(config: &CellConfig<'_>, table: &DeTable<'_>) -> String {
    let routes: Vec<_> = config
        .routes
        .iter()
        .map(|route| (route.message, route.receiver.get_ref()))
        .collect();
    format!("{} {routes:?} {}", config.kind, encode_table(table))
}

fn encode_table(table: &DeTable<'_>) -> String {
    table
        .iter()
        .map(|(key, value)| format!("{:?}=({})", key.get_ref(), encode_value(value)))
        .collect()
}

fn encode_value(value: &Spanned<DeValue<'_>>) -> String {
    match value.get_ref() {
        DeValue::Array(items) => {
            format!("{:?}", items.iter().map(encode_value).collect::<Vec<_>>())
        }
        DeValue::Table(table) => encode_table(table),
        scalar => format_scalar(scalar).unwrap_or_default(),
    }
}

/// Reports each key of `table` that `schema` lacks, and renames it to the closest known key, so
/// that a misspelling causes no further errors.
pub(crate) fn correct_unknown_keys(
    config: &CellConfig<'_>,
    schema: &Schema,
    table: &mut DeTable<'_>,
    diagnostics: &mut Diagnostics,
) {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let known_keys: Vec<&str> = properties.map(|(key, _)| key.as_str()).collect();
    for (key, value) in table.clone() {
        let name = &**key.get_ref();
        if known_keys.contains(&name) {
            continue;
        }
        let candidates = known_keys.iter().copied().chain(["route", "type"]);
        let error = ConfigError::unknown_name("key", name, candidates);
        diagnostics.add_for_cell(&config.name, key.span(), error);
        table.remove(&key);
        if let Some(closest) = find_closest_name(name, known_keys.iter().copied())
            && !table.contains_key(closest)
        {
            table.insert(Spanned::new(key.span(), closest.to_owned().into()), value);
        }
    }
}

/// Deserializes `table` as the settings of `kind`. `is_complete` is false if keys were removed.
///
/// Serde stops at the first error, so each invalid key is removed and the rest is retried.
pub(crate) fn deserialize_settings(
    config: &CellConfig<'_>,
    kind: &Kind,
    mut table: DeTable<'_>,
    mut is_complete: bool,
    diagnostics: &mut Diagnostics,
) -> Option<Box<dyn CellKind>> {
    let hint = format!("`weir cells {}` lists its keys", config.kind);
    loop {
        let value = Spanned::new(config.span.clone(), DeValue::Table(table.clone()));
        let error = match kind.parse(value.into()) {
            Ok(settings) => {
                // Incomplete settings would cause spurious errors downstream, except that a source
                // with `fields` still has its schema.
                let has_schema = config.is_source() && table.contains_key("fields");
                return (is_complete || has_schema).then_some(settings);
            }
            Err(error) => error,
        };
        let span = error.span().unwrap_or(config.span.clone());
        let invalid_key = table
            .iter()
            .find(|(_, value)| contains_span(value, &span))
            .map(|(key, _)| key.clone());
        // A key that an earlier iteration removed is not reported as missing.
        if invalid_key.is_some() || is_complete {
            let error = convert_toml_error(&error).with_hint(&hint);
            diagnostics.add_for_cell(&config.name, span, error);
        }
        table.remove(&invalid_key?);
        is_complete = false;
    }
}

/// Converts a deserialization error, and replaces Serde's terms with those of TOML.
pub(crate) fn convert_toml_error(error: &toml::de::Error) -> ConfigError {
    let message = error
        .message()
        .replace("missing field", "missing key")
        .replace("unknown field", "unknown key")
        .replace("unknown variant", "unknown value")
        .replace("a sequence", "a list in square brackets")
        .replace("usize", "a non-negative integer");
    ConfigError::new(message)
}

/// Returns whether `span` lies in `value`, or in a key or value that is nested in it.
fn contains_span(value: &Spanned<DeValue<'_>>, span: &Span) -> bool {
    let is_within = |outer: Span| outer.start <= span.start && span.end <= outer.end;
    let mut entries = value.get_ref().as_table().into_iter().flatten();
    is_within(value.span())
        || entries.any(|(key, value)| is_within(key.span()) || contains_span(value, span))
}
