//! Field types and record schemas.

use std::fmt;
use std::ops::Deref;
use std::str::FromStr;
use std::sync::Arc;

use arrow_schema::{DataType, TimeUnit};

use crate::decimal::MAX_DIGITS;
use crate::error::ConfigError;

/// The type of a field. Every type is nullable.
///
/// The order of the variants and the `Display` text are part of the checkpoint format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub enum Type {
    /// The type of a `null` literal, and of an expression that failed to compile. It converts to
    /// every other type.
    Null,
    /// True or false.
    Bool,
    /// A 64-bit integer.
    Int,
    /// An integer of up to 38 digits, such as a sum of integers.
    Wide,
    /// A 64-bit float. It is always finite, and never negative zero.
    Float,
    /// A fixed-point number.
    Decimal {
        /// The maximum number of digits.
        precision: u8,
        /// The number of digits after the decimal point.
        scale: u8,
    },
    /// UTF-8 text.
    String,
    /// An instant, in microseconds since 1970 UTC.
    Timestamp,
    /// Any JSON value, stored as compact text.
    Json,
}

impl Type {
    /// Returns the decimal type with `scale` and the maximum precision.
    pub fn decimal(scale: u8) -> Self {
        Self::Decimal {
            precision: MAX_DIGITS,
            scale,
        }
    }

    /// Returns whether arithmetic operators accept the type.
    pub fn is_number(self) -> bool {
        matches!(
            self,
            Self::Null | Self::Int | Self::Wide | Self::Float | Self::Decimal { .. }
        )
    }

    /// Returns the scale of a decimal type, or 0 for any other type.
    pub fn scale(self) -> u8 {
        match self {
            Self::Decimal { scale, .. } => scale,
            _ => 0,
        }
    }

    /// Returns the widest type with the same in-memory representation.
    pub fn storage_type(self) -> Self {
        if let Self::Decimal { scale, .. } = self {
            Self::decimal(scale)
        } else {
            self
        }
    }

    /// Returns whether this is a result type of decimal arithmetic, which has the maximum precision
    /// and a scale that depends on the expression.
    pub fn is_computed_decimal(self) -> bool {
        matches!(
            self,
            Self::Decimal {
                precision: MAX_DIGITS,
                ..
            }
        )
    }

    /// Returns the Arrow data type of columns of this type.
    pub fn to_arrow(self) -> DataType {
        match self {
            Self::Null | Self::Bool => DataType::Boolean,
            Self::Int => DataType::Int64,
            Self::Float => DataType::Float64,
            Self::Wide | Self::Decimal { .. } => {
                DataType::Decimal128(MAX_DIGITS, self.scale() as i8)
            }
            Self::String | Self::Json => DataType::Utf8View,
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
        }
    }

    /// Returns the type to which values of both `self` and `other` convert, if there is one.
    pub fn common_type(self, other: Self) -> Option<Self> {
        Some(match (self, other) {
            _ if self == other => self,
            (Self::Null, ty) | (ty, Self::Null) => ty,
            _ if !self.is_number() || !other.is_number() => return None,
            (Self::Float, _) | (_, Self::Float) => Self::Float,
            (Self::Decimal { .. }, _) | (_, Self::Decimal { .. }) => {
                Self::decimal(self.scale().max(other.scale()))
            }
            _ => Self::Wide,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Null => "null",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Wide => "wide int",
            Self::Float => "float",
            Self::String => "string",
            Self::Timestamp => "timestamp",
            Self::Json => "json",
            Self::Decimal { precision, scale } => return write!(f, "decimal({precision},{scale})"),
        })
    }
}

impl FromStr for Type {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        const TYPE_NAMES: [&str; 7] = [
            "bool",
            "int",
            "float",
            "decimal(p,s)",
            "string",
            "timestamp",
            "json",
        ];
        let name = text.trim().to_lowercase();
        if let Some(parameters) = name
            .strip_prefix("decimal")
            .or_else(|| name.strip_prefix("numeric"))
        {
            return parse_decimal_parameters(parameters).ok_or_else(|| {
                ConfigError::new(format!("`{text}` is not a decimal type")).with_hint(
                    "write `decimal(12,2)`: the precision (total digits, at most 38), then the \
                     scale (digits after the point)",
                )
            });
        }
        match name.as_str() {
            "bool" | "boolean" => Ok(Self::Bool),
            "int" | "integer" | "bigint" => Ok(Self::Int),
            "float" | "double" | "double precision" => Ok(Self::Float),
            "string" | "text" | "varchar" => Ok(Self::String),
            "timestamp" => Ok(Self::Timestamp),
            "json" => Ok(Self::Json),
            _ => Err(ConfigError::unknown_name("type", text, TYPE_NAMES)),
        }
    }
}

/// Parses the `(precision,scale)` of a decimal type, or returns `None` if they are invalid.
fn parse_decimal_parameters(text: &str) -> Option<Type> {
    let parameters = text.trim().strip_prefix('(')?.strip_suffix(')')?;
    let (precision, scale) = parameters.split_once(',')?;
    let precision = precision.trim().parse().ok()?;
    let scale = scale.trim().parse().ok()?;
    let is_valid = (1..=MAX_DIGITS).contains(&precision) && scale <= precision;
    is_valid.then_some(Type::Decimal { precision, scale })
}

/// A named, typed column.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Field {
    /// The name, which is case-sensitive.
    pub name: String,
    /// The type.
    pub ty: Type,
}

impl Field {
    /// Creates a field named `name` of type `ty`.
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self {
            name: name.into(),
            ty,
        }
    }
}

/// The schema of a record: its fields in column order. Cloning is cheap.
///
/// The `Display` text is part of the checkpoint format.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fields(Arc<[Field]>);

impl Fields {
    /// Returns the column index of the field `name`, if it exists.
    pub fn index_of(&self, name: &str) -> Option<usize> {
        self.iter().position(|field| field.name == name)
    }

    /// Returns the column index of the field `name`.
    ///
    /// # Errors
    /// Fails if there is no such field. The hint suggests a similar name.
    pub fn find(&self, name: &str) -> Result<usize, ConfigError> {
        self.index_of(name)
            .ok_or_else(|| ConfigError::unknown_name("field", name, self.names()))
    }

    /// Returns the column index of the timestamp field `name`.
    ///
    /// # Errors
    /// Fails if there is no such field, or if it has another type.
    pub fn find_timestamp(&self, name: &str) -> Result<usize, ConfigError> {
        let column = self.find(name)?;
        match self[column].ty {
            Type::Timestamp => Ok(column),
            other => Err(
                ConfigError::new(format!("`{name}` is {other}, not a timestamp")).with_hint(
                    "declare it as `timestamp` in the source, with `unit` if it is a number",
                ),
            ),
        }
    }

    /// Returns the field names in column order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.iter().map(|field| field.name.as_str())
    }

    /// Returns the fields at the indexes `columns`, in that order.
    pub fn project(&self, columns: &[usize]) -> Self {
        columns.iter().map(|&column| self[column].clone()).collect()
    }

    /// Returns the types of the fields at the indexes `columns`.
    pub fn types(&self, columns: &[usize]) -> Vec<Type> {
        columns.iter().map(|&column| self[column].ty).collect()
    }
}

impl Deref for Fields {
    type Target = [Field];

    fn deref(&self) -> &[Field] {
        &self.0
    }
}

impl FromIterator<Field> for Fields {
    fn from_iter<I: IntoIterator<Item = Field>>(fields: I) -> Self {
        Self(fields.into_iter().collect())
    }
}

impl<const N: usize> From<[(&str, Type); N]> for Fields {
    fn from(fields: [(&str, Type); N]) -> Self {
        fields
            .into_iter()
            .map(|(name, ty)| Field::new(name, ty))
            .collect()
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let fields: Vec<String> = self
            .iter()
            .map(|field| format!("{}: {}", field.name, field.ty))
            .collect();
        f.write_str(&fields.join(", "))
    }
}
