//! Evaluates the expressions that select one of their operands: `case`, `coalesce`, `greatest`
//! and `least`.

use std::sync::Arc;

use arrow_arith::boolean;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, ArrowPrimitiveType, BooleanArray};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_ord::cmp;
use arrow_schema::{ArrowError, DataType};
use arrow_select::zip::zip;

use super::{ActiveRows, Evaluator, intersect_rows};
use crate::column::to_row_mask;
use crate::error::EvaluationError;
use crate::expr::operator::Extremum;
use crate::expr::tree::{Branch, Expr};

impl Evaluator<'_> {
    /// Gives each row the result of the first of `branches` that accepts it. Each branch is
    /// evaluated only for the rows that no earlier branch has accepted.
    pub(super) fn evaluate_conditional(
        &mut self,
        branches: &[Branch],
        active: ActiveRows<'_>,
    ) -> Result<ArrayRef, EvaluationError> {
        let mut undecided = intersect_rows(active, &BooleanBuffer::new_set(self.row_count));
        let mut results: Option<ArrayRef> = None;
        for branch in branches {
            let accepted;
            let values;
            if let Some(condition) = &branch.condition {
                accepted = self.find_true_rows(condition, &undecided)?;
                values = self.evaluate_array(&branch.result, Some(&accepted))?;
            } else {
                values = self.evaluate_array(&branch.result, Some(&undecided))?;
                accepted = intersect_rows(values.nulls().map(NullBuffer::inner), &undecided);
            }
            // Later branches overwrite the undecided rows that this branch does not accept.
            results = Some(match results {
                Some(earlier_results) => select_by_mask(&undecided, &values, &earlier_results)?,
                None => values,
            });
            undecided = &undecided & &!&accepted;
            if undecided.count_set_bits() == 0 {
                break;
            }
        }
        results
            .ok_or_else(|| ArrowError::ComputeError("a conditional has no branches".into()).into())
    }

    /// Returns the rows of `candidates` for which `condition` is true.
    pub(super) fn find_true_rows(
        &mut self,
        condition: &Expr,
        candidates: &BooleanBuffer,
    ) -> Result<BooleanBuffer, EvaluationError> {
        let values = self.evaluate_array(condition, Some(candidates))?;
        Ok(candidates & &to_row_mask(&values))
    }

    pub(super) fn evaluate_extremum(
        &mut self,
        extremum: Extremum,
        left: &Expr,
        right: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<ArrayRef, EvaluationError> {
        let left = self.evaluate_array(left, active)?;
        let right = self.evaluate_array(right, active)?;
        let is_right_better: ArrayRef = Arc::new(match extremum {
            Extremum::Greatest => cmp::gt(&right, &left)?,
            Extremum::Least => cmp::lt(&right, &left)?,
        });
        let right_rows = &to_row_mask(&is_right_better) | boolean::is_null(&left)?.values();
        select_by_mask(&right_rows, &right, &left)
    }
}

/// Returns the rows of `if_set` where `mask` is set, and the rows of `if_unset` elsewhere.
fn select_by_mask(
    mask: &BooleanBuffer,
    if_set: &ArrayRef,
    if_unset: &ArrayRef,
) -> Result<ArrayRef, EvaluationError> {
    Ok(match if_set.data_type() {
        DataType::Int64 => select_numbers::<Int64Type>(mask, if_set, if_unset),
        DataType::Float64 => select_numbers::<Float64Type>(mask, if_set, if_unset),
        DataType::Decimal128(..) => select_numbers::<Decimal128Type>(mask, if_set, if_unset),
        _ => zip(&BooleanArray::new(mask.clone(), None), if_set, if_unset)?,
    })
}

/// Selects without branches. Arrow's `zip` copies run by run, which is slow for short runs.
fn select_numbers<T: ArrowPrimitiveType>(
    mask: &BooleanBuffer,
    if_set: &ArrayRef,
    if_unset: &ArrayRef,
) -> ArrayRef {
    let sources = [
        &if_unset.as_primitive::<T>().values()[..],
        &if_set.as_primitive::<T>().values()[..],
    ];
    let values: Vec<_> = (0..mask.len())
        .map(|row| sources[usize::from(mask.value(row))][row])
        .collect();
    let valid_if_set = intersect_rows(if_set.nulls().map(NullBuffer::inner), mask);
    let valid_if_unset = intersect_rows(if_unset.nulls().map(NullBuffer::inner), &!mask);
    let validity = NullBuffer::new(&valid_if_set | &valid_if_unset);
    let nulls = (validity.null_count() > 0).then_some(validity);
    let array = arrow_array::PrimitiveArray::<T>::new(values.into(), nulls);
    Arc::new(array.with_data_type(if_set.data_type().clone()))
}
