//! Encoded records as the values of a keyed state.

use serde::{Deserialize, Serialize};
use weir_core::CellError;
use weir_core::state::Bytes;
use weir_state::{MergeableColumns, StateColumns, all_ids};

/// An arena with fewer unreferenced bytes than this is not compacted.
const MIN_GARBAGE_BYTES: usize = 4096;

/// The location and the metadata of one record.
#[derive(Clone, Copy, Default)]
pub(super) struct Slot {
    pub arrival_number: u64,
    /// The start of the encoded row in the arena.
    pub offset: usize,
    /// The length of the encoded row. It is 0 for a deletion marker.
    pub length: u32,
    /// The index of the input fields with which the row was encoded.
    pub schema_version: u32,
}

/// The position in time of a retained record. The field order is part of the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RecordTime {
    /// The leading timestamp of the record's group key, or with a `ttl`, its arrival time.
    pub timestamp: i64,
    /// The start of the record's window. If a key starts with an interval, it ends at `timestamp`.
    pub window_start: i64,
}

impl RecordTime {
    /// Returns the time of a record whose key starts with the single `timestamp`.
    pub const fn at(timestamp: i64) -> Self {
        Self {
            timestamp,
            window_start: timestamp,
        }
    }
}

/// The field order is part of the store format.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct RecordTimes {
    pub time: RecordTime,
    /// The greatest timestamp of all versions with this key. The key expires by it, because an
    /// older version in an older run would otherwise reappear.
    pub max_time: i64,
}

impl RecordTimes {
    pub const UNKNOWN: Self = Self::new(RecordTime::at(i64::MIN));

    pub const fn new(time: RecordTime) -> Self {
        Self {
            time,
            max_time: time.timestamp,
        }
    }
}

/// One record or deletion marker for each id. The rows of all records share one arena.
#[derive(Clone, Default)]
pub(super) struct RecordColumns {
    pub slots: Vec<Slot>,
    /// The times of each slot, if the cell needs them.
    pub times: Option<Vec<RecordTimes>>,
    pub arena: Vec<u8>,
    /// The bytes of `arena` that no slot refers to.
    garbage_bytes: usize,
}

/// The field order is part of the store format.
#[derive(Serialize, Deserialize)]
pub(super) struct SavedRecords {
    arrival_numbers: Vec<u64>,
    lengths: Vec<u32>,
    schema_versions: Vec<u32>,
    times: Option<Vec<RecordTimes>>,
    rows: Bytes,
}

impl RecordColumns {
    pub fn new(has_times: bool) -> Self {
        Self {
            times: has_times.then(Vec::new),
            ..Self::default()
        }
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    #[inline]
    pub fn get_slot(&self, id: u32) -> Slot {
        self.slots[id as usize]
    }

    #[inline]
    pub fn get_row(&self, id: u32) -> &[u8] {
        let slot = self.get_slot(id);
        &self.arena[slot.offset..][..slot.length as usize]
    }

    #[inline]
    pub fn get_times(&self, id: u32) -> RecordTimes {
        let times = self.times.as_ref();
        times.map_or(RecordTimes::UNKNOWN, |times| times[id as usize])
    }

    #[inline]
    pub fn get_timestamp(&self, id: u32) -> i64 {
        self.get_times(id).time.timestamp
    }

    /// Replaces the record `id` with a copy of the record `source_id` of `source`.
    #[inline]
    pub fn overwrite_record(&mut self, id: u32, source: &Self, source_id: u32) {
        let slot = &mut self.slots[id as usize];
        self.garbage_bytes += slot.length as usize;
        *slot = Slot {
            offset: self.arena.len(),
            ..source.get_slot(source_id)
        };
        self.arena.extend_from_slice(source.get_row(source_id));
        if let Some(times) = &mut self.times {
            let target = &mut times[id as usize];
            let source = source.get_times(source_id);
            target.time = source.time;
            target.max_time = target.max_time.max(source.max_time);
        }
    }

    /// Appends a copy of the record `source_id` of `source`.
    #[inline]
    pub fn push_record(&mut self, source: &Self, source_id: u32) {
        let id = self.len();
        self.resize(id + 1);
        self.overwrite_record(id as u32, source, source_id);
    }

    /// Returns a deletion marker with the metadata of each record.
    pub fn to_markers(&self) -> Self {
        let to_marker = |slot: &Slot| Slot {
            offset: 0,
            length: 0,
            ..*slot
        };
        Self {
            slots: self.slots.iter().map(to_marker).collect(),
            times: self.times.clone(),
            ..Self::default()
        }
    }

    /// Frees the rows that have been overwritten, once they are half of the arena.
    pub fn compact_if_sparse(&mut self) {
        if self.garbage_bytes > MIN_GARBAGE_BYTES.max(self.arena.len() / 2) {
            *self = self.take(&all_ids(self.len()));
        }
    }

    fn take_times(&self, ids: &[u32]) -> Option<Vec<RecordTimes>> {
        let times = self.times.as_ref()?;
        Some(ids.iter().map(|&id| times[id as usize]).collect())
    }
}

impl StateColumns for RecordColumns {
    type Saved = SavedRecords;

    #[inline]
    fn resize(&mut self, key_count: usize) {
        self.slots.resize(key_count, Slot::default());
        if let Some(times) = &mut self.times {
            times.resize(key_count, RecordTimes::UNKNOWN);
        }
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        *self = self.take(ids);
    }

    fn save(&self, ids: &[u32]) -> Result<SavedRecords, CellError> {
        let copy = self.take(ids);
        let slots = || copy.slots.iter();
        Ok(SavedRecords {
            arrival_numbers: slots().map(|slot| slot.arrival_number).collect(),
            lengths: slots().map(|slot| slot.length).collect(),
            schema_versions: slots().map(|slot| slot.schema_version).collect(),
            times: copy.times,
            rows: copy.arena.into(),
        })
    }

    fn load(&mut self, ids: &[u32], saved: SavedRecords) -> Result<(), CellError> {
        let row_bytes: usize = saved.lengths.iter().map(|&length| length as usize).sum();
        let column_lengths = [
            saved.arrival_numbers.len(),
            saved.lengths.len(),
            saved.schema_versions.len(),
            saved.times.as_ref().map_or(ids.len(), Vec::len),
        ];
        if column_lengths != [ids.len(); 4] || row_bytes != saved.rows.len() {
            let message = "the stored records do not match their keys";
            return Err(CellError::State(message.into()));
        }
        let mut offset = self.arena.len();
        self.arena.extend_from_slice(&saved.rows);
        for (index, &id) in ids.iter().enumerate() {
            let slot = &mut self.slots[id as usize];
            self.garbage_bytes += slot.length as usize;
            *slot = Slot {
                arrival_number: saved.arrival_numbers[index],
                offset,
                length: saved.lengths[index],
                schema_version: saved.schema_versions[index],
            };
            offset += slot.length as usize;
            if let (Some(times), Some(saved_times)) = (&mut self.times, &saved.times) {
                times[id as usize] = saved_times[index];
            }
        }
        self.compact_if_sparse();
        Ok(())
    }
}

impl MergeableColumns for RecordColumns {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.overwrite_record(target_id, source, source_id);
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        let mean_length = self
            .arena
            .len()
            .saturating_sub(self.garbage_bytes)
            .div_ceil(self.len().max(1));
        let mut arena = Vec::with_capacity(mean_length * ids.len());
        let copy_record = |&id: &u32| {
            let offset = arena.len();
            arena.extend_from_slice(self.get_row(id));
            Slot {
                offset,
                ..self.get_slot(id)
            }
        };
        let slots = ids.iter().map(copy_record).collect();
        Self {
            slots,
            times: self.take_times(ids),
            arena,
            garbage_bytes: 0,
        }
    }

    fn memory_size(&self) -> usize {
        let time_count = self.times.as_ref().map_or(0, Vec::capacity);
        self.slots.capacity() * size_of::<Slot>()
            + time_count * size_of::<RecordTimes>()
            + self.arena.capacity()
    }

    fn get_update_time(&self, id: u32) -> i64 {
        let times = self.times.as_ref();
        times.map_or(i64::MAX, |times| times[id as usize].max_time)
    }

    #[inline]
    fn is_deleted(&self, id: u32) -> bool {
        self.get_slot(id).length == 0
    }
}
