//! SQL expressions. A row must have the same value in a batch, on its own, and with its fields as
//! constants that are folded at compile time.
#![no_main]

use std::sync::LazyLock;

use weir_core::expr::{Expr, Scope, Sql};
use weir_core::{Column, ConfigError, Fields, Records, RowErrors};
use weir_fuzz::{ALL_TYPE_FIELDS, BOUNDARY_VALUES_CSV, HttpSource, assert_valid_columns};

static SOURCE: LazyLock<HttpSource> = LazyLock::new(|| HttpSource::new(ALL_TYPE_FIELDS));
static RECORDS: LazyLock<Records> = LazyLock::new(|| SOURCE.decode_csv(BOUNDARY_VALUES_CSV));

/// Resolves each field to a constant: its value in `row`.
struct ConstantScope {
    row: usize,
}

impl Scope for ConstantScope {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        let index = SOURCE.fields.find(name)?;
        let value = Column::new(&RECORDS.columns[index]).get(self.row);
        Ok(Expr::literal(value, SOURCE.fields[index].ty))
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let sql = Sql::from(text);
    let Ok(expr) = sql.compile(&mut SOURCE.fields.clone()) else {
        return;
    };
    let records = &*RECORDS;
    let mut errors = RowErrors::default();
    let results = expr.evaluate_records(records, &mut errors).unwrap();
    let valid_rows = errors.valid_row_mask(records.row_count);
    let valid_results = records
        .with_columns(vec![results.clone()])
        .filter(&valid_rows)
        .unwrap();
    assert_valid_columns(&valid_results, &Fields::from([("x", expr.ty())]));

    for row in 0..records.row_count {
        let expected = valid_rows
            .value(row)
            .then(|| Column::new(&results).get(row));
        let mut errors = RowErrors::default();
        let single_result = expr
            .evaluate_records(&records.slice(row, 1), &mut errors)
            .unwrap();
        let actual = errors
            .is_empty()
            .then(|| Column::new(&single_result).get(0));
        assert_eq!(actual, expected, "row {row}");
        // Constant folding also fails for a branch that is not taken, so its errors are ignored.
        if expected.is_some()
            && let Ok(folded) = sql.compile(&mut ConstantScope { row })
        {
            assert_eq!(folded.as_constant(), expected, "row {row}");
            assert_eq!(folded.ty(), expr.ty(), "row {row}");
        }
    }
});
