//! Evaluates an expression over the columns of a batch.

mod arithmetic;
mod cast;
mod conditional;
mod fractions;
mod predicates;

use std::fmt;
use std::sync::Arc;

use arrow_arith::boolean;
use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_buffer::BooleanBuffer;

use super::fraction::Conversion;
use super::kernel::KernelContext;
use super::tree::{Expr, Node};
use crate::column::ColumnBuilder;
use crate::error::EvaluationError;
use crate::field::Type;
use crate::row_error::{RejectReason, RowErrors};

/// The rows whose value is needed, or `None` for all. The other rows have unspecified values, and
/// cannot fail.
type ActiveRows<'a> = Option<&'a BooleanBuffer>;

/// A batch of rows as Arrow columns: the input of [`Expr::evaluate_records`].
pub trait ColumnBatch {
    /// Returns one array for each field.
    fn columns(&self) -> &[ArrayRef];

    /// Returns the length of every column.
    fn row_count(&self) -> usize;
}

impl Expr {
    /// Evaluates the expression on `columns`, each of which has `row_count` rows.
    ///
    /// `active_rows` selects the rows whose value is needed, and `None` selects all. An active row
    /// that fails is added to `errors`. Failed and inactive rows have unspecified values.
    ///
    /// # Errors
    /// Fails if an Arrow kernel rejects its input, which indicates a bug.
    pub fn evaluate(
        &self,
        columns: &[ArrayRef],
        row_count: usize,
        active_rows: Option<&BooleanBuffer>,
        errors: &mut RowErrors,
    ) -> Result<ArrayRef, EvaluationError> {
        let mut evaluator = Evaluator {
            columns,
            row_count,
            errors,
            label: self.label.as_deref(),
        };
        evaluator.evaluate_array(self, active_rows)
    }

    /// Evaluates the expression on every row of `records`. A row that fails is added to `errors`.
    ///
    /// # Errors
    /// Fails if an Arrow kernel rejects its input, which indicates a bug.
    pub fn evaluate_records(
        &self,
        records: &impl ColumnBatch,
        errors: &mut RowErrors,
    ) -> Result<ArrayRef, EvaluationError> {
        self.evaluate(records.columns(), records.row_count(), None, errors)
    }
}

/// The state of one evaluation of an expression tree on one batch.
pub(super) struct Evaluator<'a> {
    pub columns: &'a [ArrayRef],
    pub row_count: usize,
    pub errors: &'a mut RowErrors,
    /// The label of the root expression, which prefixes each row error.
    pub label: Option<&'a str>,
}

/// Returns the rows of `mask` that are also in `active`.
fn intersect_rows(active: ActiveRows<'_>, mask: &BooleanBuffer) -> BooleanBuffer {
    match active {
        Some(active) => active & mask,
        None => mask.clone(),
    }
}

impl Evaluator<'_> {
    /// Records that `row` failed with `error`, unless the row is inactive.
    fn report_error(&mut self, row: usize, active: ActiveRows<'_>, error: &dyn fmt::Display) {
        if active.is_none_or(|active| active.value(row)) {
            let message = match self.label {
                Some(label) => format!("{label} fails: {error}"),
                None => error.to_string(),
            };
            self.errors.push(row, RejectReason::Expression, message);
        }
    }

    /// Evaluates `expr` to a column of its type.
    pub fn evaluate_array(
        &mut self,
        expr: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<ArrayRef, EvaluationError> {
        let ty = expr.ty();
        Ok(match &*expr.node {
            _ if expr.is_fraction => {
                self.convert_fractions(expr, ty, Conversion::DEFAULT, active)?
            }
            Node::Fraction(_) => unreachable!("a fraction constant has `is_fraction` set"),
            Node::ConvertFraction(operand, conversion) => {
                self.convert_fractions(operand, ty, *conversion, active)?
            }
            Node::CompareFractions(comparison, left, right) => {
                Arc::new(self.compare_fractions(*comparison, left, right, active)?)
            }
            Node::Column(index) => self.columns[*index].clone(),
            Node::Literal(value) => ColumnBuilder::repeat(ty, value.as_value(), self.row_count),
            Node::Arithmetic(operator, left, right) => {
                let left = self.evaluate_array(left, active)?;
                let right = self.evaluate_array(right, active)?;
                arithmetic::apply_operator(*operator, ty, &left, &right, &mut |row, error| {
                    self.report_error(row, active, error);
                })
            }
            Node::Compare(comparison, left, right) => {
                Arc::new(self.evaluate_comparison(*comparison, left, right, active)?)
            }
            Node::Like {
                text,
                pattern,
                case,
            } => Arc::new(self.evaluate_like(text, pattern, *case, active)?),
            Node::Logical(operator, conditions) => {
                Arc::new(self.evaluate_logical(*operator, conditions, active)?)
            }
            Node::Not(condition) => {
                let values = self.evaluate_array(condition, active)?;
                Arc::new(boolean::not(values.as_boolean())?)
            }
            Node::IsNull(operand) => {
                Arc::new(boolean::is_null(&self.evaluate_array(operand, active)?)?)
            }
            Node::InSet(operand, set) => self.evaluate_in_set(operand, set, active)?,
            Node::Conditional(branches) => self.evaluate_conditional(branches, active)?,
            Node::Extremum(extremum, left, right) => {
                self.evaluate_extremum(*extremum, left, right, active)?
            }
            Node::Cast(operand, mode) => {
                let values = self.evaluate_array(operand, active)?;
                match cast::widen_column(&values, operand.ty(), ty) {
                    Some(widened) => widened,
                    None => self.run_kernel(&[values], ty, active, |context| {
                        cast::cast_rows(context, operand.ty(), *mode)
                    }),
                }
            }
            Node::Call(kernel, arguments) => {
                let mut arrays = Vec::with_capacity(arguments.len());
                for argument in arguments {
                    arrays.push(self.evaluate_array(argument, active)?);
                }
                self.run_kernel(&arrays, ty, active, &**kernel)
            }
        })
    }

    fn run_kernel(
        &mut self,
        arguments: &[ArrayRef],
        result_type: Type,
        active_rows: ActiveRows<'_>,
        kernel: impl FnOnce(&mut KernelContext<'_>) -> ArrayRef,
    ) -> ArrayRef {
        let row_count = self.row_count;
        kernel(&mut KernelContext {
            arguments,
            result_type,
            row_count,
            active_rows,
            // A kernel skips the inactive rows itself.
            report_error: &mut |row, error| self.report_error(row, None, error),
        })
    }
}
