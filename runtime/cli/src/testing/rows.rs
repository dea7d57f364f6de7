//! Reads the `rows` of a test step, which are CSV, JSON Lines or TOML tables.

use std::io::{self, Write};

use serde_json::Value as Json;
use tempfile::NamedTempFile;
use weir_core::{Fields, Type};
use weir_spec::Rows;

use super::error::TestError;

fn remove_indentation(text: &str) -> String {
    text.trim()
        .lines()
        .map(|line| line.trim_start_matches(' ').to_owned() + "\n")
        .collect()
}

/// Returns whether the rows in `text` are JSON Lines and not CSV.
pub fn is_json_lines(text: &str) -> bool {
    text.trim_start().starts_with('{')
}

pub fn convert_table_to_json(table: &toml::Table) -> Json {
    table
        .iter()
        .map(|(key, value)| (key.clone(), convert_to_json(value)))
        .collect()
}

fn convert_to_json(value: &toml::Value) -> Json {
    match value {
        toml::Value::Array(items) => items.iter().map(convert_to_json).collect(),
        toml::Value::Table(table) => convert_table_to_json(table),
        toml::Value::Datetime(time) => time.to_string().into(),
        scalar => serde_json::to_value(scalar).unwrap_or_default(),
    }
}

/// Writes `rows` to a file, so that the source decodes them with its own settings.
pub fn write_temporary_file(rows: &Rows) -> io::Result<NamedTempFile> {
    let (suffix, text) = match rows {
        Rows::Csv(text) if is_json_lines(text) => (".jsonl", remove_indentation(text)),
        Rows::Csv(text) => (".csv", remove_indentation(text)),
        Rows::Tables(tables) => {
            let lines = tables
                .iter()
                .map(|table| format!("{}\n", convert_table_to_json(table)));
            (".jsonl", lines.collect())
        }
    };
    let mut file = tempfile::Builder::new().suffix(suffix).tempfile()?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

/// Expected rows, before their values are parsed.
#[derive(Default)]
pub struct TextTable {
    pub column_names: Vec<String>,
    /// `None` is null.
    pub rows: Vec<Vec<Option<String>>>,
}

impl TextTable {
    /// `fields` identifies the `json` columns, in which a TOML string is a quoted JSON string.
    pub fn parse(rows: &Rows, fields: &Fields) -> Result<Self, TestError> {
        match rows {
            Rows::Csv(text) => Self::from_csv(text),
            Rows::Tables(tables) => Ok(Self::from_toml_tables(tables, fields)),
        }
    }

    fn from_csv(text: &str) -> Result<Self, TestError> {
        let mut lines =
            weir_formats::csv::parse_rows(remove_indentation(text).as_bytes()).into_iter();
        let column_names = lines.next().unwrap_or_default();
        let mut rows = Vec::new();
        for values in lines {
            if values.len() != column_names.len() {
                return Err(TestError::Invalid(format!(
                    "the header has {} columns, and the row `{}` has {}",
                    column_names.len(),
                    values.join(","),
                    values.len()
                )));
            }
            rows.push(
                values
                    .into_iter()
                    .map(|value| (!value.is_empty()).then_some(value))
                    .collect(),
            );
        }
        Ok(Self { column_names, rows })
    }

    fn from_toml_tables(tables: &[toml::Table], fields: &Fields) -> Self {
        let mut column_names: Vec<String> = Vec::new();
        for name in tables.iter().flat_map(toml::Table::keys) {
            if !column_names.contains(name) {
                column_names.push(name.clone());
            }
        }
        let get_text = |table: &toml::Table, name: &str| {
            let is_json_column = fields
                .index_of(name)
                .is_some_and(|index| fields[index].ty == Type::Json);
            Some(match convert_to_json(table.get(name)?) {
                Json::String(text) if !is_json_column => text,
                json => json.to_string(),
            })
        };
        let mut rows = Vec::new();
        for table in tables {
            rows.push(
                column_names
                    .iter()
                    .map(|name| get_text(table, name))
                    .collect(),
            );
        }
        Self { column_names, rows }
    }
}
