//! The state of session windows. A session is a maximal run of one key's records in which
//! consecutive records are less than the gap apart.
//!
//! Sessions are updated and fired in the tables of [`SessionShards`]. When memory is short, their
//! contents move to [`SpilledSessions`], from which they return as they are needed.

mod by_key;
mod shards;
mod sorted;
mod spill;
mod table;

use std::ops::Range;
use std::sync::Arc;

pub use shards::SESSION_KEY_ORDER;
use shards::{SessionShards, list_table_ranges, map_tables};
use sorted::SortedSessions;
use spill::{EvictedTable, FragmentBatch, SpilledSessions};
use table::{BatchTimes, Firing, SessionTable};
use weir_aggregate::Query;
use weir_core::state::{SegmentId, StateStorage, StateWriter};
use weir_core::time::SECOND;
use weir_core::{CellError, Workers};
use weir_state::{Keys, PartitionedRows};

use super::bounds::{MAX_TIME, MIN_TIME};
use super::fired::FiredWindows;
use super::lateness::LateCandidate;
use super::segments;
use super::stage::{PreparedRows, WindowBatch};

/// With more slots than this, [`SessionStore::get_earliest_open_start`] caches its result.
const MAX_UNCACHED_SLOT_COUNT: usize = 1024;
/// A spill of empty tables takes about as long as visiting this many slots.
const SPILL_OVERHEAD_SLOTS: usize = 8192;

pub struct SessionStore {
    shards: SessionShards,
    spilled: SpilledSessions,
    /// The sessions that have fired, and have not been returned yet.
    fired: SortedSessions,
    /// The sessions that end by this instant have fired. It only affects how sessions are spilled.
    fired_time: i64,
    /// The size of the last batch or slice, as an estimate of how many sessions fire next.
    last_row_count: usize,
    /// The cached result of [`Self::get_earliest_open_start`].
    earliest_open_start: i64,
    /// The clock time at which `earliest_open_start` was computed.
    earliest_open_start_computed_at: i64,
}

/// Returns the id in `table` of each of `rows` of `keys`, after loading the new keys that `spilled`
/// stores by key.
fn load_keys(
    table: &mut SessionTable,
    spilled: &SpilledSessions,
    keys: &Keys,
    rows: Range<usize>,
) -> Result<Vec<u32>, CellError> {
    let first_new_id = table.keys().row_count() as u32;
    let key_ids = table.intern_keys(keys, rows);
    let new_ids = first_new_id..table.keys().row_count() as u32;
    if spilled.has_key_states() && !new_ids.is_empty() {
        let new_keys = table.keys().take(&Vec::from_iter(new_ids));
        let (states, rows) = spilled.find_key_states(&new_keys)?;
        let found_ids: Vec<u32> = rows.iter().map(|row| first_new_id + row).collect();
        table.load_histories(&found_ids, &states, &rows);
        table.merge_fragments(&found_ids, &states.active_sessions, &rows);
    }
    Ok(key_ids)
}

impl SessionStore {
    /// Without `has_wait`, no session fires before the input ends. There is no memory limit before
    /// [`Self::attach_storage`].
    pub fn new(gap: i64, has_wait: bool, query: Arc<Query>) -> Self {
        Self {
            spilled: SpilledSessions::new(&query),
            shards: SessionShards::new(gap, has_wait, query),
            fired: SortedSessions::default(),
            fired_time: MIN_TIME,
            last_row_count: 0,
            earliest_open_start: MIN_TIME,
            earliest_open_start_computed_at: MIN_TIME,
        }
    }

    pub fn attach_storage(&mut self, storage: StateStorage) {
        self.spilled.attach_storage(storage);
    }

    pub fn gap(&self) -> i64 {
        self.shards.gap
    }

    pub fn is_sharded(&self) -> bool {
        self.shards.is_sharded()
    }

    /// Prepares to add `row_count` records or fragments to the tables.
    fn begin_update(&mut self, row_count: usize) {
        self.shards.split_if_large();
        self.spilled.schedule.record_changes(row_count);
        self.last_row_count = row_count;
    }

    fn merge_fragments(
        &mut self,
        batch: &FragmentBatch,
        workers: &Workers,
    ) -> Result<(), CellError> {
        let row_count = batch.keys.row_count();
        self.begin_update(row_count);
        let tasks = self.shards.assign_rows(&batch.keys);
        let results = map_tables(tasks, row_count, workers, |(table, rows)| {
            let key_ids = load_keys(table, &self.spilled, &batch.keys.take(&rows), 0..rows.len())?;
            table.merge_fragments(&key_ids, &batch.fragments, &rows);
            Ok(())
        });
        results.into_iter().collect()
    }

    fn load_next_slice(&mut self, workers: &Workers) -> Result<(), CellError> {
        let slice = self.spilled.remove_slice(workers)?;
        self.merge_fragments(&slice, workers)
    }

    /// Moves the tables to disk if the memory pool needs that. No session may be due to fire.
    fn enforce_budget(&mut self, workers: &Workers) -> Result<(), CellError> {
        let shards = &mut self.shards;
        let measure_bytes = || shards.tables.iter().map(SessionTable::memory_size).sum();
        if !self
            .spilled
            .schedule
            .should_spill(shards.count_slots() + SPILL_OVERHEAD_SLOTS, measure_bytes)
        {
            return Ok(());
        }
        // The sessions of a spilled state fire slice by slice, and so need timers.
        let tables = shards.replace_tables(shards.tables.len(), true);
        let has_key_states = self.spilled.has_key_states();
        let evicted = workers.map(tables, |table| table.evict(self.fired_time, has_key_states));
        match evicted.into_iter().reduce(EvictedTable::concatenate) {
            Some(evicted) => self.spilled.push_table(evicted, shards.gap),
            None => Ok(()),
        }
    }

    /// Accumulates `batch`, before which `arrival_offset` rows arrived. Returns the `candidates`
    /// that are late, which are not accumulated.
    pub fn accumulate_batch(
        &mut self,
        batch: &WindowBatch,
        candidates: &[LateCandidate],
        arrival_offset: u64,
        workers: &Workers,
    ) -> Result<Vec<LateCandidate>, CellError> {
        let row_count = batch.records.row_count;
        let mut times = BatchTimes {
            event_times: batch.timestamps(),
            firing_times: Vec::new(),
            arrival_offset,
        };
        for candidate in candidates {
            times.firing_times.resize(candidate.row, None);
            times.firing_times.push(Some(candidate.firing_time));
            // Whether it is late depends on the sessions that start by its firing time.
            while self.spilled.next_load_time() <= candidate.firing_time {
                self.load_next_slice(workers)?;
            }
        }
        self.begin_update(row_count);

        let partitioned = match &batch.prepared {
            _ if !self.is_sharded() => None,
            Some(PreparedRows::Partitioned(partitioned)) => Some(partitioned),
            _ => Some(&PartitionedRows::new(&batch.keyed_rows, SESSION_KEY_ORDER)?),
        };
        let rows = partitioned.map_or(&batch.keyed_rows, PartitionedRows::rows);
        let ranges = match partitioned {
            Some(partitioned) => list_table_ranges(|shard| partitioned.get_shard_range(shard)),
            None => Vec::from_iter(std::iter::once(0..row_count)),
        };
        let tasks = self.shards.tables.iter_mut().zip(ranges);
        let tasks = tasks.filter(|(_, range)| !range.is_empty()).collect();
        let results = map_tables(tasks, row_count, workers, |(table, range)| {
            let first_row = range.start;
            let key_ids = load_keys(table, &self.spilled, &rows.keys, range)?;
            Ok(table.accumulate_rows(rows, first_row, key_ids, &times))
        });
        let mut late_rows = results
            .into_iter()
            .collect::<Result<Vec<_>, CellError>>()?
            .concat();
        late_rows.sort_unstable_by_key(|late_row| late_row.row);
        Ok(late_rows)
    }

    /// Moves the sessions that `firing` selects from the tables to `self.fired`.
    fn fire_tables(&mut self, firing: Firing, workers: &Workers) {
        let row_count = match firing.has_input_ended {
            true => self.shards.count_slots(),
            false => self.last_row_count,
        };
        let tables = self.shards.tables.iter_mut();
        let tables = tables.filter(|table| table.may_fire(firing.time)).collect();
        let fired = map_tables(tables, row_count, workers, |table| {
            table.fire_sessions(firing)
        });
        self.fired = SortedSessions::new(fired);
    }

    /// Fires a few batches of the sessions that end at or before `firing_time`. Returns none if
    /// there is no such session.
    pub fn fire_batches(
        &mut self,
        firing_time: i64,
        workers: &Workers,
    ) -> Result<Vec<FiredWindows>, CellError> {
        while self.fired.is_empty() {
            let firing = Firing {
                time: firing_time.min(self.spilled.next_load_time() - 1),
                has_input_ended: firing_time == MAX_TIME,
                has_spilled_keys: self.spilled.has_key_states(),
            };
            self.fire_tables(firing, workers);
            if !self.fired.is_empty() || firing.time == MAX_TIME {
                break;
            }
            // An input file may grow, and its further records need the state of their keys.
            if !firing.has_input_ended {
                self.spilled.remove_expired(firing.time);
            }
            self.fired_time = firing.time;
            self.enforce_budget(workers)?;
            if firing.time == firing_time {
                break;
            }
            self.load_next_slice(workers)?;
        }
        Ok(self.fired.read_batches(&self.shards.query, workers))
    }

    /// Returns a lower bound of the start of any session that fires after `firing_time`. A large
    /// state is scanned at most once a second, and the previous bound is returned in between.
    pub fn get_earliest_open_start(&mut self, firing_time: i64, now: i64) -> i64 {
        if (self.shards.count_slots() <= MAX_UNCACHED_SLOT_COUNT && !self.spilled.has_sessions())
            || (now - self.earliest_open_start_computed_at).abs() >= SECOND
        {
            let tables = self.shards.tables.iter();
            self.earliest_open_start = tables
                .filter_map(SessionTable::find_earliest_start)
                .chain(self.spilled.find_earliest_start())
                .fold(firing_time - self.gap(), i64::min);
            self.earliest_open_start_computed_at = now;
        }
        self.earliest_open_start
    }

    pub fn save_state(
        &mut self,
        writer: &mut StateWriter,
        workers: &Workers,
    ) -> Result<(), CellError> {
        self.spilled.schedule.request_measurement();
        self.enforce_budget(workers)?;
        let tables = self.shards.tables.iter();
        let resident_count: usize = tables.map(SessionTable::open_session_count).sum();
        writer.key_count = Some((resident_count + self.spilled.estimate_session_count()) as u64);
        self.shards.save_state(writer, workers)?;
        self.spilled.save_state(writer)
    }

    pub fn restore_state(&mut self, segment: SegmentId, entry: &[u8]) -> Result<(), CellError> {
        if !(segments::SESSION_FRAGMENT_RUNS..=segments::SESSION_SPILL_SUMMARY).contains(&segment) {
            return self.shards.restore_state(segment, entry);
        }
        // The segments of a sharded state follow, and its tables inherit this.
        self.shards.tables[0].needs_timers = true;
        self.spilled.restore_state(segment, entry)
    }
}
