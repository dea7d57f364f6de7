//! The spec keys that `aggregate`, `window` and `rollup` share.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::CellDependencies;
use weir_core::expr::Sql;

use crate::top::TopSettings;

/// Which groups a release sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Emit {
    /// Every group.
    #[default]
    All,
    /// The groups that have received a record since the last release. A release with reset sends
    /// every group.
    Changes,
}

/// A column that describes the release.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Meta {
    /// The release number, from 1.
    Release,
    /// Whether no later release counts these records again.
    Final,
}

/// The values of the shared spec keys for one cell.
#[derive(Clone, Debug, Default)]
pub struct AggregationSettings {
    /// The `where` condition on input records.
    pub filter: Option<Sql>,
    /// The fields that identify a record. With any, the cell retains its records.
    pub id: Vec<String>,
    /// The condition under which a record only removes the earlier one with its id.
    pub delete_when: Option<Sql>,
    /// The names of the key fields.
    pub group_by: Vec<String>,
    /// The expression for each result column.
    pub select: IndexMap<String, Sql>,
    /// The condition on groups.
    pub having: Option<Sql>,
    /// The sort keys.
    pub order_by: Vec<Sql>,
    /// The maximum number of rows in a release or window.
    pub limit: Option<usize>,
    /// The key fields within whose values `limit` applies.
    pub limit_by: Vec<String>,
    /// Whether `limit` keeps the rows that tie with the last.
    pub with_ties: bool,
    /// The records of each group to send.
    pub top: Option<TopSettings>,
    /// Which groups a release sends.
    pub emit: Emit,
    /// The metadata columns to append.
    pub meta: Vec<Meta>,
    /// Whether each group has the arrival time of its last record, for a `ttl`.
    pub tracks_arrival_times: bool,
}

impl AggregationSettings {
    /// Lists the input fields that these settings, `other_fields` and `other_expressions` read.
    pub fn list_dependencies<'a>(
        &'a self,
        other_fields: impl IntoIterator<Item = &'a String>,
        other_expressions: impl IntoIterator<Item = &'a Sql>,
    ) -> CellDependencies {
        if !self.id.is_empty() {
            // A reload may add a result that reads any field of the retained records.
            return CellDependencies::default();
        }
        let top_fields = match self.top.as_ref().map(|top| &top.fields) {
            Some(None) => return CellDependencies::default(),
            Some(Some(names)) => names.as_slice(),
            None => &[],
        };
        let expressions = self
            .filter
            .iter()
            .chain(self.select.values())
            .chain(&self.having)
            .chain(&self.order_by)
            .chain(self.top.iter().flat_map(|top| &top.order_by))
            .chain(other_expressions);
        let names = self.group_by.iter().chain(other_fields).chain(top_fields);
        CellDependencies::reading(names, expressions)
    }
}

/// Declares a settings struct with the shared spec keys followed by the given fields. Its method
/// `to_aggregation_settings` returns the shared keys as [`AggregationSettings`].
///
/// Serde's `flatten` is not used, because it loses the source positions that error messages need.
#[macro_export]
macro_rules! with_aggregation_settings {
    ($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$attribute])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(deny_unknown_fields)]
        pub struct $name {
            /// Only the records for which this condition is true are aggregated.
            #[serde(rename = "where")]
            filter: Option<weir_core::expr::Sql>,
            /// The fields to group by. With none, all records are one group. Null is a valid key.
            #[serde(default)]
            group_by: Vec<String>,
            /// The fields that identify a record. The cell then
            /// [retains its records](corrections.md), and each replaces the earlier one with its id.
            #[serde(default)]
            id: Vec<String>,
            /// With `id`: a record for which this condition is true only removes the earlier one.
            delete_when: Option<weir_core::expr::Sql>,
            /// The results, each an expression over aggregate calls, keys and earlier results. A
            /// call may have a `filter (where …)`.
            #[serde(default)]
            select: indexmap::IndexMap<String, weir_core::expr::Sql>,
            /// Only the groups for which this condition is true are sent.
            having: Option<weir_core::expr::Sql>,
            /// The order of the rows, as in `["total desc"]`. Nulls come last, and keys break ties.
            #[serde(default)]
            order_by: Vec<weir_core::expr::Sql>,
            /// The maximum number of rows in each release or window.
            limit: Option<usize>,
            /// Applies `limit` within each value of these `group_by` fields. The rows are sorted by
            /// these fields first.
            #[serde(default)]
            limit_by: Vec<String>,
            /// Makes `limit` keep the rows that tie with the last one by `order_by`.
            #[serde(default)]
            with_ties: bool,
            /// With `changes`, a release without reset sends only the groups that have received a
            /// record since the previous release.
            #[serde(default)]
            emit: $crate::Emit,
            /// Adds the columns `release` (the release number, from 1) and `final` (whether no
            /// later release counts these records again).
            #[serde(default)]
            meta: Vec<$crate::Meta>,
            $($fields)*
        }

        impl $name {
            fn to_aggregation_settings(&self) -> $crate::AggregationSettings {
                $crate::AggregationSettings {
                    filter: self.filter.clone(),
                    id: self.id.clone(),
                    delete_when: self.delete_when.clone(),
                    group_by: self.group_by.clone(),
                    select: self.select.clone(),
                    having: self.having.clone(),
                    order_by: self.order_by.clone(),
                    limit: self.limit,
                    limit_by: self.limit_by.clone(),
                    with_ties: self.with_ties,
                    top: None,
                    emit: self.emit,
                    meta: self.meta.clone(),
                    tracks_arrival_times: false,
                }
            }
        }
    };
}
