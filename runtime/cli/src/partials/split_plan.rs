//! The operations on a plan that both phases need.

use weir_core::{CellError, CellState, ConfigError, MergeableState, Role};
use weir_spec::{PhaseBoundary, Plan};

use super::error::PartialError;
use super::frame::Frame;

/// Finds the phase boundary of `plan`, and passes the parameters in `round` to the iterative cells.
pub fn prepare_plan(plan: &mut Plan, round: Option<Frame>) -> Result<PhaseBoundary, ConfigError> {
    let boundary = PhaseBoundary::from_plan(plan)?;
    if let Some(round) = round {
        begin_round(plan, &boundary, &round).map_err(|error| {
            ConfigError::new(format!("cannot use the file of `--round`: {error}"))
        })?;
    }
    Ok(boundary)
}

fn begin_round(
    plan: &mut Plan,
    boundary: &PhaseBoundary,
    round: &Frame,
) -> Result<(), PartialError> {
    if !round.is_round_file() {
        return Err(PartialError::UnexpectedPartial);
    }
    if round.spec_fingerprint != boundary.fingerprint {
        return Err(PartialError::SpecMismatch);
    }
    for_each_mergeable_cell(plan, boundary, |index, state| {
        match (round.states.get(index), state.as_iterative()) {
            (Some(parameters), Some(iterative)) => iterative.begin_iteration(parameters),
            _ => Ok(()),
        }
    })
}

/// Calls `visit` with the state of each mergeable cell, and the cell's index in `Frame::states`.
pub fn for_each_mergeable_cell(
    plan: &mut Plan,
    boundary: &PhaseBoundary,
    mut visit: impl FnMut(usize, &mut dyn CellState) -> Result<(), CellError>,
) -> Result<(), PartialError> {
    let mut state_index = 0;
    for (node_index, node) in plan.nodes.iter_mut().enumerate() {
        if boundary.merged_cells.contains(&node_index)
            && let Role::Cell(cell) = &mut node.built.role
        {
            visit(state_index, cell.state()).map_err(|source| PartialError::Cell {
                cell: node.name.clone(),
                source,
            })?;
            state_index += 1;
        }
    }
    Ok(())
}

pub fn require_mergeable(state: &mut dyn CellState) -> Result<&mut dyn MergeableState, CellError> {
    state.as_mergeable().ok_or_else(CellError::cannot_merge)
}

/// Replaces the source at `node_index` with one that sends nothing.
pub fn disable_source(plan: &mut Plan, node_index: usize) {
    let built = &mut plan.nodes[node_index].built;
    built.role = Role::Stateless;
    built.stage = None;
}
