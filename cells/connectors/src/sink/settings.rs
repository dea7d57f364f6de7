//! The settings of `file_sink`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;
use weir_core::{BuildContext, BuiltCell, CellKind, CellProperties, ConfigError, StdoutFormat};
use weir_formats::csv::parse_delimiter;
use weir_formats::{Encoder, FileType, Format, FormatRegistry, OutputKind};

use super::destination::is_special_file;
use super::file::FileSink;
use super::partitioned::build_partitioned_sink;
use super::stage::{EncodeStage, OutputFormat};

/// Writes records to a file or to standard output.
///
/// A file is created or replaced only when the whole run has succeeded. A path that is not a
/// regular file, such as `/dev/null` or a pipe, is written directly. A daemon writes each row
/// exactly once. It appends to a text file. For Parquet and Arrow it writes one file for each
/// batch: `bills.parquet` becomes `bills-00000001.parquet` and so on.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FileSinkSettings {
    /// The output file. A name that ends in `.gz` or `.zst` is compressed. By default, or with `-`,
    /// the output is standard output.
    path: Option<String>,
    /// By default, the extension selects the format. The fallback is `table` on a terminal, and
    /// otherwise `csv`.
    #[serde(default)]
    #[schemars(schema_with = "generate_format_schema")]
    #[schemars(skip_serializing_if = "Option::is_none")]
    format: Option<String>,
    /// The zone in which timestamps are written. The default is UTC. They always have an offset.
    timezone: Option<String>,
    /// The separator between CSV cells. The default is a comma, or a tab in a `.tsv` file.
    delimiter: Option<String>,
    /// Puts `'` before CSV text that a spreadsheet would run as a formula. A source with
    /// `escape_formulas = true` removes it.
    #[serde(default = "default_escape_formulas")]
    escape_formulas: bool,
    /// Makes `path` a directory, with a subdirectory such as `day=2026-05-04` for each value of
    /// these fields. See [partitioned output](files.md#partitioned-output).
    #[serde(default)]
    partition_by: Vec<String>,
}

fn default_escape_formulas() -> bool {
    true
}

fn generate_format_schema(_: &mut SchemaGenerator) -> Schema {
    FormatRegistry::builtin().select_writable().to_json_schema()
}

impl FileSinkSettings {
    fn resolve_format(
        &self,
        path: Option<&Path>,
        context: &mut BuildContext<'_>,
    ) -> Option<Arc<dyn Format>> {
        let formats = FormatRegistry::from_context(context).select_writable();
        let name = match (&self.format, path) {
            (Some(name), _) => name,
            (None, Some(path)) => {
                context.ok_or_report(&["path"], formats.check_extension(path))?;
                return Some(formats.find_by_path(path));
            }
            (None, None) if io::stdout().is_terminal() => "table",
            (None, None) => "csv",
        };
        context.ok_or_report(&["format"], formats.find_by_name(name).cloned())
    }

    /// Reports an error if a daemon cannot write `format` to `path`.
    fn check_daemon_support(
        &self,
        format: &dyn Format,
        path: Option<&Path>,
        context: &mut BuildContext<'_>,
    ) {
        let name = format.descriptor().name;
        match format.descriptor().output {
            Some(OutputKind::Document) => {
                let key = match self.format {
                    Some(_) => "format",
                    None => "path",
                };
                let message = match name {
                    "json" => "a daemon cannot add to a JSON array".to_owned(),
                    _ => format!("a daemon cannot add to a `{name}` document"),
                };
                let hint = "write JSON Lines, to a `.jsonl` file";
                context.report_error(&[key], ConfigError::new(message).with_hint(hint));
            }
            Some(OutputKind::Binary) if path.is_none_or(is_special_file) => {
                let error = ConfigError::new(format!("a daemon writes `{name}` only to files"));
                context.report_error(&["format"], error.with_hint("give it a `path`"));
            }
            _ => {}
        }
    }

    fn build_partitioned(
        &self,
        path: Option<PathBuf>,
        extension: &str,
        output: OutputFormat,
        context: &mut BuildContext<'_>,
    ) -> Option<BuiltCell> {
        let columns = context.resolve_columns("partition_by", &self.partition_by)?;
        let descriptor = output.format.descriptor();
        let error = match path {
            None => ConfigError::new("standard output cannot be partitioned")
                .with_hint("set `path` to a directory"),
            Some(path) if path.exists() && !path.is_dir() => {
                ConfigError::new(format!("{} is not a directory", path.display()))
                    .with_hint("with `partition_by`, `path` names a directory")
            }
            Some(_) if descriptor.output == Some(OutputKind::Document) => ConfigError::new(
                format!("`{}` output cannot be partitioned", descriptor.name),
            )
            .with_hint("write CSV, JSON Lines, Parquet or Arrow"),
            Some(_) if columns.len() == context.input.len() => {
                ConfigError::new("all fields are in `partition_by`, so the files would have none")
                    .with_hint("remove a field from `partition_by`")
            }
            Some(path) => {
                let properties = CellProperties {
                    output_path: Some(path.clone()),
                    ..CellProperties::default()
                };
                let sink =
                    build_partitioned_sink(path, extension, &self.partition_by, output, context);
                let sink = sink.map_err(|error| ConfigError::new(error.to_string()));
                return Some(
                    context
                        .ok_or_report(&["format"], sink)?
                        .with_properties(properties),
                );
            }
        };
        context.report_error(&["partition_by"], error);
        None
    }
}

impl CellKind for FileSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let path = match self.path.as_deref() {
            None | Some("-") => None,
            Some(path) => Some(context.base_directory("path").join(path)),
        };
        let file_type = path.as_deref().map(FileType::from_path).unwrap_or_default();
        let format = self.resolve_format(path.as_deref(), context);
        if let Some(format) = &format
            && context.is_serving
            && self.partition_by.is_empty()
        {
            self.check_daemon_support(&**format, path.as_deref(), context);
        }
        let delimiter = match &self.delimiter {
            Some(text) => context.ok_or_report(&["delimiter"], parse_delimiter(text)),
            None => (file_type.extension == "tsv").then_some(b'\t'),
        };
        let timezone = self.timezone.as_deref();
        let zone = timezone.map(|name| context.resolve_zone(Some(name)));
        let output = OutputFormat {
            format: format?,
            compression: file_type.compression,
            zone,
            delimiter: delimiter.unwrap_or(b','),
            escape_formulas: self.escape_formulas,
            is_stream: path.is_none() || file_type.extension == "arrows",
        };
        if !self.partition_by.is_empty() {
            return self.build_partitioned(path, &file_type.extension, output, context);
        }
        let encoder = output.create_encoder(&context.input);
        let encoder = encoder.map_err(|error| ConfigError::new(error.to_string()));
        let encoder = context.ok_or_report(&["format"], encoder)?;

        let mut properties = CellProperties {
            output_path: path.clone().filter(|path| !is_special_file(path)),
            ..CellProperties::default()
        };
        if path.is_none() {
            let has_independent_lines = output.is_appendable()
                && matches!(&encoder, Encoder::Rows(rows) if rows.encode_header().is_empty());
            properties.stdout_format = Some(if has_independent_lines {
                StdoutFormat::Lines
            } else {
                StdoutFormat::Document
            });
        }
        let stage = EncodeStage::new(output.clone(), &encoder);
        let sink = FileSink::new(path, output, encoder, context);
        Some(BuiltCell::staged_sink(sink, Arc::new(stage)).with_properties(properties))
    }
}
