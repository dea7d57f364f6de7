//! The parameters that all runs of one state share.

use crate::columns::MergeableColumns;
use crate::key_order::KeyOrder;
use crate::keyed_state::KeyedState;

/// A lookup reads one block for each key, so its blocks are small.
const LOOKUP_BLOCK_ROWS: usize = 64;
const SCAN_BLOCK_ROWS: usize = 128;

pub(crate) struct RunFormat<C> {
    /// A state with no keys, which has the key types and the columns.
    pub empty_state: KeyedState<C>,
    pub order: KeyOrder,
}

impl<C: MergeableColumns> RunFormat<C> {
    pub fn create_states(&self) -> C {
        self.empty_state.states.take(&[])
    }

    /// Whether the key of each record is looked up. The runs then have Bloom filters.
    pub fn has_lookups(&self) -> bool {
        self.order == KeyOrder::ByHash
    }

    pub fn get_max_block_rows(&self) -> usize {
        if self.has_lookups() {
            LOOKUP_BLOCK_ROWS
        } else {
            SCAN_BLOCK_ROWS
        }
    }
}
