//! Resolves the two inputs of a cell that has [`sides`](weir_core::CellDependencies::sides).

use weir_core::{ConfigError, Fields, MessageType, Side, Sides};

use crate::cell_config::CellConfig;
use crate::diagnostics::Diagnostics;
use crate::graph::{Edge, Graph};
use crate::plan::{Route, SideInput};

/// Returns the fields of each side of `cell`, whose senders have the `names`. Returns `None` if a
/// side has no route, or if `get_edge_fields` does not know its fields.
pub(crate) fn resolve_sides(
    cell: usize,
    names: &Sides<String>,
    configs: &[CellConfig<'_>],
    graph: &Graph,
    get_edge_fields: impl Fn(&Edge) -> Option<Fields>,
    diagnostics: &mut Diagnostics,
) -> Option<Sides<Fields>> {
    let config = &configs[cell];
    for edge in graph.input_edges(cell) {
        let sender = &configs[edge.from].name;
        if *sender != names.left && *sender != names.right {
            let message = format!("its input `{sender}` is neither `left` nor `right`");
            let error = ConfigError::new(message)
                .with_hint("route all inputs of one side to a `map`, and name that cell");
            diagnostics.add_for_cell(&config.name, edge.span.clone(), error);
        }
    }
    let fields = Sides::from_fn(|side| {
        let name = &names[side];
        let mut edges = graph
            .input_edges(cell)
            .filter(|edge| configs[edge.from].name == *name);
        let cell_names = configs.iter().map(|other| other.name.as_str());
        let error = match (edges.next(), edges.next()) {
            (Some(edge), None) => return get_edge_fields(edge),
            (Some(_), Some(_)) => {
                ConfigError::new(format!("`{name}` routes two message types to it"))
                    .with_hint("remove one of these routes")
            }
            (None, _) if cell_names.clone().all(|other| other != name) => {
                ConfigError::unknown_name("cell", name, cell_names)
            }
            // The missing route may be an invalid one, which has been reported.
            (None, _) if !graph.is_complete => return None,
            (None, _) => ConfigError::new(format!("`{name}` is not routed to it"))
                .with_hint(format!("route the rows of `{name}` to `{}`", config.name)),
        };
        config.report(&[side.name()], error, diagnostics);
        None
    });
    Some(Sides {
        left: fields.left?,
        right: fields.right?,
    })
}

/// Returns the routes of `edge`, which leads to the node `to`: one for each side that its sender
/// feeds, and therefore two for a self-join.
pub(crate) fn create_side_routes(
    edge: &Edge,
    to: usize,
    configs: &[CellConfig<'_>],
    fields: &Sides<Fields>,
) -> Vec<Route> {
    let names = configs[edge.to].dependencies.sides.as_ref();
    let is_sender =
        |&side: &Side| names.is_some_and(|names| names[side] == configs[edge.from].name);
    let create_route = |side: Side| {
        let mut route = Route::new(to, edge.port);
        let all_columns = Some((0..fields[side].len()).collect());
        match edge.message {
            MessageType::Rejected => route.rejected = all_columns,
            _ => route.data = all_columns,
        }
        route.side_input = Some(SideInput {
            side,
            fields: fields.clone(),
        });
        route
    };
    let sides = Side::ALL.into_iter().filter(is_sender);
    sides.map(create_route).collect()
}
