//! Generates the reference of cell types and expressions from their declarations.

use serde_json::Value as Schema;
use weir_aggregate::AGGREGATE_FUNCTIONS;
use weir_core::expr::FUNCTIONS;
use weir_core::{ConfigError, Kind, MessageType, Registry, format_names};

const EXPRESSIONS_TITLE: &str = "expressions";
const EXPRESSIONS_TEXT: &str = include_str!("expressions.md");
const TERMINAL_WIDTH: usize = 80;

/// One section of the reference.
pub struct Page {
    title: String,
    text: String,
    tables: Vec<Table>,
}

struct Table {
    /// The heading of the first column.
    heading: &'static str,
    entries: Vec<Entry>,
}

struct Entry {
    name: String,
    description: String,
}

impl Entry {
    fn new(name: &str, description: &str) -> Self {
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
        }
    }
}

impl Page {
    /// Builds one page for each cell type, then the page on expressions.
    pub fn build_all(registry: &Registry) -> Vec<Self> {
        let mut pages: Vec<_> = registry
            .iter()
            .map(|(name, kind)| Self::describe_cell_type(name, kind))
            .collect();
        pages.push(Self::describe_expressions());
        pages
    }

    /// Builds the page that lists the first sentence of every other page.
    pub fn build_index(registry: &Registry) -> Self {
        let mut entries = Vec::new();
        for page in Self::build_all(registry) {
            let first_line = page.text.lines().next().unwrap_or_default();
            let first_sentence = first_line.split_inclusive(". ").next().unwrap_or_default();
            entries.push(Entry::new(&page.title, first_sentence.trim()));
        }
        Self {
            title: "cells".into(),
            text: "`weir cells TYPE` shows the keys of one type.".into(),
            tables: vec![Table {
                heading: "Type",
                entries,
            }],
        }
    }

    /// Builds the page for `name`, which is a cell type or `expressions`.
    pub fn find(name: &str, registry: &Registry) -> Result<Self, ConfigError> {
        if name == EXPRESSIONS_TITLE {
            return Ok(Self::describe_expressions());
        }
        Ok(Self::describe_cell_type(name, registry.get(name)?))
    }

    fn describe_cell_type(name: &str, kind: &Kind) -> Self {
        let schema = kind.schema().to_value();
        let mut entries = Vec::new();
        collect_keys(&schema, "", &mut entries);
        let text = format!(
            "{}\n\nReceives {}. Sends {}.",
            get_description(&schema),
            format_message_types(kind.contract.receives),
            format_message_types(kind.contract.sends)
        );
        Self {
            title: name.to_owned(),
            text,
            tables: vec![Table {
                heading: "Key",
                entries,
            }],
        }
    }

    fn describe_expressions() -> Self {
        let aggregates = AGGREGATE_FUNCTIONS
            .iter()
            .map(|function| Entry::new(function.signature, function.doc));
        let scalars = FUNCTIONS
            .iter()
            .map(|function| Entry::new(function.signature, function.doc));
        Self {
            title: EXPRESSIONS_TITLE.into(),
            text: EXPRESSIONS_TEXT.trim_end().into(),
            tables: vec![
                Table {
                    heading: "Aggregate function (skips nulls unless noted)",
                    entries: aggregates.collect(),
                },
                Table {
                    heading: "Function (`?` marks an optional argument)",
                    entries: scalars.collect(),
                },
            ],
        }
    }

    fn iter_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().filter(|table| !table.entries.is_empty())
    }

    pub fn to_markdown(&self) -> String {
        let mut text = format!("## {}\n\n{}\n", self.title, self.text);
        for table in self.iter_tables() {
            text += &format!("\n| {} | Meaning |\n|---|---|\n", table.heading);
            for Entry { name, description } in &table.entries {
                text += &format!("| `{name}` | {} |\n", description.replace('|', "\\|"));
            }
        }
        text
    }

    pub fn to_plain_text(&self) -> String {
        let mut text = format!(
            "{}\n\n{}\n",
            self.title,
            textwrap::fill(&self.text, TERMINAL_WIDTH)
        );
        for table in self.iter_tables() {
            let name_lengths = table.entries.iter().map(|entry| entry.name.chars().count());
            let name_width = name_lengths.max().unwrap_or(0);
            let hanging_indent = format!("  {:name_width$}  ", "");
            text += &format!("\n{}:\n", table.heading);
            for Entry { name, description } in &table.entries {
                let label = format!("  {name:name_width$}  ");
                let options = textwrap::Options::new(TERMINAL_WIDTH)
                    .initial_indent(&label)
                    .subsequent_indent(&hanging_indent);
                text += &textwrap::fill(description, options);
                text.push('\n');
            }
        }
        text
    }
}

fn format_message_types(types: &[MessageType]) -> String {
    if types.is_empty() {
        "nothing".into()
    } else {
        format_names(types.iter().map(|message_type| message_type.name()))
    }
}

/// Returns the description in `schema`, with each paragraph on one line.
fn get_description(schema: &Schema) -> String {
    let text = schema["description"].as_str().unwrap_or_default();
    let paragraphs: Vec<_> = text
        .split("\n\n")
        .map(|paragraph| paragraph.replace('\n', " "))
        .collect();
    paragraphs.join("\n\n")
}

/// Iterates over the array `schema[keyword]`, which may be absent.
fn iter_array<'a>(schema: &'a Schema, keyword: &str) -> impl Iterator<Item = &'a Schema> + use<'a> {
    schema[keyword].as_array().into_iter().flatten()
}

fn iter_subschemas(schema: &Schema) -> impl Iterator<Item = &Schema> {
    iter_array(schema, "anyOf").chain(iter_array(schema, "oneOf"))
}

fn list_enum_values(schema: &Schema) -> Vec<&str> {
    let mut values: Vec<_> = iter_array(schema, "enum")
        .filter_map(Schema::as_str)
        .collect();
    values.extend(schema["const"].as_str());
    for subschema in iter_subschemas(schema) {
        values.extend(list_enum_values(subschema));
    }
    values
}

/// Appends an entry for each property of `schema`, and for the nested keys of its map values.
fn collect_keys(schema: &Schema, prefix: &str, entries: &mut Vec<Entry>) {
    let Some(properties) = schema["properties"].as_object() else {
        return;
    };
    for (key, property) in properties {
        let map_value_schema = &property["additionalProperties"];
        let suffix = if map_value_schema.is_object() {
            ".NAME"
        } else {
            ""
        };
        let name = format!("{prefix}{key}{suffix}");
        let mut description = get_description(property);
        let enum_values = list_enum_values(property);
        if !enum_values.is_empty() {
            description += &format!(" One of {}.", format_names(enum_values));
        }
        let default = &property["default"];
        if iter_array(schema, "required").any(|required| required == key) {
            description += " Required.";
        } else if default.is_boolean() || default.is_number() || default.is_string() {
            description += &format!(" Default: `{default}`.");
        }
        entries.push(Entry::new(&name, &description));
        for subschema in iter_subschemas(map_value_schema) {
            collect_keys(subschema, &format!("{name}."), entries);
        }
    }
}
