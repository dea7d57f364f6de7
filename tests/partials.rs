//! `weir run --partials` and `weir merge`.

use std::fs;

use proptest::prelude::*;

use crate::support::{CommandOutput, TestCase, assert_mentions, run_command, seeded_config};

const SELECT: &str = "select = { n = 'count(*)', s = 'sum(v)', a = 'first(v)', z = 'last(v)', d = 'count(distinct v)', m = 'median(v)', l = 'list(v)' }";
const RELEASE_AT_END: &str = "release_on_end_data = true";
const SCRIPT: &str = "function total(s) return s:map(function(r) return r.v end):reduce(function(a, b) return a + b end) end";

const PRICES_SOURCE: &str = "[cells.prices]\ntype = 'file_source'\npath = 'prices.csv'\n\
                             fields = { k = 'string', p = 'int' }";

/// A spec whose source `in` feeds the cell `it`.
fn create_case(keys: &str) -> TestCase {
    TestCase::new(format!(
        "[cells.in]\ntype = 'file_source'\npath = 'in*.csv'\nfields = {{ k = 'string', v = 'int', ts = 'timestamp' }}\nroute.Record = 'it'\n\
         [cells.out]\ntype = 'file_sink'\npath = 'out.csv'\n[cells.it]\n{keys}"
    ))
    .with_file("total.lua", SCRIPT)
}

fn create_grouped_case(keys: &str) -> TestCase {
    create_case(&format!(
        "{keys}\ngroup_by = ['k']\nroute.AggregationResult = 'out'"
    ))
}

fn create_aggregate_case() -> TestCase {
    create_grouped_case(&format!("type = 'aggregate'\n{SELECT}\n{RELEASE_AT_END}"))
}

fn run_successfully(case: &TestCase, args: &[&str]) -> Vec<u8> {
    let output = case.weir_command(args).output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    output.stdout
}

/// Runs the first phase over `file`, and returns the bytes of each shard's frame.
fn run_first_phase(case: &TestCase, file: &str, shard_count: usize) -> Vec<Vec<u8>> {
    let shards = format!("--shards={shard_count}");
    let input = format!("--input=in={file}");
    let bytes = run_successfully(case, &["run", "spec.toml", "--partials", &shards, &input]);
    let mut frames = Vec::new();
    let mut remaining = bytes.as_slice();
    while !remaining.is_empty() {
        // The header is 8 magic bytes and the length of the rest.
        let length = u64::from_le_bytes(remaining[8..16].try_into().unwrap());
        let (frame, rest) = remaining.split_at(16 + length as usize);
        frames.push(frame.to_vec());
        remaining = rest;
    }
    frames
}

fn take_sorted_lines(case: &TestCase) -> Vec<String> {
    let mut rows: Vec<_> = case
        .read_text("out.csv")
        .lines()
        .map(str::to_owned)
        .collect();
    fs::remove_file(case.path("out.csv")).unwrap();
    rows.sort();
    rows
}

/// Writes each of `files` to `inN.csv`, with a header.
fn add_input_files(mut case: TestCase, files: &[String]) -> TestCase {
    for (index, rows) in files.iter().enumerate() {
        case = case.with_file(&format!("in{index}.csv"), format!("k,v,ts\n{rows}"));
    }
    case
}

/// Asserts that a direct merge and a two-level merge both give the rows of a single run. Returns
/// the number of rows.
fn assert_phases_match_single_run(case: TestCase, files: &[String], shard_count: usize) -> usize {
    let case = add_input_files(case, files);
    let frames_by_file: Vec<_> = (0..files.len())
        .map(|index| run_first_phase(&case, &format!("in{index}.csv"), shard_count))
        .collect();
    assert!(!case.path("out.csv").exists());
    assert!(
        frames_by_file
            .iter()
            .all(|frames| frames.len() == shard_count)
    );
    run_successfully(&case, &["run", "spec.toml"]);
    let expected_lines = take_sorted_lines(&case);

    let merge = |frames: Vec<Vec<u8>>, flags: &[&str]| {
        fs::write(case.path("part"), frames.concat()).unwrap();
        run_successfully(&case, &[&["merge", "spec.toml", "part"], flags].concat())
    };
    let mut merged_shards = Vec::new();
    for shard in (0..shard_count).rev() {
        let frames = frames_by_file.iter().map(|frames| frames[shard].clone());
        merged_shards.push(merge(frames.collect(), &["--partials"]));
    }
    for frames in [frames_by_file.concat(), merged_shards] {
        merge(frames, &[]);
        assert!(take_sorted_lines(&case) == expected_lines, "{}", case.spec);
    }
    expected_lines.len() - 1
}

/// Generates the CSV rows of one input file.
fn generate_file() -> impl Strategy<Value = String> {
    let keys = vec![
        "a",
        "b",
        "",
        "a key that is longer than sixteen bytes",
        "another key that is as long",
    ];
    let row = (prop::sample::select(keys), -9..9, 0..6, 0..3).prop_map(
        |(key, value, hour, ten_minutes)| {
            format!("{key},{value},2026-05-04T0{hour}:{ten_minutes}0:00Z\n")
        },
    );
    prop::collection::vec(row, 0..40).prop_map(|rows| rows.concat())
}

fn list_mergeable_cells() -> [String; 5] {
    [
        format!("type = 'aggregate'\n{SELECT}\n{RELEASE_AT_END}\norder_by = 's desc'\nlimit = 3"),
        format!("type = 'window'\ntime = 'ts'\nsize = '1h'\nslide = '20m'\n{SELECT}\nfill.n = '0'"),
        format!("type = 'window'\ntime = 'ts'\nsize = '1h'\nanchor = 'ts'\n{SELECT}"),
        format!(
            "type = 'rollup'\ntime = 'ts'\nevery = 'minute..day'\nretention.minute = '2h'\n\
             {SELECT}\n{RELEASE_AT_END}"
        ),
        format!(
            "type = 'lua'\nscript = 'total.lua'\nfunction = 'total'\nparallel = true\n\
             {RELEASE_AT_END}"
        ),
    ]
}

proptest! {
    #![proptest_config(seeded_config(5))]

    #[test]
    fn two_phases_match_a_single_run(
        files in prop::collection::vec(generate_file(), 1..4),
        shard_count in 1..4usize,
    ) {
        for keys in list_mergeable_cells() {
            assert_phases_match_single_run(create_grouped_case(&keys), &files, shard_count);
        }
    }
}

#[test]
fn two_phases_match_a_single_run_with_sharded_state() {
    let file = |first: usize| {
        (first..first + 70_000)
            .map(|k| format!("{k},{},\n", k % 7 + first))
            .collect()
    };
    let case = create_grouped_case(&format!(
        "type = 'aggregate'\nselect = {{ a = 'first(v)', z = 'last(v)' }}\n{RELEASE_AT_END}"
    ));
    assert_eq!(
        assert_phases_match_single_run(case, &[file(0), file(5000)], 2),
        75_000
    );
}

#[test]
fn join_runs_in_the_first_phase_and_a_second_aggregate_in_the_second() {
    let case = create_case(&format!(
        "type = 'join'\ntable = 'prices'\non = 'k'\nroute.Record = 'sums'\n\
         {PRICES_SOURCE}\nroute.Record = 'it'\n\
         [cells.sums]\ntype = 'aggregate'\ngroup_by = 'k'\nselect.due = 'sum(v * p)'\n\
         {RELEASE_AT_END}\nroute.AggregationResult = 'top'\n\
         [cells.top]\ntype = 'aggregate'\nselect.highest = 'max(due)'\n\
         {RELEASE_AT_END}\nroute.AggregationResult = 'out'"
    ))
    .with_file("prices.csv", "k,p\na,2\nb,3\n");
    let files = ["a,4,\nb,3,\n".into(), "a,4,\n".into()];
    let row_count = assert_phases_match_single_run(case, &files, 2);
    assert_eq!(row_count, 1);
}

fn create_two_files() -> [String; 2] {
    ["a,4,\nb,3,\n".into(), "a,-4,\nc,1,\n".into()]
}

#[test]
fn rejected_rows_of_the_input_and_of_a_table_are_written_once() {
    let case = create_case(&format!(
        "type = 'join'\ntable = 'prices'\non = 'k'\nunmatched = 'reject'\n\
         route = {{ Record = 'discard', Rejected = 'out' }}\n\
         {PRICES_SOURCE}\nroute = {{ Record = 'it', Rejected = 'out' }}\n\
         [cells.discard]\ntype = 'file_sink'\npath = '/dev/null'"
    ))
    .with_file("prices.csv", "k,p\na,2\nb,invalid\n");
    // The price of `b` is malformed, and the records `b` and `c` are unmatched.
    let row_count = assert_phases_match_single_run(case, &create_two_files(), 2);
    assert_eq!(row_count, 3);
}

#[test]
fn records_that_bypass_every_aggregate_are_written_once() {
    let case = create_case("type = 'filter'\nwhere = 'v > 0'\nroute.Record = 'out'");
    let row_count = assert_phases_match_single_run(case, &create_two_files(), 2);
    assert_eq!(row_count, 3);
}

fn create_two_source_case() -> TestCase {
    let second_source = "[cells.more]\ntype = 'file_source'\npath = 'more.csv'\n\
                         fields = { k = 'string', v = 'int', ts = 'timestamp' }";
    TestCase::new(format!(
        "{}\n{second_source}\nroute.Record = 'it'",
        create_aggregate_case().spec
    ))
    .with_file("more.csv", "k,v,ts\na,9,\nd,1,\n")
}

#[test]
fn second_source_is_read_once() {
    let row_count =
        assert_phases_match_single_run(create_two_source_case(), &create_two_files(), 2);
    assert_eq!(row_count, 4);
}

#[test]
fn first_phase_refuses_to_override_only_the_second_source() {
    let case = create_two_source_case();
    let args = ["run", "spec.toml", "--partials", "--input=more=more.csv"];
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(&mut case.weir_command(&args));
    assert_eq!(status, 2, "{message}");
    assert_mentions(
        &message,
        &["the source that is partitioned is the first, `in`"],
    );
}

#[test]
fn time_levels_match_a_single_run() {
    let case = create_case(&format!(
        "type = 'time_levels'\ntime = 'ts'\n{RELEASE_AT_END}\nroute.AggregationResult = 'out'"
    ));
    let files = [
        "a,1,2026-05-04T10:00:00Z\n".into(),
        "b,2,2026-05-04T12:00:00Z\n".into(),
    ];
    let row_count = assert_phases_match_single_run(case, &files, 2);
    assert_eq!(row_count, 8);
}

/// Runs both phases of one `kmeans` round over the files `in0.csv` and so on.
fn run_round(case: &TestCase, file_count: usize) {
    let mut partials = Vec::new();
    for index in 0..file_count {
        let input = format!("--input=in=in{index}.csv");
        partials.push(run_successfully(
            case,
            &["run", "spec.toml", "--partials", "--round=next", &input],
        ));
    }
    let (status, message) = merge_partials(case, &partials, &["--round=next"]);
    assert_eq!(status, 0, "{message}");
    if case.path("next").exists() {
        let (status, message) = merge_partials(case, &partials, &[]);
        assert_ne!(status, 0, "a merge without `--round` must fail");
        assert_mentions(&message, &["--round"]);
    }
}

proptest! {
    #![proptest_config(seeded_config(4))]

    /// Sums of whole numbers are exact, so the centroids agree to the last bit.
    #[test]
    fn kmeans_rounds_match_a_single_run(
        values_by_file in prop::collection::vec(prop::collection::vec(-50..50, 0..12), 1..4),
        seed in 0..9,
    ) {
        let mut files: Vec<String> = Vec::new();
        for (index, values) in values_by_file.iter().enumerate() {
            files.push(values.iter().map(|value| format!("{index}/{value},{value},\n")).collect());
        }
        for keys in ["id = 'k'", "init = 'first'\niterations = 2"] {
            let case = create_case(&format!(
                "type = 'kmeans'\nposition = ['v']\nk = 3\nseed = {seed}\n{RELEASE_AT_END}\n\
                 route.AggregationResult = 'out'\n{keys}"
            ));
            let case = add_input_files(case, &files);
            run_successfully(&case, &["run", "spec.toml"]);
            let expected = take_sorted_lines(&case);
            while !case.path("out.csv").exists() {
                run_round(&case, files.len());
            }
            prop_assert_eq!(take_sorted_lines(&case), expected);
            prop_assert!(!case.path("next").exists());
        }
    }
}

#[test]
fn merge_refuses_a_missing_shard() {
    let case = create_sum_case();
    let shards = run_first_phase(&case, "in0.csv", 2);
    assert_merge_refused(&case, &shards[1..], &["only 1 of the 2 shards"]);
}

#[test]
fn merge_refuses_a_repeated_shard() {
    let case = create_sum_case();
    let mut shards = run_first_phase(&case, "in0.csv", 2);
    shards.push(shards[0].clone());
    assert_merge_refused(&case, &shards, &["would count twice"]);
}

#[test]
fn merge_refuses_a_partial_of_another_spec() {
    let other_case = create_grouped_case(&format!(
        "type = 'aggregate'\nwhere = 'v > 1'\n{SELECT}\n{RELEASE_AT_END}"
    ))
    .with_file("in0.csv", ROWS);
    let shards = run_first_phase(&other_case, "in0.csv", 1);
    let case = create_aggregate_case().with_file("in0.csv", ROWS);
    assert_merge_refused(&case, &shards, &["of another spec"]);
}

#[test]
fn merge_refuses_a_truncated_or_corrupt_partial() {
    let case = create_sum_case();
    let mut truncated = run_first_phase(&case, "in0.csv", 2);
    let mut corrupt = truncated.clone();
    truncated[1].truncate(30);
    corrupt[0][40] ^= 1;
    for shards in [truncated, corrupt] {
        assert_merge_refused(&case, &shards, &["truncated or corrupt"]);
    }
}

#[test]
fn merge_refuses_a_partial_of_another_version() {
    const CHECKSUM_OFFSET: usize = 16;
    const VERSION_OFFSET: usize = 24;
    let case = create_sum_case();
    let mut frame = run_first_phase(&case, "in0.csv", 1).remove(0);
    frame[VERSION_OFFSET] = b'x';
    let checksum = xxhash_rust::xxh3::xxh3_64(&frame[VERSION_OFFSET..]);
    frame[CHECKSUM_OFFSET..VERSION_OFFSET].copy_from_slice(&checksum.to_le_bytes());
    assert_merge_refused(&case, &[frame], &["another version"]);
}

#[test]
fn merge_refuses_a_file_that_is_not_a_partial() {
    let case = create_sum_case();
    assert_merge_refused(&case, &[], &["the file is empty"]);
    assert_merge_refused(&case, &[ROWS.into()], &["not the output of `--partials`"]);
}

#[test]
fn first_phase_names_the_cell_that_prevents_splitting() {
    let sums = format!(
        "[cells.sums]\ntype = 'aggregate'\nselect.n = 'count(*)'\n{RELEASE_AT_END}\nroute.AggregationResult = 'out'"
    );
    let routes = "route.Rejected = 'sums'\nroute.AggregationResult = 'out'";
    for (case, cell, reason) in [
        (
            create_grouped_case(
                "type = 'window'\ntime = 'ts'\nsize = '1h'\nwait = '1m'\nselect.n = 'count(*)'",
            ),
            "`it`",
            "with `wait`",
        ),
        (
            create_grouped_case("type = 'window'\ntime = 'ts'\ngap = '1h'\nselect.n = 'count(*)'"),
            "`it`",
            "a session",
        ),
        (
            create_grouped_case(&format!(
                "type = 'lua'\nscript = 'total.lua'\nfunction = 'total'\n{RELEASE_AT_END}"
            )),
            "`it`",
            "`parallel = true`",
        ),
        (
            create_case(&format!(
                "type = 'dedupe'\nby = 'k'\nroute.Record = 'sums'\n{sums}"
            )),
            "`it`",
            "in one process",
        ),
        (
            create_case(&format!(
                "type = 'trigger'\nreset_when = 'v = 0'\nroute.Record = 'sums'\nroute.AggregationReset = 'sums'\n{sums}"
            )),
            "`sums`",
            "from `it`",
        ),
        (
            create_case(&format!(
                "type = 'aggregate'\nselect.n = 'count(*)'\n{RELEASE_AT_END}\n{routes}\n{sums}"
            )),
            "`it`",
            "rejected rows",
        ),
    ] {
        let CommandOutput {
            status,
            stderr: message,
            ..
        } = run_command(&mut case.weir_command(&["run", "spec.toml", "--partials"]));
        assert_mentions(&message, &["cannot be split", cell, reason]);
        assert_eq!(status, 2);
    }
}

const ROWS: &str = "k,v,ts\na,2,\na,3,\n";

fn create_sum_case() -> TestCase {
    create_grouped_case(&format!(
        "type = 'aggregate'\nselect.total = 'sum(v)'\n{RELEASE_AT_END}"
    ))
    .with_file("in0.csv", ROWS)
}

/// Merges `partials`, and returns the exit status and standard error.
fn merge_partials(case: &TestCase, partials: &[Vec<u8>], flags: &[&str]) -> (i32, String) {
    fs::write(case.path("part"), partials.concat()).unwrap();
    let CommandOutput {
        status,
        stderr: message,
        ..
    } = run_command(
        case.weir_command(&["merge", "spec.toml", "part"])
            .args(flags),
    );
    (status, message)
}

fn create_partial(case: &TestCase, input: &str) -> Vec<u8> {
    run_first_phase(case, input, 2).concat()
}

#[track_caller]
fn assert_merge_refused(case: &TestCase, partials: &[Vec<u8>], expected_words: &[&str]) {
    let (status, message) = merge_partials(case, partials, &[]);
    assert_eq!(status, 1, "{message}");
    assert_mentions(&message, expected_words);
    assert!(!case.path("out.csv").exists());
}

#[test]
fn merge_refuses_an_input_that_two_runs_have_read() {
    let case = create_sum_case()
        .with_file("in1.csv", "k,v,ts\nb,1,\n")
        .with_file("copy.csv", ROWS)
        .with_file(
            "copy.csv.zst",
            zstd::encode_all(ROWS.as_bytes(), 0).unwrap(),
        );
    for input in ["in0.csv", "in*.csv", "copy.csv", "copy.csv.zst"] {
        let partials = [
            create_partial(&case, "in0.csv"),
            create_partial(&case, input),
        ];
        assert_merge_refused(
            &case,
            &partials,
            &["repeats the records of in0.csv", "--allow-identical-inputs"],
        );
    }
}

#[test]
fn merge_refuses_an_input_that_was_also_read_from_standard_input() {
    let rows: String = (0..5000).map(|value| format!("a,{value},\n")).collect();
    let case = create_sum_case().with_file("in0.csv", format!("k,v,ts\n{rows}"));
    let mut command = case.weir_command(&["run", "spec.toml", "--partials", "--input=in=-"]);
    let piped = command
        .stdin(fs::File::open(case.path("in0.csv")).unwrap())
        .output()
        .unwrap()
        .stdout;
    assert_merge_refused(
        &case,
        &[create_partial(&case, "in0.csv"), piped],
        &["standard input repeats"],
    );
}

#[test]
fn merge_refuses_a_repeated_input_after_an_intermediate_merge() {
    let case = create_sum_case().with_file("in1.csv", "k,v,ts\nb,1,\n");
    fs::write(
        case.path("part"),
        ["in0.csv", "in1.csv"]
            .map(|input| create_partial(&case, input))
            .concat(),
    )
    .unwrap();
    let merged = run_successfully(&case, &["merge", "spec.toml", "part", "--partials"]);
    assert_merge_refused(
        &case,
        &[merged, create_partial(&case, "in1.csv")],
        &["in1.csv repeats"],
    );
}

#[test]
fn merge_refuses_a_file_that_was_appended_to_between_two_runs() {
    let case = create_sum_case();
    let first = create_partial(&case, "in0.csv");
    let case = case.with_file("in0.csv", format!("{ROWS}a,4,\n"));
    assert_merge_refused(
        &case,
        &[first, create_partial(&case, "in0.csv")],
        &["in0.csv repeats"],
    );
}

#[test]
fn merge_accepts_empty_inputs_and_a_reused_file_name() {
    let case = create_sum_case().with_file("empty.csv", "k,v,ts\n");
    let mut partials =
        Vec::from(["in0.csv", "empty.csv", "empty.csv"].map(|input| create_partial(&case, input)));
    let case = case.with_file("in0.csv", "k,v,ts\na,2,\na,4,\n");
    partials.push(create_partial(&case, "in0.csv"));
    assert_eq!(
        merge_partials(&case, &partials, &["--quiet"]),
        (0, String::new())
    );
    assert_eq!(case.read_text("out.csv"), "k,total\na,11\n");
}

#[test]
fn merge_counts_identical_inputs_when_allowed() {
    let case = create_sum_case().with_file("copy.csv", ROWS);
    let partials = ["in0.csv", "copy.csv"].map(|input| create_partial(&case, input));
    assert_eq!(
        merge_partials(&case, &partials, &["--allow-identical-inputs"]).0,
        0
    );
    assert_eq!(case.read_text("out.csv"), "k,total\na,10\n");
}

#[test]
fn merge_refuses_a_partial_of_another_lua_module() {
    let at_load = "local rate = require 'rate'\n".to_owned() + &SCRIPT.replace("r.v", "r.v * rate");
    let at_first_record = SCRIPT.replace("r.v", "r.v * require('rate')");
    for script in [at_load, at_first_record] {
        let case = create_grouped_case(&format!(
            "type = 'lua'\nscript = 'total.lua'\nfunction = 'total'\nparallel = true\n{RELEASE_AT_END}"
        ))
        .with_file("total.lua", script)
        .with_file("rate.lua", "return 2")
        .with_file("in0.csv", ROWS);
        let partial = create_partial(&case, "in0.csv");
        assert_merge_refused(
            &case.with_file("rate.lua", "return 3"),
            &[partial],
            &["of another spec"],
        );
    }
}

#[test]
fn merge_refuses_a_partial_of_another_join_table() {
    let create_join_case = |price_expression: &str, prices: &str| {
        create_case(&format!(
            "type = 'join'\ntable = 'net'\non = 'k'\nroute.Record = 'out'\n\
             [cells.prices]\ntype = 'file_source'\npath = 'prices.csv'\nfields = {{ k = 'string', p = 'int' }}\nroute.Record = 'net'\n\
             [cells.net]\ntype = 'map'\nset.p = '{price_expression}'\nroute.Record = 'it'"
        ))
        .with_file("prices.csv", prices)
        .with_file("in0.csv", ROWS)
    };
    let partials = [create_partial(
        &create_join_case("p * 2", "k,p\na,2\n"),
        "in0.csv",
    )];
    assert_merge_refused(
        &create_join_case("p * 2", "k,p\na,3\n"),
        &partials,
        &["of another spec"],
    );
    assert_merge_refused(
        &create_join_case("p * 3", "k,p\na,2\n"),
        &partials,
        &["of another spec"],
    );
}
