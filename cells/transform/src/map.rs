//! The `map` cell.
//!
//! The result of each `set` expression is appended to the input columns, and the output is a
//! projection of these *extended* columns.

use std::convert::Infallible;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::{Expr, Scope, Sql};
use weir_core::state::{ResultDefinition, StateLayout};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellKind, CellProperties, ConfigError,
    Field, Fields, Output, Port, Prepared, Records, Rejecter, RowErrors, Stage,
};

/// Adds, replaces or drops fields.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct MapSettings {
    /// The fields to add or replace, each with a SQL expression. An expression reads the original
    /// values of the input fields, and can also read new fields that are set above it.
    #[serde(default)]
    set: IndexMap<String, Sql>,
    /// The input fields to forward, in output order. The other input fields are dropped. Fields of
    /// `set` that are not listed are appended.
    keep: Option<Vec<String>>,
}

impl MapSettings {
    /// Returns the index in `extended_fields` of each output column.
    fn resolve_output_columns(
        &self,
        extended_fields: &[Field],
        context: &mut BuildContext<'_>,
    ) -> Option<Vec<usize>> {
        // A replaced field keeps its position, but refers to the last column with its name.
        let mut columns_by_name = IndexMap::new();
        for (column, field) in extended_fields.iter().enumerate() {
            columns_by_name.insert(field.name.as_str(), column);
        }
        let visible_columns: Vec<usize> = columns_by_name.values().copied().collect();
        let Some(keep) = &self.keep else {
            return Some(visible_columns);
        };
        let visible_fields = project_fields(extended_fields, &visible_columns);
        let mut output_columns = Vec::new();
        for index in context.resolve_columns_in(&visible_fields, "keep", keep)? {
            output_columns.push(visible_columns[index]);
        }
        for name in self.set.keys() {
            if !keep.contains(name) {
                output_columns.push(columns_by_name[name.as_str()]);
            }
        }
        Some(output_columns)
    }
}

fn project_fields(fields: &[Field], columns: &[usize]) -> Fields {
    columns
        .iter()
        .map(|&column| fields[column].clone())
        .collect()
}

impl CellKind for MapSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading(self.keep.iter().flatten(), self.set.values())
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let mut extended_fields = context.input.to_vec();
        let mut expressions = Vec::new();
        let mut definitions: Vec<ResultDefinition> = Vec::new();
        for (name, sql) in &self.set {
            let expression = sql.compile(&mut MapScope {
                fields: extended_fields.iter().cloned().collect(),
                earlier_expressions: &expressions,
            });
            let expression = context
                .ok_or_report(&["set", name], expression)
                .unwrap_or_else(Expr::null);
            let mut definition = ResultDefinition::new(name, &sql.0);
            for (index, earlier_definition) in definitions.iter().enumerate() {
                let earlier_column = context.input.len() + index;
                if expression.reads_column(&|column| column == earlier_column) {
                    definition.add_dependency(&earlier_definition.digest.to_le_bytes());
                }
            }
            definitions.push(definition);
            extended_fields.push(Field::new(name, expression.ty()));
            expressions.push(expression);
        }
        let output_columns = self.resolve_output_columns(&extended_fields, context)?;
        if output_columns.is_empty() {
            let error =
                ConfigError::new("the output has no fields").with_hint("list at least one field");
            context.report_error(&["keep"], error);
        }
        let output_fields = project_fields(&extended_fields, &output_columns);
        let properties = CellProperties {
            layout: StateLayout {
                results: definitions,
                ..StateLayout::default()
            },
            ..CellProperties::default()
        };
        let stage = MapStage {
            expressions,
            output_columns,
            rejecter: context.create_rejecter(),
        };
        Some(BuiltCell::stateless(output_fields, stage).with_properties(properties))
    }
}

/// Resolves the names in one `set` expression. A name refers to the first field that has it, so an
/// input field takes precedence over its replacement.
struct MapScope<'a> {
    /// The input fields, then one field for each of `earlier_expressions`.
    fields: Fields,
    earlier_expressions: &'a [Expr],
}

impl Scope for MapScope<'_> {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        let column = self.fields.find(name)?;
        let input_column_count = self.fields.len() - self.earlier_expressions.len();
        if column < input_column_count {
            return Ok(Expr::column(column, self.fields[column].ty));
        }
        Ok(self.earlier_expressions[column - input_column_count].to_reference(column))
    }
}

struct MapStage {
    expressions: Vec<Expr>,
    /// Indices into the extended columns.
    output_columns: Vec<usize>,
    rejecter: Rejecter,
}

impl Stage for MapStage {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let mut extended = records.clone();
        let mut errors = RowErrors::default();
        for expression in &self.expressions {
            let array = expression.evaluate_records(&extended, &mut errors)?;
            extended.columns.push(array);
        }
        let results = records.with_columns(extended.project_columns(&self.output_columns));
        let results = self
            .rejecter
            .remove_failed_rows(&records, results, errors, output)?;
        output.pass_records(results);
        Ok(None)
    }
}
