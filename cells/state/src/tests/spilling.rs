//! A sharded state with a small memory budget, against a map.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use weir_core::state::{MemoryPool, StateStorage};
use weir_core::{CellError, Column, ColumnBuilder, Type, Value, Workers};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Counts, MemoryStore};
use crate::*;

/// A customer and a meter.
type Key = (Option<String>, i64);

pub(super) struct Random(pub u64);

impl Random {
    pub fn next_below(&mut self, bound: u64) -> u64 {
        self.0 = xxh3_64_with_seed(&[], self.0);
        self.0 % bound
    }

    fn next_key(&mut self) -> Key {
        (
            format_customer(self.next_below(3000)),
            self.next_below(4) as i64 - 1,
        )
    }
}

/// The names cover null and each encoding of a string's length.
fn format_customer(number: u64) -> Option<String> {
    let width = [0, 12, 13, 253, 254, 300]
        .get(number as usize % 64)
        .unwrap_or(&0);
    (number > 0).then(|| format!("{number:width$}"))
}

fn encode_keys(keys: &[Key], column_count: usize) -> Keys {
    let mut customers = ColumnBuilder::new(Type::String, keys.len());
    for (customer, _) in keys {
        customers.push(customer.as_deref().map_or(Value::Null, Value::Text));
    }
    let meters = ColumnBuilder::from_ints(Type::Int, keys.iter().map(|key| key.1).collect());
    let types = [Type::String, Type::Int][..column_count].into();
    Keys::encode(
        &types,
        &[customers.finish(), meters][..column_count],
        keys.len(),
    )
}

fn decode_keys(keys: &Keys, ids: &[u32]) -> Vec<Key> {
    let columns = keys.decode(ids);
    let customers = Column::new(&columns[0]);
    let meters = Column::new(&columns[1]).as_integers().to_vec();
    let decode_key = |row: usize| match customers.get(row) {
        Value::Text(customer) => (Some(customer.to_owned()), meters[row]),
        _ => (None, meters[row]),
    };
    (0..ids.len()).map(decode_key).collect()
}

struct TestState {
    state: ShardedState<Counts>,
    store: MemoryStore,
    workers: Workers,
}

impl TestState {
    /// Returns an empty state that has been split into shards.
    fn new(budget_bytes: usize) -> Self {
        let storage = StateStorage {
            memory: Arc::new(MemoryPool::new(budget_bytes)),
            ..StateStorage::default()
        };
        let store = MemoryStore {
            storage,
            ..MemoryStore::default()
        };
        let mut state = Self::restore(&store);
        let header = weir_core::state::encode(&([0_u64; 3], SHARD_COUNT)).unwrap();
        state.restore_state(1, &header).unwrap();
        Self {
            state,
            store,
            workers: Workers::new(2),
        }
    }

    fn restore(store: &MemoryStore) -> ShardedState<Counts> {
        let empty_state = KeyedState::new([Type::String, Type::Int].into(), Counts::default());
        let mut state = ShardedState::new(empty_state);
        state.attach_storage(store.storage.clone());
        for (&segment, entries) in &store.segments {
            for entry in entries {
                state.restore_state(segment, entry).unwrap();
            }
        }
        state
    }

    fn count_keys(&mut self, keys: &[Key]) {
        let rows = KeyedRows {
            keys: encode_keys(keys, 2),
            arguments: Arguments {
                columns: Vec::new(),
                positions: None,
            },
        };
        self.state
            .accumulate(ShardInput::Rows(rows), &self.workers)
            .unwrap();
    }

    fn write_checkpoint(&mut self) {
        self.store
            .write_checkpoint(|writer| self.state.save_state(writer, &self.workers));
    }

    fn read_counts(&mut self, selection: &KeySelection) -> Result<Vec<(Key, u64)>, CellError> {
        let snapshot = self.state.create_snapshot(&self.workers)?;
        let mut counts = Vec::new();
        for page in snapshot.into_pages(selection, &self.workers) {
            let KeyedPage { state, ids } = page?;
            counts.extend(
                decode_keys(state.keys(), &ids)
                    .into_iter()
                    .zip(state.states.take(&ids).0),
            );
        }
        Ok(counts)
    }

    fn read_sorted_counts(&mut self, selection: &KeySelection) -> Vec<(Key, u64)> {
        let mut counts = self.read_counts(selection).unwrap();
        counts.sort();
        counts
    }

    /// Counts `batch_count` batches of random keys.
    fn fill(&mut self, batch_count: usize) {
        let mut random = Random(1);
        for _ in 0..batch_count {
            self.count_keys(&(0..1000).map(|_| random.next_key()).collect::<Vec<_>>());
        }
    }

    fn read_stored_bytes(&self) -> Vec<u8> {
        let mut bytes: Vec<u8> = self
            .store
            .segments
            .values()
            .flatten()
            .flatten()
            .copied()
            .collect();
        for file in &self.store.files {
            let mut content = vec![0; file.wait_until_written().unwrap() as usize];
            file.as_file().read_exact_at(&mut content, 0).unwrap();
            bytes.extend(content);
        }
        bytes
    }
}

#[test]
fn random_operations_and_restarts_match_a_map() {
    for (seed, budget_bytes) in [(1, 0), (2, 1 << 20), (3, 2 << 20), (4, usize::MAX)] {
        let mut random = Random(seed);
        let mut tested = TestState::new(budget_bytes);
        tested.write_checkpoint();
        let mut expected = BTreeMap::<Key, u64>::new();
        let mut checkpointed = expected.clone();
        for step in 0..80 {
            let key_count = [3, 40, 800][random.next_below(3) as usize];
            let keys: Vec<Key> = (0..key_count).map(|_| random.next_key()).collect();
            match random.next_below(12) {
                0..5 => {
                    tested.count_keys(&keys);
                    for key in keys {
                        *expected.entry(key).or_default() += 1;
                    }
                }
                5 | 6 => {
                    tested
                        .state
                        .remove_keys(&encode_keys(&keys, 2), &tested.workers)
                        .unwrap();
                    for key in &keys {
                        expected.remove(key);
                    }
                }
                7 | 8 => {
                    tested.write_checkpoint();
                    checkpointed = expected.clone();
                }
                9 => {
                    tested.state = TestState::restore(&tested.store);
                    expected = checkpointed.clone();
                }
                choice => {
                    let keys = &keys[..keys.len().min(40)];
                    let column_count = choice as usize - 9;
                    let is_selected = |key: &Key| {
                        keys.iter().any(|other| {
                            other.0 == key.0 && (column_count == 1 || other.1 == key.1)
                        })
                    };
                    let mut selected = Vec::from_iter(expected.clone());
                    selected.retain(|(key, _)| is_selected(key));
                    let selection = KeySelection::Prefixes(encode_keys(keys, column_count));
                    assert_eq!(
                        tested.read_sorted_counts(&selection),
                        selected,
                        "seed {seed}, step {step}"
                    );
                }
            }
        }
        assert_eq!(
            tested.read_sorted_counts(&KeySelection::All),
            Vec::from_iter(expected),
            "seed {seed}"
        );
    }
}

#[test]
fn key_order_does_not_depend_on_the_budget() {
    let mut in_memory = TestState::new(usize::MAX);
    let mut spilled = TestState::new(0);
    in_memory.fill(10);
    spilled.fill(10);
    spilled.write_checkpoint();

    assert!(!spilled.store.files.is_empty());
    assert_eq!(
        spilled.read_counts(&KeySelection::All).unwrap(),
        in_memory.read_counts(&KeySelection::All).unwrap()
    );
}

#[test]
fn a_restored_table_above_the_budget_spills_at_the_next_checkpoint() {
    let mut tested = TestState::new(usize::MAX);
    tested.fill(3);
    tested.write_checkpoint();
    assert!(tested.store.files.is_empty());

    tested.store.storage.memory.set_budget(1 << 16);
    tested.state = TestState::restore(&tested.store);
    tested.write_checkpoint();
    assert_eq!(tested.store.files.len(), 1);
}

#[test]
fn compaction_bounds_the_number_of_runs() {
    let mut tested = TestState::new(0);
    tested.write_checkpoint();
    tested.fill(70);
    tested.write_checkpoint();
    assert!(
        (1..=48).contains(&tested.store.files.len()),
        "{}",
        tested.store.files.len()
    );
}

#[test]
fn key_count_is_estimated_across_runs() {
    let mut tested = TestState::new(0);
    tested.fill(30);
    let mut writer = weir_core::state::StateWriter::default();
    tested
        .state
        .save_state(&mut writer, &tested.workers)
        .unwrap();

    let key_count = tested.read_sorted_counts(&KeySelection::All).len() as u64;
    let estimate = writer.key_count.unwrap();
    assert!(
        estimate.abs_diff(key_count) < key_count / 4,
        "{estimate} for {key_count}"
    );
}

#[test]
fn erasure_leaves_no_trace_of_live_or_removed_keys() {
    for budget_bytes in [0, usize::MAX] {
        let erased_keys = [0, 1].map(|meter| (Some("erased-customer".to_owned()), meter));
        let mut tested = TestState::new(budget_bytes);
        tested.count_keys(&erased_keys);
        tested.fill(3);
        tested.write_checkpoint();
        tested
            .state
            .remove_keys(&encode_keys(&erased_keys[..1], 2), &tested.workers)
            .unwrap();
        tested.write_checkpoint();
        let has_trace = |tested: &TestState| {
            tested
                .read_stored_bytes()
                .windows(6)
                .any(|bytes| bytes == b"erased")
        };
        assert!(has_trace(&tested));
        let mut expected = tested.read_sorted_counts(&KeySelection::All);
        expected.retain(|(key, _)| *key != erased_keys[1]);

        let is_erased = move |keys: &Keys| -> Vec<bool> {
            let keys = decode_keys(keys, &all_ids(keys.row_count()));
            keys.iter().map(|key| erased_keys.contains(key)).collect()
        };
        assert_eq!(
            tested
                .state
                .erase_keys(&is_erased, &tested.workers)
                .unwrap(),
            1
        );
        tested.write_checkpoint();

        assert!(!has_trace(&tested));
        tested.state = TestState::restore(&tested.store);
        assert_eq!(tested.read_sorted_counts(&KeySelection::All), expected);
    }
}

#[test]
fn a_corrupt_block_is_an_error() {
    let mut tested = TestState::new(0);
    tested.fill(1);
    tested.write_checkpoint();
    tested.store.files[0]
        .as_file()
        .write_all_at(b"corrupt", 10)
        .unwrap();

    let error = tested.read_counts(&KeySelection::All).unwrap_err();
    assert_eq!(error.kind(), weir_core::CellErrorKind::State);
}
