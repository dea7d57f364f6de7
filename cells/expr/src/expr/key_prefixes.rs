//! Finds the values that a condition allows for the leading columns of a key, for index lookups.

use std::ops::Range;

use super::operator::{CastMode, Comparison, LogicalOperator};
use super::tree::{Expr, Node};
use crate::field::Type;
use crate::value::{Scalar, Value};

/// An `and` ignores an operand that would multiply its alternatives beyond this number.
const MAX_PRODUCT_SIZE: usize = 1 << 16;

/// The required value of each key column, or `None` where any value is allowed.
type Alternative = Vec<Option<Scalar>>;

impl Expr {
    /// Returns values for the first n of `columns`, such that each row that satisfies this
    /// condition has one of them. All prefixes have the same length, and the types of the columns.
    /// They may repeat. Returns `None` if the condition does not restrict the first column to a list.
    pub fn find_key_prefixes(&self, columns: Range<usize>) -> Option<Vec<Vec<Scalar>>> {
        let mut length = columns.len();
        let alternatives = PrefixFinder { columns }.list_alternatives(self);
        for alternative in &alternatives {
            length = length.min(alternative.iter().map_while(Option::as_ref).count());
        }
        let to_prefix = |values: Alternative| values.into_iter().flatten().take(length).collect();
        (length > 0).then(|| alternatives.into_iter().map(to_prefix).collect())
    }
}

struct PrefixFinder {
    columns: Range<usize>,
}

impl PrefixFinder {
    fn allow_all(&self) -> Vec<Alternative> {
        vec![vec![None; self.columns.len()]]
    }

    /// Returns a disjunction that is true wherever `condition` is.
    fn list_alternatives(&self, condition: &Expr) -> Vec<Alternative> {
        if let Some(value) = condition.as_constant() {
            return match value {
                Value::Bool(true) => self.allow_all(),
                _ => Vec::new(),
            };
        }
        match &*condition.node {
            Node::Logical(LogicalOperator::Or, operands) => operands
                .iter()
                .flat_map(|operand| self.list_alternatives(operand))
                .collect(),
            Node::Logical(LogicalOperator::And, operands) => {
                operands.iter().fold(self.allow_all(), |all, operand| {
                    intersect_alternatives(all, self.list_alternatives(operand))
                })
            }
            Node::Compare(Comparison::Equal, left, right) => self.allow_equal(left, right),
            Node::Not(operand) => match &*operand.node {
                Node::Compare(Comparison::Distinct, left, right) => self.allow_equal(left, right),
                _ => self.allow_all(),
            },
            Node::InSet(operand, members) => {
                self.allow_values(operand, members.iter().map(Scalar::as_value))
            }
            Node::IsNull(operand) => self.allow_values(operand, [Value::Null]),
            _ => self.allow_all(),
        }
    }

    fn allow_equal(&self, left: &Expr, right: &Expr) -> Vec<Alternative> {
        match (left.as_constant(), right.as_constant()) {
            (None, Some(value)) => self.allow_values(left, [value]),
            (Some(value), None) => self.allow_values(right, [value]),
            _ => self.allow_all(),
        }
    }

    /// Returns the alternatives in which `operand` has one of `values`.
    fn allow_values<'a>(
        &self,
        operand: &Expr,
        values: impl IntoIterator<Item = Value<'a>>,
    ) -> Vec<Alternative> {
        let key = match &*operand.node {
            // A `try_cast` gives null for a value that overflows, so null is no exact constraint.
            Node::Cast(source, CastMode::Strict) if is_widening(source.ty(), operand.ty()) => {
                source
            }
            _ => operand,
        };
        let Some(column) = key.as_column().filter(|index| self.columns.contains(index)) else {
            return self.allow_all();
        };
        let mut alternatives = Vec::new();
        for value in values {
            if let Some(value) = narrow_value(value, key.ty()) {
                let mut alternative = vec![None; self.columns.len()];
                alternative[column - self.columns.start] = Some(value.into());
                alternatives.push(alternative);
            }
        }
        alternatives
    }
}

/// Returns whether a cast from `source` to `target` preserves every value.
fn is_widening(source: Type, target: Type) -> bool {
    matches!(source, Type::Int | Type::Wide | Type::Decimal { .. })
        && matches!(target, Type::Wide | Type::Decimal { .. })
        && source.scale() <= target.scale()
}

/// Reverses a widening cast from `ty`. Returns `None` if no value of `ty` equals `value`.
fn narrow_value(value: Value<'_>, ty: Type) -> Option<Value<'_>> {
    let Value::Decimal(digits, scale) = value else {
        return Some(value);
    };
    let divisor = 10_i128.checked_pow(scale.checked_sub(ty.scale())?.into())?;
    if digits % divisor != 0 {
        return None;
    }
    Some(match ty {
        Type::Int => Value::Int((digits / divisor).try_into().ok()?),
        _ => Value::Decimal(digits / divisor, ty.scale()),
    })
}

/// Returns the conjunction of two disjunctions, or only `left` if that would be too large.
fn intersect_alternatives(left: Vec<Alternative>, right: Vec<Alternative>) -> Vec<Alternative> {
    if left.len().min(right.len()) > 1 && left.len() * right.len() > MAX_PRODUCT_SIZE {
        return left;
    }
    let mut product = Vec::new();
    for first in &left {
        for second in &right {
            let merge_values = |pair| match pair {
                (Some(first), Some(second)) if first != second => None,
                (first, second) => Some(Option::<&Scalar>::or(first, second).cloned()),
            };
            let pairs = first.iter().map(Option::as_ref);
            let pairs = pairs.zip(second.iter().map(Option::as_ref));
            product.extend(pairs.map(merge_values).collect::<Option<Alternative>>());
        }
    }
    product
}
