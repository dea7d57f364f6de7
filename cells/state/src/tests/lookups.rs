//! A lookup state with a small memory budget, against a map.

use std::collections::HashMap;
use std::sync::Arc;

use weir_core::state::{MemoryPool, StateStorage, encode};
use weir_core::{CellError, Workers};

use super::spilling::Random;
use super::{Counts, MemoryStore, create_rows};
use crate::*;

const TTL: i64 = 20;

/// The time at which each key was last seen, or 0.
#[derive(Clone, Default)]
struct LastTimes(Counts);

impl StateColumns for LastTimes {
    type Saved = Vec<u64>;

    fn resize(&mut self, key_count: usize) {
        self.0.resize(key_count);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        self.0.retain_ids(ids);
    }

    fn save(&self, ids: &[u32]) -> Result<Vec<u64>, CellError> {
        self.0.save(ids)
    }

    fn load(&mut self, ids: &[u32], saved: Vec<u64>) -> Result<(), CellError> {
        self.0.load(ids, saved)
    }
}

impl MergeableColumns for LastTimes {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        self.load(target_ids, source.save(source_ids).unwrap())
            .unwrap();
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self(self.0.take(ids))
    }

    fn memory_size(&self) -> usize {
        self.0.memory_size()
    }

    fn get_update_time(&self, id: u32) -> i64 {
        self.0.0[id as usize] as i64
    }
}

fn restore(store: &MemoryStore) -> LookupState<LastTimes> {
    let empty_state = KeyedState::new([weir_core::Type::Int].into(), LastTimes::default());
    let mut state = LookupState::new(empty_state, UpdatePattern::MostlyInserts);
    state.attach_storage(store.storage.clone());
    for (&segment, entries) in &store.segments {
        for entry in entries {
            state.restore_state(segment, entry).unwrap();
        }
    }
    state
}

/// Returns a store with an empty state that has been split into shards.
fn create_store(budget_bytes: usize) -> MemoryStore {
    MemoryStore {
        segments: [(1, vec![encode(&SHARD_COUNT).unwrap()])].into(),
        files: Vec::new(),
        storage: StateStorage {
            memory: Arc::new(MemoryPool::new(budget_bytes)),
            ..StateStorage::default()
        },
    }
}

/// Sets the time of `keys` to `now`, and returns the previous time of each if it has not expired.
fn replace_times(state: &mut LookupState<LastTimes>, keys: &[i64], now: i64) -> Vec<Option<i64>> {
    let batch = KeyBatch::new(create_rows(keys.iter().copied()).keys);
    let replace_in_shard = |shard: ShardUpdate<'_, LastTimes>| -> Vec<(u32, i64)> {
        shard.state.mark_dirty(shard.ids.iter().copied());
        let times = &mut shard.state.states.0.0;
        let replace_time =
            |&id: &u32| std::mem::replace(&mut times[id as usize], now as u64) as i64;
        shard
            .rows
            .iter()
            .copied()
            .zip(shard.ids.iter().map(replace_time))
            .collect()
    };
    let mut times = state
        .update_shards(batch, &Workers::new(2), replace_in_shard)
        .unwrap()
        .concat();
    times.sort_unstable();
    let keep_unexpired = |(_, time): (u32, i64)| (time > now - TTL).then_some(time);
    times.into_iter().map(keep_unexpired).collect()
}

#[test]
fn lookups_expiry_and_restarts_match_a_map() {
    // The first budget has no room for filters, and the second only for some.
    for budget_bytes in [0, 60_000, 1 << 20, usize::MAX] {
        let mut random = Random(budget_bytes as u64);
        let mut store = create_store(budget_bytes);
        let mut state = restore(&store);
        let mut times = HashMap::new();
        let mut checkpointed = times.clone();
        for now in 100..160 {
            let key_count = [5, 300, 1200][random.next_below(3) as usize];
            let keys: Vec<i64> = (0..key_count)
                .map(|_| random.next_below(15_000) as i64)
                .collect();
            let replace_time = |&key: &i64| times.insert(key, now).filter(|&time| time > now - TTL);
            let expected: Vec<_> = keys.iter().map(replace_time).collect();
            assert_eq!(
                replace_times(&mut state, &keys, now),
                expected,
                "budget {budget_bytes}, time {now}"
            );
            state.remove_expired(now, TTL);
            match random.next_below(8) {
                0..3 => {
                    store.write_checkpoint(|writer| state.save_state(writer, &Workers::new(1)));
                    checkpointed = times.clone();
                }
                3 => {
                    state = restore(&store);
                    times = checkpointed.clone();
                }
                _ => {}
            }
        }
    }
}

#[test]
fn expired_runs_are_deleted() {
    let mut store = create_store(0);
    let mut state = restore(&store);
    let mut count_files = |state: &mut LookupState<LastTimes>| {
        store.write_checkpoint(|writer| state.save_state(writer, &Workers::new(1)));
        store.files.len()
    };
    let keys: Vec<i64> = (0..1000).collect();
    replace_times(&mut state, &keys, 100);
    replace_times(&mut state, &keys, 101);
    assert_eq!(count_files(&mut state), 2);

    state.remove_expired(101 + TTL, TTL);
    assert_eq!(count_files(&mut state), 0);
}
