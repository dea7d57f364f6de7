//! Describes a value that prevents inference, and the flag that resolves it.

use std::fmt;

use weir_core::Type;
use weir_core::text::{escape_control_characters, quote_text};

/// Why a value prevents inference.
#[derive(Clone, Debug)]
pub(super) enum Cause {
    /// A word among numbers or timestamps.
    Placeholder,
    AmbiguousNotation,
    /// The pattern with the day first.
    AmbiguousDate(&'static str),
    /// The numeric type that the column would have.
    LeadingZero(Type),
    /// A number written as a JSON string, and the type that reads it.
    QuotedNumber(Type),
    /// A key of this type would merge the value with another spelling.
    NonCanonical(Type),
    /// Another sampled value is equal to it as this type.
    Collision(String, Type),
    NumberAsTimestamp,
    TooManyDigits,
    /// It is neither a number nor a timestamp in a known format.
    Unrecognized,
}

/// A value that makes the type of its column uncertain.
#[derive(Clone, Debug)]
pub struct Ambiguity {
    pub(super) column: String,
    /// The file and the line.
    pub(super) location: String,
    pub(super) value: String,
    pub(super) cause: Cause,
}

/// `text` as one shell word.
fn quote_for_shell(text: &str) -> String {
    let text = escape_control_characters(text);
    let is_plain = text
        .chars()
        .all(|c| c.is_alphanumeric() || "_-./=%".contains(c));
    if is_plain {
        text
    } else {
        format!("'{}'", text.replace('\'', r"'\''"))
    }
}

impl fmt::Display for Ambiguity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let type_flag = |ty: &dyn fmt::Display| {
            format!(
                "`--type {}`",
                quote_for_shell(&format!("{}={ty}", self.column))
            )
        };
        write!(
            f,
            "{}: in column {}, {} ",
            self.location,
            quote_text(&self.column),
            quote_text(&self.value)
        )?;
        match &self.cause {
            Cause::Placeholder => {
                let word: String = self.value.trim().chars().take(120).collect();
                write!(
                    f,
                    "is not a number or a timestamp; pass `--nulls {}` if it means no value",
                    quote_for_shell(&word)
                )
            }
            Cause::AmbiguousNotation => f.write_str(
                "can be read in more than one way; pass `--decimal MARK` or `--thousands MARK`",
            ),
            Cause::AmbiguousDate(pattern) => {
                write!(
                    f,
                    "may have the day or the month first; pass its format, as in {}",
                    type_flag(pattern)
                )
            }
            Cause::LeadingZero(ty) => {
                write!(f, "has a leading zero; pass {} for numbers", type_flag(ty))
            }
            Cause::QuotedNumber(ty) => {
                write!(f, "is a JSON string; pass {} for numbers", type_flag(ty))
            }
            Cause::NonCanonical(ty) => {
                write!(
                    f,
                    "would merge with other spellings of its value; pass {} to merge them",
                    type_flag(ty)
                )
            }
            Cause::Collision(other, ty) => {
                write!(
                    f,
                    "and {} are one value as {ty}; pass {} to merge them",
                    quote_text(other),
                    type_flag(ty)
                )
            }
            Cause::NumberAsTimestamp => {
                let flag = type_flag(&"UNIT");
                return write!(
                    f,
                    "is a number; pass {flag} with `s`, `ms`, `us`, `ns`, or `excel` for a day number"
                );
            }
            Cause::TooManyDigits => {
                write!(
                    f,
                    "has more digits than its type holds; pass {} to drop some",
                    type_flag(&"TYPE")
                )
            }
            Cause::Unrecognized => write!(
                f,
                "is not a number or a timestamp in a known format; pass `--nulls VALUE` if it means no value, {} for \
                 a timestamp",
                type_flag(&"FORMAT")
            ),
        }?;
        write!(f, ", or {} for text", type_flag(&Type::String))
    }
}

impl std::error::Error for Ambiguity {}
