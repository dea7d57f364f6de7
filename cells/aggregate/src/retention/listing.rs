//! Returns retained records to a query, in their order of arrival.
//!
//! The records are stored in hash order. Each pass over them collects the earliest that have not
//! been returned, as many as fit in a buffer.

use std::sync::Arc;

use weir_core::expr::Expr;
use weir_core::state::StoredBatch;
use weir_core::{
    CellError, ColumnBuilder, Fields, Message, Records, ResultStream, RowErrors, StateQuery, Type,
    Workers, to_row_mask,
};
use weir_state::{MergeableColumns, all_ids};

use super::Retention;
use super::reader::RecordReader;
use super::record_columns::RecordColumns;
use super::record_store::RecordSnapshot;
use crate::key_filter::find_prefixes;
use crate::result_stream::MAX_GROUPS_PER_BATCH;

const MIN_BUFFER_BYTES: usize = 4 << 20;
const MAX_BUFFER_BYTES: usize = 256 << 20;

struct RecordListing {
    reader: RecordReader,
    /// `None` after the last pass.
    snapshot: Option<RecordSnapshot>,
    cell: Arc<str>,
    fields: Fields,
    filter: Option<Expr>,
    /// The caller reads no more rows than this.
    row_limit: usize,
    max_buffer_bytes: usize,
    /// The result of the last pass, in order. The rows before `next_row` have been returned.
    buffer: RecordColumns,
    next_row: usize,
}

/// Sorts `records` by arrival, and keeps the first `max_count`.
fn retain_earliest(records: &mut RecordColumns, max_count: usize) {
    let mut ids = all_ids(records.len());
    ids.sort_by_key(|&id| records.get_slot(id).arrival_number);
    ids.truncate(max_count);
    *records = records.take(&ids);
}

impl RecordListing {
    fn decode_records(&self, records: &RecordColumns, ids: &[u32]) -> Result<Records, CellError> {
        let input_field_count = self.reader.encoder.input_fields.len();
        let input_fields = &self.fields[..input_field_count];
        let mut columns = self.reader.decode_fields(records, ids, input_fields)?;
        if self.fields.len() > input_field_count {
            let times = ids
                .iter()
                .map(|&id| records.get_times(id).time.window_start)
                .collect();
            columns.push(ColumnBuilder::from_ints(Type::Timestamp, times));
        }
        let batch = StoredBatch {
            fields: self.fields.clone(),
            columns,
            row_count: ids.len(),
        };
        Ok(batch.to_records(&self.fields, &self.cell, 1))
    }

    /// Removes from `ids` the records that the filter excludes. A record for which it fails
    /// remains, so that the caller reports the error.
    fn filter_ids(&self, records: &RecordColumns, ids: &mut Vec<u32>) -> Result<(), CellError> {
        if let Some(filter) = &self.filter {
            let mut errors = RowErrors::default();
            let matches =
                filter.evaluate_records(&self.decode_records(records, ids)?, &mut errors)?;
            let mask = &to_row_mask(&matches) | &!&errors.valid_row_mask(ids.len());
            *ids = mask.set_indices().map(|index| ids[index]).collect();
        }
        Ok(())
    }

    /// Replaces the buffer with the records that follow it.
    fn fill_buffer(
        &mut self,
        snapshot: RecordSnapshot,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let get_end = |records: &RecordColumns| {
            let last_slot = records.slots.last();
            last_slot.map_or(0, |slot| slot.arrival_number + 1)
        };
        let mut arrival_numbers = get_end(&self.buffer)..u64::MAX;
        let mut buffer = self.buffer.take(&[]);
        for page in snapshot.clone().into_pages(workers) {
            let page = page?;
            let records = &page.state.states;
            let mut ids = self.reader.list_live_ids(&page);
            ids.retain(|&id| arrival_numbers.contains(&records.get_slot(id).arrival_number));
            self.filter_ids(records, &mut ids)?;
            for id in ids {
                buffer.push_record(records, id);
            }
            if buffer.memory_size() > self.max_buffer_bytes || buffer.len() / 2 > self.row_limit {
                let max_count = buffer.len().div_ceil(2).min(self.row_limit.max(1));
                retain_earliest(&mut buffer, max_count);
                arrival_numbers.end = get_end(&buffer);
            }
        }
        retain_earliest(&mut buffer, usize::MAX);
        self.snapshot = (arrival_numbers.end < u64::MAX).then_some(snapshot);
        self.buffer = buffer;
        self.next_row = 0;
        Ok(())
    }

    fn poll_messages(&mut self, workers: &Workers) -> Result<Vec<Message>, CellError> {
        if self.next_row == self.buffer.len()
            && let Some(snapshot) = self.snapshot.take()
        {
            self.fill_buffer(snapshot, workers)?;
        }
        let end_row = self.buffer.len().min(self.next_row + MAX_GROUPS_PER_BATCH);
        let ids: Vec<u32> = (self.next_row as u32..end_row as u32).collect();
        self.next_row = end_row;
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let records = self.decode_records(&self.buffer, &ids)?;
        Ok(vec![Message::Records(records)])
    }
}

impl Retention {
    /// Returns the records of `cell` that match the filter of `state_query`, with the fields of
    /// [`Query::list_retained_fields`](crate::Query::list_retained_fields).
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read.
    pub fn list_records(
        &mut self,
        cell: &str,
        state_query: &StateQuery,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let reader = &self.reader;
        let filter = state_query.filter.clone();
        let prefixes = filter
            .as_ref()
            .and_then(|filter| find_prefixes(filter, 0, &reader.key_fields));
        let buffer_limit = self.records.storage().memory.get_buffer_limit();
        let snapshot = self
            .records
            .select_records(prefixes.as_ref(), reader, workers)?;
        let mut listing = RecordListing {
            reader: reader.clone(),
            snapshot: Some(snapshot),
            cell: cell.into(),
            fields: reader.query.list_retained_fields().unwrap_or_default(),
            filter,
            row_limit: state_query.row_limit.unwrap_or(usize::MAX),
            max_buffer_bytes: buffer_limit.clamp(MIN_BUFFER_BYTES, MAX_BUFFER_BYTES),
            buffer: RecordColumns::new(self.records.has_times()),
            next_row: 0,
        };
        Ok(Box::new(move |workers| listing.poll_messages(workers)))
    }
}
