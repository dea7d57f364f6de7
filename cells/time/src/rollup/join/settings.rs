//! The settings of `rollup_join`, and the construction of the cell from them.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::{Expr, Sql};
use weir_core::time::{CalendarUnit, Zone};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Field,
    Fields, Type, Unmatched, Value,
};

use super::cell::RollupJoinCell;
use super::lookup::{BucketLookup, WithinExpressions};
use crate::rollup::cell::Rollup;
use crate::rollup::granularities::Granularities;
use crate::rollup::within;

/// The prefix of the rollup's columns in expressions.
const ROLLUP_PREFIX: &str = "agg.";

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "`within` is one expression, or a list of two")]
#[schemars(extend("format" = "sql", "items" = { "format": "sql" }))]
enum Within {
    One(Sql),
    List(Vec<Sql>),
}

/// Joins each record with the buckets of a rollup, and emits one row for each matching bucket.
/// Buckets that are still in progress are included.
///
/// The join runs on the rollup's actor, so each record's result reflects all records that arrived
/// before it. In expressions, `agg.NAME` refers to the rollup's column `NAME`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RollupJoinSettings {
    /// The name of the `rollup` cell to read.
    rollup: String,
    /// The join condition, such as `agg.symbol = symbol`. Only the buckets that satisfy it match.
    on: Option<Sql>,
    /// The range in which a bucket must start: a list of an inclusive start and an exclusive end,
    /// or one pattern such as `'2026-05-** **:**:**'`. Each value is an expression. Text without an
    /// offset is interpreted in the rollup's time zone.
    within: Within,
    /// An expression that gives the name of the granularity, such as `'day'`.
    per: Sql,
    /// The output fields. The default is the record's fields followed by the rollup's columns.
    #[serde(default)]
    select: IndexMap<String, Sql>,
    /// How to handle a record that no bucket matches.
    #[serde(default = "get_default_unmatched")]
    unmatched: Unmatched,
}

fn get_default_unmatched() -> Unmatched {
    Unmatched::Drop
}

/// Compiles one value of `within` over `input`.
fn compile_bound(sql: &Sql, input: &Fields) -> Result<Expr, ConfigError> {
    let bound = sql.compile(&mut input.clone())?;
    match bound.ty() {
        Type::Timestamp | Type::String | Type::Null => Ok(bound),
        other => Err(
            ConfigError::new(format!("`within` needs a timestamp or text, not {other}"))
                .with_hint("a constant takes single quotes, and a number `to_timestamp(n, 'ms')`"),
        ),
    }
}

fn check_range(first: Value<'_>, second: Value<'_>, zone: &Zone) -> Result<(), ConfigError> {
    match within::parse_range(first, second, zone) {
        Ok(_) => Ok(()),
        Err(error) => Err(ConfigError::new(error.to_string())),
    }
}

/// Reports the constant values of `within` that would make the join reject every record.
fn check_constant_bounds(within: &WithinExpressions, zone: &Zone, context: &mut BuildContext<'_>) {
    let first = within.first.as_constant();
    let second = within.second.as_constant();
    if let (Some(first), Some(second)) = (first, second)
        && let Err(error) = check_range(first, second, zone)
    {
        context.report_error(&["within"], error);
        return;
    }
    // The other value may be a field that is null, so a constant may be a timestamp or a pattern.
    for (index, constant) in [("0", first), ("1", second)] {
        if let Some(text @ Value::Text(_)) = constant {
            context.ok_or_report(&["within", index], check_range(text, Value::Null, zone));
        }
    }
}

impl RollupJoinSettings {
    fn resolve_rollup(&self, context: &mut BuildContext<'_>) -> Option<Arc<Rollup>> {
        if let Some(host) = context.host.clone()
            && let Ok(rollup) = host.downcast::<Rollup>()
        {
            return Some(rollup);
        }
        let error = ConfigError::new(format!("`{}` is not a rollup", self.rollup))
            .with_hint("name a cell of type `rollup`");
        context.report_error(&["rollup"], error);
        None
    }

    fn compile_within(&self, zone: &Zone, context: &mut BuildContext<'_>) -> WithinExpressions {
        let values = match &self.within {
            Within::One(value) => std::slice::from_ref(value),
            Within::List(values) => values,
        };
        let initial_error_count = context.errors.len();
        if !(1..=2).contains(&values.len()) {
            let error = ConfigError::new("`within` takes one or two values")
                .with_hint("give a start and an end");
            context.report_error(&["within"], error);
        }
        let mut compile_value = |index: usize| {
            let bound = compile_bound(values.get(index)?, &context.input);
            context.ok_or_report(&["within", &index.to_string()], bound)
        };
        let within = WithinExpressions {
            first: compile_value(0).unwrap_or_else(Expr::null),
            second: compile_value(1).unwrap_or_else(Expr::null),
        };
        if context.errors.len() == initial_error_count {
            check_constant_bounds(&within, zone, context);
        }
        within
    }

    fn compile_per(
        &self,
        granularities: &Granularities,
        input: &Fields,
    ) -> Result<Expr, ConfigError> {
        let quoting_hint = format!(
            "a constant takes single quotes, as in `per = \"'{}'\"`",
            granularities[0].unit.name()
        );
        let per = match self.per.compile(&mut input.clone()) {
            Ok(per) => per,
            Err(error) if self.per.0.parse::<CalendarUnit>().is_ok() => {
                return Err(error.with_hint(quoting_hint));
            }
            Err(error) => return Err(error),
        };
        if let Some(Value::Text(unit_name)) = per.as_constant() {
            granularities.find_level(unit_name)?;
        } else if per.ty() != Type::String {
            let message = format!("`per` needs text, not {}", per.ty());
            return Err(ConfigError::new(message).with_hint(quoting_hint));
        }
        Ok(per)
    }

    /// Returns the name and expression of each output field. `joined_fields` are the input fields
    /// followed by the rollup's prefixed columns.
    fn compile_select(
        &self,
        joined_fields: &Fields,
        context: &mut BuildContext<'_>,
    ) -> Vec<(String, Expr)> {
        let mut select = Vec::new();
        for (name, sql) in &self.select {
            let expression = sql.compile(&mut joined_fields.clone());
            let expression = context.ok_or_report(&["select", name], expression);
            select.push((name.clone(), expression.unwrap_or_else(Expr::null)));
        }
        if self.select.is_empty() {
            let input = &context.input;
            for (column, field) in joined_fields.iter().enumerate() {
                // A rollup column keeps its prefix only if an input field has the same name.
                let name = match field.name.strip_prefix(ROLLUP_PREFIX) {
                    Some(name) if column >= input.len() && input.index_of(name).is_none() => name,
                    _ => &field.name,
                };
                select.push((name.to_owned(), Expr::column(column, field.ty)));
            }
        }
        select
    }
}

impl CellKind for RollupJoinSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies {
            host: Some(self.rollup.clone()),
            ..CellDependencies::default()
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let rollup = self.resolve_rollup(context)?;
        rollup.register_join();
        let within = self.compile_within(rollup.granularities.zone(), context);
        let per = self.compile_per(&rollup.granularities, &context.input);
        let per = context
            .ok_or_report(&["per"], per)
            .unwrap_or_else(Expr::null);

        let mut joined_fields = context.input.to_vec();
        for field in rollup.query.selection.result_fields() {
            let name = format!("{ROLLUP_PREFIX}{}", field.name);
            joined_fields.push(Field::new(name, field.ty));
        }
        let joined_fields: Fields = joined_fields.into_iter().collect();
        let on = self.on.as_ref().and_then(|sql| {
            let expression = sql.compile(&mut joined_fields.clone());
            context.ok_or_report(&["on"], expression.and_then(Expr::into_condition))
        });
        // The key columns follow `per` and `bucket_start`. An encoded key includes the latter.
        let input_count = context.input.len();
        let first_key_column = input_count + 2;
        let key_count = rollup.query.create_keys().types().len() - 1;
        let key_expressions = on.as_ref().and_then(|on| {
            on.find_equalities(first_key_column..first_key_column + key_count, input_count)
        });

        let select = self.compile_select(&joined_fields, context);
        let output_fields = select
            .iter()
            .map(|(name, expression)| Field::new(name, expression.ty()))
            .collect();
        let cell = RollupJoinCell {
            name: context.name.to_owned(),
            lookup: BucketLookup {
                rollup,
                within,
                per,
                key_expressions,
            },
            on,
            select: select
                .into_iter()
                .map(|(_, expression)| expression)
                .collect(),
            unmatched: self.unmatched,
            rejecter: context.create_rejecter(),
            pending_records: None,
        };
        let properties = CellProperties {
            accepts_cumulative: true,
            ..CellProperties::default()
        };
        Some(BuiltCell::stateful(output_fields, cell).with_properties(properties))
    }
}
