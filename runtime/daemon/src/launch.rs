//! Separates the sinks from a plan, so that they receive only committed rows.

use std::sync::Arc;

use weir_core::{BuiltCell, DynSink, DynStage, Fields, Role};
use weir_engine::RunError;
use weir_spec::Plan;

/// A sink that has been removed from its plan.
pub(crate) struct DetachedSink {
    pub cell: String,
    pub sink: DynSink,
    pub stage: Option<Arc<DynStage>>,
}

/// Removes the sinks from `plan`, so that their rows become the pending output of checkpoints.
pub(crate) fn detach_sinks(plan: &mut Plan) -> Vec<DetachedSink> {
    let mut sinks = Vec::new();
    for node in &mut plan.nodes {
        if !matches!(node.built.role, Role::Sink(_)) {
            continue;
        }
        let built = std::mem::replace(
            &mut node.built,
            BuiltCell::new(Fields::default(), Role::Stateless),
        );
        node.built.properties.accepts_deletions = built.properties.accepts_deletions;
        if let Role::Sink(sink) = built.role {
            sinks.push(DetachedSink {
                cell: node.name.clone(),
                sink,
                stage: built.stage,
            });
        }
    }
    sinks
}

/// Opens `sinks`, so that an invalid destination fails before any input is read.
pub(crate) fn open_sinks(sinks: &mut [DetachedSink]) -> Result<(), RunError> {
    for DetachedSink { cell, sink, .. } in sinks {
        sink.open()
            .map_err(|error| RunError::from_cell(cell, error))?;
    }
    Ok(())
}
