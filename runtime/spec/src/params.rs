//! Substitutes `${name}` and `${env.NAME}`.

use std::borrow::Cow;
use std::collections::HashMap;

use indexmap::IndexMap;
use serde_json::Value as Schema;
use toml::Spanned;
use toml::de::{DeTable, DeValue};
use weir_core::{ConfigError, find_closest_name};

use crate::diagnostics::{Diagnostics, Span};
use crate::secrets::Secrets;

const MAX_VALUE_BYTES: usize = 1 << 20;

/// A value after substitution.
#[derive(Clone)]
struct ResolvedValue<'i> {
    value: DeValue<'i>,
    /// Whether the value starts with a caller's parameter or an environment variable.
    is_external: bool,
}

struct Param<'i> {
    resolved: ResolvedValue<'i>,
    /// Whether the spec declares or references the parameter.
    is_known: bool,
}

/// The parameters and environment variables of one load.
pub(crate) struct Params<'i> {
    environment: &'i HashMap<String, String>,
    params: IndexMap<String, Param<'i>>,
    pub secrets: Secrets,
}

/// Formats a scalar without quotes. Returns `None` for an array or a table.
pub(crate) fn format_scalar(value: &DeValue<'_>) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(value) => Some(value.to_string()),
        DeValue::Float(value) => Some(value.to_string()),
        DeValue::Boolean(value) => Some(value.to_string()),
        DeValue::Datetime(value) => Some(value.to_string()),
        DeValue::Array(_) | DeValue::Table(_) => None,
    }
}

/// Returns whether `schema`, or one of its `anyOf` alternatives, has `value` under `keyword`.
fn has_keyword_value(schema: &Schema, keyword: &str, value: &str) -> bool {
    let mut values = schema[keyword].as_array().into_iter().flatten();
    let mut alternatives = schema["anyOf"].as_array().into_iter().flatten();
    schema[keyword] == value
        || values.any(|candidate| candidate == value)
        || alternatives.any(|schema| has_keyword_value(schema, keyword, value))
}

fn accepts_type(schema: &Schema, json_type: &str) -> bool {
    has_keyword_value(schema, "type", json_type)
}

fn is_expression(schema: &Schema) -> bool {
    has_keyword_value(schema, "format", "sql")
}

impl<'i> Params<'i> {
    pub fn new(environment: &'i HashMap<String, String>) -> Self {
        Self {
            environment,
            params: IndexMap::new(),
            secrets: Secrets::default(),
        }
    }

    /// Declares the caller's `arguments`, then the `defaults` of the other parameters. A default
    /// may reference the parameters before it.
    pub fn declare(
        &mut self,
        arguments: &'i [(String, String)],
        defaults: DeTable<'i>,
        diagnostics: &mut Diagnostics,
    ) {
        for (name, text) in arguments {
            self.secrets.add_parameter(name, text);
            let resolved = ResolvedValue {
                value: DeValue::String(Cow::Borrowed(text)),
                is_external: true,
            };
            let param = Param {
                resolved,
                is_known: false,
            };
            self.params.insert(name.clone(), param);
        }
        for (name, mut default) in defaults {
            if let Some(param) = self.params.get_mut(&**name.get_ref()) {
                param.is_known = true;
                continue;
            }
            let is_external = self.substitute(&mut default, &Schema::Null, diagnostics);
            let resolved = ResolvedValue {
                value: default.into_inner(),
                is_external,
            };
            let param = Param {
                resolved,
                is_known: true,
            };
            self.params.insert(name.into_inner().into(), param);
        }
    }

    /// Reports each argument that the spec neither declares nor references.
    pub fn report_unknown(&self, diagnostics: &mut Diagnostics) {
        let known = self.params.iter().filter(|(_, param)| param.is_known);
        let known_names = known.map(|(name, _)| name.as_str());
        for (name, param) in &self.params {
            if !param.is_known {
                let error = ConfigError::unknown_name("parameter", name, known_names.clone());
                diagnostics.add(None, error);
            }
        }
    }

    /// Substitutes the references in all strings of `value`, whose JSON Schema is `schema`.
    /// Returns whether `value` is a string that starts with an argument or an environment variable.
    pub fn substitute(
        &mut self,
        value: &mut Spanned<DeValue<'i>>,
        schema: &Schema,
        diagnostics: &mut Diagnostics,
    ) -> bool {
        let span = value.span();
        expand_shorthand(value, schema);
        match value.get_mut() {
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    self.substitute(item, &schema["items"], diagnostics);
                }
            }
            DeValue::Table(table) => {
                for (_, item) in table.iter_mut() {
                    self.substitute(item, &schema["additionalProperties"], diagnostics);
                }
            }
            DeValue::String(text) if text.contains("${") => match self.interpolate(text, schema) {
                Ok(resolved) => {
                    *value = with_span(resolved.value, &span);
                    return resolved.is_external;
                }
                Err(error) => diagnostics.add(span, error),
            },
            _ => {}
        }
        false
    }

    fn resolve_reference(&mut self, name: &str) -> Result<ResolvedValue<'i>, ConfigError> {
        if let Some(variable) = name.strip_prefix("env.") {
            let Some(value) = self.environment.get(variable) else {
                return Err(ConfigError::new(format!(
                    "the environment variable `{variable}` is not set"
                ))
                .with_hint("set it before Weir starts"));
            };
            self.secrets.add_environment_value(name, value);
            return Ok(ResolvedValue {
                value: DeValue::String(Cow::Borrowed(value)),
                is_external: true,
            });
        }
        let Some(param) = self.params.get_mut(name) else {
            let hint = match find_closest_name(name, self.params.keys().map(String::as_str)) {
                Some(closest) => format!("did you mean `{closest}`?"),
                None => format!(
                    "give it a default under `[params]`, or set it with `-p {name}=…`; write `$${{` for a literal `${{`"
                ),
            };
            return Err(ConfigError::new(format!("unknown parameter `{name}`")).with_hint(hint));
        };
        param.is_known = true;
        Ok(param.resolved.clone())
    }

    fn interpolate(
        &mut self,
        template: &str,
        schema: &Schema,
    ) -> Result<ResolvedValue<'i>, ConfigError> {
        let mut output = String::new();
        let mut remaining = template;
        let mut is_external = false;
        while let Some((literal, reference)) = remaining.split_once("${") {
            output += literal;
            if literal.ends_with('$') {
                output.push('{');
                remaining = reference;
                continue;
            }
            let Some((name, suffix)) = reference.split_once('}') else {
                return Err(ConfigError::new("`${` has no closing `}`")
                    .with_hint("write `$${` for a literal `${`"));
            };
            remaining = suffix;
            let resolved = self.resolve_reference(name.trim())?;
            if template.len() == name.len() + "${}".len() {
                return Ok(ResolvedValue {
                    value: coerce_to_schema(resolved.value, schema),
                    ..resolved
                });
            }
            is_external |= resolved.is_external && output.is_empty();
            let Some(text) = format_scalar(&resolved.value) else {
                return Err(ConfigError::new(format!(
                    "`{name}` is a list or table, so it cannot be part of a string"
                )));
            };
            let is_in_sql_string = is_expression(schema) && output.matches('\'').count() % 2 == 1;
            if is_in_sql_string {
                output += &text.replace('\'', "''");
            } else {
                output += &text;
            }
            if output.len() > MAX_VALUE_BYTES {
                return Err(ConfigError::new(
                    "with its parameters, the value is longer than the limit of 1 MiB",
                ));
            }
        }
        Ok(ResolvedValue {
            value: DeValue::String((output + remaining).into()),
            is_external,
        })
    }
}

/// Converts `by = "id"` to a one-element list, and `volume = 0` to an expression.
fn expand_shorthand(value: &mut Spanned<DeValue<'_>>, schema: &Schema) {
    let requires_array = accepts_type(schema, "array") && !accepts_type(schema, "string");
    match value.get_ref() {
        DeValue::String(text) if requires_array && !text.contains("${") => {
            *value.get_mut() = DeValue::Array([value.clone()].into_iter().collect());
        }
        DeValue::Integer(_) | DeValue::Float(_) | DeValue::Boolean(_) if is_expression(schema) => {
            if let Some(text) = format_scalar(value.get_ref()) {
                *value.get_mut() = DeValue::String(text.into());
            }
        }
        _ => {}
    }
}

/// Converts a parameter that is a key's entire value to the type that `schema` expects.
fn coerce_to_schema<'i>(value: DeValue<'i>, schema: &Schema) -> DeValue<'i> {
    if accepts_type(schema, "string") {
        return match format_scalar(&value) {
            Some(text) => DeValue::String(text.into()),
            None => value,
        };
    }
    match &value {
        DeValue::String(Cow::Borrowed(text)) if !schema.is_null() => match DeValue::parse(text) {
            Ok(parsed) => parsed.into_inner(),
            Err(_) if accepts_type(schema, "array") => {
                DeValue::Array([Spanned::new(0..0, value)].into_iter().collect())
            }
            Err(_) => value,
        },
        _ => value,
    }
}

/// Assigns `span` to `value` and its elements, so that errors point to the parameter's reference.
fn with_span<'i>(mut value: DeValue<'i>, span: &Span) -> Spanned<DeValue<'i>> {
    if let DeValue::Array(items) = &mut value {
        for item in items.iter_mut() {
            *item = with_span(item.get_ref().clone(), span);
        }
    }
    Spanned::new(span.clone(), value)
}
