//! Describes a query's stored state, so that a reload can check its compatibility.

use weir_core::state::StateLayout;
use weir_core::{Field, Fields};

use super::Query;

impl Query {
    /// Returns the key types and the aggregate calls that determine the meaning of stored groups.
    pub fn describe_layout(&self) -> StateLayout {
        let selection = &self.selection;
        let mut layout = StateLayout {
            together: vec![Vec::new(); self.result_definitions.len()],
            results: self.result_definitions.clone(),
            ..StateLayout::default()
        };
        for (call_index, call) in self.empty_accumulators.calls().iter().enumerate() {
            // A reload may add or remove `ttl` without affecting any result.
            if self.last_arrival_call == Some(call_index) {
                continue;
            }
            // The last update of a group is bookkeeping, and may be dropped.
            if !selection.is_last_update_call(call_index) {
                layout.calls.push(call.identity.clone());
            }
            if selection.affects_sent_groups(call_index) {
                layout.deciding.push(call.identity.clone());
            }
            for result_index in selection.find_dependent_results(call_index) {
                layout.together[result_index].push(call.identity.clone());
            }
            for stored_identity in call.format_1_identities.iter() {
                layout
                    .format_1_calls
                    .insert(stored_identity.to_owned(), call.identity.clone());
            }
        }
        let key_fields: Fields = selection.result_fields()[selection.key_columns()]
            .iter()
            .map(|field| Field::new(&field.name, field.ty.storage_type()))
            .collect();
        layout.with_setting("group_by", key_fields)
    }
}
