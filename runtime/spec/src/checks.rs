//! Rejects topologies that would lose records, count them twice, or never emit a result.

mod command_routes;
mod double_counting;
mod files;

use std::path::Path;

use weir_core::MessageType::{AggregationRelease, AggregationReset, AggregationResult};
use weir_core::{BuiltCell, ConfigError, Contract, Port};

use crate::build::ResolvedCell;
use crate::cell_config::CellConfig;
use crate::diagnostics::Diagnostics;
use crate::graph::Graph;

pub(crate) struct Checker<'a> {
    pub configs: &'a [CellConfig<'a>],
    pub graph: &'a Graph,
    pub cells: &'a [Option<ResolvedCell>],
    pub is_serving: bool,
}

impl Checker<'_> {
    pub fn check_topology(&self, spec_path: &Path, diagnostics: &mut Diagnostics) {
        // After an invalid route, these checks would mostly repeat that error.
        if self.graph.is_complete {
            for (cell, config) in self.configs.iter().enumerate() {
                self.check_inputs(cell, diagnostics);
                if let Some(contract) = config.contract {
                    self.check_output_is_routed(cell, contract, diagnostics);
                    self.check_release_is_routed(cell, diagnostics);
                    self.check_control_routes(cell, diagnostics);
                    self.check_received_commands(cell, diagnostics);
                }
            }
        }
        self.check_double_counting(diagnostics);
        self.check_files(spec_path, diagnostics);
    }

    fn get_built_cell(&self, cell: usize) -> Option<&BuiltCell> {
        Some(&self.cells[cell].as_ref()?.built)
    }

    fn check_inputs(&self, cell: usize, diagnostics: &mut Diagnostics) {
        let config = &self.configs[cell];
        let name = &config.name;
        let has_input = |port| self.graph.row_edges(cell, port).next().is_some();
        if let Some(built) = self.get_built_cell(cell)
            && built.role.is_unbounded_source()
            && !self.is_serving
        {
            let error = ConfigError::new("it is an unbounded source, so it needs a daemon")
                .with_hint(format!(
                    "use `weir serve`, or feed it from a file with `--input {name}=FILE`"
                ));
            config.report(&["type"], error, diagnostics);
        }
        if config.contract.is_some() && !config.is_source() && !has_input(Port::Main) {
            let error = ConfigError::new("no records are routed to it").with_hint(format!(
                "add `route.Record = \"{name}\"` or `route.AggregationResult = \"{name}\"` to the cell that feeds it"
            ));
            config.report(&[], error, diagnostics);
        }
        if let Some(table) = &config.dependencies.table
            && self.configs.iter().any(|other| other.name == *table)
            && !has_input(Port::Table)
        {
            let error = ConfigError::new(format!("`{table}` is not routed to it"))
                .with_hint(format!("route the rows of `{table}` to `{name}`"));
            config.report(&["table"], error, diagnostics);
        }
    }

    /// Returns whether a `rollup_join` reads the state of `cell`. One with invalid settings may.
    fn is_queried(&self, cell: usize) -> bool {
        let is_invalid_join =
            |config: &CellConfig<'_>| config.settings.is_none() && config.kind == "rollup_join";
        self.graph.hosts.contains(&Some(cell)) || self.configs.iter().any(is_invalid_join)
    }

    fn check_output_is_routed(
        &self,
        cell: usize,
        contract: Contract,
        diagnostics: &mut Diagnostics,
    ) {
        let config = &self.configs[cell];
        let is_routed = if contract.is_aggregate() {
            config.has_route(AggregationResult) || self.is_queried(cell)
        } else {
            !config.routes.is_empty()
        };
        // A daemon serves results over HTTP.
        let is_served =
            self.is_serving && (contract.is_aggregate() || config.dependencies.host.is_some());
        if is_routed || is_served {
            return;
        }
        let data_message = contract.sends.iter().find(|message| message.is_data());
        if let Some(message) = data_message.or(contract.sends.first()) {
            let error = ConfigError::new("its output is not routed to any cell").with_hint(
                format!("add `route.{message}` with the name of a sink or another cell"),
            );
            config.report(&[], error, diagnostics);
        }
    }

    /// Checks that in a batch run, a cell that emits only on release has a release after its input.
    fn check_release_is_routed(&self, cell: usize, diagnostics: &mut Diagnostics) {
        let config = &self.configs[cell];
        let Some(built) = self.get_built_cell(cell) else {
            return;
        };
        let is_only_queried = self.is_queried(cell) && !config.has_route(AggregationResult);
        if !built.properties.needs_release || self.is_serving || is_only_queried {
            return;
        }
        let senders: Vec<_> = self
            .graph
            .input_edges(cell)
            .filter(|edge| edge.message == AggregationRelease)
            .map(|edge| &self.configs[edge.from])
            .collect();
        let error = if senders.is_empty() {
            ConfigError::new("nothing would ever release its results").with_hint(
                "set `release_on_end_data = true`, or route an `AggregationRelease` to it",
            )
        } else if senders.iter().all(|sender| sender.is_timer()) {
            ConfigError::new("records after its timer's last tick would be lost")
                .with_hint("set `release_on_end_data = true`, or use `weir serve`")
        } else {
            return;
        };
        config.report(&[], error, diagnostics);
    }

    /// Checks that the cell routes exactly the control messages that it sends.
    fn check_control_routes(&self, cell: usize, diagnostics: &mut Diagnostics) {
        let config = &self.configs[cell];
        let Some(built) = self.get_built_cell(cell).filter(|_| !config.is_timer()) else {
            return;
        };
        for (message, is_sent) in [
            (AggregationRelease, built.properties.sends_release),
            (AggregationReset, built.properties.sends_reset),
        ] {
            if is_sent && !config.has_route(message) {
                let error = ConfigError::new(format!("its `{message}` has no route"))
                    .with_hint(format!("add `route.{message}`"));
                config.report(&[], error, diagnostics);
            } else if !is_sent && config.has_route(message) {
                let error =
                    ConfigError::new(format!("it never sends `{message}`")).with_hint(format!(
                        "set a condition for it, or remove the route; see `weir cells {}`",
                        config.kind
                    ));
                config.report(&["route", message.name()], error, diagnostics);
            }
        }
    }
}
