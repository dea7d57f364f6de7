//! The constructors of inner nodes. They implement the typing rules and constant folding.

mod arithmetic;
mod cast;
mod interval;
mod sort_rank;

pub(super) use interval::SECONDS_SCALE;

use super::eval::Evaluator;
use super::operator::{Comparison, LogicalOperator};
use super::tree::{Branch, Expr, MAX_DEPTH, MAX_NODE_COUNT, Node, create_size_limit_error};
use crate::column::Column;
use crate::decimal::QUOTIENT_SCALE;
use crate::error::{ConfigError, EvaluationError};
use crate::field::Type;
use crate::row_error::RowErrors;
use crate::value::{Scalar, Value};

/// An `in` list of up to this many items is compiled to comparisons, which run on whole columns
/// and are faster than a set lookup for each row.
const MAX_COMPARED_ITEMS: usize = 4;

/// One `when … then …` of a `case` expression.
pub struct WhenClause {
    /// The bool expression that selects the clause.
    pub condition: Expr,
    /// The value of the rows that the clause selects.
    pub result: Expr,
}

impl Expr {
    /// Creates an inner node with result type `ty`. If its operands are constant, it is evaluated
    /// immediately, so that an error is reported when the spec is loaded.
    pub(super) fn new(node: Node, ty: Type) -> Result<Self, ConfigError> {
        let selects_operand = matches!(node, Node::Conditional(_) | Node::Extremum(..));
        let is_fraction = selects_operand
            && node
                .list_operands()
                .iter()
                .any(|operand| operand.is_fraction);
        let mut expr = Self::from_node(node, ty);
        expr.is_fraction = is_fraction;
        expr.check_and_fold()
    }

    /// Creates an inner node that is evaluated exactly, and rounded to `scale` only if it is the
    /// final result.
    fn new_fraction(node: Node, scale: u8) -> Result<Self, ConfigError> {
        let mut expr = Self::from_node(node, Type::decimal(scale));
        expr.is_fraction = true;
        expr.check_and_fold()
    }

    /// Checks the size of an inner node, and replaces it with a constant if its operands are.
    fn check_and_fold(mut self) -> Result<Self, ConfigError> {
        let operands = self.node.list_operands();
        self.node_count = 1 + operands
            .iter()
            .map(|operand| operand.node_count)
            .sum::<usize>();
        self.depth = 1 + operands
            .iter()
            .map(|operand| operand.depth)
            .max()
            .unwrap_or(0);
        if self.node_count > MAX_NODE_COUNT || self.depth > MAX_DEPTH {
            return Err(create_size_limit_error());
        }
        if !operands.iter().all(|operand| operand.is_constant()) {
            return Ok(self);
        }
        let mut errors = RowErrors::default();
        let constant = self
            .evaluate_constant(&mut errors)
            .map_err(|error| ConfigError::new(error.to_string()))?;
        match errors.into_rows().pop() {
            Some(error) => Err(ConfigError::new(error.message)
                .with_hint("this part is constant, so it would fail for every record")),
            None => Ok(constant),
        }
    }

    fn evaluate_constant(&self, errors: &mut RowErrors) -> Result<Self, EvaluationError> {
        let mut evaluator = Evaluator {
            columns: &[],
            row_count: 1,
            errors,
            label: None,
        };
        if !self.is_fraction {
            let array = evaluator.evaluate_array(self, None)?;
            return Ok(Self::literal(Column::new(&array).get(0), self.ty()));
        }
        Ok(
            match evaluator.evaluate_fractions(self, None)?.pop().flatten() {
                Some(fraction) => Self::from_fraction(fraction, self.ty().scale()),
                None => Self::literal(Value::Null, self.ty()),
            },
        )
    }

    /// Calls `build` with `operands`. If the result is a float, calls `build` again with the exact
    /// forms of `operands`, to obtain the exact form of the result.
    pub(super) fn build_with_exact_form(
        operands: Vec<Self>,
        build: impl Fn(Vec<Self>) -> Result<Self, ConfigError>,
    ) -> Result<Self, ConfigError> {
        let exact_operands: Option<Vec<Self>> = operands.iter().map(Self::to_exact).collect();
        let result = build(operands)?;
        Ok(match exact_operands {
            Some(operands) if result.ty() == Type::Float => {
                result.with_exact_form(build(operands).ok())
            }
            _ => result,
        })
    }

    /// Returns the expression unchanged if it can be used as a condition.
    ///
    /// # Errors
    /// Fails if the type is neither bool nor null.
    pub fn into_condition(self) -> Result<Self, ConfigError> {
        match self.ty() {
            Type::Bool | Type::Null => Ok(self),
            ty => Err(ConfigError::new(format!(
                "a condition must be true or false, but this is {ty}"
            ))
            .with_hint("compare it with something, as in `x > 0` or `x is not null`")),
        }
    }

    /// Builds the `comparison` of `self` with `other`.
    ///
    /// # Errors
    /// Fails if the operands have no common type, or if the expression is too large.
    pub fn compare(self, comparison: Comparison, other: Self) -> Result<Self, ConfigError> {
        if self.as_interval().is_some() && other.is_text_constant() {
            return self.compare(comparison, other.into_interval()?);
        }
        if other.as_interval().is_some() && self.is_text_constant() {
            return self.into_interval()?.compare(comparison, other);
        }
        if let Some(Type::Decimal { scale, .. }) = self.ty().common_type(other.ty()) {
            // A cast to the common scale would round a fraction, or could overflow a large decimal.
            let needs_exact_value = |operand: &Self| {
                let is_rescaled = operand.ty() != Type::Int && operand.ty().scale() < scale;
                let may_overflow = is_rescaled && scale >= QUOTIENT_SCALE && !operand.is_constant();
                operand.is_fraction || may_overflow
            };
            if needs_exact_value(&self) || needs_exact_value(&other) {
                return Self::new(Node::CompareFractions(comparison, self, other), Type::Bool);
            }
        }
        let (operands, _) = Self::unify_types(vec![self, other])?;
        Self::new(
            Node::Compare(comparison, operands[0].clone(), operands[1].clone()),
            Type::Bool,
        )
    }

    /// Joins one or more `conditions` with `operator`.
    pub(super) fn combine_conditions(
        operator: LogicalOperator,
        conditions: Vec<Self>,
    ) -> Result<Self, ConfigError> {
        let conditions = conditions
            .into_iter()
            .map(Self::into_condition)
            .collect::<Result<_, _>>()?;
        Self::new(Node::Logical(operator, conditions), Type::Bool)
    }

    /// Builds `not self`.
    pub(super) fn negate_condition(self) -> Result<Self, ConfigError> {
        Self::new(Node::Not(self.into_condition()?), Type::Bool)
    }

    /// Builds `self is null`.
    ///
    /// # Errors
    /// Fails if the expression is too large.
    pub fn is_null(self) -> Result<Self, ConfigError> {
        Self::new(Node::IsNull(self), Type::Bool)
    }

    /// Builds `case` from its `when` clauses. A row for which no condition is true has the
    /// value of `otherwise`.
    ///
    /// # Errors
    /// Fails if a condition is not a bool, if the results have no common type, or if the
    /// expression is too large.
    pub fn case(clauses: Vec<WhenClause>, otherwise: Self) -> Result<Self, ConfigError> {
        let (conditions, mut results): (Vec<_>, Vec<_>) = clauses
            .into_iter()
            .map(|clause| (clause.condition, clause.result))
            .unzip();
        results.push(otherwise);
        Self::build_conditional(&conditions, results)
    }

    /// Builds `coalesce`: the first of `operands` that is not null.
    ///
    /// # Errors
    /// Fails if `operands` have no common type, or if the expression is too large.
    pub fn coalesce(operands: Vec<Self>) -> Result<Self, ConfigError> {
        Self::build_conditional(&[], operands)
    }

    /// Builds one branch for each of `results`. Those beyond `conditions` have no condition.
    fn build_conditional(conditions: &[Self], results: Vec<Self>) -> Result<Self, ConfigError> {
        if Self::are_intervals(&results) {
            return Self::select_interval(conditions, &results);
        }
        let kind = Self::find_common_timestamp_kind(&results);
        let result = Self::build_with_exact_form(results, |results| {
            let (results, ty) = Self::unify_types(results)?;
            let mut branches = Vec::with_capacity(results.len());
            for (index, result) in results.into_iter().enumerate() {
                let condition = match conditions.get(index) {
                    Some(condition) => Some(condition.clone().into_condition()?),
                    None => None,
                };
                branches.push(Branch { condition, result });
            }
            Self::new(Node::Conditional(branches), ty)
        })?;
        Ok(result.with_temporal_kind(kind))
    }

    /// Returns whether the expression is a string constant that is not null.
    pub(super) fn is_text_constant(&self) -> bool {
        self.ty() == Type::String && matches!(self.as_constant(), Some(Value::Text(_)))
    }

    /// Builds `self in (items)`.
    pub(super) fn in_list(self, mut items: Vec<Self>) -> Result<Self, ConfigError> {
        if items.len() <= MAX_COMPARED_ITEMS
            || items.iter().any(|item| item.as_constant().is_none())
        {
            let comparisons = items
                .into_iter()
                .map(|item| self.clone().compare(Comparison::Equal, item))
                .collect::<Result<_, _>>()?;
            return Self::combine_conditions(LogicalOperator::Or, comparisons);
        }
        items.insert(0, self);
        let (mut items, _) = Self::unify_types(items)?;
        let value = items.remove(0);
        let set = items
            .iter()
            .filter_map(|item| item.as_constant().map(Scalar::from))
            .collect();
        Self::new(Node::InSet(value, set), Type::Bool)
    }
}
