//! Finds the results and clauses that depend on each aggregate call.

use weir_core::expr::Expr;
use weir_core::state::ResultDefinition;

use super::Selection;
use crate::settings::AggregationSettings;

impl Selection {
    /// Whether the call at `call_index` tracks the last update of a group, for `emit = "changes"`.
    pub(crate) fn is_last_update_call(&self, call_index: usize) -> bool {
        self.last_update_call == Some(call_index)
    }

    /// Returns the column of the call at `call_index`, then the column of each result that reads it
    /// directly or through other results.
    fn find_dependent_columns(&self, call_index: usize) -> Vec<usize> {
        let mut columns = vec![self.first_call_column() + call_index];
        for (column, expr) in (self.group_fields.len()..).zip(&self.select) {
            if expr.reads_column(&|input| columns.contains(&input)) {
                columns.push(column);
            }
        }
        columns
    }

    /// Returns the index in `select` of each result that depends on the call at `call_index`.
    pub(crate) fn find_dependent_results(&self, call_index: usize) -> Vec<usize> {
        let columns = self.find_dependent_columns(call_index);
        columns[1..]
            .iter()
            .map(|column| column - self.group_fields.len())
            .collect()
    }

    /// Whether the call at `call_index` affects which groups are sent.
    pub(crate) fn affects_sent_groups(&self, call_index: usize) -> bool {
        let columns = self.find_dependent_columns(call_index);
        let depends_on_call = |expr: &Expr| expr.reads_column(&|input| columns.contains(&input));
        let affects_order = self.sort_keys.iter().any(|key| depends_on_call(&key.expr));
        self.is_last_update_call(call_index)
            || (self.top.as_ref()).is_some_and(|top| top.call_index == call_index)
            || self.having.as_ref().is_some_and(depends_on_call)
            || (affects_order && self.is_limited())
    }

    /// Returns the definition of each result. This selection must have been built from `settings`.
    pub(crate) fn define_results(&self, settings: &AggregationSettings) -> Vec<ResultDefinition> {
        let mut definitions: Vec<ResultDefinition> = Vec::new();
        for ((name, sql), expr) in settings.select.iter().zip(&self.select) {
            let mut definition = ResultDefinition::new(name, &sql.0);
            for (column, earlier) in (self.group_fields.len()..).zip(&definitions) {
                if expr.reads_column(&|input| input == column) {
                    definition.add_dependency(&earlier.digest.to_le_bytes());
                }
            }
            definitions.push(definition);
        }
        definitions
    }
}
