//! Rounding of ints, decimals and floats.

use super::bind::{BindResult, bind_floats, bind_rows};
use crate::decimal::{self, Rounding};
use crate::error::ConfigError;
use crate::expr::arguments::AnyArg;
use crate::expr::fraction::Conversion;
use crate::expr::kernel::KernelError;
use crate::expr::operator::CastMode;
use crate::expr::tree::{Expr, Node};
use crate::field::Type;
use crate::number::to_typed_value;
use crate::value::Value;

/// Builds a call that rounds the first of `arguments`. The optional second one is the number of
/// decimal places, where -2 rounds to hundreds.
pub(super) fn bind_round(mut arguments: Vec<Expr>, rounding: Rounding) -> BindResult {
    let places = match arguments.get(1).map(Expr::as_constant) {
        None => 0,
        Some(Some(Value::Int(places @ -18..=18))) => places as i8,
        Some(_) => {
            return Err(
                ConfigError::new("the decimal places must be a constant from -18 to 18")
                    .with_hint("as in `round(x, 2)`"),
            );
        }
    };
    arguments.truncate(1);
    Expr::build_with_exact_form(arguments, |arguments| {
        if arguments[0].ty() == Type::Float {
            bind_float_rounding(arguments, places, rounding)
        } else {
            bind_exact_rounding(arguments, places, rounding)
        }
    })
}

fn bind_exact_rounding(arguments: Vec<Expr>, places: i8, rounding: Rounding) -> BindResult {
    let max_scale = places.max(0) as u8;
    let trailing_zeros = places.min(0).unsigned_abs();
    let operand = &arguments[0];
    if operand.is_fraction {
        let conversion = Conversion {
            rounding,
            trailing_zeros,
            mode: CastMode::Strict,
        };
        let node = Node::ConvertFraction(operand.clone(), conversion);
        return Expr::new(node, Type::decimal(max_scale));
    }
    let ty = match operand.ty() {
        Type::Decimal { scale, .. } => Type::decimal(scale.min(max_scale)),
        other => other,
    };
    bind_rows::<AnyArg>(ty, arguments, move |row, _| {
        let (digits, scale) = match row[0] {
            Value::Decimal(digits, scale) => (digits, scale),
            other => (other.as_int().into(), 0),
        };
        let multiple = match scale + trailing_zeros {
            from_scale @ ..=decimal::MAX_DIGITS => {
                decimal::rescale(digits, from_scale, ty.scale(), rounding)
            }
            // Every number of this scale is less than a tenth of the rounding unit.
            _ => Some(0),
        };
        multiple
            .and_then(|multiple| multiple.checked_mul(decimal::power_of_ten(trailing_zeros)))
            .and_then(|digits| to_typed_value(digits, ty))
            .ok_or_else(|| {
                KernelError::new(format!("{} overflows {ty} when it is rounded", row[0]))
            })
    })
}

fn bind_float_rounding(arguments: Vec<Expr>, places: i8, rounding: Rounding) -> BindResult {
    let factor = decimal::power_of_ten(places.unsigned_abs()) as f64;
    // With a constant rounding mode, each loop has no branch and is vectorized.
    macro_rules! specialize_modes {
        ($($mode:ident),*) => {
            match (rounding, places) {
                $((Rounding::$mode, 0) => bind_floats(arguments, |[value]| {
                    round_float(value, 0, 1.0, Rounding::$mode)
                }),)*
                $((Rounding::$mode, _) => bind_floats(arguments, move |[value]| {
                    round_float(value, places, factor, Rounding::$mode)
                }),)*
            }
        };
    }
    specialize_modes!(HalfEven, HalfAway, Floor, Ceil, Trunc)
}

/// Equals `f64::round_ties_even`, which is a library call on baseline x86-64.
#[inline(always)]
fn round_half_even(value: f64) -> f64 {
    // Floats of this magnitude or more are integers.
    const INTEGER_THRESHOLD: f64 = (1_u64 << 52) as f64;
    if value.abs() < INTEGER_THRESHOLD {
        (value.abs() + INTEGER_THRESHOLD - INTEGER_THRESHOLD).copysign(value)
    } else {
        value
    }
}

/// Rounds `value` to `places` decimal places. `factor` is `10^abs(places)`.
#[inline(always)]
fn round_float(value: f64, places: i8, factor: f64, rounding: Rounding) -> f64 {
    let scaled = if places < 0 {
        value / factor
    } else {
        value * factor
    };
    let nearest = round_half_even(scaled);
    let one_if = |condition: bool| f64::from(u8::from(condition));
    let rounded = match rounding {
        Rounding::HalfEven => nearest,
        Rounding::HalfAway => {
            nearest + one_if(scaled.abs() - nearest.abs() == 0.5).copysign(scaled)
        }
        Rounding::Floor => nearest - one_if(nearest > scaled),
        Rounding::Ceil => nearest + one_if(nearest < scaled),
        Rounding::Trunc => nearest - one_if(nearest.abs() > scaled.abs()).copysign(scaled),
    };
    let unscale = |integer: f64| {
        if places < 0 {
            integer * factor
        } else {
            integer / factor
        }
    };
    // A value that already has at most `places` places is unchanged, although its product may be
    // inexact: 0.29 * 100 is slightly less than 29.
    if scaled.abs() >= 9e15 || unscale(nearest) == value {
        value
    } else {
        unscale(rounded)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::expr::Sql;
    use crate::field::Fields;

    proptest! {
        #![proptest_config(crate::create_seeded_config(256))]

        #[test]
        fn float_rounding_agrees_with_the_standard_library(
            quarters in -1000..1000,
            exponent in 0..60,
            is_inexact in prop::bool::ANY,
        ) {
            let mut value = f64::from(quarters) / 4.0;
            if is_inexact {
                value = value * 2_f64.powi(exponent) + 1.0 / 3.0;
            }
            for (rounding, expected) in [
                (Rounding::HalfEven, value.round_ties_even()),
                (Rounding::HalfAway, value.round()),
                (Rounding::Floor, value.floor()),
                (Rounding::Ceil, value.ceil()),
                (Rounding::Trunc, value.trunc()),
            ] {
                prop_assert_eq!(round_float(value, 0, 1.0, rounding), expected);
            }
        }
    }

    #[test]
    fn rounding_to_a_unit_above_all_digits_gives_zero() {
        for (places, expected) in [(-1, "10"), (-2, "0"), (-18, "0")] {
            let sql = Sql(format!("round(cast(7 as decimal(38,37)), {places})"));
            let expr = sql.compile(&mut Fields::default()).unwrap();
            assert_eq!(expr.as_constant().unwrap().to_string(), expected);
        }
    }
}
