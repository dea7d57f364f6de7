//! The stored rows of one side of one key.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use weir_core::state::Bytes;
use weir_core::{CellError, Column};
use weir_state::{encode_row, measure_row};

/// The sort key of a stored row, which is unique within a cell.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    pub time: i64,
    /// The number of records that arrived at the cell before this one.
    pub arrival_number: u64,
}

impl Position {
    /// A position after every row.
    pub const END: Self = Self::from_time(i64::MAX);

    /// Returns the least position at `time`.
    pub const fn from_time(time: i64) -> Self {
        Self {
            time,
            arrival_number: 0,
        }
    }
}

/// The wrapping count of checkpoints. A collision only makes a checkpoint write an unchanged row.
pub type Generation = u16;

/// The metadata of a stored row.
#[derive(Clone, Copy)]
pub struct RowEntry {
    pub position: Position,
    /// The start of the encoded row in [`SideRows::bytes`].
    offset: usize,
    length: u32,
    /// When the row was inserted, or `is_pending` changed.
    generation: Generation,
    /// Whether the row has neither matched nor been emitted with nulls. Only a left join clears it.
    pub is_pending: bool,
}

#[derive(Serialize, Deserialize)]
struct SavedEntry {
    position: Position,
    length: u32,
    is_pending: bool,
}

/// The stored form of [`SideRows`].
#[derive(Serialize, Deserialize)]
pub struct SavedRows {
    /// Whether these are all rows. Otherwise they are the new and the changed ones.
    is_complete: bool,
    entries: Vec<SavedEntry>,
    /// The encoded rows, in the order of `entries`.
    bytes: Bytes,
}

/// Rows that are sorted by position on demand.
#[derive(Clone, Default)]
pub struct SideRows {
    entries: Vec<RowEntry>,
    bytes: Vec<u8>,
    /// The length of the sorted prefix of `entries`.
    sorted_count: usize,
    /// When rows were last removed, or copied from another table. A checkpoint in that generation
    /// must write all rows.
    rewrite_generation: Generation,
}

impl SideRows {
    pub fn new(generation: Generation) -> Self {
        Self {
            rewrite_generation: generation,
            ..Self::default()
        }
    }

    /// Returns a copy that the checkpoint of `generation` writes completely.
    pub fn copy_in(&self, generation: Generation) -> Self {
        Self {
            rewrite_generation: generation,
            ..self.clone()
        }
    }

    #[inline]
    pub fn entries(&self) -> &[RowEntry] {
        &self.entries
    }

    /// Returns the encoded row of `entry`.
    #[inline]
    pub fn get_row(&self, entry: &RowEntry) -> &[u8] {
        &self.bytes[entry.offset..][..entry.length as usize]
    }

    #[inline]
    pub fn heap_size(&self) -> usize {
        self.entries.capacity() * size_of::<RowEntry>() + self.bytes.capacity()
    }

    #[inline]
    fn push_entry(&mut self, entry: RowEntry) {
        let is_in_order = |last: &RowEntry| last.position < entry.position;
        if self.sorted_count == self.entries.len() && self.entries.last().is_none_or(is_in_order) {
            self.sorted_count += 1;
        }
        self.entries.push(entry);
    }

    /// Appends `row` of `columns`.
    #[inline]
    pub fn push(
        &mut self,
        position: Position,
        columns: &[Column<'_>],
        row: usize,
        generation: Generation,
    ) {
        // Many keys only ever have one row.
        if self.entries.is_empty() {
            self.entries.reserve_exact(1);
            self.bytes.reserve_exact(measure_row(columns, row));
        }
        let offset = self.bytes.len();
        encode_row(columns, row, &mut self.bytes);
        self.push_entry(RowEntry {
            position,
            offset,
            length: (self.bytes.len() - offset) as u32,
            generation,
            is_pending: true,
        });
    }

    /// Sorts the rows. The cost depends on the rows after the earliest one that is out of order.
    #[inline]
    pub fn sort(&mut self) {
        let (sorted, unsorted) = self.entries.split_at(self.sorted_count);
        if let Some(earliest) = unsorted.iter().map(|entry| entry.position).min() {
            let start = sorted.partition_point(|entry| entry.position < earliest);
            self.entries[start..].sort_by_key(|entry| entry.position);
            self.sorted_count = self.entries.len();
        }
    }

    /// Counts the sorted rows that precede `position`.
    #[inline]
    pub fn count_before(&self, position: Position) -> usize {
        self.entries[..self.sorted_count].partition_point(|entry| entry.position < position)
    }

    /// Sorts the rows, and returns the indexes of those within `positions`.
    #[inline]
    pub fn find_range(&mut self, positions: Range<Position>) -> Range<usize> {
        self.sort();
        let start = self.count_before(positions.start);
        let later = &self.entries[start..];
        start..start + later.partition_point(|entry| entry.position < positions.end)
    }

    /// Clears `is_pending` of the row at `index`, and returns its previous value.
    #[inline]
    pub fn clear_pending(&mut self, index: usize, generation: Generation) -> bool {
        let entry = &mut self.entries[index];
        if entry.is_pending {
            entry.generation = generation;
        }
        std::mem::take(&mut entry.is_pending)
    }

    /// Removes the rows before `min_time`, if they are more than half of all rows. That threshold
    /// amortizes the cost of copying the others.
    #[inline]
    pub fn remove_before(&mut self, min_time: i64, generation: Generation) {
        self.sort();
        let middle = self.entries.get(self.entries.len() / 2);
        if middle.is_none_or(|entry| entry.position.time >= min_time) {
            return;
        }
        let mut retained = Self::new(generation);
        for entry in &self.entries[self.count_before(Position::from_time(min_time))..] {
            retained.push_entry(RowEntry {
                offset: retained.bytes.len(),
                ..*entry
            });
            retained.bytes.extend_from_slice(self.get_row(entry));
        }
        *self = retained;
    }

    /// Returns the stored form of the changes in `generation`, or with `None` that of all rows.
    pub fn save(&self, generation: Option<Generation>) -> SavedRows {
        let generation = generation.filter(|&generation| generation != self.rewrite_generation);
        let mut entries = Vec::new();
        let mut bytes = Vec::new();
        for entry in &self.entries {
            if generation.is_none_or(|generation| generation == entry.generation) {
                entries.push(SavedEntry {
                    position: entry.position,
                    length: entry.length,
                    is_pending: entry.is_pending,
                });
                bytes.extend_from_slice(self.get_row(entry));
            }
        }
        SavedRows {
            is_complete: generation.is_none(),
            entries,
            bytes: bytes.into(),
        }
    }

    /// Applies a result of [`Self::save`].
    pub fn load(&mut self, saved: SavedRows, generation: Generation) -> Result<(), CellError> {
        if saved.is_complete {
            *self = Self::new(generation);
            self.entries.reserve_exact(saved.entries.len());
            self.bytes.reserve_exact(saved.bytes.len());
        }
        self.sort();
        let mut bytes = &saved.bytes[..];
        for entry in saved.entries {
            let Some(row) = bytes.split_off(..entry.length as usize) else {
                return Err(CellError::State("a stored row is truncated".into()));
            };
            let index = self.count_before(entry.position);
            match self.entries.get_mut(index) {
                Some(existing) if existing.position == entry.position => {
                    existing.is_pending = entry.is_pending;
                }
                _ => {
                    self.push_entry(RowEntry {
                        position: entry.position,
                        offset: self.bytes.len(),
                        length: entry.length,
                        generation,
                        is_pending: entry.is_pending,
                    });
                    self.bytes.extend_from_slice(row);
                }
            }
        }
        Ok(())
    }
}
