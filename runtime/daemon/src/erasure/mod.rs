//! Removes the value of one field from everything that a system stores. The supervisor's `EraseKey`
//! request orders the steps.

mod record_matcher;
mod report;
mod stored_rows;

pub(crate) use record_matcher::RecordMatcher;
pub use report::{ErasedCounts, ErasureReport};
pub(crate) use stored_rows::RowEraser;
