//! The per-key state of the `delta` cell.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_core::CellError;
use weir_state::{MergeableColumns, StateColumns, all_ids, retain_values};

use super::meter::Meter;

/// The times of the last reading of each key, and one meter for each counter of each key.
#[derive(Clone)]
pub struct MeterColumns {
    counter_count: usize,
    /// By key id, the event time of the last reading.
    pub last_times: Vec<i64>,
    /// By key id, the [active time](weir_core::Context::active_time) of the last record.
    pub arrival_times: Vec<i64>,
    /// `counter_count` consecutive meters for each key id.
    meters: Vec<Meter>,
}

/// The stored state of one key.
#[derive(Serialize, Deserialize)]
pub struct SavedMeters {
    pub last_time: i64,
    pub arrival_time: i64,
    pub meters: Vec<Meter>,
}

impl MeterColumns {
    pub fn new(counter_count: usize) -> Self {
        Self {
            counter_count,
            last_times: Vec::new(),
            arrival_times: Vec::new(),
            meters: Vec::new(),
        }
    }

    #[inline]
    pub fn get_meter_mut(&mut self, id: u32, counter_index: usize) -> &mut Meter {
        &mut self.meters[id as usize * self.counter_count + counter_index]
    }

    /// Resets the key `id` to its initial state.
    pub fn forget_key(&mut self, id: u32) {
        self.last_times[id as usize] = i64::MIN;
        let range = self.get_meter_range(id);
        self.meters[range].fill(Meter::default());
    }

    fn get_meter_range(&self, id: u32) -> Range<usize> {
        let start = id as usize * self.counter_count;
        start..start + self.counter_count
    }
}

impl StateColumns for MeterColumns {
    type Saved = Vec<SavedMeters>;

    fn resize(&mut self, key_count: usize) {
        self.last_times.resize(key_count, i64::MIN);
        self.arrival_times.resize(key_count, i64::MIN);
        self.meters
            .resize(key_count * self.counter_count, Meter::default());
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.last_times, ids, 1);
        retain_values(&mut self.arrival_times, ids, 1);
        retain_values(&mut self.meters, ids, self.counter_count);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        let saved = ids.iter().map(|&id| SavedMeters {
            last_time: self.last_times[id as usize],
            arrival_time: self.arrival_times[id as usize],
            meters: self.meters[self.get_meter_range(id)].to_vec(),
        });
        Ok(saved.collect())
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        for (&id, saved) in ids.iter().zip(saved) {
            self.last_times[id as usize] = saved.last_time;
            self.arrival_times[id as usize] = saved.arrival_time;
            for (index, meter) in self.get_meter_range(id).zip(saved.meters) {
                self.meters[index] = meter;
            }
        }
        Ok(())
    }
}

impl MergeableColumns for MeterColumns {
    /// A newer state includes the older one, so it replaces it.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.last_times[target_id as usize] = source.last_times[source_id as usize];
            self.arrival_times[target_id as usize] = source.arrival_times[source_id as usize];
            let range = self.get_meter_range(target_id);
            self.meters[range].clone_from_slice(&source.meters[source.get_meter_range(source_id)]);
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        let mut copy = Self::new(self.counter_count);
        copy.resize(ids.len());
        copy.merge(&all_ids(ids.len()), self, ids, 0);
        copy
    }

    fn memory_size(&self) -> usize {
        let time_count = self.last_times.capacity() + self.arrival_times.capacity();
        time_count * size_of::<i64>() + self.meters.capacity() * size_of::<Meter>()
    }

    fn get_update_time(&self, id: u32) -> i64 {
        self.arrival_times[id as usize]
    }
}
