//! Tests of incremental checkpoints and of memory estimates.

use weir_core::RowErrors;
use weir_core::state::{decode, encode};
use weir_state::all_ids;

use crate::accumulators::Accumulators;
use crate::query::Query;
use crate::test_support::{
    Random, TestRecord, build_query, create_settings, format_rows, format_text, prepare_rows,
};

const GROUP_COUNT: usize = 5;
const CALLS: &[&str] = &[
    "count(distinct v)",
    "count(distinct text)",
    "median(v) filter (where v % 3 > 0)",
    "quantile(v, 0.9)",
    "mode(v % 50)",
    "list(v)",
    "sum(v)",
];

/// Accumulators, and the checkpoint entries since their last snapshot.
struct CheckpointedGroups {
    query: Query,
    states: Accumulators,
    entries: Vec<CheckpointEntry>,
    row_count: u64,
}

struct CheckpointEntry {
    ids: Vec<u32>,
    bytes: Vec<u8>,
}

impl CheckpointedGroups {
    fn new(calls: &[&str]) -> Self {
        let query = build_query(&create_settings(calls));
        let mut states = query.create_states();
        states.resize(GROUP_COUNT);
        Self {
            query,
            states,
            entries: Vec::new(),
            row_count: 0,
        }
    }

    /// Adds `values` to the group `id`, as rows or as a pre-aggregated state.
    fn add_values(&mut self, id: u32, values: impl Iterator<Item = i64>, is_merge: bool) {
        let records: Vec<_> = values.map(|value| TestRecord { key: 0, value }).collect();
        let rows = prepare_rows(&self.query, &records);
        if is_merge {
            let source = self.query.aggregate_batch(&rows);
            self.states
                .merge(&[id], &source.states, &[0], self.row_count);
        } else {
            let ids = vec![id; records.len()];
            self.states.update(&ids, &rows.arguments, 0, self.row_count);
        }
        self.row_count += records.len() as u64;
    }

    /// Returns the size of the new entry.
    fn save_entry(&mut self, ids: Vec<u32>, is_snapshot: bool) -> usize {
        if is_snapshot {
            self.entries.clear();
        }
        let bytes = encode(&self.states.save_checkpoint(&ids, is_snapshot).unwrap()).unwrap();
        let byte_count = bytes.len();
        self.entries.push(CheckpointEntry { ids, bytes });
        byte_count
    }

    fn restore_states(&self) -> Accumulators {
        let mut states = self.query.create_states();
        states.resize(GROUP_COUNT);
        for entry in &self.entries {
            states
                .load(&entry.ids, &decode(&entry.bytes).unwrap())
                .unwrap();
        }
        states
    }
}

fn evaluate_all(states: &Accumulators) -> Vec<String> {
    let ids = all_ids(states.len());
    let columns: Vec<_> = (0..states.calls().len())
        .map(|call| states.evaluate_call(call, &ids, &mut RowErrors::default()))
        .collect();
    format_rows(&columns, ids.len())
}

#[test]
fn restored_states_equal_the_states_at_the_checkpoint() {
    for seed in 0..12 {
        let mut random = Random(seed);
        let mut groups = CheckpointedGroups::new(CALLS);
        let mut dirty_ids = Vec::new();
        for step in 0..120 {
            let id = random.next_below(GROUP_COUNT) as u32;
            match random.next_below(12) {
                0 => groups.states.reset_groups(&[id]),
                1 => {
                    let source_id = (id + 1) % GROUP_COUNT as u32;
                    groups.states.merge_within(id, source_id);
                    dirty_ids.push(source_id);
                }
                2 => groups.states = groups.states.clone(),
                3..6 => {
                    dirty_ids.sort_unstable();
                    dirty_ids.dedup();
                    let ids = std::mem::take(&mut dirty_ids);
                    match random.next_below(8) {
                        0 => groups.save_entry(all_ids(GROUP_COUNT), true),
                        _ => groups.save_entry(ids, false),
                    };
                    let restored = groups.restore_states();
                    let expected = evaluate_all(&groups.states);
                    assert_eq!(
                        evaluate_all(&restored),
                        expected,
                        "seed {seed}, step {step}"
                    );
                    if random.next_below(3) == 0 {
                        groups.states = restored;
                    }
                }
                choice => {
                    let value_count = 1 + random.next_below(50);
                    let values = (0..value_count).map(|_| random.next_below(300) as i64);
                    groups.add_values(id, values, choice % 2 == 0);
                }
            }
            dirty_ids.push(id);
        }
    }
}

#[test]
fn delta_size_depends_only_on_the_new_values() {
    let mut groups = CheckpointedGroups::new(CALLS);
    groups.add_values(1, 0..10_000, false);
    assert!(groups.save_entry(all_ids(GROUP_COUNT), true) > 300_000);

    groups.add_values(1, 10_000..10_010, true);
    groups.states = groups.states.clone();
    assert!(groups.save_entry(vec![1], false) < 1000);

    groups.states = groups.restore_states();
    groups.add_values(1, 10_010..10_020, false);
    assert!(groups.save_entry(vec![1], false) < 1000);
}

#[test]
fn increments_follow_renumbered_groups() {
    let mut groups = CheckpointedGroups::new(&["count(*)", "list(v)"]);
    groups.add_values(1, 0..100, false);
    groups.add_values(3, 100..200, false);
    groups.save_entry(all_ids(GROUP_COUNT), true);
    let mut restored = groups.restore_states();
    groups.add_values(3, 200..205, false);

    groups.states.retain_ids(&[3, 4]);
    restored.retain_ids(&[3, 4]);
    let delta = groups.states.save_checkpoint(&[0], false).unwrap();
    restored.load(&[0], &delta).unwrap();
    assert!(encode(&delta).unwrap().len() < 100);
    assert_eq!(evaluate_all(&restored), evaluate_all(&groups.states));
}

#[test]
fn memory_size_includes_the_heap() {
    let text_bytes = format_text(0).len();
    for (call, min_bytes) in [
        ("count(distinct v)", 8000),
        ("count(distinct text)", 1000 * text_bytes),
        ("median(v)", 8000),
        ("mode(text)", 1000 * text_bytes),
        ("list(text)", 1000 * text_bytes),
        ("approx_distinct(v)", 8000),
        ("approx_quantile(v, 0.5)", 1000),
        ("max(text)", text_bytes),
        ("last(text)", text_bytes),
    ] {
        let mut groups = CheckpointedGroups::new(&[call]);
        let empty_bytes = groups.states.memory_size();
        groups.add_values(0, 0..1000, false);
        let added_bytes = groups.states.memory_size() - empty_bytes;
        assert!(
            (min_bytes..8 * min_bytes).contains(&added_bytes),
            "{call}: {added_bytes}"
        );
    }
}
