//! A bounded run that takes checkpoints, so that it can be interrupted and resumed.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::CellError;
use weir_core::state::{HISTORY_SEGMENT, StateWriter};
use weir_engine::{Monitor, Options, Report, RunError, System, SystemBuilder};
use weir_spec::Plan;
use weir_store::{RowQueue, Store, SystemStore};

use crate::checkpoint::{MAX_PENDING_OUTPUT_BYTES, OutputBuffer, OutputWriter, write_checkpoint};
use crate::error::{Incompatibility, SystemError};
use crate::launch::{self, DetachedSink};
use crate::schema::SystemSchema;
use crate::sink::deletion::decode_deleted_keys;
use crate::stored::{CheckpointMetadata, PAYLOAD_MIGRATIONS, format_1_state};

/// The key of a stored position that is not empty once the input has ended. No cell has this name.
const END_OF_INPUT: &str = "";
const POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
enum CheckpointKind {
    Periodic,
    /// Also stores the position of each sink, which identifies the run's output.
    EndOfInput,
}

/// A resumable run. Its output stays in the store until the input has ended, so that the output
/// appears completely or not at all.
pub struct Job {
    engine: System,
    schema: Arc<SystemSchema>,
    output_buffer: Arc<OutputBuffer>,
    store: SystemStore,
    metadata: CheckpointMetadata,
    sinks: Vec<DetachedSink>,
    is_resumed: bool,
}

impl Job {
    /// Starts `plan`, from its checkpoint in `state_directory` if there is one.
    ///
    /// # Errors
    /// Fails if `state_directory` belongs to a daemon or to a different run, the input has changed
    /// since the checkpoint, or a sink cannot be opened.
    pub fn start(
        mut plan: Plan,
        options: &Options,
        state_directory: &Path,
    ) -> Result<Self, SystemError> {
        // A table that was loaded again would send its rejected rows again.
        for node in &mut plan.nodes {
            node.is_table = false;
        }
        let store = Store::open(state_directory, None, None, PAYLOAD_MIGRATIONS)?
            .open_system(&plan.name)?;
        let schema = Arc::new(SystemSchema::from_plan(&plan));
        let saved = CheckpointMetadata::read(&store)?;
        if let Some(saved) = &saved {
            let system = plan.name.clone();
            let state_directory = state_directory.to_owned();
            if saved.spec.is_some() {
                return Err(Incompatibility::StateOfDaemon {
                    system,
                    state_directory,
                }
                .into());
            }
            if saved.fingerprint != plan.fingerprint {
                return Err(Incompatibility::StateOfOtherJob {
                    system,
                    state_directory,
                }
                .into());
            }
        }
        format_1_state::convert_keys(&store, &plan, &BTreeSet::new())?;
        let is_resumed = saved.is_some();
        let metadata = saved.unwrap_or_else(|| CheckpointMetadata {
            fingerprint: plan.fingerprint,
            time: (options.clock)(),
            ..CheckpointMetadata::default()
        });
        let mut sinks = launch::detach_sinks(&mut plan);
        launch::open_sinks(&mut sinks)?;
        // All records of a job arrive at the time of its first start.
        let start_time = metadata.time;
        let output_buffer = Arc::new(OutputBuffer::new(schema.clone(), state_directory));
        let builder = SystemBuilder::new(plan, options)
            .with_output_collector(output_buffer.clone())
            .with_clock(Arc::new(move || start_time))
            .with_progress(metadata.progress.clone())
            .restore_state(&store, &BTreeSet::new())?;
        let engine = builder.start().map_err(|error| match &error {
            RunError::Cell { source, .. } if matches!(**source, CellError::State(_)) => {
                SystemError::JobInputChanged {
                    source: error,
                    state_directory: state_directory.to_owned(),
                }
            }
            _ => error.into(),
        })?;
        Ok(Self {
            engine,
            schema,
            output_buffer,
            store,
            metadata,
            sinks,
            is_resumed,
        })
    }

    /// Returns whether the job continues from a checkpoint.
    pub fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    /// Returns a monitor with which other threads can observe or cancel the job.
    pub fn monitor(&self) -> Monitor {
        self.engine.monitor()
    }

    fn take_checkpoint(&mut self, kind: CheckpointKind) -> Result<(), SystemError> {
        let _span = tracing::debug_span!("checkpoint", system = self.schema.name).entered();
        self.engine
            .take_checkpoint(self.schema.get_stateful_mask(), |mut checkpoint| {
                let states = checkpoint.states.iter_mut();
                self.store.stage_bucket_changes(
                    states.flat_map(|(_, state)| &mut state.bucket_changes),
                )?;
                let states = checkpoint.states.iter();
                self.store
                    .persist_files(states.flat_map(|(_, state)| &state.files))?;
                let pending = self.output_buffer.take_output()?;
                let output = OutputWriter::new(&self.schema, pending, &checkpoint.progress, None);
                self.store.commit(|commit| {
                    if kind == CheckpointKind::EndOfInput {
                        commit.set_sink_position(END_OF_INPUT, &[], &[1])?;
                        for DetachedSink { cell, sink, .. } in &mut self.sinks {
                            commit.set_sink_position(cell, &[], &sink.create_position()?)?;
                        }
                    } else {
                        commit.set_sink_position(END_OF_INPUT, &[], &[])?;
                    }
                    write_checkpoint(commit, &self.schema, &mut self.metadata, checkpoint, output)
                })
            })??;
        Ok(())
    }

    fn write_output(&mut self) -> Result<(), SystemError> {
        for DetachedSink { cell, sink, stage } in &mut self.sinks {
            let add_cell_name = |error| RunError::from_cell(cell, error);
            sink.set_run_position(&self.store.read_sink_position(cell)?);
            for batch in self
                .store
                .read_batches(RowQueue::Unsent(cell.clone()), i64::MAX)
            {
                let batch = batch?;
                self.engine.monitor().check()?;
                match decode_deleted_keys(&batch) {
                    Some(keys) => sink.delete_rows(&keys),
                    None => {
                        sink.write_stored_batch(stage.as_deref(), &batch, &cell.as_str().into())
                    }
                }
                .map_err(add_cell_name)?;
            }
            sink.finish().map_err(add_cell_name)?;
        }
        for DetachedSink { cell, sink, .. } in &mut self.sinks {
            sink.commit()
                .map_err(|error| RunError::from_cell(cell, error))?;
        }
        Ok(())
    }

    fn read_input(&mut self, checkpoint_interval: Duration) -> Result<Report, SystemError> {
        let mut due_time = Instant::now() + checkpoint_interval;
        while !self
            .engine
            .read_sources(checkpoint_interval.min(POLL_INTERVAL))?
        {
            if Instant::now() >= due_time
                || self.engine.monitor().pending_output_bytes() > MAX_PENDING_OUTPUT_BYTES
            {
                let start_time = Instant::now();
                self.take_checkpoint(CheckpointKind::Periodic)?;
                due_time = Instant::now() + checkpoint_interval.max(4 * start_time.elapsed());
            }
        }
        let report = self.engine.run_to_end()?;
        self.take_checkpoint(CheckpointKind::EndOfInput)?;
        Ok(report)
    }

    /// Reads the rest of the input with a checkpoint every `checkpoint_interval`, writes the
    /// output, and deletes the job's state.
    ///
    /// # Errors
    /// Fails if a cell, a sink or the store fails. The job can then be resumed.
    pub fn finish(mut self, checkpoint_interval: Duration) -> Result<Report, SystemError> {
        // After the last checkpoint some sinks may have committed, so the output must not change.
        let has_input_ended =
            self.is_resumed && !self.store.read_sink_position(END_OF_INPUT)?.is_empty();
        let report = if has_input_ended {
            self.engine.monitor().report()
        } else {
            self.read_input(checkpoint_interval)?
        };
        self.write_output()?;
        self.store.discard_system(|commit| {
            for sink in &self.sinks {
                commit.set_sink_position(&sink.cell, &[], &[])?;
            }
            commit.set_sink_position(END_OF_INPUT, &[], &[])?;
            for cell in self.metadata.cells.keys() {
                let mut state = StateWriter::default();
                state.clear(HISTORY_SEGMENT..=HISTORY_SEGMENT);
                commit.save_cell(cell, state)?;
            }
            Ok(())
        })?;
        Ok(report)
    }
}
