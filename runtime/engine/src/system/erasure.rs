//! Erases a key from the state of a running system's cells.

use weir_core::{EraseOutcome, ErasedKey};

use super::System;
use crate::error::RunError;

impl System {
    /// Removes `key` from every stateful cell, after all input that has been sent. Returns the index
    /// and the outcome of each such cell. The next checkpoint makes the erasure durable.
    ///
    /// # Errors
    ///
    /// Fails if a cell cannot read or write its state. The system must then be dropped.
    pub fn erase_key(&self, key: &ErasedKey) -> Result<Vec<(usize, EraseOutcome)>, RunError> {
        let key = key.clone();
        self.visit_states(
            |_| true,
            move |_, state, workers| state.erase_key(&key, workers),
        )
    }
}
