//! The first column of a group's key, which identifies its pane or its window.

use std::sync::Arc;

use weir_core::Records;
use weir_core::time::TimeGrid;
use weir_state::Keys;

use super::anchored::AnchoredAssigner;
use super::bounds::TimeWindow;

/// The methods apply only to tumbling windows, in which a pane is a whole window.
#[derive(Clone)]
pub enum KeyPrefix {
    /// The start of a pane of this grid.
    PaneStart(TimeGrid),
    /// Both bounds of an anchored window.
    Window(Arc<AnchoredAssigner>),
}

impl KeyPrefix {
    /// Returns the window of the key at `row` of `keys`.
    pub fn get_window(&self, keys: &Keys, row: usize) -> TimeWindow {
        match self {
            Self::PaneStart(grid) => grid.bucket_bounds(keys.get_timestamp(row)).into(),
            Self::Window(_) => keys.get_interval(row).into(),
        }
    }

    /// Moves the key at `row` of `keys` to `window`.
    pub fn set_window(&self, keys: &mut Keys, row: usize, window: TimeWindow) {
        match self {
            Self::PaneStart(_) => keys.set_timestamp(row, window.start),
            Self::Window(_) => keys.set_interval(row, window.to_range()),
        }
    }

    /// Returns the window that the record at `row` of `records` would have at the time `instant`.
    pub fn find_window(&self, records: &Records, row: usize, instant: i64) -> Option<TimeWindow> {
        match self {
            Self::PaneStart(grid) => Some(grid.bucket_bounds(instant).into()),
            Self::Window(assigner) => {
                let alignment = assigner.read_record_alignments(records).get_alignment(row);
                assigner.find_window(alignment, instant)
            }
        }
    }
}
