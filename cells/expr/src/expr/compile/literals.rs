//! Compiles literals.

use sqlparser::ast;

use super::casts::CastTarget;
use super::create_unsupported_error;
use crate::decimal::{MAX_DIGITS, QUOTIENT_SCALE};
use crate::error::ConfigError;
use crate::expr::fraction::Fraction;
use crate::expr::operator::CastMode;
use crate::expr::tree::{Expr, TemporalKind};
use crate::field::Type;
use crate::number;
use crate::value::Value;

pub(super) fn compile_literal(literal: &ast::Value) -> Result<Expr, ConfigError> {
    match literal {
        ast::Value::Null => Ok(Expr::null()),
        ast::Value::Boolean(value) => Ok(Expr::literal(Value::Bool(*value), Type::Bool)),
        ast::Value::SingleQuotedString(text) => Ok(Expr::from_text(text)),
        ast::Value::Number(text, _) => compile_number(text),
        other => Err(create_unsupported_error(other)),
    }
}

/// Compiles a literal such as `timestamp '2026-05-04 10:00'`.
pub(super) fn compile_typed_literal(literal: &ast::TypedString) -> Result<Expr, ConfigError> {
    let value = compile_literal(&literal.value.value)?;
    match CastTarget::from_data_type(&literal.data_type)? {
        CastTarget::Date => Ok(value
            .cast(Type::Timestamp)?
            .with_temporal_kind(Some(TemporalKind::Date))),
        target => target.build_cast(value, CastMode::Strict),
    }
}

/// Compiles a number. With an exponent, it is a float. With a decimal point, it is a decimal whose
/// scale is the number of places written, or a float if it has too many digits.
pub(super) fn compile_number(text: &str) -> Result<Expr, ConfigError> {
    let text = text.replace('_', "");
    let parse_as = |ty| Ok(Expr::literal(number::parse(text.as_bytes(), ty)?, ty));
    if text.contains(['e', 'E']) {
        return parse_as(Type::Float);
    }
    let Some((_, fraction_digits)) = text.split_once('.') else {
        return parse_as(Type::Int).or_else(|_| parse_as(Type::Wide));
    };
    let scale = fraction_digits.len().min(MAX_DIGITS.into()) as u8;
    match number::parse(text.as_bytes(), Type::decimal(scale)) {
        Ok(Value::Decimal(digits, _)) if scale > QUOTIENT_SCALE => Ok(Expr::from_fraction(
            Fraction::from_decimal(digits, scale),
            QUOTIENT_SCALE,
        )),
        Ok(value) => Ok(Expr::literal(value, Type::decimal(scale))),
        Err(_) => parse_as(Type::Float),
    }
}
