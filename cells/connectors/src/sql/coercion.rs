//! Detects values that a column would silently convert to different ones.

use weir_core::Value;

/// A decimal with fewer digits than this limit survives a round trip through a 64-bit float.
const EXACT_DECIMAL_LIMIT: u128 = 10_u128.pow(15);
/// Every integer up to this magnitude is a 64-bit float.
const EXACT_INTEGER_LIMIT: u128 = 1 << 53;

/// The conversion that a column applies to a value that looks like a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coercion {
    /// The value is stored as it is, or the database reports an error.
    None,
    /// It becomes a 64-bit integer if it is one, and otherwise a float.
    Numeric,
    /// It becomes a float.
    Real,
}

impl Coercion {
    /// Applies SQLite's rules of type affinity to `declared_type`.
    pub fn from_sqlite_type(declared_type: &str, is_strict_table: bool) -> Self {
        let declared_type = declared_type.to_uppercase();
        let contains_any = |parts: &[&str]| parts.iter().any(|part| declared_type.contains(part));
        let is_untyped = declared_type.is_empty() || (is_strict_table && declared_type == "ANY");
        if contains_any(&["INT"]) {
            Self::Numeric
        } else if is_untyped || contains_any(&["CHAR", "CLOB", "TEXT", "BLOB"]) {
            Self::None
        } else if contains_any(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }

    /// Whether `value` would be read back as a different value.
    pub fn changes_value(self, value: Value<'_>) -> bool {
        match value {
            _ if self == Self::None => false,
            Value::Int(integer) => self.changes_integer(integer.into()),
            Value::Decimal(digits, 0) => self.changes_integer(digits),
            Value::Decimal(digits, _) => digits.unsigned_abs() >= EXACT_DECIMAL_LIMIT,
            Value::Text(text) => self.changes_text(text),
            _ => false,
        }
    }

    fn changes_integer(self, integer: i128) -> bool {
        match self {
            Self::Real => integer.unsigned_abs() > EXACT_INTEGER_LIMIT,
            _ => i64::try_from(integer).is_err(),
        }
    }

    /// Only the canonical spelling of a number is preserved, so no two strings are stored as the
    /// same number.
    fn changes_text(self, text: &str) -> bool {
        let number = text
            .split('\0')
            .next()
            .unwrap_or(text)
            .trim_matches([' ', '\t', '\n', '\x0b', '\x0c', '\r']);
        if !number
            .bytes()
            .all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(&byte))
        {
            return false;
        }
        if let Ok(integer) = number.parse::<i64>() {
            return integer.to_string() != text || self.changes_integer(integer.into());
        }
        number
            .parse::<f64>()
            .is_ok_and(|float| float.fract() == 0.0 || float.to_string() != text)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use weir_sql::{Connection, params};

    use super::*;

    #[test]
    fn reports_exactly_the_text_that_sqlite_changes() {
        let directory = tempfile::tempdir().unwrap();
        let connection = Connection::open_file(&directory.path().join("test.db")).unwrap();
        connection
            .execute_script("CREATE TEMP TABLE numbers (value NUMERIC)")
            .unwrap();
        let round_trip = "INSERT INTO numbers VALUES ($1) RETURNING cast(value AS text)";
        proptest!(|(text in "[ +-]?[0-9]{0,3}\\.?[0-9]{0,3}(e[0-9])?[ x]?|[0-9]{18,21}")| {
            let stored = connection.query_optional(round_trip, &params![&*text], |row| Ok(row.get_text(0)?.to_owned())).unwrap();
            prop_assert_eq!(Coercion::Numeric.changes_value(Value::Text(&text)), stored.as_ref() != Some(&text));
        });
    }
}
