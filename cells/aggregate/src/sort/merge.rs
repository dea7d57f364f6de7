//! Merges sorted runs, one batch at a time.

use std::sync::Arc;

use weir_core::CellError;

use super::run_file::RunReader;
use crate::query::Query;
use crate::result_rows::ResultRows;

/// An iterator over the rows of several runs, in sorted order. It holds one block of each run.
pub(super) struct RunMerger {
    query: Arc<Query>,
    /// The runs whose current block has been merged completely.
    drained_runs: Vec<RunReader>,
    cursors: Vec<RunCursor>,
}

struct RunCursor {
    run: RunReader,
    /// The rows of the current block that have not been merged. There is at least one.
    rows: ResultRows,
}

impl RunMerger {
    pub fn new(query: Arc<Query>, runs: Vec<RunReader>) -> Self {
        Self {
            query,
            drained_runs: runs,
            cursors: Vec::new(),
        }
    }

    /// Returns the smallest of the last rows of the current blocks. No unread row precedes it.
    fn find_bound_row(&self) -> Result<Option<ResultRows>, CellError> {
        let last_rows: Vec<_> = self
            .cursors
            .iter()
            .map(|cursor| cursor.rows.slice(cursor.rows.row_count - 1, 1))
            .collect();
        let select_first = |rows| self.query.selection.sort_and_limit(rows, Some(1));
        ResultRows::concat(&last_rows)?
            .map(select_first)
            .transpose()
    }

    /// Merges all rows up to the bound row, which drains at least one block.
    fn merge_next_batch(&mut self) -> Result<Option<ResultRows>, CellError> {
        for mut run in self.drained_runs.drain(..) {
            if let Some(rows) = run.read_block()? {
                self.cursors.push(RunCursor { run, rows });
            }
        }
        let Some(bound_row) = self.find_bound_row()? else {
            return Ok(None);
        };
        let selection = &self.query.selection;
        let mut parts = Vec::new();
        for RunCursor { run, rows } in std::mem::take(&mut self.cursors) {
            let compare_rows = selection.create_comparator_between(&rows, &bound_row)?;
            let merged_count = (0..rows.row_count)
                .take_while(|&row| compare_rows(row, 0).is_le())
                .count();
            if merged_count > 0 {
                parts.push(rows.slice(0, merged_count));
            }
            match rows.skip(merged_count) {
                Some(rows) => self.cursors.push(RunCursor { run, rows }),
                None => self.drained_runs.push(run),
            }
        }
        let sort_rows = |rows| Ok(selection.sort_and_limit(rows, None)?.compact_strings());
        ResultRows::concat(&parts)?.map(sort_rows).transpose()
    }
}

impl Iterator for RunMerger {
    type Item = Result<ResultRows, CellError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.merge_next_batch().transpose()
    }
}
