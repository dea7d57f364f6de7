//! The granularities of a rollup, and the aggregation of one batch at each of them.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arrow_array::ArrayRef;
use weir_aggregate::{Groups, Query};
use weir_core::time::{CalendarUnit, Duration, TimeGrid, Zone};
use weir_core::{Column, ConfigError, Records, format_names};
use weir_state::all_ids;

use crate::buckets::GroupBatch;
use crate::event_time::to_timestamp_column;

pub struct Granularity {
    pub unit: CalendarUnit,
    grid: TimeGrid,
    /// How long a bucket is retained after its end. With `None`, buckets never expire.
    retention: Option<Duration>,
    /// Whether the buckets are split into shards. It affects only the speed.
    is_sharded: AtomicBool,
}

impl Granularity {
    pub fn set_sharded(&self, is_sharded: bool) {
        self.is_sharded.store(is_sharded, Relaxed);
    }
}

/// The granularities of one rollup, from finest to coarsest. An index into them is a *level*.
pub struct Granularities {
    levels: Vec<Granularity>,
    zone: Zone,
}

/// One batch, aggregated at each granularity.
pub struct AggregatedBatch {
    /// The groups of each level. Each key is prefixed with the start of its bucket.
    pub groups_by_level: Vec<GroupBatch>,
    /// The timestamp of each record.
    pub timestamps: ArrayRef,
}

impl AggregatedBatch {
    /// Returns an estimate in bytes.
    pub fn memory_size(&self) -> usize {
        self.groups_by_level
            .iter()
            .map(|batch| batch.groups.keys().memory_size() * 3)
            .sum()
    }
}

impl Deref for Granularities {
    type Target = [Granularity];

    fn deref(&self) -> &[Granularity] {
        &self.levels
    }
}

impl Granularities {
    /// Creates a granularity with unlimited retention for each of `units`, which must ascend.
    pub fn new(units: impl IntoIterator<Item = CalendarUnit>, zone: Zone) -> Self {
        let levels = units
            .into_iter()
            .map(|unit| Granularity {
                unit,
                grid: TimeGrid::from_unit(unit, zone.clone()),
                retention: None,
                is_sharded: AtomicBool::new(false),
            })
            .collect();
        Self { levels, zone }
    }

    pub fn zone(&self) -> &Zone {
        &self.zone
    }

    pub fn list_unit_names(&self) -> Vec<&'static str> {
        self.levels.iter().map(|level| level.unit.name()).collect()
    }

    /// Returns the level of the unit `unit_name`.
    ///
    /// # Errors
    ///
    /// Fails if `unit_name` is not a calendar unit, or not a granularity of this rollup.
    pub fn find_level(&self, unit_name: &str) -> Result<usize, ConfigError> {
        let unit: CalendarUnit = unit_name.parse()?;
        let level = self.levels.iter().position(|level| level.unit == unit);
        level.ok_or_else(|| {
            let unit_names = format_names(self.list_unit_names());
            ConfigError::new(format!("the rollup has no buckets per `{}`", unit.name()))
                .with_hint(format!("the rollup's `every` has {unit_names}"))
        })
    }

    pub fn set_retention(&mut self, level: usize, retention: Option<Duration>) {
        self.levels[level].retention = retention;
    }

    pub fn has_retention(&self) -> bool {
        self.levels.iter().any(|level| level.retention.is_some())
    }

    /// Returns the start of the earliest bucket of `level` that is retained at `max_event_time`,
    /// which is `i64::MIN` before the first record.
    pub fn get_min_retained_start(&self, level: usize, max_event_time: i64) -> i64 {
        let granularity = &self.levels[level];
        match granularity.retention {
            Some(retention) if max_event_time > i64::MIN => {
                let cutoff = self
                    .zone
                    .add_duration(max_event_time, retention.multiply_by(-1));
                granularity.grid.bucket_start(cutoff)
            }
            _ => i64::MIN,
        }
    }

    /// Returns the start of the bucket of `level` that contains `instant`.
    pub fn get_bucket_start(&self, level: usize, instant: i64) -> i64 {
        self.levels[level].grid.bucket_start(instant)
    }

    /// Merges `groups`, whose keys start with any instant, into the buckets of `level`.
    pub fn coarsen_to_level(&self, level: usize, groups: &Groups, query: &Query) -> Groups {
        coarsen_groups(groups, &self.levels[level].grid, query)
    }

    /// Aggregates `records` at the finest granularity, and merges each coarser granularity from the
    /// preceding one. Weeks do not nest in months or years, so they are never a source.
    pub fn aggregate_batch(
        &self,
        query: &Query,
        records: &Records,
        timestamps: ArrayRef,
    ) -> AggregatedBatch {
        let mut groups_by_level: Vec<GroupBatch> = Vec::new();
        let mut source_level: Option<usize> = None;
        for (level, granularity) in self.levels.iter().enumerate() {
            let grid = &granularity.grid;
            let groups = match source_level {
                Some(source) => coarsen_groups(&groups_by_level[source].groups, grid, query),
                None => {
                    let starts = grid.bucket_starts(Column::new(&timestamps).as_integers());
                    let rows = query.to_keyed_rows(records, Some(to_timestamp_column(starts)));
                    query.aggregate_batch(&rows)
                }
            };
            let is_sharded = granularity.is_sharded.load(Relaxed);
            groups_by_level.push(GroupBatch::new(groups, is_sharded));
            if granularity.unit != CalendarUnit::Week {
                source_level = Some(level);
            }
        }
        AggregatedBatch {
            groups_by_level,
            timestamps,
        }
    }
}

/// Merges `fine_groups` into the buckets of `coarse_grid`.
fn coarsen_groups(fine_groups: &Groups, coarse_grid: &TimeGrid, query: &Query) -> Groups {
    let mut keys = fine_groups.keys().clone();
    let fine_starts: Vec<i64> = (0..keys.row_count())
        .map(|row| keys.get_timestamp(row))
        .collect();
    let coarse_starts = coarse_grid.bucket_starts(&fine_starts);
    for (row, start) in coarse_starts.into_iter().enumerate() {
        keys.set_timestamp(row, start);
    }
    let mut coarse_groups = query.create_groups();
    coarse_groups.merge(&keys, &fine_groups.states, &all_ids(fine_groups.len()), 0);
    coarse_groups
}
