//! The settings of `rollup`, and the construction of the cell from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_aggregate::{
    AggregateCell, Emit, Query, QueryShape, ReleaseOptions, Retention, with_aggregation_settings,
};
use weir_core::time::CalendarUnit;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellId, CellKind, CellProperties, ConfigError,
    Field, MergeSupport, Type,
};

use super::cell::{Rollup, RollupHandle};
use super::granularities::Granularities;
use crate::event_time::TimestampAssigner;

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "`every` is a range such as \"second..year\", or a list such as [\"hour\", \"day\"]"
)]
enum Every {
    Range(String),
    List(Vec<String>),
}

with_aggregation_settings! {
    /// Aggregates each key in calendar buckets, at several granularities at once. Adds the columns
    /// `per` and `bucket_start`.
    ///
    /// Each granularity is merged from the accumulators of a finer one, and a record is aggregated
    /// however late it arrives. A field name outside any aggregate call refers to the field's value
    /// in the bucket's latest record, even if a result has the same name. A `rollup_join` reads the
    /// buckets.
    pub struct RollupSettings {
        /// The timestamp field that has the event time. Without `time`, records are assigned to
        /// buckets by their arrival time.
        time: Option<String>,
        /// The granularities: a range such as `"second..year"`, or a list of `second`, `minute`,
        /// `hour`, `day`, `week`, `month` and `year`. A range includes `week` only if it starts or
        /// ends with `week`.
        every: Every,
        /// The time zone whose clock and calendar define the bucket boundaries. The default is UTC.
        timezone: Option<String>,
        /// For each granularity: how long a bucket is retained after its end, in event time, such
        /// as `retention.second = "2h"`. The default, `"all"`, retains every bucket.
        #[serde(default)]
        retention: IndexMap<String, String>,
        /// Whether to release the results when all inputs have ended.
        #[serde(default)]
        release_on_end_data: bool,
    }
}

/// Parses a unit such as `hour`, or a range of units such as `second..year`.
fn parse_unit_range(text: &str) -> Result<Vec<CalendarUnit>, ConfigError> {
    let Some((first, last)) = text.split_once("..") else {
        return Ok(vec![text.parse()?]);
    };
    let first: CalendarUnit = first.parse()?;
    let last: CalendarUnit = last.trim_start_matches('.').parse()?;
    if first > last {
        return Err(
            ConfigError::new(format!("the range `{text}` runs backwards")).with_hint(format!(
                "write `{}..{}`",
                last.name(),
                first.name()
            )),
        );
    }
    let mut units = CalendarUnit::ALL.to_vec();
    units.retain(|&unit| {
        let is_interior = first < unit && unit < last;
        unit == first || unit == last || (is_interior && unit != CalendarUnit::Week)
    });
    Ok(units)
}

impl Every {
    fn parse_units(&self) -> Result<BTreeSet<CalendarUnit>, ConfigError> {
        let items: Vec<&str> = match self {
            Self::Range(text) => text.split(',').collect(),
            Self::List(items) => items.iter().map(String::as_str).collect(),
        };
        let mut units = BTreeSet::new();
        for item in items {
            for unit in parse_unit_range(item)? {
                if !units.insert(unit) {
                    return Err(
                        ConfigError::new(format!("`{}` is listed twice", unit.name()))
                            .with_hint("list each granularity once"),
                    );
                }
            }
        }
        if units.is_empty() {
            return Err(ConfigError::new("`every` is empty")
                .with_hint("give a range such as `second..year`"));
        }
        Ok(units)
    }
}

impl RollupSettings {
    fn build_granularities(&self, context: &mut BuildContext<'_>) -> Granularities {
        let zone = context.resolve_zone(self.timezone.as_deref());
        let units = context
            .ok_or_report(&["every"], self.every.parse_units())
            .unwrap_or(CalendarUnit::ALL.into());
        let mut granularities = Granularities::new(units, zone);
        for (unit_name, text) in &self.retention {
            let result = granularities.find_level(unit_name).and_then(|level| {
                let retention = match text.as_str() {
                    "all" => None,
                    duration => Some(duration.parse()?),
                };
                granularities.set_retention(level, retention);
                Ok(())
            });
            context.ok_or_report(&["retention", unit_name], result);
        }
        granularities
    }

    /// Returns a hash of `select`. The hash is stored instead of the expressions, which may contain
    /// secrets.
    fn hash_select(&self) -> String {
        let text: String = self
            .select
            .iter()
            .map(|(name, sql)| format!("{name} = {}\n", sql.0))
            .collect();
        format!("{:016x}", CellId::from_name(&text).0)
    }
}

impl CellKind for RollupSettings {
    fn dependencies(&self) -> CellDependencies {
        self.to_aggregation_settings()
            .list_dependencies(self.time.as_ref(), [])
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let timestamps = TimestampAssigner::build(self.time.as_deref(), context);
        let granularities = self.build_granularities(context);
        let shape = QueryShape {
            leading_fields: vec![
                Field::new("per", Type::String),
                Field::new("bucket_start", Type::Timestamp),
            ],
            has_timestamp_key: true,
            event_time_column: timestamps.event_time_column(),
            has_implicit_latest: true,
            ..QueryShape::default()
        };
        let query = Arc::new(Query::build(
            &self.to_aggregation_settings(),
            shape,
            context,
        )?);
        let unit_names = granularities.list_unit_names();
        let layout = query
            .describe_layout()
            .with_setting("every", unit_names.join(", "))
            .with_setting("timezone", granularities.zone().name())
            .with_setting("time", self.time.as_deref().unwrap_or_default());
        let merge_support = match self.time {
            Some(_) => MergeSupport::Mergeable,
            None => {
                MergeSupport::Unsupported("with no `time`, the buckets depend on each run's clock")
            }
        };
        let fields = query.output_fields();
        let rollup = Rollup::new(query, granularities, timestamps, self.hash_select());
        let rollup = Arc::new(rollup);
        let properties = CellProperties {
            needs_release: !self.release_on_end_data,
            is_releasable: true,
            sends_changes: self.emit == Emit::Changes,
            shared: Some(rollup.clone()),
            group_by: self.group_by.clone(),
            key_fields: Some(rollup.query.key_fields()),
            merge_support,
            granularities: unit_names,
            layout,
            ..CellProperties::default()
        };
        let properties = rollup.query.add_retention_properties(properties);
        let handle = RollupHandle {
            retention: Retention::new(&rollup.query, context.is_serving),
            rollup: rollup.clone(),
        };
        let options = ReleaseOptions {
            releases_at_end: self.release_on_end_data,
            archives_resets: context.is_serving,
        };
        let cell = AggregateCell::new(context.name, handle, options);
        Some(BuiltCell::staged(fields, cell, rollup).with_properties(properties))
    }
}
