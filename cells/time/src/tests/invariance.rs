//! The rows and their order do not depend on workers, batches, memory or restarts.

use proptest::prelude::*;

use super::driver::CellDriver;
use super::events::{Event, Execution, create_config, generate_events, generate_execution};

fn check_invariance(settings: &str, events: &[Event], execution: Execution) {
    let expected = CellDriver::start(settings, Execution::IN_MEMORY).run_to_end(events);
    assert_eq!(
        CellDriver::start(settings, execution).run_to_end(events),
        expected
    );
}

fn generate_bounds() -> impl Strategy<Value = &'static str> {
    prop::sample::select(vec![
        "size = '4s'",
        "size = '4s'\nwait = '2s'",
        "size = '6s'\nslide = '3s'",
        "size = '6s'\nslide = '2s'\nwait = '1s'",
    ])
}

proptest! {
    #![proptest_config(create_config(20))]

    #[test]
    fn window_clauses_are_invariant(
        bounds in generate_bounds(),
        clauses in prop::sample::select(vec![
            "select.values = 'list(v)'",
            "having = 'total % 3 = 0'",
            "order_by = ['total % 4 desc']",
            "order_by = ['total % 4']\nlimit = 3",
            "select.failing = '1 / (total % 5)'",
        ]),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        let settings = format!("{bounds}\nselect.total = 'sum(v)'\nmeta = ['release', 'final']\n{clauses}");
        check_invariance(&settings, &events, execution);
    }

    #[test]
    fn filled_windows_are_invariant(
        bounds in generate_bounds(),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        let settings = format!("{bounds}\nselect.total = 'sum(v)'\nfill.total = 'previous'");
        check_invariance(&settings, &events, execution);
    }

    #[test]
    fn rollups_are_invariant(
        retention in prop::sample::select(vec!["", "retention.second = '3s'"]),
        events in generate_events(),
        execution in generate_execution(),
    ) {
        let settings = format!(
            "every = ['second', 'minute']\nrelease_on_end_data = true\n\
             select = {{ total = 'sum(v)', first = 'first(v)' }}\n{retention}"
        );
        check_invariance(&settings, &events, execution);
    }
}
