//! Evaluates decimal expressions as exact fractions, so that a quotient is rounded only once.

use std::cmp::Ordering;
use std::fmt;

use arrow_array::{ArrayRef, BooleanArray};
use arrow_buffer::BooleanBuffer;

use super::{ActiveRows, Evaluator, intersect_rows};
use crate::column::{Column, ColumnBuilder};
use crate::error::EvaluationError;
use crate::expr::fraction::{Conversion, Fraction};
use crate::expr::operator::{Arithmetic, CastMode, Comparison, Extremum};
use crate::expr::tree::{Branch, Expr, Node};
use crate::field::Type;
use crate::value::Value;

/// The exact value of each row. `None` is null.
type Fractions = Vec<Option<Fraction>>;

impl Evaluator<'_> {
    /// Returns the exact values of the int or decimal expression `expr`.
    pub fn evaluate_fractions(
        &mut self,
        expr: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<Fractions, EvaluationError> {
        match &*expr.node {
            Node::Fraction(fraction) => Ok(vec![Some(fraction.clone()); self.row_count]),
            Node::Literal(value) => {
                Ok(vec![Fraction::from_value(value.as_value()); self.row_count])
            }
            Node::Arithmetic(operator, left, right) if expr.is_fraction => {
                self.combine_fractions(*operator, left, right, active)
            }
            Node::Conditional(branches) if expr.is_fraction => {
                self.select_branch_fractions(branches, active)
            }
            Node::Extremum(extremum, left, right) if expr.is_fraction => {
                self.select_extreme_fractions(*extremum, left, right, active)
            }
            _ => {
                let array = self.evaluate_array(expr, active)?;
                let column = Column::new(&array);
                Ok((0..self.row_count)
                    .map(|row| Fraction::from_value(column.get(row)))
                    .collect())
            }
        }
    }

    fn combine_fractions(
        &mut self,
        operator: Arithmetic,
        left: &Expr,
        right: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<Fractions, EvaluationError> {
        let mut results = self.evaluate_fractions(left, active)?;
        let operands = self.evaluate_fractions(right, active)?;
        for (row, (result, operand)) in results.iter_mut().zip(operands).enumerate() {
            let (Some(first), Some(second)) = (result.take(), operand) else {
                continue;
            };
            *result = match operator {
                Arithmetic::Add => Some(first.add(&second)),
                Arithmetic::Subtract => Some(first.subtract(&second)),
                Arithmetic::Multiply => Some(first.multiply(&second)),
                Arithmetic::Divide | Arithmetic::DivideOrNull => first.divide(&second),
                Arithmetic::Remainder | Arithmetic::RemainderOrNull => first.remainder(&second),
            };
            if result.is_none() && matches!(operator, Arithmetic::Divide | Arithmetic::Remainder) {
                let error = fmt::from_fn(|formatter| {
                    let dividend = Conversion::DEFAULT
                        .apply(&first, left.ty())
                        .unwrap_or_else(|| Value::Float(first.to_float()));
                    write!(formatter, "{dividend} {operator} 0 is a division by zero")
                });
                self.report_error(row, active, &error);
            }
        }
        Ok(results)
    }

    fn select_branch_fractions(
        &mut self,
        branches: &[Branch],
        active: ActiveRows<'_>,
    ) -> Result<Fractions, EvaluationError> {
        let mut undecided = intersect_rows(active, &BooleanBuffer::new_set(self.row_count));
        let mut results = vec![None; self.row_count];
        for branch in branches {
            let accepted;
            let mut values;
            if let Some(condition) = &branch.condition {
                accepted = self.find_true_rows(condition, &undecided)?;
                values = self.evaluate_fractions(&branch.result, Some(&accepted))?;
            } else {
                values = self.evaluate_fractions(&branch.result, Some(&undecided))?;
                let non_null_rows =
                    BooleanBuffer::collect_bool(self.row_count, |row| values[row].is_some());
                accepted = &undecided & &non_null_rows;
            }
            for row in accepted.set_indices() {
                results[row] = values[row].take();
            }
            undecided = &undecided & &!&accepted;
        }
        Ok(results)
    }

    fn select_extreme_fractions(
        &mut self,
        extremum: Extremum,
        left: &Expr,
        right: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<Fractions, EvaluationError> {
        let losing_order = match extremum {
            Extremum::Greatest => Ordering::Less,
            Extremum::Least => Ordering::Greater,
        };
        let mut results = self.evaluate_fractions(left, active)?;
        let candidates = self.evaluate_fractions(right, active)?;
        for (result, candidate) in results.iter_mut().zip(candidates) {
            if let Some(candidate) = candidate
                && result
                    .as_ref()
                    .is_none_or(|current| current.compare(&candidate) == losing_order)
            {
                *result = Some(candidate);
            }
        }
        Ok(results)
    }

    /// Evaluates `expr` exactly, and converts the values to a column of type `ty`.
    pub(super) fn convert_fractions(
        &mut self,
        expr: &Expr,
        ty: Type,
        conversion: Conversion,
        active: ActiveRows<'_>,
    ) -> Result<ArrayRef, EvaluationError> {
        let hint = if ty.scale() > 0 {
            "; `round` it to fewer decimal places"
        } else {
            ""
        };
        let mut column = ColumnBuilder::new(ty, self.row_count);
        let fractions = self.evaluate_fractions(expr, active)?;
        for (row, fraction) in fractions.into_iter().enumerate() {
            let Some(fraction) = fraction else {
                column.push(Value::Null);
                continue;
            };
            let value = conversion.apply(&fraction, ty);
            if value.is_none() && conversion.mode == CastMode::Strict {
                let approximation = fraction.to_float();
                let error =
                    format_args!("{approximation:e} is too large, and overflows {ty}{hint}");
                self.report_error(row, active, &error);
            }
            column.push(value.unwrap_or(Value::Null));
        }
        Ok(column.finish())
    }

    pub(super) fn compare_fractions(
        &mut self,
        comparison: Comparison,
        left: &Expr,
        right: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<BooleanArray, EvaluationError> {
        let is_satisfied = match comparison {
            Comparison::Equal => Ordering::is_eq,
            Comparison::NotEqual | Comparison::Distinct => Ordering::is_ne,
            Comparison::Less => Ordering::is_lt,
            Comparison::LessOrEqual => Ordering::is_le,
            Comparison::Greater => Ordering::is_gt,
            Comparison::GreaterOrEqual => Ordering::is_ge,
        };
        let left = self.evaluate_fractions(left, active)?;
        let right = self.evaluate_fractions(right, active)?;
        let results = left.iter().zip(&right).map(|pair| match pair {
            (Some(left), Some(right)) => Some(is_satisfied(left.compare(right))),
            (left, right) => {
                (comparison == Comparison::Distinct).then_some(left.is_some() != right.is_some())
            }
        });
        Ok(results.collect())
    }
}
