//! Checks a plan against the saved state, to find what the plan would lose or misread.

mod changed_results;
mod lineage;
mod sources;

use std::collections::{BTreeMap, BTreeSet};

use weir_core::state::StateLayout;
use weir_spec::Plan;
use weir_store::{RowQueue, SystemStore};

pub(crate) use changed_results::list_changed_results;

use crate::error::{Incompatibility, IncompatibleCell, SystemError};
use crate::schema::SystemSchema;
use crate::stored::{CheckpointMetadata, LogEnd, LogEntry, format_1_state};

/// How a plan that may start differs from the saved state.
#[derive(Default)]
pub(crate) struct Compatibility {
    /// The cells whose saved state is not restored, because it is empty or discarded.
    pub dropped_cells: BTreeSet<String>,
    /// The `--discard` arguments.
    pub discards: Vec<String>,
    /// Warnings for the operator.
    pub notes: Vec<String>,
}

/// Why the saved state of each cell would be lost or misread, by cell name.
type IncompatibleCells = BTreeMap<String, String>;

/// Returns why `plan` cannot use the saved state of `cell` with its new `layout`, if it cannot.
fn find_incompatibility(
    plan: &Plan,
    metadata: &CheckpointMetadata,
    cell: &str,
    layout: &StateLayout,
) -> Option<String> {
    let call_offsets = metadata.get_call_offsets(cell, layout);
    let index = plan.nodes.iter().position(|node| node.name == cell)?;
    let saved_layout = &metadata.cells.get(cell)?.layout;
    let mut required_layout = saved_layout.clone();
    // A cell with `id` may drop any call.
    if plan.nodes[index].built.properties.retained_fields.is_some() {
        let removed_calls: Vec<_> = saved_layout.get_added_calls(layout).collect();
        required_layout
            .calls
            .retain(|call| !removed_calls.contains(&call));
    }
    if let Some(reason) = layout.find_incompatibility(&required_layout, &call_offsets) {
        return Some(reason);
    }
    lineage::find_mixed_result(plan, index, layout.get_result_offsets(&call_offsets))
}

fn check_cell_states(
    plan: &Plan,
    schema: &SystemSchema,
    metadata: &CheckpointMetadata,
    incompatible: &mut IncompatibleCells,
) -> Compatibility {
    let mut compatibility = Compatibility::default();
    for (name, saved) in &metadata.cells {
        let is_disposable = saved.is_table || saved.is_empty();
        let layout = schema.get_cell(name).and_then(|cell| cell.layout.as_ref());
        let reason = match layout {
            Some(layout) => find_incompatibility(plan, metadata, name, layout),
            None => Some("it is no longer a cell that keeps state".into()),
        };
        match (reason, layout) {
            (Some(_), _) if is_disposable => {
                compatibility.dropped_cells.insert(name.clone());
            }
            (Some(reason), _) => {
                incompatible.insert(name.clone(), reason);
            }
            (None, Some(layout)) if !is_disposable => {
                for call in layout.get_added_calls(&saved.layout) {
                    compatibility.notes.push(format!(
                        "`{}/{name}` counts from now on in {call}",
                        schema.name
                    ));
                }
            }
            (None, _) => {}
        }
    }
    compatibility
}

fn check_log(
    schema: &SystemSchema,
    metadata: &CheckpointMetadata,
    store: &SystemStore,
    incompatible: &mut IncompatibleCells,
) -> Result<(), SystemError> {
    let mut sequence = metadata.log_sequence + 1;
    while let Some((entry, _)) = LogEntry::read(store, sequence)? {
        for input in entry.inputs {
            let input = input.decode()?;
            let fields = &input.records.fields;
            if !schema.can_replay(&input.cell, fields) {
                let reason =
                    format!("the log has acknowledged records for it, with the fields {fields}");
                incompatible.insert(input.cell, reason);
            }
        }
        sequence += 1;
    }
    Ok(())
}

fn check_removed_sinks(
    schema: &SystemSchema,
    metadata: &CheckpointMetadata,
    store: &SystemStore,
    incompatible: &mut IncompatibleCells,
) -> Result<(), SystemError> {
    for sink in &metadata.sinks {
        if schema.get_cell(sink).is_some_and(|cell| cell.is_sink()) {
            continue;
        }
        let row_count = store
            .measure_queue(&RowQueue::Unsent(sink.clone()))?
            .size
            .row_count;
        if row_count > 0 {
            incompatible.insert(
                sink.clone(),
                format!("it is no longer a sink, and has {row_count} rows still to write"),
            );
        }
    }
    Ok(())
}

/// Returns whether `discards` names a cell: as `SYSTEM/CELL`, or by either name alone.
fn is_discarded(discards: &[String], system: &str, cell: &str) -> bool {
    discards
        .iter()
        .any(|name| name == cell || name == system || name.split_once('/') == Some((system, cell)))
}

/// Fails if `plan` would lose or misread the state of a cell that `discards` does not name.
pub(crate) fn check_plan(
    plan: &Plan,
    store: &SystemStore,
    discards: &[String],
) -> Result<Compatibility, SystemError> {
    let schema = SystemSchema::from_plan(plan);
    let system = &schema.name;
    let mut metadata = CheckpointMetadata::read(store)?.unwrap_or_default();
    format_1_state::upgrade_layouts(&mut metadata, plan);
    if metadata.spec.is_none() && metadata.fingerprint != 0 {
        return Err(Incompatibility::UnfinishedJob {
            system: system.clone(),
        }
        .into());
    }
    let mut incompatible = IncompatibleCells::new();
    let mut compatibility = check_cell_states(plan, &schema, &metadata, &mut incompatible);
    // The records in the log of a group can be fetched again.
    if LogEnd::read(store)?.is_none() {
        check_log(&schema, &metadata, store, &mut incompatible)?;
    }
    sources::check_sources(plan, &schema, &metadata, &mut incompatible);
    check_removed_sinks(&schema, &metadata, store, &mut incompatible)?;

    let mut refused_cells = Vec::new();
    for (cell, reason) in incompatible {
        let path = format!("{system}/{cell}");
        if is_discarded(discards, system, &cell) {
            compatibility.notes.push(format!(
                "`{path}` starts empty: {}",
                schema.secrets.redact_for_storage(&reason)
            ));
            compatibility.dropped_cells.insert(cell);
        } else {
            refused_cells.push(IncompatibleCell {
                path: schema.secrets.redact_for_display(&path),
                reason: schema.secrets.redact_for_display(&reason),
            });
        }
    }
    if !refused_cells.is_empty() {
        return Err(Incompatibility::Cells {
            cells: refused_cells,
        }
        .into());
    }
    compatibility.discards = discards.to_vec();
    Ok(compatibility)
}

/// Fails if removing `system` would lose state or rejected rows that `discards` does not name.
pub(crate) fn check_removal(
    store: &SystemStore,
    system: &str,
    discards: &[String],
) -> Result<(), SystemError> {
    let empty_plan = Plan {
        name: system.to_owned(),
        ..Plan::default()
    };
    let loses_rejected_rows = store.measure_queue(&RowQueue::Rejected)?.size.row_count > 0
        && !discards.iter().any(|name| name == system);
    match check_plan(&empty_plan, store, discards) {
        Ok(_) if !loses_rejected_rows => Ok(()),
        Ok(_) | Err(SystemError::Incompatible(_)) => Err(Incompatibility::OrphanedSystem {
            system: system.to_owned(),
        }
        .into()),
        Err(error) => Err(error),
    }
}
