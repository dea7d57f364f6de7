//! Cells that transform a stream one record at a time.
//!
//! `filter`, `map` and `trigger` are stateless, so each is only a [`Stage`](weir_core::Stage).
//! `dedupe`, `delta` and `join` store their state in a [`KeyedState`](weir_state::KeyedState).

mod dedupe;
mod delta;
mod filter;
mod join;
mod map;
mod trigger;

use weir_core::{Contract, Kind, Registry};

use crate::dedupe::DedupeSettings;
use crate::delta::DeltaSettings;
use crate::filter::FilterSettings;
use crate::join::JoinSettings;
use crate::map::MapSettings;
use crate::trigger::TriggerSettings;

/// Adds the cell kinds of this crate to `registry`.
pub fn register(registry: &mut Registry) {
    registry
        .add("filter", Kind::of::<FilterSettings>(Contract::TRANSFORM))
        .add("map", Kind::of::<MapSettings>(Contract::TRANSFORM))
        .add("dedupe", Kind::of::<DedupeSettings>(dedupe::CONTRACT))
        .add("delta", Kind::of::<DeltaSettings>(Contract::TRANSFORM))
        .add("trigger", Kind::of::<TriggerSettings>(trigger::CONTRACT))
        .add("join", Kind::of::<JoinSettings>(Contract::TRANSFORM));
}
