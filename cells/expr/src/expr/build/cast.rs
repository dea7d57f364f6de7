//! The typing rules of explicit and implicit casts.

use crate::error::ConfigError;
use crate::expr::fraction::Conversion;
use crate::expr::operator::CastMode;
use crate::expr::tree::{Expr, Node};
use crate::field::Type;
use crate::value::Value;

/// Fails if no value of type `source` can be converted to `target`.
fn check_castable(source: Type, target: Type) -> Result<(), ConfigError> {
    let hint = match (source, target) {
        (Type::String | Type::Json, _) | (_, Type::String | Type::Json) => return Ok(()),
        (Type::Timestamp, _) => "`epoch(ts)` gives its seconds since 1970",
        (_, Type::Timestamp) => "`to_timestamp(n, 's')` reads a number of seconds since 1970",
        _ => return Ok(()),
    };
    Err(ConfigError::new(format!("{source} cannot be cast to {target}")).with_hint(hint))
}

impl Expr {
    /// Converts the expression to type `target`. A value that cannot be converted fails its row.
    ///
    /// # Errors
    /// Fails if there is no cast between the types, if a constant cannot be converted, or if the
    /// expression is too large.
    pub fn cast(self, target: Type) -> Result<Self, ConfigError> {
        self.cast_with_mode(target, CastMode::Strict)
    }

    pub(in crate::expr) fn cast_with_mode(
        self,
        target: Type,
        mode: CastMode,
    ) -> Result<Self, ConfigError> {
        let label = self.label.clone();
        let mut result = match self.ty() {
            source if source == target => self,
            Type::Null => Self::literal(Value::Null, target),
            _ if self.is_fraction && (target.is_number() || target == Type::Bool) => {
                self.convert_fraction(target, mode)?
            }
            source => {
                check_castable(source, target)?;
                Self::new(Node::Cast(self, mode), target)?
            }
        };
        result.label = label;
        Ok(result)
    }

    /// Builds SQL's `cast`. Later operators use the converted value instead of the exact one, even
    /// if the type is unchanged.
    pub(in crate::expr) fn cast_explicitly(
        self,
        target: Type,
        mode: CastMode,
    ) -> Result<Self, ConfigError> {
        match self.to_exact() {
            Some(exact) if exact.is_fraction && matches!(target, Type::Decimal { .. }) => {
                exact.convert_fraction(target, mode)
            }
            _ => Ok(self.cast_with_mode(target, mode)?.with_exact_form(None)),
        }
    }

    fn convert_fraction(self, target: Type, mode: CastMode) -> Result<Self, ConfigError> {
        let conversion = Conversion {
            mode,
            ..Conversion::DEFAULT
        };
        Self::new(Node::ConvertFraction(self, conversion), target)
    }

    /// Converts `operands` to their common type, and returns them with that type. If one operand
    /// is a timestamp, string constants such as `'2026-05-04'` are timestamps too.
    pub(in crate::expr) fn unify_types(
        mut operands: Vec<Self>,
    ) -> Result<(Vec<Self>, Type), ConfigError> {
        if operands
            .iter()
            .any(|operand| operand.ty() == Type::Timestamp)
        {
            for operand in &mut operands {
                if let Some(Value::Text(_)) = operand.as_constant() {
                    *operand = operand.clone().cast(Type::Timestamp)?;
                }
            }
        }
        let mut common = Type::Null;
        for operand in &operands {
            let ty = operand.ty();
            common = common.common_type(ty).ok_or_else(|| {
                ConfigError::new(format!("{common} and {ty} have no common type")).with_hint(
                    "convert one, as in `cast(x as int)`, or declare the field with the other type",
                )
            })?;
        }
        let convert = |operand: Self| match common {
            Type::Decimal { scale, .. } if operand.is_fraction => {
                Ok(operand.with_result_scale(scale))
            }
            _ => operand.cast(common),
        };
        let operands = operands
            .into_iter()
            .map(convert)
            .collect::<Result<_, _>>()?;
        Ok((operands, common))
    }
}
