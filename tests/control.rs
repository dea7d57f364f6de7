//! Release and reset commands, along chains and diamonds of cells.

use crate::support::{OUT, TestCase, file_source_spec, summarize_rows, test_options};

const ALL_TO_SUMS: &str = "Record = 'sums', AggregationRelease = 'sums', AggregationReset = 'sums'";
const GROUP_BY_KEY: &str = "group_by = ['k']";
const RELEASE_AT_END: &str = "release_on_end_data = true";

/// Sends the `steps` through a trigger with these `routes` to `cells`. A step is a record such as
/// `a=1`, or one of the commands `release`, `reset` and `release+reset`.
fn create_case(steps: &str, routes: &str, cells: &str) -> TestCase {
    let mut csv = "k,v\n".to_owned();
    for step in steps.split(' ') {
        let (key, value) = step.split_once('=').unwrap_or((step, ""));
        csv += &format!("{key},{value}\n");
    }
    let source = file_source_spec("in.csv", "k = 'string', v = 'int'", "'control'");
    let trigger = format!(
        r#"[cells.control]
           type = 'trigger'
           release_when = "k in ('release', 'release+reset')"
           reset_when = "k in ('reset', 'release+reset')"
           route = {{ {routes} }}
        "#
    );
    TestCase::new(source + &trigger + cells + OUT).with_file("in.csv", csv)
}

/// Returns the spec of an aggregate `name` that sums `v` and routes its results to `targets`.
fn format_sum_cell(name: &str, settings: &str, targets: &str) -> String {
    format!(
        "
        [cells.{name}]
        type = 'aggregate'
        select.v = 'sum(v)'
        {settings}
        route.AggregationResult = {targets}
        "
    )
}

#[test]
fn emit_changes_sends_only_the_groups_with_new_records() {
    let settings = "group_by = ['k']\nemit = 'changes'\nmeta = ['release']";
    let case = create_case(
        "a=1 b=2 release a=4 release release b=8 release+reset b=1 release",
        ALL_TO_SUMS,
        &format_sum_cell("sums", settings, "'out'"),
    );
    // Each row has the key, the sum and the release number.
    assert_eq!(
        case.summarize_output(),
        "a 1 1 | b 2 1 | a 5 2 | a 5 4 | b 10 4 | b 1 5"
    );
}

#[test]
fn emit_changes_sends_every_group_in_a_final_release() {
    let settings = format!("{GROUP_BY_KEY}\n{RELEASE_AT_END}\nemit = 'changes'\nmeta = ['final']");
    let cells = format_sum_cell("sums", &settings, "'out'");
    for steps in ["a=5 b=7 release b=1 release+reset", "a=5 b=7 release b=1"] {
        assert_eq!(
            create_case(steps, ALL_TO_SUMS, &cells).summarize_output(),
            "a 5 false | b 7 false | a 5 true | b 8 true"
        );
    }
}

#[test]
fn a_cumulative_upstream_release_is_replaced_finalized_or_retracted() {
    let cells = format_sum_cell("sums", GROUP_BY_KEY, "'cell'")
        + &format_sum_cell("cell", RELEASE_AT_END, "'out'");
    for (steps, expected_total) in [
        ("a=1 release b=2 release", "3"),
        (
            "a=1 release b=2 release+reset a=4 release a=8 release",
            "15",
        ),
        ("a=1 release+reset b=2 release reset", "1"),
        ("a=1 release reset", ""),
    ] {
        let case = create_case(steps, ALL_TO_SUMS, &cells);
        assert_eq!(case.summarize_output(), expected_total, "{steps}");
        let rows_after_restarts = case.run_restarting(&test_options(1, 1));
        assert_eq!(
            summarize_rows(&rows_after_restarts),
            expected_total,
            "{steps}"
        );
    }
}

#[test]
fn a_release_propagates_in_topological_order_through_a_diamond() {
    let filters = "
        [cells.low]
        type = 'filter'
        where = 'v < 4'
        route.Record = 'grand'
        [cells.high]
        type = 'filter'
        where = 'v >= 4'
        route.Record = 'grand'";
    let cells = format_sum_cell("sums", GROUP_BY_KEY, "['low', 'high']")
        + filters
        + &format_sum_cell("grand", "", "'out'");
    let routes = "Record = 'sums', AggregationRelease = ['grand', 'sums'], \
                  AggregationReset = ['sums', 'grand']";
    let steps = "a=1 b=4 release a=8 release b=16 release+reset a=2 release";
    assert_eq!(
        create_case(steps, routes, &cells).summarize_output(),
        "5 | 13 | 29 | 2"
    );
}

#[test]
fn a_command_stays_in_order_with_records_that_take_a_longer_route() {
    let transforms = "
        [cells.double]
        type = 'map'
        set.v = 'v * 2'
        route.Record = 'once'
        [cells.once]
        type = 'dedupe'
        by = ['v']
        route.Record = 'sums'";
    let cells = transforms.to_owned() + &format_sum_cell("sums", "", "'out'");
    let routes = "Record = 'double', AggregationRelease = 'sums', AggregationReset = 'sums'";
    let steps = "a=1 a=2 release+reset a=2 a=4 release a=8 reset a=16 release+reset";
    assert_eq!(
        create_case(steps, routes, &cells).summarize_output(),
        "6 | 8 | 32"
    );
}

#[test]
fn resending_totals_that_were_released_with_reset_fails() {
    let routes =
        "Record = 'sums', AggregationRelease = ['sums', 'grand'], AggregationReset = 'grand'";
    let cells = format_sum_cell("sums", "", "'grand'") + &format_sum_cell("grand", "", "'out'");
    let case = create_case("a=1 release+reset a=2 release+reset", routes, &cells);
    case.assert_fails(&["`grand`", "again", "route the reset"]);
}

#[test]
fn resent_totals_are_detected_through_an_intermediate_aggregate_that_is_reset() {
    let routes = "Record = 'sums', AggregationRelease = ['sums', 'middle', 'grand'], \
                  AggregationReset = ['middle', 'grand']";
    let cells = format_sum_cell("sums", "", "'middle'")
        + &format_sum_cell("middle", "", "'grand'")
        + &format_sum_cell("grand", "", "'out'");
    let case = create_case("a=10 release+reset a=1 release+reset", routes, &cells);
    case.assert_fails(&["again"]);
}

#[test]
fn routing_cumulative_releases_to_a_dedupe_fails_at_load() {
    let dedupe = "[cells.once]\ntype = 'dedupe'\nby = ['v']\nroute.Record = 'out'";
    let cells = format_sum_cell("sums", "", "'once'") + dedupe;
    create_case("a=1", ALL_TO_SUMS, &cells).assert_fails(&["`once`", "counted twice"]);
}

#[test]
fn routing_changes_to_an_aggregate_fails_at_load() {
    let cells = format_sum_cell("sums", "emit = 'changes'", "'grand'")
        + &format_sum_cell("grand", RELEASE_AT_END, "'out'");
    create_case("a=1", ALL_TO_SUMS, &cells).assert_fails(&["`grand`", "counted twice"]);
}

#[test]
fn rejected_rows_of_a_cumulative_release_are_replaced_with_the_release() {
    let count_rejections = "
        [cells.fails]
        type = 'map'
        set.x = '1 % (v - v)'
        route.Rejected = 'count'
        [cells.count]
        type = 'aggregate'
        select.n = 'count(*)'
        release_on_end_data = true
        route.AggregationResult = 'out'";
    let cells = format_sum_cell("sums", "", "'fails'") + count_rejections;
    let case = create_case("a=1 release release release", ALL_TO_SUMS, &cells);
    assert_eq!(case.summarize_output(), "1");
}

#[test]
fn a_release_and_a_reset_from_two_triggers_are_atomic() {
    let triggers = "
        [cells.resets]
        type = 'trigger'
        reset_when = 'v = 0'
        route.AggregationReset = 'sums'
        [cells.releases]
        type = 'trigger'
        release_when = 'v = 0'
        route = { Record = 'sums', AggregationRelease = 'sums' }";
    let spec = file_source_spec("in.csv", "v = 'int'", "['resets', 'releases']")
        + triggers
        + &format_sum_cell("sums", "meta = 'final'", "'out'")
        + OUT;
    let case = TestCase::new(spec).with_file("in.csv", "v\n1\n2\n0\n4\n0\n");
    assert_eq!(case.summarize_output(), "3 true | 4 true");
}

#[test]
fn the_rows_of_a_release_stay_in_order_with_the_commands_that_they_trigger() {
    let trigger = "
        [cells.control]
        type = 'trigger'
        release_when = 'v = 2'
        reset_when = 'v = 2'
        route = { AggregationRelease = 'grand', AggregationReset = 'grand' }";
    let settings = format!("{GROUP_BY_KEY}\n{RELEASE_AT_END}");
    let spec = file_source_spec("in.csv", "k = 'string', v = 'int'", "'sums'")
        + &format_sum_cell("sums", &settings, "['control', 'grand']")
        + trigger
        + &format_sum_cell("grand", RELEASE_AT_END, "'out'")
        + OUT;
    let case = TestCase::new(spec).with_file("in.csv", "k,v\na,1\nb,2\nc,4\n");
    assert_eq!(case.summarize_output(), "3 | 4");
}
