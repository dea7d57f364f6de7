//! The `aggregate` cell type.

mod command_index;
mod expiry;
mod group_table;
mod provisional_batch;
mod released_keys;
mod retained;
mod stage;
mod state;

use std::sync::Arc;

use stage::AggregateStage;
use state::SqlAggregateState;
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, MergeSupport,
};

use crate::aggregate_cell::{AggregateCell, ReleaseOptions};
use crate::query::{Query, QueryShape};
use crate::settings::{AggregationSettings, Emit};
use crate::top::TopSettings;

crate::with_aggregation_settings! {
    /// Accumulates results for each key. A release sends the results and retains them; a reset
    /// discards them. Either may be [restricted to some keys](specs.md#commands-by-key).
    ///
    /// The input may be the results of another aggregate: each cumulative release replaces the
    /// previous one. A group whose result cannot be computed is
    /// [rejected](specs.md#rejected-groups), here and in `window`, `rollup` and `period`.
    pub struct AggregateSettings {
        /// Sends a final release when all input has ended.
        #[serde(default)]
        release_on_end_data: bool,
        /// A group that has received no record for this long, such as `30d`, is released with
        /// reset. Without `ttl`, groups never expire.
        ttl: Option<String>,
        /// Sends the first records of each group, in a given order, as one row each. See
        /// [top records](specs.md#top-records).
        top: Option<TopSettings>,
    }
}

impl AggregateSettings {
    fn to_query_settings(&self) -> AggregationSettings {
        AggregationSettings {
            top: self.top.clone(),
            ..self.to_aggregation_settings()
        }
    }

    /// Returns `ttl` in microseconds.
    fn parse_ttl(&self, context: &mut BuildContext<'_>) -> Option<i64> {
        let ttl = self.ttl.as_ref()?;
        if self.limit.is_some() {
            let message =
                "with `limit`, the groups that are sent would depend on which expire together";
            let hint = "remove `ttl`, or apply `limit` in a second aggregate";
            context.report_error(&["ttl"], ConfigError::new(message).with_hint(hint));
        }
        context.ok_or_report(&["ttl"], Duration::parse_length(ttl))
    }
}

impl CellKind for AggregateSettings {
    fn dependencies(&self) -> CellDependencies {
        self.to_query_settings().list_dependencies(None, [])
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let ttl = self.parse_ttl(context);
        let settings = AggregationSettings {
            tracks_arrival_times: ttl.is_some(),
            ..self.to_query_settings()
        };
        let query = Arc::new(Query::build(&settings, QueryShape::default(), context)?);
        let stage = Arc::new(AggregateStage::new(query.clone()));
        let state = SqlAggregateState::new(stage.clone(), ttl, context.is_serving);
        let properties = CellProperties {
            needs_release: !self.release_on_end_data,
            is_releasable: true,
            sends_changes: self.emit == Emit::Changes,
            // A group that is missing from a newer upstream release would never be sent as changed.
            accepts_cumulative: self.emit == Emit::All,
            follows_clock: ttl.is_some(),
            group_by: self.group_by.clone(),
            key_fields: Some(query.key_fields()),
            merge_support: MergeSupport::Mergeable,
            layout: query.describe_layout(),
            ..CellProperties::default()
        };
        let properties = query.add_retention_properties(properties);
        let options = ReleaseOptions {
            releases_at_end: self.release_on_end_data,
            archives_resets: context.is_serving,
        };
        let cell = AggregateCell::new(context.name, state, options);
        Some(BuiltCell::staged(query.output_fields(), cell, stage).with_properties(properties))
    }
}
