//! The inputs of [`CellKind::build`](crate::CellKind::build), and the collector of its errors.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::expr::{Expr, Sql};
use crate::time::{DAY, Zone};
use crate::{CellId, ConfigError, Fields, Rejecter};

/// The path to a value within a cell's table, such as `["select", "total"]` or `["group_by", "0"]`.
pub type KeyPath<'a> = &'a [&'a str];

/// The [`BuildContext::input_delay`] of records that may be held back until the input ends.
pub const MAX_DELAY: i64 = 500 * 366 * DAY;

/// The context of a cell that is being built.
#[derive(Default)]
pub struct BuildContext<'a> {
    /// The cell's name.
    pub name: &'a str,
    /// The fields of the records that it receives.
    pub input: Fields,
    /// The fields of its table input, if it has one.
    pub table: Fields,
    /// Whether its table is downstream of an unbounded source, or of a file that replaces one.
    pub has_live_table: bool,
    /// The value of its host's [`CellProperties::shared`](crate::CellProperties::shared).
    pub host: Option<Arc<dyn Any + Send + Sync>>,
    /// Whether it is downstream of an unbounded source or a timer.
    pub is_unbounded: bool,
    /// The sum of the [`output_delay`](crate::CellProperties::output_delay)s on the slowest path to it,
    /// since the last aggregate. A cell that has a watermark adds this to its `wait`.
    pub input_delay: i64,
    /// Whether it runs in a daemon.
    pub is_serving: bool,
    /// Whether the system continues after the cell has rejected a record.
    pub tolerates_rejections: bool,
    /// The directory of the spec file.
    pub spec_directory: PathBuf,
    /// The keys whose value came from the command line, so that a path in it is relative to the working directory.
    pub command_line_keys: Vec<String>,
    /// Whether it is a `file_source` that replaces another type of source.
    pub is_input_override: bool,
    /// For a source: the fields that downstream cells read. `None` means all fields.
    pub required_fields: Option<BTreeSet<String>>,
    /// The plug-ins of the registry, such as its formats.
    pub extensions: crate::Extensions,
    /// The reported errors, each with its key path.
    pub errors: Vec<(Vec<String>, ConfigError)>,
}

impl BuildContext<'_> {
    /// Returns the cell's id.
    pub fn id(&self) -> CellId {
        CellId::from_name(self.name)
    }

    /// Reports `error` at the value of `key`.
    pub fn report_error(&mut self, key: KeyPath<'_>, error: ConfigError) {
        self.errors
            .push((key.iter().map(|&part| part.to_owned()).collect(), error));
    }

    /// Returns the value of `result`, or reports its error at `key` and returns `None`.
    pub fn ok_or_report<T>(
        &mut self,
        key: KeyPath<'_>,
        result: Result<T, ConfigError>,
    ) -> Option<T> {
        result.map_err(|error| self.report_error(key, error)).ok()
    }

    /// Compiles an expression over the input fields. On failure, reports the error and returns a null literal.
    pub fn compile_expression(&mut self, key: KeyPath<'_>, sql: &Sql) -> Expr {
        let compiled = sql.compile(&mut self.input.clone());
        self.ok_or_report(key, compiled).unwrap_or_else(Expr::null)
    }

    /// Compiles a Boolean expression over the input fields.
    pub fn compile_condition(&mut self, key: &str, sql: &Sql) -> Expr {
        let condition = self.compile_expression(&[key], sql).into_condition();
        self.ok_or_report(&[key], condition)
            .unwrap_or_else(Expr::null)
    }

    /// Returns the input column indices of `names`, which is the value of `key`.
    pub fn resolve_columns(&mut self, key: &str, names: &[String]) -> Option<Vec<usize>> {
        self.resolve_columns_in(&self.input.clone(), key, names)
    }

    /// Returns the indices in `fields` of `names`, which is the value of `key`.
    pub fn resolve_columns_in(
        &mut self,
        fields: &Fields,
        key: &str,
        names: &[String],
    ) -> Option<Vec<usize>> {
        let mut columns = Vec::new();
        for (index, name) in names.iter().enumerate() {
            let column = if names[..index].contains(name) {
                Err(ConfigError::new(format!("`{name}` is listed twice"))
                    .with_hint("list each field once"))
            } else {
                fields.find(name)
            };
            let column = match column {
                Err(error) if name.contains('(') => {
                    Err(error.with_hint("compute it in a `map` first"))
                }
                other => other,
            };
            columns.push(self.ok_or_report(&[key, &index.to_string()], column));
        }
        columns.into_iter().collect()
    }

    /// Returns the index of the timestamp column `name`, which is the value of `key`.
    pub fn resolve_time_column(&mut self, key: &str, name: &str) -> Option<usize> {
        let column = self.input.find_timestamp(name);
        self.ok_or_report(&[key], column)
    }

    /// Parses the value of the key `timezone`. Defaults to UTC.
    pub fn resolve_zone(&mut self, name: Option<&str>) -> Zone {
        name.and_then(|name| self.ok_or_report(&["timezone"], name.parse()))
            .unwrap_or_default()
    }

    /// Returns the directory against which a relative path in `key` is resolved.
    pub fn base_directory(&self, key: &str) -> &Path {
        if self.command_line_keys.iter().any(|other| other == key) {
            Path::new("")
        } else {
            &self.spec_directory
        }
    }

    /// Returns whether a cell downstream of this source may read `column`.
    pub fn may_need(&self, column: &str) -> bool {
        self.required_fields
            .as_ref()
            .is_none_or(|fields| fields.contains(column))
    }

    /// Creates a [`Rejecter`] for the cell's input records.
    pub fn create_rejecter(&self) -> Rejecter {
        Rejecter::new(self.name, &self.input)
    }
}
