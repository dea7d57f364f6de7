//! What decides whether the rejected rows of a cell can be retried.
//!
//! The five public columns of a rejected row do not tell an input record from a result that will be
//! replaced, so the stored rows have a sixth, [`RETRYABLE_FIELD`].

use weir_core::state::StoredBatch;
use weir_core::{
    CellId, CellProperties, ColumnBuilder, Field, Fields, Port, Records, Type, Value,
    rejected_fields,
};
use weir_spec::Plan;

/// The column that is true if a row's `record` is an input record that nothing replaces. The rows
/// of store format 1, and those that a sink has refused, do not have it.
pub(crate) const RETRYABLE_FIELD: &str = "is_retryable";

/// Returns the fields of the rejected rows that a checkpoint stores.
pub(crate) fn get_stored_rejected_fields() -> Fields {
    let retryable_field = Field::new(RETRYABLE_FIELD, Type::Bool);
    let fields = rejected_fields();
    fields.iter().cloned().chain([retryable_field]).collect()
}

/// Returns stored rejected `rows` with only their public columns.
pub(crate) fn remove_retryable_column(mut rows: StoredBatch) -> StoredBatch {
    if let Some(index) = rows.fields.index_of(RETRYABLE_FIELD) {
        rows.columns.truncate(index);
        rows.fields = rows.fields.iter().take(index).cloned().collect();
    }
    rows
}

/// The position of one cell in its plan, as far as a retry depends on it.
pub(crate) struct RetryTarget {
    id: CellId,
    pub is_source: bool,
    pub input_fields: Fields,
    /// The fields of its table input, if it has one.
    pub table_fields: Option<Fields>,
    /// Whether its output goes to a table that each start reads from its files again.
    pub feeds_file_table: bool,
    /// Whether an upstream cell may send a row again with new values.
    receives_revisions: bool,
    /// Whether an upstream cell sends a newer row for a group at each release or revision.
    pub receives_updates: bool,
}

/// Returns whether the properties of any cell upstream of the node `index` satisfy `predicate`.
fn has_upstream_cell(plan: &Plan, index: usize, predicate: fn(&CellProperties) -> bool) -> bool {
    let mut leads_to_node = vec![false; plan.nodes.len()];
    leads_to_node[index] = true;
    for (sender, node) in plan.nodes.iter().enumerate().take(index).rev() {
        leads_to_node[sender] = node.routes.iter().any(|route| {
            route.port == Port::Main && route.data.is_some() && leads_to_node[route.to]
        });
        if leads_to_node[sender] && predicate(&node.built.properties) {
            return true;
        }
    }
    false
}

fn feeds_file_table(plan: &Plan, index: usize) -> bool {
    let node = &plan.nodes[index];
    let mut routes = node.routes.iter().filter(|route| route.data.is_some());
    node.is_table
        && routes.any(|route| match route.port {
            Port::Table => plan.nodes[route.to].is_table,
            Port::Main => feeds_file_table(plan, route.to),
        })
}

impl RetryTarget {
    /// Describes the node `index` of `plan`.
    pub fn from_plan(plan: &Plan, index: usize) -> Self {
        let node = &plan.nodes[index];
        let table_sender = plan.nodes.iter().find(|sender| {
            let mut routes = sender.routes.iter();
            routes.any(|route| route.to == index && route.port == Port::Table)
        });
        Self {
            id: CellId::from_name(&node.name),
            is_source: node.contract.receives.is_empty(),
            input_fields: node.input.clone(),
            table_fields: table_sender.map(|sender| sender.built.fields.clone()),
            feeds_file_table: feeds_file_table(plan, index),
            receives_revisions: has_upstream_cell(plan, index, |cell| cell.revises_rows),
            receives_updates: has_upstream_cell(plan, index, |cell| {
                cell.revises_rows || cell.is_releasable
            }),
        }
    }

    /// Appends the column [`RETRYABLE_FIELD`] to `rows`, which this cell has rejected.
    pub fn append_retryable_column(&self, mut rows: Records) -> Records {
        let is_result = rows.origin.unit.is_none();
        let is_own_result = is_result && rows.origin.partition.cell == self.id;
        let may_be_replaced = rows.cumulative.is_some() || (is_result && self.receives_revisions);
        let is_retryable = Value::Bool(!is_own_result && !may_be_replaced);
        rows.columns.push(ColumnBuilder::repeat(
            Type::Bool,
            is_retryable,
            rows.row_count,
        ));
        rows
    }
}
