//! When a state is split into shards, and when it moves to files.

use weir_state::SHARD_COUNT;

use super::driver::CellDriver;
use super::events::{Event, Execution, KEY_COUNT, Record};

/// Starts a cell with `settings`, and takes a checkpoint after one record for each key.
fn start_with_all_keys(settings: &str, budget_bytes: usize) -> CellDriver {
    let execution = Execution {
        budget_bytes,
        ..Execution::IN_MEMORY
    };
    let mut driver = CellDriver::start(&format!("select.n = 'count(*)'\n{settings}"), execution);
    let records = (0..KEY_COUNT).map(|key| Record {
        time: 0,
        key,
        value: 1,
    });
    driver.apply_event(&Event::Records(records.collect()));
    driver.save_checkpoint();
    driver
}

#[test]
fn large_state_is_sharded_and_spills_only_above_the_budget() {
    for settings in [
        "size = '1m'",
        "size = '2m'\nslide = '1m'",
        "every = ['minute']",
    ] {
        let in_memory = start_with_all_keys(settings, usize::MAX);
        assert!(in_memory.segments.len() > SHARD_COUNT && in_memory.files.is_empty());
        assert_eq!(start_with_all_keys(settings, 1000).files.len(), 1);
    }
}

#[test]
fn fired_window_leaves_no_shard_and_no_file() {
    let mut driver = start_with_all_keys("size = '1m'\nwait = '0s'", 5000);
    assert_eq!(driver.files.len(), 1);
    driver.set_budget(usize::MAX);

    let next_record = Record {
        time: 60,
        key: 0,
        value: 1,
    };
    let output = driver.apply_event(&Event::Records(vec![next_record]));
    assert_eq!(output.rows.len(), KEY_COUNT as usize);
    driver.save_checkpoint();
    assert!(driver.segments.len() < SHARD_COUNT && driver.files.is_empty());
}
