//! Rewrites a plan so that it produces partials instead of writing to its sinks.

use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::state::StoredBatch;
use weir_core::{
    BuiltCell, Cell, CellError, CellState, ConfigError, Context, DynCell, DynSink, ErasedBatch,
    Fields, Input, Records, Role, Sink,
};
use weir_spec::{Node, PhaseBoundary, Plan};

use super::frame::{Frame, ShardId, SinkBatch};
use super::input_recorder::InputRecorder;
use super::split_plan::{disable_source, prepare_plan, require_mergeable};

/// The encoded state of one cell, with one element for each shard.
type ShardStates = Arc<Mutex<Vec<Vec<u8>>>>;

/// Wraps a mergeable cell, and captures its state at the end of the input instead of its results.
struct PartialStateWriter {
    cell: Box<DynCell>,
    shard_count: usize,
    shard_states: ShardStates,
}

impl Cell for PartialStateWriter {
    type Batch = ErasedBatch;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.cell.handle_input(input, context)
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        self.cell.poll_output(context)
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        let state = require_mergeable(self.cell.state())?;
        *self.shard_states.lock() = state.split_state(self.shard_count, context.workers)?;
        Ok(())
    }

    fn state(&mut self) -> &mut dyn CellState {
        self.cell.state()
    }
}

/// Replaces a sink, and buffers its rows for the second phase to write.
struct BufferingSink {
    sink_index: usize,
    fields: Fields,
    batches: Arc<Mutex<Vec<SinkBatch>>>,
}

impl Sink for BufferingSink {
    type Batch = Records;

    fn write(&mut self, records: Records) -> Result<(), CellError> {
        let rows = StoredBatch::from_records(&self.fields, &records)
            .encode()?
            .into();
        self.batches.lock().push(SinkBatch {
            sink_index: self.sink_index,
            rows,
        });
        Ok(())
    }
}

/// Collects the output of a first-phase run.
pub struct FirstPhase {
    spec_fingerprint: u64,
    shard_count: usize,
    /// One element for each mergeable cell.
    cell_states: Vec<ShardStates>,
    sink_batches: Arc<Mutex<Vec<SinkBatch>>>,
    input_recorder: InputRecorder,
}

impl FirstPhase {
    /// Rewrites `plan` for the first phase. `--input` names the `overridden_sources`.
    pub fn install(
        plan: &mut Plan,
        overridden_sources: &[&str],
        shard_count: usize,
        round: Option<Frame>,
    ) -> Result<Self, ConfigError> {
        let boundary = prepare_plan(plan, round)?;
        check_overridden_sources(plan, &boundary, overridden_sources)?;
        for &source in &boundary.secondary_sources {
            disable_source(plan, source);
        }
        discard_rejected_table_rows(plan, &boundary);
        boundary.begin_first_phase(plan);
        let mut phase = Self {
            spec_fingerprint: boundary.fingerprint,
            shard_count,
            cell_states: Vec::new(),
            sink_batches: Arc::default(),
            input_recorder: InputRecorder::default(),
        };
        for (node_index, node) in plan.nodes.iter_mut().enumerate() {
            phase.rewrite_node(node, node_index, &boundary)?;
        }
        Ok(phase)
    }

    fn rewrite_node(
        &mut self,
        node: &mut Node,
        node_index: usize,
        boundary: &PhaseBoundary,
    ) -> Result<(), ConfigError> {
        node.built.role = match std::mem::replace(&mut node.built.role, Role::Stateless) {
            Role::Sink(_) => {
                node.built.stage = None;
                match boundary.sinks.iter().position(|&sink| sink == node_index) {
                    Some(sink_index) => Role::Sink(DynSink::new(BufferingSink {
                        sink_index,
                        fields: node.input.clone(),
                        batches: self.sink_batches.clone(),
                    })),
                    None => Role::Stateless,
                }
            }
            Role::Cell(cell) if boundary.merged_cells.contains(&node_index) => {
                let shard_states = ShardStates::default();
                self.cell_states.push(shard_states.clone());
                Role::Cell(Box::new(PartialStateWriter {
                    cell,
                    shard_count: self.shard_count,
                    shard_states,
                }))
            }
            Role::Source(source) if node_index == boundary.source => {
                let name = &node.name;
                let source = source.into_chunked().ok_or_else(|| {
                    ConfigError::new(format!(
                        "source `{name}` cannot be split: every partial run would read \
                         all of its records"
                    ))
                    .with_hint(format!("feed it from a file with `--input {name}=FILE`"))
                })?;
                Role::Source(self.input_recorder.wrap_source(source))
            }
            role => role,
        };
        Ok(())
    }

    /// Returns one frame for each shard. The plan must have run to its end.
    pub fn into_frames(self) -> Vec<Frame> {
        let run_id = uuid::Uuid::new_v4().as_u128();
        let mut frames = Vec::new();
        for shard_index in 0..self.shard_count {
            let mut frame = Frame {
                spec_fingerprint: self.spec_fingerprint,
                shards: vec![ShardId {
                    run_id,
                    shard_index,
                    shard_count: self.shard_count,
                }],
                ..Frame::default()
            };
            for shard_states in &self.cell_states {
                frame
                    .states
                    .push(std::mem::take(&mut shard_states.lock()[shard_index]).into());
            }
            if shard_index == 0 {
                frame.inputs = self.input_recorder.get_fingerprints();
                // All rows go in one shard, which preserves their order.
                frame.sink_batches = std::mem::take(&mut *self.sink_batches.lock());
            }
            frames.push(frame);
        }
        frames
    }
}

/// If `--input` replaced only a later source, every run would aggregate the same records of the
/// first source.
fn check_overridden_sources(
    plan: &Plan,
    boundary: &PhaseBoundary,
    overridden_sources: &[&str],
) -> Result<(), ConfigError> {
    let first = plan.nodes[boundary.source].name.as_str();
    if overridden_sources.contains(&first) {
        return Ok(());
    }
    for &node_index in &boundary.secondary_sources {
        let later = plan.nodes[node_index].name.as_str();
        if overridden_sources.contains(&later) {
            return Err(ConfigError::new(format!(
                "`--input` names `{later}`, but the source that is partitioned is the first, \
                 `{first}`"
            ))
            .with_hint(format!(
                "the merge reads `{later}`; set its path with a parameter, the same in both phases"
            )));
        }
    }
    Ok(())
}

/// Redirects the routes from join tables to sinks. The second phase reads the tables too, and
/// writes their rejected rows once.
fn discard_rejected_table_rows(plan: &mut Plan, boundary: &PhaseBoundary) {
    for &table in &boundary.tables {
        for &sink in &boundary.sinks {
            let null_sink = plan.nodes.len();
            let routes = &mut plan.nodes[table].routes;
            let Some(route) = routes.iter_mut().find(|route| route.to == sink) else {
                continue;
            };
            route.to = null_sink;
            let name = format!("{} ({null_sink})", plan.nodes[sink].name);
            let built = BuiltCell::new(Fields::default(), Role::Stateless);
            plan.nodes
                .push(Node::new(&name, "", plan.nodes[sink].contract, built));
        }
    }
}
