//! Compares an `aggregate` with `id` with a list of its current records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use proptest::prelude::*;

use super::{format_results, format_settings};
use crate::support::{
    OUT, TestCase, file_source_spec, seeded_config, summarize_rows, test_options,
};

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub id: u32,
    pub key: u32,
    pub value: i64,
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Upsert(Record),
    Void {
        id: u32,
    },
    ReleaseAll,
    ReleaseKey(u32),
    /// A release with reset.
    CloseKey(u32),
}

#[derive(Clone, Copy, Debug)]
pub struct Variant {
    pub is_recomputed: bool,
    pub emits_changes: bool,
}

/// A record with this value fails `where`.
const EXCLUDED_VALUE: i64 = 7;

fn generate_step() -> impl Strategy<Value = Step> {
    let record =
        (0..10_u32, 0..4_u32, -2..9_i64).prop_map(|(id, key, value)| Record { id, key, value });
    prop_oneof![
        10 => record.prop_map(Step::Upsert),
        4 => (0..10_u32).prop_map(|id| Step::Void { id }),
        2 => Just(Step::ReleaseAll),
        1 => (0..4_u32).prop_map(Step::ReleaseKey),
        1 => (0..4_u32).prop_map(Step::CloseKey),
    ]
}

pub fn create_case(steps: &[Step], variant: Variant) -> TestCase {
    let mut csv = String::from("op,id,k,v\n");
    for step in steps {
        match step {
            Step::Upsert(Record { id, key, value }) => writeln!(csv, "set,{id},{key},{value}"),
            Step::Void { id } => writeln!(csv, "void,{id},,"),
            Step::ReleaseAll => writeln!(csv, "all,-1,,"),
            Step::ReleaseKey(key) => writeln!(csv, "key,-1,{key},"),
            Step::CloseKey(key) => writeln!(csv, "close,-1,{key},"),
        }
        .unwrap();
    }
    let cells = format!(
        "[cells.all]
         type = 'trigger'
         release_when = \"op = 'all'\"
         route = {{ Record = 'keyed', AggregationRelease = 'cell' }}
         [cells.keyed]
         type = 'trigger'
         by = ['k']
         release_when = \"op in ('key', 'close')\"
         reset_when = \"op = 'close'\"
         route = {{ Record = 'cell', AggregationRelease = 'cell', AggregationReset = 'cell' }}
         [cells.cell]
         type = 'aggregate'
         where = 'v <> {EXCLUDED_VALUE}'
         emit = '{}'
         release_on_end_data = true
         route.AggregationResult = 'out'
         {}",
        if variant.emits_changes {
            "changes"
        } else {
            "all"
        },
        format_settings(variant.is_recomputed),
    );
    let fields = "op = 'string', id = 'int', k = 'int', v = 'int'";
    TestCase::new(file_source_spec("in.csv", fields, "'all'") + &cells + OUT)
        .with_file("in.csv", csv)
}

#[derive(Default)]
struct Model {
    /// By id: the arrival number and the record.
    records: BTreeMap<u32, (usize, Record)>,
    changed_keys: BTreeSet<u32>,
    rows: Vec<String>,
}

impl Model {
    fn remove_record(&mut self, id: u32) {
        let removed = self.records.remove(&id);
        self.changed_keys
            .extend(removed.map(|(_, record)| record.key));
    }

    fn release_groups(&mut self, selected_key: Option<u32>, variant: Variant) {
        let is_selected = |key: u32| selected_key.is_none_or(|selected| selected == key);
        let mut records: Vec<_> = self.records.values().collect();
        records.retain(|(_, record)| is_selected(record.key));
        records.sort_by_key(|(arrival_number, record)| (record.key, *arrival_number));
        for group in records.chunk_by(|left, right| left.1.key == right.1.key) {
            let key = group[0].1.key;
            let values: Vec<_> = group.iter().map(|(_, record)| record.value).collect();
            if !variant.emits_changes || self.changed_keys.contains(&key) {
                let results = format_results(&values, variant.is_recomputed);
                self.rows.push(format!("{key} {results}"));
            }
        }
        self.changed_keys.retain(|&key| !is_selected(key));
    }
}

pub fn compute_expected_output(steps: &[Step], variant: Variant) -> String {
    let final_variant = Variant {
        emits_changes: false,
        ..variant
    };
    let mut model = Model::default();
    for (arrival_number, &step) in steps.iter().enumerate() {
        match step {
            Step::Upsert(record) => {
                model.remove_record(record.id);
                if record.value != EXCLUDED_VALUE {
                    model.records.insert(record.id, (arrival_number, record));
                    model.changed_keys.insert(record.key);
                }
            }
            Step::Void { id } => model.remove_record(id),
            Step::ReleaseAll => model.release_groups(None, variant),
            Step::ReleaseKey(key) => model.release_groups(Some(key), variant),
            Step::CloseKey(key) => {
                model.release_groups(Some(key), final_variant);
                model.records.retain(|_, (_, record)| record.key != key);
            }
        }
    }
    model.release_groups(None, final_variant);
    model.rows.join(" | ")
}

/// Each function whose result is exact, and sketches of so few values that they are.
const ALL_FUNCTIONS: &str = "group_by = ['k']
    order_by = ['k']
    release_on_end_data = true
    [cells.cell.select]
    values = 'count(v)'
    kinds = 'count(distinct v)'
    mean = 'avg(v)'
    price = 'sum(v * 0.25)'
    float = 'sum(cast(v as float))'
    low = 'min(v)'
    earliest = 'first(v)'
    latest = 'last(v) filter (where v > 0)'
    low_id = 'min_by(id, v)'
    high_id = 'max_by(id, v)'
    common = 'mode(v)'
    weighted = 'wmean(v, id)'
    spread = 'round(variance(v), 6)'
    middle = 'median(v)'
    sketch = 'approx_quantile(v, 0.5)'
    estimate = 'approx_distinct(v)'
    all = 'list(id)'
    large = 'count_if(v > 1)'
    unique = 'sum(distinct v)'
    ordered = 'string_agg(id order by v desc)'
    discrete = 'quantile_disc(v, 0.5)'
    positive = 'bool_and(v > 0)'";

fn summarize_all_functions(records: &[Record], settings: &str) -> String {
    let mut csv = String::from("id,k,v\n");
    for Record { id, key, value } in records {
        let value = (*value != EXCLUDED_VALUE).then(|| value.to_string());
        writeln!(csv, "{id},{key},{}", value.unwrap_or_default()).unwrap();
    }
    let fields = "id = 'int', k = 'int', v = 'int'";
    TestCase::through_cell(
        fields,
        &csv,
        "aggregate",
        &format!("{settings}\n{ALL_FUNCTIONS}"),
    )
    .summarize_output()
}

proptest! {
    #![proptest_config(seeded_config(32))]

    #[test]
    fn releases_equal_the_aggregates_of_the_current_records(
        steps in prop::collection::vec(generate_step(), 1..60),
        is_recomputed: bool,
        emits_changes: bool,
    ) {
        let variant = Variant { is_recomputed, emits_changes };
        let case = create_case(&steps, variant);
        let expected = compute_expected_output(&steps, variant);
        prop_assert_eq!(case.summarize_output(), &*expected);
        prop_assert_eq!(summarize_rows(&case.run_restarting(&test_options(2, 3))), expected);
    }

    #[test]
    fn each_function_ignores_replaced_records(steps in prop::collection::vec(generate_step(), 1..40)) {
        let mut records = Vec::new();
        let mut current_records: Vec<Record> = Vec::new();
        for step in steps {
            if let Step::Upsert(record) = step {
                records.push(record);
                current_records.retain(|other| other.id != record.id);
                current_records.push(record);
            }
        }
        prop_assert_eq!(
            summarize_all_functions(&records, "id = ['id']"),
            summarize_all_functions(&current_records, "")
        );
    }
}
