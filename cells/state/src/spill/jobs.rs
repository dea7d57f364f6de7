//! The two ways to produce a run: from a frozen table, and by merging layers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use weir_core::state::StateFile;
use weir_core::{CellError, Workers};

use super::filter::FilterSize;
use super::format::RunFormat;
use super::layer::{FrozenShard, Layer};
use super::merge::{RowMerger, Tombstones};
use super::rows::SortedRows;
use super::run::{Run, SectionInfo};
use super::run_writer::RunWriter;
use super::scan::ShardScan;
use crate::columns::MergeableColumns;
use crate::erasure::KeyMatcher;
use crate::key_order::SHARD_COUNT;

/// Where and how a run is written.
pub(crate) struct RunJob<C> {
    pub format: Arc<RunFormat<C>>,
    pub file: Arc<StateFile>,
    pub filter_size: FilterSize,
    pub thread_count: usize,
}

/// The inputs of a compaction.
pub(crate) struct Compaction<'a, C> {
    /// Consecutive layers, from oldest to newest.
    pub layers: &'a [Layer<C>],
    pub tombstones: Tombstones,
    /// The keys to leave out.
    pub erased_keys: Option<&'a KeyMatcher>,
    /// Receives the number of keys that were left out.
    pub erased_count: AtomicU64,
    /// Returns whether the result is no longer needed.
    pub is_cancelled: &'a (dyn Fn() -> bool + Sync),
}

impl<C: MergeableColumns> RunJob<C> {
    fn write_sections(
        &self,
        write_section: impl Fn(&RunWriter<'_, C>, usize) -> Result<SectionInfo, CellError> + Sync,
    ) -> Result<Run, CellError> {
        let writer = RunWriter::new(&self.format, self.file.clone(), self.filter_size);
        let shards = (0..SHARD_COUNT).collect();
        let sections =
            Workers::new(self.thread_count).map(shards, |shard| write_section(&writer, shard));
        writer.finish(sections.into_iter().collect::<Result<_, _>>()?)
    }

    /// Writes `table`, which has one entry for each shard.
    pub fn write_table(&self, table: &[FrozenShard<C>]) -> Result<Run, CellError> {
        self.write_sections(|writer, shard| {
            let shard = &table[shard];
            let mut section = writer.start_section(shard.count_states() + shard.count_tombstones());
            let state = shard.state.clone();
            let mut rows = SortedRows::from_state(self.format.order, state, shard.list_ids());
            if let Some(tombstones) = shard.tombstones.as_ref().filter(|keys| !keys.is_empty()) {
                let tombstones = SortedRows::from_tombstones(&self.format, tombstones.keys());
                let mut merger = RowMerger::new();
                for input in [tombstones, rows] {
                    let row_count = input.len();
                    merger.add_input(Arc::new(input), 0..row_count);
                }
                rows = merger.merge(&self.format, Tombstones::Keep);
            }
            section.write_rows(&rows)?;
            section.finish()
        })
    }

    /// Writes the merge of the layers of `compaction`. After a cancellation, the run is incomplete.
    pub fn merge_layers(&self, compaction: &Compaction<'_, C>) -> Result<Run, CellError> {
        self.write_sections(|writer, shard| {
            let layers = compaction.layers;
            let row_count = layers.iter().map(|layer| layer.count_states(shard)).sum();
            let mut section = writer.start_section(row_count);
            let scan = ShardScan::new(self.format.clone(), shard, layers, FrozenShard::clone);
            for ranges in scan.plan_pages(&vec![0..=u64::MAX])? {
                if (compaction.is_cancelled)() {
                    break;
                }
                let mut rows = scan.read_page(&ranges, compaction.tombstones)?;
                if let Some(erased_keys) = compaction.erased_keys {
                    let row_count = rows.len();
                    rows = self.remove_keys(rows, erased_keys)?;
                    let erased_count = (row_count - rows.len()) as u64;
                    compaction.erased_count.fetch_add(erased_count, Relaxed);
                }
                section.write_rows(&rows)?;
            }
            section.finish()
        })
    }

    fn remove_keys(
        &self,
        rows: SortedRows<C>,
        erased_keys: &KeyMatcher,
    ) -> Result<SortedRows<C>, CellError> {
        let is_erased = erased_keys(&rows.decode_keys(&self.format)?);
        if !is_erased.contains(&true) {
            return Ok(rows);
        }
        let retained_rows = (0..rows.len()).filter(|&row| !is_erased[row]);
        let mut merger = RowMerger::new();
        merger.add_input(Arc::new(rows), retained_rows);
        Ok(merger.merge(&self.format, Tombstones::Keep))
    }
}
