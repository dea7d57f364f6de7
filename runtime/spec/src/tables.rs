//! Finds the cells whose only purpose is to build the lookup tables of joins.

use weir_core::Port;

use crate::plan::Node;

/// Sets `is_table` on each join and on the cells upstream of its table port, unless one of those
/// cells also contributes to other results. An unbounded table cannot be rebuilt, so the joins whose
/// index satisfies `has_unbounded_table` are not marked either.
pub(crate) fn mark_table_nodes(nodes: &mut [Node], has_unbounded_table: impl Fn(usize) -> bool) {
    let mut is_join = vec![false; nodes.len()];
    for route in nodes.iter().flat_map(|node| &node.routes) {
        is_join[route.to] |= route.port == Port::Table;
    }
    // Both properties start optimistic, and are refined to a fixed point.
    let mut has_exclusive_table: Vec<bool> = (0..nodes.len())
        .map(|index| is_join[index] && !has_unbounded_table(index))
        .collect();
    let mut feeds_only_tables: Vec<bool> = Vec::new();
    for (index, node) in nodes.iter().enumerate() {
        let is_host = nodes.iter().any(|other| other.host == Some(index));
        feeds_only_tables.push(!node.routes.is_empty() && node.host.is_none() && !is_host);
    }
    loop {
        let previous = (feeds_only_tables.clone(), has_exclusive_table.clone());
        for (from, node) in nodes.iter().enumerate() {
            for route in &node.routes {
                let sender_qualifies = feeds_only_tables[from];
                let receiver_qualifies = match route.port {
                    Port::Table => &mut has_exclusive_table[route.to],
                    Port::Main => &mut feeds_only_tables[route.to],
                };
                *receiver_qualifies &= sender_qualifies;
                // A sink may receive the rejected rows, again at each start.
                let is_rejection_sink = route.data.is_none() && nodes[route.to].routes.is_empty();
                if !*receiver_qualifies && !is_rejection_sink {
                    feeds_only_tables[from] = false;
                }
            }
        }
        if previous.0 == feeds_only_tables && previous.1 == has_exclusive_table {
            break;
        }
    }
    for (index, node) in nodes.iter_mut().enumerate() {
        node.is_table = if is_join[index] {
            has_exclusive_table[index]
        } else {
            feeds_only_tables[index] && node.routes.iter().any(|route| route.data.is_some())
        };
    }
}
