//! Compares `aggregate` with a naive model, for random records, functions, commands, batch sizes
//! and worker counts.

use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::{Value, json};

use crate::support::{
    OUT, TestCase, file_source_spec, seeded_config, summarize_rows, test_options,
};

/// The fields of [`Record::to_json`]. `f` and `d` are `x / 4`, and `s` is a text made from `x`.
pub const FIELDS: &str =
    "k = 'string', x = 'int', w = 'int', f = 'float', d = 'decimal(9,2)', s = 'string'";

#[derive(Clone, Debug)]
pub struct Record {
    pub key: Option<&'static str>,
    pub value: Option<i64>,
    pub weight: Option<i64>,
}

pub fn arbitrary_record() -> impl Strategy<Value = Record> {
    let keys = vec![
        "a",
        "b",
        "null",
        "twelve bytes",
        "thirteen byte",
        "a key that is far longer than a view",
    ];
    let key = prop::option::weighted(0.9, prop::sample::select(keys));
    let value = prop::option::weighted(0.85, -9..9_i64);
    let weight = prop::option::weighted(0.85, -2..3_i64);
    (key, value, weight).prop_map(|(key, value, weight)| Record { key, value, weight })
}

impl Record {
    pub fn to_json(&self) -> Value {
        let quarter = self.value.map(|value| value as f64 / 4.0);
        json!({
            "k": self.key,
            "x": self.value,
            "w": self.weight,
            "f": quarter,
            "d": quarter,
            "s": self.value.map(format_text),
        })
    }
}

fn format_text(value: i64) -> String {
    format!("text of number {value}")
}

fn collect_values(rows: &[&Record]) -> Vec<i64> {
    rows.iter().filter_map(|row| row.value).collect()
}

/// Returns the value and the weight of each row that has both.
fn collect_weighted_values(rows: &[&Record]) -> Vec<(i64, i64)> {
    rows.iter()
        .filter_map(|row| row.value.zip(row.weight))
        .collect()
}

fn compute_sum(rows: &[&Record]) -> Option<f64> {
    let values = collect_values(rows);
    (!values.is_empty()).then(|| values.iter().sum::<i64>() as f64)
}

fn compute_mean(rows: &[&Record]) -> Option<f64> {
    Some(compute_sum(rows)? / collect_values(rows).len() as f64)
}

fn compute_weighted_mean(rows: &[&Record]) -> Option<f64> {
    let pairs = collect_weighted_values(rows);
    let weighted_sum: i64 = pairs.iter().map(|(value, weight)| value * weight).sum();
    let total_weight: i64 = pairs.iter().map(|(_, weight)| weight).sum();
    (total_weight != 0).then(|| weighted_sum as f64 / total_weight as f64)
}

fn compute_variance(rows: &[&Record]) -> Option<f64> {
    let values = collect_values(rows);
    let mean = compute_mean(rows)?;
    let squared_deviations: f64 = values
        .iter()
        .map(|&value| (value as f64 - mean).powi(2))
        .sum();
    (values.len() > 1).then(|| squared_deviations / (values.len() - 1) as f64)
}

fn compute_quantile(rows: &[&Record], fraction: f64) -> Option<f64> {
    let mut values = collect_values(rows);
    values.sort();
    let position = fraction * values.len().checked_sub(1)? as f64;
    let lower = values[position as usize] as f64;
    let upper = values[position.ceil() as usize] as f64;
    Some(lower * (1.0 - position.fract()) + upper * position.fract())
}

fn compute_mode(rows: &[&Record]) -> Option<i64> {
    let values = collect_values(rows);
    let count_occurrences = |value| values.iter().filter(|&&other| other == value).count();
    values
        .iter()
        .copied()
        .max_by_key(|&value| (count_occurrences(value), -value))
}

/// Returns the value of the first row whose weight has the minimum `get_rank`.
fn find_first_min_by(rows: &[&Record], get_rank: fn(i64) -> i64) -> Option<i64> {
    let pairs = collect_weighted_values(rows);
    let (value, _) = pairs
        .into_iter()
        .min_by_key(|&(_, weight)| get_rank(weight))?;
    Some(value)
}

/// Sorts `rows` stably, with null weights last.
fn sort_by_weight<'a>(rows: &[&'a Record]) -> Vec<&'a Record> {
    let mut sorted = rows.to_vec();
    sorted.sort_by_key(|row| row.weight.unwrap_or(i64::MAX));
    sorted
}

fn count_distinct(rows: &[&Record]) -> Value {
    BTreeSet::from_iter(collect_values(rows)).len().into()
}

/// An aggregate call, and a function that computes its result from the records of a group.
pub type Model = (&'static str, fn(&[&Record]) -> Value);

/// These models take the records in their order of arrival.
pub const FUNCTIONS: &[Model] = &[
    ("count(*)", |rows| rows.len().into()),
    ("count(s)", |rows| collect_values(rows).len().into()),
    ("count(distinct x)", count_distinct),
    ("count(distinct s)", count_distinct),
    ("approx_distinct(f)", count_distinct),
    ("sum(x)", |rows| compute_sum(rows).into()),
    ("sum(f) * 4", |rows| compute_sum(rows).into()),
    ("sum(d) * 4", |rows| compute_sum(rows).into()),
    ("sum(12 / w) filter (where w <> 0)", |rows| {
        let quotients = rows
            .iter()
            .filter_map(|row| 12_i64.checked_div(row.weight?));
        quotients.reduce(|sum, quotient| sum + quotient).into()
    }),
    ("avg(x)", |rows| compute_mean(rows).into()),
    ("mean(d)", |rows| {
        compute_mean(rows).map(|mean| mean / 4.0).into()
    }),
    ("min(x)", |rows| {
        collect_values(rows).into_iter().min().into()
    }),
    ("max(f) * 4", |rows| {
        collect_values(rows).into_iter().max().into()
    }),
    ("max(d) * 4", |rows| {
        collect_values(rows).into_iter().max().into()
    }),
    ("min(s)", |rows| {
        let texts = collect_values(rows).into_iter().map(format_text);
        texts.min().into()
    }),
    ("min_by(x, w)", |rows| {
        find_first_min_by(rows, |weight| weight).into()
    }),
    ("max_by(x, w)", |rows| {
        find_first_min_by(rows, |weight| -weight).into()
    }),
    ("mode(x)", |rows| compute_mode(rows).into()),
    ("wmean(x, w)", |rows| compute_weighted_mean(rows).into()),
    ("filled_sum(x)", |rows| {
        compute_mean(rows)
            .map(|mean| mean * rows.len() as f64)
            .into()
    }),
    ("variance(x)", |rows| compute_variance(rows).into()),
    ("stddev(f) * 4", |rows| {
        compute_variance(rows).map(f64::sqrt).into()
    }),
    ("median(x)", |rows| compute_quantile(rows, 0.5).into()),
    ("quantile(d, 0.9) * 4", |rows| {
        compute_quantile(rows, 0.9).into()
    }),
    ("list(x)", |rows| {
        let values = collect_values(rows);
        (!values.is_empty()).then_some(values).into()
    }),
    ("bool_and(x > -5)", |rows| {
        let min = collect_values(rows).into_iter().min();
        min.map(|min| min > -5).into()
    }),
    ("bool_or(x > 5)", |rows| {
        let max = collect_values(rows).into_iter().max();
        max.map(|max| max > 5).into()
    }),
    ("count_if(x > 0)", |rows| {
        rows.iter().filter(|row| row.value > Some(0)).count().into()
    }),
    ("count(distinct (x, w))", |rows| {
        BTreeSet::from_iter(rows.iter().map(|row| (row.value, row.weight)))
            .len()
            .into()
    }),
    ("sum(distinct d) * 4", |rows| {
        let values = BTreeSet::from_iter(collect_values(rows));
        values.into_iter().reduce(|sum, value| sum + value).into()
    }),
    ("covar_samp(x, f) * 4", |rows| compute_variance(rows).into()),
    ("quantile_disc(x, 0.5)", |rows| {
        let mut values = collect_values(rows);
        values.sort();
        values
            .get(values.len().saturating_sub(1) / 2)
            .copied()
            .into()
    }),
    ("first(x order by w)", |rows| {
        sort_by_weight(rows)
            .first()
            .and_then(|row| row.value)
            .into()
    }),
    ("string_agg(s order by w)", |rows| {
        let texts = collect_values(&sort_by_weight(rows))
            .into_iter()
            .map(format_text);
        texts
            .reduce(|joined, text| format!("{joined},{text}"))
            .into()
    }),
];

/// These models take the records in event-time order, if the cell has an event time.
pub const TIME_ORDERED_FUNCTIONS: &[Model] = &[
    ("first(x)", |rows| {
        collect_values(rows).first().copied().into()
    }),
    ("last(x)", |rows| {
        collect_values(rows).last().copied().into()
    }),
];

/// Returns a `select` line for each of `functions`, whose column is named after its call.
pub fn format_selects<'a>(functions: impl IntoIterator<Item = &'a Model>) -> String {
    functions
        .into_iter()
        .map(|(call, _)| format!("select.'{call}' = '{call}'\n"))
        .collect()
}

/// Compares the columns that the `expected` rows have. Numbers may differ by less than 1e-7.
#[track_caller]
pub fn assert_close(actual: &[Value], expected: &[Value]) {
    assert_eq!(
        actual.len(),
        expected.len(),
        "{}\n{}",
        summarize_rows(actual),
        summarize_rows(expected)
    );
    for (actual_row, expected_row) in actual.iter().zip(expected) {
        for (name, expected_value) in expected_row.as_object().unwrap() {
            let is_close = match (actual_row[name].as_f64(), expected_value.as_f64()) {
                (Some(actual), Some(expected)) => (actual - expected).abs() < 1e-7,
                _ => actual_row[name] == *expected_value,
            };
            assert!(
                is_close,
                "{name}: got {actual_row}, expected {expected_row}"
            );
        }
    }
}

/// Returns the records of each key, in the order of the keys' first records.
pub fn group_by_key<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<Vec<&'a Record>> {
    let mut groups: Vec<Vec<&Record>> = Vec::new();
    for record in records {
        match groups.iter_mut().find(|group| group[0].key == record.key) {
            Some(group) => group.push(record),
            None => groups.push(vec![record]),
        }
    }
    groups
}

/// What the spec does with a record. The variant's name is in the record's `action` field.
#[derive(Clone, Copy, Debug)]
enum Action {
    Accumulate,
    Filter,
    Release,
    Reset,
    ReleaseAndReset,
}

fn arbitrary_action() -> impl Strategy<Value = Action> {
    prop_oneof![
        36 => Just(Action::Accumulate),
        1 => Just(Action::Filter),
        1 => Just(Action::Release),
        1 => Just(Action::Reset),
        1 => Just(Action::ReleaseAndReset),
    ]
}

fn create_case(steps: &[(Record, Action)], functions: &[Model]) -> TestCase {
    let mut input = String::new();
    for (record, action) in steps {
        let mut line = record.to_json();
        line["action"] = format!("{action:?}").into();
        input += &format!("{line}\n");
    }
    let fields = format!("{FIELDS}, action = 'string'");
    let spec = file_source_spec("in.jsonl", &fields, "'control'")
        + r#"[cells.control]
             type = 'trigger'
             release_when = "action in ('Release', 'ReleaseAndReset')"
             reset_when = "action in ('Reset', 'ReleaseAndReset')"
             route = { Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }
             [cells.cell]
             type = 'aggregate'
             where = "action <> 'Filter'"
             group_by = ['k']
             meta = ['release', 'final']
             release_on_end_data = true
             route.AggregationResult = 'out'
        "#
        + &format_selects(functions)
        + OUT;
    TestCase::new(spec).with_file("in.jsonl", input)
}

fn compute_expected_rows(steps: &[(Record, Action)], functions: &[Model]) -> Vec<Value> {
    let mut rows = Vec::new();
    let mut release_number = 0;
    let mut append_release = |records: &[&Record], is_final: bool| {
        release_number += 1;
        for group in group_by_key(records.iter().copied()) {
            let mut row =
                json!({ "k": group[0].key, "release": release_number, "final": is_final });
            for (call, compute_result) in functions {
                row[*call] = compute_result(&group);
            }
            rows.push(row);
        }
    };
    let mut accumulated = Vec::new();
    for (record, action) in steps {
        match action {
            Action::Accumulate => accumulated.push(record),
            Action::Filter => {}
            Action::Release => append_release(&accumulated, false),
            Action::Reset => accumulated.clear(),
            Action::ReleaseAndReset => {
                append_release(&accumulated, true);
                accumulated.clear();
            }
        }
    }
    append_release(&accumulated, true);
    rows
}

proptest! {
    #![proptest_config(seeded_config(80))]

    #[test]
    fn results_match_the_model(
        steps in prop::collection::vec((arbitrary_record(), arbitrary_action()), 0..120),
        functions in prop::sample::subsequence([FUNCTIONS, TIME_ORDERED_FUNCTIONS].concat(), 1..10),
        worker_count in 1..5_usize,
        batch_rows in prop_oneof![1..10_usize, Just(1000)],
        restarts in any::<bool>(),
    ) {
        let case = create_case(&steps, &functions);
        let options = test_options(worker_count, batch_rows);
        let rows = if restarts {
            case.run_restarting(&options)
        } else {
            case.run_for_rows(&options).unwrap()
        };
        assert_close(&rows, &compute_expected_rows(&steps, &functions));
    }
}
