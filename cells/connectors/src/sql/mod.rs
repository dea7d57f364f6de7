//! The `sql_sink` cell.

mod coercion;
mod database;
mod deletion;
mod receipts;
mod session;
mod sink;
mod staging;
mod target;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::{BuildContext, BuiltCell, CellKind, CellProperties, ConfigError, Type};
use weir_sql::MAX_IDENTIFIER_BYTES;

use self::database::Database;
use self::sink::SqlSink;
use self::target::Target;
use crate::service;

/// Writes records to a table in SQLite or PostgreSQL, exactly once.
///
/// The table and any missing columns are created. Under `weir run`, all rows appear in one
/// transaction when the run has succeeded.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SqlSinkSettings {
    /// The database: `postgres://user:password@host/name`, or for SQLite the path of a file, bare
    /// or after `sqlite:`.
    url: String,
    /// The table. In PostgreSQL it may be `schema.table`.
    table: String,
    /// The fields of the upsert key: a row replaces the row with the same values in them. With no
    /// key, all rows are appended. With one, the row of a group that
    /// [corrections have removed](corrections.md#sql-sinks) is deleted.
    #[serde(default)]
    key: Vec<String>,
    /// How long `weir run` retries to connect to the database.
    #[serde(default = "service::default_timeout")]
    retry_for: String,
}

impl SqlSinkSettings {
    fn check_key(&self, context: &mut BuildContext<'_>) {
        let key_columns = context.resolve_columns("key", &self.key);
        for column in key_columns.unwrap_or_default() {
            let field = &context.input[column];
            if field.ty == Type::Json {
                let error = ConfigError::new(format!("`{}` is json", field.name));
                context.report_error(&["key"], error.with_hint("cast it to `string`"));
                return;
            }
        }
    }
}

/// Checks that `database` accepts the table's `name_parts` and the names of the input fields.
fn check_identifiers(database: &Database, name_parts: &[String], context: &mut BuildContext<'_>) {
    let fields = context.input.clone();
    let is_invalid = |name: &&str| {
        name.is_empty() || (database.is_postgres() && name.len() > MAX_IDENTIFIER_BYTES)
    };
    let mut identifiers = name_parts.iter().map(String::as_str).chain(fields.names());
    if let Some(name) = identifiers.find(is_invalid) {
        let error = ConfigError::new(format!("`{name}` cannot be a name in the database"))
            .with_hint(format!("a name has from 1 to {MAX_IDENTIFIER_BYTES} bytes"));
        context.report_error(&["table"], error);
    }
    for (index, name) in fields.names().enumerate() {
        let mut earlier_names = fields.names().take(index);
        if earlier_names.any(|earlier| earlier.eq_ignore_ascii_case(name)) {
            let message = format!("`{name}` differs from another field only in letter case");
            context.report_error(
                &["table"],
                ConfigError::new(message).with_hint("rename one"),
            );
            return;
        }
    }
}

impl CellKind for SqlSinkSettings {
    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        self.check_key(context);
        let retry_timeout = service::parse_retry_timeout(&self.retry_for, context);
        let database = Database::parse(self.url.trim(), context.base_directory("url"));
        let database = context.ok_or_report(&["url"], database)?;
        let name_parts = match self.table.split_once('.') {
            Some((schema, table)) if database.is_postgres() => vec![schema.into(), table.into()],
            _ => vec![self.table.clone()],
        };
        check_identifiers(&database, &name_parts, context);
        let properties = CellProperties {
            accepts_deletions: !self.key.is_empty(),
            has_local_database: !database.is_postgres(),
            ..CellProperties::default()
        };
        let target = Target {
            name_parts,
            key: self.key.clone(),
        };
        let sink = SqlSink::new(database, target, context.input.clone(), retry_timeout);
        Some(BuiltCell::sink(context.input.clone(), sink).with_properties(properties))
    }
}
