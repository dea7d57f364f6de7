//! Follows an aggregate's results downstream, to find an expression that combines aggregate calls
//! which started counting at different records.

use std::collections::BTreeMap;

use weir_core::expr::Sql;
use weir_spec::Plan;

/// The start offset of the calls behind each column, by the column's name.
type ColumnOffsets = BTreeMap<String, u64>;

/// Returns why a cell downstream of the node `aggregate_index` would compute a wrong result, if one
/// would. `result_offsets` comes from `StateLayout::get_result_offsets`.
pub(super) fn find_mixed_result(
    plan: &Plan,
    aggregate_index: usize,
    result_offsets: ColumnOffsets,
) -> Option<String> {
    let mut offsets_by_node = BTreeMap::from([(aggregate_index, result_offsets)]);
    // Routes lead only to later nodes, so the first node in the map has all of its inputs.
    while let Some((index, mut offsets)) = offsets_by_node.pop_first() {
        let node = &plan.nodes[index];
        if index != aggregate_index {
            let mut result_offsets = ColumnOffsets::new();
            for result in &node.built.properties.layout.results {
                let mut columns = Vec::new();
                for name in Sql::from(result.expression.as_str()).list_identifiers() {
                    if let Some(&offset) = offsets.get(&name).or(result_offsets.get(&name)) {
                        columns.push((name, offset));
                    }
                }
                let Some((first_name, first_offset)) = columns.first() else {
                    continue;
                };
                if let Some((other_name, _)) =
                    columns.iter().find(|(_, offset)| offset != first_offset)
                {
                    return Some(format!(
                        "the result `{}` of `{}` combines `{first_name}` and `{other_name}`, which \
                         have counted different records",
                        result.name, node.name
                    ));
                }
                result_offsets.insert(result.name.clone(), *first_offset);
            }
            offsets.extend(result_offsets);
            offsets.retain(|name, _| node.built.fields.index_of(name).is_some());
        }
        for route in node.routes.iter().filter(|route| route.data.is_some()) {
            offsets_by_node
                .entry(route.to)
                .or_default()
                .extend(offsets.clone());
        }
    }
    None
}
