//! Generates the keys of a `file_source` for a file that has no spec. `weir group` and `weir init`
//! use this module.

use std::collections::HashMap;
use std::path::Path;

use clap::Args;
use weir_connectors::InputNames;
use weir_connectors::infer::{
    Hints, InferError, Inferred, InferredColumn, Request, Storage, infer,
};
use weir_core::expr::NameUse;
use weir_core::json_path::{self, JsonPathError};
use weir_core::{ConfigError, Type};

use crate::error::{CliError, CliResult};
use crate::spec_args::Assignment;
use crate::spec_text::{quote_array, quote_key, quote_string};

#[derive(Args)]
#[command(next_help_heading = "Input (inferred from the file where possible)")]
pub struct InputArgs {
    /// The type of a column, as in `zip=string`; for a timestamp its format, as in `day=%d/%m/%Y`,
    /// or its unit (s, ms, us, ns, excel); `hex` for a binary column
    #[arg(short, long = "type", value_name = "COLUMN=TYPE")]
    types: Vec<Assignment>,
    /// A value that means null, such as `n/a`
    #[arg(
        long = "nulls",
        alias = "null",
        value_name = "WORD",
        allow_hyphen_values = true
    )]
    nulls: Vec<String>,
    /// The decimal separator: `.` or `,`
    #[arg(long, value_name = "MARK")]
    decimal: Option<char>,
    /// The thousands separator
    #[arg(long, value_name = "MARK")]
    thousands: Option<char>,
    /// The CSV delimiter
    #[arg(long, value_name = "CHARACTER")]
    delimiter: Option<String>,
    /// The CSV has no header row; its columns are `column1`, `column2` and so on
    #[arg(long)]
    no_header: bool,
    /// The character that escapes a quote inside a quoted CSV cell, such as `\`
    #[arg(long, value_name = "CHARACTER")]
    escape: Option<char>,
    /// The encoding of text that is not UTF-8, such as `windows-1252`
    #[arg(long, value_name = "NAME")]
    encoding: Option<String>,
    /// The format of the file: csv, jsonl, json, parquet, arrow or nupic
    #[arg(long, value_name = "FORMAT")]
    input_format: Option<String>,
    /// How to handle a row that is labelled `Total`
    #[arg(long, value_parser = ["reject", "skip", "keep"])]
    total_rows: Option<String>,
}

/// The value of a `--type` flag.
struct TypeOverride {
    ty: Type,
    /// An additional key of the field, as TOML.
    option: Option<String>,
}

impl TypeOverride {
    fn parse(text: &str) -> Result<Self, ConfigError> {
        let timestamp = |key: &str| Self {
            ty: Type::Timestamp,
            option: Some(format!("{key} = {}", quote_string(text))),
        };
        Ok(match text {
            "s" | "ms" | "us" | "ns" | "excel" => timestamp("unit"),
            _ if text.contains('%') => timestamp("format"),
            "hex" => Self {
                ty: Type::String,
                option: Some("hex = true".to_owned()),
            },
            _ => Self {
                ty: text.parse()?,
                option: None,
            },
        })
    }
}

/// The inferred schema of a file, with the `--type` flags applied.
pub struct InferredSource {
    pub schema: Inferred,
    /// By column name.
    overrides: HashMap<String, TypeOverride>,
    /// Whether a JSON record may lack all fields.
    has_optional_fields: bool,
}

impl From<InferError> for CliError {
    fn from(error: InferError) -> Self {
        match error {
            InferError::Config(error) => Self::Usage(error),
            InferError::Ambiguous(ambiguity) => {
                Self::Usage(ConfigError::new(ambiguity.to_string()))
            }
            InferError::Read(error) => Self::Failed(error.to_string()),
        }
    }
}

impl InputArgs {
    /// Infers the columns that `uses` names, or all columns with `None`. `path` may be a glob.
    pub fn infer_source(
        &self,
        path: &Path,
        input_names: &InputNames,
        uses: Option<&[NameUse]>,
    ) -> CliResult<InferredSource> {
        let hints = Hints {
            format: self.input_format.clone(),
            delimiter: self.delimiter.clone(),
            header: self.no_header.then_some(false),
            escape: self.escape,
            encoding: self.encoding.clone(),
            decimal: self.decimal,
            thousands: self.thousands,
            total_rows: self.total_rows.clone(),
            nulls: self.nulls.clone(),
        };
        let declared_names: Vec<_> = self.types.iter().map(|flag| flag.name.as_str()).collect();
        let mut schema = infer(&Request {
            path: &path.to_string_lossy(),
            input_names,
            hints,
            uses,
            declared_names: &declared_names,
        })?;
        let mut overrides = HashMap::new();
        for Assignment { name, value } in &self.types {
            let Some(index) = schema.find_column(name) else {
                let column_names = schema.columns.iter().map(|column| column.name.as_str());
                return Err(ConfigError::unknown_name("column", name, column_names).into());
            };
            let type_override = TypeOverride::parse(value)?;
            let column = &mut schema.columns[index];
            column.ty = type_override.ty;
            overrides.insert(column.name.clone(), type_override);
        }
        let has_optional_fields = uses.is_some() && schema.storage == Storage::Json;
        Ok(InferredSource {
            schema,
            overrides,
            has_optional_fields,
        })
    }
}

impl InferredSource {
    /// Returns the TOML lines of the `file_source`, other than `path` and `fields`.
    pub fn format_settings(&self) -> String {
        let hints = &self.schema.hints;
        let string_keys = [
            ("format", hints.format.clone()),
            ("delimiter", hints.delimiter.clone()),
            ("escape", hints.escape.map(String::from)),
            ("encoding", hints.encoding.clone()),
            ("decimal", hints.decimal.map(String::from)),
            ("thousands", hints.thousands.map(String::from)),
            ("total_rows", hints.total_rows.clone()),
        ];
        let mut lines = String::new();
        for (key, value) in string_keys {
            if let Some(value) = value {
                lines += &format!("{key} = {}\n", quote_string(&value));
            }
        }
        if let Some(header) = hints.header {
            lines += &format!("header = {header}\n");
        }
        if !hints.nulls.is_empty() {
            lines += &format!(
                "nulls = {}\n",
                quote_array(hints.nulls.iter().map(String::as_str))
            );
        }
        lines
    }

    /// Returns whether a `--type` flag gives any column a numeric type.
    pub fn has_numeric_override(&self) -> bool {
        self.overrides
            .values()
            .any(|type_override| type_override.ty.is_number())
    }

    /// Returns the TOML line, without a newline, that declares `column` as the field `name`.
    pub fn format_field(&self, name: &str, column: &InferredColumn) -> String {
        let mut options = Vec::new();
        if name != column.name {
            options.push(format!(
                "from = {}",
                quote_string(&self.get_column_path(column))
            ));
        }
        if let Some(type_override) = self.overrides.get(&column.name) {
            options.extend(type_override.option.clone());
        } else if let Some(format) = column.format {
            options.push(format!("format = {}", quote_string(format)));
        }
        if column.canonical {
            options.push("canonical = true".to_owned());
        }
        if self.has_optional_fields {
            options.push("required = false".to_owned());
        }
        let key = quote_key(name);
        if options.is_empty() {
            format!("fields.{key} = \"{}\"", column.ty)
        } else {
            format!(
                "fields.{key} = {{ type = \"{}\", {} }}",
                column.ty,
                options.join(", ")
            )
        }
    }

    /// Returns the value of `from`. A JSON key such as `/api` is an invalid path without quotes.
    fn get_column_path(&self, column: &InferredColumn) -> String {
        let needs_quotes = self.schema.storage != Storage::Csv
            && !column.name.contains('.')
            && matches!(
                json_path::parse(&column.name),
                Err(JsonPathError::Unsupported(_))
            );
        if needs_quotes {
            format!("\"{}\"", column.name)
        } else {
            column.name.clone()
        }
    }
}
