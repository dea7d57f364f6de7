//! Computes the messages of a release or a state query.

use weir_aggregate::{FailedGroup, MAX_GROUPS_PER_BATCH, Release, ResultView};
use weir_core::text::{JsonRowWriter, quote_text};
use weir_core::{CellError, Column, ColumnBuilder, Message, Records, Scalar};
use weir_state::Keys;

use super::udf::Udf;
use crate::chains::Chains;
use crate::owned_value::OwnedValue;
use crate::results::format_json;

/// Result rows, each with the id of its group.
#[derive(Default)]
struct ResultRows {
    ids: Vec<u32>,
    rows: Vec<Vec<Scalar>>,
}

impl ResultRows {
    fn append_group(&mut self, id: u32, rows: Vec<Vec<Scalar>>) {
        self.rows.extend(rows);
        self.ids.resize(self.rows.len(), id);
    }
}

/// A read-only view of the groups of a cell.
pub struct ResultBuilder<'a> {
    pub udf: &'a Udf,
    /// The key of each group id.
    pub keys: &'a Keys,
    pub chains: &'a Chains,
}

impl ResultBuilder<'_> {
    /// Returns the rejections of the failed groups among `ids`, then their discarded rows, then the
    /// results.
    pub fn build_messages(
        &self,
        ids: Vec<u32>,
        view: ResultView<'_>,
        release: &Release,
    ) -> Vec<Message> {
        let mut results = ResultRows::default();
        let mut discarded = ResultRows::default();
        let mut failed_groups = Vec::new();
        for id in ids {
            if !self.chains.has_records(id) {
                continue;
            }
            match self.compute_rows(id) {
                Ok(rows) => results.append_group(id, rows),
                Err(error) => {
                    failed_groups.push(self.describe_failure(id, &error));
                    let null_row = vec![Scalar::Null; self.udf.result_schema.fields.len()];
                    if matches!(view, ResultView::AllGroups) {
                        results.append_group(id, vec![null_row]);
                    } else if !release.cumulative {
                        discarded.append_group(id, vec![null_row]);
                    }
                }
            }
        }
        let mut messages = release.reject_groups(&failed_groups);
        for batch in self.build_batches(&discarded, release) {
            messages.push(Message::Discarded(batch));
        }
        for batch in self.build_batches(&results, release) {
            messages.push(Message::Records(batch));
        }
        messages
    }

    /// Returns the result rows of the group `id`.
    fn compute_rows(&self, id: u32) -> Result<Vec<Vec<Scalar>>, CellError> {
        let script = &self.udf.script;
        let mut rows = Vec::new();
        for result in self.chains.compute_results(id)? {
            match self.udf.result_schema.convert_to_row(&result, script) {
                Ok(row) => rows.push(row),
                Err(error) => {
                    return Err(CellError::Data(format!("{}: {error}", script.file_name)));
                }
            }
        }
        Ok(rows)
    }

    /// Describes the group `id`, whose result has failed with `error`. The rejected record has the
    /// key, and the state that a reset would discard.
    fn describe_failure(&self, id: u32, error: &CellError) -> FailedGroup {
        let key_arrays = self.keys.decode(&[id]);
        let key_columns: Vec<_> = key_arrays.iter().map(Column::new).collect();
        let key_values: Vec<_> = key_columns
            .iter()
            .map(|column| quote_text(column.get(0).to_string()))
            .collect();
        let message = if key_values.is_empty() {
            error.to_string()
        } else {
            format!("for the key {}: {error}", key_values.join(", "))
        };
        let mut record = Vec::new();
        JsonRowWriter::new(&self.udf.key_fields, None).write(&mut record, &key_columns, 0);
        if let Some(accumulator) = self.chains.read_accumulator(id) {
            append_json_member(&mut record, "@accumulator", &accumulator);
        }
        if let Some(partials) = self.chains.unmerged.get(&id) {
            append_json_member(
                &mut record,
                "@unmerged",
                &OwnedValue::List(partials.clone()),
            );
        }
        FailedGroup {
            row: id as usize,
            message,
            record,
        }
    }

    fn build_batches(&self, results: &ResultRows, release: &Release) -> Vec<Records> {
        let id_chunks = results.ids.chunks(MAX_GROUPS_PER_BATCH);
        let row_chunks = results.rows.chunks(MAX_GROUPS_PER_BATCH);
        let mut batches = Vec::new();
        for (ids, rows) in id_chunks.zip(row_chunks) {
            let mut columns = self.keys.decode(ids);
            for (index, field) in self.udf.result_schema.fields.iter().enumerate() {
                let values = rows.iter().map(|row| row[index].as_value());
                columns.push(ColumnBuilder::collect(field.ty, values));
            }
            batches.push(release.build_records(columns, ids.len()));
        }
        batches
    }
}

/// Adds the member `name` to the JSON text `object`, unless `value` has no JSON representation.
fn append_json_member(object: &mut Vec<u8>, name: &str, value: &OwnedValue) {
    let Ok(json) = format_json(value) else { return };
    // Remove the closing brace.
    object.pop();
    let separator = if object.len() > 1 { "," } else { "" };
    object.extend(format!("{separator}\"{name}\":{json}}}").bytes());
}
