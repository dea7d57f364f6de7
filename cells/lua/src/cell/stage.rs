//! The parallel half of the cell. It encodes keys and, with `parallel`, reduces each batch.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use weir_core::{CellError, Output, Port, Prepared, Records, RowErrors, Stage};
use weir_state::{KeyTable, Keys, all_ids};

use super::udf::Udf;
use crate::chains::Chains;
use crate::owned_value::OwnedValue;

/// The partial results of one batch.
pub(super) struct ReducedBatch {
    /// The distinct keys of the batch.
    pub keys: Keys,
    /// For each of `keys`, the output of its chain's first `reduce`.
    pub partials: Vec<Option<OwnedValue>>,
    pub folded_count: u64,
    pub errors: RowErrors,
}

pub struct PreparedBatch {
    pub(super) records: Records,
    /// The key of each record.
    pub(super) keys: Keys,
    /// If this is `None` or cannot be merged, the state runs the script on `records`.
    pub(super) reduced: Option<ReducedBatch>,
}

pub struct UdfStage {
    udf: Arc<Udf>,
    /// The interpreters that no worker is using.
    idle_chains: Mutex<Vec<Chains>>,
}

impl UdfStage {
    pub fn new(udf: Arc<Udf>) -> Self {
        Self {
            udf,
            idle_chains: Mutex::default(),
        }
    }

    /// Runs the chains of `records` up to their first `reduce`. Returns `None` if a chain fails to
    /// produce its partial result, or if the script has variables.
    fn reduce_batch(
        &self,
        records: &Records,
        keys: &Keys,
    ) -> Result<Option<ReducedBatch>, CellError> {
        let udf = &self.udf;
        let idle_chains = self.idle_chains.lock().pop();
        let mut chains = match idle_chains {
            Some(chains) => chains,
            None => udf.create_chains(udf.get_fold_mode())?,
        };
        let mut batch_groups = KeyTable::new(udf.key_types.clone());
        let row_ids = batch_groups.intern(keys, 0..records.row_count);
        let mut errors = RowErrors::default();
        let folded_count = chains.fold_records(records, &row_ids, &mut errors)?;

        // Without rollback, an error can leave a chain inconsistent. It also ends the run.
        let is_consistent = udf.tolerates_rejections || errors.is_empty();
        let mut ids = all_ids(batch_groups.keys().row_count());
        ids.retain(|&id| is_consistent && chains.has_records(id));
        let partials: Result<Vec<_>, _> = ids.iter().map(|&id| chains.reduce_chain(id)).collect();
        if chains.interpreter.has_variables() {
            udf.has_variables.store(true, Ordering::Relaxed);
            return Ok(None);
        }
        chains.clear()?;
        self.idle_chains.lock().push(chains);
        let Ok(partials) = partials else {
            return Ok(None);
        };
        Ok(Some(ReducedBatch {
            keys: batch_groups.keys().take(&ids),
            partials,
            folded_count,
            errors,
        }))
    }
}

impl Stage for UdfStage {
    type Output = PreparedBatch;

    fn prepare(
        &self,
        _: Port,
        records: Records,
        _: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError> {
        let udf = &self.udf;
        let key_arrays = records.project_columns(&udf.key_columns);
        let keys = Keys::encode(&udf.key_types, &key_arrays, records.row_count);
        let mut reduced = None;
        if udf.is_parallel && !udf.has_variables.load(Ordering::Relaxed) {
            reduced = self.reduce_batch(&records, &keys)?;
        }
        let byte_count = records.memory_size();
        let batch = PreparedBatch {
            records,
            keys,
            reduced,
        };
        Ok(Some(Prepared::new(batch, byte_count)))
    }
}
