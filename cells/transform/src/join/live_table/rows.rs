//! The rows of each key of a live table, and their stored form.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use weir_core::{CellError, ColumnBuilder, Fields, Value};
use weir_state::{Keys, MergeableColumns, SavedKeys, StateColumns, all_ids, retain_values};

/// The row of [`TableRows::values`] in which every column is null.
pub const NULL_ROW: u32 = 0;
/// Up to this many rows of values are never compacted.
const MIN_COMPACTION_ROWS: usize = 256;
/// The unsaved time of a key whose rows are all missing from the checkpoint.
const ALL_UNSAVED: i64 = i64::MIN;
const NONE_UNSAVED: i64 = i64::MAX;

/// One row of a key.
#[derive(Clone, Copy)]
struct Version {
    valid_from: i64,
    value_row: u32,
}

/// The rows of one key, in ascending order of `valid_from`.
type Versions = SmallVec<[Version; 1]>;

/// The rows of a table, by key id.
pub struct TableRows {
    fields: Fields,
    versions: Vec<Versions>,
    /// The values of all versions. Those of a replaced version stay until the next compaction.
    values: Keys,
    /// The row count of `values` above which it is compacted.
    compaction_threshold: usize,
    /// For each key, the earliest `valid_from` that has changed since the key's last checkpoint. A
    /// delta starts there, so a new row does not rewrite the history of its key.
    unsaved_times: Mutex<Vec<i64>>,
}

/// The stored rows of some keys. The field order is part of the store format.
#[derive(Serialize, Deserialize)]
pub struct SavedRows {
    /// The columns of `values`. A reload may have added others since.
    column_names: Vec<String>,
    keys: Vec<SavedKey>,
    /// The `valid_from` and the values of the rows of all `keys`, in order.
    times: Vec<i64>,
    values: SavedKeys,
}

#[derive(Serialize, Deserialize)]
struct SavedKey {
    /// The number of the key's previous rows that precede the saved ones.
    unchanged_count: usize,
    saved_count: usize,
}

/// Sorts `versions`, and keeps the last of those that have the same `valid_from`.
fn sort_versions(versions: &mut Versions) {
    versions.sort_by_key(|version| version.valid_from);
    versions.dedup_by(|later, earlier| {
        let is_replaced = later.valid_from == earlier.valid_from;
        if is_replaced {
            *earlier = *later;
        }
        is_replaced
    });
}

/// Appends the values of `versions` from `source` to `target`, and points `versions` to the copies.
fn copy_values(versions: &mut Versions, source: &Keys, target: &mut Keys) {
    for version in versions {
        let source_row = std::mem::replace(&mut version.value_row, target.row_count() as u32);
        target.push(source, source_row as usize);
    }
}

impl TableRows {
    /// Creates a table with no keys, whose rows have the value `fields`.
    pub fn new(fields: Fields) -> Self {
        let types = fields.iter().map(|field| field.ty).collect();
        let nulls: Vec<_> = fields
            .iter()
            .map(|field| ColumnBuilder::repeat(field.ty, Value::Null, 1))
            .collect();
        Self::from_null_values(fields, Keys::encode(&types, &nulls, 1))
    }

    fn from_null_values(fields: Fields, values: Keys) -> Self {
        Self {
            fields,
            versions: Vec::new(),
            values,
            compaction_threshold: MIN_COMPACTION_ROWS,
            unsaved_times: Mutex::default(),
        }
    }

    pub fn values(&self) -> &Keys {
        &self.values
    }

    pub fn has_no_row(&self, id: u32) -> bool {
        self.versions[id as usize].is_empty()
    }

    /// Returns the row of [`Self::values`] that is valid for the key `id` at `time`.
    #[inline]
    pub fn find_value_row(&self, id: u32, time: i64) -> Option<u32> {
        let versions = &self.versions[id as usize];
        let started_count = versions.partition_point(|version| version.valid_from <= time);
        Some(versions[started_count.checked_sub(1)?].value_row)
    }

    /// Gives the key `ids[n]` the row `rows[n]` of `times` and `values`. It replaces an earlier row
    /// with the same time.
    pub fn upsert_rows(&mut self, ids: &[u32], rows: &[u32], times: &[i64], values: &Keys) {
        let mut unsorted_ids = Vec::new();
        for (&id, &row) in ids.iter().zip(rows) {
            let version = Version {
                valid_from: times[row as usize],
                value_row: self.values.row_count() as u32,
            };
            self.values.push(values, row as usize);
            let unsaved_time = &mut self.unsaved_times.get_mut()[id as usize];
            *unsaved_time = version.valid_from.min(*unsaved_time);
            let versions = &mut self.versions[id as usize];
            match versions.last_mut() {
                Some(last) if last.valid_from == version.valid_from => *last = version,
                Some(last) if last.valid_from > version.valid_from => {
                    versions.push(version);
                    unsorted_ids.push(id);
                }
                _ => versions.push(version),
            }
        }
        unsorted_ids.sort_unstable();
        unsorted_ids.dedup();
        for id in unsorted_ids {
            sort_versions(&mut self.versions[id as usize]);
        }
        self.compact_if_due();
    }

    fn compact_if_due(&mut self) {
        if self.values.row_count() > self.compaction_threshold {
            self.compact_values();
        }
    }

    /// Frees the values that no version refers to.
    fn compact_values(&mut self) {
        let mut values = self.values.take(&[NULL_ROW]);
        for versions in &mut self.versions {
            copy_values(versions, &self.values, &mut values);
        }
        self.compaction_threshold =
            MIN_COMPACTION_ROWS + 2 * values.row_count().max(self.versions.len());
        self.values = values;
    }

    /// Returns the rows of each of `ids` whose `valid_from` is at least `get_start_time(id)`.
    fn save_from(&self, ids: &[u32], mut get_start_time: impl FnMut(u32) -> i64) -> SavedRows {
        let mut keys = Vec::with_capacity(ids.len());
        let mut times = Vec::new();
        let mut value_rows = Vec::new();
        for &id in ids {
            let versions = &self.versions[id as usize];
            let start_time = get_start_time(id);
            let unchanged_count = versions.partition_point(|row| row.valid_from < start_time);
            let saved = &versions[unchanged_count..];
            times.extend(saved.iter().map(|version| version.valid_from));
            value_rows.extend(saved.iter().map(|version| version.value_row));
            keys.push(SavedKey {
                unchanged_count,
                saved_count: saved.len(),
            });
        }
        SavedRows {
            column_names: self.fields.names().map(str::to_owned).collect(),
            keys,
            times,
            values: self.values.save(&value_rows),
        }
    }

    /// Converts `saved` values with the columns `names` to the current columns. The others are null.
    fn load_values(&self, names: &[String], saved: SavedKeys) -> Result<Keys, CellError> {
        if self.fields.names().eq(names) {
            return Keys::load(self.values.types(), saved);
        }
        let find_type = |name: &String| match self.fields.index_of(name) {
            Some(column) => Ok(self.fields[column].ty),
            None => Err(CellError::State(format!(
                "the saved table has the unknown column `{name}`"
            ))),
        };
        let types = names.iter().map(find_type).collect::<Result<_, _>>()?;
        let saved = Keys::load(&types, saved)?;
        let row_count = saved.row_count();
        let saved_arrays = saved.decode(&all_ids(row_count));
        let mut arrays = Vec::new();
        for field in self.fields.iter() {
            arrays.push(match names.iter().position(|name| *name == field.name) {
                Some(column) => saved_arrays[column].clone(),
                None => ColumnBuilder::repeat(field.ty, Value::Null, row_count),
            });
        }
        Ok(Keys::encode(self.values.types(), &arrays, row_count))
    }
}

impl Clone for TableRows {
    fn clone(&self) -> Self {
        Self {
            fields: self.fields.clone(),
            versions: self.versions.clone(),
            values: self.values.clone(),
            compaction_threshold: self.compaction_threshold,
            unsaved_times: Mutex::new(self.unsaved_times.lock().clone()),
        }
    }
}

impl StateColumns for TableRows {
    type Saved = SavedRows;

    fn resize(&mut self, key_count: usize) {
        self.versions.resize(key_count, Versions::new());
        self.unsaved_times.get_mut().resize(key_count, ALL_UNSAVED);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.versions, ids, 1);
        retain_values(self.unsaved_times.get_mut(), ids, 1);
        self.compact_values();
    }

    fn save(&self, ids: &[u32]) -> Result<SavedRows, CellError> {
        Ok(self.save_from(ids, |_| ALL_UNSAVED))
    }

    fn save_checkpoint(&self, ids: &[u32], is_snapshot: bool) -> Result<SavedRows, CellError> {
        let mut unsaved_times = self.unsaved_times.lock();
        Ok(self.save_from(ids, |id| {
            let time = std::mem::replace(&mut unsaved_times[id as usize], NONE_UNSAVED);
            if is_snapshot { ALL_UNSAVED } else { time }
        }))
    }

    fn load(&mut self, ids: &[u32], saved: SavedRows) -> Result<(), CellError> {
        let create_error = || CellError::State("the saved rows of a table are incomplete".into());
        let values = self.load_values(&saved.column_names, saved.values)?;
        if saved.keys.len() != ids.len() || saved.times.len() != values.row_count() {
            return Err(create_error());
        }
        let mut rows = saved.times.into_iter().enumerate();
        for (&id, key) in ids.iter().zip(saved.keys) {
            let versions = &mut self.versions[id as usize];
            if versions.len() < key.unchanged_count || rows.len() < key.saved_count {
                return Err(create_error());
            }
            versions.truncate(key.unchanged_count);
            for (row, valid_from) in rows.by_ref().take(key.saved_count) {
                versions.push(Version {
                    valid_from,
                    value_row: self.values.row_count() as u32,
                });
                self.values.push(&values, row);
            }
            self.unsaved_times.get_mut()[id as usize] = NONE_UNSAVED;
        }
        self.compact_if_due();
        Ok(())
    }
}

impl MergeableColumns for TableRows {
    /// A newer state includes the older one, so it replaces it.
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            let mut versions = source.versions[source_id as usize].clone();
            copy_values(&mut versions, &source.values, &mut self.values);
            self.versions[target_id as usize] = versions;
            self.unsaved_times.get_mut()[target_id as usize] = ALL_UNSAVED;
        }
        self.compact_if_due();
    }

    fn take(&self, ids: &[u32]) -> Self {
        let mut copy = Self::from_null_values(self.fields.clone(), self.values.take(&[NULL_ROW]));
        copy.resize(ids.len());
        copy.merge(&all_ids(ids.len()), self, ids, 0);
        copy
    }

    fn memory_size(&self) -> usize {
        // The first version of each key is inline.
        let heap_version_count = self.values.row_count().saturating_sub(self.versions.len());
        self.versions.capacity() * (size_of::<Versions>() + size_of::<i64>())
            + heap_version_count * size_of::<Version>()
            + self.values.memory_size()
    }
}
