//! Exact rational numbers, for the intermediate results of decimal division.

use std::cmp::Ordering;

use num_bigint::BigInt;
use num_traits::{Signed, ToPrimitive, Zero};

use super::operator::CastMode;
use crate::decimal::{self, MAX_DIGITS, Rounding};
use crate::field::Type;
use crate::number::to_typed_value;
use crate::value::Value;

/// A numerator and a positive denominator, not necessarily in lowest terms.
#[derive(Clone, Debug)]
pub(super) struct Ratio<T> {
    numerator: T,
    denominator: T,
}

/// A rational number. An operation that overflows 128 bits is repeated with arbitrary precision.
#[derive(Clone, Debug)]
pub(super) enum Fraction {
    Small(Ratio<i128>),
    Big(Box<Ratio<BigInt>>),
}

impl Ratio<i128> {
    fn checked_add(&self, other: &Self) -> Option<Self> {
        if self.denominator == other.denominator {
            return Some(Self {
                numerator: self.numerator.checked_add(other.numerator)?,
                ..*self
            });
        }
        let left = self.numerator.checked_mul(other.denominator)?;
        let right = other.numerator.checked_mul(self.denominator)?;
        let denominator = self.denominator.checked_mul(other.denominator)?;
        Some(Self {
            numerator: left.checked_add(right)?,
            denominator,
        })
    }

    fn checked_mul(&self, other: &Self) -> Option<Self> {
        let numerator = self.numerator.checked_mul(other.numerator)?;
        Some(Self {
            numerator,
            denominator: self.denominator.checked_mul(other.denominator)?,
        })
    }
}

impl Fraction {
    /// Returns the exact value of an int or a decimal, or `None` for any other value.
    pub fn from_value(value: Value<'_>) -> Option<Self> {
        match value {
            Value::Int(int) => Some(Self::from_decimal(int.into(), 0)),
            Value::Decimal(digits, scale) => Some(Self::from_decimal(digits, scale)),
            _ => None,
        }
    }

    pub fn from_decimal(digits: i128, scale: u8) -> Self {
        Self::Small(Ratio {
            numerator: digits,
            denominator: decimal::power_of_ten(scale),
        })
    }

    fn from_big(numerator: BigInt, denominator: BigInt) -> Self {
        Self::Big(Box::new(Ratio {
            numerator,
            denominator,
        }))
    }

    fn to_big(&self) -> Ratio<BigInt> {
        match self {
            Self::Small(ratio) => Ratio {
                numerator: ratio.numerator.into(),
                denominator: ratio.denominator.into(),
            },
            Self::Big(ratio) => (**ratio).clone(),
        }
    }

    /// Returns how the number compares with zero.
    pub fn sign(&self) -> Ordering {
        match self {
            Self::Small(ratio) => ratio.numerator.cmp(&0),
            Self::Big(ratio) => ratio.numerator.cmp(&BigInt::zero()),
        }
    }

    pub fn compare(&self, other: &Self) -> Ordering {
        self.subtract(other).sign()
    }

    pub fn add(&self, other: &Self) -> Self {
        if let (Self::Small(left), Self::Small(right)) = (self, other)
            && let Some(sum) = left.checked_add(right)
        {
            return Self::Small(sum);
        }
        let left = self.to_big();
        let right = other.to_big();
        let numerator = left.numerator * &right.denominator + right.numerator * &left.denominator;
        Self::from_big(numerator, left.denominator * right.denominator)
    }

    pub fn subtract(&self, other: &Self) -> Self {
        self.add(&other.multiply(&Self::from_decimal(-1, 0)))
    }

    pub fn multiply(&self, other: &Self) -> Self {
        if let (Self::Small(left), Self::Small(right)) = (self, other)
            && let Some(product) = left.checked_mul(right)
        {
            return Self::Small(product);
        }
        let left = self.to_big();
        let right = other.to_big();
        Self::from_big(
            left.numerator * right.numerator,
            left.denominator * right.denominator,
        )
    }

    /// Returns the quotient, or `None` if `divisor` is zero.
    pub fn divide(&self, divisor: &Self) -> Option<Self> {
        if divisor.sign().is_eq() {
            return None;
        }
        let reciprocal = match divisor {
            Self::Small(Ratio {
                numerator,
                denominator,
            }) if *numerator != i128::MIN => Self::Small(Ratio {
                numerator: denominator * numerator.signum(),
                denominator: numerator.abs(),
            }),
            _ => {
                let Ratio {
                    numerator,
                    denominator,
                } = divisor.to_big();
                Self::from_big(denominator * numerator.signum(), numerator.abs())
            }
        };
        Some(self.multiply(&reciprocal))
    }

    /// Returns the remainder, which has the sign of `self`, or `None` if `divisor` is zero.
    pub fn remainder(&self, divisor: &Self) -> Option<Self> {
        let truncated = match self.divide(divisor)? {
            Self::Small(ratio) => Self::from_decimal(ratio.numerator / ratio.denominator, 0),
            Self::Big(ratio) => Self::from_big(ratio.numerator / ratio.denominator, 1.into()),
        };
        Some(self.subtract(&truncated.multiply(divisor)))
    }

    /// Returns the digits of the number at `scale`, or `None` if there are more than 38.
    pub fn round(&self, scale: u8, rounding: Rounding) -> Option<i128> {
        let ratio = match self {
            Self::Small(ratio) => {
                return decimal::divide(ratio.numerator, scale, ratio.denominator, rounding);
            }
            Self::Big(ratio) => ratio,
        };
        let scaled = &ratio.numerator * decimal::power_of_ten(scale);
        let quotient = (&scaled / &ratio.denominator).to_i128()?;
        let remainder = scaled % &ratio.denominator;
        let half = (remainder.abs() * 2_u8).cmp(&ratio.denominator);
        decimal::check_precision(
            rounding.round_quotient(quotient, remainder.signum().to_i128()?, half)?,
            MAX_DIGITS,
        )
    }

    /// Returns the nearest float, which is infinite if the number is out of range.
    pub fn to_float(&self) -> f64 {
        if let Self::Small(Ratio {
            numerator,
            denominator,
        }) = *self
            && numerator.unsigned_abs() < 1 << 53
            && denominator < 1 << 53
        {
            return numerator as i64 as f64 / denominator as i64 as f64;
        }
        // A quotient of 64 bits or more, whose lowest bit is set if it is inexact, rounds as the
        // exact value does.
        let Ratio {
            numerator,
            denominator,
        } = self.to_big();
        let shift = 65 + denominator.bits() as i64 - numerator.bits() as i64;
        let dividend = numerator << shift.max(0);
        let divisor = denominator << (-shift).max(0);
        let is_inexact = !(&dividend % &divisor).is_zero();
        let quotient = (dividend / divisor).to_i128().unwrap_or_default();
        let magnitude = (quotient.unsigned_abs() | u128::from(is_inexact)) as f64;
        let exponent = (-shift).clamp(-2000, 2000) as i32;
        magnitude
            * quotient.signum() as f64
            * 2_f64.powi(exponent / 2)
            * 2_f64.powi(exponent - exponent / 2)
    }
}

/// How a fraction is converted to a value of a field type.
#[derive(Clone, Copy)]
pub(super) struct Conversion {
    pub rounding: Rounding,
    /// The result is a multiple of `10^trailing_zeros`.
    pub trailing_zeros: u8,
    /// What happens to a result that overflows.
    pub mode: CastMode,
}

impl Conversion {
    /// The conversion of a cast, and of the final result of an expression.
    pub const DEFAULT: Self = Self {
        rounding: Rounding::HalfEven,
        trailing_zeros: 0,
        mode: CastMode::Strict,
    };

    /// Converts `fraction` to a value of type `ty`. Returns `None` on overflow.
    pub fn apply(self, fraction: &Fraction, ty: Type) -> Option<Value<'static>> {
        match ty {
            Type::Bool => Some(Value::Bool(fraction.sign().is_ne())),
            Type::Float => {
                let value = fraction.to_float();
                value.is_finite().then_some(Value::Float(value))
            }
            _ if self.trailing_zeros == 0 => {
                to_typed_value(fraction.round(ty.scale(), self.rounding)?, ty)
            }
            _ => {
                let multiple = fraction
                    .multiply(&Fraction::from_decimal(1, self.trailing_zeros))
                    .round(0, self.rounding)?;
                to_typed_value(
                    multiple.checked_mul(decimal::power_of_ten(self.trailing_zeros))?,
                    ty,
                )
            }
        }
    }
}
