//! The routing graph of a spec. A cell is identified by its index in the spec.

mod source_order;
mod topological;

use std::collections::BTreeSet;

use weir_core::{ConfigError, MessageType, Port, format_names};

use self::topological::DependencyGraph;
use crate::cell_config::{CellConfig, RouteConfig};
use crate::diagnostics::{Diagnostics, Span};

/// One message type, routed from one cell to another.
pub(crate) struct Edge {
    pub from: usize,
    pub to: usize,
    pub message: MessageType,
    pub port: Port,
    pub span: Span,
}

pub(crate) struct Graph {
    /// For each cell: its incoming edges.
    inputs: Vec<Vec<Edge>>,
    /// For each cell: the cell whose state it reads, and whose task it shares.
    pub hosts: Vec<Option<usize>>,
    /// For each cell: the source that its `after` names.
    after: Vec<Option<usize>>,
    /// The cells in topological order, without those on or downstream of a cycle.
    pub order: Vec<usize>,
    /// For each cell: the sources that it is reachable from.
    upstream_sources: Vec<BTreeSet<usize>>,
    /// Whether all routes of the spec were valid.
    pub is_complete: bool,
}

fn find_cell(configs: &[CellConfig<'_>], name: &str) -> Result<usize, ConfigError> {
    let names = configs.iter().map(|config| config.name.as_str());
    match names.clone().position(|candidate| candidate == name) {
        Some(index) => Ok(index),
        None => Err(ConfigError::unknown_name("cell", name, names)),
    }
}

/// Resolves the receiver of `route`, and checks that its contract accepts the message type.
fn resolve_route(
    configs: &[CellConfig<'_>],
    from: usize,
    route: &RouteConfig,
) -> Result<Edge, ConfigError> {
    let to = find_cell(configs, route.receiver.get_ref())?;
    let receiver = &configs[to];
    if let Some(contract) = receiver.contract
        && !contract.accepts(route.message)
    {
        let received_types = if contract.receives.is_empty() {
            "nothing".to_owned()
        } else {
            format_names(contract.receives.iter().map(|message| message.name()))
        };
        return Err(ConfigError::new(format!(
            "`{}`, of type `{}`, does not receive `{}`",
            receiver.name, receiver.kind, route.message
        ))
        .with_hint(format!("it receives {received_types}")));
    }
    let is_table = receiver.dependencies.table.as_ref() == Some(&configs[from].name);
    Ok(Edge {
        from,
        to,
        message: route.message,
        port: if is_table { Port::Table } else { Port::Main },
        span: route.receiver.span(),
    })
}

fn format_path(cells: &[usize], configs: &[CellConfig<'_>]) -> String {
    let names: Vec<_> = cells.iter().map(|&cell| &*configs[cell].name).collect();
    names.join(" → ")
}

impl Graph {
    pub fn new(configs: &[CellConfig<'_>], diagnostics: &mut Diagnostics) -> Self {
        let mut graph = Self {
            inputs: configs.iter().map(|_| Vec::new()).collect(),
            hosts: Vec::new(),
            after: Vec::new(),
            order: Vec::new(),
            upstream_sources: vec![BTreeSet::new(); configs.len()],
            is_complete: !configs.iter().any(|config| config.has_invalid_routes),
        };
        for (from, config) in configs.iter().enumerate() {
            for route in &config.routes {
                match resolve_route(configs, from, route) {
                    Ok(edge) => graph.inputs[edge.to].push(edge),
                    Err(error) => {
                        diagnostics.add_for_cell(&config.name, route.receiver.span(), error);
                        graph.is_complete = false;
                    }
                }
            }
            let mut resolve_reference = |key: &str, name: &Option<String>| {
                find_cell(configs, name.as_ref()?)
                    .map_err(|error| config.report(&[key], error, diagnostics))
                    .ok()
            };
            let dependencies = &config.dependencies;
            graph
                .hosts
                .push(resolve_reference("rollup", &dependencies.host));
            graph
                .after
                .push(resolve_reference("after", &dependencies.after));
            resolve_reference("table", &dependencies.table);
        }
        graph.sort_cells(configs, diagnostics);
        graph.compute_upstream_sources(configs);
        graph
    }

    /// Returns the cell that owns the task of `cell`: its host, or else the cell itself.
    fn get_task_owner(&self, cell: usize) -> usize {
        self.hosts[cell].unwrap_or(cell)
    }

    fn sort_cells(&mut self, configs: &[CellConfig<'_>], diagnostics: &mut Diagnostics) {
        let mut dependencies = DependencyGraph::new((0..configs.len()).collect(), configs.len());
        for (cell, edges) in self.inputs.iter().enumerate() {
            if let Some(host) = self.hosts[cell] {
                dependencies.add_dependency(cell, host);
            }
            // The cells of one task receive their input together.
            for edge in edges {
                dependencies.add_dependency(self.get_task_owner(cell), edge.from);
            }
        }
        self.order = dependencies.sort();
        if let Some(cycle) = dependencies.find_cycle() {
            let path = format_path(&cycle, configs);
            let error = ConfigError::new(format!("the routes form a cycle: {path}"))
                .with_hint("remove one of these routes");
            configs[cycle[0]].report(&["route"], error, diagnostics);
        }
    }

    fn compute_upstream_sources(&mut self, configs: &[CellConfig<'_>]) {
        for &cell in &self.order {
            let mut sources = BTreeSet::new();
            if configs[cell].is_source() {
                sources.insert(cell);
            }
            // The cells of one task reach end of input together.
            for (other, edges) in self.inputs.iter().enumerate() {
                if self.get_task_owner(other) == self.get_task_owner(cell) {
                    for edge in edges {
                        sources.extend(&self.upstream_sources[edge.from]);
                    }
                }
            }
            self.upstream_sources[cell] = sources;
        }
    }

    /// Returns the index of `cell` in the topological order, which is its index in the plan.
    pub fn find_node_index(&self, cell: usize) -> Option<usize> {
        self.order.iter().position(|&other| other == cell)
    }

    pub fn input_edges(&self, cell: usize) -> impl Iterator<Item = &Edge> + Clone {
        self.inputs[cell].iter()
    }

    /// Returns the edges that carry rows to `port` of `cell`.
    pub fn row_edges(&self, cell: usize, port: Port) -> impl Iterator<Item = &Edge> + Clone {
        self.input_edges(cell)
            .filter(move |edge| edge.port == port && !edge.message.is_control())
    }

    /// Returns whether the table of `cell` is reachable from an unbounded source or a timer.
    pub fn has_unbounded_table(&self, cell: usize, configs: &[CellConfig<'_>]) -> bool {
        let mut edges = self.row_edges(cell, Port::Table);
        edges.any(|edge| self.is_unbounded(edge.from, configs))
    }

    /// Returns whether the table of `cell` is unbounded, or comes from a file that replaces an
    /// unbounded source.
    pub fn has_live_table(&self, cell: usize, configs: &[CellConfig<'_>]) -> bool {
        let mut sources = self.find_port_sources(cell, Port::Table).into_iter();
        sources.any(|source| configs[source].is_live())
    }

    /// Returns the sources from which rows reach `port` of `cell`.
    fn find_port_sources(&self, cell: usize, port: Port) -> BTreeSet<usize> {
        self.row_edges(cell, port)
            .flat_map(|edge| &self.upstream_sources[edge.from])
            .copied()
            .collect()
    }

    /// Returns whether `cell` is reachable from an unbounded source or a timer.
    pub fn is_unbounded(&self, cell: usize, configs: &[CellConfig<'_>]) -> bool {
        let mut sources = self.upstream_sources[cell].iter();
        sources.any(|&source| configs[source].is_unbounded())
    }
}
