//! Aggregates whose groups take kilobytes each.

use std::sync::Arc;

use weir::MemoryPool;

use super::{TestDaemon, has_state_files, sum_by_key_case};

#[test]
fn sketches_spill_long_before_65536_groups() {
    const KEY_COUNT: usize = 4200;
    let case = sum_by_key_case("select.users = 'approx_distinct(v)'");
    let mut daemon = TestDaemon::start_with(case, |settings, _| {
        settings.options.memory = Arc::new(MemoryPool::new(0));
    });
    let records: Vec<_> = (0..KEY_COUNT).map(|key| format!("k{key} 1")).collect();
    daemon.send_records(&records.join(","));
    daemon.restart();

    assert!(has_state_files(&daemon.case));
    assert_eq!(
        daemon.call_rows("GET", "sums/state?where=k = 'k7'"),
        "k7 1 1"
    );
}
