//! The settings of `stream_join`, and the construction of the cell from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::expr::{Expr, Scope, Sql, WhenClause};
use weir_core::state::{ResultDefinition, StateLayout};
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Field,
    Fields, IS_LEFT_FIELD, MAX_DELAY, Rejecter, Side, Sides, Type,
};
use weir_time::DEFAULT_IDLE_TIMEOUT;

use super::cell::JoinCell;
use super::plan::{EventTime, Interval, JoinPlan, StoredFields};

/// Which records a join emits.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum JoinKind {
    /// Only the matching pairs.
    #[default]
    Inner,
    /// Also each left record that has no match, with nulls for the right fields.
    Left,
}

/// Joins two streams: emits every pair of a left and a right record that have equal keys, and whose
/// times are within `between`. A null key matches nothing.
///
/// Route both inputs to this cell. They may descend from one source, or be the same cell.
/// Expressions name fields as `left.NAME` and `right.NAME`. Unbounded input needs `between` with
/// `wait`, or `ttl`, so that the state is [bounded](streams.md#state-of-a-join).
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StreamJoinSettings {
    /// The name of the cell that sends the left records.
    left: String,
    /// The name of the cell that sends the right records.
    right: String,
    /// The key: maps each left field to the right field that must equal it.
    #[serde(default)]
    on: IndexMap<String, String>,
    /// With `between`: the timestamp field of the left records, and that of the right records.
    time: Option<[String; 2]>,
    /// The least and the greatest value of the right time minus the left time, such as
    /// `["0s", "10m"]` or `["-5s", "5s"]`. Both ends are included.
    between: Option<[String; 2]>,
    /// A further condition that a pair must satisfy to be a match, like the rest of SQL's `ON`.
    #[serde(rename = "where")]
    condition: Option<Sql>,
    /// The output fields, each with a SQL expression. The output has no other fields.
    select: IndexMap<String, Sql>,
    /// Whether a left record without a match is emitted. That happens when it can no longer match:
    /// when the watermark has passed its interval, its key expires, or the input ends.
    #[serde(default)]
    kind: JoinKind,
    /// With `between`: the tolerance for out-of-order records. A record that is further behind is
    /// rejected as late. Without `wait`, no record is late, and the watermark frees no state.
    wait: Option<String>,
    /// With `wait`: after a live input has had no records for this long, it no longer holds back
    /// the watermark. The default is 1 minute.
    idle: Option<String>,
    /// A key that has no record on either side for this long, such as `1d`, is forgotten.
    ttl: Option<String>,
}

/// Resolves the names in `where` and `select` to the columns of a pair.
struct PairScope {
    pair_fields: Fields,
    input_fields: Fields,
}

impl Scope for PairScope {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        if let Some(column) = self.pair_fields.index_of(name) {
            return Ok(Expr::column(column, self.pair_fields[column].ty));
        }
        let mut qualified_names = Side::ALL.map(|side| side.qualify_name(name)).to_vec();
        qualified_names.retain(|name| self.input_fields.index_of(name).is_some());
        if qualified_names.is_empty() {
            let names = self.input_fields.names();
            let names = names.filter(|name| *name != IS_LEFT_FIELD);
            return Err(ConfigError::unknown_name("field", name, names));
        }
        Err(ConfigError::new(format!("`{name}` has no side"))
            .with_hint(format!("write `{}`", qualified_names.join("` or `"))))
    }
}

/// Returns the expression for the field `name` of `side` in the combined `input`.
fn resolve_field(input: &Fields, side: Side, name: &str) -> Result<Expr, ConfigError> {
    let Some(column) = input.index_of(&side.qualify_name(name)) else {
        let names = input.names().filter_map(Side::split_name);
        let names = names.filter_map(|(other, name)| (other == side).then_some(name));
        let category = format!("{} field", side.name());
        return Err(ConfigError::unknown_name(&category, name, names));
    };
    Ok(Expr::column(column, input[column].ty))
}

/// Returns an expression that is `left` in the left records of `input`, and `right` in the others.
fn select_by_side(input: &Fields, left: Expr, right: Expr) -> Result<Expr, ConfigError> {
    let clause = WhenClause {
        condition: Expr::column(input.find(IS_LEFT_FIELD)?, Type::Bool),
        result: left,
    };
    Expr::case(vec![clause], right)
}

fn compile_key(input: &Fields, left_name: &str, right_name: &str) -> Result<Expr, ConfigError> {
    let left = resolve_field(input, Side::Left, left_name)?;
    let right = resolve_field(input, Side::Right, right_name)?;
    // Distinct exact numbers could become equal keys if they were cast to floats.
    let is_comparable = left.ty().common_type(right.ty()).is_some()
        && (left.ty() == Type::Float) == (right.ty() == Type::Float);
    if !is_comparable {
        let message = format!(
            "`left.{left_name}` is {}, but `right.{right_name}` is {}",
            left.ty(),
            right.ty()
        );
        return Err(ConfigError::new(message).with_hint("give both fields the same type"));
    }
    select_by_side(input, left, right)
}

fn compile_event_time(input: &Fields, names: &[String; 2]) -> Result<EventTime, ConfigError> {
    let resolve_time = |side: Side, name: &str| {
        let field = resolve_field(input, side, name)?;
        if field.ty() == Type::Timestamp {
            return Ok(field);
        }
        let name = side.qualify_name(name);
        Err(
            ConfigError::new(format!("`{name}` is {}, not a timestamp", field.ty())).with_hint(
                "declare it as `timestamp` in the source, with `unit` if it is a number",
            ),
        )
    };
    let [left, right] = names.clone();
    let left_time = resolve_time(Side::Left, &left)?;
    let right_time = resolve_time(Side::Right, &right)?;
    Ok(EventTime {
        expression: select_by_side(input, left_time, right_time)?,
        field_names: Sides { left, right },
    })
}

fn parse_interval([lower, upper]: &[String; 2]) -> Result<Interval, ConfigError> {
    let parse_bound = |text: &str| match text.trim().strip_prefix('-') {
        Some(magnitude) => Duration::parse_fixed(magnitude).map(|micros| -micros),
        None => Duration::parse_fixed(text),
    };
    let interval = Interval {
        lower: parse_bound(lower)?,
        upper: parse_bound(upper)?,
    };
    if interval.lower > interval.upper {
        let message = format!("the lower bound `{lower}` exceeds the upper bound `{upper}`");
        return Err(ConfigError::new(message).with_hint("list the lower bound first"));
    }
    Ok(interval)
}

impl StreamJoinSettings {
    /// Returns the identifiers in `where` and `select`, in alphabetical order.
    fn list_identifiers(&self) -> BTreeSet<String> {
        let expressions = self.condition.iter().chain(self.select.values());
        expressions.flat_map(Sql::list_identifiers).collect()
    }

    /// Reports the combinations of settings that are invalid or have no effect.
    fn check_combinations(&self, context: &mut BuildContext<'_>) {
        let is_unbounded = context.is_unbounded;
        let mut report = |key: &str, message: &str, hint: &str| {
            context.report_error(&[key], ConfigError::new(message).with_hint(hint));
        };
        if self.select.is_empty() {
            let hint = "add an output field, such as `select.id = \"left.id\"`";
            report("select", "`select` is empty", hint);
        }
        if self.on.is_empty() && self.between.is_none() {
            let hint = "set the key, as in `on.id = \"order_id\"`";
            report(
                "on",
                "every left record would match every right record",
                hint,
            );
        }
        if self.between.is_some() && self.time.is_none() {
            let hint = "set `time` to the left and the right timestamp field";
            report("between", "the join has `between` but no `time`", hint);
        }
        if self.between.is_none() && (self.time.is_some() || self.wait.is_some()) {
            let key = if self.time.is_some() { "time" } else { "wait" };
            let hint = "set `between`, such as `[\"0s\", \"10m\"]`";
            report(key, &format!("`{key}` has no effect"), hint);
        }
        if self.idle.is_some() && self.wait.is_none() {
            report("idle", "`idle` has no effect", "set `wait` too");
        }
        if is_unbounded && self.wait.is_none() && self.ttl.is_none() {
            let message = "the input is unbounded, so the state would grow without limit";
            report("wait", message, "set `between` with `wait`, or `ttl`");
        }
    }

    /// Returns the fields that the expressions read. They are ordered by name, so that the order of
    /// the expressions does not affect the stored rows.
    fn find_stored_fields(&self, input: &Fields) -> Sides<StoredFields> {
        let mut stored_fields = Sides::<StoredFields>::default();
        for name in self.list_identifiers() {
            if let Some((side, _)) = Side::split_name(&name)
                && let Some(column) = input.index_of(&name)
            {
                stored_fields[side].columns.push(column);
                stored_fields[side].types.push(input[column].ty);
            }
        }
        stored_fields
    }

    /// The text of these settings is stored, and must not change.
    fn describe_layout(&self, plan: &JoinPlan, pair_fields: &Fields) -> StateLayout {
        let keys = self.on.iter().zip(plan.key_types.iter());
        let keys =
            keys.map(|((left, right), ty)| format!("{left} = {right}: {}", ty.storage_type()));
        let bounds = [plan.interval.lower, plan.interval.upper];
        let bounds = bounds.map(|micros| match micros {
            0 => "0s".to_owned(),
            _ => Duration::from_micros(micros).to_string(),
        });
        let stored_fields = pair_fields.iter();
        let stored_fields =
            stored_fields.map(|field| Field::new(&field.name, field.ty.storage_type()));
        let results = self.select.iter();
        let results = results.map(|(name, sql)| ResultDefinition::new(name, &sql.0));
        let layout = StateLayout {
            results: results.collect(),
            ..StateLayout::default()
        };
        layout
            .with_setting("on", keys.collect::<Vec<_>>().join(", "))
            .with_setting(
                "time",
                self.time
                    .as_ref()
                    .map(|names| names.join(", "))
                    .unwrap_or_default(),
            )
            .with_setting("between", bounds.join(", "))
            .with_setting("kind", if plan.is_left_join { "left" } else { "inner" })
            .with_setting("wait", if plan.wait.is_some() { "set" } else { "" })
            .with_setting("stored fields", stored_fields.collect::<Fields>())
    }
}

/// Returns how far behind the input the times of the output may be.
fn get_output_delay(plan: &JoinPlan, context: &BuildContext<'_>) -> i64 {
    let span = plan.interval.get_span();
    match (plan.wait, plan.ttl) {
        (Some(wait), _) => span + wait - context.input_delay,
        (None, _) if !plan.is_left_join => span,
        (None, Some(ttl)) if context.is_unbounded => span + ttl,
        (None, _) => MAX_DELAY,
    }
}

impl CellKind for StreamJoinSettings {
    fn dependencies(&self) -> CellDependencies {
        let mut names: Vec<String> = self.time.iter().flatten().cloned().collect();
        names.extend(self.on.keys().chain(self.on.values()).cloned());
        for identifier in self.list_identifiers() {
            names.extend(Side::split_name(&identifier).map(|(_, name)| name.to_owned()));
        }
        CellDependencies {
            sides: Some(Sides {
                left: self.left.clone(),
                right: self.right.clone(),
            }),
            ..CellDependencies::reading(&names, [])
        }
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        self.check_combinations(context);
        let input = context.input.clone();
        let mut keys = Vec::new();
        for (left_name, right_name) in &self.on {
            let key = compile_key(&input, left_name, right_name);
            keys.extend(context.ok_or_report(&["on", left_name], key));
        }
        let event_time = self
            .time
            .as_ref()
            .and_then(|names| context.ok_or_report(&["time"], compile_event_time(&input, names)));
        let interval = self
            .between
            .as_ref()
            .and_then(|bounds| context.ok_or_report(&["between"], parse_interval(bounds)));
        let wait = self
            .wait
            .as_ref()
            .and_then(|wait| context.ok_or_report(&["wait"], Duration::parse_fixed(wait)));
        let mut parse_length = |key: &str, text: &Option<String>| {
            context.ok_or_report(&[key], Duration::parse_length(text.as_ref()?))
        };
        let idle_timeout = parse_length("idle", &self.idle).unwrap_or(DEFAULT_IDLE_TIMEOUT);
        let ttl = parse_length("ttl", &self.ttl);

        let stored_fields = self.find_stored_fields(&input);
        let pair_columns = [
            &stored_fields.left.columns[..],
            &stored_fields.right.columns,
        ]
        .concat();
        let mut scope = PairScope {
            pair_fields: input.project(&pair_columns),
            input_fields: input,
        };
        let condition = self.condition.as_ref().and_then(|sql| {
            let condition = sql.compile(&mut scope).and_then(Expr::into_condition);
            context.ok_or_report(&["where"], condition)
        });
        let mut select = Vec::new();
        let mut output_fields = Vec::new();
        for (name, sql) in &self.select {
            let compiled = context.ok_or_report(&["select", name], sql.compile(&mut scope));
            let expression = compiled.unwrap_or_else(Expr::null);
            output_fields.push(Field::new(name, expression.ty()));
            select.push(expression);
        }

        let plan = Arc::new(JoinPlan {
            cell_name: context.name.to_owned(),
            key_types: keys.iter().map(Expr::ty).collect(),
            keys,
            key_names: Sides {
                left: self.on.keys().cloned().collect(),
                right: self.on.values().cloned().collect(),
            },
            event_time,
            interval: interval.unwrap_or_default(),
            is_left_join: self.kind == JoinKind::Left,
            wait: wait.map(|wait| wait + context.input_delay),
            ttl,
            stored_fields,
            condition,
            select,
            input_rejecter: context.create_rejecter(),
            pair_rejecter: Rejecter::new(context.name, &scope.pair_fields),
        });
        let properties = CellProperties {
            derives_rows: true,
            output_delay: get_output_delay(&plan, context),
            follows_clock: wait.is_some() || (plan.is_left_join && ttl.is_some()),
            expires_keys: ttl.is_some(),
            layout: self.describe_layout(&plan, &scope.pair_fields),
            ..CellProperties::default()
        };
        let cell = JoinCell::new(plan.clone(), idle_timeout);
        let output_fields = output_fields.into_iter().collect();
        Some(BuiltCell::staged(output_fields, cell, plan).with_properties(properties))
    }
}
