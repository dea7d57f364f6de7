//! After an erasure, no checkpoint entry or file has the key.

use std::io::{Read, Seek};

use weir_core::EraseOutcome;

use super::driver::CellDriver;
use super::events::{Condition, Event, Execution, KEY_COUNT, Record, format_customer};

const ERASED_KEY: i64 = 7;
const CLOSED_KEY: i64 = 9;
const RETAINED_KEY: i64 = 11;

/// Returns whether the last checkpoint has the customer of `key`.
fn is_stored(driver: &CellDriver, key: i64) -> bool {
    let mut bytes: Vec<u8> = driver
        .segments
        .values()
        .flatten()
        .flatten()
        .copied()
        .collect();
    for file in &driver.files {
        file.as_file().rewind().unwrap();
        file.as_file().read_to_end(&mut bytes).unwrap();
    }
    let customer = format_customer(key).into_bytes();
    bytes
        .windows(customer.len())
        .any(|window| window == customer)
}

/// Checks the erasure of one key that has `expected_count` items, and of one that has been closed.
fn check_erasure(settings: &str, budget_bytes: usize, expected_count: u64) {
    let execution = Execution {
        budget_bytes,
        ..Execution::IN_MEMORY
    };
    let mut driver = CellDriver::start(&format!("select.total = 'sum(v)'\n{settings}"), execution);
    for time in [0, 100, 101] {
        let records = (0..KEY_COUNT).map(|key| Record {
            time,
            key,
            value: 1,
        });
        driver.apply_event(&Event::Records(records.collect()));
        driver.save_checkpoint();
    }
    driver.apply_event(&Event::Close(Condition::Key(CLOSED_KEY)));
    driver.save_checkpoint();
    assert!(is_stored(&driver, ERASED_KEY));

    assert_eq!(
        driver.erase_customer(ERASED_KEY),
        EraseOutcome::Removed(expected_count)
    );
    driver.erase_customer(CLOSED_KEY);
    driver.save_checkpoint();
    assert!(!is_stored(&driver, ERASED_KEY) && !is_stored(&driver, CLOSED_KEY));
    assert!(is_stored(&driver, RETAINED_KEY));
}

#[test]
fn window_erases_panes_and_fill_history() {
    for budget_bytes in [usize::MAX, 1] {
        check_erasure("size = '1m'", budget_bytes, 2);
        check_erasure("size = '1m'\nwait = '0s'", budget_bytes, 1);
        check_erasure(
            "size = '1m'\nwait = '0s'\nfill.total = '0'",
            budget_bytes,
            2,
        );
    }
}

#[test]
fn window_erases_open_and_fired_sessions() {
    check_erasure("gap = '10s'", usize::MAX, 2);
    check_erasure("gap = '10s'\nwait = '0s'", usize::MAX, 1);
}

#[test]
fn rollup_erases_every_granularity() {
    for budget_bytes in [usize::MAX, 1] {
        check_erasure("every = ['minute', 'hour']", budget_bytes, 3);
    }
}

#[test]
fn period_erases_only_its_own_sequence() {
    let start_period = |sequence_field: &str| {
        let settings = format!("time = 'ts'\nevery = '1m'\nsequence = '{sequence_field}'");
        let mut driver = CellDriver::start(&settings, Execution::IN_MEMORY);
        let record = Record {
            time: 0,
            key: ERASED_KEY,
            value: 1,
        };
        driver.apply_event(&Event::Records(vec![record]));
        driver
    };
    assert_eq!(
        start_period("region").erase_customer(ERASED_KEY),
        EraseOutcome::Unsearchable
    );

    let mut driver = start_period("customer");
    assert_eq!(
        driver.erase_customer(RETAINED_KEY),
        EraseOutcome::Removed(0)
    );
    driver.save_checkpoint();
    assert!(is_stored(&driver, ERASED_KEY));
    assert_eq!(driver.erase_customer(ERASED_KEY), EraseOutcome::Removed(1));
    driver.save_checkpoint();
    assert!(!is_stored(&driver, ERASED_KEY));
}
