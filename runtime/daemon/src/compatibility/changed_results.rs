//! Finds the results that a new spec computes differently for records that were already counted.

use std::collections::BTreeSet;

use weir_core::state::ResultDefinition;
use weir_core::{CellProperties, Registry, format_names};
use weir_spec::Plan;
use weir_store::{StoreError, SystemStore};

use crate::stored::{CheckpointMetadata, ResultsByCell, collect_results};

/// Returns a note for each result that `plan` computes differently from the saved state.
pub(crate) fn list_changed_results(
    plan: &Plan,
    dropped_cells: &BTreeSet<String>,
    store: &SystemStore,
    registry: &Registry,
) -> Result<Vec<String>, StoreError> {
    let metadata = CheckpointMetadata::read(store)?.unwrap_or_default();
    let saved_results = match (&metadata.settings, &metadata.spec) {
        (Some(settings), _) => settings.results.clone(),
        // A checkpoint of format 1 has only the spec.
        (None, Some(spec)) => spec
            .load(registry)
            .map(|saved_plan| collect_results(&saved_plan))
            .unwrap_or_default(),
        (None, None) => ResultsByCell::new(),
    };
    let results = collect_results(plan);
    let mut notes = Vec::new();
    // Whether each cell holds aggregated records, or is downstream of a cell that does.
    let mut has_past_records = vec![false; plan.nodes.len()];
    for (index, node) in plan.nodes.iter().enumerate() {
        let has_state = metadata
            .cells
            .get(&node.name)
            .is_some_and(|saved| !saved.is_empty());
        has_past_records[index] |=
            has_state && node.contract.is_aggregate() && !dropped_cells.contains(&node.name);
        if !has_past_records[index] {
            continue;
        }
        for route in node.routes.iter().filter(|route| route.data.is_some()) {
            has_past_records[route.to] = true;
        }
        if let (Some(saved), Some(new)) = (saved_results.get(&node.name), results.get(&node.name)) {
            let skipped_names =
                list_results_without_history(&node.name, &node.built.properties, &metadata);
            for change in describe_changes(saved, new, &skipped_names) {
                notes.push(format!(
                    "`{}/{}` {change}, also for records already counted",
                    plan.name, node.name
                ));
            }
        }
    }
    Ok(notes)
}

/// Returns the results of a `cell` with `id` that need carried readings which the saved state lacks.
/// The compatibility check reports that they count from now on.
fn list_results_without_history<'a>(
    cell: &str,
    properties: &'a CellProperties,
    metadata: &CheckpointMetadata,
) -> Vec<&'a str> {
    let (Some(saved), Some(_)) = (metadata.cells.get(cell), &properties.retained_fields) else {
        return Vec::new();
    };
    let layout = &properties.layout;
    let added_calls: Vec<_> = layout.get_added_calls(&saved.layout).collect();
    let results = layout.results.iter().zip(&layout.together);
    results
        .filter(|(_, calls)| calls.iter().any(|call| added_calls.contains(&call)))
        .map(|(result, _)| result.name.as_str())
        .collect()
}

fn describe_changes(
    saved_results: &[ResultDefinition],
    results: &[ResultDefinition],
    skipped_names: &[&str],
) -> Vec<String> {
    // A result that is only renamed keeps its digest.
    let is_absent = |result: &ResultDefinition, others: &[ResultDefinition]| {
        others
            .iter()
            .all(|other| other.name != result.name && other.digest != result.digest)
    };
    let removed_names: Vec<_> = saved_results
        .iter()
        .filter(|saved| is_absent(saved, results))
        .map(|saved| &saved.name)
        .collect();
    let mut changes = Vec::new();
    for result in results {
        let ResultDefinition {
            name,
            expression,
            digest,
        } = result;
        if skipped_names.contains(&name.as_str()) {
            continue;
        }
        match saved_results.iter().find(|saved| saved.name == *name) {
            Some(saved) if saved.digest == *digest => {}
            Some(saved) if saved.expression != *expression => {
                changes.push(format!("changes the result `{name}` from `{}` to `{expression}`", saved.expression));
            }
            Some(_) => changes.push(format!(
                "changes the result `{name}` through a parameter, script or other result that `{expression}` uses"
            )),
            None if !removed_names.is_empty() && is_absent(result, saved_results) => {
                let removed = format_names(&removed_names);
                changes.push(format!("replaces {removed} with the result `{name}`, which is `{expression}`"));
            }
            None => {}
        }
    }
    changes
}
