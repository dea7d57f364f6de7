//! Converts stored rejected rows back to the input of the cells that rejected them.
//!
//! A rejected row has its cell's input record as JSON, by field name, so it stays usable after a
//! reload or an upgrade of the store. A row is retried only if that gives exactly the record that
//! the cell would receive today. Any other row is skipped, and stays stored.

mod batches;
mod plan;
mod record;
mod report;
pub(crate) mod target;

pub use plan::RetryFilter;
pub(crate) use plan::RetryPlan;
pub use report::{RetryReport, SkipCause, SkippedRows};
