//! Expands each record of a batch to the elements of its array.

use std::convert::Infallible;
use std::sync::Arc;

use arrow_array::builder::{Int64Builder, UInt32Builder};
use arrow_array::{Array, UInt32Array};
use arrow_select::take::take;
use weir_core::text::quote_text;
use weir_core::{
    CellError, Column, Output, Port, Prepared, Records, RejectReason, Rejecter, RowErrors, Stage,
    Value,
};

use super::elements::{ElementDecoder, ElementError, split_array};

pub struct UnnestStage {
    pub array_column: usize,
    pub array_name: String,
    pub decoder: ElementDecoder,
    pub has_index: bool,
    pub keeps_empty: bool,
    pub rejecter: Rejecter,
}

/// The elements of all arrays of a batch.
struct Elements<'a> {
    texts: Vec<&'a [u8]>,
    /// The elements of record `n` are `texts[offsets[n]..offsets[n + 1]]`.
    offsets: Vec<usize>,
}

impl UnnestStage {
    /// Splits the array of each of `records`. A value that is not an array is added to `errors`.
    fn split_arrays<'a>(&self, records: &'a Records, errors: &mut RowErrors) -> Elements<'a> {
        let arrays = Column::new(&records.columns[self.array_column]);
        let mut texts = Vec::new();
        let mut offsets = vec![0];
        for row in 0..records.row_count {
            if let Value::Text(text) = arrays.get(row)
                && text != "null"
                && let Err(error) = split_array(text, &mut texts)
            {
                let name = &self.array_name;
                let message = if text.starts_with('[') {
                    format!("`{name}` cannot be split: {}", error.error_type)
                } else {
                    format!("`{name}` is {}, not an array", quote_text(text))
                };
                errors.push(row, RejectReason::Malformed, message);
            }
            offsets.push(texts.len());
        }
        Elements { texts, offsets }
    }
}

impl Stage for UnnestStage {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Infallible>>, CellError> {
        let mut errors = RowErrors::default();
        let Elements { texts, offsets } = self.split_arrays(&records, &mut errors);
        let mut element_errors = Vec::new();
        let element_columns = self
            .decoder
            .decode(&texts, &records.origin, &mut element_errors)?;
        for ElementError { element, message } in element_errors {
            let row = offsets.partition_point(|&offset| offset <= element) - 1;
            let message = format!(
                "`{}[{}]`: {message}",
                self.array_name,
                element - offsets[row]
            );
            errors.push(row, RejectReason::Malformed, message);
        }

        let mut parent_rows = Vec::with_capacity(texts.len());
        let mut element_rows = UInt32Builder::with_capacity(texts.len());
        let mut indexes = Int64Builder::with_capacity(texts.len());
        let mut sequence_numbers = Vec::with_capacity(texts.len());
        for row in errors.valid_row_mask(records.row_count).set_indices() {
            let elements = offsets[row]..offsets[row + 1];
            if elements.is_empty() && !self.keeps_empty {
                output.counts.filtered += 1;
                continue;
            }
            output.counts.passed += 1;
            // The elements are numbered, so that a command that one of them triggers precedes the next.
            let parent_number = records.sequence_numbers.get(row);
            if elements.is_empty() {
                parent_rows.push(row as u32);
                element_rows.append_null();
                indexes.append_null();
                sequence_numbers.push(parent_number.derive_child(0, 0));
            }
            for (index, element) in elements.enumerate() {
                parent_rows.push(row as u32);
                element_rows.append_value(element as u32);
                indexes.append_value(index as i64);
                sequence_numbers.push(parent_number.derive_child(0, index));
            }
        }

        let mut parents = records.clone();
        parents.columns.remove(self.array_column);
        let mut results = parents.take(&UInt32Array::from(parent_rows))?;
        results.sequence_numbers = sequence_numbers.into_iter().collect();
        if self.has_index {
            results.columns.push(Arc::new(indexes.finish()));
        }
        let element_rows = element_rows.finish();
        let has_all_elements = element_rows.len() == texts.len() && element_rows.null_count() == 0;
        for column in element_columns {
            results.columns.push(match has_all_elements {
                true => column,
                false => take(&column, &element_rows, None)?,
            });
        }
        self.rejecter.reject_rows(&records, errors, output);
        output.emit_records(results);
        Ok(None)
    }
}
