//! The `http_source` cell.

mod decoder;
mod headers;

use std::sync::Arc;

use decoder::HttpSource;
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{BuildContext, BuiltCell, CellDependencies, CellKind, Role};
use weir_formats::{
    DecodeContext, FieldSpec, FormatRegistry, Notation, SourceKind, SourceSchema, TotalRows,
};

use super::options::{build_csv_options, resolve_encoding};

/// Receives the records that are posted to a daemon. The content type selects JSON Lines, JSON,
/// CloudEvents, CSV or Arrow.
///
/// A request with a malformed record is refused whole, unless `route.Rejected` is set. A CloudEvent
/// is read in its JSON format, so its payload is under `data`, as in `from = "data.units"`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HttpSourceSettings {
    /// The fields to read, each with its type.
    #[serde(default)]
    fields: IndexMap<String, FieldSpec>,
    /// Strings that represent null, as an empty CSV cell does.
    #[serde(default)]
    nulls: Vec<String>,
    /// With false, CSV has no header row, and its cells are in the order of `fields`.
    header: Option<bool>,
    /// The character that escapes a quote inside a quoted CSV cell, as in `'\'`. A doubled quote is
    /// always accepted.
    escape: Option<char>,
    /// With true, removes the apostrophe that a `file_sink` writes before CSV text such as `=1+1`.
    #[serde(default)]
    escape_formulas: bool,
    /// The decimal mark in CSV: `.` or `,`.
    decimal: Option<char>,
    /// The thousands separator in CSV, as in `1,234`: `,`, `.`, `'` or a space.
    thousands: Option<char>,
    /// How to handle a CSV row whose first cell is a label such as `Total`. By default it is
    /// malformed, since it would double the sums.
    total_rows: Option<TotalRows>,
    /// The encoding of text that is not UTF-8 and has no byte-order mark, as in `windows-1252`.
    encoding: Option<String>,
    /// A file source, which is always read completely before this source accepts a record.
    after: Option<String>,
}

impl CellKind for HttpSourceSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            after: self.after.clone(),
            is_unbounded: true,
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let notation = Notation {
            source_kind: SourceKind::Request,
            total_rows: self.total_rows.unwrap_or(TotalRows::Reject),
            unescapes_formulas: self.escape_formulas,
            ..Notation::build(&self.nulls, self.decimal, self.thousands, context)
        };
        let csv = build_csv_options(None, self.header, self.escape, context);
        let schema = SourceSchema::build_required(&self.fields, notation, context)?;
        let fields = schema.to_fields();
        let source = HttpSource::new(
            FormatRegistry::from_context(context).select_readable(),
            DecodeContext::unbounded(schema, csv),
            resolve_encoding(self.encoding.as_deref(), context),
        );
        Some(BuiltCell::new(fields, Role::Source(Arc::new(source))))
    }
}
