//! One handler function for each route in `crate::routes`.

pub mod cells;
pub mod daemon;
pub mod erasure;
pub mod events;
pub mod ingest;
pub mod metrics;
pub mod retry;
pub mod systems;
pub mod tokens;
