//! Traces which cells read a field, or text that is computed from it.

use std::collections::BTreeSet;

use weir_core::expr::Sql;
use weir_core::{Side, Type};
use weir_spec::{Node, Plan};

/// The data flow of a plan, by field name. Cells are in topological order.
pub(crate) struct FieldLineage(Vec<CellLineage>);

struct CellLineage {
    /// `None` if the cell may read any input field.
    read_fields: Option<BTreeSet<String>>,
    output_fields: BTreeSet<String>,
    copies: Vec<ComputedField>,
    /// The indexes of the cells that receive its records or results.
    data_receivers: Vec<usize>,
    rejected_receivers: Vec<usize>,
}

/// A computed output field that may hold a copy of an input value.
struct ComputedField {
    name: String,
    identifiers: Vec<String>,
}

impl CellLineage {
    fn from_node(node: &Node) -> Self {
        let fields = &node.built.fields;
        let mut copies = Vec::new();
        for result in &node.built.properties.layout.results {
            let mut identifiers = Sql::from(&*result.expression).list_identifiers();
            let result_type = fields.index_of(&result.name).map(|index| fields[index].ty);
            let has_type_of_input = node
                .input
                .iter()
                .any(|input| Some(input.ty) == result_type && identifiers.contains(&input.name));
            if has_type_of_input || matches!(result_type, None | Some(Type::String | Type::Json)) {
                // A stream join reads the field `NAME` of a sender as `left.NAME` or `right.NAME`.
                let side_names = identifiers.iter().filter_map(|name| Side::split_name(name));
                let sender_names: Vec<_> = side_names.map(|(_, name)| name.to_owned()).collect();
                identifiers.extend(sender_names);
                let name = result.name.clone();
                copies.push(ComputedField { name, identifiers });
            }
        }
        let data_routes = node.routes.iter().filter(|route| route.data.is_some());
        let rejected_routes = node.routes.iter().filter(|route| route.rejected.is_some());
        Self {
            read_fields: node.read_fields.clone(),
            output_fields: fields.names().map(str::to_owned).collect(),
            copies,
            data_receivers: data_routes.map(|route| route.to).collect(),
            rejected_receivers: rejected_routes.map(|route| route.to).collect(),
        }
    }
}

impl FieldLineage {
    pub fn from_plan(plan: &Plan) -> Self {
        Self(plan.nodes.iter().map(CellLineage::from_node).collect())
    }

    /// Returns, for each cell, whether it reads `field`, a field that is computed from it, or
    /// rejected rows that may contain it.
    pub fn find_readers(&self, field: &str) -> Vec<bool> {
        let mut inputs = vec![BTreeSet::<String>::new(); self.0.len()];
        let mut is_reader = Vec::new();
        for (index, cell) in self.0.iter().enumerate() {
            let mut traced = std::mem::take(&mut inputs[index]);
            let read_fields = cell.read_fields.as_ref();
            is_reader
                .push(read_fields.map_or(!traced.is_empty(), |read| !read.is_disjoint(&traced)));

            let may_reject_value = !traced.is_empty() || cell.output_fields.contains(field);
            for copy in &cell.copies {
                if copy.identifiers.iter().any(|name| traced.contains(name)) {
                    traced.insert(copy.name.clone());
                }
            }
            traced.insert(field.to_owned());
            traced.retain(|name| cell.output_fields.contains(name));
            for &receiver in &cell.data_receivers {
                inputs[receiver].extend(traced.iter().cloned());
            }
            for &receiver in cell.rejected_receivers.iter().filter(|_| may_reject_value) {
                inputs[receiver].extend(["message", "record"].map(str::to_owned));
            }
        }
        is_reader
    }
}
