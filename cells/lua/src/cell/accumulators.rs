//! The per-key state of the cell, which is stored inside an interpreter.

use std::sync::Arc;

use weir_core::CellError;
use weir_state::StateColumns;

use super::udf::Udf;
use crate::chains::{Chains, SavedAccumulator};

/// The chain of each key id.
pub struct LuaAccumulators {
    udf: Arc<Udf>,
    /// The interpreter is started at first use.
    chains: Option<Chains>,
    /// Whether the interpreter's snapshot and unmerged partials may differ from the checkpoint.
    pub is_interpreter_dirty: bool,
}

impl LuaAccumulators {
    pub fn new(udf: Arc<Udf>) -> Self {
        Self {
            udf,
            chains: None,
            is_interpreter_dirty: true,
        }
    }

    /// Returns `None` if the interpreter has not been started.
    pub fn chains(&self) -> Option<&Chains> {
        self.chains.as_ref()
    }

    /// Returns the chains for modification, and starts the interpreter if necessary.
    pub fn open_chains(&mut self) -> Result<&mut Chains, CellError> {
        self.is_interpreter_dirty = true;
        let chains = match self.chains.take() {
            Some(chains) => chains,
            None => self.udf.create_group_chains()?,
        };
        Ok(self.chains.insert(chains))
    }
}

impl StateColumns for LuaAccumulators {
    /// `None` stands for a key that has been reset, or whose records have all been rejected.
    type Saved = Vec<Option<SavedAccumulator>>;

    /// The interpreter creates a chain at its first record.
    fn resize(&mut self, _key_count: usize) {}

    /// The caller renumbers the chains with [`Chains::retain_chains`], which can fail.
    fn retain_ids(&mut self, _ids: &[u32]) {}

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        let mut accumulators = Vec::with_capacity(ids.len());
        for &id in ids {
            accumulators.push(match &self.chains {
                Some(chains) => chains.save_accumulator(id)?,
                None => None,
            });
        }
        Ok(accumulators)
    }

    fn load(&mut self, ids: &[u32], accumulators: Self::Saved) -> Result<(), CellError> {
        let chains = self.open_chains()?;
        for (&id, accumulator) in ids.iter().zip(accumulators) {
            match accumulator {
                Some(accumulator) => chains.restore_accumulator(id, accumulator)?,
                None => chains.remove_chain(id)?,
            }
        }
        Ok(())
    }
}
