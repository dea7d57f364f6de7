//! The cells with which a member pre-aggregates records. A record that makes them fail is rejected.

use std::sync::Arc;
use std::time::Duration;

use weir_core::Message;
use weir_engine::{PartialState, Progress, RunError, System, SystemBuilder};
use weir_spec::Spec;

use super::boundary::find_phase_boundary;
use crate::context::SystemContext;
use crate::error::{Incompatibility, SystemError};
use crate::launch;
use crate::schema::SystemSchema;

/// A batch that fails is divided into this many parts. Each division costs one restart of the
/// cells.
const SEARCH_FAN_OUT: usize = 64;

pub(super) struct FirstPhase {
    context: Arc<SystemContext>,
    spec: Spec,
    source_cell: String,
    engine: System,
    pub schema: SystemSchema,
    /// The indices of the cells whose state the leader merges.
    merged_cells: Vec<usize>,
    /// The messages that were sent since the last partial state.
    input: Vec<Message>,
}

impl FirstPhase {
    /// Starts the cells of `spec`, and loads the tables of their joins.
    pub fn start(
        context: &Arc<SystemContext>,
        spec: &Spec,
        source_cell: &str,
    ) -> Result<Self, SystemError> {
        let mut plan = spec.load(&context.daemon.registry)?;
        let schema = SystemSchema::from_plan(&plan);
        let boundary =
            find_phase_boundary(&plan).map_err(|error| Incompatibility::NotShareable {
                spec: context.name.clone().into(),
                reason: schema.secrets.redact_for_display(&error.to_string()),
            })?;
        boundary.begin_first_phase(&mut plan);
        launch::detach_sinks(&mut plan);
        let engine = SystemBuilder::new(plan, &context.settings().options)
            .with_progress(Progress::default())
            .start()?;
        context.metrics.lock().member_monitor = Some(engine.monitor());
        while !engine.read_sources(Duration::MAX)? {}
        engine.run_clock();
        let mut phase = Self {
            context: context.clone(),
            spec: spec.clone(),
            source_cell: source_cell.to_owned(),
            engine,
            schema,
            merged_cells: boundary.merged_cells,
            input: Vec::new(),
        };
        phase.discard_partial_state()?;
        Ok(phase)
    }

    /// Returns the error that has stopped the cells, if there is one.
    pub fn check_health(&self) -> Result<(), RunError> {
        self.engine.monitor().check()
    }

    pub fn get_pending_output_bytes(&self) -> usize {
        self.engine.monitor().pending_output_bytes()
    }

    /// Sends `messages` to the cells. After an error they are still part of the next partial state.
    pub fn send_messages(&mut self, messages: Vec<Message>) -> Result<(), RunError> {
        self.input.extend_from_slice(&messages);
        // A stage fails on this thread, and would leave the cells running without its batch.
        self.engine
            .send_messages(&self.source_cell, messages)
            .inspect_err(|error| self.engine.monitor().fail(error.clone()))
    }

    /// Drops the state and the output that result from the messages since the last partial state.
    pub fn discard_partial_state(&mut self) -> Result<(), RunError> {
        self.input.clear();
        self.engine.split_state(self.merged_cells.clone()).map(drop)
    }

    /// Returns the partial state of the messages that were sent since the last one.
    pub fn take_partial_state(&mut self) -> Result<PartialState, SystemError> {
        let mut input = std::mem::take(&mut self.input);
        match self.engine.split_state(self.merged_cells.clone()) {
            Err(error) if self.schema.is_record_error(&error) => {}
            result => return Ok(result?),
        }
        loop {
            *self = Self::start(&self.context, &self.spec, &self.source_cell)?;
            let Some((index, error)) = self.find_failing_message(&input) else {
                return Ok(self.engine.split_state(self.merged_cells.clone())?);
            };
            let records = match &input[index] {
                Message::Records(records)
                    if records.row_count > 0 && self.schema.is_record_error(&error) =>
                {
                    records
                }
                _ => return Err(error.into()),
            };
            let replacement = if records.row_count == 1 {
                self.schema
                    .reject_record(&self.source_cell, records, &error.to_string())
            } else {
                let part_rows = records.row_count.div_ceil(SEARCH_FAN_OUT);
                let starts = (0..records.row_count).step_by(part_rows);
                starts
                    .map(|start| {
                        Message::Records(
                            records.slice(start, part_rows.min(records.row_count - start)),
                        )
                    })
                    .collect()
            };
            input.splice(index..=index, replacement);
        }
    }

    /// Sends `input` one message at a time, and returns the index and error of the first to fail.
    fn find_failing_message(&self, input: &[Message]) -> Option<(usize, RunError)> {
        for (index, message) in input.iter().enumerate() {
            let result = self.engine.send_message(&self.source_cell, message.clone());
            if let Err(error) = result.and_then(|()| self.engine.drain()) {
                return Some((index, error));
            }
        }
        None
    }
}
