//! The `[[tests]]` of a spec, as written.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;
use weir_core::ConfigError;
use weir_core::expr::Sql;

use crate::diagnostics::{Diagnostics, SpecError};
use crate::secrets::Secrets;
use crate::settings::convert_toml_error;
use crate::spec::Spec;

/// One test. `weir test` runs it on new cells, without calling a service or writing a file.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// The name in the test report.
    pub name: String,
    /// The initial time of the test's clock. Defaults to 2100-01-01T00:00:00Z.
    #[schemars(with = "Option<serde_json::Value>")]
    pub clock: Option<toml::Value>,
    /// Values for the spec's parameters.
    #[serde(default)]
    #[schemars(with = "IndexMap<String, serde_json::Value>")]
    pub params: IndexMap<String, toml::Value>,
    /// The steps, in execution order.
    #[schemars(with = "Vec<Step>")]
    pub steps: Vec<Spanned<Step>>,
}

/// Rows: CSV with a header, or a list of tables.
#[derive(Clone, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "rows: CSV with a header, or a list of tables such as [{ units = 1 }]"
)]
pub enum Rows {
    /// CSV text, whose lines may be indented.
    Csv(String),
    /// One table for each row. An omitted key is null.
    Tables(#[schemars(with = "Vec<serde_json::Map<String, serde_json::Value>>")] Vec<toml::Table>),
}

/// One step. It has one of `send`, `advance`, `release`, `reset`, `erase`, `restart`, `end`, `expect`, `state` and `rejected`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// Sends `rows` or `file` to this source.
    pub send: Option<String>,
    /// Advances the clock by a duration, or to a time, and fires the timers that are due.
    #[schemars(with = "Option<serde_json::Value>")]
    pub advance: Option<toml::Value>,
    /// Releases this cell.
    pub release: Option<String>,
    /// Resets this cell. With `release`, `true` releases and resets atomically.
    #[schemars(with = "Option<serde_json::Value>")]
    pub reset: Option<toml::Value>,
    /// Restricts `release` or `reset` to the groups that satisfy this condition over the `group_by` fields.
    #[serde(rename = "where")]
    pub condition: Option<Sql>,
    /// Erases one field's value from the state of all cells, as in `{ customer = "acme" }`.
    #[schemars(with = "Option<serde_json::Map<String, serde_json::Value>>")]
    pub erase: Option<toml::Table>,
    /// Takes a checkpoint, and continues with new cells that are restored from it.
    pub restart: Option<bool>,
    /// Signals the end of all input.
    pub end: Option<bool>,
    /// Asserts that this cell has emitted exactly `rows` since its last `expect`, or for a sink, has received them.
    pub expect: Option<String>,
    /// Asserts that the state of this cell is exactly `rows`.
    pub state: Option<String>,
    /// Asserts the rejected rows that have no route. A rejected row that no step asserts fails the test.
    pub rejected: Option<Rows>,
    /// The rows to send or to expect. Only the listed columns are compared.
    pub rows: Option<Rows>,
    /// A file to send, relative to the spec.
    pub file: Option<String>,
    /// Whether the rows must have the expected order.
    pub ordered: Option<bool>,
    /// For the `state` of a rollup: the granularity.
    pub per: Option<String>,
}

/// Returns whether `value` contains a float with more than the 15 digits that `f64` preserves.
fn contains_rounded_float(value: &toml::Value) -> bool {
    match value {
        toml::Value::Float(float) => {
            format!("{float:.14e}").parse::<f64>() != Ok(*float) || float.abs() >= 1e15
        }
        toml::Value::Array(items) => items.iter().any(contains_rounded_float),
        toml::Value::Table(table) => table.values().any(contains_rounded_float),
        _ => false,
    }
}

impl Step {
    fn validate(&self) -> Result<(), ConfigError> {
        let is_release_with_reset =
            self.release.is_some() && self.reset.as_ref().is_some_and(toml::Value::is_bool);
        let separate_reset = self.reset.as_ref().filter(|_| !is_release_with_reset);
        let actions = [
            self.send.is_some(),
            self.advance.is_some(),
            self.release.is_some(),
            separate_reset.is_some(),
            self.erase.is_some(),
            self.restart == Some(true),
            self.end == Some(true),
            self.expect.is_some(),
            self.state.is_some(),
            self.rejected.is_some(),
        ];
        if actions.iter().filter(|&&is_set| is_set).count() != 1 {
            return Err(ConfigError::new("a step must have exactly one action").with_hint(
                "give one of `send`, `advance`, `release`, `reset`, `restart`, `end`, `expect`, `state` and `rejected`",
            ));
        }
        if separate_reset.is_some_and(|reset| !reset.is_str()) {
            return Err(ConfigError::new("`reset` names no cell")
                .with_hint("write `reset = \"CELL\"`, or `release = \"CELL\", reset = true`"));
        }
        if self.erase.as_ref().is_some_and(|key| key.len() != 1) {
            return Err(ConfigError::new("`erase` must have exactly one field")
                .with_hint("write `erase = { FIELD = \"VALUE\" }`"));
        }
        self.validate_arguments()
    }

    fn validate_arguments(&self) -> Result<(), ConfigError> {
        let is_send = self.send.is_some();
        let is_assertion = self.expect.is_some() || self.state.is_some();
        let is_command = self.release.is_some() || self.reset.is_some();
        let has_rows = self.rows.is_some();
        if (is_send && has_rows == self.file.is_some()) || (is_assertion && !has_rows) {
            return Err(ConfigError::new("the step needs exactly one set of rows")
                .with_hint("give `rows`, or for `send` either that or `file`"));
        }
        for (key, is_set, applies) in [
            ("rows", has_rows, is_send || is_assertion),
            ("file", self.file.is_some(), is_send),
            ("ordered", self.ordered.is_some(), is_assertion),
            ("where", self.condition.is_some(), is_command),
            ("per", self.per.is_some(), self.state.is_some()),
        ] {
            if is_set && !applies {
                return Err(
                    ConfigError::new(format!("`{key}` does not apply to this step"))
                        .with_hint("remove it"),
                );
            }
        }
        if let Some(Rows::Tables(tables)) = &self.rows
            && tables
                .iter()
                .flat_map(toml::Table::values)
                .any(contains_rounded_float)
        {
            return Err(ConfigError::new("a number has more digits than TOML keeps")
                .with_hint("write the rows as CSV"));
        }
        Ok(())
    }
}

impl Spec {
    /// Parses the spec's `[[tests]]`.
    ///
    /// # Errors
    ///
    /// Fails if the TOML or a step is invalid.
    pub fn parse_tests(&self) -> Result<Vec<Test>, SpecError> {
        #[derive(Deserialize)]
        struct Document {
            #[serde(default)]
            tests: Vec<Test>,
        }
        let mut diagnostics = Diagnostics::default();
        match toml::from_str::<Document>(&self.text) {
            Ok(Document { tests }) => {
                for step in tests.iter().flat_map(|test| &test.steps) {
                    if let Err(error) = step.get_ref().validate() {
                        diagnostics.add(step.span(), error);
                    }
                }
                if diagnostics.is_empty() {
                    return Ok(tests);
                }
            }
            Err(error) => diagnostics.add(error.span(), convert_toml_error(&error)),
        }
        Err(self.create_error(diagnostics, &Secrets::default()))
    }
}
