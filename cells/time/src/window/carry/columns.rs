//! The state that time-weighted functions store for each key.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};
use weir_aggregate::{Reading, StateTag};
use weir_core::CellError;
use weir_state::{StateColumns, retain_values};

use crate::window::anchored::Alignment;
use crate::window::bounds::TimeWindow;

/// What one key carries into its later windows. Part of the stored format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct KeyCarry {
    /// The last reading of each time-weighted call. It is empty before the key's first window.
    pub readings: Vec<Option<Reading>>,
    /// The earlier windows have covered the time before this instant. The windows of a key overlap
    /// if its anchor or zone changes, and no time may then count twice.
    pub covered_until: Option<i64>,
    /// The window in which the key gets a row even without a record.
    pub next_window: Option<TimeWindow>,
    /// If the windows are anchored: the open ones that have had a record of the key, in firing order.
    pub open_windows: VecDeque<TimeWindow>,
    pub anchor: Option<i64>,
    pub zone_name: Option<String>,
}

impl KeyCarry {
    pub fn get_alignment(&self) -> Alignment<'_> {
        Alignment {
            anchor: self.anchor,
            zone_name: self.zone_name.as_deref(),
        }
    }

    pub fn set_alignment(&mut self, alignment: Alignment<'_>) {
        self.anchor = alignment.anchor;
        if self.zone_name.as_deref() != alignment.zone_name {
            self.zone_name = alignment.zone_name.map(str::to_owned);
        }
    }

    /// Returns whether the key has neither an integrated window nor an open one.
    pub fn is_unused(&self) -> bool {
        self.covered_until.is_none() && self.open_windows.is_empty()
    }

    pub fn has_nonzero_reading(&self) -> bool {
        let mut readings = self.readings.iter().flatten();
        readings.any(|reading| reading.value != 0.0)
    }
}

#[derive(Clone)]
pub struct CarryColumns {
    /// The call or argument to which each of [`KeyCarry::readings`] belongs.
    pub tags: Vec<StateTag>,
    pub carries: Vec<KeyCarry>,
}

/// Part of the stored format.
#[derive(Serialize, Deserialize)]
pub struct SavedCarries {
    tags: Vec<StateTag>,
    carries: Vec<KeyCarry>,
}

impl CarryColumns {
    pub fn new(tags: &[StateTag]) -> Self {
        Self {
            tags: tags.to_vec(),
            carries: Vec::new(),
        }
    }
}

impl StateColumns for CarryColumns {
    type Saved = SavedCarries;

    fn resize(&mut self, key_count: usize) {
        self.carries.resize_with(key_count, KeyCarry::default);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.carries, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<SavedCarries, CellError> {
        let copy_carry = |&id: &u32| self.carries[id as usize].clone();
        Ok(SavedCarries {
            tags: self.tags.clone(),
            carries: ids.iter().map(copy_carry).collect(),
        })
    }

    /// A tag that a reload has added has no reading.
    fn load(&mut self, ids: &[u32], saved: SavedCarries) -> Result<(), CellError> {
        for (&id, mut carry) in ids.iter().zip(saved.carries) {
            if saved.tags != self.tags {
                let find_reading = |tag: &StateTag| {
                    let index = saved.tags.iter().position(|other| other == tag)?;
                    *carry.readings.get(index)?
                };
                carry.readings = self.tags.iter().map(find_reading).collect();
                carry.next_window = carry.next_window.filter(|_| carry.has_nonzero_reading());
            }
            self.carries[id as usize] = carry;
        }
        Ok(())
    }
}
