//! Cells for stream analytics.
//!
//! `unnest` is stateless, so it is only a [`Stage`](weir_core::Stage). `running` and `stream_join`
//! store their state in a [`LookupState`](weir_state::LookupState).

mod join;
mod key_slot;
mod running;
mod unnest;

use weir_core::{Contract, Kind, Registry};

use crate::join::StreamJoinSettings;
use crate::running::RunningSettings;
use crate::unnest::UnnestSettings;

/// Adds the cell types of this crate to `registry`.
pub fn register(registry: &mut Registry) {
    registry
        .add("unnest", Kind::of::<UnnestSettings>(Contract::TRANSFORM))
        .add("running", Kind::of::<RunningSettings>(running::CONTRACT))
        .add(
            "stream_join",
            Kind::of::<StreamJoinSettings>(Contract::TRANSFORM),
        );
}
