//! Samples the values of columns, through the same source that will read them.

use std::sync::Arc;

use indexmap::IndexMap;
use weir_core::{
    CellError, ChunkedSource, ConfigError, FileOffset, Message, Origin, Records, SequenceNumber,
    Value,
};

use super::{InferError, Inferred, Storage};

const SAMPLE_ROWS: usize = 20_000;
/// The sample of a very wide file has fewer rows.
const MAX_SAMPLE_CELLS: usize = 1_000_000;
const CHUNK_BYTES: usize = 256 << 10;
/// A column with no more distinct values than this, and no digit in them, may hold only
/// placeholders such as `n/a`.
const MAX_PLACEHOLDER_COUNT: usize = 3;

/// How a value is written.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Syntax {
    CsvCell,
    JsonString,
    /// Any other JSON value.
    Json,
}

/// A distinct value that is neither null nor blank, with the location of its first occurrence.
pub struct SampledValue {
    pub text: String,
    pub syntax: Syntax,
    pub origin: Origin,
    pub sequence_number: SequenceNumber,
}

impl SampledValue {
    /// Whether it has a digit of any script.
    pub fn has_digit(&self) -> bool {
        self.text.contains(char::is_numeric)
    }
}

pub struct ColumnRequest<'a> {
    pub name: &'a str,
    /// Whether sampling must continue until the column has a value that shows its type.
    pub needs_value: bool,
}

pub struct Sample {
    /// One entry for each [`ColumnRequest`].
    pub columns: Vec<Vec<SampledValue>>,
    /// Whether it has every value of the input.
    pub is_complete: bool,
}

struct ColumnSampler {
    /// Keyed by the text as it was read, which for JSON includes the quotes.
    values: IndexMap<String, SampledValue>,
    needs_value: bool,
}

struct Sampler {
    columns: Vec<ColumnSampler>,
    storage: Storage,
    row_limit: usize,
    remaining_rows: usize,
    has_dropped_values: bool,
}

/// Creates a source that reads the named columns without converting them: as `json` from JSON, and
/// otherwise as `string`.
pub type SourceFactory<'a> =
    &'a dyn Fn(&Inferred, &[&str]) -> Result<Arc<dyn ChunkedSource>, ConfigError>;

pub fn is_bool_word(text: &str) -> bool {
    ["true", "false"]
        .iter()
        .any(|word| text.trim_ascii().eq_ignore_ascii_case(word))
}

impl Sampler {
    /// Returns false once the sample is full.
    fn add_records(&mut self, records: &Records, nulls: &[String]) -> bool {
        let views = records.column_views();
        for row in 0..records.row_count {
            if self.remaining_rows == 0 {
                return false;
            }
            if !self.columns.iter().any(|column| column.needs_value) {
                self.remaining_rows -= 1;
            }
            for (column, view) in self.columns.iter_mut().zip(&views) {
                let Value::Text(raw) = view.get(row) else {
                    continue;
                };
                if column.values.contains_key(raw) {
                    continue;
                }
                if column.values.len() >= 2 * self.row_limit {
                    self.has_dropped_values = true;
                    continue;
                }
                let (text, syntax) = match self.storage {
                    Storage::Json => serde_json::from_str(raw).map_or_else(
                        |_| (raw.to_owned(), Syntax::Json),
                        |text| (text, Syntax::JsonString),
                    ),
                    _ => (raw.to_owned(), Syntax::CsvCell),
                };
                if text.trim_ascii().is_empty()
                    || nulls.iter().any(|null| null == text.trim_ascii())
                {
                    continue;
                }
                if text.contains(|c: char| c.is_ascii_digit())
                    || is_bool_word(&text)
                    || column.values.len() >= MAX_PLACEHOLDER_COUNT
                {
                    column.needs_value = false;
                }
                let value = SampledValue {
                    text,
                    syntax,
                    origin: records.origin.clone(),
                    sequence_number: records.sequence_numbers.get(row),
                };
                column.values.insert(raw.to_owned(), value);
            }
        }
        true
    }

    /// Returns whether it has read all of `source`. Rejected records are left for the run to
    /// report.
    fn read_source(
        &mut self,
        source: &dyn ChunkedSource,
        nulls: &[String],
    ) -> Result<bool, CellError> {
        let mut buffer = Vec::new();
        for partition in 0..source.list_partitions()?.len() {
            let reader = source.open_partition(partition, FileOffset::default(), CHUNK_BYTES)?;
            while let Some(chunk) = reader.next(&mut buffer) {
                for output in chunk.outputs {
                    for message in output?.messages {
                        if let Message::Records(records) = message
                            && !self.add_records(&records, nulls)
                        {
                            return Ok(false);
                        }
                    }
                }
            }
        }
        Ok(true)
    }
}

impl Sample {
    /// Samples the first rows of the input. Rows are counted from the first one at which each
    /// column that `needs_value` has had one.
    pub fn read(
        create_source: SourceFactory<'_>,
        inferred: &Inferred,
        columns: &[ColumnRequest<'_>],
    ) -> Result<Self, InferError> {
        let names: Vec<_> = columns.iter().map(|column| column.name).collect();
        let source = create_source(inferred, &names)?;
        let row_limit = (MAX_SAMPLE_CELLS / columns.len().max(1)).clamp(100, SAMPLE_ROWS);
        let samplers = columns.iter().map(|column| ColumnSampler {
            values: IndexMap::new(),
            needs_value: column.needs_value,
        });
        let mut sampler = Sampler {
            columns: samplers.collect(),
            storage: inferred.storage,
            row_limit,
            remaining_rows: row_limit,
            has_dropped_values: false,
        };
        let has_read_all = sampler.read_source(&*source, &inferred.hints.nulls)?;
        Ok(Self {
            columns: sampler
                .columns
                .into_iter()
                .map(|column| column.values.into_values().collect())
                .collect(),
            is_complete: has_read_all && !sampler.has_dropped_values,
        })
    }

    /// Removes `text` from all columns, and returns whether any had it.
    pub fn remove_value(&mut self, text: &str) -> bool {
        let mut was_found = false;
        for values in &mut self.columns {
            let previous_count = values.len();
            values.retain(|value| value.text.trim_ascii() != text);
            was_found |= values.len() < previous_count;
        }
        was_found
    }
}
