//! The typing rules of arithmetic operators.

use crate::decimal::{self, MAX_DIGITS, QUOTIENT_SCALE};
use crate::error::ConfigError;
use crate::expr::operator::Arithmetic::{self, Add, Divide, DivideOrNull, Multiply};
use crate::expr::tree::{Expr, Node};
use crate::field::Type;

fn create_operand_error(operator: Arithmetic, left: Type, right: Type) -> ConfigError {
    let hint = match (left, right) {
        (Type::Timestamp, Type::Timestamp) => {
            "`epoch(later - earlier)` gives the seconds between them"
        }
        (Type::Timestamp, _) | (_, Type::Timestamp) => {
            "add an interval, as in `ts + interval '1 hour'` or `ts + n * interval '1 second'`"
        }
        (Type::String, Type::String) if operator == Add => "`||` joins text",
        _ => "declare the field as a number, or convert it, as in `cast(x as float)`",
    };
    ConfigError::new(format!(
        "`{operator}` needs numbers, not {left} and {right}"
    ))
    .with_hint(hint)
}

impl Expr {
    /// Builds `self operator other`. Dividing two ints gives a float.
    ///
    /// # Errors
    /// Fails if an operand is not a number, if constant operands have no result, or if the
    /// expression is too large.
    pub fn arithmetic(self, operator: Arithmetic, other: Self) -> Result<Self, ConfigError> {
        let left = self.ty();
        let right = other.ty();
        if !left.is_number() || !right.is_number() {
            return Err(create_operand_error(operator, left, right));
        }
        let is_decimal = |ty| matches!(ty, Type::Decimal { .. });
        if (is_decimal(left) || is_decimal(right))
            && let (Some(left), Some(right)) = (self.to_exact(), other.to_exact())
        {
            return left.combine_decimals(operator, right);
        }
        let ty = match left.common_type(right) {
            None | Some(Type::Null) => return Ok(Self::null()),
            Some(_) if matches!(operator, Divide | DivideOrNull) => Type::Float,
            Some(common) => common,
        };
        let exact_form = match (ty, self.to_exact(), other.to_exact()) {
            (Type::Float, Some(left), Some(right)) => left.combine_decimals(operator, right).ok(),
            _ => None,
        };
        let result = Self::new(
            Node::Arithmetic(operator, self.cast(ty)?, other.cast(ty)?),
            ty,
        )?;
        Ok(result.with_exact_form(exact_form))
    }

    /// Applies `operator` to two ints or decimals. The result is a decimal.
    fn combine_decimals(self, operator: Arithmetic, other: Self) -> Result<Self, ConfigError> {
        let left_scale = self.ty().scale();
        let right_scale = other.ty().scale();
        let common_scale = left_scale.max(right_scale);
        let product_scale = left_scale + right_scale;
        let scale_limit = common_scale.max(QUOTIENT_SCALE);
        let has_fraction = self.is_fraction || other.is_fraction;
        // The decimal places of such factors would add up until no integer digits are left.
        let is_limited = has_fraction
            || common_scale >= QUOTIENT_SCALE
            || self.is_constant()
            || other.is_constant();
        let fraction_scale = match operator {
            Divide | DivideOrNull if self.is_large_decimal_field() => {
                Some(decimal::extend_scale(common_scale))
            }
            Divide | DivideOrNull => Some(scale_limit),
            Multiply if is_limited && product_scale > scale_limit => Some(scale_limit),
            Multiply => has_fraction.then_some(product_scale),
            _ => has_fraction.then_some(common_scale),
        };
        if let Some(scale) = fraction_scale {
            return Self::new_fraction(Node::Arithmetic(operator, self, other), scale);
        }
        if operator == Multiply {
            let left = self.cast(Type::decimal(left_scale))?;
            let right = other.cast(Type::decimal(right_scale))?;
            return Self::new(
                Node::Arithmetic(operator, left, right),
                Type::decimal(product_scale),
            );
        }
        let ty = Type::decimal(common_scale);
        Self::new(
            Node::Arithmetic(operator, self.cast(ty)?, other.cast(ty)?),
            ty,
        )
    }

    /// Returns whether this is a field declared with more integer digits than fit beside
    /// [`QUOTIENT_SCALE`] places. Every computed decimal has a precision of 38, so that precision
    /// alone says nothing about the magnitude.
    fn is_large_decimal_field(&self) -> bool {
        let Type::Decimal { precision, scale } = self.ty() else {
            return false;
        };
        let is_declared = precision < MAX_DIGITS || scale == 0;
        self.as_column().is_some() && is_declared && precision - scale > MAX_DIGITS - QUOTIENT_SCALE
    }
}
