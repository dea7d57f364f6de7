//! The `join` cell: a hash join of a stream with a table.
//!
//! This module validates the settings, and selects one of two implementations:
//!
//! | Module | Table | Probed |
//! |---|---|---|
//! | [`file_table`] | Complete before the first record | In the parallel stage |
//! | [`live_table`] | Changes between records | In input order |

mod file_table;
mod keys;
mod live_table;
mod sides;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::Expr;
use weir_core::state::StateLayout;
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Fields,
    MergeSupport, Rejecter, Type, Unmatched,
};

use self::keys::{KeyEvaluator, find_key_type};
use self::sides::{RecordSide, TableSide, TimeField};

/// Looks up the key of each record in a table, and appends the other columns of the matching row.
///
/// Route both the table and the records to this cell. A null key matches a null key.
///
/// A table from files is read first and stored in memory. Its keys must be unique. A daemon refuses
/// a table with a duplicate key and continues with the previous table. `weir run` rejects the
/// duplicate row, which fails the run unless `Rejected` has a route.
///
/// A table from an unbounded source is live: a row replaces the one with its key, for the records
/// that arrive after it. It is part of the saved state, and can exceed memory.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct JoinSettings {
    /// The name of the upstream cell that provides the table.
    table: String,
    /// The key fields. Each must exist in both the records and the table. With `as_of`, the list
    /// may be empty.
    on: Vec<String>,
    /// Lets a key have several rows, of which a record matches the one with the latest `valid_from`
    /// at or before its `time`: `{ time = "FIELD", valid_from = "FIELD" }`.
    as_of: Option<AsOfSettings>,
    /// How to handle a record that matches no row of the table.
    #[serde(default = "default_unmatched")]
    unmatched: Unmatched,
    /// The interval at which a daemon checks the table's files and rereads them if they have
    /// changed, such as `5m`. The files are also read at each start and reload.
    refresh: Option<String>,
}

/// The two timestamp fields that an as-of join compares.
#[derive(Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as { time = \"FIELD\", valid_from = \"FIELD\" }"
)]
struct AsOfSettings {
    /// The time of a record. A record whose time is null matches no row.
    time: String,
    /// The time from which a row of the table applies. It is appended to the records too, unless
    /// they have a field of that name.
    valid_from: String,
}

fn default_unmatched() -> Unmatched {
    Unmatched::Keep
}

/// The join key of each side. Both have the same types.
struct JoinKey {
    records: KeyEvaluator,
    table: KeyEvaluator,
    /// The indexes of the table's key columns.
    table_columns: Vec<usize>,
}

impl JoinSettings {
    fn compile_key(&self, context: &mut BuildContext<'_>) -> Option<JoinKey> {
        if self.on.is_empty() && self.as_of.is_none() {
            let error = ConfigError::new("`on` is empty")
                .with_hint("list the key fields of the records and the table");
            context.report_error(&["on"], error);
        }
        let record_columns = context.resolve_columns("on", &self.on)?;
        let table_columns = context.resolve_columns_in(&context.table.clone(), "on", &self.on)?;
        let mut record_expressions = Vec::new();
        let mut table_expressions = Vec::new();
        for (index, name) in self.on.iter().enumerate() {
            let record_type = context.input[record_columns[index]].ty;
            let table_type = context.table[table_columns[index]].ty;
            let result = find_key_type(name, record_type, table_type).and_then(|key_type| {
                let record_column = Expr::column(record_columns[index], record_type);
                let table_column = Expr::column(table_columns[index], table_type);
                record_expressions.push(record_column.cast(key_type)?);
                table_expressions.push(table_column.cast(key_type)?);
                Ok(())
            });
            context.ok_or_report(&["on"], result)?;
        }
        Some(JoinKey {
            records: KeyEvaluator::new(record_expressions),
            table: KeyEvaluator::new(table_expressions),
            table_columns,
        })
    }

    /// Finds the field `name` in `fields`. It is the value of `key` in `as_of`.
    fn resolve_time_field(
        &self,
        fields: &Fields,
        key: &str,
        name: &str,
        context: &mut BuildContext<'_>,
    ) -> Option<TimeField> {
        let column = match fields.find_timestamp(name) {
            Ok(_) if self.on.iter().any(|key_name| key_name == name) => {
                Err(ConfigError::new(format!("`{name}` is also in `on`"))
                    .with_hint("remove it from `on`, whose fields must be equal"))
            }
            column => column,
        };
        Some(TimeField {
            name: name.to_owned(),
            column: context.ok_or_report(&["as_of", key], column)?,
        })
    }

    /// Returns the indexes of the table's columns that are appended to the records.
    fn list_value_columns(&self, key: &JoinKey, context: &mut BuildContext<'_>) -> Vec<usize> {
        let valid_from = self.as_of.as_ref().map(|as_of| as_of.valid_from.as_str());
        let mut value_columns = Vec::new();
        for (column, name) in context.table.clone().names().enumerate() {
            let is_in_records = context.input.index_of(name).is_some();
            if key.table_columns.contains(&column) || (is_in_records && valid_from == Some(name)) {
                continue;
            }
            if is_in_records {
                let message = format!("both the records and the table have a field `{name}`");
                let hint = "add the field to `on`, or rename it in one source with `from`";
                context.report_error(&["table"], ConfigError::new(message).with_hint(hint));
            }
            value_columns.push(column);
        }
        value_columns
    }

    fn parse_refresh(&self, context: &mut BuildContext<'_>) -> Option<i64> {
        let mut interval = Duration::parse_length(self.refresh.as_ref()?);
        if context.has_live_table && context.is_serving {
            let message = format!("`{}` is live, so it has no files to reread", self.table);
            interval = Err(ConfigError::new(message).with_hint("remove `refresh`"));
        }
        context.ok_or_report(&["refresh"], interval)
    }

    /// Returns the part of the state layout that describes the key. The text is stored, and must
    /// not change.
    fn create_key_layout(&self, key_types: &[Type]) -> StateLayout {
        let fields = self.on.iter().zip(key_types);
        let fields: Vec<_> = fields.map(|(name, ty)| format!("{name}: {ty}")).collect();
        let layout = StateLayout::default().with_setting("on", fields.join(", "));
        match &self.as_of {
            Some(as_of) => layout.with_setting("as_of.valid_from", &as_of.valid_from),
            None => layout,
        }
    }
}

impl CellKind for JoinSettings {
    fn dependencies(&self) -> CellDependencies {
        let as_of = self.as_of.iter();
        let time_names = as_of.flat_map(|as_of| [&as_of.time, &as_of.valid_from]);
        CellDependencies {
            table: Some(self.table.clone()),
            ..CellDependencies::reading(self.on.iter().chain(time_names), [])
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let input_fields = context.input.clone();
        let table_fields = context.table.clone();
        let as_of = self.as_of.as_ref();
        let time = as_of
            .and_then(|as_of| self.resolve_time_field(&input_fields, "time", &as_of.time, context));
        let valid_from = as_of.and_then(|as_of| {
            self.resolve_time_field(&table_fields, "valid_from", &as_of.valid_from, context)
        });
        let key = self.compile_key(context)?;
        let value_columns = self.list_value_columns(&key, context);
        let value_fields = table_fields.project(&value_columns);
        let output_fields = input_fields.iter().chain(value_fields.iter()).cloned();
        let output_fields = output_fields.collect();

        let mut layout = self.create_key_layout(&key.table.types);
        if context.has_live_table {
            // Like an aggregate call, a column may be added by a reload, and not removed.
            let columns = value_fields.iter();
            layout.calls = columns
                .map(|field| format!("the table column `{}: {}`", field.name, field.ty))
                .collect();
            layout = layout.with_setting("table", "live");
        } else {
            layout = layout.with_setting("table", &value_fields);
        }
        let properties = CellProperties {
            accepts_cumulative: true,
            merge_support: MergeSupport::PerRecord,
            refresh_interval: self.parse_refresh(context),
            layout,
            ..CellProperties::default()
        };
        let record_side = RecordSide {
            table_name: self.table.clone(),
            key: key.records,
            time,
            unmatched: self.unmatched,
            rejecter: context.create_rejecter(),
        };
        let table_side = TableSide {
            key: key.table,
            valid_from,
            value_columns,
            value_fields,
            rejecter: Rejecter::new(context.name, &table_fields),
        };
        let built = if context.has_live_table {
            live_table::build_cell(output_fields, record_side, table_side, self.on.clone())
        } else {
            file_table::build_cell(output_fields, record_side, table_side, context)
        };
        Some(built.with_properties(properties))
    }
}
