//! The database that the key `url` of a `sql_sink` names.

use std::path::{Path, PathBuf};

use weir_core::ConfigError;
use weir_sql::{Connection, Server, SqlError};

use crate::service::ServiceError;

pub enum Database {
    Sqlite(PathBuf),
    Postgres(Box<Server>),
}

impl Database {
    /// Parses `url`. The path of a SQLite file is relative to `base_directory`.
    pub fn parse(url: &str, base_directory: &Path) -> Result<Self, ConfigError> {
        if url.starts_with("postgres:") || url.starts_with("postgresql:") {
            return Ok(Self::Postgres(Box::new(Server::parse(url)?)));
        }
        let explicit_path = url
            .strip_prefix("sqlite://")
            .or(url.strip_prefix("sqlite:"));
        let path = explicit_path.unwrap_or(url);
        // An example is `user@host:5432/name`, which lacks only its scheme.
        let first_component = path.split('/').next().unwrap_or_default();
        let is_server_address = (explicit_path.is_none() && first_component.contains([':', '@']))
            || path.contains("://")
            || path.contains("host=");
        if is_server_address || ["", ":memory:"].contains(&path) {
            return Err(ConfigError::new(
                "the value is neither a PostgreSQL database nor a SQLite file",
            )
            .with_hint("write it like `postgres://user@host/name` or `sqlite:bills.db`"));
        }
        Ok(Self::Sqlite(base_directory.join(path)))
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self, Self::Postgres(_))
    }

    pub fn connect(&self) -> Result<Connection, SqlError> {
        match self {
            Self::Sqlite(path) => Connection::open_file(path),
            Self::Postgres(server) => server.connect(),
        }
    }

    pub fn convert_error(&self, error: SqlError) -> ServiceError {
        let name = match self {
            Self::Sqlite(path) => &path.display().to_string(),
            Self::Postgres(server) => server.name(),
        };
        match error {
            SqlError::Unavailable(_) => ServiceError::transient(name, error),
            _ => ServiceError::permanent(name, error),
        }
    }
}
