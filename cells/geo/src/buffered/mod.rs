//! The common part of cells that buffer their input and run an [`Analysis`] at each release.

mod analysis;
mod state;

use std::sync::Arc;

use weir_aggregate::{AggregateCell, ReleaseOptions};
use weir_core::state::StateLayout;
use weir_core::{
    BuildContext, BuiltCell, CellError, CellProperties, Fields, MergeSupport, Output, Port,
    Prepared, Records, RejectReason, Rejecter, RowErrors, Stage,
};

pub use self::analysis::{Analysis, DistributedAnalysis};
use self::state::BufferedRecords;

/// The state layout key of the buffered fields. It is stored, and must not change.
const FIELDS_LAYOUT_KEY: &str = "the fields that it keeps";

/// The definition of a buffering cell.
pub struct BufferedCellConfig {
    /// The indices of the input columns to buffer.
    pub buffered_columns: Vec<usize>,
    /// The indices of the input columns in which a null rejects the record.
    pub required_columns: Vec<usize>,
    pub analysis: Arc<dyn Analysis>,
    pub output_fields: Fields,
    pub release_on_end_data: bool,
}

impl BufferedCellConfig {
    pub fn build_cell(self, context: &BuildContext<'_>) -> BuiltCell {
        let buffered_fields = context.input.project(&self.buffered_columns);
        let properties = CellProperties {
            needs_release: !self.release_on_end_data,
            is_releasable: true,
            accepts_cumulative: true,
            merge_support: if context.is_serving {
                MergeSupport::default()
            } else {
                MergeSupport::Mergeable
            },
            layout: StateLayout::default().with_setting(FIELDS_LAYOUT_KEY, &buffered_fields),
            ..CellProperties::default()
        };
        let state = BufferedRecords::new(context.name, buffered_fields, self.analysis.clone());
        let options = ReleaseOptions {
            releases_at_end: self.release_on_end_data,
            archives_resets: context.is_serving,
        };
        let cell = AggregateCell::new(context.name, state, options);
        let stage = Arc::new(ValidationStage {
            input_fields: context.input.clone(),
            buffered_columns: self.buffered_columns,
            required_columns: self.required_columns,
            analysis: self.analysis,
            rejecter: context.create_rejecter(),
        });
        BuiltCell::staged(self.output_fields, cell, stage).with_properties(properties)
    }
}

/// Rejects invalid records, and projects the others to the buffered columns.
struct ValidationStage {
    input_fields: Fields,
    buffered_columns: Vec<usize>,
    required_columns: Vec<usize>,
    analysis: Arc<dyn Analysis>,
    rejecter: Rejecter,
}

impl Stage for ValidationStage {
    type Output = Records;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let mut errors = RowErrors::default();
        for &column in &self.required_columns {
            errors.push_null_rows(&records.columns[column], RejectReason::Malformed, || {
                format!("`{}` is null", self.input_fields[column].name)
            });
        }
        let batch = records.with_columns(records.project_columns(&self.buffered_columns));
        self.analysis.validate_records(&batch, &mut errors);
        let batch = self
            .rejecter
            .remove_failed_rows(&records, batch, errors, output)?;
        if batch.row_count == 0 {
            return Ok(None);
        }
        output.counts.absorbed += batch.row_count as u64;
        let byte_count = batch.memory_size();
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
