//! The per-key state of a `stream_join`.

use serde::{Deserialize, Serialize};
use weir_core::{CellError, Side, Sides};
use weir_state::{MergeableColumns, StateColumns, all_ids, retain_values};

use super::rows::{Generation, SavedRows, SideRows};

/// The clock by which unused keys are deleted.
#[derive(Clone, Copy)]
pub enum ExpiryClock {
    Watermark,
    ArrivalTime,
}

/// The times from which the expiry of a key counts. Neither ever decreases, so a key expires no
/// earlier than its older versions in spilled runs.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyTimes {
    /// The [active time](weir_core::Context::active_time) of the key's last record.
    pub last_arrival: i64,
    /// The latest event time of a record that can match one of the key's rows.
    pub last_match: i64,
}

#[derive(Serialize, Deserialize)]
pub struct SavedKey {
    times: KeyTimes,
    left: SavedRows,
    right: SavedRows,
}

/// The rows of both sides, by key id.
#[derive(Clone)]
pub struct JoinColumns {
    expiry_clock: ExpiryClock,
    pub times: Vec<KeyTimes>,
    rows: Vec<Sides<SideRows>>,
    /// The sum of the heap sizes of `rows`.
    heap_size: usize,
    generation: Generation,
}

impl JoinColumns {
    pub fn new(expiry_clock: ExpiryClock) -> Self {
        Self {
            expiry_clock,
            times: Vec::new(),
            rows: Vec::new(),
            heap_size: 0,
            generation: 0,
        }
    }

    #[inline]
    pub fn get_rows(&self, id: u32, side: Side) -> &SideRows {
        &self.rows[id as usize][side]
    }

    /// Calls `update` with the rows of `side` of the key `id`, and with the current generation.
    #[inline]
    pub fn update_rows<R>(
        &mut self,
        id: u32,
        side: Side,
        update: impl FnOnce(&mut SideRows, Generation) -> R,
    ) -> R {
        let rows = &mut self.rows[id as usize][side];
        self.heap_size -= rows.heap_size();
        let result = update(rows, self.generation);
        self.heap_size += rows.heap_size();
        result
    }

    /// Records that a checkpoint has saved all changes so far.
    pub fn begin_generation(&mut self) {
        self.generation = self.generation.wrapping_add(1);
    }

    fn save_keys(&self, ids: &[u32], generation: Option<Generation>) -> Vec<SavedKey> {
        let save_key = |&id: &u32| SavedKey {
            times: self.times[id as usize],
            left: self.get_rows(id, Side::Left).save(generation),
            right: self.get_rows(id, Side::Right).save(generation),
        };
        ids.iter().map(save_key).collect()
    }
}

impl StateColumns for JoinColumns {
    type Saved = Vec<SavedKey>;

    fn resize(&mut self, key_count: usize) {
        let initial_times = KeyTimes {
            last_arrival: i64::MIN,
            last_match: i64::MIN,
        };
        self.times.resize(key_count, initial_times);
        let generation = self.generation;
        self.rows
            .resize_with(key_count, || Sides::from_fn(|_| SideRows::new(generation)));
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.times, ids, 1);
        retain_values(&mut self.rows, ids, 1);
        let get_heap_size = |rows: &Sides<SideRows>| rows.left.heap_size() + rows.right.heap_size();
        self.heap_size = self.rows.iter().map(get_heap_size).sum();
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok(self.save_keys(ids, None))
    }

    fn save_checkpoint(&self, ids: &[u32], is_snapshot: bool) -> Result<Self::Saved, CellError> {
        Ok(self.save_keys(ids, (!is_snapshot).then_some(self.generation)))
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        for (&id, SavedKey { times, left, right }) in ids.iter().zip(saved) {
            self.times[id as usize] = times;
            self.update_rows(id, Side::Left, |rows, generation| {
                rows.load(left, generation)
            })?;
            self.update_rows(id, Side::Right, |rows, generation| {
                rows.load(right, generation)
            })?;
        }
        Ok(())
    }
}

impl MergeableColumns for JoinColumns {
    /// A newer state includes the older one, so it replaces it.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.times[target_id as usize] = source.times[source_id as usize];
            for side in Side::ALL {
                self.update_rows(target_id, side, |rows, generation| {
                    *rows = source.get_rows(source_id, side).copy_in(generation);
                });
            }
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        let mut copy = Self::new(self.expiry_clock);
        copy.resize(ids.len());
        copy.merge(&all_ids(ids.len()), self, ids, 0);
        copy
    }

    fn memory_size(&self) -> usize {
        self.times.capacity() * size_of::<KeyTimes>()
            + self.rows.capacity() * size_of::<Sides<SideRows>>()
            + self.heap_size
    }

    fn get_update_time(&self, id: u32) -> i64 {
        let times = self.times[id as usize];
        match self.expiry_clock {
            ExpiryClock::Watermark => times.last_match,
            ExpiryClock::ArrivalTime => times.last_arrival,
        }
    }
}
