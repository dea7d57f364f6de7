//! Generates and loads the spec of `weir group`: a `file_source`, an `aggregate` and a `file_sink`.

use std::path::Path;

use weir_connectors::infer::{Inferred, InferredColumn, Storage};
use weir_connectors::{HintStyle, InputNames};
use weir_core::expr::NameUse;
use weir_core::{ConfigError, Registry, Type};
use weir_spec::{Plan, Spec, SpecError};

use super::GroupArgs;
use super::query::QueryArgs;
use crate::error::CliResult;
use crate::inferred_source::InferredSource;
use crate::spec_text::{quote_array, quote_key, quote_string};

/// A column of the file, with the name by which the query refers to the column.
#[derive(Clone)]
struct SourceField {
    name: String,
    column: InferredColumn,
}

impl SourceField {
    fn from_column(column: &InferredColumn) -> Self {
        Self {
            name: column.name.clone(),
            column: column.clone(),
        }
    }
}

pub fn build_plan(
    args: &GroupArgs,
    path: &Path,
    input_names: &InputNames,
    registry: &Registry,
) -> CliResult<Plan> {
    let mut registry = registry.clone();
    registry.extensions_mut().insert(HintStyle::Flags);
    registry.extensions_mut().insert(input_names.clone());
    let uses = args.query.find_column_uses()?;
    let source = args.input.infer_source(path, input_names, Some(&uses))?;
    let load_with_fields = |fields: &[SourceField]| {
        let text = format_source(path, &source, fields)
            + &format_aggregate(&args.query, fields)
            + &format_sink(args);
        Spec::from_text("group.toml", text).load(&registry)
    };
    let used_fields = select_used_fields(&source.schema, &uses);
    let result = if used_fields.is_empty() {
        load_with_fields(create_placeholder_field(&source.schema).as_slice())
    } else {
        load_with_fields(&used_fields)
    };
    result.map_err(|error| {
        // With every column declared, the hint for a misspelt name can suggest the right one.
        let mut all_fields = used_fields.clone();
        for column in &source.schema.columns {
            if used_fields
                .iter()
                .all(|field| field.column.name != column.name)
            {
                all_fields.push(SourceField::from_column(column));
            }
        }
        let error = load_with_fields(&all_fields).err().unwrap_or(error);
        describe_spec_error(&error, &used_fields).into()
    })
}

/// Returns one field for each distinct name in `uses` that is a column.
fn select_used_fields(schema: &Inferred, uses: &[NameUse]) -> Vec<SourceField> {
    let mut fields: Vec<SourceField> = Vec::new();
    for NameUse { name, .. } in uses {
        if let Some(index) = schema.find_column(name)
            && fields.iter().all(|field| field.name != *name)
        {
            fields.push(SourceField {
                name: name.clone(),
                column: schema.columns[index].clone(),
            });
        }
    }
    fields
}

/// A text source needs one field even to count rows. The field's type accepts every value.
fn create_placeholder_field(schema: &Inferred) -> Option<SourceField> {
    if schema.storage == Storage::Typed {
        return None;
    }
    let mut field = SourceField::from_column(schema.columns.first()?);
    field.column.ty = if schema.storage == Storage::Json {
        Type::Json
    } else {
        Type::String
    };
    Some(field)
}

fn format_optional_key(key: &str, value: Option<&str>) -> String {
    match value {
        Some(value) => format!("{key} = {}\n", quote_string(value)),
        None => String::new(),
    }
}

fn format_source(path: &Path, source: &InferredSource, fields: &[SourceField]) -> String {
    let mut text = "[cells.file]\ntype = 'file_source'\nroute.Record = 'group'\n".to_owned();
    text += &format!("path = {}\n", quote_string(&path.to_string_lossy()));
    text += &source.format_settings();
    for field in fields {
        text += &source.format_field(&field.name, &field.column);
        text.push('\n');
    }
    text
}

fn format_aggregate(query: &QueryArgs, fields: &[SourceField]) -> String {
    let mut text = "[cells.group]\ntype = 'aggregate'\nrelease_on_end_data = true\n".to_owned();
    text += "route.AggregationResult = 'out'\n";
    text += &format!("group_by = {}\n", quote_array(query.iter_keys()));
    let sort_keys = build_sort_keys(query, fields);
    text += &format!(
        "order_by = {}\n",
        quote_array(sort_keys.iter().map(|key| key.trim()))
    );
    let items = query.parse_select_items();
    if items.is_empty() {
        text += "select.count = 'count(*)'\n";
    }
    for item in items {
        text += &format!(
            "select.{} = {}\n",
            quote_key(item.name),
            quote_string(item.expression)
        );
    }
    text += &format_optional_key("where", query.filter.as_deref());
    text += &format_optional_key("having", query.having.as_deref());
    if let Some(limit) = query.limit {
        text += &format!("limit = {limit}\n");
    }
    text
}

fn format_sink(args: &GroupArgs) -> String {
    let mut text = "[cells.out]\ntype = 'file_sink'\n".to_owned();
    text += &format!("escape_formulas = {}\n", !args.no_escape_formulas);
    text += &format_optional_key("path", args.output.as_deref());
    text += &format_optional_key("format", args.format.as_deref());
    text
}

/// Returns the `--order-by` values, then the group keys. Numbers read as text sort by value.
fn build_sort_keys(query: &QueryArgs, fields: &[SourceField]) -> Vec<String> {
    let mut sort_keys = query.order_by.clone();
    for key in query.iter_keys() {
        let identifier = format!("\"{}\"", key.replace('"', "\"\""));
        if fields
            .iter()
            .any(|field| field.name == key && field.column.is_numeric_text)
        {
            sort_keys.push(format!("try_cast({identifier} as float)"));
        }
        sort_keys.push(identifier);
    }
    sort_keys
}

/// Describes why the query does not compile. The user has not seen the generated spec, so the
/// description omits its cell names and lines.
fn describe_spec_error(error: &SpecError, fields: &[SourceField]) -> ConfigError {
    let mut messages: Vec<_> = error
        .diagnostics
        .iter()
        .map(|diagnostic| diagnostic.error.to_string())
        .collect();
    messages.dedup();
    let mut text = messages.join("\nerror: ");
    if !fields.is_empty() {
        let types: Vec<_> = fields
            .iter()
            .map(|field| format!("`{}` is {}", field.name, field.column.ty))
            .collect();
        text += &format!(
            "\n  note: {}; `--type COLUMN=TYPE` changes a type",
            types.join(", ")
        );
    }
    ConfigError::new(text)
}
