//! One value of any field type, borrowed or owned.

use std::cmp::Ordering;

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use crate::decimal;

/// A value that borrows its text.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Value<'a> {
    /// The absence of a value.
    Null,
    /// A `bool`.
    Bool(bool),
    /// An `int`.
    Int(i64),
    /// A `float`.
    Float(f64),
    /// A `decimal` as its digits and scale. A wide int has scale 0.
    Decimal(i128, u8),
    /// A `string`, or the text of a `json`.
    Text(&'a str),
    /// A `timestamp`, in microseconds since 1970 UTC.
    Time(i64),
}

impl<'a> Value<'a> {
    /// Returns whether the value is null.
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    /// Returns the text of a `Text`, or the empty string for any other variant.
    #[inline]
    pub fn as_text(self) -> &'a str {
        if let Self::Text(text) = self {
            text
        } else {
            ""
        }
    }

    /// Returns the value of an `Int` or the microseconds of a `Time`, or 0 for any other variant.
    #[inline]
    pub fn as_int(self) -> i64 {
        if let Self::Int(value) | Self::Time(value) = self {
            value
        } else {
            0
        }
    }

    /// Returns the float nearest to a number, or 0 for any other variant.
    #[inline]
    pub fn to_float(self) -> f64 {
        match self {
            Self::Float(value) => value,
            Self::Int(value) => value as f64,
            Self::Decimal(digits, scale) => decimal::to_float(digits, scale),
            _ => 0.0,
        }
    }

    /// Compares two values of the same type.
    pub fn compare(self, other: Self) -> Ordering {
        self.partial_cmp(&other).unwrap_or(Ordering::Equal)
    }
}

/// Floats are finite, so every value equals itself.
impl Eq for Value<'_> {}

impl Hash for Value<'_> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match *self {
            Self::Null => {}
            Self::Bool(value) => value.hash(state),
            Self::Int(value) | Self::Time(value) => value.hash(state),
            Self::Float(value) => (value + 0.0).to_bits().hash(state),
            Self::Decimal(digits, _) => digits.hash(state),
            Self::Text(text) => text.hash(state),
        }
    }
}

/// A value that owns its text. The variants mirror those of [`Value`]. Their order is part of the
/// checkpoint format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Scalar {
    #[default]
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Decimal(i128, u8),
    Text(Box<str>),
    Time(i64),
}

impl Scalar {
    /// Borrows the value.
    #[inline]
    pub fn as_value(&self) -> Value<'_> {
        match *self {
            Self::Null => Value::Null,
            Self::Bool(value) => Value::Bool(value),
            Self::Int(value) => Value::Int(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(digits, scale) => Value::Decimal(digits, scale),
            Self::Text(ref text) => Value::Text(text),
            Self::Time(value) => Value::Time(value),
        }
    }
}

impl From<Value<'_>> for Scalar {
    #[inline]
    fn from(value: Value<'_>) -> Self {
        match value {
            Value::Null => Self::Null,
            Value::Bool(value) => Self::Bool(value),
            Value::Int(value) => Self::Int(value),
            Value::Float(value) => Self::Float(value),
            Value::Decimal(digits, scale) => Self::Decimal(digits, scale),
            Value::Text(text) => Self::Text(text.into()),
            Value::Time(value) => Self::Time(value),
        }
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_value().hash(state);
    }
}

impl hashbrown::Equivalent<Scalar> for Value<'_> {
    fn equivalent(&self, key: &Scalar) -> bool {
        *self == key.as_value()
    }
}
