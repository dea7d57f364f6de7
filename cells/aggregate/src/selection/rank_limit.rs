//! A `limit` with `limit_by` or `with_ties`, which selects each row by its rank in its partition.

use weir_core::{BuildContext, ConfigError, Field, Fields};

use crate::settings::AggregationSettings;

/// The compiled settings. A *partition* is the rows with equal values in `partition_columns`.
pub(super) struct RankLimit {
    /// The value of `limit`.
    pub row_count: usize,
    /// The indexes of the `limit_by` fields among the group fields.
    pub partition_columns: Vec<usize>,
    pub with_ties: bool,
}

/// How a row relates to the row that precedes it in sorted order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RowRelation {
    /// It is the first row of its partition.
    NewPartition,
    /// It has the same values for all of `order_by`.
    Tie,
    /// It has a greater rank in the same partition.
    NextRank,
}

/// The position of a scan of sorted rows.
#[derive(Default)]
pub(crate) struct RankCursor {
    /// The number of scanned rows in the current partition.
    row_count: usize,
    is_within_limit: bool,
}

impl RankLimit {
    /// Returns `None` if `settings` have neither `limit_by` nor `with_ties`, or are invalid.
    /// `key_fields` are the leading fields and the keys.
    pub fn build(
        settings: &AggregationSettings,
        key_fields: &[Field],
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        let key = match (settings.limit_by.is_empty(), settings.with_ties) {
            (true, false) => return None,
            (true, true) => "with_ties",
            (false, _) => "limit_by",
        };
        if settings.limit.is_none() {
            let error = ConfigError::new(format!("`{key}` has no effect"));
            context.report_error(&[key], error.with_hint("set `limit` too"));
        }
        if settings.with_ties && settings.order_by.is_empty() {
            let error = ConfigError::new("without `order_by`, all rows tie");
            context.report_error(&["with_ties"], error.with_hint("set `order_by` too"));
        }
        let key_fields: Fields = key_fields.iter().cloned().collect();
        let is_other_field = |name: &&String| {
            key_fields.index_of(name).is_none()
                && (context.input.index_of(name).is_some() || settings.select.contains_key(*name))
        };
        if let Some(name) = settings.limit_by.iter().find(is_other_field) {
            let error = ConfigError::new(format!("`{name}` is not a `group_by` field"))
                .with_hint("`limit_by` lists some of the `group_by` fields");
            context.report_error(&["limit_by"], error);
            return None;
        }
        let columns = context.resolve_columns_in(&key_fields, "limit_by", &settings.limit_by);
        Some(Self {
            row_count: settings.limit?,
            partition_columns: columns?,
            with_ties: settings.with_ties,
        })
    }

    /// Moves `cursor` to the next row, and returns whether that row is within the limit.
    pub fn advance_cursor(&self, cursor: &mut RankCursor, relation: RowRelation) -> bool {
        if relation == RowRelation::NewPartition {
            cursor.row_count = 0;
        }
        cursor.row_count += 1;
        cursor.is_within_limit = cursor.row_count <= self.row_count
            || (self.with_ties && cursor.is_within_limit && relation == RowRelation::Tie);
        cursor.is_within_limit
    }
}
