//! `trigger` with `by`, in a run.

use std::collections::BTreeMap;

use proptest::prelude::*;

use crate::support::{
    OUT, TestCase, file_source_spec, seeded_config, summarize_rows, test_options,
};

/// Closes the groups of `cell` that have the value of `by` in each record whose `v` is 0.
fn create_case(csv: &str, by: &str, cell: &str) -> TestCase {
    let trigger = format!(
        "[cells.control]
         type = 'trigger'
         by = ['{by}']
         release_when = 'v = 0'
         reset_when = 'v = 0'
         route = {{ Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }}
         [cells.cell]
         release_on_end_data = true
         route.AggregationResult = 'out'
         {cell}"
    );
    let source = file_source_spec("in.csv", "k = 'string', m = 'int', v = 'int'", "'control'");
    TestCase::new(source + &trigger + OUT).with_file("in.csv", format!("k,m,v\n{csv}"))
}

const SUMS: &str = "type = 'aggregate'\ngroup_by = ['k', 'm']\nselect.total = 'sum(v)'\n";

#[test]
fn a_null_selects_the_null_key() {
    let case = create_case("a,1,1\n,1,2\n,2,4\n,9,0\n,1,8\n", "k", SUMS);
    assert_eq!(
        case.summarize_output(),
        "null 1 2 | null 2 4 | a 1 1 | null 1 8"
    );
}

#[test]
fn the_receiver_must_be_grouped_by_the_fields() {
    create_case("", "v", SUMS).assert_fails(&["`cell`", "`v` is not a `group_by` field"]);
    create_case("", "x", SUMS).assert_fails(&["unknown field `x`"]);
    let mut typed = create_case("", "k", "type = 'trail'");
    typed.spec = typed.spec.replace("release_on_end_data = true", "");
    typed.registry = crate::typed::registry;
    typed.assert_fails(&["`cell` accepts no command with `by`"]);
}

#[test]
fn a_reset_reaches_a_dedupe_in_input_order() {
    let cells = "[cells.control]
        type = 'trigger'
        reset_when = 'v = 0'
        route = { Record = 'once', AggregationReset = 'once' }
        [cells.once]
        type = 'dedupe'
        by = ['v']
        route.Record = 'out'";
    let case = TestCase::new(file_source_spec("in.csv", "v = 'int'", "'control'") + cells + OUT)
        .with_file("in.csv", "v\n1\n2\n1\n0\n2\n2\n");
    assert_eq!(case.summarize_output(), "1 | 2 | 2");
}

#[derive(Clone, Debug)]
struct Record {
    k: u32,
    m: u32,
    v: i64,
}

/// Returns the sorted rows of all releases, each with its release number.
fn compute_expected_rows(records: &[Record], by: &str) -> Vec<String> {
    let mut rows = Vec::new();
    let mut groups = BTreeMap::<(u32, u32), i64>::new();
    let mut release = 1;
    for record in records {
        if record.v != 0 {
            *groups.entry((record.k, record.m)).or_default() += record.v;
            continue;
        }
        groups.retain(|&(k, m), total| {
            let is_match = if by == "k" {
                k == record.k
            } else {
                m == record.m
            };
            rows.extend(is_match.then(|| format!("a long key {k} {m} {total} {release}")));
            !is_match
        });
        release += 1;
    }
    for ((k, m), total) in groups {
        rows.push(format!("a long key {k} {m} {total} {release}"));
    }
    rows.sort();
    rows
}

fn assert_matches_model(records: &[Record], by: &str, batch_sizes: &[usize]) {
    let format_line = |Record { k, m, v }: &Record| format!("a long key {k},{m},{v}\n");
    let csv: String = records.iter().map(format_line).collect();
    let case = create_case(&csv, by, &format!("{SUMS}meta = ['release']"));
    let mut outputs = Vec::new();
    for &batch_rows in batch_sizes {
        let rows = case.run_for_rows(&test_options(2, batch_rows)).unwrap();
        outputs.push(rows.chunks(1).map(summarize_rows).collect::<Vec<_>>());
    }
    assert!(outputs.iter().all(|output| *output == outputs[0]));
    outputs[0].sort();
    assert!(outputs[0] == compute_expected_rows(records, by));
}

proptest! {
    #![proptest_config(seeded_config(24))]

    #[test]
    fn each_trigger_record_closes_its_groups(
        records in prop::collection::vec((0..9_u32, 0..5_u32, 0..5_i64), 0..150),
        by in prop::sample::select(&["k", "m"][..]),
    ) {
        let records: Vec<_> = records.into_iter().map(|(k, m, v)| Record { k, m, v }).collect();
        assert_matches_model(&records, by, &[1, 17, 16_384]);
    }
}

#[test]
fn triggers_close_the_groups_of_a_sharded_state() {
    let create_record = |index: u32| Record {
        k: index % 35_000,
        m: index / 35_000 % 2,
        v: i64::from(index < 69_000 || !index.is_multiple_of(50)),
    };
    let records: Vec<_> = (0..71_000)
        .chain(69_990..70_500)
        .map(create_record)
        .collect();
    assert_matches_model(&records, "k", &[16_384]);
}
