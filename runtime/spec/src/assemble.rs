//! Assembles the built cells and their routes into a [`Plan`].

use weir_core::{Fields, MessageType, Port};
use xxhash_rust::xxh3::xxh3_64;

use crate::build::{ResolvedCell, get_edge_fields};
use crate::cell_config::CellConfig;
use crate::graph::Graph;
use crate::plan::{ColumnCast, Node, Plan, Route};
use crate::sides::create_side_routes;

/// Returns the plan, whose nodes are in topological order, or `None` if a cell failed to build.
pub(crate) fn assemble_plan(
    name: String,
    configs: &[CellConfig<'_>],
    graph: &Graph,
    mut cells: Vec<Option<ResolvedCell>>,
    sources: &[usize],
) -> Option<Plan> {
    let mut routes = create_routes(configs, graph, &cells)?;
    let mut nodes = Vec::new();
    for &cell in &graph.order {
        let config = &configs[cell];
        let ResolvedCell { built, input, .. } = cells[cell].take()?;
        nodes.push(Node {
            input,
            input_names: config.input_names.clone(),
            routes: std::mem::take(&mut routes[cell]),
            host: graph.hosts[cell].and_then(|host| graph.find_node_index(host)),
            fingerprint: xxh3_64(config.canonical_text.as_bytes()),
            ..Node::new(&config.name, &config.kind, config.contract?, built)
        });
    }
    let sources = sources
        .iter()
        .map(|&cell| graph.find_node_index(cell))
        .collect::<Option<_>>()?;
    Some(Plan {
        name,
        nodes,
        sources,
        ..Plan::default()
    })
}

/// Returns the outgoing routes of each cell. All edges between two cells share one route.
fn create_routes(
    configs: &[CellConfig<'_>],
    graph: &Graph,
    cells: &[Option<ResolvedCell>],
) -> Option<Vec<Vec<Route>>> {
    let mut routes_by_cell: Vec<Vec<Route>> = vec![Vec::new(); cells.len()];
    for edge in (0..cells.len()).flat_map(|cell| graph.input_edges(cell)) {
        let to = graph.find_node_index(edge.to)?;
        let routes = &mut routes_by_cell[edge.from];
        if let Some(sides) = &cells[edge.to].as_ref()?.sides {
            routes.extend(create_side_routes(edge, to, configs, sides));
            continue;
        }
        if routes.last().is_none_or(|route| route.to != to) {
            routes.push(Route::new(to, edge.port));
        }
        let route = routes.last_mut()?;
        let sent = get_edge_fields(edge, cells)?;
        let receiver = cells[edge.to].as_ref()?;
        let received = match edge.port {
            Port::Main => &receiver.input,
            Port::Table => &receiver.table,
        };
        let projection: Option<Vec<usize>> =
            received.names().map(|name| sent.index_of(name)).collect();
        match edge.message {
            MessageType::Record | MessageType::AggregationResult => {
                route.casts =
                    list_casts(projection.as_deref().unwrap_or_default(), &sent, received);
                route.data = projection;
            }
            MessageType::Rejected => route.rejected = projection,
            MessageType::AggregationRelease => route.release = true,
            MessageType::AggregationReset => route.reset = true,
        }
    }
    Some(routes_by_cell)
}

fn list_casts(projection: &[usize], sent: &Fields, received: &Fields) -> Vec<ColumnCast> {
    let mut casts = Vec::new();
    for (index, &sent_index) in projection.iter().enumerate() {
        let from = sent[sent_index].ty;
        let to = received[index].ty;
        if from != to {
            casts.push(ColumnCast { index, from, to });
        }
    }
    casts
}
