//! Runs one cell as the engine would, with checkpoints and restarts.

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_core::expr::Sql;
use weir_core::state::{
    MemoryPool, SegmentId, StateChange, StateFile, StateStorage, StateWriter, StoredBatch,
};
use weir_core::time::SECOND;
use weir_core::{
    BuildContext, BuiltCell, CellError, CellKind, Column, ColumnBuilder, Context, Control, DynCell,
    EraseOutcome, ErasedKey, Fields, Input, KeyCondition, Message, Output, Port, Records, Role,
    RowErrors, StateQuery, Type, Value, Workers, to_row_mask,
};

use super::events::{Condition, Event, Execution, Record, format_customer, get_region};
use crate::period::PeriodSettings;
use crate::rollup::RollupSettings;
use crate::window::WindowSettings;

/// A clock time that is later than every record.
const NOW: i64 = 1_000_000 * SECOND;

fn create_input_fields() -> Fields {
    Fields::from([
        ("ts", Type::Timestamp),
        ("region", Type::Int),
        ("customer", Type::String),
        ("v", Type::Int),
    ])
}

/// Builds a period if `settings` has `sequence`, a rollup if it has `every`, or else a window.
fn build_cell(settings: &str) -> BuiltCell {
    let text = format!("time = 'ts'\ngroup_by = ['region', 'customer']\n{settings}");
    let mut context = BuildContext {
        name: "cell",
        input: create_input_fields(),
        ..BuildContext::default()
    };
    let kind: Box<dyn CellKind> = if settings.contains("sequence =") {
        Box::new(toml::from_str::<PeriodSettings>(settings).unwrap())
    } else if settings.contains("every =") {
        Box::new(toml::from_str::<RollupSettings>(&text).unwrap())
    } else {
        Box::new(toml::from_str::<WindowSettings>(&text).unwrap())
    };
    let built = kind.build(&mut context);
    assert!(context.errors.is_empty(), "{:?}", context.errors);
    built.unwrap()
}

fn encode_records(records: &[Record]) -> Records {
    let collect_integers = |ty, get_value: fn(&Record) -> i64| {
        ColumnBuilder::from_ints(ty, records.iter().map(get_value).collect())
    };
    let customers: Vec<_> = records
        .iter()
        .map(|record| format_customer(record.key))
        .collect();
    let batch = StoredBatch {
        fields: create_input_fields(),
        columns: vec![
            collect_integers(Type::Timestamp, |record| record.time * SECOND),
            collect_integers(Type::Int, |record| get_region(record.key)),
            ColumnBuilder::collect(Type::String, customers.iter().map(|name| Value::Text(name))),
            collect_integers(Type::Int, |record| record.value),
        ],
        row_count: records.len(),
    };
    batch.to_records(&batch.fields, &"input".into(), 1)
}

/// Returns each row as its values separated by spaces, with timestamps in seconds.
fn format_rows(records: &Records) -> Vec<String> {
    let columns: Vec<_> = records.columns.iter().map(Column::new).collect();
    let format_row = |row| {
        let values = columns.iter().map(|column| match column.get(row) {
            Value::Time(time) => (time / SECOND).to_string(),
            value => value.to_string(),
        });
        values.collect::<Vec<_>>().join(" ")
    };
    (0..records.row_count).map(format_row).collect()
}

/// What a cell has produced for one event.
#[derive(Debug, Default, PartialEq)]
pub struct EventOutput {
    pub rows: Vec<String>,
    pub rejected_count: usize,
}

pub struct CellDriver {
    settings: String,
    execution: Execution,
    storage: StateStorage,
    workers: Workers,
    built: BuiltCell,
    output: Output,
    step_count: usize,
    /// The entries of the last checkpoint.
    pub segments: BTreeMap<SegmentId, Vec<Vec<u8>>>,
    /// The files of the last checkpoint.
    pub files: Vec<Arc<StateFile>>,
}

impl CellDriver {
    pub fn start(settings: &str, execution: Execution) -> Self {
        let mut driver = Self {
            settings: settings.to_owned(),
            execution,
            storage: StateStorage {
                memory: Arc::new(MemoryPool::new(execution.budget_bytes)),
                ..StateStorage::default()
            },
            workers: Workers::new(execution.worker_count),
            built: build_cell(settings),
            output: Output::default(),
            step_count: 0,
            segments: BTreeMap::new(),
            files: Vec::new(),
        };
        driver.restart_cell();
        driver
    }

    /// Replaces the cell with one that is restored from the last checkpoint.
    fn restart_cell(&mut self) {
        self.built = build_cell(&self.settings);
        let state = get_cell(&mut self.built).state();
        state.attach_storage(self.storage.clone());
        for (&segment, entries) in &self.segments {
            for entry in entries {
                state.restore_state(segment, entry).unwrap();
            }
        }
    }

    pub fn set_budget(&self, budget_bytes: usize) {
        self.storage.memory.set_budget(budget_bytes);
    }

    pub fn save_checkpoint(&mut self) {
        let mut writer = StateWriter::default();
        let state = get_cell(&mut self.built).state();
        state.save_state(&mut writer, &self.workers).unwrap();
        for change in writer.changes {
            match change {
                StateChange::Append(segment, entry) => {
                    self.segments.entry(segment).or_default().push(entry);
                }
                StateChange::Clear(range) => {
                    self.segments.retain(|segment, _| !range.contains(segment));
                }
            }
        }
        for file in &writer.files {
            file.wait_until_written().unwrap();
        }
        self.files = writer.files;
    }

    /// Calls `call` as one epoch, and then takes a checkpoint and restarts if those are due.
    fn run_epoch(
        &mut self,
        call: impl FnOnce(&mut DynCell, &mut Context<'_>) -> Result<(), CellError>,
    ) {
        let cell = get_cell(&mut self.built);
        let mut context = Context {
            output: &mut self.output,
            now: NOW,
            active_time: 0,
            workers: &self.workers,
        };
        call(cell, &mut context).unwrap();
        while cell.poll_output(&mut context).unwrap() {}
        cell.advance_time(&mut context).unwrap();
        while cell.poll_output(&mut context).unwrap() {}

        self.step_count += 1;
        let interval = self.execution.checkpoint_interval;
        if self.step_count.is_multiple_of(interval) {
            self.save_checkpoint();
            if (self.step_count / interval).is_multiple_of(self.execution.restart_interval) {
                self.restart_cell();
            }
        }
    }

    fn send_records(&mut self, records: &[Record]) {
        for records in records.chunks(self.execution.batch_rows) {
            let stage = self.built.stage.as_ref().unwrap();
            let prepared = stage.prepare(Port::Main, encode_records(records), &mut self.output);
            let batch = prepared.unwrap().unwrap().value;
            self.run_epoch(|cell, context| cell.handle_input(Input::Data(batch), context));
        }
    }

    fn query_state(&mut self, condition: Condition) {
        let compile = |sql| Sql(sql).compile(&mut self.built.fields.clone()).unwrap();
        let query = StateQuery {
            filter: condition.to_sql().map(compile),
            ..StateQuery::default()
        };
        let state = get_cell(&mut self.built).state().as_queryable().unwrap();
        let mut stream = state.query_state(&query, &self.workers).unwrap();
        let polls = std::iter::repeat_with(|| stream(&self.workers).unwrap());
        for mut message in polls.take_while(|messages| !messages.is_empty()).flatten() {
            if let (Message::Records(records), Some(filter)) = (&mut message, &query.filter) {
                let matches = filter.evaluate_records(records, &mut RowErrors::default());
                *records = records.filter(&to_row_mask(&matches.unwrap())).unwrap();
            }
            self.output.messages.push(message);
        }
    }

    /// Erases the customer of `key`.
    pub fn erase_customer(&mut self, key: i64) -> EraseOutcome {
        let key = ErasedKey {
            field: "customer".into(),
            value: format_customer(key),
        };
        let state = get_cell(&mut self.built).state();
        state.erase_key(&key, &self.workers).unwrap()
    }

    fn take_output(&mut self) -> EventOutput {
        let mut output = EventOutput::default();
        for message in std::mem::take(&mut self.output.messages) {
            match message {
                Message::Records(records) => output.rows.extend(format_rows(&records)),
                Message::Rejected(records) => output.rejected_count += records.row_count,
                _ => {}
            }
        }
        output
    }

    pub fn apply_event(&mut self, event: &Event) -> EventOutput {
        match event {
            Event::Records(records) => self.send_records(records),
            Event::Close(condition) => {
                let condition = condition.to_sql().map(|sql| KeyCondition::Sql(Sql(sql)));
                let command = Control::new(true, true).with_condition(condition);
                self.run_epoch(|cell, context| cell.handle_input(Input::Control(command), context));
            }
            Event::Query(condition) => self.query_state(*condition),
            Event::Erase(key) => {
                let outcome = self.erase_customer(*key);
                assert!(matches!(outcome, EraseOutcome::Removed(_)));
            }
        }
        self.take_output()
    }

    /// Returns the output of each of `events`, and then that of the end of the input.
    pub fn run_to_end(mut self, events: &[Event]) -> Vec<EventOutput> {
        let mut outputs: Vec<_> = events.iter().map(|event| self.apply_event(event)).collect();
        self.run_epoch(|cell, context| cell.finish(context));
        outputs.push(self.take_output());
        outputs
    }
}

fn get_cell(built: &mut BuiltCell) -> &mut DynCell {
    let Role::Cell(cell) = &mut built.role else {
        panic!("the cell has no state")
    };
    cell.as_mut()
}
