//! The operators of expressions, and their modes.

use std::fmt;

/// A binary operator on numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// `+`.
    Add,
    /// `-`.
    Subtract,
    /// `*`.
    Multiply,
    /// `/`. A zero divisor fails the row.
    Divide,
    /// `%`. A zero divisor fails the row.
    Remainder,
    /// `/`. A zero divisor gives null.
    DivideOrNull,
    /// `%`. A zero divisor gives null.
    RemainderOrNull,
}

impl fmt::Display for Arithmetic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide | Self::DivideOrNull => "/",
            Self::Remainder | Self::RemainderOrNull => "%",
        })
    }
}

/// A comparison operator. Except for `Distinct`, the result is null if either operand is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// `=`.
    Equal,
    /// `<>`.
    NotEqual,
    /// `<`.
    Less,
    /// `<=`.
    LessOrEqual,
    /// `>`.
    Greater,
    /// `>=`.
    GreaterOrEqual,
    /// `is distinct from`: like `<>`, but null is an ordinary value.
    Distinct,
}

/// An operator of three-valued logic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum LogicalOperator {
    And,
    Or,
}

/// Which of two values `greatest` or `least` selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Extremum {
    Greatest,
    Least,
}

/// What happens to a value that a cast cannot convert.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CastMode {
    /// The row fails, as in `cast`.
    Strict,
    /// The result is null, as in `try_cast`.
    NullOnError,
}

/// Whether a pattern distinguishes uppercase from lowercase letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CaseSensitivity {
    Sensitive,
    Insensitive,
}
