//! Finds the groups that a command or a state query needs.

use weir_core::{Fields, StateQuery};
use weir_state::Keys;

use super::Query;
use crate::key_filter::KeyLayout;
use crate::release::{Release, ResultView};

impl Query {
    /// The `group_by` fields.
    pub fn key_fields(&self) -> Fields {
        let fields = self.selection.result_fields();
        let key_fields = fields.get(self.selection.key_columns());
        key_fields.unwrap_or_default().iter().cloned().collect()
    }

    /// The `group_by` fields, and their position in a result row.
    pub fn key_layout(&self) -> KeyLayout {
        KeyLayout {
            fields: self.key_fields(),
            first_column: self.selection.key_columns().start,
        }
    }

    /// Returns distinct values of the first n `group_by` fields, such that the results of `view`
    /// need only the keys that start with one of them. Returns `None` if they may need any key.
    pub fn find_key_prefixes(&self, view: ResultView<'_>, release: &Release) -> Option<Keys> {
        match view {
            ResultView::Query(query) => self.find_queried_prefixes(query),
            _ => release.key_filter.as_ref()?.prefixes().cloned(),
        }
    }

    /// Like [`Self::find_key_prefixes`], for the state query `query`.
    pub fn find_queried_prefixes(&self, query: &StateQuery) -> Option<Keys> {
        // Whether a group is within the limit depends on the other groups.
        if self.selection.is_limited() {
            return None;
        }
        self.key_layout().find_queried_prefixes(query)
    }
}
