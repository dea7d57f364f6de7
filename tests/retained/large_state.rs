//! Retained records that exceed the memory budget.

use std::sync::Arc;

use weir::{MemoryPool, Options};

use super::aggregate_model::{Record, Step, Variant, compute_expected_output, create_case};
use crate::support::{summarize_rows, test_options};

/// More ids than stay in memory.
const ID_COUNT: u32 = 68_000;
const CORRECTION_COUNT: u32 = 4_000;
const KEY_COUNT: u32 = 2_000;

/// Inserts all ids, and then corrects and voids some, between enough commands to build the index.
fn generate_steps() -> Vec<Step> {
    let create_upsert = |id, seed: u32| {
        Step::Upsert(Record {
            id,
            key: seed * 7 % KEY_COUNT,
            value: (seed % 11).into(),
        })
    };
    let mut steps: Vec<_> = (0..ID_COUNT).map(|id| create_upsert(id, id)).collect();
    for index in 0..CORRECTION_COUNT {
        let id = index % 3_000 * 7_919 % ID_COUNT;
        steps.push(match index % 400 {
            399 => Step::CloseKey(index / 400),
            remainder if remainder % 7 == 0 => Step::Void { id },
            _ => create_upsert(id, index),
        });
    }
    steps
}

fn assert_matches_model(is_recomputed: bool) {
    let steps = generate_steps();
    let variant = Variant {
        is_recomputed,
        emits_changes: false,
    };
    let options = Options {
        memory: Arc::new(MemoryPool::new(8 << 20)),
        ..test_options(2, 4096)
    };
    let rows = create_case(&steps, variant).run_for_rows(&options).unwrap();
    assert!(summarize_rows(&rows) == compute_expected_output(&steps, variant));
}

#[test]
fn a_correction_subtracts_a_record_that_has_left_memory() {
    assert_matches_model(false);
}

#[test]
fn a_group_is_recomputed_from_records_that_have_left_memory() {
    assert_matches_model(true);
}
