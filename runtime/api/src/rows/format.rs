//! The formats in which a client can request rows.

use weir_core::format_names;
use weir_core::state::StoredBatch;
use weir_core::text::quote_text;
use weir_formats::{PageOptions, TextFormat};

use crate::error::{ApiError, ApiResult};
use crate::parameter::Query;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowFormat {
    Json,
    JsonLines,
    Csv,
    Table,
}

impl RowFormat {
    pub const ALL: &[Self] = &[Self::Json, Self::JsonLines, Self::Csv, Self::Table];

    /// Returns the value of the `format` parameter that selects this format.
    fn as_str(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::JsonLines => "jsonl",
            Self::Csv => "csv",
            Self::Table => "table",
        }
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::JsonLines => "application/x-ndjson",
            Self::Csv => "text/csv; charset=utf-8",
            Self::Table => "text/plain; charset=utf-8",
        }
    }
}

/// The `format` and `escape_formulas` parameters of a request.
#[derive(Clone, Copy)]
pub struct RowOptions {
    pub format: RowFormat,
    /// Whether CSV text that a spreadsheet would evaluate gets a leading apostrophe.
    escape_formulas: bool,
}

impl RowOptions {
    /// Fails if `query` requests a format that is not in `supported`. The default is JSON.
    pub fn from_query(query: &Query, supported: &[RowFormat]) -> ApiResult<Self> {
        let name = query.get_string("format").unwrap_or("json");
        let Some(&format) = supported.iter().find(|format| format.as_str() == name) else {
            return Err(ApiError::bad_request(format!(
                "`format` is {}; choose from {}",
                quote_text(name),
                format_names(supported.iter().map(|format| format.as_str()))
            )));
        };
        let escape_formulas = query.get_boolean("escape_formulas")?.unwrap_or(true);
        Ok(Self {
            format,
            escape_formulas,
        })
    }

    /// Encodes `batch`. The first batch of a response has the header, or in JSON no leading comma.
    pub fn encode_batch(self, batch: &StoredBatch, is_first: bool) -> Vec<u8> {
        let format = match self.format {
            RowFormat::Json => TextFormat::Json,
            RowFormat::JsonLines => TextFormat::Jsonl,
            RowFormat::Csv => TextFormat::Csv,
            RowFormat::Table => TextFormat::Table,
        };
        format.encode_page(
            batch,
            PageOptions {
                is_first,
                escape_formulas: self.escape_formulas,
            },
        )
    }
}
