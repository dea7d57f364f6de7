//! The settings of `window`, and the construction of the cell from them.

mod alignment;
mod validation;

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_aggregate::{
    AggregationSettings, Query, QueryShape, Retention, TopSettings, with_aggregation_settings,
};
use weir_core::expr::Sql;
use weir_core::state::StateLayout;
use weir_core::time::{DAY, Duration, TimeGrid, Zone};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Field,
    Fields, MergeSupport, Type,
};

use super::anchored::AnchoredStore;
use super::assigner::WindowAssigner;
use super::carry::ReadingIntegrator;
use super::cell::{Corrections, WindowCell};
use super::emitter::{FiringMode, WindowEmitter};
use super::fill::{FillValues, GapFiller};
use super::late_router::LateRouter;
use super::lateness::TimeTolerance;
use super::panes::PaneStore;
use super::schedule::WindowSchedule;
use super::sessions::SessionStore;
use super::stage::WindowStage;
use super::store::WindowStore;
use super::watermarks::{DEFAULT_IDLE_TIMEOUT, TimeDomain, WatermarkTracker};
use crate::buckets::INTERVAL_TYPE;
use crate::event_time::TimestampAssigner;

const DEFAULT_MAX_AHEAD: i64 = DAY;

/// How to handle a late record: one whose window has already been emitted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Late")]
enum LatePolicy {
    /// Reject the record.
    #[default]
    Reject,
    /// Aggregate the record, and emit the updated row.
    Update,
    /// Aggregate the record in its key's earliest open window.
    Next,
}

with_aggregation_settings! {
    /// Aggregates each key in tumbling, sliding or session windows, and emits each window when it
    /// closes. Adds the columns `window_start` and `window_end`.
    ///
    /// A window includes its start and excludes its end. Windows of hours start on the local hour
    /// of `timezone`, windows of days and longer follow its calendar, and weeks start on Monday.
    /// Each window is emitted once, unless `late = "update"`. A release with reset
    /// [closes open windows early](time.md#closing-windows-early).
    pub struct WindowSettings {
        /// The timestamp field that has the event time. Without `time`, records are assigned to
        /// windows by their arrival time.
        time: Option<String>,
        /// The length of a window, such as `15m`, `1 day` or `3 months`.
        size: Option<String>,
        /// For sliding windows: the interval between the starts of consecutive windows. The default
        /// is `size`, which gives tumbling windows.
        slide: Option<String>,
        /// Shifts every window boundary: `6h` gives days that start at 06:00, and `-1d` gives weeks
        /// that start on Sunday.
        offset: Option<String>,
        /// For session windows, instead of `size`: the inactivity gap. Each key has its own
        /// sessions, and a session ends this long after its last record.
        gap: Option<String>,
        /// The time zone whose clock and calendar define the window boundaries. The default is UTC.
        timezone: Option<String>,
        /// A string field with each record's time zone. A record whose zone is unknown is rejected,
        /// as is one whose zone is null unless `timezone` is set.
        timezone_field: Option<String>,
        /// A timestamp field from which [each record's windows](time.md#windows-by-customer) count,
        /// such as the start of a subscription. A record before its anchor is rejected.
        anchor: Option<String>,
        /// The tolerance for out-of-order records: a window is emitted when event time has passed
        /// its end by this duration. With `time` but without `wait`, all windows are emitted at the
        /// end of the input, so unsorted files give correct results.
        wait: Option<String>,
        /// The idle timeout: after live input has had no records for this long, event time advances
        /// with the clock. The default is 1 minute.
        idle: Option<String>,
        /// A record whose event time is more than this duration ahead of the clock is rejected. The
        /// default is 1 day.
        max_ahead: Option<String>,
        /// How to handle a record whose window has already been emitted. `update` emits the
        /// record's row again, or the whole window if `limit` is set. `next` counts the record in its
        /// key's earliest open window.
        #[serde(default)]
        late: LatePolicy,
        /// With `late = "update"`: the allowed lateness. A window accepts updates for this long
        /// after `wait` has passed.
        keep: Option<String>,
        /// Fills gaps: once a key has had a record, it gets a row in each later window in which it
        /// has none. Maps the name of a result to `"previous"`, or to an expression in which each
        /// result name refers to its previous value.
        #[serde(default)]
        fill: IndexMap<String, Sql>,
        /// With `fill`: how long a key is filled after its last window with records. Without
        /// `fill_for`, filling stops only at a [long gap](time.md#empty-windows) in which no key
        /// has a record.
        fill_for: Option<String>,
        /// Sends the first records of each group, in a given order, as one row each. See
        /// [top records](specs.md#top-records).
        top: Option<TopSettings>,
    }
}

/// Parses `text`, the value of the optional setting `key`, and reports a failure to `context`.
fn parse_setting<T>(
    key: &str,
    text: &Option<String>,
    parse: impl FnOnce(&str) -> Result<T, ConfigError>,
    context: &mut BuildContext<'_>,
) -> Option<T> {
    context.ok_or_report(&[key], parse(text.as_ref()?))
}

/// Parses a duration that may have a minus sign.
fn parse_offset(text: &str) -> Result<Duration, ConfigError> {
    match text.trim().strip_prefix('-') {
        Some(magnitude) => Ok(magnitude.parse::<Duration>()?.multiply_by(-1)),
        None => text.parse(),
    }
}

impl WindowSettings {
    fn to_query_settings(&self) -> AggregationSettings {
        AggregationSettings {
            top: self.top.clone(),
            ..self.to_aggregation_settings()
        }
    }

    /// Returns the settings that determine the meaning of the saved state. Invalid values are
    /// reported where they are parsed.
    fn describe_state_layout(&self, query: &Query) -> StateLayout {
        let mut layout = query.describe_layout();
        for (key, text) in [
            ("size", &self.size),
            ("slide", &self.slide),
            ("offset", &self.offset),
            ("gap", &self.gap),
            ("keep", &self.keep),
        ] {
            let text = text.as_deref().unwrap_or_default();
            let normalized = match text.parse::<Duration>() {
                Ok(duration) => duration.to_string(),
                Err(_) => text.to_owned(),
            };
            layout = layout.with_setting(key, normalized);
        }
        for (key, field) in [
            ("anchor", &self.anchor),
            ("timezone_field", &self.timezone_field),
        ] {
            if let Some(field) = field {
                layout = layout.with_setting(key, field);
            }
        }
        let zone: Option<Zone> = self.timezone.as_ref().and_then(|name| name.parse().ok());
        // `fill` stores the previous results, so their names and types are part of the layout.
        let fill_fields = if self.fill.is_empty() {
            Fields::default()
        } else {
            query.selection.result_fields().iter().cloned().collect()
        };
        layout
            .with_setting("time", self.time.as_deref().unwrap_or_default())
            .with_setting("timezone", zone.unwrap_or_default().name())
            .with_setting("fill", fill_fields)
    }

    /// Returns `None` if `size` is absent, as for session windows, or if a setting is invalid.
    fn build_assigner(&self, context: &mut BuildContext<'_>) -> Option<WindowAssigner> {
        let offset = parse_setting("offset", &self.offset, parse_offset, context);
        let zone = context.resolve_zone(self.timezone.as_deref());
        let parse_grid =
            |step: &str| TimeGrid::new(step.parse()?, offset.unwrap_or_default(), zone.clone());
        let size_grid = parse_setting("size", &self.size, parse_grid, context);
        let slide_grid = parse_setting("slide", &self.slide, parse_grid, context);
        let size_grid = size_grid?;
        let assigner = WindowAssigner::new(size_grid.step(), slide_grid.unwrap_or(size_grid));
        context.ok_or_report(&["slide"], assigner)
    }

    fn get_merge_support(&self, query: &Query) -> MergeSupport {
        if self.gap.is_some() {
            MergeSupport::Unsupported("a session may span the records of several runs")
        } else if self.time.is_none() {
            MergeSupport::Unsupported("with no `time`, the windows depend on each run's clock")
        } else if self.wait.is_some() {
            MergeSupport::Unsupported("with `wait`, lateness depends on the order of all records")
        } else if !query.time_weighted_tags().is_empty() {
            MergeSupport::Unsupported("a reading holds until the last window of any run")
        } else {
            MergeSupport::Mergeable
        }
    }
}

impl CellKind for WindowSettings {
    fn dependencies(&self) -> CellDependencies {
        let fields = [&self.time, &self.anchor, &self.timezone_field];
        self.to_query_settings()
            .list_dependencies(fields.into_iter().flatten(), self.fill.values())
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        validation::check_combinations(self, context);
        let timestamps = TimestampAssigner::build(self.time.as_deref(), context);
        let assigner = self.build_assigner(context);
        let anchored = self
            .build_anchored_assigner(assigner.as_ref(), context)
            .map(Arc::new);
        let gap = parse_setting("gap", &self.gap, Duration::parse_length, context);
        let wait = parse_setting("wait", &self.wait, Duration::parse_fixed, context);
        let idle_timeout = parse_setting("idle", &self.idle, Duration::parse_length, context);
        let max_ahead = parse_setting("max_ahead", &self.max_ahead, str::parse, context);
        let allowed_lateness = parse_setting("keep", &self.keep, Duration::parse_fixed, context);
        let fill_for = parse_setting("fill_for", &self.fill_for, Duration::parse_fixed, context);

        let shape = QueryShape {
            leading_fields: vec![
                Field::new("window_start", Type::Timestamp),
                Field::new("window_end", Type::Timestamp),
            ],
            has_timestamp_key: assigner.is_some(),
            listed_time_field: self.slide.is_none().then_some("window_start"),
            event_time_column: timestamps.event_time_column(),
            has_implicit_latest: false,
            carried_columns: self.gap.is_none().then(|| {
                let columns = anchored.iter().flat_map(|assigner| assigner.iter_columns());
                // With `id`, the integrator also reads the latest event time of each group.
                let time_column = timestamps.event_time_column();
                columns
                    .chain(time_column.filter(|_| !self.id.is_empty()))
                    .collect()
            }),
        };
        let mut query = Query::build(&self.to_query_settings(), shape, context)?;
        if anchored.is_some() {
            query.set_key_prefix_type(INTERVAL_TYPE);
        }
        let query = Arc::new(query);
        let is_time_weighted = !query.time_weighted_tags().is_empty();
        if is_time_weighted {
            validation::check_time_weighting(self, context);
        }
        let filler = FillValues::compile(&self.fill, self.select.len(), &query, context)
            .map(|values| GapFiller::new(values, fill_for, &query));

        let (time_domain, wait) = match self.time {
            Some(_) => (
                TimeDomain::EventTime,
                wait.map(|wait| wait + context.input_delay),
            ),
            // Arrival time is never out of order, so its windows fire without `wait` too.
            None => (TimeDomain::ArrivalTime, wait.or(Some(0))),
        };
        let tolerance = TimeTolerance {
            wait,
            max_ahead: max_ahead.map_or(DEFAULT_MAX_AHEAD, Duration::to_approximate_micros),
        };
        let firing_mode = match allowed_lateness {
            Some(_) => FiringMode::WithLateUpdates,
            None => FiringMode::Once,
        };
        let schedule = match anchored {
            Some(anchored) => Some(WindowSchedule::Anchored(anchored)),
            None => assigner.map(WindowSchedule::Shared),
        };
        let key_prefix = schedule.as_ref().map(WindowSchedule::to_key_prefix);
        let stage = Arc::new(WindowStage::new(
            query.clone(),
            timestamps,
            key_prefix.clone(),
        ));
        let store = match schedule.clone() {
            Some(WindowSchedule::Anchored(assigner)) => {
                let anchored = AnchoredStore::new(&assigner, allowed_lateness, query.clone());
                WindowStore::Anchored(Box::new(anchored))
            }
            Some(WindowSchedule::Shared(assigner)) => {
                let panes = PaneStore::new(assigner, allowed_lateness, filler, query.clone());
                WindowStore::Panes(Box::new(panes))
            }
            None => {
                // If `gap` is absent too, an error has been reported and the cell never runs.
                let sessions =
                    SessionStore::new(gap.unwrap_or(1), tolerance.wait.is_some(), query.clone());
                WindowStore::Sessions(Box::new(sessions))
            }
        };
        let mut cell = WindowCell::new(
            stage.clone(),
            store,
            WatermarkTracker::new(time_domain, idle_timeout.unwrap_or(DEFAULT_IDLE_TIMEOUT)),
            tolerance,
            WindowEmitter::new(context.name, query.clone(), firing_mode),
            context.is_serving,
        );
        cell.late_router = key_prefix
            .filter(|_| self.late == LatePolicy::Next)
            .map(|key_prefix| LateRouter::new(key_prefix, &query));
        cell.integrator = schedule
            .filter(|_| is_time_weighted)
            .map(|schedule| ReadingIntegrator::new(schedule, query.clone()));
        cell.corrections = Retention::new(&query, context.is_serving).map(Corrections::new);
        let properties = CellProperties {
            revises_rows: self.late == LatePolicy::Update,
            merge_support: self.get_merge_support(&query),
            follows_clock: true,
            group_by: self.group_by.clone(),
            key_fields: Some(query.key_fields()),
            requires_release_with_reset: true,
            layout: self.describe_state_layout(&query),
            ..CellProperties::default()
        };
        let properties = query.add_retention_properties(properties);
        Some(BuiltCell::staged(query.output_fields(), cell, stage).with_properties(properties))
    }
}
