//! Checks that each cell can apply the commands that are routed to it.

use weir_core::MessageType::AggregationRelease;
use weir_core::{CellProperties, ConfigError};

use super::Checker;
use crate::command_rules::validate_key_fields;
use crate::diagnostics::Diagnostics;
use crate::graph::Edge;

impl Checker<'_> {
    pub(super) fn check_received_commands(&self, cell: usize, diagnostics: &mut Diagnostics) {
        let Some(receiver) = self.get_built_cell(cell) else {
            return;
        };
        let mut checked_senders = Vec::new();
        for edge in self.graph.input_edges(cell) {
            if !edge.message.is_control() || checked_senders.contains(&edge.from) {
                continue;
            }
            checked_senders.push(edge.from);
            if let Err(error) = self.check_command_edge(edge, &receiver.properties) {
                diagnostics.add_for_cell(&self.configs[edge.from].name, edge.span.clone(), error);
            }
        }
    }

    fn check_command_edge(
        &self,
        edge: &Edge,
        receiver: &CellProperties,
    ) -> Result<(), ConfigError> {
        let Some(sender) = self.get_built_cell(edge.from) else {
            return Ok(());
        };
        let name = &self.configs[edge.to].name;
        let is_release_with_reset = |other: &Edge| {
            other.from == edge.from
                && other.message == AggregationRelease
                && !self.is_release_without_reset(other)
        };
        if receiver.requires_release_with_reset
            && !self.graph.input_edges(edge.to).any(is_release_with_reset)
        {
            let message = format!("`{name}` accepts only a release with reset");
            return Err(ConfigError::new(message).with_hint(
                "route both commands to it, and give `reset_when` the same text as `release_when`",
            ));
        }
        let fields = &sender.properties.command_key_fields;
        if fields.is_empty() {
            return Ok(());
        }
        let Some(key_fields) = &receiver.key_fields else {
            let message = format!("`{name}` accepts no command with `by`");
            return Err(ConfigError::new(message)
                .with_hint("remove `by`, or send it its commands from another cell"));
        };
        validate_key_fields(fields, key_fields).map_err(|error| ConfigError {
            message: format!("`by` does not apply to `{name}`: {}", error.message),
            ..error
        })
    }
}
