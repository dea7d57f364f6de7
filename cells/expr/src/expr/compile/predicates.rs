//! Compiles predicates such as `is null`, `in`, `between` and `like`.

use sqlparser::ast::{self, BinaryOperator as Op, Expr as Ast};

use super::operators::build_binary;
use super::{Scope, Syntax, create_syntax_error};
use crate::error::ConfigError;
use crate::expr::functions;
use crate::expr::operator::{CaseSensitivity, Comparison, LogicalOperator};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

impl<'a> Syntax<'a> {
    /// Compiles a predicate. Any other syntax is unsupported.
    pub(super) fn compile_predicate(self, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
        let mut compile = |tree: &'a Ast| self.compile_child(tree, scope);
        let to_literal = |value| Expr::literal(Value::Bool(value), Type::Bool);
        let predicate = match self.tree {
            Ast::IsNull(operand) | Ast::IsNotNull(operand) => compile(operand)?.is_null()?,
            Ast::IsUnknown(operand) | Ast::IsNotUnknown(operand) => {
                compile(operand)?.into_condition()?.is_null()?
            }
            Ast::IsTrue(operand) | Ast::IsNotTrue(operand) => {
                compile(operand)?.compare(Comparison::Distinct, to_literal(true))?
            }
            Ast::IsFalse(operand) | Ast::IsNotFalse(operand) => {
                compile(operand)?.compare(Comparison::Distinct, to_literal(false))?
            }
            Ast::IsDistinctFrom(left, right) | Ast::IsNotDistinctFrom(left, right) => {
                compile(left)?.compare(Comparison::Distinct, compile(right)?)?
            }
            Ast::In {
                expr,
                target: ast::InTarget::List(items),
                ..
            } => compile(expr)?.in_list(self.compile_children(items, scope)?)?,
            Ast::Between {
                expr, low, high, ..
            } => {
                let value = compile(expr)?;
                let lower_bound = value
                    .clone()
                    .compare(Comparison::GreaterOrEqual, compile(low)?)?;
                let upper_bound = value.compare(Comparison::LessOrEqual, compile(high)?)?;
                Expr::combine_conditions(LogicalOperator::And, vec![lower_bound, upper_bound])?
            }
            Ast::Like {
                any: false,
                expr,
                pattern,
                escape_char,
                ..
            }
            | Ast::ILike {
                any: false,
                expr,
                pattern,
                escape_char,
                ..
            } => {
                let case = match self.tree {
                    Ast::Like { .. } => CaseSensitivity::Sensitive,
                    _ => CaseSensitivity::Insensitive,
                };
                let escape = escape_char.as_deref().map(&mut compile).transpose()?;
                functions::build_like(compile(expr)?, compile(pattern)?, escape.as_ref(), case)?
            }
            Ast::Like {
                negated,
                expr,
                pattern,
                escape_char: None,
                ..
            }
            | Ast::ILike {
                negated,
                expr,
                pattern,
                escape_char: None,
                ..
            } => {
                let operator = match (self.tree, negated) {
                    (Ast::Like { .. }, false) => Op::PGLikeMatch,
                    (Ast::Like { .. }, true) => Op::PGNotLikeMatch,
                    (_, false) => Op::PGILikeMatch,
                    (_, true) => Op::PGNotILikeMatch,
                };
                return self.compile_quantified(
                    expr,
                    &operator,
                    pattern,
                    LogicalOperator::Or,
                    scope,
                );
            }
            Ast::SimilarTo {
                expr,
                pattern,
                escape_char,
                ..
            } => {
                let escape = escape_char.as_deref().map(&mut compile).transpose()?;
                functions::build_similar_to(compile(expr)?, compile(pattern)?, escape.as_ref())?
            }
            Ast::AnyOp {
                left,
                compare_op,
                right,
                ..
            } => self.compile_quantified(left, compare_op, right, LogicalOperator::Or, scope)?,
            Ast::AllOp {
                left,
                compare_op,
                right,
            } => self.compile_quantified(left, compare_op, right, LogicalOperator::And, scope)?,
            other => return Err(create_syntax_error(other)),
        };
        let is_negated = match self.tree {
            // `x is true` is `not (x is distinct from true)`.
            Ast::IsTrue(_)
            | Ast::IsFalse(_)
            | Ast::IsNotNull(_)
            | Ast::IsNotUnknown(_)
            | Ast::IsNotDistinctFrom(..) => true,
            Ast::In { negated, .. }
            | Ast::Between { negated, .. }
            | Ast::Like { negated, .. }
            | Ast::ILike { negated, .. }
            | Ast::SimilarTo { negated, .. } => *negated,
            _ => false,
        };
        if is_negated {
            predicate.negate_condition()
        } else {
            Ok(predicate)
        }
    }

    /// Compiles `left operator any (array[…])` if `quantifier` is `or`, and `… all (…)` otherwise.
    fn compile_quantified(
        self,
        left: &'a Ast,
        operator: &Op,
        mut array: &'a Ast,
        quantifier: LogicalOperator,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        while let Ast::Nested(inner) = array {
            array = inner;
        }
        let items = match array {
            Ast::Array(array) if !array.elem.is_empty() => &array.elem,
            _ => return Err(create_syntax_error(self.tree)),
        };
        let left = self.compile_child(left, scope)?;
        let mut conditions = Vec::with_capacity(items.len());
        for item in self.compile_children(items, scope)? {
            conditions.push(build_binary(left.clone(), operator, item, scope)?);
        }
        Expr::combine_conditions(quantifier, conditions)
    }
}
