//! Cells for measurements that have a position: `grid`, `time_levels` and `kmeans`.
//!
//! `grid` is stateless. The other two need all their input at once, so they buffer the records and
//! compute their results at each release.

mod buffered;
mod grid;
mod kmeans;
mod position;
mod time_levels;

use weir_core::{Contract, Kind, Registry};

use crate::grid::GridSettings;
use crate::kmeans::KMeansSettings;
pub use crate::kmeans::{Metric, nearest};
use crate::time_levels::TimeLevelsSettings;

/// Adds the cell kinds of this crate to `registry`.
pub fn register(registry: &mut Registry) {
    registry
        .add("grid", Kind::of::<GridSettings>(Contract::TRANSFORM))
        .add(
            "time_levels",
            Kind::of::<TimeLevelsSettings>(Contract::AGGREGATE),
        )
        .add("kmeans", Kind::of::<KMeansSettings>(Contract::AGGREGATE));
}
