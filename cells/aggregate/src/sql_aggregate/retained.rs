//! Connects the groups of an `aggregate` cell to its retained records.

use weir_core::{CellError, Workers};
use weir_state::Keys;

use super::group_table::GroupTable;
use crate::accumulators::Groups;
use crate::key_filter::KeyFilter;
use crate::result_stream::GroupPages;
use crate::retention::GroupStore;

impl GroupStore for GroupTable {
    fn reserve_arrival_number(&mut self) -> u64 {
        self.unflushed_state().reserve_arrival_number()
    }

    fn merge_groups(&mut self, groups: Groups, workers: &Workers) -> Result<(), CellError> {
        self.flush(workers)?.merge_groups(groups, workers)
    }

    fn read_groups(
        &mut self,
        filter: &KeyFilter,
        _min_time: i64,
        workers: &Workers,
    ) -> Result<GroupPages, CellError> {
        self.read_candidate_pages(filter, &[], workers)
    }

    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError> {
        GroupTable::remove_groups(self, filter, workers)
    }

    fn clear_groups(&mut self) {
        self.reset();
    }

    fn purge_groups(&mut self, _: KeyFilter, workers: &Workers) -> Result<(), CellError> {
        let match_nothing = |keys: &Keys| vec![false; keys.row_count()];
        self.flush(workers)?.erase_keys(&match_nothing, workers)?;
        Ok(())
    }
}
