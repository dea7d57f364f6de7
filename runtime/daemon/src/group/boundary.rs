//! Decides whether a plan can run in a group.

use weir_core::{ConfigError, Role};
use weir_spec::{PhaseBoundary, Plan};

/// Returns the boundary between the cells that members run and the cells that the leader runs.
pub(crate) fn find_phase_boundary(plan: &Plan) -> Result<PhaseBoundary, ConfigError> {
    let boundary = PhaseBoundary::from_plan(plan)?;
    let add_cell_name = |cell: &str, error: ConfigError| ConfigError {
        message: format!(
            "the spec cannot be split at cell `{cell}`: {}",
            error.message
        ),
        ..error
    };
    let source_node = &plan.nodes[boundary.source];
    if let Role::Source(source) = &source_node.built.role {
        source
            .check_group_support()
            .map_err(|error| add_cell_name(&source_node.name, error))?;
    }
    for node in &plan.nodes {
        let properties = &node.built.properties;
        // A sink's deletions are not fenced, so a suspended member could delete a newer row.
        if properties.retained_fields.is_some() {
            let error = ConfigError::new("a group of daemons does not support `id`")
                .with_hint("serve the spec with a single daemon");
            return Err(add_cell_name(&node.name, error));
        }
        if properties.output_path.is_some() || properties.has_local_database {
            let error =
                ConfigError::new("each daemon would write some of its rows to a file of its own")
                    .with_hint("send them to PostgreSQL, Kafka, MQTT or a webhook");
            return Err(add_cell_name(&node.name, error));
        }
    }
    Ok(boundary)
}
