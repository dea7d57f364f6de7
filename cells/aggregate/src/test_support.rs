//! Builds queries and input rows for the unit tests.

use arrow_array::ArrayRef;
use weir_core::expr::Sql;
use weir_core::state::StoredBatch;
use weir_core::{BuildContext, Column, ColumnBuilder, Fields, Output, Type, Value};
use weir_state::KeyedRows;
use xxhash_rust::xxh3::xxh3_64;

use crate::query::{Query, QueryShape};
use crate::settings::AggregationSettings;

/// A seeded pseudorandom generator.
pub struct Random(pub u64);

impl Random {
    /// Returns a number in `0..bound`.
    pub fn next_below(&mut self, bound: usize) -> usize {
        self.0 = xxh3_64(&self.0.to_le_bytes());
        (self.0 % bound as u64) as usize
    }
}

/// One input record, with the fields `k` and `v`. The field `text` is derived from `v`.
#[derive(Clone, Copy)]
pub struct TestRecord {
    pub key: i64,
    pub value: i64,
}

fn create_input_fields() -> Fields {
    Fields::from([("k", Type::Int), ("v", Type::Int), ("text", Type::String)])
}

/// Returns settings that group by `k`, and name the `select` expressions `r0`, `r1` and so on.
pub fn create_settings(select: &[&str]) -> AggregationSettings {
    let results = select.iter().enumerate();
    AggregationSettings {
        group_by: vec!["k".into()],
        select: results
            .map(|(index, &sql)| (format!("r{index}"), Sql::from(sql)))
            .collect(),
        ..AggregationSettings::default()
    }
}

pub fn build_query(settings: &AggregationSettings) -> Query {
    let mut context = BuildContext {
        input: create_input_fields(),
        ..BuildContext::default()
    };
    let query = Query::build(settings, QueryShape::default(), &mut context);
    assert!(context.errors.is_empty(), "{:?}", context.errors);
    query.unwrap()
}

/// Returns the value of the field `text`, which is too long for an inline string view.
pub fn format_text(value: i64) -> String {
    format!("the text of the value {value}")
}

pub fn prepare_rows(query: &Query, records: &[TestRecord]) -> KeyedRows {
    let texts: Vec<_> = records
        .iter()
        .map(|record| format_text(record.value))
        .collect();
    let batch = StoredBatch {
        fields: create_input_fields(),
        columns: vec![
            ColumnBuilder::collect(
                Type::Int,
                records.iter().map(|record| Value::Int(record.key)),
            ),
            ColumnBuilder::collect(
                Type::Int,
                records.iter().map(|record| Value::Int(record.value)),
            ),
            ColumnBuilder::collect(Type::String, texts.iter().map(|text| Value::Text(text))),
        ],
        row_count: records.len(),
    };
    let records = batch.to_records(&batch.fields, &"input".into(), 1);
    let prepared = query.prepare_records(records, |_, _| {}, &mut Output::default());
    query.to_keyed_rows(&prepared.unwrap(), None)
}

/// Returns each row of `columns` as text, with its values separated by spaces.
pub fn format_rows(columns: &[ArrayRef], row_count: usize) -> Vec<String> {
    let columns: Vec<_> = columns.iter().map(Column::new).collect();
    let format_row = |row| {
        let values = columns.iter().map(|column| column.get(row).to_string());
        values.collect::<Vec<_>>().join(" ")
    };
    (0..row_count).map(format_row).collect()
}
