mod lookups;
mod spilling;

use std::collections::BTreeMap;
use std::sync::Arc;

use weir_core::state::{
    SegmentId, StateChange, StateFile, StateStorage, StateWriter, decode, encode,
};
use weir_core::{CellError, Column, ColumnBuilder, Type, Workers};

use crate::*;

/// The number of rows of each key.
#[derive(Clone, Default)]
struct Counts(Vec<u64>);

impl StateColumns for Counts {
    type Saved = Vec<u64>;

    fn resize(&mut self, key_count: usize) {
        self.0.resize(key_count, 0);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.0, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<u64>, CellError> {
        Ok(self.take(ids).0)
    }

    fn load(&mut self, ids: &[u32], saved: Vec<u64>) -> Result<(), CellError> {
        for (&id, count) in ids.iter().zip(saved) {
            self.0[id as usize] = count;
        }
        Ok(())
    }
}

impl MergeableColumns for Counts {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.0[target_id as usize] += source.0[source_id as usize];
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self(ids.iter().map(|&id| self.0[id as usize]).collect())
    }

    fn memory_size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

impl AccumulatorColumns for Counts {
    fn update(&mut self, ids: &[u32], _: &Arguments, _: usize, _: u64) {
        for &id in ids {
            self.0[id as usize] += 1;
        }
    }

    fn grows_with_rows(&self) -> bool {
        false
    }
}

/// The last checkpoint.
#[derive(Default)]
struct MemoryStore {
    segments: BTreeMap<SegmentId, Vec<Vec<u8>>>,
    /// The files of the last checkpoint.
    files: Vec<Arc<StateFile>>,
    storage: StateStorage,
}

impl MemoryStore {
    fn write_checkpoint(&mut self, save: impl FnOnce(&mut StateWriter) -> Result<(), CellError>) {
        let mut writer = StateWriter::default();
        save(&mut writer).unwrap();
        for file in &writer.files {
            file.wait_until_written().unwrap();
        }
        self.files = writer.files;
        for change in writer.changes {
            match change {
                StateChange::Append(segment, entry) => {
                    self.segments.entry(segment).or_default().push(entry)
                }
                StateChange::Clear(segments) => self
                    .segments
                    .retain(|segment, _| !segments.contains(segment)),
            }
        }
    }

    fn restore_keyed_state(&self) -> KeyedState<Counts> {
        let mut state = create_state();
        for entry in &self.segments[&0] {
            state.restore_state(entry).unwrap();
        }
        state
    }

    fn restore_sharded_state(&self) -> ShardedState<Counts> {
        let mut state = ShardedState::new(create_state());
        state.attach_storage(self.storage.clone());
        for (&segment, entries) in &self.segments {
            for entry in entries {
                state.restore_state(segment, entry).unwrap();
            }
        }
        state
    }
}

fn create_state() -> KeyedState<Counts> {
    KeyedState::new([Type::Int].into(), Counts::default())
}

fn create_rows(keys: impl IntoIterator<Item = i64>) -> KeyedRows {
    let column = ColumnBuilder::from_ints(Type::Int, keys.into_iter().collect());
    let row_count = column.len();
    KeyedRows {
        keys: Keys::encode(&[Type::Int].into(), &[column], row_count),
        arguments: Arguments {
            columns: Vec::new(),
            positions: None,
        },
    }
}

fn count_keys(state: &mut KeyedState<Counts>, keys: impl IntoIterator<Item = i64>) {
    let rows = create_rows(keys);
    state.accumulate_rows(&rows, 0..rows.row_count(), 0);
}

/// Each key with its count, by id.
fn list_counts(state: &KeyedState<Counts>) -> Vec<(i64, u64)> {
    let columns = state.keys().decode(&all_ids(state.len()));
    let keys = Column::new(&columns[0]).as_integers().to_vec();
    keys.into_iter().zip(state.states.0.clone()).collect()
}

fn collect_counts(state: &mut ShardedState<Counts>) -> BTreeMap<i64, u64> {
    let workers = Workers::new(1);
    let snapshot = state.create_snapshot(&workers).unwrap();
    let pages = snapshot
        .into_pages(&KeySelection::All, &workers)
        .map(Result::unwrap);
    pages
        .flat_map(|page| list_counts(&page.state.take(&page.ids)))
        .collect()
}

/// Counts each of 70,000 keys once, which splits the state.
fn create_sharded_state(store: &MemoryStore, workers: &Workers) -> ShardedState<Counts> {
    let mut state = store.restore_sharded_state();
    state
        .accumulate(ShardInput::Rows(create_rows(0..70_000)), workers)
        .unwrap();
    assert_eq!(state.unsharded_key_count(), None);
    state
}

#[test]
fn a_later_checkpoint_has_only_the_dirty_keys() {
    let mut store = MemoryStore::default();
    let mut state = create_state();
    count_keys(&mut state, [7, 8, 9]);
    store.write_checkpoint(|writer| state.save_state(0, writer));
    count_keys(&mut state, [8, 10]);
    store.write_checkpoint(|writer| state.save_state(0, writer));

    let mut second_entry = create_state();
    second_entry.restore_state(&store.segments[&0][1]).unwrap();
    assert_eq!(list_counts(&second_entry), [(8, 2), (10, 1)]);
    assert_eq!(
        list_counts(&store.restore_keyed_state()),
        [(7, 1), (8, 2), (9, 1), (10, 1)]
    );
}

#[test]
fn a_copy_on_write_preserves_the_dirty_set() {
    let mut store = MemoryStore::default();
    let mut state = Arc::new(create_state());
    store.write_checkpoint(|writer| state.save_state(0, writer));
    count_keys(Arc::make_mut(&mut state), [7]);
    let snapshot = state.clone();
    count_keys(Arc::make_mut(&mut state), [8]);
    store.write_checkpoint(|writer| state.save_state(0, writer));

    assert_eq!(list_counts(&snapshot), [(7, 1)]);
    assert_eq!(list_counts(&store.restore_keyed_state()), [(7, 1), (8, 1)]);
}

#[test]
fn expired_keys_are_deleted_from_the_checkpoint_once_they_exceed_the_threshold() {
    let mut store = MemoryStore::default();
    let mut state = create_state();
    count_keys(&mut state, [1, 2, 2, 3, 4, 4]);
    store.write_checkpoint(|writer| state.save_state(0, writer));
    let is_expired = |counts: &Counts, id: u32| counts.0[id as usize] == 1;

    state.remove_expired(0.5, is_expired);
    assert_eq!(state.len(), 4);

    state.remove_expired(0.25, is_expired);
    store.write_checkpoint(|writer| state.save_state(0, writer));
    assert_eq!(list_counts(&store.restore_keyed_state()), [(2, 2), (4, 2)]);
}

#[test]
fn a_removal_is_checkpointed_without_the_other_keys() {
    let mut store = MemoryStore::default();
    let mut state = create_state();
    count_keys(&mut state, [7, 8, 9, 10]);
    store.write_checkpoint(|writer| state.save_state(0, writer));
    count_keys(&mut state, [8, 10]);
    state.remove_ids(&[0, 1]);
    count_keys(&mut state, [8]);
    store.write_checkpoint(|writer| state.save_state(0, writer));

    let mut last_entry = create_state();
    last_entry.restore_state(&store.segments[&0][2]).unwrap();
    assert_eq!(list_counts(&last_entry), [(10, 2), (8, 1)]);
    assert_eq!(
        list_counts(&store.restore_keyed_state()),
        [(9, 1), (10, 2), (8, 1)]
    );
}

#[test]
fn retained_values_and_ids_move_to_the_front() {
    let mut values = vec![0, 1, 10, 11, 20, 21, 30, 31];
    retain_values(&mut values, &[1, 3], 2);
    assert_eq!(values, [10, 11, 30, 31]);
    assert_eq!(map_retained_ids(&[1, 3], 4), [0, 0, 0, 1]);
}

#[test]
fn a_sharded_checkpoint_includes_buffered_rows() {
    let workers = Workers::new(2);
    let mut store = MemoryStore::default();
    let mut state = create_sharded_state(&store, &workers);
    store.write_checkpoint(|writer| state.save_state(writer, &workers));
    state
        .accumulate(ShardInput::Rows(create_rows([5, -1])), &workers)
        .unwrap();
    store.write_checkpoint(|writer| state.save_state(writer, &workers));

    let counts = collect_counts(&mut store.restore_sharded_state());
    assert_eq!(counts.len(), 70_001);
    assert_eq!(counts[&5], 2);
}

#[test]
fn a_checkpoint_after_a_reset_deletes_all_shards() {
    let workers = Workers::new(1);
    let mut store = MemoryStore::default();
    let mut state = create_sharded_state(&store, &workers);
    store.write_checkpoint(|writer| state.save_state(writer, &workers));
    state.reset();
    store.write_checkpoint(|writer| state.save_state(writer, &workers));

    assert!(collect_counts(&mut store.restore_sharded_state()).is_empty());
}

#[test]
fn merging_all_partials_restores_the_split_state() {
    let workers = Workers::new(1);
    let mut state = create_sharded_state(&MemoryStore::default(), &workers);
    let expected = collect_counts(&mut state);
    let mut merged = ShardedState::new(create_state());
    for partial in state.split_state(3, &workers).unwrap() {
        merged.merge_state(&partial, &workers).unwrap();
    }
    assert_eq!(collect_counts(&mut merged), expected);
    assert!(collect_counts(&mut state).is_empty());
}

#[test]
fn a_stored_shard_count_must_be_1_or_128() {
    let restore_header = |shard_count: usize| {
        let row_counts = [0_u64; 3];
        let header = encode(&(row_counts, shard_count)).unwrap();
        ShardedState::new(create_state()).restore_state(1, &header)
    };
    for shard_count in [1, 128] {
        assert!(restore_header(shard_count).is_ok(), "{shard_count}");
    }
    for shard_count in [0, 2, 1 << 50] {
        assert!(restore_header(shard_count).is_err(), "{shard_count}");
    }
}

#[test]
fn at_most_one_stored_key_may_have_no_columns() {
    let load_keys = |row_count: u64| {
        let words: Vec<u128> = Vec::new();
        let arena = "";
        let saved = decode(&encode(&(row_count, words, arena)).unwrap()).unwrap();
        KeyTable::new([].into()).load(saved)
    };
    assert_eq!(load_keys(1).unwrap(), [0]);
    assert!(load_keys(1 << 50).is_err());
}
