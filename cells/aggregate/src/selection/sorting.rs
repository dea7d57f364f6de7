//! Applies `order_by`, `limit`, `limit_by` and `with_ties`.

use std::cmp::Ordering;

use arrow_ord::ord::make_comparator;
use arrow_ord::sort::SortOptions;
use weir_core::expr::SortKey;
use weir_core::{CellError, Column, Field, Fields};
use weir_state::all_ids;

use super::Selection;
use super::rank_limit::{RankCursor, RankLimit, RowRelation};
use crate::result_rows::ResultRows;

/// One criterion of the row order.
struct SortCriterion {
    /// An index in [`ResultRows::columns`].
    column: usize,
    options: SortOptions,
}

impl SortCriterion {
    fn ascending(column: usize) -> Self {
        Self {
            column,
            options: SortOptions::default().nulls_last(),
        }
    }
}

/// Returns a function that compares a row of `left` with a row of `right` by `criteria`.
fn create_comparator(
    criteria: Vec<SortCriterion>,
    left: &ResultRows,
    right: &ResultRows,
) -> Result<impl Fn(usize, usize) -> Ordering + use<>, CellError> {
    let mut comparators = Vec::new();
    for SortCriterion { column, options } in criteria {
        comparators.push(make_comparator(
            &left.columns[column],
            &right.columns[column],
            options,
        )?);
    }
    Ok(move |left_row, right_row| {
        let mut orderings = comparators
            .iter()
            .map(|compare| compare(left_row, right_row));
        orderings
            .find(|ordering| ordering.is_ne())
            .unwrap_or(Ordering::Equal)
    })
}

/// Moves the rows that are within `rank_limit` to the front of `rows`, which are one partition, and
/// returns their number.
fn select_with_ties(
    rows: &mut [u32],
    rank_limit: &RankLimit,
    compare_rows: impl Fn(&u32, &u32) -> Ordering,
    relate_rows: impl Fn(usize, usize) -> RowRelation,
) -> usize {
    let limit = rank_limit.row_count;
    if limit == 0 || limit >= rows.len() {
        return limit.min(rows.len());
    }
    let last_row = *rows.select_nth_unstable_by(limit - 1, compare_rows).1 as usize;
    let mut selected_count = limit;
    for index in limit..rows.len() {
        if relate_rows(last_row, rows[index] as usize) == RowRelation::Tie {
            rows.swap(selected_count, index);
            selected_count += 1;
        }
    }
    selected_count
}

impl Selection {
    /// Sorts `results` and truncates them to `limit`.
    pub(crate) fn sort_and_limit(
        &self,
        results: ResultRows,
        limit: Option<usize>,
    ) -> Result<ResultRows, CellError> {
        self.sort_and_limit_runs(results, limit, None, 0)
    }

    /// Sorts `results`, and applies `limit_by` and `with_ties`.
    pub(crate) fn sort_and_limit_ranks(
        &self,
        results: ResultRows,
    ) -> Result<ResultRows, CellError> {
        self.sort_and_limit_runs(results, None, self.rank_limit.as_ref(), 0)
    }

    /// Applies `order_by` and the limit, separately for each run of rows with equal leading fields.
    ///
    /// # Errors
    ///
    /// Returns [`CellError::Internal`] if an Arrow kernel fails.
    pub fn sort_and_limit_per_window(&self, results: ResultRows) -> Result<ResultRows, CellError> {
        let rank_limit = self.rank_limit.as_ref();
        self.sort_and_limit_runs(results, self.limit, rank_limit, self.leading_field_count)
    }

    /// Sorts and limits each run of rows whose first `window_column_count` columns are equal.
    fn sort_and_limit_runs(
        &self,
        results: ResultRows,
        limit: Option<usize>,
        rank_limit: Option<&RankLimit>,
        window_column_count: usize,
    ) -> Result<ResultRows, CellError> {
        if !self.needs_sorting() || results.row_count == 0 {
            return Ok(results);
        }
        let comparator = self.create_comparator_between(&results, &results)?;
        let compare_rows = |left: &u32, right: &u32| comparator(*left as usize, *right as usize);
        let relate_rows = self.create_row_classifier(&results, &results)?;

        let window_columns: Vec<_> = results.columns[..window_column_count]
            .iter()
            .map(Column::new)
            .collect();
        let is_same_window = |left: &u32, right: &u32| {
            window_columns
                .iter()
                .all(|column| column.get(*left as usize) == column.get(*right as usize))
        };

        let mut rows = all_ids(results.row_count);
        let mut sorted_rows = Vec::new();
        for mut window_rows in rows.chunk_by_mut(is_same_window) {
            if let Some(limit) = limit
                && limit < window_rows.len()
            {
                window_rows = window_rows.select_nth_unstable_by(limit, compare_rows).0;
            }
            if let Some(rank_limit) = rank_limit
                && rank_limit.partition_columns.is_empty()
            {
                let count = select_with_ties(window_rows, rank_limit, compare_rows, &relate_rows);
                window_rows = &mut window_rows[..count];
            }
            window_rows.sort_unstable_by(compare_rows);
            let Some(rank_limit) = rank_limit else {
                sorted_rows.extend_from_slice(window_rows);
                continue;
            };
            let mut cursor = RankCursor::default();
            for (index, &row) in window_rows.iter().enumerate() {
                let relation = match index {
                    0 => RowRelation::NewPartition,
                    _ => relate_rows(window_rows[index - 1] as usize, row as usize),
                };
                if rank_limit.advance_cursor(&mut cursor, relation) {
                    sorted_rows.push(row);
                }
            }
        }
        results.take(sorted_rows)
    }

    /// Applies `limit_by` and `with_ties` to the sorted `rows`. They continue a scan that is at
    /// `cursor`, and whose last row was `previous_row`.
    pub(crate) fn limit_sorted_ranks(
        &self,
        rows: &ResultRows,
        previous_row: Option<&ResultRows>,
        cursor: &mut RankCursor,
    ) -> Result<ResultRows, CellError> {
        let Some(rank_limit) = &self.rank_limit else {
            return Ok(rows.clone());
        };
        let relate_rows = self.create_row_classifier(rows, rows)?;
        let mut selected_rows = Vec::new();
        for row in 0..rows.row_count {
            let relation = match (row, previous_row) {
                (0, None) => RowRelation::NewPartition,
                (0, Some(previous_row)) => self.create_row_classifier(previous_row, rows)?(0, 0),
                _ => relate_rows(row - 1, row),
            };
            if rank_limit.advance_cursor(cursor, relation) {
                selected_rows.push(row as u32);
            }
        }
        rows.take(selected_rows)
    }

    /// Returns the fields of the rows that are sorted: the result fields, then the sort keys.
    pub(crate) fn list_sorted_row_fields(&self) -> Fields {
        let key_fields = self
            .sort_keys
            .iter()
            .map(|key| Field::new("", key.expr.ty()));
        self.result_fields()
            .iter()
            .cloned()
            .chain(key_fields)
            .collect()
    }

    fn list_order_by_criteria(&self) -> impl Iterator<Item = SortCriterion> {
        let sort_keys = (self.first_call_column()..).zip(&self.sort_keys);
        sort_keys.map(|(column, key)| SortCriterion {
            column,
            options: SortOptions::new(key.descending, key.nulls_first),
        })
    }

    /// Returns the criteria that make each partition of `limit_by` contiguous. If `order_by` starts
    /// with such fields, it gives their order.
    fn list_partition_criteria(&self) -> Vec<SortCriterion> {
        let Some(rank_limit) = &self.rank_limit else {
            return Vec::new();
        };
        let columns = &rank_limit.partition_columns;
        let is_partition_key = |key: &&SortKey| {
            let column = key.expr.as_column();
            column.is_some_and(|column| columns.contains(&column))
        };
        let leading_key_count = self.sort_keys.iter().take_while(is_partition_key).count();
        self.list_order_by_criteria()
            .take(leading_key_count)
            .chain(columns.iter().copied().map(SortCriterion::ascending))
            .collect()
    }

    /// Returns a function that compares a row of `left` with a row of `right`.
    pub(crate) fn create_comparator_between(
        &self,
        left: &ResultRows,
        right: &ResultRows,
    ) -> Result<impl Fn(usize, usize) -> Ordering + use<>, CellError> {
        let mut criteria = self.list_partition_criteria();
        criteria.extend(self.list_order_by_criteria());
        // The group fields break ties, so that the result does not depend on the storage order.
        criteria.extend((0..self.group_fields.len()).map(SortCriterion::ascending));
        create_comparator(criteria, left, right)
    }

    /// Returns a function that relates a row of `right` to an earlier row of `left`.
    fn create_row_classifier(
        &self,
        left: &ResultRows,
        right: &ResultRows,
    ) -> Result<impl Fn(usize, usize) -> RowRelation + use<>, CellError> {
        let compare_partitions = create_comparator(self.list_partition_criteria(), left, right)?;
        let compare_ranks =
            create_comparator(self.list_order_by_criteria().collect(), left, right)?;
        Ok(move |left_row, right_row| {
            if compare_partitions(left_row, right_row).is_ne() {
                RowRelation::NewPartition
            } else if compare_ranks(left_row, right_row).is_eq() {
                RowRelation::Tie
            } else {
                RowRelation::NextRank
            }
        })
    }
}
