//! A consistent, read-only view of a spilled state.

use std::sync::Arc;

use weir_core::CellError;
use weir_core::state::MemoryPool;

use super::format::RunFormat;
use super::key_count::estimate_key_count;
use super::layer::{FrozenShard, Layer};
use super::lookup::{LookupRequest, load_newest_states};
use super::merge::Tombstones;
use super::scan::ShardScan;
use super::selector::KeySelector;
use crate::columns::MergeableColumns;
use crate::key_order::{KeySelection, SortKeyRanges};
use crate::keyed_state::KeyedState;

/// The layers of a [`SpilledState`](super::SpilledState) at one moment. Later changes and
/// compactions do not affect it.
#[derive(Clone)]
pub struct SpilledSnapshot<C> {
    pub(super) format: Arc<RunFormat<C>>,
    pub(super) memory: Arc<MemoryPool>,
    pub(super) layers: Vec<Layer<C>>,
}

/// A bounded range of keys of one shard, which can be read on any thread.
pub struct SpilledPage<C> {
    format: Arc<RunFormat<C>>,
    scan: Arc<ShardScan<C>>,
    selector: Arc<KeySelector>,
    shard: usize,
    ranges: SortKeyRanges,
}

impl<C: MergeableColumns> SpilledPage<C> {
    /// Returns the merged state of each selected key in the range, in the order of the runs.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or is corrupt.
    pub fn read(&self) -> Result<KeyedState<C>, CellError> {
        let rows = self.scan.read_page(&self.ranges, Tombstones::Discard)?;
        let state = rows.into_state(&self.format)?;
        if self.selector.is_all() {
            return Ok(state);
        }
        // A key that only shares its sort key with a selected key lacks its states from tables.
        let ids = self.selector.select_ids(&state, Some(self.shard));
        Ok(if ids.len() == state.len() {
            state
        } else {
            state.take(&ids)
        })
    }
}

impl<C: MergeableColumns> SpilledSnapshot<C> {
    /// Whether there are no layers.
    pub fn is_empty(&self) -> bool {
        self.layers.is_empty()
    }

    /// Estimates the number of keys, together with those of the `newest` table, which has not been
    /// spilled. The result is exact if no key is in two layers, and is 0 only if there are no keys.
    ///
    /// # Errors
    ///
    /// Fails if a run cannot be read or is corrupt.
    pub fn estimate_key_count(&self, newest: &[FrozenShard<C>]) -> Result<usize, CellError> {
        estimate_key_count(self.format.order, &self.layers, newest)
    }

    /// Prepares `selection` for [`Self::plan_shard`].
    pub fn create_selector(&self, selection: &KeySelection) -> Arc<KeySelector> {
        let column_count = self.format.empty_state.key_types().len();
        Arc::new(KeySelector::new(selection, self.format.order, column_count))
    }

    /// Returns the pages with the selected keys of `shard`. `newest` is that shard of the table
    /// that has not been spilled. Each key is in one page.
    ///
    /// # Errors
    ///
    /// Fails if the index of a run cannot be read or is corrupt.
    pub fn plan_shard(
        &self,
        shard: usize,
        selector: &Arc<KeySelector>,
        newest: Option<&FrozenShard<C>>,
    ) -> Result<Vec<SpilledPage<C>>, CellError> {
        let ranges = selector.get_ranges(shard);
        if ranges.is_empty() {
            return Ok(Vec::new());
        }
        let narrow_table = |table: &FrozenShard<C>| selector.narrow_table(table, shard);
        let mut scan = ShardScan::new(self.format.clone(), shard, &self.layers, narrow_table);
        if let Some(table) = newest {
            scan.add_table(&narrow_table(table), i64::MIN);
        }
        let scan = Arc::new(scan);
        let create_page = |ranges| SpilledPage {
            format: self.format.clone(),
            scan: scan.clone(),
            selector: selector.clone(),
            shard,
            ranges,
        };
        Ok(scan
            .plan_pages(ranges)?
            .into_iter()
            .map(create_page)
            .collect())
    }

    /// Initializes the `states` of the missing keys of `request` with their newest stored states.
    pub(crate) fn load_newest_states(
        &self,
        request: LookupRequest<'_>,
        states: &mut C,
    ) -> Result<(), CellError> {
        load_newest_states(&self.format, &self.layers, &self.memory, request, states)
    }
}
