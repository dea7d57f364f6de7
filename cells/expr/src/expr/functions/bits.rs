//! The bitwise operators on ints.

use super::bind::{BindResult, bind_rows};
use crate::error::ConfigError;
use crate::expr::arguments::IntArg;
use crate::expr::kernel::KernelError;
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

/// A binary operator on the 64 bits of ints.
#[derive(Clone, Copy)]
pub(in crate::expr) enum BitOperator {
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
}

/// Builds `left operator right`. A shift that overflows, or is not by 0 to 63 bits, fails its row.
pub(in crate::expr) fn build_bit_operator(
    left: Expr,
    operator: BitOperator,
    right: Expr,
) -> BindResult {
    let to_int = |operand: Expr| match operand.ty() {
        Type::Null | Type::Int | Type::Wide => operand.cast(Type::Int),
        ty => Err(
            ConfigError::new(format!("a bitwise operator needs int, not {ty}"))
                .with_hint("`and` and `or` combine conditions, and `||` joins text"),
        ),
    };
    bind_rows::<(IntArg, IntArg)>(
        Type::Int,
        vec![to_int(left)?, to_int(right)?],
        move |row, _| {
            let left = row[0].as_int();
            let right = row[1].as_int();
            Ok(Value::Int(match (operator, right) {
                (BitOperator::And, _) => left & right,
                (BitOperator::Or, _) => left | right,
                (BitOperator::Xor, _) => left ^ right,
                (BitOperator::ShiftRight, 0..64) => left >> right,
                (BitOperator::ShiftLeft, 0..64) if (left << right) >> right == left => {
                    left << right
                }
                (_, 0..64) => {
                    return Err(KernelError::new(format!("{left} << {right} overflows int")));
                }
                _ => {
                    return Err(KernelError::new(format!(
                        "the shift count {right} is not from 0 to 63"
                    )));
                }
            }))
        },
    )
}
