//! Checked arithmetic on columns: a row whose result does not fit its type fails.

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType};
use arrow_buffer::{BooleanBuffer, NullBuffer};

use crate::column::{Column, build_primitive_array};
use crate::decimal::{self, MAX_DIGITS};
use crate::expr::kernel::ErrorReporter;
use crate::expr::operator::Arithmetic::{
    self, Add, Divide, DivideOrNull, Multiply, Remainder, RemainderOrNull, Subtract,
};
use crate::field::Type;

/// Applies `operator` to each row of `left` and `right`, giving a column of type `ty`. A row
/// without a result is null, and is passed to `report_error`.
pub(super) fn apply_operator<'a>(
    operator: Arithmetic,
    ty: Type,
    left: &'a ArrayRef,
    right: &'a ArrayRef,
    report_error: ErrorReporter<'a>,
) -> ArrayRef {
    let mut operation = BinaryOperation {
        operator,
        ty,
        left,
        right,
        report_error,
    };
    match ty {
        Type::Int => match operator {
            Add => operation.map_rows::<Int64Type>(i64::checked_add),
            Subtract => operation.map_rows::<Int64Type>(i64::checked_sub),
            Multiply => operation.map_rows::<Int64Type>(i64::checked_mul),
            Remainder | RemainderOrNull => {
                operation.map_rows::<Int64Type>(|a, b| (b != 0).then(|| a.wrapping_rem(b)))
            }
            Divide | DivideOrNull => unreachable!("a quotient of ints is a float"),
        },
        Type::Float => {
            // Adding zero turns -0.0 into 0.0.
            let check = |value: f64| value.is_finite().then_some(value + 0.0);
            match operator {
                Add => operation.map_rows::<Float64Type>(|a, b| check(a + b)),
                Subtract => operation.map_rows::<Float64Type>(|a, b| check(a - b)),
                Multiply => operation.map_rows::<Float64Type>(|a, b| check(a * b)),
                Divide | DivideOrNull => operation.map_rows::<Float64Type>(|a, b| check(a / b)),
                Remainder | RemainderOrNull => {
                    operation.map_rows::<Float64Type>(|a, b| check(a % b))
                }
            }
        }
        _ => {
            let check = |digits: Option<i128>| decimal::check_precision(digits?, MAX_DIGITS);
            match operator {
                Add => operation.map_rows::<Decimal128Type>(|a, b| check(a.checked_add(b))),
                Subtract => operation.map_rows::<Decimal128Type>(|a, b| check(a.checked_sub(b))),
                Multiply => operation.map_rows::<Decimal128Type>(|a, b| check(a.checked_mul(b))),
                Remainder | RemainderOrNull => {
                    operation.map_rows::<Decimal128Type>(i128::checked_rem)
                }
                Divide | DivideOrNull => {
                    unreachable!("a decimal quotient is evaluated as a fraction")
                }
            }
        }
    }
}

struct BinaryOperation<'a> {
    operator: Arithmetic,
    ty: Type,
    left: &'a ArrayRef,
    right: &'a ArrayRef,
    report_error: ErrorReporter<'a>,
}

impl BinaryOperation<'_> {
    /// Computes the results in one pass without branches. Only a batch with a failure needs a
    /// second pass, which finds the failed rows.
    fn map_rows<T: ArrowPrimitiveType>(
        &mut self,
        compute: impl Fn(T::Native, T::Native) -> Option<T::Native>,
    ) -> ArrayRef {
        let left = self.left.as_primitive::<T>().values();
        let right = self.right.as_primitive::<T>().values();
        let mut all_succeeded = true;
        let results = left.iter().zip(right.iter()).map(|(&a, &b)| {
            let result = compute(a, b);
            all_succeeded &= result.is_some();
            result.unwrap_or_default()
        });
        let results = results.collect();
        let mut validity = NullBuffer::union(self.left.nulls(), self.right.nulls());
        if !all_succeeded {
            let succeeded_rows = BooleanBuffer::collect_bool(left.len(), |row| {
                compute(left[row], right[row]).is_some()
            });
            let mut failed_rows = !&succeeded_rows;
            if let Some(validity) = &validity {
                failed_rows = &failed_rows & validity.inner();
            }
            self.report_failed_rows(&failed_rows);
            validity = NullBuffer::union(validity.as_ref(), Some(&succeeded_rows.into()));
        }
        build_primitive_array::<T>(self.ty, results, validity)
    }

    fn report_failed_rows(&mut self, failed_rows: &BooleanBuffer) {
        let Self { operator, ty, .. } = *self;
        let left_column = Column::new(self.left);
        let right_column = Column::new(self.right);
        for row in failed_rows.set_indices() {
            let left = left_column.get(row);
            let right = right_column.get(row);
            if right.to_float() != 0.0 {
                (self.report_error)(
                    row,
                    &format_args!("{left} {operator} {right} overflows {ty}"),
                );
            } else if !matches!(operator, DivideOrNull | RemainderOrNull) {
                (self.report_error)(
                    row,
                    &format_args!("{left} {operator} {right} is a division by zero"),
                );
            }
        }
    }
}
