//! Sends a window's results, rejections and watermarks downstream, in a deterministic order.

use std::sync::Arc;

use weir_aggregate::{Query, ResultRows, reject_groups};
use weir_core::{
    Column, ColumnBuilder, Message, Origin, Output, PartitionId, PartitionStatus, Records,
    SequenceNumber, SequenceNumbers, Signal, Type, Value, Watermark,
};

use super::batch_cursor::TriggerSearch;
use super::bounds::{MIN_TIME, TimeWindow};
use super::fired::{END_COLUMN, START_COLUMN, WindowResults};

/// How often a window can fire, which the `final` meta column reports.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum FiringMode {
    /// Each window fires once.
    Once,
    /// A window fires again for each late update.
    WithLateUpdates,
}

/// What converts [`WindowResults`] to messages. A state query takes a copy.
#[derive(Clone)]
pub struct ResultFormatter {
    cell_name: String,
    origin: Origin,
    query: Arc<Query>,
}

impl ResultFormatter {
    pub fn cell_name(&self) -> &str {
        &self.cell_name
    }

    /// Converts the results of open windows to the response to a state query.
    pub fn format_open_windows(&self, results: WindowResults) -> Vec<Message> {
        let mut output = Output::default();
        reject_groups(
            &self.cell_name,
            &self.origin,
            &results.failed_groups,
            |_| SequenceNumber::END,
            &mut output,
        );
        let row_count = results.rows.row_count;
        let release_numbers = || ColumnBuilder::repeat(Type::Int, Value::Null, row_count);
        let selection = &self.query.selection;
        output.messages.push(Message::Records(Records {
            columns: selection.append_meta_columns(results.rows, release_numbers, false),
            row_count,
            origin: self.origin.clone(),
            sequence_numbers: SequenceNumbers::constant(SequenceNumber::END),
            cumulative: None,
        }));
        output.messages
    }
}

pub struct WindowEmitter {
    formatter: ResultFormatter,
    firing_mode: FiringMode,
    /// The rejected records of the current batch. They are merged in input order with the batch's
    /// rejected groups.
    pending_rejections: Vec<Records>,
    /// The number of windows that have been emitted, which the `release` meta column reports.
    pub emitted_window_count: i64,
    /// The window of the last emitted row, if it may continue in the next batch.
    incomplete_window: Option<TimeWindow>,
    /// The greatest `window_start` that has been emitted.
    pub max_emitted_start: i64,
    /// The last watermark that was emitted, unless rows have been emitted since.
    last_watermark: Option<Watermark>,
}

impl WindowEmitter {
    pub fn new(cell_name: &str, query: Arc<Query>, firing_mode: FiringMode) -> Self {
        let origin = Origin {
            name: format!("a window of `{cell_name}`").into(),
            unit: None,
            partition: PartitionId::for_results(cell_name),
        };
        Self {
            formatter: ResultFormatter {
                cell_name: cell_name.to_owned(),
                origin,
                query,
            },
            firing_mode,
            pending_rejections: Vec::new(),
            emitted_window_count: 0,
            incomplete_window: None,
            max_emitted_start: MIN_TIME,
            last_watermark: None,
        }
    }

    pub fn firing_mode(&self) -> FiringMode {
        self.firing_mode
    }

    pub fn formatter(&self) -> &ResultFormatter {
        &self.formatter
    }

    /// Buffers the rejected records among `messages` until [`Self::flush_rejections`].
    pub fn buffer_rejections(&mut self, messages: Vec<Message>) {
        for message in messages {
            if let Message::Rejected(records) = message {
                self.pending_rejections.push(records);
            }
        }
    }

    /// Emits the buffered rejections whose sequence number is at most `last`.
    pub fn flush_rejections(&mut self, last: SequenceNumber, output: &mut Output) {
        for records in &mut self.pending_rejections {
            let row_count = (0..records.row_count)
                .take_while(|&row| records.sequence_numbers.get(row) <= last)
                .count();
            if row_count > 0 {
                let rejected = records.slice(0, row_count);
                output.messages.push(Message::Rejected(rejected));
                *records = records.slice(row_count, records.row_count - row_count);
            }
        }
        self.pending_rejections
            .retain(|records| records.row_count > 0);
    }

    /// Emits `results`. `triggers` is `None` if no record made the windows fire, in which case the
    /// results follow all input.
    pub fn emit_results(
        &mut self,
        results: WindowResults,
        mut triggers: Option<TriggerSearch<'_>>,
        output: &mut Output,
    ) {
        self.reject_failed_groups(&results, triggers.as_ref(), output);
        let starts = Column::new(&results.rows.columns[START_COLUMN]).as_integers();
        if let Some(&max_start) = starts.iter().max() {
            self.max_emitted_start = self.max_emitted_start.max(max_start);
            self.last_watermark = None;
        }
        let is_final = self.firing_mode == FiringMode::Once;
        let find_trigger = |window_end| match &mut triggers {
            Some(triggers) => triggers.next_sequence_number(window_end),
            None => SequenceNumber::END,
        };
        let records =
            self.build_records(results.rows, results.is_incomplete, is_final, find_trigger);
        output.emit_records(records);
    }

    /// Returns the origin of the rows that commands close. They are ahead of the watermark, so they
    /// have a partition of their own, in which they cannot advance a downstream watermark.
    fn create_command_origin(&self) -> Origin {
        let mut origin = self.formatter.origin.clone();
        origin.partition.index += 1;
        origin
    }

    /// Emits `results`, which the command with this `sequence_number` has closed. Any rejected
    /// groups are the first message.
    pub fn emit_closed_windows(
        &mut self,
        results: WindowResults,
        sequence_number: SequenceNumber,
        output: &mut Output,
    ) {
        reject_groups(
            &self.formatter.cell_name,
            &self.formatter.origin,
            &results.failed_groups,
            |_| sequence_number,
            output,
        );
        let records = self.build_records(results.rows, results.is_incomplete, true, |_| {
            sequence_number
        });
        output.emit_records(Records {
            origin: self.create_command_origin(),
            ..records
        });
    }

    /// Ends the partition of a command's rows, so that it does not hold back a downstream watermark.
    pub fn end_closed_windows(&self, output: &mut Output) {
        let partition = self.create_command_origin().partition;
        let signal = Signal::Partition(partition, PartitionStatus::Ended);
        output.messages.push(Message::Signal(signal));
    }

    /// Numbers the windows of `rows`, and adds the `meta` columns. `get_sequence_number` receives the
    /// end of each window.
    fn build_records(
        &mut self,
        rows: ResultRows,
        is_incomplete: bool,
        is_final: bool,
        mut get_sequence_number: impl FnMut(i64) -> SequenceNumber,
    ) -> Records {
        let row_count = rows.row_count;
        let starts = Column::new(&rows.columns[START_COLUMN]).as_integers();
        let ends = Column::new(&rows.columns[END_COLUMN]).as_integers();
        let mut sequence_numbers = Vec::with_capacity(row_count);
        let mut window_numbers = Vec::with_capacity(row_count);
        let mut current_window = None;
        let mut sequence_number = SequenceNumber::END;
        for (&start, &end) in starts.iter().zip(ends) {
            let window = Some(TimeWindow { start, end });
            if window != current_window {
                current_window = window;
                sequence_number = get_sequence_number(end);
                self.emitted_window_count += i64::from(window != self.incomplete_window);
            }
            sequence_numbers.push(sequence_number);
            window_numbers.push(self.emitted_window_count);
        }
        self.incomplete_window = current_window
            .or(self.incomplete_window)
            .filter(|_| is_incomplete);
        let release_numbers =
            || ColumnBuilder::collect(Type::Int, window_numbers.iter().copied().map(Value::Int));
        let selection = &self.formatter.query.selection;
        Records {
            columns: selection.append_meta_columns(rows, release_numbers, is_final),
            row_count,
            origin: self.formatter.origin.clone(),
            sequence_numbers: sequence_numbers.into_iter().collect(),
            cumulative: None,
        }
    }

    /// Rejects the groups of `results` that cannot be computed, each with the sequence number of
    /// the record that made its window fire.
    fn reject_failed_groups(
        &mut self,
        results: &WindowResults,
        triggers: Option<&TriggerSearch<'_>>,
        output: &mut Output,
    ) {
        let Some(last_group) = results.failed_groups.last() else {
            return;
        };
        let window_ends = &Column::new(&results.window_ends).as_integers()[..=last_group.row];
        let sequence_numbers = match triggers {
            Some(triggers) => triggers.peek_sequence_numbers(window_ends),
            None => vec![SequenceNumber::END; window_ends.len()],
        };
        self.flush_rejections(sequence_numbers[last_group.row], output);
        reject_groups(
            &self.formatter.cell_name,
            &self.formatter.origin,
            &results.failed_groups,
            |row| sequence_numbers[row],
            output,
        );
    }

    /// Announces that no later row has a `window_start` before `next_start`, unless the previous
    /// watermark announced the same.
    pub fn emit_watermark(&mut self, next_start: i64, output: &mut Output) {
        let watermark = Watermark {
            partition: self.formatter.origin.partition,
            next_start,
            last_start: self.max_emitted_start,
        };
        if self.last_watermark != Some(watermark) {
            self.last_watermark = Some(watermark);
            let signal = Signal::Watermark(watermark);
            output.messages.push(Message::Signal(signal));
        }
    }

    /// Caps the reported progress at `now`, after the clock has been set back.
    pub fn rewind_to(&mut self, now: i64) {
        self.max_emitted_start = self.max_emitted_start.min(now);
        self.last_watermark = None;
    }
}
