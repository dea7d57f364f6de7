//! Determines the order in which the sources are read.

use std::collections::BTreeSet;

use weir_core::{ConfigError, Port};

use super::topological::DependencyGraph;
use super::{Graph, format_path};
use crate::cell_config::CellConfig;
use crate::diagnostics::Diagnostics;

impl Graph {
    /// Returns the sources in spec order, except that a source follows its `after`, the tables that
    /// its records are joined with, and the inputs of the rollups that its records query.
    pub fn sort_sources(
        &self,
        configs: &[CellConfig<'_>],
        is_serving: bool,
        diagnostics: &mut Diagnostics,
    ) -> Vec<usize> {
        let sources: Vec<usize> = (0..configs.len())
            .filter(|&cell| configs[cell].is_source())
            .collect();
        let mut dependencies = DependencyGraph::new(sources.clone(), configs.len());
        let mut explicit = dependencies.clone();
        for (cell, config) in configs.iter().enumerate() {
            if let Some(predecessor) = self.after[cell] {
                explicit.add_dependency(cell, predecessor);
                match self.check_predecessor(predecessor, configs) {
                    Ok(()) if configs[predecessor].is_source() => {
                        dependencies.add_dependency(cell, predecessor)
                    }
                    // The predecessor's type is invalid, which has been reported.
                    Ok(()) => {}
                    Err(error) => config.report(&["after"], error, diagnostics),
                }
            }
            match self.check_table_sources(cell, configs, is_serving) {
                Ok(()) => self.add_table_dependencies(cell, configs, is_serving, &mut dependencies),
                Err(error) => config.report(&["table"], error, diagnostics),
            }
        }
        if let Some(cycle) = dependencies.find_cycle() {
            let error = ConfigError::new(format!(
                "each of these sources must be read before the next: {}",
                format_path(&cycle, configs)
            ))
            .with_hint("remove an `after`, or give a join's table a source of its own");
            configs[cycle[0]].report(&["after"], error, diagnostics);
            return sources;
        }
        for cell in 0..configs.len() {
            self.add_host_dependencies(cell, configs, &explicit, &mut dependencies, diagnostics);
        }
        dependencies.sort()
    }

    fn check_predecessor(
        &self,
        cell: usize,
        configs: &[CellConfig<'_>],
    ) -> Result<(), ConfigError> {
        let config = &configs[cell];
        if self.is_unbounded(cell, configs) {
            return Err(ConfigError::new(format!("`{}` is unbounded", config.name))
                .with_hint("name a `file_source`"));
        }
        if config.contract.is_some() && !config.is_source() {
            return Err(
                ConfigError::new(format!("`{}` is not a source", config.name))
                    .with_hint("name the source that feeds it"),
            );
        }
        Ok(())
    }

    /// Fails if the table of `cell` cannot have its rows before the records arrive.
    fn check_table_sources(
        &self,
        cell: usize,
        configs: &[CellConfig<'_>],
        is_serving: bool,
    ) -> Result<(), ConfigError> {
        let table_sources = self.find_port_sources(cell, Port::Table);
        let record_sources = self.find_port_sources(cell, Port::Main);
        if let Some(&source) = table_sources.intersection(&record_sources).next() {
            let name = &configs[source].name;
            let message = format!("both its table and its records come from `{name}`");
            return Err(ConfigError::new(message).with_hint(
                "the table must be complete first, so read the input with two sources",
            ));
        }
        let timer = table_sources
            .iter()
            .find(|&&source| configs[source].is_timer());
        if let Some(&timer) = timer.filter(|_| !is_serving) {
            let name = &configs[timer].name;
            let message = format!("its table depends on the timer `{name}`, which ends last");
            return Err(
                ConfigError::new(message).with_hint("remove the timer, or use `weir serve`")
            );
        }
        let is_live = |&source: &usize| configs[source].is_live();
        if let (Some(&table_source), Some(&record_source)) =
            (table_sources.first(), record_sources.first())
            && is_serving
            && table_sources.iter().all(is_live)
            && !record_sources.iter().any(is_live)
        {
            let error = ConfigError::new(format!(
                "a daemon would read all of `{}` before the first row of `{}` arrives",
                configs[record_source].name, configs[table_source].name
            ));
            return Err(error.with_hint("read the table from a file, or use `weir run`"));
        }
        Ok(())
    }

    /// Orders the sources of a join's table before the sources of its records. A daemon reads
    /// unbounded sources concurrently, so they have no order.
    fn add_table_dependencies(
        &self,
        cell: usize,
        configs: &[CellConfig<'_>],
        is_serving: bool,
        dependencies: &mut DependencyGraph,
    ) {
        let mut table_sources = self.find_port_sources(cell, Port::Table);
        table_sources.retain(|&source| !is_serving || !configs[source].is_live());
        for record_source in self.find_port_sources(cell, Port::Main) {
            for &table_source in &table_sources {
                dependencies.add_dependency(record_source, table_source);
            }
        }
    }

    /// Orders the sources of a rollup before the sources of the queries in `cell`, unless the
    /// `explicit` order of the `after` keys is the opposite.
    fn add_host_dependencies(
        &self,
        cell: usize,
        configs: &[CellConfig<'_>],
        explicit: &DependencyGraph,
        dependencies: &mut DependencyGraph,
        diagnostics: &mut Diagnostics,
    ) {
        let Some(host) = self.hosts[cell] else {
            return;
        };
        let query_sources = self.find_port_sources(cell, Port::Main);
        let host_sources = self.find_port_sources(host, Port::Main);
        for &query_source in &query_sources {
            for &host_source in host_sources.difference(&query_sources) {
                if dependencies.can_add_dependency(query_source, host_source) {
                    dependencies.add_dependency(query_source, host_source);
                } else if explicit.can_add_dependency(query_source, host_source)
                    && self.has_record_path(query_source, cell)
                {
                    let error = ConfigError::new(format!(
                        "its queries from `{}` would be read before `{}` fills the rollup",
                        configs[query_source].name, configs[host_source].name
                    ))
                    .with_hint("read the queries with a source of their own");
                    configs[cell].report(&["rollup"], error, diagnostics);
                }
            }
        }
    }

    /// Returns whether a path leads from `source` to `cell` without entering a table port.
    fn has_record_path(&self, source: usize, cell: usize) -> bool {
        let mut reachable = BTreeSet::from([source]);
        for &next in &self.order {
            let mut edges = self.row_edges(next, Port::Main);
            if edges.any(|edge| reachable.contains(&edge.from)) {
                reachable.insert(next);
            }
        }
        reachable.contains(&cell)
    }
}
