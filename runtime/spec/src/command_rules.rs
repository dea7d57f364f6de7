//! The releases and resets that a cell accepts from outside its system.

use weir_core::MessageType::{AggregationRelease, AggregationReset};
use weir_core::{
    ConfigError, Control, Fields, KeyCondition, compile_key_condition, find_key_field,
};

use crate::plan::Node;

/// Why a cell refuses a command.
#[derive(Debug, thiserror::Error)]
pub enum CommandError {
    /// The cell can only be reset.
    #[error("`{0}` has no results to release; it accepts only a reset")]
    NoResults(String),
    /// The cell accepts only a release with reset.
    #[error("`{0}` accepts only a release with reset")]
    NeedsReleaseWithReset(String),
    /// The cell accepts commands only for its whole state.
    #[error("`{0}` accepts no `where`; a command applies to its whole state")]
    NoKeyFields(String),
    /// The condition is invalid.
    #[error("`where`: {0}")]
    InvalidCondition(ConfigError),
    /// A downstream cell would count a release without reset twice.
    #[error("{0}")]
    DoubleCount(String),
}

/// Validates the commands for one cell.
#[derive(Clone)]
pub struct CommandRules {
    cell: String,
    accepts_release: bool,
    requires_release_with_reset: bool,
    key_fields: Option<Fields>,
    double_count_reason: Option<String>,
}

impl CommandRules {
    /// Returns the rules of `node`, or `None` if it accepts no commands.
    pub fn from_node(node: &Node) -> Option<Self> {
        let properties = &node.built.properties;
        let accepts_release =
            properties.numbers_commands() && node.contract.accepts(AggregationRelease);
        (accepts_release || node.contract.accepts(AggregationReset)).then(|| Self {
            cell: node.name.clone(),
            accepts_release,
            requires_release_with_reset: properties.requires_release_with_reset,
            key_fields: properties.key_fields.clone(),
            double_count_reason: node.double_count_reason.clone(),
        })
    }

    /// Checks that the cell can apply `command`.
    ///
    /// # Errors
    ///
    /// Fails with the reason why it cannot.
    pub fn validate_command(&self, command: &Control) -> Result<(), CommandError> {
        if command.release && !self.accepts_release {
            return Err(CommandError::NoResults(self.cell.clone()));
        }
        if self.requires_release_with_reset && !(command.release && command.reset) {
            return Err(CommandError::NeedsReleaseWithReset(self.cell.clone()));
        }
        if let Some(condition) = &command.condition {
            let Some(key_fields) = &self.key_fields else {
                return Err(CommandError::NoKeyFields(self.cell.clone()));
            };
            validate_condition(condition, key_fields).map_err(CommandError::InvalidCondition)?;
        }
        match &self.double_count_reason {
            Some(reason) if !command.reset => Err(CommandError::DoubleCount(reason.clone())),
            _ => Ok(()),
        }
    }
}

fn validate_condition(condition: &KeyCondition, key_fields: &Fields) -> Result<(), ConfigError> {
    match condition {
        KeyCondition::Sql(sql) => compile_key_condition(sql, key_fields).map(drop),
        KeyCondition::Values { values, .. } => validate_key_fields(&values.fields, key_fields),
        KeyCondition::Native(_) => Err(ConfigError::new(
            "only the aggregates of a `Topology` accept Rust values as keys",
        )),
    }
}

/// Checks that each of `fields` is among `key_fields`, with a type that represents all its values.
pub(crate) fn validate_key_fields(fields: &Fields, key_fields: &Fields) -> Result<(), ConfigError> {
    for field in fields.iter() {
        let key_type = key_fields[find_key_field(key_fields, &field.name)?].ty;
        let common_type = field.ty.common_type(key_type);
        if common_type.map(|ty| ty.storage_type()) != Some(key_type.storage_type()) {
            let message = format!(
                "`{}` is {} in the command, but {key_type} in `group_by`",
                field.name, field.ty
            );
            return Err(ConfigError::new(message).with_hint("give both the same type"));
        }
    }
    Ok(())
}
