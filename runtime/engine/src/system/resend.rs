//! Sends records directly to cells in the middle of a running system.

use std::collections::BTreeSet;
use std::sync::Arc;

use weir_core::{PartitionStatus, RecordCounts, Records, Signal};

use super::System;
use crate::channel::{DirectInput, DirectItem, EpochCounter};
use crate::driver::EpochRequest;
use crate::error::RunError;

/// Records for the main input of one cell.
pub struct CellRecords {
    /// The index of the cell in the plan.
    pub cell: usize,
    /// The records, which have the cell's input fields.
    pub records: Records,
}

impl System {
    /// Sends each of `batches` to its cell, after all input that has been sent, and waits until they
    /// have passed all cells. Returns the sum of the record counts that they have caused.
    ///
    /// The partitions of `batches` must be new to the system. They hold back the watermarks while
    /// the records are sent, and end afterwards.
    ///
    /// # Errors
    ///
    /// Fails if a cell fails. The system must then be dropped.
    pub fn resend_records(&self, batches: Vec<CellRecords>) -> Result<RecordCounts, RunError> {
        let counter = EpochCounter::default();
        let send_item = |cell, item| {
            self.driver.start_epoch(EpochRequest {
                direct_input: Some(Arc::new(DirectInput { cell, item })),
                counter: Some(counter.clone()),
                ..EpochRequest::default()
            })
        };
        let partitions: BTreeSet<_> = batches
            .iter()
            .map(|batch| (batch.cell, batch.records.origin.partition))
            .collect();
        let announce_status = |status| {
            partitions.iter().try_for_each(|&(cell, partition)| {
                send_item(
                    cell,
                    DirectItem::Signal(Signal::Partition(partition, status)),
                )
            })
        };
        announce_status(PartitionStatus::Backlogged)?;
        for CellRecords { cell, records } in batches {
            send_item(cell, DirectItem::Records(records))?;
        }
        announce_status(PartitionStatus::Ended)?;
        self.drain()?;
        Ok(counter.get_counts())
    }
}
