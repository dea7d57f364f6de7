//! The `trigger` cell.

use std::convert::Infallible;
use std::sync::Arc;

use arrow_buffer::BooleanBuffer;
use schemars::JsonSchema;
use serde::Deserialize;
use weir_core::MessageType::{AggregationRelease, AggregationReset, Record, Rejected};
use weir_core::expr::{Expr, Sql};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellError, CellKind, CellProperties, ConfigError,
    Contract, Control, Fields, KeyCondition, KeyValues, Message, Output, Port, Prepared, Records,
    Rejecter, RowErrors, Stage, to_row_mask,
};

pub const CONTRACT: Contract = Contract {
    receives: &[Record],
    sends: &[Record, AggregationRelease, AggregationReset, Rejected],
};

/// Converts records that match a condition to control messages, and forwards the other records. A
/// record that matches both conditions becomes a release with reset.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TriggerSettings {
    /// A SQL condition. A record that satisfies it becomes an `AggregationRelease`.
    release_when: Option<Sql>,
    /// A SQL condition. A record that satisfies it becomes an `AggregationReset`.
    reset_when: Option<Sql>,
    /// Restricts each command to the groups that have the record's values in these fields, which
    /// must be `group_by` fields of the receivers. A null matches a null.
    #[serde(default)]
    by: Vec<String>,
}

impl CellKind for TriggerSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading(&self.by, self.release_when.iter().chain(&self.reset_when))
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if self.release_when.is_none() && self.reset_when.is_none() {
            let error = ConfigError::new("the trigger has no condition")
                .with_hint("set `release_when`, `reset_when` or both");
            context.report_error(&[], error);
        }
        let key_columns = context.resolve_columns("by", &self.by).unwrap_or_default();
        let key_fields = context.input.project(&key_columns);
        let mut compile_condition =
            |key, sql: &Option<Sql>| sql.as_ref().map(|sql| context.compile_condition(key, sql));
        let stage = TriggerStage {
            release_condition: compile_condition("release_when", &self.release_when),
            reset_condition: compile_condition("reset_when", &self.reset_when),
            key_columns,
            key_fields: key_fields.clone(),
            rejecter: context.create_rejecter(),
        };
        let properties = CellProperties {
            sends_release: self.release_when.is_some(),
            sends_reset: self.reset_when.is_some(),
            always_resets: self.release_when == self.reset_when,
            command_key_fields: key_fields,
            ..CellProperties::default()
        };
        Some(BuiltCell::stateless(context.input.clone(), stage).with_properties(properties))
    }
}

struct TriggerStage {
    release_condition: Option<Expr>,
    reset_condition: Option<Expr>,
    key_columns: Vec<usize>,
    key_fields: Fields,
    rejecter: Rejecter,
}

impl TriggerStage {
    /// Returns the `by` fields of the `command_rows` of `records`, or `None` without `by`.
    fn extract_keys(
        &self,
        records: &Records,
        command_rows: &BooleanBuffer,
    ) -> Result<Option<Arc<KeyValues>>, CellError> {
        if self.key_columns.is_empty() {
            return Ok(None);
        }
        let keys = KeyValues {
            fields: self.key_fields.clone(),
            columns: records.project_columns(&self.key_columns),
            row_count: records.row_count,
        };
        Ok(Some(Arc::new(keys.filter(command_rows)?)))
    }
}

/// Returns the mask of the rows that satisfy `condition`. Without a condition, no row does.
fn find_matching_rows(
    condition: Option<&Expr>,
    records: &Records,
    errors: &mut RowErrors,
) -> Result<BooleanBuffer, CellError> {
    match condition {
        Some(condition) => Ok(to_row_mask(&condition.evaluate_records(records, errors)?)),
        None => Ok(BooleanBuffer::new_unset(records.row_count)),
    }
}

impl Stage for TriggerStage {
    type Output = Infallible;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let mut errors = RowErrors::default();
        let release_rows =
            find_matching_rows(self.release_condition.as_ref(), &records, &mut errors)?;
        let reset_rows = find_matching_rows(self.reset_condition.as_ref(), &records, &mut errors)?;
        let command_rows =
            &(&release_rows | &reset_rows) & &errors.valid_row_mask(records.row_count);
        let keys = self.extract_keys(&records, &command_rows)?;

        // Each iteration sends the slice of rows before a command, then the command. Rejected rows
        // are sent with their slice, because they may be routed to the same aggregate as commands.
        let mut remaining_errors = errors.into_rows().into_iter().peekable();
        let mut start = 0;
        let slice_ends = command_rows.set_indices().chain([records.row_count]);
        for (index, end) in slice_ends.enumerate() {
            let slice = records.slice(start, end - start);
            let mut slice_errors = RowErrors::default();
            while let Some(error) = remaining_errors.next_if(|error| error.row < end) {
                slice_errors.push(error.row - start, error.reason, error.message);
            }
            let valid_records =
                self.rejecter
                    .remove_failed_rows(&slice, slice.clone(), slice_errors, output)?;
            output.pass_records(valid_records);
            if end < records.row_count {
                output.messages.push(Message::Control(Control {
                    release: release_rows.value(end),
                    reset: reset_rows.value(end),
                    sequence_number: records.sequence_numbers.get(end),
                    condition: keys.clone().map(|values| KeyCondition::Values {
                        values,
                        rows: index..index + 1,
                    }),
                }));
                output.counts.absorbed += 1;
            }
            start = end + 1;
        }
        Ok(None)
    }
}
