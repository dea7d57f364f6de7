//! The two sources of the bounds of fixed-size windows.

use std::sync::Arc;

use super::anchored::{Alignment, AnchoredAssigner};
use super::assigner::WindowAssigner;
use super::bounds::TimeWindow;
use super::key_prefix::KeyPrefix;

/// The sequence of a key's windows.
#[derive(Clone)]
pub enum WindowSchedule {
    /// All keys have the same windows.
    Shared(WindowAssigner),
    Anchored(Arc<AnchoredAssigner>),
}

impl WindowSchedule {
    pub fn to_key_prefix(&self) -> KeyPrefix {
        match self {
            Self::Shared(assigner) => KeyPrefix::PaneStart(assigner.pane_grid().clone()),
            Self::Anchored(assigner) => KeyPrefix::Window(assigner.clone()),
        }
    }

    /// Returns the earliest window with this `alignment` that contains `instant`.
    pub fn find_window(&self, alignment: Alignment<'_>, instant: i64) -> Option<TimeWindow> {
        match self {
            Self::Shared(assigner) => {
                Some(assigner.get_window(assigner.find_earliest_start(instant)))
            }
            Self::Anchored(assigner) => assigner.find_window(alignment, instant),
        }
    }
}
