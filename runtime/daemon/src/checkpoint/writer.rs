//! Writes the state, the output and the metadata of one checkpoint to a transaction.

use std::collections::BTreeMap;

use weir_core::state::{self, StateChange};
use weir_engine::Checkpoint;
use weir_store::{Commit, StoreError};

use super::output_writer::{CheckpointOutput, OutputWriter};
use crate::schema::SystemSchema;
use crate::stored::{CheckpointMetadata, SavedCell};

/// What a checkpoint has stored.
pub(crate) struct WrittenCheckpoint {
    pub changed_bytes: u64,
    pub state_bytes: u64,
    pub output: CheckpointOutput,
}

/// Writes `checkpoint` and its output to `commit`, and updates `metadata` to describe them.
pub(crate) fn write_checkpoint(
    commit: &mut Commit<'_>,
    schema: &SystemSchema,
    metadata: &mut CheckpointMetadata,
    checkpoint: Checkpoint,
    output_writer: OutputWriter,
) -> Result<WrittenCheckpoint, StoreError> {
    let output = output_writer.finish(commit, metadata)?;
    let mut changed_bytes = 0;
    let mut saved_cells = BTreeMap::new();
    for (index, state) in checkpoint.states {
        let cell = &schema.cells[index];
        for change in &state.changes {
            if let StateChange::Append(_, entry) = change {
                changed_bytes += entry.len() as u64;
            }
        }
        let layout = cell.layout.clone().unwrap_or_default();
        // The call offsets depend on the record counts of the previous checkpoint.
        let call_offsets = if output.reset_cells.contains(&cell.name) {
            Vec::new()
        } else {
            metadata.get_call_offsets(&cell.name, &layout)
        };
        let saved = SavedCell {
            layout,
            call_offsets,
            key_count: state.key_count,
            is_table: cell.is_table,
            is_format_1: false,
        };
        saved_cells.insert(cell.name.clone(), saved);
        commit.save_cell(&cell.name, state)?;
    }
    metadata.cells = saved_cells;
    metadata.progress = checkpoint.progress;
    let sinks = schema.cells.iter().filter(|cell| cell.is_sink());
    metadata.sinks = sinks.map(|cell| cell.name.clone()).collect();
    Ok(WrittenCheckpoint {
        changed_bytes,
        state_bytes: commit.set_metadata(state::encode(&*metadata)?)?,
        output,
    })
}
