//! The settings of `file_source`.

use std::path::PathBuf;
use std::sync::Arc;

use encoding_rs::Encoding;
use indexmap::IndexMap;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Role,
};
use weir_formats::csv::{CsvOptions, parse_delimiter};
use weir_formats::{
    DecodeContext, FieldSpec, FormatRegistry, InputNames, Notation, SourceSchema, TotalRows,
};

use super::file::FileSource;
use super::file_schema::{MergePolicy, merge_schemas, read_declared_fields};
use super::follow::Follow;
use super::opener::{FileOpener, FormatSelector};
use super::options::{build_csv_options, resolve_encoding};
use super::paths::PathPattern;

/// Reads records from files or standard input, plain or compressed with gzip or zstd.
///
/// Columns match by name, and undeclared ones are skipped. The CSV header is the first row that has
/// every declared name, in any letter case. This skips title rows and detects the delimiter.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSourceSettings {
    /// A file, a glob such as `logs/**/*.csv`, or `-` for standard input. Files are read in the
    /// order of their names.
    path: String,
    /// By default, the extension selects the format, with `csv` as the fallback.
    #[serde(default)]
    #[schemars(schema_with = "generate_format_schema")]
    #[schemars(skip_serializing_if = "Option::is_none")]
    format: Option<String>,
    /// The fields to read, each with its type. Parquet, Arrow and NuPIC files declare their own.
    #[serde(default)]
    fields: IndexMap<String, FieldSpec>,
    /// Strings that represent null, as an empty CSV cell does.
    #[serde(default)]
    nulls: Vec<String>,
    /// The separator between CSV cells. By default, a comma, semicolon, tab or `|` is detected in
    /// the header.
    delimiter: Option<String>,
    /// With false, CSV has no header row, and its cells are in the order of `fields`. If `fields`
    /// is omitted, they are the strings `column1`, `column2` and so on.
    header: Option<bool>,
    /// The character that escapes a quote inside a quoted CSV cell, as in `'\'`. A doubled quote is
    /// always accepted.
    escape: Option<char>,
    /// The decimal mark: `.` or `,`.
    decimal: Option<char>,
    /// The thousands separator, as in `1,234`: `,`, `.`, `'` or a space.
    thousands: Option<char>,
    /// With false, `007` in a number field is rejected, since it is more likely a code than 7.
    leading_zeros: Option<bool>,
    /// How to handle a CSV row whose first cell is a label such as `Total`. By default it is
    /// rejected, since it would double the sums.
    total_rows: Option<TotalRows>,
    /// The encoding of text that is not UTF-8 and has no byte-order mark, as in `windows-1252`.
    encoding: Option<String>,
    /// With true, removes the apostrophe that a `file_sink` writes before CSV text such as `=1+1`.
    #[serde(default)]
    escape_formulas: bool,
    /// With true, a daemon keeps reading as files grow, are rotated and appear. `weir run` reads
    /// them to their current end.
    #[serde(default)]
    follow: bool,
    /// Another source, which must end and have its records processed before this one starts.
    after: Option<String>,
}

fn generate_format_schema(_: &mut SchemaGenerator) -> Schema {
    FormatRegistry::builtin().select_readable().to_json_schema()
}

impl FileSourceSettings {
    /// Validates the key `format`, or else the extension of each of `paths`.
    fn build_format_selector(
        &self,
        paths: &[PathBuf],
        context: &mut BuildContext<'_>,
    ) -> Option<FormatSelector> {
        let registry = FormatRegistry::from_context(context).select_readable();
        let mut explicit_format = None;
        if let Some(name) = &self.format {
            let format = context.ok_or_report(&["format"], registry.find_by_name(name))?;
            explicit_format = Some(format.clone());
        } else {
            let mut paths = paths.iter();
            let result = paths.try_for_each(|path| registry.check_extension(path));
            context.ok_or_report(&["path"], result);
        }
        Some(FormatSelector {
            registry,
            explicit_format,
        })
    }

    fn is_nupic(&self) -> bool {
        self.format.as_deref() == Some("nupic")
    }

    fn build_csv_options(&self, context: &mut BuildContext<'_>) -> CsvOptions {
        let delimiter = self
            .delimiter
            .as_ref()
            .and_then(|text| context.ok_or_report(&["delimiter"], parse_delimiter(text)));
        let options = build_csv_options(delimiter, self.header, self.escape, context);
        if !options.has_header && self.is_nupic() {
            let error = ConfigError::new("a NuPIC file always has a header");
            context.report_error(&["header"], error.with_hint("use `format = \"csv\"`"));
        }
        options
    }
}

/// Returns the fields that the files at `paths` declare. `paths` is not empty.
fn derive_fields(
    paths: &[PathBuf],
    formats: &FormatSelector,
    encoding: Option<&'static Encoding>,
    csv: CsvOptions,
    input_names: &InputNames,
    context: &BuildContext<'_>,
) -> Result<IndexMap<String, FieldSpec>, ConfigError> {
    let format = formats.select_format(&paths[0]);
    let mut specs = IndexMap::new();
    if format.descriptor().has_binary_input() {
        let policy = if context.is_serving {
            MergePolicy::KeepFirst
        } else {
            MergePolicy::Widen
        };
        for column in merge_schemas(paths, input_names, formats, policy, &|name| {
            context.may_need(name)
        })? {
            let spec = FieldSpec::with_canonical(column.ty, column.canonical);
            specs.insert(column.name, spec);
        }
    } else if format.declares_fields(csv) {
        for field in read_declared_fields(&paths[0], input_names, &*format, encoding, csv)? {
            specs.insert(field.name, FieldSpec::TypeName(field.ty.to_string()));
        }
    } else {
        return Err(SourceSchema::create_missing_fields_error());
    }
    Ok(specs)
}

impl CellKind for FileSourceSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            after: self.after.clone(),
            is_unbounded: self.follow,
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let pattern = PathPattern {
            base_directory: context.base_directory("path").into(),
            text: self.path.clone(),
        };
        let mut paths = context
            .ok_or_report(&["path"], pattern.list_files())
            .unwrap_or_default();
        // The format and the fields come from these files. Errors name the pattern if none matches.
        let mut schema_paths = paths.clone();
        if paths.is_empty() {
            schema_paths.push(pattern.to_literal_path());
        }
        // In a daemon, the files may have been archived, or may not exist yet.
        if !context.is_serving {
            paths.clone_from(&schema_paths);
        }
        let formats = self.build_format_selector(&paths, context)?;
        if self.follow && self.path == "-" {
            let error = ConfigError::new("standard input cannot be followed");
            context.report_error(&["follow"], error.with_hint("post it with `weir send`"));
        }
        let csv = self.build_csv_options(context);
        let encoding = resolve_encoding(self.encoding.as_deref(), context);
        let notation = Notation {
            is_nupic: self.is_nupic(),
            rejects_leading_zeros: self.leading_zeros == Some(false),
            total_rows: self.total_rows.unwrap_or(TotalRows::Reject),
            unescapes_formulas: self.escape_formulas,
            binary_encoding: encoding,
            ..Notation::build(&self.nulls, self.decimal, self.thousands, context)
        };
        // A CSV column may have any name, so `from` is not validated as a path.
        let first_format = formats.select_format(&schema_paths[0]);
        if first_format.descriptor().has_nested_values {
            SourceSchema::check_paths(&self.fields, context);
        }
        let input_names: InputNames = context.extensions.get().cloned().unwrap_or_default();
        let schema = if self.fields.is_empty() {
            let derived = derive_fields(
                &schema_paths,
                &formats,
                encoding,
                csv,
                &input_names,
                context,
            );
            let specs = context.ok_or_report(&["fields"], derived)?;
            SourceSchema::build(&specs, notation, context)
        } else {
            SourceSchema::build(&self.fields, notation, context)
        };

        let fields = schema.to_fields();
        let opener = FileOpener {
            formats,
            encoding,
            context: DecodeContext::bounded(schema, csv),
            input_names,
        };
        let properties = CellProperties {
            input_paths: paths.clone(),
            ..CellProperties::default()
        };
        let role = if self.follow && context.is_serving {
            Role::Source(Arc::new(Follow { pattern, opener }))
        } else {
            Role::Source(Arc::new(FileSource { paths, opener }))
        };
        Some(BuiltCell::new(fields, role).with_properties(properties))
    }
}
