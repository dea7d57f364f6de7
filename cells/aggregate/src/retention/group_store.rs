//! What retention needs from the cell whose groups it corrects.

use weir_core::{CellError, Workers};

use crate::accumulators::Groups;
use crate::key_filter::KeyFilter;
use crate::result_stream::GroupPages;

/// The groups of a cell that retains its records.
pub trait GroupStore {
    /// Returns the next arrival number, which no record will get.
    fn reserve_arrival_number(&mut self) -> u64;

    /// Merges `groups`, whose arrival numbers need no offset. Any leading timestamp of their keys is
    /// a time from [`Retention::apply_changes`](super::Retention::apply_changes).
    ///
    /// # Errors
    ///
    /// Fails if the state must spill, and cannot.
    fn merge_groups(&mut self, groups: Groups, workers: &Workers) -> Result<(), CellError>;

    /// Returns at least the groups that `filter` selects and that can have a record whose time is
    /// `min_time` or later.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read.
    fn read_groups(
        &mut self,
        filter: &KeyFilter,
        min_time: i64,
        workers: &Workers,
    ) -> Result<GroupPages, CellError>;

    /// Deletes the groups that `filter` selects.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read.
    fn remove_groups(&mut self, filter: &KeyFilter, workers: &Workers) -> Result<(), CellError>;

    /// Deletes all groups, and keeps the progress of the cell.
    fn clear_groups(&mut self);

    /// Rewrites the stored state, so that it has no former value of any group. `empty_filter`
    /// selects no key.
    ///
    /// # Errors
    ///
    /// Fails if the state cannot be read or written.
    fn purge_groups(&mut self, empty_filter: KeyFilter, workers: &Workers)
    -> Result<(), CellError>;
}
