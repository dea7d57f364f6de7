//! The `delta` cell.

mod cell;
mod columns;
mod meter;

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::expr::Sql;
use weir_core::state::StateLayout;
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Field, Type,
};
use weir_state::{KeyedState, LookupState, UpdatePattern};

use self::cell::{Counter, DeltaCell, TimeField};
use self::columns::MeterColumns;
use self::meter::OnFall;

/// Converts readings of cumulative counters, such as meters, to the growth since the previous
/// reading of the same key.
///
/// The growth is null for the first reading of a key and for a null reading. A record with a
/// negative reading is rejected.
///
/// A decrease of less than 10% is jitter: its growth is 0, and later growth is measured from the
/// reading before the decrease. A larger decrease is a restart from zero, unless the next different
/// reading returns to the old level (at most 10% above it, or less than 1% below it), in which case
/// the decrease was a dropout. For example, the readings 700, 705, 2, 6 have the growths 5, 2 and
/// 4, and the readings 700, 705, 0, 706 have the growths 5, 0 and 1.
///
/// After a large decrease, the new reading is reported as growth immediately if it is at most 100
/// times the counter's last growth. If the decrease turns out to be a dropout, that amount is
/// subtracted from the next growth. A higher reading is reported with the next reading that
/// confirms the restart.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeltaSettings {
    /// The key fields. Each key has separate counters.
    #[serde(default)]
    by: Vec<String>,
    /// The timestamp field of a reading. A reading that is older than the previous reading of its
    /// key is rejected as late.
    time: Option<String>,
    /// The fields to add or replace. Each value is a SQL expression for a counter reading, and the
    /// field is set to the growth of that counter.
    set: IndexMap<String, Sql>,
    /// How to interpret a decrease. `detect` distinguishes jitter, dropouts and restarts. `restart`
    /// treats every decrease as a restart from zero, as Prometheus does for process counters.
    #[serde(default)]
    on_fall: OnFall,
    /// A key that has no record for this long, such as `30d`, is forgotten, so that its next reading
    /// is a first reading. Without `ttl`, keys never expire.
    ttl: Option<String>,
}

fn get_growth_type(reading_type: Type) -> Result<Type, ConfigError> {
    if reading_type.is_number() {
        return Ok(reading_type.storage_type());
    }
    let message = format!("a counter must be a number, but the expression has type {reading_type}");
    Err(ConfigError::new(message)
        .with_hint("declare the field as a number, or convert it, as in `cast(x as float)`"))
}

impl CellKind for DeltaSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading(self.by.iter().chain(&self.time), self.set.values())
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        let mut output_fields = context.input.to_vec();
        let mut counters = Vec::new();
        // These are stored in the state layout, so their format must not change.
        let mut counter_signatures = Vec::new();
        for (name, sql) in &self.set {
            let reading = context.compile_expression(&["set", name], sql);
            let growth_type = context
                .ok_or_report(&["set", name], get_growth_type(reading.ty()))
                .unwrap_or(Type::Null);
            let replaced_column = context.input.index_of(name);
            let field = Field::new(name, growth_type);
            match replaced_column {
                Some(column) => output_fields[column] = field,
                None => output_fields.push(field),
            }
            counter_signatures.push(format!("{}: {}", sql.0, reading.ty()));
            counters.push(Counter {
                name: name.clone(),
                reading,
                growth_type,
                replaced_column,
            });
        }
        let time_field = self.time.clone().and_then(|name| {
            let column = context.resolve_time_column("time", &name)?;
            Some(TimeField { name, column })
        });
        let key_columns = context.resolve_columns("by", &self.by).unwrap_or_default();
        let key_types: Arc<[Type]> = context.input.types(&key_columns).into();
        let ttl = match &self.ttl {
            Some(ttl) => context.ok_or_report(&["ttl"], Duration::parse_length(ttl)),
            None => None,
        };
        let properties = CellProperties {
            layout: StateLayout::default()
                .with_setting("by", context.input.project(&key_columns))
                .with_setting("set", counter_signatures.join(", ")),
            expires_keys: ttl.is_some(),
            ..CellProperties::default()
        };
        let empty_state = KeyedState::new(key_types.clone(), MeterColumns::new(counters.len()));
        let cell = DeltaCell {
            meters: LookupState::new(empty_state, UpdatePattern::MostlyUpdates),
            key_names: self.by.clone(),
            key_types,
            ttl,
            key_columns,
            time_field,
            counters,
            on_fall: self.on_fall,
            rejecter: context.create_rejecter(),
            has_format_1_segment: false,
            lacks_arrival_times: false,
        };
        let output_fields = output_fields.into_iter().collect();
        Some(BuiltCell::stateful(output_fields, cell).with_properties(properties))
    }
}
