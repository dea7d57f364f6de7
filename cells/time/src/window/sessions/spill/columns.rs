//! The state columns of the runs of session windows. Their encodings are part of the stored format.

use weir_aggregate::{Accumulators, SavedAccumulators};
use weir_core::CellError;
use weir_core::state::Bytes;
use weir_state::{Keys, MergeableColumns, StateColumns, retain_values};

use crate::window::bounds::TimeWindow;

fn copy_values<T: Copy>(values: &[T], ids: &[u32]) -> Vec<T> {
    ids.iter().map(|&id| values[id as usize]).collect()
}

fn overwrite_values<T>(values: &mut [T], ids: &[u32], new_values: impl IntoIterator<Item = T>) {
    for (&id, value) in ids.iter().zip(new_values) {
        values[id as usize] = value;
    }
}

/// Encodes rows of `N` integers with a fixed width. A lookup decodes a whole block, which would
/// take several times as long with bincode's variable width.
fn encode_rows<const N: usize>(rows: impl Iterator<Item = [i64; N]>) -> Bytes {
    Bytes::from(Vec::from_iter(rows.flatten().flat_map(i64::to_le_bytes)))
}

/// Decodes the result of [`encode_rows`], which must have `row_count` rows.
fn decode_rows<const N: usize>(
    bytes: &[u8],
    row_count: usize,
) -> Result<impl Iterator<Item = [i64; N]>, CellError> {
    let rows = bytes.as_chunks::<8>().0.as_chunks::<N>().0;
    if rows.len() != row_count {
        let message = format!("a block has {} sessions, expected {row_count}", rows.len());
        return Err(CellError::State(message));
    }
    Ok(rows.iter().map(|row| row.map(i64::from_le_bytes)))
}

/// The bounds of some records of one session.
#[derive(Clone, Copy)]
pub struct Fragment {
    pub start: i64,
    pub end: i64,
    /// The arrival number of the first of the records.
    pub id: u64,
}

impl Fragment {
    /// The fragment without records.
    pub const EMPTY: Self = Self {
        start: 0,
        end: 0,
        id: 0,
    };

    pub fn is_empty(self) -> bool {
        self.id == 0
    }

    pub fn window(self) -> TimeWindow {
        TimeWindow {
            start: self.start,
            end: self.end,
        }
    }

    fn merge(self, other: Self) -> Self {
        match (self.is_empty(), other.is_empty()) {
            (true, _) => other,
            (_, true) => self,
            _ => Self {
                start: self.start.min(other.start),
                end: self.end.max(other.end),
                id: self.id.min(other.id),
            },
        }
    }
}

/// A fragment for each row. Merging gives the union.
#[derive(Clone)]
pub struct Fragments {
    pub bounds: Vec<Fragment>,
    pub accumulators: Accumulators,
}

/// Fragments with their keys, which may repeat.
pub struct FragmentBatch {
    pub keys: Keys,
    pub fragments: Fragments,
}

/// Appends the `rows` of `source_keys` and `source` to `keys` and `states`.
pub fn append_rows<C: MergeableColumns>(
    keys: &mut Keys,
    states: &mut C,
    source_keys: &Keys,
    source: &C,
    rows: &[u32],
) {
    let first_row = keys.row_count() as u32;
    for &row in rows {
        keys.push(source_keys, row as usize);
    }
    let new_rows: Vec<u32> = (first_row..keys.row_count() as u32).collect();
    states.resize(keys.row_count());
    states.merge(&new_rows, source, rows, 0);
}

impl StateColumns for Fragments {
    type Saved = (Bytes, SavedAccumulators);

    fn resize(&mut self, key_count: usize) {
        self.bounds.resize(key_count, Fragment::EMPTY);
        self.accumulators.resize(key_count);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.bounds, ids, 1);
        self.accumulators.retain_ids(ids);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        let bounds = ids.iter().map(|&id| self.bounds[id as usize]);
        let rows = bounds.map(|Fragment { start, end, id }| [start, end, id as i64]);
        Ok((encode_rows(rows), self.accumulators.save(ids)?))
    }

    fn load(&mut self, ids: &[u32], (bounds, accumulators): Self::Saved) -> Result<(), CellError> {
        let bounds = decode_rows(&bounds, ids.len())?.map(|[start, end, id]| Fragment {
            start,
            end,
            id: id as u64,
        });
        overwrite_values(&mut self.bounds, ids, bounds);
        self.accumulators.load(ids, &accumulators)
    }
}

impl MergeableColumns for Fragments {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            let target = &mut self.bounds[target_id as usize];
            *target = target.merge(source.bounds[source_id as usize]);
        }
        self.accumulators
            .merge(target_ids, &source.accumulators, source_ids, 0);
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self {
            bounds: copy_values(&self.bounds, ids),
            accumulators: self.accumulators.take(ids),
        }
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.bounds[..]) + self.accumulators.memory_size()
    }
}

/// What a key keeps apart from its sessions.
#[derive(Clone, Copy)]
pub struct KeyHistory {
    /// The end of the key's last session that has fired, or `i64::MIN`.
    pub last_fired_end: i64,
    /// The row has no effect at a later firing time. A key's newer rows never expire earlier.
    pub expiry_time: i64,
}

impl KeyHistory {
    /// The history of a key that is not stored.
    pub const EMPTY: Self = Self {
        last_fired_end: i64::MIN,
        expiry_time: i64::MIN,
    };
}

/// The state of each key when it was evicted. Merging overwrites the older state.
#[derive(Clone)]
pub struct KeyStates {
    pub histories: Vec<KeyHistory>,
    /// The session that contained the firing time, or an empty fragment.
    pub active_sessions: Fragments,
}

impl StateColumns for KeyStates {
    type Saved = (Bytes, <Fragments as StateColumns>::Saved);

    fn resize(&mut self, key_count: usize) {
        self.histories.resize(key_count, KeyHistory::EMPTY);
        self.active_sessions.resize(key_count);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.histories, ids, 1);
        self.active_sessions.retain_ids(ids);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        let histories = ids.iter().map(|&id| self.histories[id as usize]);
        Ok((
            encode_rows(histories.map(|key| [key.last_fired_end, key.expiry_time])),
            self.active_sessions.save(ids)?,
        ))
    }

    fn load(&mut self, ids: &[u32], (histories, sessions): Self::Saved) -> Result<(), CellError> {
        let histories =
            decode_rows(&histories, ids.len())?.map(|[last_fired_end, expiry_time]| KeyHistory {
                last_fired_end,
                expiry_time,
            });
        overwrite_values(&mut self.histories, ids, histories);
        self.active_sessions.load(ids, sessions)
    }
}

impl MergeableColumns for KeyStates {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        let histories = copy_values(&source.histories, source_ids);
        overwrite_values(&mut self.histories, target_ids, histories);
        let sessions = &mut self.active_sessions;
        for &id in target_ids {
            sessions.bounds[id as usize] = Fragment::EMPTY;
        }
        sessions.accumulators.reset_groups(target_ids);
        sessions.merge(target_ids, &source.active_sessions, source_ids, 0);
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self {
            histories: copy_values(&self.histories, ids),
            active_sessions: self.active_sessions.take(ids),
        }
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.histories[..]) + self.active_sessions.memory_size()
    }

    fn get_update_time(&self, id: u32) -> i64 {
        self.histories[id as usize].expiry_time
    }
}
