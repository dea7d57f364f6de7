//! Parses the TOML of a spec into one [`CellConfig`] for each cell.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value as Schema;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};
use weir_core::{ConfigError, Kind, MessageType, Registry, format_names};

use crate::cell_config::{CellConfig, RouteConfig, is_valid_name};
use crate::diagnostics::Diagnostics;
use crate::params::Params;
use crate::settings::{correct_unknown_keys, deserialize_settings, to_canonical_text};
use crate::spec::Spec;

const MAX_CELLS: usize = 1000;
const MAX_SYNTAX_ERRORS: usize = 10;
const DATA_FILE_EXTENSIONS: [&str; 4] = ["csv", "tsv", "json", "jsonl"];
const FILE_SOURCE: &str = "file_source";
/// The keys of another type of source that still apply under an input override.
const DECODING_KEYS: [&str; 6] = [
    "fields",
    "after",
    "nulls",
    "decimal",
    "thousands",
    "encoding",
];

/// A parsed spec.
pub(crate) struct Document<'i> {
    /// The system name.
    pub name: String,
    pub configs: Vec<CellConfig<'i>>,
}

/// Parses `spec`. Returns `None` after a syntax error or an invalid cell count.
pub(crate) fn parse_document<'i>(
    spec: &'i Spec,
    registry: &Registry,
    params: &mut Params<'i>,
    diagnostics: &mut Diagnostics,
) -> Option<Document<'i>> {
    let (root, syntax_errors) = DeTable::parse_recoverable(&spec.text);
    if !syntax_errors.is_empty() {
        report_syntax_errors(spec, &syntax_errors, diagnostics);
        return None;
    }
    let mut root = root.into_inner();
    let defaults = remove_table(&mut root, "params", diagnostics);
    params.declare(&spec.params, defaults, diagnostics);

    let file_stem = spec.path.file_stem().unwrap_or_default();
    let mut name = file_stem.to_string_lossy().into_owned();
    if let Some(mut value) = root.remove("name") {
        params.substitute(&mut value, &Schema::Null, diagnostics);
        match value.get_ref().as_str() {
            Some(text) => name = text.to_owned(),
            None => diagnostics.add(
                value.span(),
                ConfigError::new("`name` must be a string").with_hint("put it in quotes"),
            ),
        }
    }

    let cells = remove_table(&mut root, "cells", diagnostics);
    root.remove("tests");
    for key in root.keys() {
        let known_keys = ["name", "params", "cells", "tests"];
        let error = ConfigError::unknown_name("key", key.get_ref(), known_keys);
        diagnostics.add(key.span(), error);
    }
    if !(1..=MAX_CELLS).contains(&cells.len()) {
        let error = ConfigError::new(format!(
            "a spec has from 1 to {MAX_CELLS} cells, and this one has {}",
            cells.len()
        ))
        .with_hint("each starts with `[cells.NAME]`; `weir cells` lists their types");
        diagnostics.add(None, error);
        return None;
    }
    for (cell, _) in &spec.inputs {
        if !cells.contains_key(&**cell) {
            let names = cells.keys().map(|name| &**name.get_ref());
            diagnostics.add(None, ConfigError::unknown_name("input cell", cell, names));
        }
    }

    let mut parser = CellParser {
        spec,
        registry,
        params,
        diagnostics,
    };
    let configs = cells
        .into_iter()
        .map(|(name, value)| parser.parse_cell(name, value))
        .collect();
    params.report_unknown(diagnostics);
    Some(Document { name, configs })
}

fn report_syntax_errors(spec: &Spec, errors: &[toml::de::Error], diagnostics: &mut Diagnostics) {
    let extension = spec
        .path
        .extension()
        .and_then(|extension| extension.to_str());
    if extension.is_some_and(|extension| DATA_FILE_EXTENSIONS.contains(&extension)) {
        let error = ConfigError::new("this is a data file, not a spec")
            .with_hint("`weir init` writes a spec that reads it, and `weir group` needs none");
        diagnostics.add(None, error);
        return;
    }
    let mut previous_line_start = None;
    for error in errors {
        let offset = error.span().map_or(0, |span| span.start);
        let preceding = &spec.text[..spec.text.floor_char_boundary(offset)];
        let line_start = preceding.rfind('\n').map_or(0, |index| index + 1);
        // One mistake often causes several errors, so only the first of each line is reported.
        if diagnostics.len() >= MAX_SYNTAX_ERRORS || previous_line_start == Some(line_start) {
            continue;
        }
        previous_line_start = Some(line_start);
        let line = spec.text[line_start..].lines().next().unwrap_or_default();
        let hint = if line.contains(['“', '”', '‘', '’', '\u{a0}']) {
            "use straight quotes and plain spaces"
        } else {
            "a spec is TOML: a string needs quotes, as in `key = \"text\"`"
        };
        diagnostics.add(
            error.span(),
            ConfigError::new(error.message()).with_hint(hint),
        );
    }
}

/// Returns `value` as a table, or reports an error and returns an empty table.
fn expect_table<'i>(
    name: &str,
    value: Spanned<DeValue<'i>>,
    diagnostics: &mut Diagnostics,
) -> DeTable<'i> {
    let span = value.span();
    let DeValue::Table(table) = value.into_inner() else {
        let error = ConfigError::new(format!("`{name}` must be a table"))
            .with_hint(format!("start it with `[{name}]`"));
        diagnostics.add(span, error);
        return DeTable::default();
    };
    table
}

fn remove_table<'i>(
    root: &mut DeTable<'i>,
    key: &str,
    diagnostics: &mut Diagnostics,
) -> DeTable<'i> {
    match root.remove(key) {
        Some(value) => expect_table(key, value, diagnostics),
        None => DeTable::default(),
    }
}

struct CellParser<'a, 'i> {
    spec: &'i Spec,
    registry: &'a Registry,
    params: &'a mut Params<'i>,
    diagnostics: &'a mut Diagnostics,
}

impl<'a, 'i> CellParser<'a, 'i> {
    fn parse_cell(
        &mut self,
        name: Spanned<Cow<'i, str>>,
        value: Spanned<DeValue<'i>>,
    ) -> CellConfig<'i> {
        let span = name.span();
        let name = name.into_inner().into_owned();
        let mut table = expect_table(&format!("cells.{name}"), value, self.diagnostics);
        let mut config = CellConfig::new(name, span, DeValue::Table(table.clone()));
        if !is_valid_name(&config.name) {
            let error =
                ConfigError::new("invalid cell name").with_hint("use letters, digits, `_` and `-`");
            config.report(&[], error, self.diagnostics);
        }
        let mut kind = self.parse_kind(&mut config, &mut table);
        if let Some(routes) = table.remove("route") {
            self.parse_routes(&mut config, routes);
        }

        let mut input_path = self.find_input_override(&config.name);
        if input_path.is_some() && config.is_source() {
            convert_to_file_source(&mut config, &mut table);
            kind = self.registry.get(FILE_SOURCE).ok();
        } else if input_path.take().is_some() && kind.is_some() {
            let error = ConfigError::new("it is not a source, so `--input` does not apply to it");
            config.report(&[], error, self.diagnostics);
        }

        let mut schema = Schema::Null;
        if let Some(kind) = kind {
            schema = kind.schema().to_value();
            correct_unknown_keys(&config, &schema, &mut table, self.diagnostics);
        }
        let is_complete = self.substitute_params(&mut config, &schema, &mut table);
        if let Some(path) = input_path {
            table.insert(
                Spanned::new(config.span.clone(), "path".into()),
                Spanned::new(config.span.clone(), DeValue::String(path.into())),
            );
            config.command_line_keys.push("path".to_owned());
        }
        if config.is_source() {
            config.input_names = list_input_names(&table, &config.kind);
        }
        config.canonical_text = to_canonical_text(&config, &table);
        if let Some(kind) = kind {
            config.settings =
                deserialize_settings(&config, kind, table, is_complete, self.diagnostics);
        }
        if let Some(settings) = &config.settings {
            config.dependencies = settings.dependencies();
        }
        config
    }

    fn find_input_override(&self, name: &str) -> Option<&'i str> {
        let (_, path) = self.spec.inputs.iter().rfind(|(cell, _)| cell == name)?;
        Some(path)
    }

    /// Removes `type` from `table`, and looks it up in the registry.
    fn parse_kind(
        &mut self,
        config: &mut CellConfig<'i>,
        table: &mut DeTable<'i>,
    ) -> Option<&'a Kind> {
        let kind = match table.remove("type") {
            Some(mut value) => {
                self.params
                    .substitute(&mut value, &Schema::Null, self.diagnostics);
                config.kind = value.get_ref().as_str().unwrap_or_default().to_owned();
                self.registry.get(&config.kind)
            }
            None => Err(ConfigError::new("missing key `type`")
                .with_hint("add one, such as `type = \"aggregate\"`; `weir cells` lists them")),
        };
        match kind {
            Ok(kind) => {
                config.contract = Some(kind.contract);
                Some(kind)
            }
            Err(error) => {
                config.report(&["type"], error, self.diagnostics);
                None
            }
        }
    }

    /// Substitutes the parameters in `table`, and removes each key where that fails. Returns
    /// whether all keys remain.
    fn substitute_params(
        &mut self,
        config: &mut CellConfig<'i>,
        schema: &Schema,
        table: &mut DeTable<'i>,
    ) -> bool {
        let mut failed_keys = Vec::new();
        for (key, value) in table.iter_mut() {
            let error_count = self.diagnostics.len();
            let value_schema = &schema["properties"][&**key.get_ref()];
            if self
                .params
                .substitute(value, value_schema, self.diagnostics)
            {
                config.command_line_keys.push(key.get_ref().to_string());
            }
            if self.diagnostics.len() > error_count {
                failed_keys.push(key.clone());
            }
        }
        for key in &failed_keys {
            table.remove(key);
        }
        failed_keys.is_empty()
    }

    fn parse_routes(&mut self, config: &mut CellConfig<'i>, mut routes: Spanned<DeValue<'i>>) {
        self.params
            .substitute(&mut routes, &Schema::Null, self.diagnostics);
        let error_count = self.diagnostics.len();
        for (key, value) in expect_table("route", routes, self.diagnostics) {
            let message = match parse_message_type(config, key.get_ref()) {
                Ok(message) => message,
                Err(error) => {
                    self.diagnostics
                        .add_for_cell(&config.name, key.span(), error);
                    continue;
                }
            };
            let receivers = match value.get_ref().as_array() {
                Some(array) => &array[..],
                None => std::slice::from_ref(&value),
            };
            for receiver in receivers {
                if let Err(error) = add_route(config, message, receiver) {
                    self.diagnostics
                        .add_for_cell(&config.name, receiver.span(), error);
                }
            }
        }
        config.has_invalid_routes = self.diagnostics.len() > error_count;
    }
}

fn convert_to_file_source(config: &mut CellConfig<'_>, table: &mut DeTable<'_>) {
    config.is_input_override = config.kind != FILE_SOURCE;
    if config.is_input_override {
        *table = std::mem::take(table)
            .into_iter()
            .filter(|(key, _)| DECODING_KEYS.contains(&&**key.get_ref()))
            .collect();
    }
    table.remove("path");
    table.remove("follow");
    config.kind = FILE_SOURCE.to_owned();
}

/// Returns the column or JSON path of each of a source's `fields`, as a file for that source has them.
fn list_input_names(table: &DeTable<'_>, kind: &str) -> Vec<String> {
    let fields = table
        .get("fields")
        .and_then(|fields| fields.get_ref().as_table());
    let mut names = Vec::new();
    for (name, field) in fields.into_iter().flatten() {
        let from = field.get_ref().get("from");
        match from.and_then(|from| from.get_ref().as_str()) {
            Some("@file") => {}
            Some(from) if !from.starts_with('@') || kind == FILE_SOURCE => {
                names.push(from.to_owned())
            }
            // Under an input override, metadata such as `@topic` is a column with the field's name.
            _ => names.push(name.get_ref().to_string()),
        }
    }
    names
}

/// Parses a key of `route`, and checks that the cell's contract sends that message type.
fn parse_message_type(config: &CellConfig<'_>, name: &str) -> Result<MessageType, ConfigError> {
    let names = MessageType::ALL.map(MessageType::name);
    let Some(index) = names.iter().position(|&candidate| candidate == name) else {
        return Err(ConfigError::unknown_name("message type", name, names));
    };
    let message = MessageType::ALL[index];
    if let Some(contract) = config.contract
        && !contract.sends.contains(&message)
    {
        let sent_types = if contract.sends.is_empty() {
            "nothing".to_owned()
        } else {
            format_names(contract.sends.iter().map(|message| message.name()))
        };
        let kind = &config.kind;
        return Err(
            ConfigError::new(format!("a cell of type `{kind}` does not send `{message}`"))
                .with_hint(format!("it sends {sent_types}")),
        );
    }
    Ok(message)
}

fn add_route(
    config: &mut CellConfig<'_>,
    message: MessageType,
    receiver: &Spanned<DeValue<'_>>,
) -> Result<(), ConfigError> {
    let name = String::deserialize(ValueDeserializer::from(receiver.clone()))
        .map_err(|_| ConfigError::new("a route is the name of a cell, or a list of names"))?;
    let is_duplicate =
        |route: &RouteConfig| route.message == message && *route.receiver.get_ref() == name;
    if config.routes.iter().any(is_duplicate) {
        return Err(ConfigError::new(format!("`{name}` is listed twice"))
            .with_hint("list each receiver once"));
    }
    config.routes.push(RouteConfig {
        message,
        receiver: Spanned::new(receiver.span(), name),
    });
    Ok(())
}
