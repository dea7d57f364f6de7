//! Numeric functions.

use super::bind::{BindResult, bind_floats, bind_rows};
use super::conditional::bind_extremum;
use super::round::bind_round;
use super::signature::Function;
use crate::decimal::Rounding;
use crate::error::ConfigError;
use crate::expr::arguments::{AnyArg, FloatArg, IntArg};
use crate::expr::build::WhenClause;
use crate::expr::kernel::{KernelError, RowResult};
use crate::expr::operator::{Arithmetic, Comparison, Extremum};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("abs(number)", "The absolute value", |arguments| {
        Expr::build_with_exact_form(arguments.clone(), bind_abs)?.inherit_temporal_kind(&arguments)
    }),
    Function::new("sign(float)", "-1, 0 or 1", |arguments| {
        bind_rows::<FloatArg>(Type::Int, arguments, compute_sign)
    }),
    Function::new(
        "round(number, int?)",
        "Rounded to the given number of decimal places; ties away from zero",
        |arguments| bind_round(arguments, Rounding::HalfAway),
    ),
    Function::new(
        "round_even(number, int?)",
        "Rounded to the given number of decimal places; ties to even",
        |arguments| bind_round(arguments, Rounding::HalfEven),
    ),
    Function::new("floor(number)", "Rounded down", |arguments| {
        bind_round(arguments, Rounding::Floor)
    }),
    Function::new("ceil(number)", "Rounded up", |arguments| {
        bind_round(arguments, Rounding::Ceil)
    }),
    Function::new("trunc(number, int?)", "Rounded towards zero", |arguments| {
        bind_round(arguments, Rounding::Trunc)
    }),
    Function::new("mod(number, number)", "The remainder, as for `%`", bind_mod),
    Function::new(
        "div(number, number)",
        "The integer quotient, rounded towards zero",
        bind_div,
    ),
    Function::new(
        "gcd(int, int)",
        "The greatest common divisor",
        |arguments| {
            bind_rows::<(IntArg, IntArg)>(Type::Int, arguments, |row, _| {
                to_int_result(compute_gcd(row[0].as_int(), row[1].as_int()).into())
            })
        },
    ),
    Function::new("lcm(int, int)", "The least common multiple", |arguments| {
        bind_rows::<(IntArg, IntArg)>(Type::Int, arguments, |row, _| {
            let divisor = compute_gcd(row[0].as_int(), row[1].as_int()).max(1);
            let product = i128::from(row[0].as_int()) * i128::from(row[1].as_int());
            to_int_result(product.abs() / i128::from(divisor))
        })
    }),
    Function::new(
        "width_bucket(number, number, number, int)",
        "For a value, a lower bound, an upper bound and a count: the index (from 1) of the value's \
         bucket; 0 below the range, and the count plus 1 above it",
        bind_width_bucket,
    ),
    Function::new(
        "power(float, float)",
        "The first argument raised to the power of the second",
        |arguments| bind_floats(arguments, |[x, y]| x.powf(y)),
    ),
    Function::new("sqrt(float)", "The square root", |arguments| {
        bind_floats(arguments, |[x]| x.sqrt())
    }),
    Function::new(
        "exp(float)",
        "e raised to the power of the argument",
        |arguments| bind_floats(arguments, |[x]| x.exp()),
    ),
    Function::new("ln(float)", "The natural logarithm", |arguments| {
        bind_floats(arguments, |[x]| x.ln())
    }),
    Function::new("cbrt(float)", "The cube root", |arguments| {
        bind_floats(arguments, |[x]| x.cbrt())
    }),
    Function::new(
        "log(float, float?)",
        "`log(x)` is to base 10, and `log(b, x)` to base `b`",
        bind_log,
    ),
    Function::new("log10(float)", "The logarithm to base 10", |arguments| {
        bind_floats(arguments, |[x]| x.log10())
    }),
    Function::new("log2(float)", "The logarithm to base 2", |arguments| {
        bind_floats(arguments, |[x]| x.log2())
    }),
    Function::new(
        "sin(float)",
        "The sine of an angle in radians",
        |arguments| bind_floats(arguments, |[x]| x.sin()),
    ),
    Function::new("cos(float)", "The cosine", |arguments| {
        bind_floats(arguments, |[x]| x.cos())
    }),
    Function::new("tan(float)", "The tangent", |arguments| {
        bind_floats(arguments, |[x]| x.tan())
    }),
    Function::new("cot(float)", "The cotangent", |arguments| {
        bind_floats(arguments, |[x]| x.tan().recip())
    }),
    Function::new("sinh(float)", "The hyperbolic sine", |arguments| {
        bind_floats(arguments, |[x]| x.sinh())
    }),
    Function::new("cosh(float)", "The hyperbolic cosine", |arguments| {
        bind_floats(arguments, |[x]| x.cosh())
    }),
    Function::new("tanh(float)", "The hyperbolic tangent", |arguments| {
        bind_floats(arguments, |[x]| x.tanh())
    }),
    Function::new("asin(float)", "The inverse sine", |arguments| {
        bind_floats(arguments, |[x]| x.asin())
    }),
    Function::new("acos(float)", "The inverse cosine", |arguments| {
        bind_floats(arguments, |[x]| x.acos())
    }),
    Function::new("atan(float)", "The inverse tangent", |arguments| {
        bind_floats(arguments, |[x]| x.atan())
    }),
    Function::new(
        "atan2(float, float)",
        "The angle of the point (y, x)",
        |arguments| bind_floats(arguments, |[y, x]| y.atan2(x)),
    ),
    Function::new(
        "radians(float)",
        "Degrees converted to radians",
        |arguments| bind_floats(arguments, |[x]| x.to_radians()),
    ),
    Function::new(
        "degrees(float)",
        "Radians converted to degrees",
        |arguments| bind_floats(arguments, |[x]| x.to_degrees()),
    ),
    Function::new("pi()", "3.14159…", |arguments| {
        bind_floats(arguments, |[]| std::f64::consts::PI)
    }),
];

fn bind_abs(arguments: Vec<Expr>) -> BindResult {
    let operand = &arguments[0];
    if operand.is_fraction {
        // `greatest(x, -x)` keeps the exact value.
        let negated = Expr::from_int(0).arithmetic(Arithmetic::Subtract, operand.clone())?;
        return bind_extremum(vec![operand.clone(), negated], Extremum::Greatest);
    }
    match operand.ty() {
        Type::Float => bind_floats(arguments, |[value]| value.abs()),
        Type::Int => bind_rows::<IntArg>(Type::Int, arguments, compute_exact_abs),
        ty => bind_rows::<AnyArg>(ty, arguments, compute_exact_abs),
    }
}

#[inline(always)]
fn compute_exact_abs<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    if let Value::Decimal(digits, scale) = row[0] {
        return Ok(Value::Decimal(digits.abs(), scale));
    }
    match row[0].as_int().checked_abs() {
        Some(value) => Ok(Value::Int(value)),
        None => Err(KernelError::new(format!("abs({}) overflows int", i64::MIN))),
    }
}

#[inline(always)]
fn compute_sign<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let value = row[0].to_float();
    Ok(Value::Int(i64::from(value > 0.0) - i64::from(value < 0.0)))
}

fn bind_mod(arguments: Vec<Expr>) -> BindResult {
    let dividend = arguments[0].clone();
    dividend.arithmetic(Arithmetic::Remainder, arguments[1].clone())
}

#[inline(always)]
fn divide_ints<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let dividend = row[0].as_int();
    let divisor = row[1].as_int();
    dividend
        .checked_div(divisor)
        .map(Value::Int)
        .ok_or_else(move || KernelError::new(format!("{dividend} cannot be divided by {divisor}")))
}

fn bind_div(arguments: Vec<Expr>) -> BindResult {
    let is_int = |argument: &Expr| matches!(argument.ty(), Type::Null | Type::Int | Type::Wide);
    if arguments.iter().all(is_int) {
        let ints = arguments
            .into_iter()
            .map(|argument| argument.cast(Type::Int));
        return bind_rows::<(IntArg, IntArg)>(
            Type::Int,
            ints.collect::<Result<_, _>>()?,
            divide_ints,
        );
    }
    let quotient = arguments[0]
        .clone()
        .arithmetic(Arithmetic::Divide, arguments[1].clone())?;
    bind_round(vec![quotient], Rounding::Trunc)
}

/// Builds `dividend // divisor`. As in DuckDB, only a quotient of ints is truncated. `operator` is
/// the division that treats a zero divisor as required.
pub(in crate::expr) fn build_integer_division(
    dividend: Expr,
    operator: Arithmetic,
    divisor: Expr,
) -> BindResult {
    match dividend.ty().common_type(divisor.ty()) {
        Some(Type::Int) if operator == Arithmetic::Divide => bind_div(vec![dividend, divisor]),
        Some(ty @ (Type::Int | Type::Wide)) => {
            let quotient = dividend
                .cast(Type::decimal(0))?
                .arithmetic(operator, divisor)?;
            bind_round(vec![quotient], Rounding::Trunc)?.cast(ty)
        }
        _ => dividend.arithmetic(operator, divisor),
    }
}

fn bind_log(arguments: Vec<Expr>) -> BindResult {
    if arguments.len() == 1 {
        return bind_floats(arguments, |[x]| x.log10());
    }
    bind_floats(arguments, |[base, x]| {
        if base > 0.0 {
            x.log10() / base.log10()
        } else {
            f64::NAN
        }
    })
}

fn compute_gcd(left: i64, right: i64) -> u64 {
    let mut divisor = left.unsigned_abs();
    let mut remainder = right.unsigned_abs();
    while remainder != 0 {
        (divisor, remainder) = (remainder, divisor % remainder);
    }
    divisor
}

fn to_int_result<'a>(value: i128) -> RowResult<'a> {
    i64::try_from(value)
        .map(Value::Int)
        .map_err(|_| KernelError::new(format!("{value} overflows int")))
}

/// Builds `floor((value - low) * count / (high - low)) + 1`, clamped to `0..=count + 1`. It is
/// exact for ints and decimals.
fn bind_width_bucket(arguments: Vec<Expr>) -> BindResult {
    let count = match arguments[3].as_constant() {
        Some(Value::Int(count @ 1..)) => count,
        _ => {
            return Err(
                ConfigError::new("the bucket count must be a positive constant")
                    .with_hint("as in `width_bucket(x, 0, 100, 10)`"),
            );
        }
    };
    let low = match arguments[1].ty() {
        Type::Int | Type::Wide => arguments[1].clone().cast(Type::decimal(0))?,
        _ => arguments[1].clone(),
    };
    let width = arguments[2]
        .clone()
        .arithmetic(Arithmetic::Subtract, low.clone())?;
    let position = arguments[0]
        .clone()
        .arithmetic(Arithmetic::Subtract, low)?
        .arithmetic(Arithmetic::Multiply, Expr::from_int(count))?
        .arithmetic(Arithmetic::Divide, width)?;
    let below_range = WhenClause {
        condition: position
            .clone()
            .compare(Comparison::Less, Expr::from_int(0))?,
        result: Expr::from_int(-1),
    };
    let above_range = WhenClause {
        condition: position
            .clone()
            .compare(Comparison::GreaterOrEqual, Expr::from_int(count))?,
        result: Expr::from_int(count),
    };
    Expr::case(
        vec![below_range, above_range],
        bind_round(vec![position], Rounding::Floor)?,
    )?
    .cast(Type::Int)?
    .arithmetic(Arithmetic::Add, Expr::from_int(1))
}
