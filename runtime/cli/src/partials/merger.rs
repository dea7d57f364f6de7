//! Merges partials into the cells of a plan, for the second phase.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_core::state::{StateStorage, StoredBatch};
use weir_core::{
    CellError, ConfigError, Context, DynSink, DynStage, ErasedBatch, Output, Role, Sink, Workers,
};
use weir_engine::Options;
use weir_spec::{PhaseBoundary, Plan};

use super::error::PartialError;
use super::frame::{Frame, ShardId, SinkBatch};
use super::input_fingerprint::MergedInputs;
use super::split_plan::{disable_source, for_each_mergeable_cell, prepare_plan, require_mergeable};

/// The policy for a partial that has the same input as an earlier one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum IdenticalInputs {
    Reject,
    Allow,
}

pub struct PartialMerger {
    plan: Plan,
    boundary: PhaseBoundary,
    identical_inputs: IdenticalInputs,
    merged_shards: BTreeSet<ShardId>,
    merged_inputs: MergedInputs,
    sink_batches: Vec<SinkBatch>,
    workers: Workers,
    start_time: i64,
}

pub struct SecondPhase {
    pub plan: Plan,
    /// The number of rows from the first phase that the sinks write when they open.
    pub buffered_row_count: u64,
}

impl PartialMerger {
    pub fn new(
        mut plan: Plan,
        options: &Options,
        round: Option<Frame>,
        identical_inputs: IdenticalInputs,
    ) -> Result<Self, ConfigError> {
        let boundary = prepare_plan(&mut plan, round)?;
        for &node_index in &boundary.merged_cells {
            if let Role::Cell(cell) = &mut plan.nodes[node_index].built.role {
                cell.state().attach_storage(StateStorage {
                    memory: options.memory.clone(),
                    thread_count: options.workers,
                    ..StateStorage::default()
                });
            }
        }
        Ok(Self {
            plan,
            boundary,
            identical_inputs,
            merged_shards: BTreeSet::new(),
            merged_inputs: MergedInputs::default(),
            sink_batches: Vec::new(),
            workers: Workers::new(options.workers),
            start_time: (options.clock)(),
        })
    }

    /// Merges `frame` as if its records followed those of all earlier frames.
    pub fn merge_frame(&mut self, frame: Frame) -> Result<(), PartialError> {
        if frame.is_round_file() {
            return Err(PartialError::UnexpectedRoundFile);
        }
        if frame.spec_fingerprint != self.boundary.fingerprint
            || frame.states.len() != self.boundary.merged_cells.len()
        {
            return Err(PartialError::SpecMismatch);
        }
        for shard in frame.shards {
            if !self.merged_shards.insert(shard) {
                return Err(PartialError::DuplicateShard);
            }
        }
        // The inputs within one frame are not compared with each other.
        if self.identical_inputs == IdenticalInputs::Reject {
            for input in &frame.inputs {
                self.merged_inputs.check_distinct(input)?;
            }
        }
        for input in frame.inputs {
            self.merged_inputs.insert(input);
        }
        self.sink_batches.extend(frame.sink_batches);
        let mut context = Context {
            output: &mut Output::default(),
            now: self.start_time,
            active_time: self.start_time,
            workers: &self.workers,
        };
        for_each_mergeable_cell(&mut self.plan, &self.boundary, |index, state| {
            require_mergeable(state)?.merge_state(&frame.states[index], &mut context)
        })
    }

    /// Returns all merged partials as one frame.
    pub fn into_frame(mut self) -> Result<Frame, PartialError> {
        let mut states = Vec::new();
        for_each_mergeable_cell(&mut self.plan, &self.boundary, |_, state| {
            let shards = require_mergeable(state)?.split_state(1, &self.workers)?;
            states.push(shards.concat().into());
            Ok(())
        })?;
        Ok(Frame {
            spec_fingerprint: self.boundary.fingerprint,
            shards: self.merged_shards.into_iter().collect(),
            inputs: self.merged_inputs.into_vec(),
            states,
            sink_batches: self.sink_batches,
        })
    }

    fn check_all_shards_merged(&self) -> Result<(), PartialError> {
        let shards: Vec<_> = self.merged_shards.iter().collect();
        for run in shards.chunk_by(|shard, next| shard.run_id == next.run_id) {
            let shard_count = run[0].shard_count;
            if run.len() < shard_count {
                return Err(PartialError::MissingShards {
                    merged_count: run.len(),
                    shard_count,
                });
            }
        }
        Ok(())
    }

    /// Returns the file of `--round`, unless every iterative cell has converged. All partials must
    /// have been merged.
    pub fn plan_next_round(&mut self) -> Result<Option<Frame>, PartialError> {
        self.check_all_shards_merged()?;
        let mut round = Frame {
            spec_fingerprint: self.boundary.fingerprint,
            ..Frame::default()
        };
        let mut has_converged = true;
        for_each_mergeable_cell(&mut self.plan, &self.boundary, |_, state| {
            let mut parameters = Vec::new();
            if let Some(iterative) = state.as_iterative() {
                let iteration = iterative.plan_next_iteration()?;
                parameters = iteration.parameters;
                has_converged &= iteration.has_converged;
            }
            round.states.push(parameters.into());
            Ok(())
        })?;
        Ok((!has_converged).then_some(round))
    }

    /// Returns the plan that finishes the spec. `plan_next_round` must have returned `None`.
    pub fn into_second_phase(mut self) -> Result<SecondPhase, PartialError> {
        disable_source(&mut self.plan, self.boundary.source);
        let mut buffered_row_count = 0;
        for (sink_index, &node_index) in self.boundary.sinks.iter().enumerate() {
            let mut batches = Vec::new();
            for encoded in self
                .sink_batches
                .extract_if(.., |batch| batch.sink_index == sink_index)
            {
                let batch = StoredBatch::decode(&encoded.rows)?;
                buffered_row_count += batch.row_count as u64;
                batches.push(batch);
            }
            let node = &mut self.plan.nodes[node_index];
            if let Role::Sink(sink) = std::mem::replace(&mut node.built.role, Role::Stateless) {
                node.built.role = Role::Sink(DynSink::from_erased(ReplayingSink {
                    name: node.name.as_str().into(),
                    sink,
                    stage: node.built.stage.clone(),
                    batches,
                }));
            }
        }
        Ok(SecondPhase {
            plan: self.plan,
            buffered_row_count,
        })
    }
}

/// Wraps a sink, and writes the rows from the first phase before any others.
struct ReplayingSink {
    name: Arc<str>,
    sink: DynSink,
    stage: Option<Arc<DynStage>>,
    batches: Vec<StoredBatch>,
}

impl Sink for ReplayingSink {
    type Batch = ErasedBatch;

    fn open(&mut self) -> Result<(), CellError> {
        self.sink.open()?;
        for batch in std::mem::take(&mut self.batches) {
            self.sink
                .write_stored_batch(self.stage.as_deref(), &batch, &self.name)?;
        }
        Ok(())
    }

    fn write(&mut self, batch: ErasedBatch) -> Result<(), CellError> {
        self.sink.write(batch)
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.sink.finish()
    }

    fn commit(&mut self) -> Result<(), CellError> {
        self.sink.commit()
    }
}
