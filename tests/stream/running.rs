//! `running`: its expressions, rejections, resets, `ttl`, and load errors.

use std::fmt::Write;

use super::assert_spec_tests_pass;
use crate::support::{OUT, TestCase, file_source_spec, test_options};

fn create_case(values: &str, settings: &str) -> TestCase {
    let csv = format!("v\n{}\n", values.replace(' ', "\n"));
    TestCase::through_cell_with_rejects("v = 'int'", &csv, "running", settings)
}

/// Routes `in.csv` through a `trigger` that resets the keys `by` on a record whose `v` is 0.
fn create_reset_case(csv: &str, by: &str) -> TestCase {
    let spec = file_source_spec("in.csv", "a = 'string', b = 'int', v = 'int'", "'zeros'")
        + &format!(
            "[cells.zeros]\ntype = 'trigger'\nreset_when = 'v = 0'\nby = {by}
            route = {{ Record = 'cell', AggregationReset = 'cell' }}
            [cells.cell]\ntype = 'running'\ngroup_by = ['a', 'b']\nselect.v = 'sum(v)'\nroute.Record = 'out'\n"
        );
    TestCase::new(spec + OUT).with_file("in.csv", csv)
}

#[test]
fn expressions_combine_calls_fields_and_earlier_results() {
    let settings =
        "select.v = 'sum(v)'\nselect.step = 'v - lag(v)'\nselect.twice = '2 * step + row_number()'";
    assert_eq!(
        create_case("1 4 9", settings).summarize_output(),
        "1 null null | 5 3 8 | 14 5 13"
    );
}

#[test]
fn a_sliding_frame_works_with_each_kind_of_function() {
    let settings = "rows = 3\nselect.v = \"cast(median(v) as int) || ' ' || cast(variance(v) as int) || ' ' || mode(v) \
        || ' ' || last(v) || ' ' || max_by(v, -v) || ' ' || approx_distinct(v) || ' ' || bool_or(v > 50)\"";
    let rows = create_case("100 100 2 8 2", settings).collect_rows();
    assert_eq!(rows[4]["v"], "2 12 2 2 2 2 false");
}

#[test]
fn a_large_float_leaves_no_residue_in_a_frame() {
    let csv = "v\n1e300\n1.5\n2.5\n";
    let case = TestCase::through_cell(
        "v = 'float'",
        csv,
        "running",
        "rows = 2\nselect.v = 'sum(v)'",
    );
    assert_eq!(case.collect_rows()[2]["v"].as_f64(), Some(4.0));
}

#[test]
fn a_record_with_a_failed_argument_is_not_counted() {
    let case = create_case(
        "4 0 3",
        "select.total = 'sum(10 % v)'\nselect.n = 'row_number()'",
    );
    assert_eq!(case.summarize_output(), "4 2 1 | 3 3 2");
    assert_eq!(case.summarize_rejects(), "expression 3");
}

#[test]
fn a_trigger_resets_the_keys_that_it_selects() {
    let csv = "a,b,v\nx,1,1\nx,2,2\ny,1,4\nx,1,0\nx,1,8\nx,2,8\ny,1,8\n";
    for (by, expected) in [
        ("['a', 'b']", [8, 10, 12]),
        ("['a']", [8, 8, 12]),
        ("['b']", [8, 10, 8]),
        ("[]", [8, 8, 8]),
    ] {
        let case = create_reset_case(csv, by);
        let rows = case.collect_rows();
        assert_eq!(case.run_restarting(&test_options(2, 1)), rows);
        let totals: Vec<_> = rows[3..]
            .iter()
            .map(|row| row["v"].as_i64().unwrap())
            .collect();
        assert_eq!(totals, expected, "{by}");
    }
}

#[test]
fn keys_that_have_been_reset_are_deleted() {
    let mut csv = String::from("a,b,v\n");
    for key in 0..3000 {
        writeln!(csv, "x,{key},1\nx,{key},0").unwrap();
    }
    let case = create_reset_case(&csv, "['a', 'b']");
    let spec = case.spec.clone();
    let measure_checkpoint = |spec: String| {
        let case = TestCase::new(spec).with_file("in.csv", &csv);
        case.run_restarting(&test_options(1, 500));
        case.largest_checkpoint()
    };
    let without_resets = measure_checkpoint(spec.replace("v = 0", "v = 2"));
    assert!(measure_checkpoint(spec) < without_resets * 2 / 3);
}

#[test]
fn keys_are_forgotten_by_ttl_reset_and_erasure() {
    assert_spec_tests_pass(&format!(
        "[cells.in]\ntype = 'http_source'\nfields = {{ k = 'string' }}\nroute.Record = 'cell'
        [cells.cell]\ntype = 'running'\ngroup_by = ['k']\nttl = '1h'\nselect.n = 'count(*)'\nroute.Record = 'out'
        {OUT}
        [[tests]]
        name = 'forgetting'
        steps = [
          {{ send = 'in', rows = \"k\\na\\nb\\nc\\nd\" }},
          {{ advance = '59m' }},
          {{ send = 'in', rows = \"k\\nb\\nc\\nd\" }},
          {{ expect = 'out', rows = \"n\\n1\\n1\\n1\\n1\\n2\\n2\\n2\" }},
          {{ reset = 'cell', where = \"k = 'b'\" }},
          {{ erase = {{ k = 'c' }} }},
          {{ restart = true }},
          {{ advance = '1m' }},
          {{ send = 'in', rows = \"k\\na\\nb\\nc\\nd\" }},
          {{ expect = 'out', rows = \"k,n\\na,1\\nb,1\\nc,1\\nd,3\" }},
        ]"
    ));
}

#[test]
fn invalid_settings_are_reported() {
    for (settings, expected) in [
        ("select = {}", "`select` is empty"),
        ("select.n = 'lag(v, v)'", "not a constant"),
        ("select.n = 'lag(v, -1)'", "not a constant"),
        ("select.n = 'lag()'", "lag(x, n?)"),
        ("select.n = 'row_number(v)'", "row_number()"),
        ("select.n = 'sum(w)'", "`w`"),
        ("select.n = 'sum(v)'\nrows = 0", "nonzero"),
        ("select.n = 'sum(v)'\nrange = '1h'", "no `time`"),
        ("select.n = 'sum(v)'\nrange = '1h'\nrows = 2", "both"),
        (
            "select.n = 'sum(v)'\nrange = '1h'\ntime = 'v'",
            "not a timestamp",
        ),
        ("select.n = 'sum(v)'\ntime = 'v'", "no effect"),
    ] {
        create_case("1", settings).assert_fails(&[expected]);
    }
}
