//! Converts pairs to output records: gathers their columns, and evaluates `where` and `select`.

use std::collections::VecDeque;

use arrow_array::{ArrayRef, UInt32Array};
use arrow_buffer::BooleanBuffer;
use arrow_select::interleave::interleave;
use arrow_select::take::take;
use weir_core::{
    CellError, ColumnBuilder, Origin, Output, Records, RowError, RowErrors, SequenceNumber,
    SequenceNumbers, Side, Value, to_row_mask,
};
use weir_state::decode_row;

use super::columns::JoinColumns;
use super::pairs::{Pair, PairCursor, RowLocation};
use super::plan::JoinPlan;

/// The maximum number of entries in the cache of decoded rows. It is a power of two.
const MAX_CACHED_ROWS: usize = 8192;

/// The indexes of the two arrays that a gathered column is interleaved from.
const INPUT_ARRAY: usize = 0;
const DECODED_ARRAY: usize = 1;

#[derive(Clone, Copy)]
struct CachedRow {
    arrival_number: u64,
    decoded_row: usize,
}

/// Sends the output of one update of the state.
pub struct PairEmitter {
    pub cursor: PairCursor,
    pub origin: Origin,
    /// The sequence number of all rows, if the cursor has no input.
    pub sequence_number: SequenceNumber,
    /// The input records that remain to be rejected, in ascending order.
    pub input_errors: VecDeque<RowError>,
}

impl PairEmitter {
    /// Evaluates the next chunk of pairs, and sends the results and rejections to `output`.
    pub fn emit_chunk(
        &mut self,
        plan: &JoinPlan,
        shards: &mut [&mut JoinColumns],
        output: &mut Output,
    ) -> Result<(), CellError> {
        let pairs = self.cursor.next_chunk(shards);
        let mut results = None;
        if !pairs.is_empty() {
            results = Some(self.evaluate_pairs(plan, &pairs, shards, output)?);
        }
        self.reject_input(plan, output);
        if let Some(results) = results {
            output.emit_records(results);
        }
        Ok(())
    }

    fn reject_input(&mut self, plan: &JoinPlan, output: &mut Output) {
        let Some(input) = &self.cursor.input else {
            return;
        };
        let row_count = self.cursor.completed_row_count();
        let mut errors = RowErrors::default();
        while let Some(error) = self
            .input_errors
            .pop_front_if(|error| error.row < row_count)
        {
            errors.push(error.row, error.reason, error.message);
        }
        plan.input_rejecter
            .reject_rows(&input.batch.records, errors, output);
    }

    fn evaluate_pairs(
        &self,
        plan: &JoinPlan,
        pairs: &[Pair],
        shards: &mut [&mut JoinColumns],
        output: &mut Output,
    ) -> Result<Records, CellError> {
        let row_count = pairs.len();
        let mut columns = self.gather_columns(plan, Side::Left, pairs, shards)?;
        columns.extend(self.gather_columns(plan, Side::Right, pairs, shards)?);

        let mut errors = RowErrors::default();
        let mut selected = BooleanBuffer::collect_bool(row_count, |row| pairs[row].has_right_row());
        if let Some(condition) = &plan.condition {
            let values = condition.evaluate(&columns, row_count, Some(&selected), &mut errors)?;
            // A pair on which `where` fails is a match that is rejected.
            let failed_rows = !&errors.valid_row_mask(row_count);
            selected = &(&selected & &to_row_mask(&values)) | &failed_rows;
        }
        if plan.is_left_join {
            selected = self.resolve_left_rows(pairs, &selected, shards);
        }
        let active_rows = (selected.count_set_bits() < row_count).then_some(&selected);
        let mut results = Vec::with_capacity(plan.select.len());
        for expression in &plan.select {
            results.push(expression.evaluate(&columns, row_count, active_rows, &mut errors)?);
        }

        let sequence_numbers = match &self.cursor.input {
            Some(input) => {
                let numbers = &input.batch.records.sequence_numbers;
                let get_number = |pair: &Pair| numbers.get(pair.trigger_row as usize);
                pairs.iter().map(get_number).collect()
            }
            None => SequenceNumbers::constant(self.sequence_number),
        };
        let mut records = Records {
            columns,
            row_count,
            origin: self.origin.clone(),
            sequence_numbers,
            cumulative: None,
        };
        if !errors.is_empty() {
            let valid_rows = errors.valid_row_mask(row_count);
            // Like a failed group of an aggregate, a rejected pair counts as one more record.
            output.counts.received += (row_count - valid_rows.count_set_bits()) as u64;
            plan.pair_rejecter.reject_rows(&records, errors, output);
            selected = &selected & &valid_rows;
        }
        records.columns = results;
        records.filter(&selected)
    }

    /// Clears `is_pending` of the left rows of the `matches`, and of the due rows. Returns the
    /// matches together with the due rows that were still pending.
    fn resolve_left_rows(
        &self,
        pairs: &[Pair],
        matches: &BooleanBuffer,
        shards: &mut [&mut JoinColumns],
    ) -> BooleanBuffer {
        let resolve_pair = |(pair, is_match): (&Pair, bool)| {
            if pair.has_right_row() && !is_match {
                return false;
            }
            let (slot, index) = match (pair.rows.left, &self.cursor.input) {
                (RowLocation::Stored { slot, index }, _) => (slot, index as usize),
                (_, Some(input)) if is_match => {
                    let row = pair.trigger_row as usize;
                    let slot = self.cursor.ranges[row].slot;
                    let rows = shards[slot.shard as usize].get_rows(slot.id, Side::Left);
                    (slot, rows.count_before(input.get_position(row)))
                }
                // A record with a null key is not stored.
                _ => return true,
            };
            let columns = &mut shards[slot.shard as usize];
            let was_pending = columns.update_rows(slot.id, Side::Left, |rows, generation| {
                rows.clear_pending(index, generation)
            });
            is_match || was_pending
        };
        pairs.iter().zip(matches).map(resolve_pair).collect()
    }

    /// Returns the stored fields of `side` for each of `pairs`. A stored row that several pairs
    /// share is decoded once, so that their strings share a buffer.
    fn gather_columns(
        &self,
        plan: &JoinPlan,
        side: Side,
        pairs: &[Pair],
        shards: &[&mut JoinColumns],
    ) -> Result<Vec<ArrayRef>, CellError> {
        let fields = &plan.stored_fields[side];
        if fields.columns.is_empty() {
            return Ok(Vec::new());
        }
        let types = fields.types.iter();
        let mut builders: Vec<_> = types.map(|&ty| ColumnBuilder::new(ty, 0)).collect();
        let empty_entry = CachedRow {
            arrival_number: u64::MAX,
            decoded_row: 0,
        };
        let mut cache = vec![empty_entry; pairs.len().next_power_of_two().min(MAX_CACHED_ROWS)];
        let cache_mask = cache.len() - 1;
        let mut input_count = 0;
        let mut indexes = Vec::with_capacity(pairs.len());
        for pair in pairs {
            indexes.push(match pair.rows[side] {
                RowLocation::Input => {
                    input_count += 1;
                    (INPUT_ARRAY, pair.trigger_row as usize)
                }
                RowLocation::Stored { slot, index } => {
                    let rows = shards[slot.shard as usize].get_rows(slot.id, side);
                    let entry = &rows.entries()[index as usize];
                    let arrival_number = entry.position.arrival_number;
                    let cached = &mut cache[arrival_number as usize & cache_mask];
                    if cached.arrival_number != arrival_number {
                        *cached = CachedRow {
                            arrival_number,
                            decoded_row: builders[0].row_count(),
                        };
                        decode_row(rows.get_row(entry), &fields.types, &mut builders)?;
                    }
                    (DECODED_ARRAY, cached.decoded_row)
                }
                RowLocation::Absent => {
                    for builder in &mut builders {
                        builder.push(Value::Null);
                    }
                    (DECODED_ARRAY, builders[0].row_count() - 1)
                }
            });
        }

        let rows: Vec<u32> = indexes.iter().map(|&(_, row)| row as u32).collect();
        let rows = UInt32Array::from(rows);
        let input = self.cursor.input.as_ref().filter(|_| input_count > 0);
        let mut columns = Vec::with_capacity(builders.len());
        for (builder, &column) in builders.into_iter().zip(&fields.columns) {
            let decoded = builder.finish();
            columns.push(
                match input.map(|input| &input.batch.records.columns[column]) {
                    None => take(&decoded, &rows, None)?,
                    Some(input) if input_count == pairs.len() => take(input, &rows, None)?,
                    Some(input) => interleave(&[&**input, &*decoded], &indexes)?,
                },
            );
        }
        Ok(columns)
    }
}
