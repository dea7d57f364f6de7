//! The record counts of single ingest requests, over all cells.
//!
//! A *counted* request is an epoch of its own, in the log and in the engine, so a replay counts it
//! again with the same result. The checkpoint that includes it moves the counts to its idempotency
//! record.

use std::collections::HashMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use weir_core::CellError;
use weir_core::state;
use weir_engine::EpochCounter;
use weir_store::IdempotencyRecord;

/// The response of a counted request's idempotency record. The field order is part of the store
/// format.
#[derive(Serialize, Deserialize)]
pub(crate) struct RequestCounts {
    pub duplicates: u64,
    pub rejected: u64,
}

impl RequestCounts {
    fn from_counter(counter: &EpochCounter) -> Self {
        let counts = counter.get_counts();
        Self {
            duplicates: counts.duplicates,
            rejected: counts.rejected,
        }
    }

    /// Returns the counts of a checkpointed `record`, if its request was counted.
    pub fn from_record(record: &IdempotencyRecord) -> Result<Option<Self>, CellError> {
        let is_counted = !record.response.is_empty();
        is_counted
            .then(|| state::decode(&record.response))
            .transpose()
    }
}

/// The counters of the requests between two barriers, by idempotency key.
#[derive(Default)]
pub(crate) struct CounterSet(HashMap<String, EpochCounter>);

impl CounterSet {
    /// Writes the counts to those of `records` that have a counter. The cells must have processed
    /// all requests of this set.
    pub fn write_counts(
        &self,
        records: &mut [(String, IdempotencyRecord)],
    ) -> Result<(), CellError> {
        for (key, record) in records {
            if let Some(counter) = self.0.get(key) {
                record.response = state::encode(&RequestCounts::from_counter(counter))?;
            }
        }
        Ok(())
    }
}

/// The counters of the requests that no committed checkpoint includes.
#[derive(Default)]
pub(crate) struct RequestCounters {
    /// The requests since the last barrier.
    current: CounterSet,
    /// The requests of the checkpoint that is being committed.
    committing: Arc<CounterSet>,
}

impl RequestCounters {
    pub fn create_counter(&mut self, key: &str) -> EpochCounter {
        let counter = EpochCounter::default();
        self.current.0.insert(key.to_owned(), counter.clone());
        counter
    }

    /// Returns the counts of the request with `key`, which the cells must have processed.
    pub fn find_counts(&self, key: &str) -> Option<RequestCounts> {
        let counter = self.current.0.get(key).or(self.committing.0.get(key));
        counter.map(RequestCounts::from_counter)
    }

    /// Returns the counters for a checkpoint that starts now.
    pub fn start_checkpoint(&mut self) -> Arc<CounterSet> {
        self.committing = Arc::new(std::mem::take(&mut self.current));
        self.committing.clone()
    }

    pub fn complete_checkpoint(&mut self) {
        self.committing = Arc::default();
    }
}
