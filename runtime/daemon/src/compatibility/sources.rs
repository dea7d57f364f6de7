//! Finds the sources of a new plan that would count stored records again.

use weir_core::CellError;
use weir_engine::SourceProgress;
use weir_spec::Plan;

use super::IncompatibleCells;
use crate::schema::SystemSchema;
use crate::stored::CheckpointMetadata;

/// Adds to `incompatible` each stored source whose records a source of `plan` would read again.
/// There is one check for each kind of offset, because each identifies its input differently.
pub(super) fn check_sources(
    plan: &Plan,
    schema: &SystemSchema,
    metadata: &CheckpointMetadata,
    incompatible: &mut IncompatibleCells,
) {
    check_files(plan, metadata, incompatible);
    check_bounded_offsets(plan, metadata, incompatible);
    check_unbounded_offsets(schema, metadata, incompatible);
}

fn is_removed(plan: &Plan, cell: &str) -> bool {
    plan.nodes.iter().all(|node| node.name != cell)
}

/// Finds the files that would be counted again. An unreadable file is left to fail the start.
fn check_files(plan: &Plan, metadata: &CheckpointMetadata, incompatible: &mut IncompatibleCells) {
    for node in plan.nodes.iter().filter(|node| !node.is_table) {
        let Some(source) = node
            .built
            .role
            .as_source()
            .and_then(|source| source.clone().into_chunked())
        else {
            continue;
        };
        let Ok(partitions) = source.list_partitions() else {
            continue;
        };
        let match_partitions =
            |progress: &SourceProgress| progress.clone().match_partitions(&*source, &partitions);
        if let Some(progress) = metadata.progress.sources.get(&node.name) {
            if let Err(CellError::State(reason)) = match_partitions(progress) {
                incompatible.insert(
                    node.name.clone(),
                    reason + ", and all files would be counted again",
                );
            }
            continue;
        }
        for (old_name, progress) in &metadata.progress.sources {
            if is_removed(plan, old_name) && !matches!(match_partitions(progress), Ok(false)) {
                let reason = format!(
                    "it is gone, and `{}` would count its files again",
                    node.name
                );
                incompatible.insert(old_name.clone(), reason);
            }
        }
    }
}

/// Finds a bounded source with opaque offsets that is removed while another is added. The new
/// source may read the same records, and would not have the old source's offsets.
fn check_bounded_offsets(
    plan: &Plan,
    metadata: &CheckpointMetadata,
    incompatible: &mut IncompatibleCells,
) {
    let stored_sources = &metadata.progress.sources;
    let added_source = plan.nodes.iter().find(|node| {
        let has_opaque_offsets =
            node.built.role.as_source().is_some_and(|source| {
                source.is_bounded() && source.clone().into_chunked().is_none()
            });
        has_opaque_offsets && !node.is_table && !stored_sources.contains_key(&node.name)
    });
    let Some(added_source) = added_source else {
        return;
    };
    for (old_name, progress) in stored_sources {
        if is_removed(plan, old_name) && progress.has_opaque_offsets() {
            let name = &added_source.name;
            let reason = format!("it is gone, and `{name}` would count its records again");
            incompatible.insert(old_name.clone(), reason);
        }
    }
}

/// The properties of a source that determine which stored offsets it uses.
#[derive(PartialEq, Eq)]
struct SourceIdentity<'a> {
    name: &'a str,
    kind: &'a str,
    is_unbounded: bool,
}

/// Finds a source that replaces another of its type, where either is unbounded. The new source
/// would not have the old source's offsets.
fn check_unbounded_offsets(
    schema: &SystemSchema,
    metadata: &CheckpointMetadata,
    incompatible: &mut IncompatibleCells,
) {
    let mut started_sources = Vec::new();
    for (name, progress) in &metadata.streams {
        if !progress.offsets.is_empty() {
            started_sources.push(SourceIdentity {
                name,
                kind: &progress.kind,
                is_unbounded: true,
            });
        }
    }
    for (name, progress) in &metadata.progress.sources {
        if progress.has_started() {
            started_sources.push(SourceIdentity {
                name,
                kind: "file_source",
                is_unbounded: false,
            });
        }
    }
    let new_cells: Vec<_> = schema
        .cells
        .iter()
        .filter(|cell| !cell.is_table)
        .map(|cell| SourceIdentity {
            name: &cell.name,
            kind: &cell.kind,
            is_unbounded: cell.source.is_some(),
        })
        .collect();
    for old in &started_sources {
        let was_in_last_plan = metadata.progress.counts.contains_key(old.name);
        if !was_in_last_plan || new_cells.contains(old) {
            continue;
        }
        let replacement = new_cells.iter().find(|new| {
            new.kind == old.kind
                && (new.is_unbounded || old.is_unbounded)
                && !started_sources.contains(new)
        });
        if let Some(new) = replacement {
            let change = if new.name == old.name {
                "`follow` has changed"
            } else {
                "it is gone"
            };
            incompatible.insert(
                old.name.to_owned(),
                format!("{change}, and `{}` would count its records again", new.name),
            );
        }
    }
}
