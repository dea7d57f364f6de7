//! Assigns rows to Hive-style directories, such as `day=2026-05-04/country=FR`.

use std::path::PathBuf;

use arrow_array::UInt32Array;
use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode, percent_encode_byte};
use weir_core::text::{quote_text, write_plain};
use weir_core::time::Zone;
use weir_core::{CellError, Column, Fields, Records, RefusedRow, Value};

/// The value by which Hive, Spark and DuckDB mean null.
const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";
/// The longest file name on common file systems.
const MAX_NAME_BYTES: usize = 255;
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// The rows of one batch that belong in one directory.
pub struct Partition {
    /// Relative to the sink's `path`.
    pub directory: PathBuf,
    /// Without the `partition_by` fields.
    pub records: Records,
}

/// The partitions of one batch, in the order of their first rows.
pub struct PartitionedBatch {
    pub partitions: Vec<Partition>,
    /// The rows that have a value too long for a directory name.
    pub refused_rows: Vec<RefusedRow>,
}

/// Splits batches that have one list of fields.
pub struct Partitioner {
    /// The fields that are written to the files.
    pub file_fields: Fields,
    file_columns: Vec<usize>,
    keys: Vec<PartitionKey>,
    zone: Option<Zone>,
}

struct PartitionKey {
    name: String,
    /// `None` for a batch that a daemon queued before a reload added the field. It is then null.
    column: Option<usize>,
}

impl Partitioner {
    /// Timestamps are written in `zone`.
    pub fn new(fields: &Fields, partition_by: &[String], zone: Option<Zone>) -> Self {
        let file_columns: Vec<usize> = (0..fields.len())
            .filter(|&column| !partition_by.contains(&fields[column].name))
            .collect();
        let create_key = |name: &String| PartitionKey {
            name: name.clone(),
            column: fields.index_of(name),
        };
        Self {
            file_fields: (file_columns.iter())
                .map(|&column| fields[column].clone())
                .collect(),
            file_columns,
            keys: partition_by.iter().map(create_key).collect(),
            zone,
        }
    }

    /// Writes the directory of `row` to `directory`, or returns why the row can have none.
    fn format_directory(
        &self,
        columns: &[Column<'_>],
        row: usize,
        directory: &mut String,
        text: &mut Vec<u8>,
    ) -> Result<(), String> {
        directory.clear();
        for key in &self.keys {
            let start = directory.len();
            directory.extend(percent_encode(key.name.as_bytes(), ESCAPED));
            directory.push('=');
            let value = key.column.map(|column| columns[column].get(row));
            let value = value.unwrap_or(Value::Null);
            text.clear();
            write_plain(text, value, self.zone.as_ref());
            if value.is_null() {
                directory.push_str(NULL_VALUE);
            } else if text == NULL_VALUE.as_bytes() || text.eq_ignore_ascii_case(b"null") {
                // Readers look for these spellings of null before they decode a value.
                directory.push_str(percent_encode_byte(text[0]));
                directory.extend(percent_encode(&text[1..], ESCAPED));
            } else {
                directory.extend(percent_encode(text, ESCAPED));
            }
            if directory.len() - start > MAX_NAME_BYTES {
                return Err(format!(
                    "the directory name for `{}` = {} would exceed {MAX_NAME_BYTES} bytes",
                    key.name,
                    quote_text(&*text)
                ));
            }
            directory.push('/');
        }
        directory.pop();
        Ok(())
    }

    pub fn split_records(&self, records: &Records) -> Result<PartitionedBatch, CellError> {
        let columns = records.column_views();
        let key_columns: Vec<_> = (self.keys.iter())
            .filter_map(|key| Some(columns[key.column?]))
            .collect();
        let mut rows_by_directory: IndexMap<String, Vec<u32>> = IndexMap::new();
        let mut refused_rows = Vec::new();
        let mut directory = String::new();
        let mut text = Vec::new();
        let mut previous_index: Option<usize> = None;
        for row in 0..records.row_count {
            let is_unchanged = |column: &Column<'_>| column.get(row) == column.get(row - 1);
            if previous_index.is_none() || !key_columns.iter().all(is_unchanged) {
                previous_index =
                    match self.format_directory(&columns, row, &mut directory, &mut text) {
                        Ok(()) => rows_by_directory.get_index_of(&directory).or_else(|| {
                            Some(
                                rows_by_directory
                                    .insert_full(directory.clone(), Vec::new())
                                    .0,
                            )
                        }),
                        Err(cause) => {
                            refused_rows.push(RefusedRow { index: row, cause });
                            None
                        }
                    };
            }
            if let Some(index) = previous_index {
                rows_by_directory[index].push(row as u32);
            }
        }

        let projected = records.with_columns(records.project_columns(&self.file_columns));
        let mut partitions = Vec::with_capacity(rows_by_directory.len());
        for (directory, rows) in rows_by_directory {
            partitions.push(Partition {
                directory: directory.into(),
                records: match rows.len() == records.row_count {
                    true => projected.clone(),
                    false => projected.take(&UInt32Array::from(rows))?,
                },
            });
        }
        Ok(PartitionedBatch {
            partitions,
            refused_rows,
        })
    }
}
