//! Converts stored numbers whose field has become a decimal, or has changed its scale.

use crate::decimal::{self, Rounding};
use crate::{CellError, Type, Value};

/// Converts a float or a decimal to the scale of `ty`, if that is a decimal type. Other values are unchanged.
pub fn convert_number(value: Value<'_>, ty: Type) -> Result<Value<'_>, CellError> {
    let Type::Decimal { scale, .. } = ty else {
        return Ok(value);
    };
    let digits = match value {
        Value::Float(float) => Some(float)
            .filter(|float| float.is_finite())
            .and_then(|float| decimal::from_float(float, scale)),
        Value::Decimal(digits, stored_scale) => {
            decimal::rescale(digits, stored_scale, scale, Rounding::HalfEven)
        }
        _ => return Ok(value),
    };
    let digits = digits
        .ok_or_else(|| CellError::State(format!("the stored value {value} overflows {ty}")))?;
    Ok(Value::Decimal(digits, scale))
}
