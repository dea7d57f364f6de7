//! The differences between the SQL dialects.

use weir_core::Type;

/// The maximum length of a PostgreSQL identifier. The server silently truncates longer ones.
pub const MAX_IDENTIFIER_BYTES: usize = 63;

/// A SQL dialect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// SQLite.
    Sqlite,
    /// PostgreSQL.
    Postgres,
}

/// Quotes `name` as a SQL identifier, whatever characters it contains.
pub fn quote_identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\"").replace('\0', " "))
}

impl Dialect {
    /// Returns the argument for this dialect.
    pub fn choose<T>(self, sqlite: T, postgres: T) -> T {
        if self == Self::Sqlite {
            sqlite
        } else {
            postgres
        }
    }

    /// Returns the column type that stores every value of `ty` exactly.
    pub fn column_type(self, ty: Type) -> &'static str {
        match ty {
            Type::Null | Type::Bool => self.choose("INTEGER", "boolean"),
            Type::Int => self.choose("INTEGER", "bigint"),
            // Without a declared type, SQLite converts neither integers nor longer digit strings.
            Type::Wide => self.choose("", "numeric"),
            Type::Float => self.choose("REAL", "double precision"),
            Type::Decimal { .. } => self.choose("TEXT", "numeric"),
            Type::String => self.choose("TEXT", "text"),
            Type::Timestamp => self.choose("TEXT", "timestamptz"),
            // `jsonb` refuses some valid JSON.
            Type::Json => self.choose("TEXT", "json"),
        }
    }
}
