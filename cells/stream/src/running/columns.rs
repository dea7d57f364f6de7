//! The per-key state of a `running` cell.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_aggregate::{RunningAccumulators, SavedAccumulators};
use weir_core::{CellError, Scalar};
use weir_state::{MergeableColumns, StateColumns, all_ids, retain_values};

use super::lag::{Lag, LagColumn};

/// What every key has, whichever calls there are. It is part of the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct KeyProgress {
    /// The number of records since the key was created or reset.
    pub row_count: i64,
    /// With `range`, the event time of the last record.
    pub last_time: i64,
    /// The [active time](weir_core::Context::active_time) of the last record.
    pub last_arrival: i64,
}

impl KeyProgress {
    const INITIAL: Self = Self {
        row_count: 0,
        last_time: i64::MIN,
        last_arrival: i64::MIN,
    };
}

#[derive(Serialize, Deserialize)]
struct SavedLag {
    tag: u64,
    histories: Vec<VecDeque<Scalar>>,
}

#[derive(Serialize, Deserialize)]
pub struct SavedColumns {
    progress: Vec<KeyProgress>,
    lags: Vec<SavedLag>,
    accumulators: SavedAccumulators,
}

/// The state of each key, by id.
#[derive(Clone)]
pub struct RunningColumns {
    pub progress: Vec<KeyProgress>,
    pub lags: Vec<LagColumn>,
    pub accumulators: RunningAccumulators,
}

impl RunningColumns {
    /// `accumulators` must have no keys.
    pub fn new(lags: &[Lag], accumulators: RunningAccumulators) -> Self {
        Self {
            progress: Vec::new(),
            lags: lags.iter().map(LagColumn::new).collect(),
            accumulators,
        }
    }

    /// Forgets the records of the key `id`. It keeps its arrival time, so that it expires no earlier
    /// than its older versions in spilled runs.
    pub fn reset_key(&mut self, id: u32) {
        let progress = &mut self.progress[id as usize];
        *progress = KeyProgress {
            last_arrival: progress.last_arrival,
            ..KeyProgress::INITIAL
        };
        for lag in &mut self.lags {
            lag.set_history(id, VecDeque::new());
        }
        self.accumulators.reset_key(id);
    }

    fn save_with(&self, ids: &[u32], accumulators: SavedAccumulators) -> SavedColumns {
        let save_lag = |lag: &LagColumn| SavedLag {
            tag: lag.tag,
            histories: ids.iter().map(|&id| lag.get_history(id).clone()).collect(),
        };
        SavedColumns {
            progress: ids.iter().map(|&id| self.progress[id as usize]).collect(),
            lags: self.lags.iter().map(save_lag).collect(),
            accumulators,
        }
    }
}

impl StateColumns for RunningColumns {
    type Saved = SavedColumns;

    fn resize(&mut self, key_count: usize) {
        self.progress.resize(key_count, KeyProgress::INITIAL);
        for lag in &mut self.lags {
            lag.resize(key_count);
        }
        self.accumulators.resize(key_count);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.progress, ids, 1);
        for lag in &mut self.lags {
            lag.retain_ids(ids);
        }
        self.accumulators.retain_ids(ids);
    }

    fn save(&self, ids: &[u32]) -> Result<SavedColumns, CellError> {
        Ok(self.save_with(ids, self.accumulators.save(ids)?))
    }

    fn save_checkpoint(&self, ids: &[u32], is_snapshot: bool) -> Result<SavedColumns, CellError> {
        Ok(self.save_with(ids, self.accumulators.save_checkpoint(ids, is_snapshot)?))
    }

    fn load(&mut self, ids: &[u32], saved: SavedColumns) -> Result<(), CellError> {
        for (&id, progress) in ids.iter().zip(saved.progress) {
            self.progress[id as usize] = progress;
        }
        for SavedLag { tag, histories } in saved.lags {
            if let Some(lag) = self.lags.iter_mut().find(|lag| lag.tag == tag) {
                for (&id, history) in ids.iter().zip(histories) {
                    lag.set_history(id, history);
                }
            }
        }
        self.accumulators.load(ids, saved.accumulators)
    }
}

impl MergeableColumns for RunningColumns {
    /// A newer state includes the older one, so it replaces it.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.progress[target_id as usize] = source.progress[source_id as usize];
            for (lag, source_lag) in self.lags.iter_mut().zip(&source.lags) {
                lag.set_history(target_id, source_lag.get_history(source_id).clone());
            }
        }
        self.accumulators
            .merge(target_ids, &source.accumulators, source_ids, 0);
    }

    fn take(&self, ids: &[u32]) -> Self {
        let mut copy = Self {
            progress: Vec::new(),
            lags: self.lags.iter().map(LagColumn::create_empty).collect(),
            accumulators: self.accumulators.take(&[]),
        };
        copy.resize(ids.len());
        copy.merge(&all_ids(ids.len()), self, ids, 0);
        copy
    }

    fn memory_size(&self) -> usize {
        self.progress.capacity() * size_of::<KeyProgress>()
            + self.lags.iter().map(LagColumn::memory_size).sum::<usize>()
            + self.accumulators.memory_size()
    }

    fn get_update_time(&self, id: u32) -> i64 {
        self.progress[id as usize].last_arrival
    }
}
