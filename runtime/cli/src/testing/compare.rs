//! Compares actual rows with expected rows, and formats the difference.

use std::collections::HashMap;

use weir_core::state::StoredBatch;
use weir_core::text::{escape_control_characters, quote_text};
use weir_core::time::TimeFormat;
use weir_core::{ParseError, Type, Value, number};
use weir_spec::Rows;

use super::error::TestError;
use super::rows::TextTable;

/// A diff shows at most this many rows of each kind.
const MAX_ROWS_SHOWN: usize = 20;
/// The indexes of `cell` and `reason` in `weir_core::rejected_fields`.
const REJECTED_CELL_COLUMN: usize = 0;
const REJECTED_REASON_COLUMN: usize = 2;

/// The values of a row, as `normalize_value` returns them.
type Row = Vec<String>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RowOrder {
    Any,
    Exact,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum DiffKind {
    Matched,
    Missing,
    Unexpected,
}

struct DiffLine<'a> {
    kind: DiffKind,
    row: &'a Row,
}

/// Compares only the columns that `expected` names.
pub fn compare_rows(
    expected: &Rows,
    actual: &StoredBatch,
    order: RowOrder,
) -> Result<(), TestError> {
    let mut table = TextTable::parse(expected, &actual.fields)?;
    if table.column_names.is_empty() && table.rows.is_empty() {
        table.column_names = actual.fields.names().map(str::to_owned).collect();
    }
    let mut column_indexes = Vec::new();
    for name in &table.column_names {
        column_indexes.push(actual.fields.find(name)?);
    }
    let expected_rows = normalize_expected_rows(&table, &actual.fields.types(&column_indexes))?;
    let actual_rows = normalize_actual_rows(actual, &column_indexes);

    let mut diff = diff_rows(&expected_rows, &actual_rows);
    if diff.iter().any(|line| line.kind != DiffKind::Matched) {
        // A row that differs only in a later column then follows its expected counterpart.
        diff.sort_by_key(|line| (line.row.first(), line.kind == DiffKind::Unexpected));
        let diff = format_diff(&table.column_names, &diff);
        return Err(TestError::Failed(format!(
            "the rows differ (- expected, + found){diff}"
        )));
    }
    if order == RowOrder::Exact && actual_rows != expected_rows {
        let lines: Vec<_> = actual_rows
            .iter()
            .map(|row| DiffLine {
                kind: DiffKind::Matched,
                row,
            })
            .collect();
        let rows = format_diff(&table.column_names, &lines);
        return Err(TestError::Failed(format!(
            "the rows match, but come in this order{rows}"
        )));
    }
    Ok(())
}

/// Returns the text by which `value` is compared and shown. Floats are rounded to 12 significant
/// digits, JSON keys are sorted, and ambiguous strings are quoted.
fn normalize_value(value: Value<'_>, ty: Type) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Float(float) => {
            let rounded = format!("{float:.11e}").parse().unwrap_or(float);
            Value::Float(rounded).to_string()
        }
        Value::Text(text) if ty == Type::Json => {
            match serde_json::from_str::<serde_json::Value>(text) {
                Ok(mut json) => {
                    json.sort_all_objects();
                    json.to_string()
                }
                Err(_) => text.into(),
            }
        }
        Value::Text(text) if needs_quotes(text) => format!("{text:?}"),
        value => escape_control_characters(&value.to_string()),
    }
}

fn needs_quotes(text: &str) -> bool {
    text == "null" || text.is_empty() || text.trim() != text || text.contains(['"', '\\'])
}

fn parse_value(text: Option<&str>, ty: Type) -> Result<Value<'_>, ParseError> {
    let Some(text) = text else {
        return Ok(Value::Null);
    };
    Ok(match ty {
        Type::String | Type::Json => Value::Text(text),
        Type::Timestamp => Value::Time(TimeFormat::default().parse(text.as_bytes())?),
        Type::Bool | Type::Null => Value::Bool(number::parse_bool(text.as_bytes())?),
        _ => number::parse(text.as_bytes(), ty)?,
    })
}

fn normalize_expected_rows(table: &TextTable, types: &[Type]) -> Result<Vec<Row>, TestError> {
    let mut rows = Vec::new();
    for texts in &table.rows {
        let mut row = Row::new();
        for (index, text) in texts.iter().enumerate() {
            let ty = types[index];
            let value = parse_value(text.as_deref(), ty).map_err(|error| {
                let name = quote_text(&table.column_names[index]);
                TestError::Invalid(format!("{name} is {ty}, and {error}"))
            })?;
            row.push(normalize_value(value, ty));
        }
        rows.push(row);
    }
    Ok(rows)
}

fn normalize_actual_rows(batch: &StoredBatch, column_indexes: &[usize]) -> Vec<Row> {
    let columns = batch.column_views();
    let mut rows = Vec::new();
    for row_index in 0..batch.row_count {
        let normalize =
            |&index: &usize| normalize_value(columns[index].get(row_index), batch.fields[index].ty);
        rows.push(column_indexes.iter().map(normalize).collect());
    }
    rows
}

/// Compares the rows as multisets.
fn diff_rows<'a>(expected_rows: &'a [Row], actual_rows: &'a [Row]) -> Vec<DiffLine<'a>> {
    let mut unmatched_counts: HashMap<&Row, usize> = HashMap::new();
    for row in actual_rows {
        *unmatched_counts.entry(row).or_default() += 1;
    }
    let mut take_unmatched = |row: &Row| match unmatched_counts.get_mut(row) {
        Some(count) if *count > 0 => {
            *count -= 1;
            true
        }
        _ => false,
    };
    let mut diff = Vec::new();
    for row in expected_rows {
        let kind = if take_unmatched(row) {
            DiffKind::Matched
        } else {
            DiffKind::Missing
        };
        diff.push(DiffLine { kind, row });
    }
    for row in actual_rows {
        if take_unmatched(row) {
            diff.push(DiffLine {
                kind: DiffKind::Unexpected,
                row,
            });
        }
    }
    diff
}

/// Formats `diff` as a table. Every line, including the first, is preceded by a newline.
fn format_diff(column_names: &Row, diff: &[DiffLine<'_>]) -> String {
    let header = DiffLine {
        kind: DiffKind::Matched,
        row: column_names,
    };
    let mut shown_lines = vec![&header];
    let mut counts_by_kind: HashMap<DiffKind, usize> = HashMap::new();
    let mut omitted_count = 0;
    for line in diff {
        let count = counts_by_kind.entry(line.kind).or_default();
        *count += 1;
        if *count <= MAX_ROWS_SHOWN {
            shown_lines.push(line);
        } else {
            omitted_count += 1;
        }
    }
    let mut widths = vec![0; column_names.len()];
    for line in &shown_lines {
        for (width, value) in widths.iter_mut().zip(line.row) {
            *width = value.chars().count().max(*width);
        }
    }
    let mut table = String::new();
    for line in shown_lines {
        let mut text = String::from(match line.kind {
            DiffKind::Matched => ' ',
            DiffKind::Missing => '-',
            DiffKind::Unexpected => '+',
        });
        for (value, &width) in line.row.iter().zip(&widths) {
            text += &format!(" {value:width$} ");
        }
        table += &format!("\n{}", text.trim_end());
    }
    if omitted_count > 0 {
        table += &format!("\n  and {omitted_count} more");
    }
    table
}

/// Describes the `rejected` rows that no step has checked. Returns `None` if there are none.
pub fn describe_unexpected_rejections(rejected: &StoredBatch) -> Option<String> {
    let others = match rejected.row_count {
        0 => return None,
        1 => String::new(),
        count => format!(" (and {} more)", count - 1),
    };
    let columns = rejected.column_views();
    Some(format!(
        "`{}` has rejected a record{others}, and no `rejected` step expects it: {}",
        columns[REJECTED_CELL_COLUMN].get(0),
        columns[REJECTED_REASON_COLUMN].get(0)
    ))
}
