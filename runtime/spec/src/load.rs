//! Runs the passes that turn a [`Spec`] into a [`Plan`].

use std::path::Path;

use weir_core::{ConfigError, Registry};
use xxhash_rust::xxh3::xxh3_64;

use crate::assemble::assemble_plan;
use crate::build::CellBuilder;
use crate::cell_config::{CellConfig, is_valid_name};
use crate::checks::Checker;
use crate::diagnostics::{Diagnostics, SpecError};
use crate::document::{Document, parse_document};
use crate::graph::Graph;
use crate::params::Params;
use crate::plan::Plan;
use crate::spec::{Mode, Spec};
use crate::tables::mark_table_nodes;

impl Spec {
    /// Validates the spec and builds its cells from the cell types in `registry`.
    ///
    /// # Errors
    ///
    /// Returns every syntax, type and topology error of the spec, each with its location.
    ///
    /// ```
    /// use weir_core::Registry;
    /// use weir_spec::Spec;
    ///
    /// let spec = Spec::from_text("orders.toml", "[cells.totals]\ntype = \"agregate\"");
    /// let error = spec.load(&Registry::default()).err().unwrap();
    /// assert!(error.to_string().contains("unknown cell type `agregate`"));
    /// ```
    pub fn load(&self, registry: &Registry) -> Result<Plan, SpecError> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect();
        let mut diagnostics = Diagnostics::default();
        let mut params = Params::new(&environment);
        let plan = parse_document(self, registry, &mut params, &mut diagnostics)
            .and_then(|document| self.create_plan(document, registry, &mut diagnostics));
        match plan {
            Some(plan) if diagnostics.is_empty() => Ok(Plan {
                secrets: params.secrets,
                ..plan
            }),
            _ => Err(self.create_error(diagnostics, &params.secrets)),
        }
    }

    fn is_serving(&self, configs: &[CellConfig<'_>]) -> bool {
        match self.mode {
            Mode::Run => false,
            Mode::Serve => true,
            Mode::Either => self.inputs.is_empty() && configs.iter().any(CellConfig::is_unbounded),
        }
    }

    fn create_plan(
        &self,
        document: Document<'_>,
        registry: &Registry,
        diagnostics: &mut Diagnostics,
    ) -> Option<Plan> {
        let Document { name, configs } = document;
        let graph = Graph::new(&configs, diagnostics);
        let is_serving = self.is_serving(&configs);
        let builder = CellBuilder {
            configs: &configs,
            graph: &graph,
            spec_directory: self.path.parent().unwrap_or(Path::new("")),
            is_serving,
            extensions: registry.extensions(),
        };
        let cells = builder.build_cells(diagnostics);
        let checker = Checker {
            configs: &configs,
            graph: &graph,
            cells: &cells,
            is_serving,
        };
        checker.check_topology(&self.path, diagnostics);
        let mut double_count_reasons = checker.list_double_count_reasons();
        if is_serving && !is_valid_name(&name) {
            let error = ConfigError::new(format!("`{name}` is not a valid system name"))
                .with_hint("set `name` at the top of the spec, with letters, digits, `_` and `-`");
            diagnostics.add(None, error);
        }
        let sources = graph.sort_sources(&configs, is_serving, diagnostics);
        let mut plan = assemble_plan(name, &configs, &graph, cells, &sources)?;
        mark_table_nodes(&mut plan.nodes, |index| {
            graph.has_unbounded_table(graph.order[index], &configs)
        });
        for (node, &cell) in plan.nodes.iter_mut().zip(&graph.order) {
            node.double_count_reason = double_count_reasons[cell].take();
            let config = &configs[cell];
            node.read_fields = config.dependencies.input_fields.clone();
            let has_file_table =
                config.dependencies.table.is_some() && !graph.has_live_table(cell, &configs);
            if is_serving && has_file_table && !node.is_table {
                let error = ConfigError::new(
                    "a daemon reloads the table at each start, and other cells would count those rows again",
                )
                .with_hint("give the table a source of its own");
                config.report(&["table"], error, diagnostics);
            }
        }
        Some(Plan {
            is_serving,
            fingerprint: compute_fingerprint(&configs),
            ..plan
        })
    }
}

/// Hashes all cell names and settings. Stores persist the value, so the encoding must not change.
fn compute_fingerprint(configs: &[CellConfig<'_>]) -> u64 {
    let settings: Vec<_> = configs
        .iter()
        .map(|config| (&config.name, &config.canonical_text))
        .collect();
    xxh3_64(format!("{settings:?}").as_bytes())
}
