//! Sorts result rows within a memory limit: a top-k selection if there is a limit, and an external
//! merge sort if the rows exceed the buffer.

mod merge;
mod run_file;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use merge::RunMerger;
use run_file::RunFile;
use weir_core::CellError;
use weir_core::state::StateStorage;

use crate::query::Query;
use crate::result_rows::ResultRows;
use crate::selection::RankCursor;

/// The maximum number of runs in one merge. One block of each fits in the buffer.
const MAX_MERGED_RUNS: usize = 64;
const MAX_BLOCK_BYTES: usize = 256 << 10;

/// Batches of rows, in sorted order.
type SortedBatches = Box<dyn Iterator<Item = Result<ResultRows, CellError>> + Send>;

/// Collects the rows of [`Selection::get_valid_rows`](crate::Selection::get_valid_rows).
pub struct RowSorter {
    query: Arc<Query>,
    storage: StateStorage,
    limit: Option<usize>,
    buffer: Vec<ResultRows>,
    buffer_row_count: usize,
    buffer_bytes: usize,
    /// A row that `limit - 1` rows precede, so that no later row in the order is in the result.
    cutoff_row: Option<ResultRows>,
    /// The number of rows that the last sort left in the buffer.
    retained_row_count: usize,
    /// `None` until the buffer has overflowed.
    run_file: Option<RunFile>,
}

impl RowSorter {
    /// Creates a sorter that returns the first `limit` rows in the order of `query`. If `query` has
    /// `limit_by` or `with_ties`, the sorter applies them, and `limit` must be `None`.
    pub fn new(query: Arc<Query>, limit: Option<usize>, storage: StateStorage) -> Self {
        Self {
            query,
            storage,
            limit,
            buffer: Vec::new(),
            buffer_row_count: 0,
            buffer_bytes: 0,
            cutoff_row: None,
            retained_row_count: 0,
            run_file: None,
        }
    }

    /// Removes rows that cannot be within the limit, and releases their memory. Any worker may
    /// call it before [`Self::push_rows`].
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn prune_rows(&self, mut rows: ResultRows) -> Result<ResultRows, CellError> {
        let selection = &self.query.selection;
        if let Some(cutoff_row) = &self.cutoff_row {
            let compare_rows = selection.create_comparator_between(&rows, cutoff_row)?;
            let candidates = (0..rows.row_count).filter(|&row| compare_rows(row, 0).is_lt());
            rows = rows.take(candidates.map(|row| row as u32).collect())?;
        }
        if selection.has_rank_limit() {
            rows = selection.sort_and_limit_ranks(rows)?;
        } else if self.limit.is_some_and(|limit| rows.row_count > limit) {
            rows = selection.sort_and_limit(rows, self.limit)?;
        }
        Ok(rows.compact_strings())
    }

    /// Adds `rows` to the sort.
    ///
    /// # Errors
    ///
    /// Fails if the buffer is full and cannot be written to a file.
    pub fn push_rows(&mut self, rows: ResultRows) -> Result<(), CellError> {
        self.append_to_buffer(rows);
        let is_full = self.buffer_bytes > self.storage.memory.get_buffer_limit();
        // Waiting for twice the limit amortizes the selection.
        let expected_row_count = match self.query.selection.has_rank_limit() {
            true => Some(self.retained_row_count),
            false => self.limit,
        };
        let has_excess_rows =
            expected_row_count.is_some_and(|count| self.buffer_row_count / 2 >= count);
        if (is_full || has_excess_rows)
            && let Some(mut rows) = self.sort_buffer()?
        {
            if self.query.selection.has_rank_limit() {
                rows = rows.compact_strings();
            } else if rows.row_count > 0 && Some(rows.row_count) == self.limit {
                rows = rows.compact_strings();
                let last_row = rows.take(vec![rows.row_count as u32 - 1])?;
                self.cutoff_row = Some(last_row.compact_strings());
            }
            if rows.memory_size() > self.storage.memory.get_buffer_limit() / 2 {
                self.write_run(rows)?;
            } else {
                self.append_to_buffer(rows);
            }
            self.retained_row_count = self.buffer_row_count;
        }
        Ok(())
    }

    fn append_to_buffer(&mut self, rows: ResultRows) {
        if rows.row_count > 0 {
            self.buffer_row_count += rows.row_count;
            self.buffer_bytes += rows.memory_size();
            self.buffer.push(rows);
        }
    }

    /// Empties the buffer, and returns its first `limit` rows. Returns `None` if it is empty.
    fn sort_buffer(&mut self) -> Result<Option<ResultRows>, CellError> {
        self.buffer_row_count = 0;
        self.buffer_bytes = 0;
        let rows = ResultRows::concat(&std::mem::take(&mut self.buffer))?;
        let selection = &self.query.selection;
        let sort_rows = |rows| match selection.has_rank_limit() {
            true => selection.sort_and_limit_ranks(rows),
            false => selection.sort_and_limit(rows, self.limit),
        };
        rows.map(sort_rows).transpose()
    }

    fn create_run_file(&self) -> Result<RunFile, CellError> {
        let block_bytes = self.storage.memory.get_buffer_limit() / MAX_MERGED_RUNS;
        Ok(RunFile::new(
            self.storage.files.create_file()?,
            self.query.selection.list_sorted_row_fields(),
            block_bytes.min(MAX_BLOCK_BYTES),
        ))
    }

    fn write_run(&mut self, rows: ResultRows) -> Result<(), CellError> {
        let run_file = match self.run_file.take() {
            Some(run_file) => run_file,
            None => self.create_run_file()?,
        };
        self.run_file.insert(run_file).write_run([Ok(rows)])
    }

    /// Returns the sorted rows in batches of `batch_row_count`, whether or not they have been in a
    /// file.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read or written.
    pub fn finish(mut self, batch_row_count: usize) -> Result<SortedRows, CellError> {
        let mut buffered_rows = self.sort_buffer()?;
        if let Some(rows) = buffered_rows.take_if(|_| self.run_file.is_some()) {
            self.write_run(rows)?;
        }
        let batches: SortedBatches = match self.run_file.take() {
            Some(run_file) if self.query.selection.has_rank_limit() => {
                limit_ranks(self.query.clone(), self.merge_runs(run_file)?)
            }
            Some(run_file) => Box::new(self.merge_runs(run_file)?),
            None => Box::new(buffered_rows.into_iter().map(Ok)),
        };
        Ok(SortedRows {
            batches,
            remainder: None,
            batch_row_count,
            remaining_row_count: self.limit.unwrap_or(usize::MAX),
        })
    }

    /// Merges runs into longer runs until one merge can read all of them, and returns that merge.
    fn merge_runs(&self, run_file: RunFile) -> Result<RunMerger, CellError> {
        let mut runs = run_file.into_readers();
        while runs.len() > MAX_MERGED_RUNS {
            let mut merged_file = self.create_run_file()?;
            while !runs.is_empty() {
                let merged_runs = runs.split_off(runs.len().saturating_sub(MAX_MERGED_RUNS));
                merged_file.write_run(RunMerger::new(self.query.clone(), merged_runs))?;
            }
            runs = merged_file.into_readers();
        }
        Ok(RunMerger::new(self.query.clone(), runs))
    }
}

/// Applies the `limit_by` and `with_ties` of `query` to the rows of `merger`.
fn limit_ranks(query: Arc<Query>, merger: RunMerger) -> SortedBatches {
    let mut cursor = RankCursor::default();
    let mut previous_row: Option<ResultRows> = None;
    Box::new(merger.map(move |rows| {
        let rows = rows?;
        let selection = &query.selection;
        let selected = selection.limit_sorted_ranks(&rows, previous_row.as_ref(), &mut cursor)?;
        previous_row = Some(rows.slice(rows.row_count - 1, 1));
        Ok(selected.compact_strings())
    }))
}

/// The output of a [`RowSorter`].
pub struct SortedRows {
    batches: SortedBatches,
    /// The part of the last of `batches` that has not been returned.
    remainder: Option<ResultRows>,
    batch_row_count: usize,
    /// The number of rows until the limit.
    remaining_row_count: usize,
}

impl SortedRows {
    /// Returns the next rows, or `None` after the last.
    ///
    /// # Errors
    ///
    /// Fails if a file cannot be read.
    pub fn read_batch(&mut self) -> Result<Option<ResultRows>, CellError> {
        let mut missing_count = self.batch_row_count.min(self.remaining_row_count);
        let mut parts = Vec::new();
        while missing_count > 0
            && let Some(rows) = self
                .remainder
                .take()
                .map(Ok)
                .or_else(|| self.batches.next())
        {
            let rows = rows?;
            let taken_count = rows.row_count.min(missing_count);
            parts.push(rows.slice(0, taken_count));
            self.remainder = rows.skip(taken_count);
            missing_count -= taken_count;
            self.remaining_row_count -= taken_count;
        }
        ResultRows::concat(&parts)
    }
}
