//! The fast paths that format and split text, against simple implementations.

use std::fmt::Write;

use proptest::prelude::*;
use weir::cell::Value;

use crate::support::{TestCase, file_source_spec, seeded_config, test_options};

proptest! {
    #![proptest_config(seeded_config(5000))]

    #[test]
    fn integers_and_decimals_have_their_exact_digits(
        bits: i64,
        shift in 0..64_u32,
        scale in 1..12_u8,
    ) {
        let power = 10_i64.pow(shift % 19);
        for value in [bits >> shift, power, power - 1, -power, i64::MIN] {
            prop_assert_eq!(Value::Int(value).to_string(), value.to_string());
            let width = usize::from(scale);
            let mut expected = format!("{:01$}", value.unsigned_abs(), width + 1);
            expected.insert(expected.len() - width, '.');
            if value < 0 {
                expected.insert(0, '-');
            }
            prop_assert_eq!(Value::Decimal(value.into(), scale).to_string(), expected);
        }
    }
}

#[test]
fn a_delimiter_at_any_index_of_a_string_is_quoted() {
    let mut csv = String::from("text\n");
    for length in 1..50 {
        writeln!(csv, "{}", "x".repeat(length)).unwrap();
        for index in 0..length {
            let (before, after) = ("x".repeat(index), "x".repeat(length - index - 1));
            writeln!(csv, "\"{before},{after}\"").unwrap();
        }
    }
    let sink = "[cells.out]\ntype = 'file_sink'\npath = 'out.csv'";
    let case = TestCase::new(file_source_spec("in.csv", "text = 'string'", "'out'") + sink)
        .with_file("in.csv", &csv);
    case.run_for_report(&test_options(1, 4096)).unwrap();
    assert_eq!(case.read_text("out.csv"), csv);
}

#[test]
fn split_part_equals_split_for_each_position_of_the_separators() {
    let mut csv = String::from("text,position\n");
    let mut expected = Vec::new();
    for seed in 1..600_usize {
        let bits = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        // `.` differs from `/` in the lowest bit, and the last byte of `ï` in the highest.
        let get_character = |index: usize| ['/', '.', 'ï', 'x'][bits >> (2 * index + 8) & 3];
        let text: String = (0..=seed % 24).map(get_character).collect();
        let index = seed % 7;
        writeln!(csv, "{text},{}", index + 1).unwrap();
        expected.push(text.split('/').nth(index).unwrap_or_default().to_owned());
    }
    let settings = "keep = []\nset.part = \"split_part(text, '/', position)\"";
    let case = TestCase::through_cell("text = 'string', position = 'int'", &csv, "map", settings);
    assert_eq!(case.summarize_output(), expected.join(" | "));
}

#[test]
fn strftime_distinguishes_consecutive_instants() {
    let csv = "t\n2026-05-04T10:00:00.25Z\n2026-05-04T10:00:00.5Z\n2026-05-04T10:00:01Z\n";
    let settings = "keep = []\nset.a = \"strftime(t, '%S')\"\nset.b = \"strftime(t, '%f')\"";
    assert_eq!(
        TestCase::through_cell("t = 'timestamp'", csv, "map", settings).summarize_output(),
        "00 250000 | 00 500000 | 01 000000"
    );
}
