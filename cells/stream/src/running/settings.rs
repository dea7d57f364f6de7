//! The settings of `running`, and the construction of the cell from them.

use std::num::NonZeroU32;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::{Expr, Sql};
use weir_core::state::{ResultDefinition, StateLayout};
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Contract,
    Field, Fields, MessageType,
};

use super::cell::RunningCell;
use super::columns::RunningColumns;
use super::scope::RunningScope;
use super::stage::{Frame, RunningPlan};

pub const CONTRACT: Contract = Contract {
    receives: &[MessageType::Record, MessageType::AggregationReset],
    ..Contract::TRANSFORM
};

/// Passes each record on, with aggregates over the records of its key so far, itself included:
/// SQL's `OVER (PARTITION BY …)` in arrival order.
///
/// Without `rows` or `range`, the aggregates cover all records of the key. A reset forgets all
/// keys, or those that its condition selects.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunningSettings {
    /// The key fields. Without any, all records have one key.
    #[serde(default)]
    group_by: Vec<String>,
    /// The fields to add or replace, each with a SQL expression. It can use the aggregate functions,
    /// the fields of the current record, and the results above it. It can also use `row_number()`,
    /// and `lag(x, n?)`, which is `x` of the key's record `n` before this one (1 by default). These
    /// two ignore `rows` and `range`.
    select: IndexMap<String, Sql>,
    /// Limits the aggregates to the key's last records: this many, including the current one.
    rows: Option<NonZeroU32>,
    /// With `range`: the timestamp field. A record that is older than the previous record of its key
    /// is rejected as late.
    time: Option<String>,
    /// With `time`: limits the aggregates to the records that are at most this much older than the
    /// current one, such as `1h`.
    range: Option<String>,
    /// A key that has no record for this long, such as `30d`, is forgotten. Without `ttl`, keys never
    /// expire.
    ttl: Option<String>,
}

impl RunningSettings {
    fn build_frame(&self, context: &mut BuildContext<'_>) -> Option<Frame> {
        let (key, message, hint) = match (self.rows, &self.time, &self.range) {
            (None, None, None) => return Some(Frame::Unbounded),
            (Some(rows), None, None) => return Some(Frame::Rows(rows.get().into())),
            (None, Some(time), Some(range)) => {
                let length = context.ok_or_report(&["range"], Duration::parse_fixed(range));
                return Some(Frame::Range {
                    time_column: context.resolve_time_column("time", time)?,
                    time_name: time.clone(),
                    length: length?,
                });
            }
            (Some(_), _, Some(_)) => (
                "range",
                "the cell has both `rows` and `range`",
                "remove one of them",
            ),
            (_, Some(_), None) => (
                "time",
                "`time` has no effect",
                "set `range`, or remove `time`",
            ),
            (None, None, Some(_)) => (
                "range",
                "the cell has `range` but no `time`",
                "set `time` to a timestamp field",
            ),
        };
        context.report_error(&[key], ConfigError::new(message).with_hint(hint));
        None
    }

    /// The text of the settings and calls is stored, and must not change.
    fn describe_layout(
        &self,
        scope: &RunningScope,
        key_fields: &Fields,
        frame: &Frame,
    ) -> StateLayout {
        let lag_identities = scope.lags.iter().map(|lag| lag.identity.clone());
        let mut calls: IndexMap<usize, String> =
            (scope.layout.first_lag..).zip(lag_identities).collect();
        calls.extend((scope.layout.first_call..).zip(scope.aggregates.list_identities()));

        let mut layout = StateLayout::default();
        for ((name, sql), result) in self.select.iter().zip(scope.results.values()) {
            let reads_column = |column: usize| result.reads_column(&|other| other == column);
            let mut result_calls = Vec::new();
            for (&column, identity) in &calls {
                if reads_column(column) {
                    result_calls.push(identity.clone());
                }
            }
            for (column, earlier_calls) in (scope.layout.first_result..).zip(&layout.together) {
                if reads_column(column) {
                    result_calls.extend_from_slice(earlier_calls);
                }
            }
            layout.together.push(result_calls);
            layout.results.push(ResultDefinition::new(name, &sql.0));
        }
        layout.calls = calls.into_values().collect();

        let key_fields = key_fields.iter();
        let key_fields = key_fields.map(|field| Field::new(&field.name, field.ty.storage_type()));
        let layout = layout.with_setting("group_by", key_fields.collect::<Fields>());
        match frame {
            Frame::Unbounded => layout,
            Frame::Rows(row_count) => layout.with_setting("rows", row_count),
            Frame::Range {
                time_name, length, ..
            } => layout
                .with_setting("time", time_name)
                .with_setting("range", Duration::from_micros(*length)),
        }
    }
}

impl CellKind for RunningSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading(self.group_by.iter().chain(&self.time), self.select.values())
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if self.select.is_empty() {
            let error = ConfigError::new("`select` is empty")
                .with_hint("add a result, such as `select.n = \"count(*)\"`");
            context.report_error(&["select"], error);
        }
        let key_columns = context
            .resolve_columns("group_by", &self.group_by)
            .unwrap_or_default();
        let key_fields = context.input.project(&key_columns);
        let frame = self.build_frame(context).unwrap_or(Frame::Unbounded);
        let ttl = self
            .ttl
            .as_ref()
            .and_then(|ttl| context.ok_or_report(&["ttl"], Duration::parse_length(ttl)));

        let mut scope = RunningScope::new(&self.select, context);
        let mut output_fields = context.input.to_vec();
        let mut output_columns: Vec<usize> = (0..output_fields.len()).collect();
        for (column, (name, sql)) in (scope.layout.first_result..).zip(&self.select) {
            let compiled = context.ok_or_report(&["select", name], sql.compile(&mut scope));
            let result = compiled.unwrap_or_else(Expr::null);
            let field = Field::new(name, result.ty());
            if let Some(replaced_index) = context.input.index_of(name) {
                output_fields[replaced_index] = field;
                output_columns[replaced_index] = column;
            } else {
                output_fields.push(field);
                output_columns.push(column);
            }
            scope.results.insert(name.clone(), result);
        }

        let properties = CellProperties {
            layout: self.describe_layout(&scope, &key_fields, &frame),
            key_fields: Some(key_fields.clone()),
            expires_keys: ttl.is_some(),
            ..CellProperties::default()
        };
        let (arguments, accumulators) = scope.aggregates.finish(!matches!(frame, Frame::Unbounded));
        let empty_columns = RunningColumns::new(&scope.lags, accumulators);
        let plan = Arc::new(RunningPlan {
            key_types: context.input.types(&key_columns).into(),
            key_columns,
            key_fields,
            frame,
            ttl,
            arguments,
            lags: scope.lags,
            select: scope.results.into_values().collect(),
            layout: scope.layout,
            output_columns,
            rejecter: context.create_rejecter(),
        });
        let cell = RunningCell::new(plan.clone(), empty_columns);
        let output_fields = output_fields.into_iter().collect();
        Some(BuiltCell::staged(output_fields, cell, plan).with_properties(properties))
    }
}
