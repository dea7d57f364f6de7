//! Converts Arrow record batches to records of the declared fields.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, RecordBatch};
use arrow_schema::Schema;
use weir_core::text::{escape_control_characters, quote_text};
use weir_core::{
    CellError, ColumnBuilder, ConfigError, Output, Records, RejectReason, RejectedBuilder,
    RowErrors, SequenceNumber, SequenceNumbers, Type, Value,
};

use super::nested::select_member;
use super::to_json::{self, RenderError};
use super::types::to_field_type;
use super::{binary, fast_path};
use crate::decode::TextChunk;
use crate::error::FormatError;
use crate::schema::{
    FieldLocation, SourceField, SourceSchema, Token, ValueError, find_column_index,
};

/// Where a field is in a batch.
struct ColumnPath {
    column_index: usize,
    /// The steps from the column to a nested value.
    steps: Vec<String>,
}

/// Decodes the batches of one Arrow schema.
pub struct BatchDecoder {
    schema: Arc<SourceSchema>,
    /// The ascending indexes of the needed columns in the Arrow schema.
    projection: Vec<usize>,
    /// The path of each field that the input has. Its column index is into `projection`.
    paths: Vec<Option<ColumnPath>>,
}

/// Returns `None` for metadata, and for an optional field that `columns` lacks.
fn resolve_path(field: &SourceField, columns: &Schema) -> Result<Option<ColumnPath>, FormatError> {
    let Some(name) = field.from.as_name() else {
        return Ok(None);
    };
    let names = columns.fields().iter().map(|column| column.name().as_str());
    if names.clone().filter(|other| *other == name).count() > 1 {
        let message = format!("there is more than one column {}", quote_text(name));
        return Err(FormatError::Malformed(message));
    }
    if let Some(column_index) = find_column_index(names.clone(), name) {
        return Ok(Some(ColumnPath {
            column_index,
            steps: Vec::new(),
        }));
    }
    if let [first, steps @ ..] = &FieldLocation::split_path(name)[..]
        && let Some(column_index) = find_column_index(names.clone(), first)
    {
        return Ok(Some(ColumnPath {
            column_index,
            steps: steps.to_vec(),
        }));
    }
    if field.is_optional {
        return Ok(None);
    }
    let message = ConfigError::unknown_name("column", name, names).to_string();
    Err(FormatError::Malformed(escape_control_characters(&message)))
}

impl BatchDecoder {
    /// Matches the fields of `schema` with `columns`.
    pub fn new(schema: &Arc<SourceSchema>, columns: &Schema) -> Result<Self, FormatError> {
        let mut paths = Vec::new();
        for field in &schema.fields {
            paths.push(resolve_path(field, columns)?);
        }
        let indexes = paths.iter().flatten().map(|path| path.column_index);
        let mut projection: Vec<_> = indexes.collect();
        projection.sort_unstable();
        projection.dedup();
        for path in paths.iter_mut().flatten() {
            path.column_index = projection.partition_point(|&index| index < path.column_index);
        }
        Ok(Self {
            schema: schema.clone(),
            projection,
            paths,
        })
    }

    pub fn projection(&self) -> &[usize] {
        &self.projection
    }

    /// Decodes a batch that has exactly the columns of [`Self::projection`]. `chunk` has no text,
    /// but gives the origin, the headers and the number of the first row.
    pub fn decode(&self, batch: &RecordBatch, chunk: &TextChunk<'_>) -> Result<Output, CellError> {
        let row_count = batch.num_rows();
        let mut output = Output::default();
        if row_count == 0 {
            return Ok(output);
        }
        let notation = &self.schema.notation;
        let mut errors = RowErrors::default();
        let mut columns = Vec::new();
        for (field, path) in self.schema.fields.iter().zip(&self.paths) {
            let array = match path {
                Some(path) => extract_array(field, path, batch)
                    .map_err(|error| error.into_cell_error(&chunk.origin.name))?,
                None => None,
            };
            columns.push(match array {
                Some(array) => self.convert_array(field, &array, &mut errors),
                None => {
                    let scratch = &mut String::new();
                    let value =
                        chunk.resolve_constant(field, notation, scratch, row_count, &mut errors);
                    ColumnBuilder::repeat(field.ty, value, row_count)
                }
            });
        }
        let mut records = Records {
            columns,
            row_count,
            origin: chunk.origin.clone(),
            sequence_numbers: SequenceNumbers::from_first_line(chunk.first_line),
            cumulative: None,
        };
        if !errors.is_empty() {
            records = records.filter(&errors.valid_row_mask(row_count))?;
        }
        output.counts.received = row_count as u64;
        output.pass_records(records);
        self.reject_rows(batch, errors, chunk, &mut output);
        Ok(output)
    }

    fn convert_array(
        &self,
        field: &SourceField,
        array: &ArrayRef,
        errors: &mut RowErrors,
    ) -> ArrayRef {
        let notation = &self.schema.notation;
        let keeps_nulls = !field.is_required && field.default.as_value().is_null();
        if (keeps_nulls || array.null_count() == 0)
            && notation.nulls.is_empty()
            && let Some(converted) = fast_path::convert_column(array, field)
        {
            return converted;
        }
        let mut column = ColumnBuilder::new(field.ty, array.len());
        let mut rendered = Vec::new();
        let mut scratch = String::new();
        for row in 0..array.len() {
            rendered.clear();
            scratch.clear();
            let result = match self.read_token(field, array, row, &mut rendered) {
                Ok(token) => field.parse_token(token, notation, &mut scratch),
                Err(cause) => Err(field.wrap_error(cause)),
            };
            column.push(result.unwrap_or_else(|error| {
                errors.push(row, RejectReason::Malformed, error.to_string());
                Value::Null
            }));
        }
        column.finish()
    }

    fn read_token<'a>(
        &self,
        field: &SourceField,
        array: &'a ArrayRef,
        row: usize,
        rendered: &'a mut Vec<u8>,
    ) -> Result<Token<'a>, ValueError> {
        if array.is_null(row) {
            return Ok(Token::Null);
        }
        if let Some(bytes) = binary::get_bytes(array, row) {
            if !binary::is_binary(array.data_type()) {
                return Ok(Token::Untyped(bytes));
            }
            return binary::decode_text(bytes, &self.schema.notation, rendered).map(Token::Untyped);
        }
        to_json::write_value(rendered, array, row)
            .map_err(|error| ValueError::Syntax(error.to_string()))?;
        Ok(match &rendered[..] {
            b"null" => Token::Null,
            [b'"', content @ .., b'"'] if field.ty != Type::Json => Token::JsonString(content),
            json => Token::Json(json),
        })
    }

    fn reject_rows(
        &self,
        batch: &RecordBatch,
        errors: RowErrors,
        chunk: &TextChunk<'_>,
        output: &mut Output,
    ) {
        let mut rejected = RejectedBuilder::new(&self.schema.cell_name, chunk.origin);
        let columns = batch.schema();
        for error in errors.into_rows() {
            let mut record = Vec::new();
            // If a value cannot be rendered, the record ends there and the message describes it.
            let _ =
                to_json::write_object(&mut record, columns.fields(), batch.columns(), error.row);
            let number = SequenceNumber::from_line(chunk.first_line + error.row as u64);
            rejected.push(number, error.reason, &error.message, &record);
        }
        rejected.send(output);
    }
}

/// Returns the values of `field`, with dictionaries expanded and the key `hex` applied. Returns
/// `None` if the field is optional and its column lacks the nested member.
fn extract_array(
    field: &SourceField,
    path: &ColumnPath,
    batch: &RecordBatch,
) -> Result<Option<ArrayRef>, FormatError> {
    let name = &field.name;
    let mut array = batch.column(path.column_index).clone();
    for step in &path.steps {
        match select_member(&array, step)? {
            Some(member) => array = member,
            None if field.is_optional => return Ok(None),
            None => {
                let step = quote_text(step);
                let message = format!("field `{name}`: its column has no member {step}");
                return Err(FormatError::Malformed(message));
            }
        }
    }
    if let Some(dictionary) = array.as_any_dictionary_opt() {
        // Converting strings to views first makes the expansion copy views instead of text.
        let views = match field.ty {
            Type::String => fast_path::convert_column(dictionary.values(), field),
            _ => None,
        };
        let values = views.as_ref().unwrap_or(dictionary.values());
        array = arrow_select::take::take(values, dictionary.keys(), None)?;
    }
    if field.hex {
        array = binary::convert_to_hex(&array).unwrap_or(array);
    }
    if to_field_type(array.data_type()).is_none() {
        let cause = RenderError::UnsupportedType(array.data_type().clone());
        return Err(FormatError::Malformed(format!("field `{name}`: {cause}")));
    }
    Ok(Some(array))
}
