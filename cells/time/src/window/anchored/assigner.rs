//! Computes the window of each record from its `anchor` and `timezone_field`.

use std::collections::HashMap;

use arrow_array::ArrayRef;
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use weir_core::time::{AnchoredGrid, DAY, HOUR, TimeGrid, Zone};
use weir_core::{Column, ConfigError, Records, RejectReason, RowErrors, Value};
use weir_state::Keys;

use crate::window::bounds::TimeWindow;

/// The number of windows that each worker caches.
const CACHED_WINDOW_COUNT: usize = 1 << 14;
/// A cache is cleared when it has this many zone names, which bounds its size.
const MAX_ZONE_NAMES: usize = 1024;
/// The index in [`WindowCache::grids`] of the zone that the `timezone` setting gives.
const DEFAULT_ZONE_INDEX: u32 = 0;
/// The most by which a transition lengthens a window.
const MAX_CLOCK_CHANGE: i64 = 2 * HOUR;

/// An input field that a setting names.
pub struct InputField {
    pub name: String,
    pub column: usize,
}

/// The values that align the windows of one record. Each is `None` if it is null or has no field.
#[derive(Clone, Copy)]
pub struct Alignment<'a> {
    pub anchor: Option<i64>,
    pub zone_name: Option<&'a str>,
}

/// The [`Alignment`] of each row of a batch.
#[derive(Clone, Copy)]
pub struct AlignmentColumns<'a> {
    anchors: Option<Column<'a>>,
    zone_names: Option<Column<'a>>,
}

impl<'a> AlignmentColumns<'a> {
    #[inline(always)]
    pub fn get_alignment(&self, row: usize) -> Alignment<'a> {
        Alignment {
            anchor: match self.anchors.map(|column| column.get(row)) {
                Some(Value::Time(anchor)) => Some(anchor),
                _ => None,
            },
            zone_name: match self.zone_names.map(|column| column.get(row)) {
                Some(Value::Text(name)) => Some(name),
                _ => None,
            },
        }
    }
}

/// Why a record has no window.
#[derive(Clone, Copy)]
enum AlignmentError {
    NullAnchor,
    BeforeAnchor { anchor: i64 },
    NullZone,
    UnknownZone,
}

/// The default value has an empty window, which matches no record.
#[derive(Clone, Copy, Default)]
struct CachedWindow {
    anchor: i64,
    zone_index: u32,
    window: TimeWindow,
}

/// The zones and windows that one worker has computed.
struct WindowCache {
    grids: Vec<AnchoredGrid>,
    /// For each zone name, its index in `grids`, or why it is invalid.
    zone_indexes: HashMap<Box<str>, Result<u32, ConfigError>, RandomState>,
    /// Direct-mapped by anchor, zone and approximate time.
    windows: Vec<CachedWindow>,
}

impl WindowCache {
    fn new(default_grid: &TimeGrid) -> Self {
        Self {
            grids: vec![AnchoredGrid::new(default_grid.clone())],
            zone_indexes: HashMap::default(),
            windows: vec![CachedWindow::default(); CACHED_WINDOW_COUNT],
        }
    }

    /// Returns the index in `grids` of the zone `name`, or `None` if the name is invalid.
    #[inline]
    fn find_zone(&mut self, name: &str) -> Option<u32> {
        match self.zone_indexes.get(name) {
            Some(index) => index.as_ref().ok().copied(),
            None => self.insert_zone(name),
        }
    }

    #[cold]
    fn insert_zone(&mut self, name: &str) -> Option<u32> {
        let default_grid = self.grids[DEFAULT_ZONE_INDEX as usize].grid().clone();
        if self.zone_indexes.len() >= MAX_ZONE_NAMES {
            *self = Self::new(&default_grid);
        }
        let index = name.parse::<Zone>().map(|zone| {
            let grid = AnchoredGrid::new(default_grid.with_zone(zone));
            self.grids.push(grid);
            self.grids.len() as u32 - 1
        });
        let valid_index = index.as_ref().ok().copied();
        self.zone_indexes.insert(name.into(), index);
        valid_index
    }
}

/// Maps records to tumbling windows that depend on their fields.
pub struct AnchoredAssigner {
    /// The step and the offset of the windows, in the default zone.
    grid: TimeGrid,
    anchor_field: Option<InputField>,
    zone_field: Option<InputField>,
    /// Whether a record without a zone name uses the zone of `grid`. Otherwise it is rejected.
    has_default_zone: bool,
    /// The cache ignores this many low bits of an instant, which span at most a quarter of a window.
    ignored_time_bits: u32,
    /// The caches that no worker is using.
    idle_caches: Mutex<Vec<WindowCache>>,
}

impl AnchoredAssigner {
    /// `has_timezone` is whether the `timezone` setting has given the zone of `grid`.
    pub fn new(
        grid: TimeGrid,
        anchor_field: Option<InputField>,
        zone_field: Option<InputField>,
        has_timezone: bool,
    ) -> Self {
        Self {
            ignored_time_bits: grid.step().to_approximate_micros().ilog2().max(2) - 2,
            has_default_zone: has_timezone || zone_field.is_none(),
            grid,
            anchor_field,
            zone_field,
            idle_caches: Mutex::default(),
        }
    }

    /// Returns an upper bound of the duration of a window.
    pub fn get_max_duration(&self) -> i64 {
        let step = self.grid.step();
        let duration = (step.months * 31 + step.days) * DAY + step.micros;
        duration + duration.min(MAX_CLOCK_CHANGE)
    }

    /// Returns the input columns of the fields that align the windows.
    pub fn iter_columns(&self) -> impl Iterator<Item = usize> {
        let fields = self.anchor_field.iter().chain(&self.zone_field);
        fields.map(|field| field.column)
    }

    /// Reads `columns`, which has one array for each of [`Self::iter_columns`].
    pub fn read_alignments<'a>(
        &self,
        columns: impl IntoIterator<Item = &'a ArrayRef>,
    ) -> AlignmentColumns<'a> {
        let mut columns = columns.into_iter().map(Column::new);
        AlignmentColumns {
            anchors: self.anchor_field.as_ref().and_then(|_| columns.next()),
            zone_names: self.zone_field.as_ref().and_then(|_| columns.next()),
        }
    }

    pub fn read_record_alignments<'a>(&self, records: &'a Records) -> AlignmentColumns<'a> {
        self.read_alignments(self.iter_columns().map(|column| &records.columns[column]))
    }

    /// Returns the window of each of `records`, as from [`Keys::encode_interval`]. A record that
    /// has no window is added to `errors`.
    pub fn assign_windows(
        &self,
        records: &Records,
        timestamps: &[i64],
        errors: &mut RowErrors,
    ) -> Vec<i128> {
        let alignments = self.read_record_alignments(records);
        self.with_cache(|cache| {
            let assign_row = |(row, &instant): (usize, &i64)| {
                let alignment = alignments.get_alignment(row);
                match self.compute_window(cache, alignment, instant) {
                    Ok(window) => Keys::encode_interval(window.to_range()),
                    Err(error) => {
                        let message = self.describe_error(error, cache, alignment, instant);
                        errors.push(row, RejectReason::Malformed, message);
                        0
                    }
                }
            };
            timestamps.iter().enumerate().map(assign_row).collect()
        })
    }

    /// Returns the window with this `alignment` that contains `instant`, if there is one.
    pub fn find_window(&self, alignment: Alignment<'_>, instant: i64) -> Option<TimeWindow> {
        self.with_cache(|cache| self.compute_window(cache, alignment, instant).ok())
    }

    fn with_cache<T>(&self, use_cache: impl FnOnce(&mut WindowCache) -> T) -> T {
        let idle_cache = self.idle_caches.lock().pop();
        let mut cache = idle_cache.unwrap_or_else(|| WindowCache::new(&self.grid));
        let result = use_cache(&mut cache);
        self.idle_caches.lock().push(cache);
        result
    }

    #[inline(always)]
    fn compute_window(
        &self,
        cache: &mut WindowCache,
        alignment: Alignment<'_>,
        instant: i64,
    ) -> Result<TimeWindow, AlignmentError> {
        match alignment.anchor {
            Some(anchor) if instant < anchor => {
                return Err(AlignmentError::BeforeAnchor { anchor });
            }
            None if self.anchor_field.is_some() => return Err(AlignmentError::NullAnchor),
            _ => {}
        }
        let zone_index = match alignment.zone_name {
            Some(name) => cache.find_zone(name).ok_or(AlignmentError::UnknownZone)?,
            None if self.has_default_zone => DEFAULT_ZONE_INDEX,
            None => return Err(AlignmentError::NullZone),
        };
        let anchor = alignment.anchor.unwrap_or_default();
        let slot = compute_slot(anchor, zone_index, instant >> self.ignored_time_bits);
        let cached = &mut cache.windows[slot];
        let is_hit = (cached.anchor == anchor)
            & (cached.zone_index == zone_index)
            & (cached.window.start <= instant)
            & (instant < cached.window.end);
        if !is_hit {
            let grid = &cache.grids[zone_index as usize];
            let bounds = match alignment.anchor {
                Some(anchor) => grid.bucket_bounds(anchor, instant),
                None => grid.grid().bucket_bounds(instant),
            };
            *cached = CachedWindow {
                anchor,
                zone_index,
                window: bounds.into(),
            };
        }
        Ok(cached.window)
    }

    #[cold]
    fn describe_error(
        &self,
        error: AlignmentError,
        cache: &WindowCache,
        alignment: Alignment<'_>,
        instant: i64,
    ) -> String {
        let anchor_name = self.anchor_field.as_ref().map_or("", |field| &field.name);
        let zone_name = self.zone_field.as_ref().map_or("", |field| &field.name);
        match error {
            AlignmentError::NullAnchor => format!("the anchor field `{anchor_name}` is null"),
            AlignmentError::BeforeAnchor { anchor } => format!(
                "the time {} is before the anchor {} in `{anchor_name}`, so the record is in no \
                 window",
                Value::Time(instant),
                Value::Time(anchor),
            ),
            AlignmentError::NullZone => format!(
                "the time zone field `{zone_name}` is null; set `timezone` to give such records a \
                 default zone"
            ),
            AlignmentError::UnknownZone => {
                let name = alignment.zone_name.unwrap_or_default();
                let cause = cache
                    .zone_indexes
                    .get(name)
                    .and_then(|index| index.as_ref().err());
                let cause = cause.map(ToString::to_string).unwrap_or_default();
                format!("in the field `{zone_name}`: {cause}")
            }
        }
    }
}

/// Returns an index in [`WindowCache::windows`].
#[inline(always)]
fn compute_slot(anchor: i64, zone_index: u32, approximate_time: i64) -> usize {
    const MULTIPLIER: u64 = 0x9e37_79b9_7f4a_7c15;
    let other_bits = (approximate_time as u64) << 10 | u64::from(zone_index);
    let hash = ((anchor as u64).wrapping_mul(MULTIPLIER) ^ other_bits).wrapping_mul(MULTIPLIER);
    (hash >> (64 - CACHED_WINDOW_COUNT.ilog2())) as usize
}
