//! Reads tumbling and sliding windows from their panes, in the order of time.

use weir_aggregate::{MAX_GROUPS_PER_BATCH, Query};
use weir_core::{CellError, Workers};
use weir_state::SHARD_COUNT;

use super::assigner::WindowAssigner;
use super::bounds::TimeWindow;
use super::fill::GapFiller;
use super::fired::{FiredWindows, KeyEncoding};
use super::pane_merger::PaneMerger;
use crate::buckets::{BucketSnapshot, GatheredBuckets};

/// The arguments of one read.
pub struct ReadRequest<'a> {
    pub panes: &'a BucketSnapshot,
    /// Only the windows that end at or before this instant are read.
    pub firing_time: i64,
    pub query: &'a Query,
    pub workers: &'a Workers,
}

/// If the panes are not in one table, small windows are merged from a gathered copy of their panes,
/// and a large window is merged separately in each shard.
pub struct WindowReader {
    assigner: WindowAssigner,
    /// Every window that starts before this instant has been read.
    pub next_window_start: i64,
    merger: PaneMerger,
    /// The panes of the next few windows that are due.
    gathered: Option<GatheredBuckets>,
    /// One merger for each shard, while windows are read by shard.
    shard_mergers: Vec<PaneMerger>,
    /// The number of shards of the window at `next_window_start` that have been read.
    next_shard: usize,
}

impl WindowReader {
    pub fn new(assigner: WindowAssigner, next_window_start: i64) -> Self {
        Self {
            merger: PaneMerger::new(&assigner),
            assigner,
            next_window_start,
            gathered: None,
            shard_mergers: Vec::new(),
            next_shard: 0,
        }
    }

    /// Must be called when a pane of a window that has been read changes, or before reading an
    /// earlier window.
    pub fn clear_cache(&mut self) {
        self.merger.clear_cache();
        self.gathered = None;
        self.shard_mergers.clear();
    }

    /// Returns the next few batches of the windows that are due, or none if no window is due. With
    /// a `filler`, returns at most one batch, because a filled row depends on the results before it.
    pub fn read_batches(
        &mut self,
        request: &ReadRequest<'_>,
        mut filler: Option<&mut GapFiller>,
    ) -> Result<Vec<FiredWindows>, CellError> {
        let max_batch_count = match filler {
            Some(_) => 1,
            None => 2 * request.workers.count(),
        };
        let create_batch = || FiredWindows::new(request.query, KeyEncoding::PanePrefixed);
        let mut batches = Vec::new();
        let mut batch = None;
        while batches.len() < max_batch_count {
            let Some(window) = self.find_due_window(request, filler.as_deref_mut()) else {
                self.gathered = None;
                break;
            };
            if filler.is_none() && self.should_read_by_shard(request.panes, window)? {
                batches.extend(batch.take());
                batches.extend(self.read_next_shards(request, window)?);
                break;
            }
            let fired = batch.get_or_insert_with(create_batch);
            let first_row = fired.row_count();
            self.read_whole_window(request, window, fired)?;
            if let Some(filler) = &mut filler {
                filler.append_missing_keys(window, first_row, fired);
            }
            batches.extend(batch.take_if(|fired| fired.row_count() >= MAX_GROUPS_PER_BATCH));
        }
        batches.extend(batch.filter(|fired| !fired.is_empty()));
        Ok(batches)
    }

    /// Returns the next window that has records or filled rows, if it is due.
    fn find_due_window(
        &self,
        request: &ReadRequest<'_>,
        mut filler: Option<&mut GapFiller>,
    ) -> Option<TimeWindow> {
        let min_start = self.next_window_start;
        let emptied_pane = filler
            .as_deref_mut()
            .and_then(|filler| filler.find_emptied_pane(min_start));
        let next_pane = self.find_next_pane(request.panes);
        let next_start_with_records = next_pane
            .into_iter()
            .chain(emptied_pane)
            .min()
            .map(|pane_start| self.assigner.find_earliest_start(pane_start).max(min_start));
        let is_filled = filler.is_some_and(|filler| {
            filler.try_fill_gap(
                &self.assigner,
                min_start,
                next_start_with_records,
                request.firing_time,
            )
        });
        let start = if is_filled {
            min_start
        } else {
            next_start_with_records?
        };
        let window = self.assigner.get_window(start);
        (window.end <= request.firing_time).then_some(window)
    }

    fn find_next_pane(&self, panes: &BucketSnapshot) -> Option<i64> {
        let min_start = self.next_window_start;
        let Some(gathered) = &self.gathered else {
            return panes.find_next_start(min_start);
        };
        match gathered.table.iter_buckets(min_start..).next() {
            Some(pane) => Some(pane.start),
            None => panes.find_next_start(min_start.max(gathered.end)),
        }
    }

    fn is_gathered(&self, window: TimeWindow) -> bool {
        let gathered = self.gathered.as_ref();
        gathered.is_some_and(|gathered| window.end <= gathered.end)
    }

    fn should_read_by_shard(
        &self,
        panes: &BucketSnapshot,
        window: TimeWindow,
    ) -> Result<bool, CellError> {
        if self.next_shard > 0 {
            return Ok(true);
        }
        if panes.as_single_table().is_some() || self.is_gathered(window) {
            return Ok(false);
        }
        // Reading by shard would load each pane from disk again for each of its windows.
        let prefers_copy = self.assigner.is_sliding()
            && panes.estimate_group_count(window.to_range()) <= panes.get_copy_limit();
        Ok(!prefers_copy && panes.is_ordered_by_shard(window.to_range())?)
    }

    /// Appends all rows of `window` to `fired`.
    fn read_whole_window(
        &mut self,
        request: &ReadRequest<'_>,
        window: TimeWindow,
        fired: &mut FiredWindows,
    ) -> Result<(), CellError> {
        self.shard_mergers.clear();
        let table = match request.panes.as_single_table() {
            Some(table) => table,
            None => {
                let gathered = match self.gathered.take() {
                    Some(gathered) if window.end <= gathered.end => gathered,
                    _ => request.panes.gather_with_read_ahead(
                        window.to_range(),
                        request.firing_time,
                        request.workers,
                    )?,
                };
                &self.gathered.insert(gathered).table
            }
        };
        self.merger.merge_window(table, window, fired);
        self.next_window_start = self.assigner.get_next_start(window.start);
        Ok(())
    }

    /// Merges the next few shards of `window` in parallel.
    fn read_next_shards(
        &mut self,
        request: &ReadRequest<'_>,
        window: TimeWindow,
    ) -> Result<Vec<FiredWindows>, CellError> {
        let panes = request.panes;
        self.merger.clear_cache();
        self.gathered = None;
        self.shard_mergers
            .resize_with(SHARD_COUNT, || PaneMerger::for_shard(&self.assigner));
        let groups_per_shard = panes.estimate_group_count(window.to_range()) / SHARD_COUNT + 1;
        let shards_per_batch = MAX_GROUPS_PER_BATCH.div_ceil(groups_per_shard);
        let batch_count = panes
            .get_loaded_shard_limit(window.to_range())
            .min(2 * request.workers.count());
        let end_shard = SHARD_COUNT.min(self.next_shard + batch_count * shards_per_batch);

        let mergers = self.shard_mergers[self.next_shard..end_shard].chunks_mut(shards_per_batch);
        let first_shards = (self.next_shard..).step_by(shards_per_batch);
        let tasks = first_shards.zip(mergers).collect();
        let batches = request.workers.map(tasks, |(first_shard, mergers)| {
            let mut fired = FiredWindows::new(request.query, KeyEncoding::PanePrefixed);
            fired.is_incomplete = first_shard + mergers.len() < SHARD_COUNT;
            for (shard, merger) in (first_shard..).zip(mergers) {
                let table = panes.read_shard(shard, window.to_range())?;
                merger.merge_window(&table, window, &mut fired);
                // The caches of all shards together would be as large as the window's panes.
                if panes.has_runs() {
                    merger.clear_cache();
                }
            }
            Ok(fired)
        });
        self.next_shard = end_shard % SHARD_COUNT;
        self.next_window_start = match self.next_shard {
            0 => self.assigner.get_next_start(window.start),
            _ => window.start,
        };
        batches.into_iter().collect()
    }
}
