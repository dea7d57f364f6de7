//! The `rollup_join` cell. [`lookup`] reads the candidate buckets of each record, and [`cell`]
//! applies `on` and `select` to the pairs of record and bucket.

mod cell;
mod lookup;
mod settings;

pub use settings::RollupJoinSettings;
