//! Converts groups to result rows: `select`, `having`, `order_by`, `limit` and `meta`.
//!
//! The expressions read a row with these columns, in this order:
//!
//! | Columns | Example |
//! |---|---|
//! | leading fields | `window_start` |
//! | keys | `customer` |
//! | with `top`, the rank and the fields of a record | `price` |
//! | selected results | `total` |
//! | aggregate calls | `sum(amount)` |
//!
//! The columns before the selected results are the *group fields*.

mod build;
mod dependencies;
mod evaluation;
mod rank_limit;
mod sorting;

use std::ops::Range;

use arrow_array::ArrayRef;
pub use evaluation::Evaluation;
pub(crate) use rank_limit::RankCursor;
use rank_limit::RankLimit;
use weir_core::expr::{Expr, SortKey};
use weir_core::text::JsonRowWriter;
use weir_core::{ColumnBuilder, Field, Fields, Type, Value};

use crate::result_rows::ResultRows;
use crate::settings::Meta;
use crate::top::TopRecords;

/// The output clauses of a query, compiled.
pub struct Selection {
    /// The group fields, the selected results and the `meta` columns.
    output_fields: Fields,
    group_fields: Vec<Field>,
    leading_field_count: usize,
    select: Vec<Expr>,
    having: Option<Expr>,
    sort_keys: Vec<SortKey>,
    /// The `limit`, unless it is `rank_limit`.
    limit: Option<usize>,
    rank_limit: Option<RankLimit>,
    top: Option<TopRecords>,
    meta: Vec<Meta>,
    /// Whether the rows are always sorted. With `id`, the stored order depends on earlier reads.
    is_sorted_by_key: bool,
    /// With `emit = "changes"`, the index of the call that tracks the last update of a group.
    last_update_call: Option<usize>,
    rejected_record: RejectedRecordFormat,
}

/// Writes the `record` field of a rejected group.
struct RejectedRecordFormat {
    /// Indexes in [`Evaluation::columns`].
    columns: Vec<usize>,
    writer: JsonRowWriter,
}

impl Selection {
    pub(crate) fn output_fields(&self) -> &Fields {
        &self.output_fields
    }

    /// The group fields, then the selected results.
    pub fn result_fields(&self) -> &[Field] {
        &self.output_fields[..self.output_fields.len() - self.meta.len()]
    }

    /// The indexes of the keys in [`Self::result_fields`].
    pub fn key_columns(&self) -> Range<usize> {
        let top_field_count = self.top.as_ref().map_or(0, |top| top.output_fields.len());
        self.leading_field_count..self.group_fields.len() - top_field_count
    }

    fn first_call_column(&self) -> usize {
        self.group_fields.len() + self.select.len()
    }

    /// Whether there is an `order_by`, a `limit` or an `id`, which need all rows of a release at once.
    pub fn needs_sorting(&self) -> bool {
        self.is_sorted_by_key || !self.sort_keys.is_empty() || self.is_limited()
    }

    /// The maximum number of rows: the `limit`, unless there is `limit_by` or `with_ties`.
    pub fn limit(&self) -> Option<usize> {
        self.limit
    }

    /// Whether there is a `limit`.
    pub fn is_limited(&self) -> bool {
        self.limit.is_some() || self.has_rank_limit()
    }

    /// Whether there is a `limit` with `limit_by` or `with_ties`.
    pub(crate) fn has_rank_limit(&self) -> bool {
        self.rank_limit.is_some()
    }

    /// Whether a release with reset may omit groups.
    pub fn may_omit_groups(&self) -> bool {
        self.having.is_some() || self.is_limited()
    }

    /// Returns the columns to send: `results` without their sort keys, then the `meta` columns.
    /// `build_release_numbers` is called only if `meta` has `release`.
    pub fn append_meta_columns(
        &self,
        results: ResultRows,
        build_release_numbers: impl Fn() -> ArrayRef,
        is_final: bool,
    ) -> Vec<ArrayRef> {
        let ResultRows {
            mut columns,
            row_count,
        } = results;
        columns.truncate(self.first_call_column());
        for meta in &self.meta {
            columns.push(match meta {
                Meta::Release => build_release_numbers(),
                Meta::Final => ColumnBuilder::repeat(Type::Bool, Value::Bool(is_final), row_count),
            });
        }
        columns
    }
}
