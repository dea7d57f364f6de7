//! Decodes retained records, and aggregates them again.

use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array};
use serde::{Deserialize, Serialize};
use weir_core::{CellError, ColumnBuilder, Field, Fields, Type, Value};
use weir_state::{KeyedPage, KeyedRows, Keys, MergeableColumns};

use super::encoder::RecordEncoder;
use super::record_columns::RecordColumns;
use super::row_codec::decode_rows;
use super::stale_keys::StaleKeyTable;
use crate::accumulators::Groups;
use crate::query::Query;

/// The records that were closed when [`Horizon::min_time`] was set back. The field order is part of
/// the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct PastHorizon {
    min_time: i64,
    next_arrival_number: u64,
}

/// Which records belong to closed windows or expired buckets. They count as absent until they are
/// freed. The field order is part of the store format.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Horizon {
    /// A record with an earlier time is closed.
    pub min_time: i64,
    past_horizons: Vec<PastHorizon>,
}

impl Default for Horizon {
    fn default() -> Self {
        Self {
            min_time: i64::MIN,
            past_horizons: Vec::new(),
        }
    }
}

impl Horizon {
    /// `min_time` may decrease, which reopens none of the records before `next_arrival_number`.
    pub fn set_min_time(&mut self, min_time: i64, next_arrival_number: u64) {
        if min_time < self.min_time {
            self.past_horizons.push(PastHorizon {
                min_time: self.min_time,
                next_arrival_number,
            });
        }
        self.past_horizons.retain(|past| past.min_time > min_time);
        self.min_time = min_time;
    }

    /// Whether `id` is a record that is neither deleted nor closed.
    #[inline]
    pub fn is_live(&self, records: &RecordColumns, id: u32) -> bool {
        let time = records.get_timestamp(id);
        let was_closed = |past: &PastHorizon| {
            time < past.min_time && records.get_slot(id).arrival_number < past.next_arrival_number
        };
        !records.is_deleted(id)
            && time >= self.min_time
            && !self.past_horizons.iter().any(was_closed)
    }
}

/// All that is needed to interpret stored records. A query takes a copy.
#[derive(Clone)]
pub(super) struct RecordReader {
    pub query: Arc<Query>,
    pub encoder: Arc<RecordEncoder>,
    /// The input fields of each schema version.
    pub schemas: Vec<Fields>,
    pub horizon: Horizon,
    pub key_fields: Fields,
    /// The input columns that the keys and the arguments read.
    used_columns: Vec<usize>,
}

impl RecordReader {
    pub fn new(query: Arc<Query>, encoder: Arc<RecordEncoder>) -> Self {
        let input_columns = 0..encoder.input_fields.len();
        Self {
            schemas: vec![encoder.input_fields.clone()],
            horizon: Horizon::default(),
            key_fields: query.key_fields(),
            used_columns: input_columns
                .filter(|&column| query.reads_column(column))
                .collect(),
            query,
            encoder,
        }
    }

    /// Returns the live records of `page`.
    pub fn list_live_ids(&self, page: &KeyedPage<RecordColumns>) -> Vec<u32> {
        let is_live = |&id: &u32| self.horizon.is_live(&page.state.states, id);
        page.ids.iter().copied().filter(is_live).collect()
    }

    pub fn decode_fields(
        &self,
        records: &RecordColumns,
        ids: &[u32],
        fields: &[Field],
    ) -> Result<Vec<ArrayRef>, CellError> {
        decode_rows(records, ids, &self.schemas, fields)
    }

    /// Returns one column for each input field. Those that the query does not read are null.
    pub fn decode_used_columns(
        &self,
        records: &RecordColumns,
        ids: &[u32],
    ) -> Result<Vec<ArrayRef>, CellError> {
        let input_fields = &self.encoder.input_fields;
        let decoded =
            self.decode_fields(records, ids, &input_fields.project(&self.used_columns))?;
        let unused = ColumnBuilder::repeat(Type::Null, Value::Null, ids.len());
        let mut columns = vec![unused; input_fields.len()];
        for (&column, array) in self.used_columns.iter().zip(decoded) {
            columns[column] = array;
        }
        Ok(columns)
    }

    /// Returns the keys and arguments of the records `ids`, whose input `columns` are decoded.
    pub fn to_keyed_rows(
        &self,
        records: &RecordColumns,
        ids: &[u32],
        columns: &[ArrayRef],
    ) -> Result<KeyedRows, CellError> {
        let list_times = || ids.iter().map(|&id| records.get_times(id).time).collect();
        self.query
            .evaluate_retained_rows(columns, ids.len(), list_times)
    }

    /// Aggregates the live records of `page` with their original arrival numbers. With
    /// `stale_keys`, only the records of those keys count.
    pub fn aggregate_page(
        &self,
        page: &KeyedPage<RecordColumns>,
        stale_keys: Option<&StaleKeyTable>,
    ) -> Result<Groups, CellError> {
        let records = &page.state.states;
        let mut ids = self.list_live_ids(page);
        ids.sort_by_key(|&id| records.get_slot(id).arrival_number);
        let mut columns = self.decode_used_columns(records, &ids)?;
        let mut removal_times = Vec::new();
        if let Some(stale_keys) = stale_keys {
            let keys = self.query.encode_group_by(&columns, ids.len());
            let rows = select_stale_rows(&keys, stale_keys, &mut removal_times);
            if rows.len() < ids.len() {
                ids = rows.iter().map(|&row| ids[row as usize]).collect();
                columns =
                    arrow_select::take::take_arrays(&columns, &UInt32Array::from(rows), None)?;
            }
        }

        let mut rows = self.to_keyed_rows(records, &ids, &columns)?;
        self.query.set_row_arrival_times(&mut rows.arguments, || {
            removal_times.resize(ids.len(), i64::MIN);
            let get_time = |(&id, &time): (&u32, &i64)| records.get_timestamp(id).max(time);
            ids.iter().zip(&removal_times).map(get_time).collect()
        });
        // An accumulator reads an arrival number as a 64-bit offset plus a 32-bit position.
        let get_arrival_number = |&id: &u32| records.get_slot(id).arrival_number;
        let get_offset = |id: &u32| get_arrival_number(id) & !u64::from(u32::MAX);
        let positions = ids.iter().map(|id| get_arrival_number(id) as u32);
        rows.arguments.positions = Some(positions.collect());
        let mut groups = self.query.create_groups();
        let mut first_row = 0;
        for run in ids.chunk_by(|left, right| get_offset(left) == get_offset(right)) {
            groups.accumulate_rows(&rows, first_row..first_row + run.len(), get_offset(&run[0]));
            first_row += run.len();
        }
        Ok(groups)
    }
}

/// Returns the rows of `keys` that are in `stale_keys`, and appends the time of the last removal
/// from each of them to `removal_times`.
fn select_stale_rows(
    keys: &Keys,
    stale_keys: &StaleKeyTable,
    removal_times: &mut Vec<i64>,
) -> Vec<u32> {
    let mut rows = Vec::with_capacity(keys.row_count());
    for (row, id) in (0..).zip(stale_keys.find_all(keys)) {
        if let Some(id) = id {
            rows.push(row);
            removal_times.push(stale_keys.states.0[id as usize].removal_time);
        }
    }
    rows
}
