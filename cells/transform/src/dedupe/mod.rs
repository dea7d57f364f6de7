//! The `dedupe` cell.

mod arrival_times;
mod cell;
mod stage;

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::state::StateLayout;
use weir_core::time::Duration;
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, CellProperties, ConfigError, Contract,
    MessageType,
};

use self::cell::DedupeCell;
use self::stage::KeyEncoder;

pub const CONTRACT: Contract = Contract {
    receives: &[MessageType::Record, MessageType::AggregationReset],
    ..Contract::TRANSFORM
};

/// Forwards the first record of each key. Later records with that key are dropped and counted as
/// duplicates. A reset discards all keys.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DedupeSettings {
    /// The key fields, which identify a record. A record with a null key field is rejected.
    by: Vec<String>,
    /// How long a key is retained after the arrival of its forwarded record, such as `24h`. Without
    /// `ttl`, keys never expire.
    ttl: Option<String>,
}

impl CellKind for DedupeSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading(&self.by, [])
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if self.by.is_empty() {
            let error = ConfigError::new("`by` is empty")
                .with_hint("list the fields that identify a record");
            context.report_error(&["by"], error);
        }
        if self.ttl.is_none() && context.is_unbounded {
            let error = ConfigError::new("the input is unbounded, so the keys would fill the disk")
                .with_hint("set `ttl`");
            context.report_error(&[], error);
        }
        let ttl = match &self.ttl {
            Some(ttl) => context.ok_or_report(&["ttl"], Duration::parse_length(ttl)),
            None => None,
        };
        let key_columns = context.resolve_columns("by", &self.by).unwrap_or_default();
        let properties = CellProperties {
            expires_keys: true,
            layout: StateLayout::default().with_setting("by", context.input.project(&key_columns)),
            ..CellProperties::default()
        };
        let stage = Arc::new(KeyEncoder {
            key_names: self.by.clone(),
            key_types: context.input.types(&key_columns).into(),
            key_columns,
            rejecter: context.create_rejecter(),
            is_state_split: false.into(),
        });
        let cell = DedupeCell::new(stage.clone(), ttl);
        Some(BuiltCell::staged(context.input.clone(), cell, stage).with_properties(properties))
    }
}
