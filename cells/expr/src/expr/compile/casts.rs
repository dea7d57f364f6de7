//! Compiles casts, and resolves the type names of PostgreSQL and DuckDB.

use sqlparser::ast;

use crate::decimal::QUOTIENT_SCALE;
use crate::error::ConfigError;
use crate::expr::arguments::IntArg;
use crate::expr::functions::{self, bind};
use crate::expr::operator::CastMode;
use crate::expr::tree::{Expr, TemporalKind};
use crate::field::Type;

/// The SQL type that a cast names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::expr) enum CastTarget {
    Field(Type),
    /// `numeric` without a precision.
    Numeric,
    /// `char(n)`, with its maximum length.
    Char(i64),
    Date,
    Timestamp {
        has_zone: bool,
        /// The number of decimal places of the seconds.
        precision: Option<u32>,
    },
    Interval,
}

impl CastTarget {
    pub fn from_data_type(data_type: &ast::DataType) -> Result<Self, ConfigError> {
        let text = data_type.to_string().to_lowercase();
        let (name, parameter) = match text.split_once('(') {
            Some((name, rest)) => (name, rest.split(')').next()),
            None => (text.as_str(), None),
        };
        let size = parameter.and_then(|parameter| parameter.parse::<u32>().ok());
        let create_error = |hint: &str| {
            Err(ConfigError::new(format!("there is no type `{text}`")).with_hint(hint))
        };
        Ok(match (name, parameter) {
            (
                "tinyint" | "smallint" | "int2" | "int4" | "int8" | "int16" | "int32" | "int64"
                | "long" | "signed" | "utinyint" | "usmallint" | "uinteger",
                None,
            ) => Self::Field(Type::Int),
            ("hugeint" | "int128" | "ubigint", None) => Self::Field(Type::Wide),
            ("real" | "float" | "float4" | "float8" | "float32" | "float64", _) => {
                Self::Field(Type::Float)
            }
            ("numeric" | "decimal" | "dec", None) => Self::Numeric,
            ("numeric" | "decimal" | "dec", Some(parameter)) => {
                let scale = if parameter.contains(',') { "" } else { ",0" };
                Self::Field(format!("decimal({parameter}{scale})").parse()?)
            }
            ("varchar" | "nvarchar" | "character varying" | "char varying", _)
            | ("bpchar", None) => Self::Field(Type::String),
            ("char" | "character", _) => Self::Char(size.unwrap_or(1).into()),
            ("jsonb", None) => Self::Field(Type::Json),
            ("date", None) => Self::Date,
            ("interval", None) => Self::Interval,
            (
                "timestamp"
                | "datetime"
                | "timestamptz"
                | "timestamp with time zone"
                | "timestamp without time zone",
                _,
            ) => Self::Timestamp {
                has_zone: name == "timestamptz" || text.ends_with("with time zone"),
                precision: size,
            },
            ("time" | "timetz" | "time with time zone" | "time without time zone", _) => {
                return create_error(
                    "`to_char(ts, 'HH24:MI:SS')` gives the time of day as text that sorts correctly",
                );
            }
            ("uuid" | "bytea" | "blob" | "inet", _) => return create_error("use `text`"),
            ("money", _) => return create_error("use `decimal(18,2)`"),
            _ if text.ends_with(']') => return create_error("arrays are `json`"),
            _ => Self::Field(text.parse()?),
        })
    }

    /// Builds the cast of `operand` to this type.
    pub(super) fn build_cast(self, operand: Expr, mode: CastMode) -> Result<Expr, ConfigError> {
        match self {
            Self::Field(Type::String) if let Some(parts) = operand.as_interval() => parts.format(),
            Self::Field(ty) => Ok(operand.cast_explicitly(ty, mode)?.with_temporal_kind(None)),
            Self::Numeric => Ok(cast_to_numeric(operand, mode)?.with_temporal_kind(None)),
            Self::Char(length) => {
                let text = Self::Field(Type::String).build_cast(operand, mode)?;
                let prefix = functions::build_call("left", vec![text, Expr::from_int(length)])?;
                functions::build_call("rtrim", vec![prefix, Expr::from_text(" ")])
            }
            Self::Date => {
                functions::build_call("date", vec![operand.cast_with_mode(Type::Timestamp, mode)?])
            }
            Self::Timestamp {
                has_zone,
                precision,
            } => {
                let mut timestamp = operand.cast_with_mode(Type::Timestamp, mode)?;
                if let Some(precision @ ..6) = precision {
                    timestamp = round_timestamp(timestamp, 10_i64.pow(6 - precision))?;
                }
                Ok(timestamp.with_temporal_kind((!has_zone).then_some(TemporalKind::WallTime)))
            }
            Self::Interval => operand.cast_to_interval(mode),
        }
    }
}

/// Converts `operand` to a decimal, and keeps its exact value if it has one.
fn cast_to_numeric(operand: Expr, mode: CastMode) -> Result<Expr, ConfigError> {
    let operand = operand.to_exact().unwrap_or(operand);
    match operand.ty() {
        Type::Decimal { .. } => Ok(operand),
        Type::Null | Type::Bool | Type::Int | Type::Wide => {
            operand.cast_explicitly(Type::decimal(0), mode)
        }
        _ => operand.cast_explicitly(Type::decimal(QUOTIENT_SCALE), mode),
    }
}

fn round_timestamp(timestamp: Expr, unit_micros: i64) -> Result<Expr, ConfigError> {
    bind::bind_rows::<IntArg>(Type::Timestamp, vec![timestamp], move |row, _| {
        bind::to_timestamp_result(
            (row[0].as_int() + unit_micros / 2).div_euclid(unit_micros) * unit_micros,
        )
    })
}
