//! The definition that the stage and the state of a cell share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use weir_core::{CellError, Fields, Output, Records, Rejecter, RowErrors, Type};

use crate::chains::{Chains, Mode};
use crate::interpreter::Interpreter;
use crate::results::ResultSchema;
use crate::script::Script;

pub struct Udf {
    pub script: Arc<Script>,
    pub key_columns: Vec<usize>,
    pub key_fields: Fields,
    pub key_types: Arc<[Type]>,
    pub result_schema: ResultSchema,
    pub rejecter: Rejecter,
    /// Whether the stage reduces each batch, and the state merges the partial results.
    pub is_parallel: bool,
    /// Whether the system continues after a rejected record.
    pub tolerates_rejections: bool,
    /// Set once the script has written to a variable, so that the stage stops reducing batches. It
    /// is only an optimization.
    pub has_variables: AtomicBool,
}

impl Udf {
    /// Returns the mode of chains whose input is records.
    pub(super) fn get_fold_mode(&self) -> Mode {
        if self.tolerates_rejections {
            Mode::Fold
        } else {
            Mode::FoldUntilFailure
        }
    }

    /// Starts an interpreter for the groups of the cell.
    pub(super) fn create_group_chains(&self) -> Result<Chains, CellError> {
        self.create_chains(match self.is_parallel {
            true => Mode::Merge,
            false => self.get_fold_mode(),
        })
    }

    /// Starts a new interpreter.
    pub(super) fn create_chains(&self, mode: Mode) -> Result<Chains, CellError> {
        Ok(Chains::new(Interpreter::new(&self.script)?, mode)?)
    }

    /// Rejects the rows in `errors`, counts `folded_count` of `records` as absorbed, and counts the
    /// remaining rows as filtered.
    pub(super) fn account_for_records(
        &self,
        records: &Records,
        folded_count: u64,
        errors: RowErrors,
        output: &mut Output,
    ) {
        let previously_rejected = output.counts.rejected;
        self.rejecter.reject_rows(records, errors, output);
        let rejected_count = output.counts.rejected - previously_rejected;
        output.counts.absorbed += folded_count;
        output.counts.filtered += records.row_count as u64 - folded_count - rejected_count;
    }
}
