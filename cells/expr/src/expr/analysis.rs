//! Static analysis of compiled expressions, for query planning.

use std::ops::Range;

use super::operator::{Comparison, LogicalOperator};
use super::tree::{Expr, Node};

impl Expr {
    /// Returns whether the expression reads a column whose index satisfies `predicate`.
    pub fn reads_column(&self, predicate: &impl Fn(usize) -> bool) -> bool {
        if self
            .inlined_column
            .or(self.as_column())
            .is_some_and(predicate)
        {
            return true;
        }
        let operands = self.node.list_operands();
        operands
            .iter()
            .any(|operand| operand.reads_column(predicate))
    }

    /// Splits a condition at its top-level `and` operators.
    pub fn conjuncts(&self) -> Vec<&Self> {
        match &*self.node {
            Node::Logical(LogicalOperator::And, operands) => {
                operands.iter().flat_map(Self::conjuncts).collect()
            }
            _ => vec![self],
        }
    }

    /// Returns, for each of `columns`, an expression that this condition requires it to equal and
    /// that reads only the first `known_column_count` columns. Returns `None` if any of `columns`
    /// has no such expression.
    pub fn find_equalities(
        &self,
        columns: Range<usize>,
        known_column_count: usize,
    ) -> Option<Vec<Self>> {
        columns
            .map(|column| self.find_equality(column, known_column_count))
            .collect()
    }

    fn find_equality(&self, column: usize, known_column_count: usize) -> Option<Self> {
        for conjunct in self.conjuncts() {
            let Node::Compare(Comparison::Equal, left, right) = &*conjunct.node else {
                continue;
            };
            for (key, value) in [(left, right), (right, left)] {
                if key.as_column() == Some(column)
                    && !value.reads_column(&|index| index >= known_column_count)
                {
                    return Some(value.clone());
                }
            }
        }
        None
    }
}
