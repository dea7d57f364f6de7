//! Weir's field types, values, decimals, calendar and SQL expressions, on Arrow columns.
//!
//! This is the bottom crate of the workspace: it does not depend on cells, messages or I/O.
//! `weir-core` re-exports all of it.

mod column;
pub mod decimal;
mod digits;
mod error;
pub mod expr;
mod field;
pub mod json_path;
pub mod number;
mod quote;
mod row_error;
pub mod text;
pub mod time;
mod value;

pub use column::{Column, ColumnBuilder, to_row_mask};
pub use error::{
    ConfigError, ConfigErrorKind, EvaluationError, ParseError, ParseErrorKind, find_closest_name,
    format_names,
};
pub use field::{Field, Fields, Type};
pub use row_error::{RejectReason, RowError, RowErrors};
pub use value::{Scalar, Value};

/// Returns a property test configuration with `case_count` reproducible cases.
#[cfg(test)]
fn create_seeded_config(case_count: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: case_count,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        ..Default::default()
    }
}
