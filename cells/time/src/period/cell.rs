//! The ordered half of a `period` cell. It has no keys, and at most one open period.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array};
use arrow_buffer::BooleanBuffer;
use serde::{Deserialize, Serialize};
use weir_aggregate::{Accumulators, reject_groups};
use weir_core::state::{self, SegmentId, StateWriter};
use weir_core::time::TimeGrid;
use weir_core::{
    Cell, CellError, CellState, Column, ColumnBuilder, Context, EraseOutcome, ErasedKey, Input,
    Origin, Output, PartitionId, QueryableState, Records, ResultStream, Scalar, SequenceNumber,
    SequenceNumbers, StateQuery, Value, Workers,
};
use weir_state::all_ids;

use super::stage::{PeriodBatch, PeriodStage};
use crate::event_time::to_timestamp_column;

const STATE_SEGMENT: SegmentId = 0;

/// Consecutive records whose periods are aligned with the same instant. Part of the stored format,
/// and of a serialized [`Bookmark`](super::Bookmark).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sequence {
    /// The value of the `sequence` field.
    id: Scalar,
    /// The time of the first record, which is the start of the first period.
    anchor: i64,
}

/// Part of the stored format.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Period {
    start: i64,
    end: i64,
    /// The position of the period's last record in the cell's input, counted from 1.
    last_position: i64,
}

pub struct PeriodCell {
    name: String,
    pub stage: Arc<PeriodStage>,
    pub origin: Origin,
    pub sequence: Option<Sequence>,
    open_period: Option<Period>,
    /// One row for the open period. During a batch, the rows of the closed periods precede it.
    accumulators: Accumulators,
    /// The number of records received, including those that were filtered or rejected.
    received_count: i64,
}

impl PeriodCell {
    pub fn new(name: &str, stage: Arc<PeriodStage>) -> Self {
        let origin = Origin {
            name: format!("a period of `{name}`").into(),
            unit: None,
            partition: PartitionId::for_results(name),
        };
        Self {
            name: name.to_owned(),
            accumulators: stage.query.create_states(),
            stage,
            origin,
            sequence: None,
            open_period: None,
            received_count: 0,
        }
    }

    pub fn process_batch(
        &mut self,
        batch: PeriodBatch,
        output: &mut Output,
    ) -> Result<(), CellError> {
        output.append(batch.stage_output);
        let stage = self.stage.clone();
        match &stage.grid {
            Some(grid) => self.accumulate_records(&batch.records, grid, output)?,
            None => self.forward_records(&batch.records, output),
        }
        self.received_count += batch.received_count;
        Ok(())
    }

    /// Emits the open period, if there is one.
    pub fn close_open_period(&mut self, output: &mut Output) -> Result<(), CellError> {
        let period = self.open_period.take();
        let sequence_numbers = SequenceNumbers::constant(SequenceNumber::END);
        self.emit_closed_periods(period.as_slice(), sequence_numbers, output)
    }

    /// Passes `records` on unaggregated, as the cell does without `every`.
    fn forward_records(&self, records: &Records, output: &mut Output) {
        let positions = self
            .stage
            .get_batch_positions(records)
            .iter()
            .map(|position| self.received_count + position);
        let input_columns = &records.columns[..self.stage.input_field_count];
        let mut forwarded = records.with_columns(self.append_bookmarks(input_columns, positions));
        forwarded.origin.partition = self.origin.partition;
        output.pass_records(forwarded);
    }

    /// Assigns each of `records` to a period, and emits the periods that the records close.
    fn accumulate_records(
        &mut self,
        records: &Records,
        grid: &TimeGrid,
        output: &mut Output,
    ) -> Result<(), CellError> {
        let stage = self.stage.clone();
        let timestamps = stage.timestamp_assigner.assign_timestamps(records, 0);
        let timestamps = Column::new(&timestamps).as_integers();
        let positions = stage.get_batch_positions(records);
        let get_column = |index: usize| Column::new(&records.columns[index]);
        let sequence_ids = stage.sequence_column.map(get_column);
        let reset_flags = stage.reset_column.map(get_column);

        let mut period_indexes = Vec::with_capacity(records.row_count);
        let mut closed_periods = Vec::new();
        let mut closing_sequence_numbers = Vec::new();
        for (row, (&time, &position)) in timestamps.iter().zip(positions).enumerate() {
            let sequence_id = sequence_ids.map_or(Value::Null, |column| column.get(row));
            let is_reset = reset_flags
                .is_some_and(|column| matches!(column.get(row), Value::Int(1) | Value::Bool(true)));
            // `None` if the record starts a new sequence.
            let anchor = match &self.sequence {
                Some(sequence) if !is_reset && sequence.id.as_value() == sequence_id => {
                    Some(sequence.anchor)
                }
                _ => None,
            };
            if let Some(period) = self.open_period
                && (anchor.is_none() || !(period.start..period.end).contains(&time))
            {
                self.open_period = None;
                closed_periods.push(period);
                closing_sequence_numbers.push(records.sequence_numbers.get(row));
            }
            let period = self.open_period.get_or_insert_with(|| {
                let anchor = anchor.unwrap_or(time);
                let step_count = grid.count_steps(anchor, time);
                self.sequence = Some(Sequence {
                    id: sequence_id.into(),
                    anchor,
                });
                Period {
                    start: grid.add_steps(anchor, step_count),
                    end: grid.add_steps(anchor, step_count + 1),
                    last_position: 0,
                }
            });
            period.last_position = self.received_count + position;
            period_indexes.push(closed_periods.len() as u32);
        }
        output.counts.absorbed += records.row_count as u64;
        let period_count = closed_periods.len() + usize::from(self.open_period.is_some());
        self.accumulators.resize(period_count);
        self.accumulators.update(
            &period_indexes,
            &stage.query.get_arguments(records),
            0,
            self.received_count as u64,
        );
        let sequence_numbers = closing_sequence_numbers.into_iter().collect();
        self.emit_closed_periods(&closed_periods, sequence_numbers, output)
    }

    /// Emits `periods`, which have the leading accumulator rows, and removes those rows.
    fn emit_closed_periods(
        &mut self,
        periods: &[Period],
        sequence_numbers: SequenceNumbers,
        output: &mut Output,
    ) -> Result<(), CellError> {
        if !periods.is_empty() {
            self.emit_results(periods, sequence_numbers, output)?;
            let rows = all_ids(self.accumulators.len());
            self.accumulators.retain_ids(&rows[periods.len()..]);
        }
        Ok(())
    }

    /// Emits the results of `periods`, which have the leading accumulator rows, and rejects the
    /// results that cannot be computed.
    fn emit_results(
        &self,
        periods: &[Period],
        sequence_numbers: SequenceNumbers,
        output: &mut Output,
    ) -> Result<(), CellError> {
        let selection = &self.stage.query.selection;
        let starts = to_timestamp_column(periods.iter().map(|period| period.start).collect());
        let rows = all_ids(periods.len());
        let evaluation = selection.evaluate(vec![starts], &self.accumulators, &rows)?;
        reject_groups(
            &self.name,
            &self.origin,
            &selection.get_failed_groups(&evaluation, None)?,
            |row| sequence_numbers.get(row),
            output,
        );

        // The first column, the start of the period, is internal.
        let result_columns = &selection.get_all_rows(&evaluation).columns[1..];
        let positions = periods.iter().map(|period| period.last_position);
        let records = Records {
            columns: self.append_bookmarks(result_columns, positions),
            row_count: periods.len(),
            origin: self.origin.clone(),
            sequence_numbers,
            cumulative: None,
        };
        let is_valid = BooleanBuffer::collect_bool(periods.len(), |row| {
            evaluation.failures.get_cause(row).is_none()
        });
        output.emit_records(records.filter(&is_valid)?);
        Ok(())
    }

    /// Returns `columns`, followed by a column of `positions` if `bookmark` is set.
    fn append_bookmarks(
        &self,
        columns: &[ArrayRef],
        positions: impl Iterator<Item = i64>,
    ) -> Vec<ArrayRef> {
        let mut columns = columns.to_vec();
        if self.stage.has_bookmark_column {
            columns.push(Arc::new(Int64Array::from_iter_values(positions)));
        }
        columns
    }
}

impl Cell for PeriodCell {
    type Batch = PeriodBatch;

    fn handle_input(
        &mut self,
        input: Input<PeriodBatch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        if let Input::Data(batch) = input {
            self.process_batch(batch, context.output)?;
        }
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.close_open_period(context.output)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl CellState for PeriodCell {
    fn save_state(&mut self, writer: &mut StateWriter, _: &Workers) -> Result<(), CellError> {
        let rows = all_ids(self.accumulators.len());
        writer.key_count = Some(rows.len() as u64);
        let entry = (
            &self.sequence,
            self.open_period,
            self.received_count,
            self.accumulators.save(&rows)?,
        );
        writer.replace(STATE_SEGMENT, &entry)
    }

    fn restore_state(&mut self, _: SegmentId, bytes: &[u8]) -> Result<(), CellError> {
        let saved_accumulators;
        (
            self.sequence,
            self.open_period,
            self.received_count,
            saved_accumulators,
        ) = state::decode(bytes)?;
        let period_count = usize::from(self.open_period.is_some());
        self.accumulators.resize(period_count);
        self.accumulators
            .load(&all_ids(period_count), &saved_accumulators)
    }

    /// The key of a period is its `sequence` field. The accumulators may have a value of any other
    /// field, and cannot be searched.
    fn erase_key(&mut self, key: &ErasedKey, _: &Workers) -> Result<EraseOutcome, CellError> {
        let Some(sequence) = &self.sequence else {
            return Ok(EraseOutcome::Removed(0));
        };
        let sequence_field = self.stage.sequence_field.as_ref();
        let Some(field) = sequence_field.filter(|field| field.name == key.field) else {
            return Ok(EraseOutcome::Unsearchable);
        };
        let ids = ColumnBuilder::repeat(field.ty, sequence.id.as_value(), 1);
        if key.match_rows(&ids, field.ty) != [true] {
            return Ok(EraseOutcome::Removed(0));
        }
        self.sequence = None;
        self.accumulators.resize(0);
        let period_count = self.open_period.take().is_some().into();
        Ok(EraseOutcome::Removed(period_count))
    }

    fn as_queryable(&mut self) -> Option<&mut dyn QueryableState> {
        Some(self)
    }
}

impl QueryableState for PeriodCell {
    /// Returns the current results of the open period.
    fn query_state(&mut self, _: &StateQuery, _: &Workers) -> Result<ResultStream, CellError> {
        let mut output = Output::default();
        if let Some(period) = self.open_period {
            let sequence_numbers = SequenceNumbers::constant(SequenceNumber::END);
            self.emit_results(&[period], sequence_numbers, &mut output)?;
        }
        Ok(weir_core::stream_messages(output.messages))
    }
}
