//! Compiles unary and binary operators.

use sqlparser::ast::{self, BinaryOperator as Op, Expr as Ast, UnaryOperator};

use super::temporal::build_arithmetic;
use super::{Scope, Syntax, create_unsupported_error, literals};
use crate::error::ConfigError;
use crate::expr::dialect::{BITWISE_XOR, INTEGER_DIVISION, POWER};
use crate::expr::functions::{
    self, BitOperator, build_bit_operator, build_like, build_regex_match,
};
use crate::expr::operator::CaseSensitivity::{Insensitive, Sensitive};
use crate::expr::operator::{Arithmetic, Comparison, LogicalOperator};
use crate::expr::tree::Expr;
use crate::field::Type;

impl<'a> Syntax<'a> {
    pub(super) fn compile_unary(
        self,
        operator: &UnaryOperator,
        operand: &'a Ast,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        match operator {
            UnaryOperator::Not => self.compile_child(operand, scope)?.negate_condition(),
            UnaryOperator::Plus => self.compile_child(operand, scope),
            UnaryOperator::Minus => {
                // The sign is part of a literal, so that the minimum int is an int.
                if let Ast::Value(literal) = operand
                    && let ast::Value::Number(digits, _) = &literal.value
                {
                    return literals::compile_number(&format!("-{digits}"));
                }
                let operand = self.compile_child(operand, scope)?;
                match operand.as_interval() {
                    Some(parts) => parts.scale(Arithmetic::Multiply, Expr::from_int(-1)),
                    None => Expr::from_int(0).arithmetic(Arithmetic::Subtract, operand),
                }
            }
            UnaryOperator::BitwiseNot => build_bit_operator(
                self.compile_child(operand, scope)?,
                BitOperator::Xor,
                Expr::from_int(-1),
            ),
            _ => Err(create_unsupported_error(self)),
        }
    }

    pub(super) fn compile_binary(
        self,
        left: &'a Ast,
        operator: &Op,
        right: &'a Ast,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        match operator {
            Op::And => self.compile_logical(LogicalOperator::And, operator, scope),
            Op::Or => self.compile_logical(LogicalOperator::Or, operator, scope),
            _ => {
                let left = self.compile_child(left, scope)?;
                let right = self.compile_child(right, scope)?;
                build_binary(left, operator, right, scope)
            }
        }
    }

    /// Compiles a chain of `and` or of `or` to one node, so that its length does not count as
    /// depth. `token` is `operator` as the parser represents it.
    fn compile_logical(
        self,
        operator: LogicalOperator,
        token: &Op,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        let mut operands = Vec::new();
        let mut leftmost = self.tree;
        while let Ast::BinaryOp { left, op, right } = leftmost
            && op == token
        {
            operands.push(&**right);
            leftmost = left;
        }
        operands.push(leftmost);
        operands.reverse();
        Expr::combine_conditions(operator, self.compile_children(operands, scope)?)
    }
}

pub(super) fn build_binary(
    left: Expr,
    operator: &Op,
    right: Expr,
    scope: &dyn Scope,
) -> Result<Expr, ConfigError> {
    let (divide, remainder) = if scope.is_division_by_zero_null() {
        (Arithmetic::DivideOrNull, Arithmetic::RemainderOrNull)
    } else {
        (Arithmetic::Divide, Arithmetic::Remainder)
    };
    match operator {
        Op::Plus => build_arithmetic(left, Arithmetic::Add, right),
        Op::Minus => build_arithmetic(left, Arithmetic::Subtract, right),
        Op::Multiply => build_arithmetic(left, Arithmetic::Multiply, right),
        Op::Divide => build_arithmetic(left, divide, right),
        Op::Modulo => build_arithmetic(left, remainder, right),
        Op::Custom(symbol) if symbol == INTEGER_DIVISION => {
            functions::build_integer_division(left, divide, right)
        }
        Op::Custom(symbol) if symbol == POWER => functions::build_call("power", vec![left, right]),
        Op::Eq => left.compare(Comparison::Equal, right),
        Op::NotEq => left.compare(Comparison::NotEqual, right),
        Op::Lt => left.compare(Comparison::Less, right),
        Op::LtEq => left.compare(Comparison::LessOrEqual, right),
        Op::Gt => left.compare(Comparison::Greater, right),
        Op::GtEq => left.compare(Comparison::GreaterOrEqual, right),
        Op::StringConcat => functions::build_concat_operator(left, right),
        Op::BitwiseAnd => build_bit_operator(left, BitOperator::And, right),
        Op::BitwiseOr => build_bit_operator(left, BitOperator::Or, right),
        Op::Custom(symbol) if symbol == BITWISE_XOR => {
            build_bit_operator(left, BitOperator::Xor, right)
        }
        Op::PGBitwiseShiftLeft => build_bit_operator(left, BitOperator::ShiftLeft, right),
        Op::PGBitwiseShiftRight => build_bit_operator(left, BitOperator::ShiftRight, right),
        Op::PGRegexMatch => build_regex_match(left, right, Sensitive),
        Op::PGRegexIMatch => build_regex_match(left, right, Insensitive),
        Op::PGRegexNotMatch => build_regex_match(left, right, Sensitive)?.negate_condition(),
        Op::PGRegexNotIMatch => build_regex_match(left, right, Insensitive)?.negate_condition(),
        Op::PGLikeMatch => build_like(left, right, None, Sensitive),
        Op::PGILikeMatch => build_like(left, right, None, Insensitive),
        Op::PGNotLikeMatch => build_like(left, right, None, Sensitive)?.negate_condition(),
        Op::PGNotILikeMatch => build_like(left, right, None, Insensitive)?.negate_condition(),
        Op::Arrow => functions::build_json_child(left, right),
        Op::LongArrow => functions::build_json_child(left, right)?.cast(Type::String),
        Op::HashArrow => functions::build_json_path_operator(left, &right),
        Op::HashLongArrow => functions::build_json_path_operator(left, &right)?.cast(Type::String),
        Op::Question => functions::build_has_key(left, right),
        Op::AtArrow | Op::ArrowAt | Op::QuestionAnd | Op::QuestionPipe => {
            Err(create_unsupported_error(operator)
                .with_hint("test each member, as in `j ->> 'plan' = 'pro'` or `j ? 'plan'`"))
        }
        Op::Spaceship => {
            Err(create_unsupported_error(operator).with_hint("use `is not distinct from`"))
        }
        Op::Xor => Err(create_unsupported_error(operator)
            .with_hint("use `a <> b` for conditions, and `a # b` for ints")),
        other => Err(create_unsupported_error(other)),
    }
}
