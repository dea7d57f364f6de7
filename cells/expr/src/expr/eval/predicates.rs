//! Evaluates comparisons, `like`, `in`, `and` and `or`.

use std::sync::Arc;

use arrow_arith::boolean;
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Datum};
use arrow_buffer::BooleanBuffer;
use arrow_ord::cmp;
use hashbrown::HashSet;

use super::{ActiveRows, Evaluator, intersect_rows};
use crate::column::ColumnBuilder;
use crate::error::EvaluationError;
use crate::expr::arguments::AnyArg;
use crate::expr::operator::{CaseSensitivity, Comparison, LogicalOperator};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::{Scalar, Value};

/// A set of up to this many members is searched linearly, which is faster than hashing.
const MAX_LINEAR_SEARCH_MEMBERS: usize = 8;

fn to_arrow_scalar(ty: Type, value: Value<'_>) -> arrow_array::Scalar<ArrayRef> {
    arrow_array::Scalar::new(ColumnBuilder::repeat(ty, value, 1))
}

impl Evaluator<'_> {
    /// Evaluates an operand of an Arrow kernel. Those kernels have faster loops for a scalar.
    fn evaluate_datum(
        &mut self,
        expr: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<Box<dyn Datum>, EvaluationError> {
        Ok(match expr.as_constant() {
            Some(value) => Box::new(to_arrow_scalar(expr.ty(), value)),
            None => Box::new(self.evaluate_array(expr, active)?),
        })
    }

    pub(super) fn evaluate_comparison(
        &mut self,
        comparison: Comparison,
        left: &Expr,
        right: &Expr,
        active: ActiveRows<'_>,
    ) -> Result<BooleanArray, EvaluationError> {
        let kernel = match comparison {
            Comparison::Equal => cmp::eq,
            Comparison::NotEqual => cmp::neq,
            Comparison::Less => cmp::lt,
            Comparison::LessOrEqual => cmp::lt_eq,
            Comparison::Greater => cmp::gt,
            Comparison::GreaterOrEqual => cmp::gt_eq,
            Comparison::Distinct => cmp::distinct,
        };
        let left = self.evaluate_datum(left, active)?;
        let right = self.evaluate_datum(right, active)?;
        Ok(kernel(&*left, &*right)?)
    }

    pub(super) fn evaluate_like(
        &mut self,
        text: &Expr,
        pattern: &Expr,
        case: CaseSensitivity,
        active: ActiveRows<'_>,
    ) -> Result<BooleanArray, EvaluationError> {
        let kernel = match case {
            CaseSensitivity::Sensitive => arrow_string::like::like,
            CaseSensitivity::Insensitive => arrow_string::like::ilike,
        };
        let texts = self.evaluate_array(text, active)?;
        if let Some(value) = pattern.as_constant() {
            return Ok(kernel(&texts, &to_arrow_scalar(pattern.ty(), value))?);
        }
        let patterns = self.evaluate_array(pattern, active)?;
        if let Ok(results) = kernel(&texts, &patterns) {
            return Ok(results);
        }
        // The kernel fails for the whole batch, but a row's pattern must fail only that row.
        let mut results = BooleanArray::builder(texts.len());
        for row in 0..texts.len() {
            match kernel(&texts.slice(row, 1), &patterns.slice(row, 1)) {
                Ok(result) => results.append_option(result.is_valid(0).then(|| result.value(0))),
                Err(_) => {
                    self.report_error(row, active, &"the pattern is too long");
                    results.append_null();
                }
            }
        }
        Ok(results.finish())
    }

    pub(super) fn evaluate_in_set(
        &mut self,
        operand: &Expr,
        set: &HashSet<Scalar>,
        active: ActiveRows<'_>,
    ) -> Result<ArrayRef, EvaluationError> {
        let values = self.evaluate_array(operand, active)?;
        if set.len() <= MAX_LINEAR_SEARCH_MEMBERS {
            let no_matches = BooleanBuffer::new_unset(self.row_count);
            let mut matches = BooleanArray::new(no_matches, values.nulls().cloned());
            for member in set {
                let member = to_arrow_scalar(operand.ty(), member.as_value());
                matches = boolean::or_kleene(&matches, &cmp::eq(&values, &member)?)?;
            }
            return Ok(Arc::new(matches));
        }
        let result_if_absent = if set.contains(&Scalar::Null) {
            Value::Null
        } else {
            Value::Bool(false)
        };
        Ok(self.run_kernel(&[values], Type::Bool, active, |context| {
            context.map_rows::<AnyArg>(&|row, _| {
                Ok(if set.contains(&row[0]) {
                    Value::Bool(true)
                } else {
                    result_if_absent
                })
            })
        }))
    }

    /// Evaluates three-valued `and` or `or` with short-circuiting: a row that one condition has
    /// decided is inactive in the following conditions.
    pub(super) fn evaluate_logical(
        &mut self,
        operator: LogicalOperator,
        conditions: &[Expr],
        active: ActiveRows<'_>,
    ) -> Result<BooleanArray, EvaluationError> {
        let mut result = self
            .evaluate_array(&conditions[0], active)?
            .as_boolean()
            .clone();
        for condition in &conditions[1..] {
            let mut undecided = match operator {
                LogicalOperator::And => result.values().clone(),
                LogicalOperator::Or => !result.values(),
            };
            if let Some(validity) = result.nulls() {
                undecided = &undecided | &!validity.inner();
            }
            let operand =
                self.evaluate_array(condition, Some(&intersect_rows(active, &undecided)))?;
            result = match operator {
                LogicalOperator::And => boolean::and_kleene(&result, operand.as_boolean())?,
                LogicalOperator::Or => boolean::or_kleene(&result, operand.as_boolean())?,
            };
        }
        Ok(result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::expr::parser::Sql;
    use crate::field::Fields;
    use crate::row_error::{RowError, RowErrors};

    #[test]
    fn a_pattern_that_is_too_long_fails_only_its_row() {
        let mut fields = Fields::from([("pattern", Type::String)]);
        let expr = Sql::from("'ab' like pattern").compile(&mut fields).unwrap();
        let long_pattern = "%_".repeat(50_000);
        let patterns = ["a_", &long_pattern, "b%"].map(Value::Text);
        let columns = [ColumnBuilder::collect(Type::String, patterns)];
        let mut errors = RowErrors::default();
        let results = expr.evaluate(&columns, 3, None, &mut errors).unwrap();
        assert_eq!(
            results.as_boolean(),
            &BooleanArray::from(vec![Some(true), None, Some(false)])
        );
        assert!(matches!(errors.into_rows()[..], [RowError { row: 1, .. }]));
    }
}
