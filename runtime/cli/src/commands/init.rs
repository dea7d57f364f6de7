//! `weir init`: generates a starter spec from a data file.

use std::path::{Path, PathBuf};

use clap::Args;
use weir_connectors::InputNames;
use weir_connectors::infer::{InferredColumn, Storage};
use weir_core::expr::Sql;
use weir_core::text::escape_control_characters;
use weir_core::{Fields, Type};

use crate::error::CliResult;
use crate::inferred_source::{InferredSource, InputArgs};
use crate::output::{print_stderr, print_stdout};
use crate::spec_text::{quote_array, quote_key, quote_string};

const MAX_SUM_COUNT: usize = 4;
const MAX_EXAMPLE_LENGTH: usize = 40;
/// A numeric column whose name ends in one of these words is not a quantity.
const IDENTIFIER_SUFFIXES: [&str; 6] = ["id", "year", "zip", "code", "no", "number"];

#[derive(Args)]
pub struct InitArgs {
    /// A data file, or a glob in quotes
    data: PathBuf,
    #[command(flatten)]
    input: InputArgs,
}

/// A column of the file, with the name of its field in the spec.
struct SourceField<'a> {
    name: String,
    column: &'a InferredColumn,
}

impl SourceField<'_> {
    /// Returns whether the sum of the field is likely to be meaningful.
    fn is_quantity(&self) -> bool {
        let last_word = self.name.rsplit('_').next().unwrap_or_default();
        self.column.ty.is_number()
            && !self.name.ends_with("Id")
            && !self.name.ends_with("ID")
            && !IDENTIFIER_SUFFIXES.contains(&last_word.to_lowercase().as_str())
    }

    fn is_key_candidate(&self) -> bool {
        let ty = self.column.ty;
        self.column.ambiguity.is_none()
            && (ty == Type::String || (ty == Type::Int && !self.is_quantity()))
    }
}

pub fn print_starter_spec(args: &InitArgs) -> CliResult {
    let source = args
        .input
        .infer_source(&args.data, &InputNames::default(), None)?;
    for column in &source.schema.columns {
        if let Some(ambiguity) = &column.ambiguity {
            print_stderr(&format!(
                "warning: {ambiguity}\n  note: the spec declares the column as {}",
                column.ty
            ));
        }
    }
    print_stdout(generate_spec(&args.data, &source))
}

fn generate_spec(path: &Path, source: &InferredSource) -> String {
    let fields = assign_field_names(&source.schema.columns);
    let key = choose_group_key(&fields);
    let displayed_path = escape_control_characters(&path.to_string_lossy());
    let quoted_path = quote_string(&path.to_string_lossy());
    let mut source_keys = source.format_settings();
    if !source.has_numeric_override() {
        source_keys += "leading_zeros = false # a code such as 007 is never parsed as a number\n";
    }
    let field_keys = format_fields(source, &fields, key);
    let aggregate_keys = format_aggregate(&fields, key);
    format!(
        r#"# Totals of {displayed_path}. Paths are relative to the spec, so save it in the current directory. Then:
#
#     weir run SPEC                        runs it
#     weir run SPEC -p input=other.csv     runs it on another file
#     weir cells aggregate                 lists a cell's keys; `weir cells expressions` lists the functions

[params]
input = {quoted_path}

[cells.records]
type = "file_source"
path = "${{input}}"
{source_keys}# Types are inferred from the first rows; a later row that does not match is reported. Undeclared columns are not read.
{field_keys}route.Record = "totals"

[cells.totals]
type = "aggregate"
{aggregate_keys}release_on_end_data = true
route.AggregationResult = "out"

[cells.out]
type = "file_sink" # to standard output, unless it has a `path` such as "totals.csv"
"#
    )
}

/// Gives each column a unique name that needs no quotes in SQL.
fn assign_field_names(columns: &[InferredColumn]) -> Vec<SourceField<'_>> {
    let mut fields: Vec<SourceField<'_>> = Vec::new();
    for column in columns {
        let words: Vec<_> = column
            .name
            .split(|c: char| !c.is_alphanumeric() && c != '_')
            .filter(|word| !word.is_empty())
            .collect();
        let mut name = if words == [&column.name] {
            column.name.clone()
        } else {
            words.join("_").to_lowercase()
        };
        if !is_bare_identifier(&name) {
            name.insert_str(0, "the_");
        }
        while fields.iter().any(|field| field.name == name) {
            name.push('_');
        }
        fields.push(SourceField { name, column });
    }
    fields
}

fn is_bare_identifier(name: &str) -> bool {
    let probe = format!("coalesce({name}, 1) + {name}");
    // SQL parses `2024_01` as a number.
    name.starts_with(|c: char| !c.is_ascii_digit())
        && name.parse::<f64>().is_err()
        && !["true", "false", "null"].contains(&name.to_lowercase().as_str())
        && Sql::from(probe.as_str())
            .compile(&mut Fields::from([(name, Type::Int)]))
            .is_ok()
}

/// Prefers the non-constant string field with the fewest distinct values, for a short result.
fn choose_group_key<'a>(fields: &'a [SourceField<'_>]) -> Option<&'a str> {
    let candidates = fields.iter().filter(|field| field.is_key_candidate());
    let best = candidates.min_by_key(|field| {
        let column = field.column;
        (
            column.ty != Type::String,
            column.distinct == 1,
            column.distinct,
        )
    })?;
    Some(&best.name)
}

fn format_fields(source: &InferredSource, fields: &[SourceField<'_>], key: Option<&str>) -> String {
    let mut lines = String::new();
    for field in fields {
        let mut column = field.column.clone();
        column.canonical |= column.has_canonical_sample && key == Some(field.name.as_str());
        lines += &source.format_field(&field.name, &column);
        if let Some(comment) = build_field_comment(&column, source.schema.storage) {
            lines += &format!(" # {}", escape_control_characters(&comment));
        }
        lines.push('\n');
    }
    lines
}

fn build_field_comment(column: &InferredColumn, storage: Storage) -> Option<String> {
    if let Some(ambiguity) = &column.ambiguity {
        Some(format!("check the type: {ambiguity}"))
    } else if let Some(example) = &column.example {
        let example: String = example.chars().take(MAX_EXAMPLE_LENGTH).collect();
        Some(format!("as in {example}"))
    } else if storage != Storage::Typed {
        Some("check the type: the sampled rows have no value".to_owned())
    } else {
        None
    }
}

fn format_aggregate(fields: &[SourceField<'_>], key: Option<&str>) -> String {
    let avoid_key = |name: String| {
        if key == Some(name.as_str()) {
            name + "_"
        } else {
            name
        }
    };
    let count_name = avoid_key("records".to_owned());
    let mut lines = format!("group_by = {}\n", quote_array(key));
    lines += &format!("select.{count_name} = \"count(*)\"\n");
    let quantities = fields.iter().filter(|field| field.is_quantity());
    for SourceField { name, .. } in quantities.take(MAX_SUM_COUNT) {
        let sum_name = quote_key(&avoid_key(format!("total_{name}")));
        lines += &format!("select.{sum_name} = \"sum({name})\"\n");
    }
    lines += &format!("order_by = [\"{count_name} desc\"]\n");
    if let Some(field) = fields
        .iter()
        .find(|field| field.column.ty == Type::Timestamp)
    {
        lines += &format!(
            "# For one row per day, set `type = \"window\"`, and replace the next line with \
             `time = \"{}\"` and `size = \"1 day\"`.\n",
            field.name
        );
    }
    lines
}
