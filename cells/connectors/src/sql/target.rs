//! The table that a `sql_sink` writes to.

use weir_core::state::StoredBatch;
use weir_core::text::quote_text;
use weir_core::{Field, Fields, RefusedRow, Type};
use weir_sql::{Connection, Dialect, SqlError, params, quote_identifier};

use super::coercion::Coercion;

/// The table as the spec describes it.
pub struct Target {
    /// The schema, if there is one, and the table's name.
    pub name_parts: Vec<String>,
    pub key: Vec<String>,
}

/// A column as it is declared in the database.
#[derive(Clone)]
pub struct Column {
    pub name: String,
    declared_type: String,
    coercion: Coercion,
    /// The collation of a unique index on the column, where that is not the default.
    pub collation: Option<String>,
}

/// The table as it is in the database.
pub struct Table {
    /// The table's name, quoted for SQL.
    pub name: String,
    /// The column of each field.
    pub columns: Vec<Column>,
    /// The indices of the key's columns.
    pub key: Vec<usize>,
    /// Whether different keys may be equal in the database, as two spellings of a `uuid` are.
    pub may_merge_keys: bool,
}

/// Returns the columns of `table`. There are none if the table does not exist.
pub fn read_columns(connection: &Connection, table: &str) -> Result<Vec<Column>, SqlError> {
    let dialect = connection.dialect();
    let select = dialect.choose(
        "SELECT c.name, c.type,
            coalesce((SELECT x.coll FROM pragma_index_list($1) i, pragma_index_xinfo(i.name) x
                      WHERE i.\"unique\" AND x.name = c.name AND upper(x.coll) <> 'BINARY'), ''),
            (SELECT strict FROM pragma_table_list($1))
         FROM pragma_table_info($1) c",
        "SELECT attname::text, format_type(atttypid, atttypmod),
            coalesce((SELECT collname::text FROM pg_collation WHERE oid = attcollation AND collname <> 'default'), '')
         FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped",
    );
    connection.query_all(select, &params![table], |row| {
        let declared_type = row.get_text(1)?.to_owned();
        let coercion = match dialect {
            Dialect::Sqlite => Coercion::from_sqlite_type(&declared_type, row.get_int(3)? != 0),
            Dialect::Postgres if declared_type == "double precision" => Coercion::Real,
            Dialect::Postgres => Coercion::None,
        };
        let collation = Some(row.get_text(2)?.to_owned()).filter(|name| !name.is_empty());
        Ok(Column {
            name: row.get_text(0)?.to_owned(),
            declared_type,
            coercion,
            collation,
        })
    })
}

/// Returns whether two different values of `ty` may be equal in `column`, although
/// [`Table::find_coerced_rows`] passes both.
fn may_merge_values(dialect: Dialect, column: &Column, ty: Type) -> bool {
    match ty {
        _ if column.collation.is_some() => true,
        Type::String => dialect == Dialect::Postgres && column.declared_type != "text",
        Type::Timestamp => {
            dialect == Dialect::Postgres && column.declared_type != "timestamp with time zone"
        }
        _ => false,
    }
}

/// Returns whether the database would silently round values of `ty` to fit `column`.
fn would_round(dialect: Dialect, column: &Column, ty: Type) -> bool {
    let exceeds_float_precision = matches!(
        ty,
        Type::Decimal {
            precision: 16..,
            scale: 1..
        }
    );
    if dialect == Dialect::Sqlite {
        return exceeds_float_precision && column.coercion != Coercion::None;
    }
    let declared_type = column.declared_type.as_str();
    let column_scale = parse_numeric_scale(declared_type);
    match ty {
        Type::Timestamp => {
            declared_type == "date"
                || declared_type.starts_with("time ")
                || declared_type.starts_with("time(")
        }
        _ if exceeds_float_precision && declared_type == "double precision" => true,
        _ if ty.is_number() && declared_type == "real" => true,
        Type::Float => column_scale.is_some(),
        _ if ty.is_number() => column_scale.is_some_and(|scale| scale < ty.scale().into()),
        _ => false,
    }
}

/// Returns the number of fractional digits of a PostgreSQL type, if that is fixed.
fn parse_numeric_scale(declared_type: &str) -> Option<i16> {
    if declared_type == "money" {
        return Some(2);
    }
    let arguments = declared_type
        .strip_prefix("numeric(")?
        .trim_end_matches(')');
    arguments.split(',').nth(1)?.parse().ok()
}

fn format_column_definition(field: &Field, dialect: Dialect) -> String {
    format!(
        "{} {}",
        quote_identifier(&field.name),
        dialect.column_type(field.ty)
    )
}

/// Returns the column called `name`, preferring an exact match to one in another letter case.
fn find_column<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let exact_match = columns.iter().find(|column| column.name == name);
    exact_match.or_else(|| {
        columns
            .iter()
            .find(|column| column.name.eq_ignore_ascii_case(name))
    })
}

impl Table {
    /// Returns the rows with a value that its column would silently change, in order.
    pub fn find_coerced_rows(&self, rows: &StoredBatch, dialect: Dialect) -> Vec<RefusedRow> {
        let mut refused_rows = Vec::new();
        for ((column, values), field) in self
            .columns
            .iter()
            .zip(rows.column_views())
            .zip(rows.fields.iter())
        {
            if column.coercion == Coercion::None {
                continue;
            }
            for index in (0..rows.row_count)
                .filter(|&index| column.coercion.changes_value(values.get(index)))
            {
                let cause = format!(
                    "the column `{}` is {}, which would change the value {}; change its type to {}",
                    column.name,
                    column.declared_type,
                    quote_text(values.get(index).to_string()),
                    dialect.choose("TEXT", dialect.column_type(field.ty)),
                );
                refused_rows.push(RefusedRow { index, cause });
            }
        }
        refused_rows.sort_by_key(|refused| refused.index);
        refused_rows.dedup_by_key(|refused| refused.index);
        refused_rows
    }
}

impl Target {
    /// Returns the table's name, quoted for SQL.
    pub fn quote_name(&self) -> String {
        self.name_parts
            .iter()
            .map(|part| quote_identifier(part))
            .collect::<Vec<_>>()
            .join(".")
    }

    /// Returns the table's columns. There are none if the table does not exist.
    pub fn read_columns(&self, connection: &Connection) -> Result<Vec<Column>, SqlError> {
        read_columns(
            connection,
            connection
                .dialect()
                .choose(&self.name_parts[0], &self.quote_name()),
        )
    }

    fn create_table(&self, connection: &Connection, fields: &Fields) -> Result<(), SqlError> {
        let mut definitions = Vec::new();
        for field in fields.iter() {
            definitions.push(format_column_definition(field, connection.dialect()));
        }
        if !self.key.is_empty() {
            // A primary key would refuse a null.
            let key_names: Vec<_> = self.key.iter().map(|name| quote_identifier(name)).collect();
            definitions.push(format!("UNIQUE ({})", key_names.join(", ")));
        }
        connection.execute_ddl(&format!(
            "CREATE TABLE IF NOT EXISTS {} ({})",
            self.quote_name(),
            definitions.join(", ")
        ))
    }

    /// Creates the table, or adds the columns that it lacks for `fields`.
    pub fn prepare_table(
        &self,
        connection: &Connection,
        fields: &Fields,
    ) -> Result<Table, SqlError> {
        let dialect = connection.dialect();
        let name = self.quote_name();
        let mut key = Vec::new();
        for key_name in &self.key {
            let index = fields.find(key_name).map_err(|error| {
                SqlError::Refused(format!(
                    "rows from before a reload lack the key: {}",
                    error.message
                ))
            })?;
            key.push(index);
        }
        if self.read_columns(connection)?.is_empty() {
            self.create_table(connection, fields)?;
        }
        let existing = self.read_columns(connection)?;
        let mut columns = Vec::new();
        for field in fields.iter() {
            match find_column(&existing, &field.name) {
                Some(column) if would_round(dialect, column, field.ty) => {
                    return Err(SqlError::Refused(format!(
                        "the column `{}` is {}, which would round the {} that it is sent; change its type to {}, or `cast` the field",
                        column.name,
                        column.declared_type,
                        field.ty,
                        dialect.column_type(field.ty)
                    )));
                }
                Some(column) => columns.push(column.clone()),
                None => {
                    connection.execute_ddl(&format!(
                        "ALTER TABLE {name} ADD COLUMN {}",
                        format_column_definition(field, dialect)
                    ))?;
                    let name = field.name.clone();
                    let declared_type = dialect.column_type(field.ty).to_owned();
                    columns.push(Column {
                        name,
                        declared_type,
                        coercion: Coercion::None,
                        collation: None,
                    });
                }
            }
        }
        let may_merge_keys = key
            .iter()
            .any(|&index| may_merge_values(dialect, &columns[index], fields[index].ty));
        Ok(Table {
            name,
            columns,
            key,
            may_merge_keys,
        })
    }
}
