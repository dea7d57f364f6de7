//! Rows in the order of a run, and their encoding as blocks.
//!
//! A block has its row count (32 bits), the sort key of each row (64 bits), the end offset of each
//! row's tagged key (32 bits), the tagged keys, and [`StateColumns::Saved`](crate::StateColumns) in
//! bincode. A tagged key is a [`RowKind`] followed by the key's bytes. Numbers are little-endian.

use std::ops::Range;
use std::sync::Arc;

use weir_core::CellError;
use weir_core::state;

use super::format::RunFormat;
use crate::columns::{MergeableColumns, all_ids};
use crate::key_order::KeyOrder;
use crate::keyed_state::KeyedState;
use crate::keys::{Keys, read_leading_timestamp};

/// The discriminants are part of the store format.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowKind {
    /// A state that is merged into the key's older states.
    State = 0,
    /// Deletes the key's older states. It precedes a state of the same key in the same run.
    Tombstone = 1,
}

enum States<C> {
    Owned(C),
    Shared(Arc<KeyedState<C>>),
}

pub(crate) struct SortedRows<C> {
    pub sort_keys: Vec<u64>,
    /// For each row, the id of its value in `states`.
    pub ids: Vec<u32>,
    /// The offset in `tagged_keys` at which each row starts, followed by their length.
    key_offsets: Vec<usize>,
    tagged_keys: Vec<u8>,
    states: States<C>,
}

fn create_corruption_error() -> CellError {
    CellError::State("a block of a run does not match the cell".into())
}

impl<C: MergeableColumns> SortedRows<C> {
    /// Creates no rows, with capacity for `row_count` with `key_bytes` in total. `states` must be empty.
    pub fn with_capacity(states: C, row_count: usize, key_bytes: usize) -> Self {
        let mut key_offsets = Vec::with_capacity(row_count + 1);
        key_offsets.push(0);
        Self {
            sort_keys: Vec::with_capacity(row_count),
            ids: Vec::with_capacity(row_count),
            key_offsets,
            tagged_keys: Vec::with_capacity(key_bytes),
            states: States::Owned(states),
        }
    }

    /// Sorts the keys `ids` of `state`. Their values are not copied.
    pub fn from_state(order: KeyOrder, state: Arc<KeyedState<C>>, ids: Vec<u32>) -> Self {
        if ids.len() > state.len() / 8 {
            state.keys().warm_cache();
            state.states.warm_cache();
        }
        let shared = States::Shared(state.clone());
        Self::from_keys(order, state.keys(), ids, RowKind::State, shared)
    }

    /// Creates a tombstone for each of the distinct `keys`.
    pub fn from_tombstones(format: &RunFormat<C>, keys: &Keys) -> Self {
        let mut states = format.create_states();
        states.resize(keys.row_count());
        let ids = all_ids(keys.row_count());
        let states = States::Owned(states);
        Self::from_keys(format.order, keys, ids, RowKind::Tombstone, states)
    }

    fn from_keys(
        order: KeyOrder,
        keys: &Keys,
        mut ids: Vec<u32>,
        kind: RowKind,
        states: States<C>,
    ) -> Self {
        let sort_keys = order.sort_rows(keys, &mut ids);
        let mut key_offsets = Vec::with_capacity(ids.len() + 1);
        let mut tagged_keys = Vec::with_capacity(keys.memory_size().min(ids.len() * 64));
        key_offsets.push(0);
        for &id in &ids {
            tagged_keys.push(kind as u8);
            keys.write_bytes(id as usize, &mut tagged_keys);
            key_offsets.push(tagged_keys.len());
        }
        Self {
            sort_keys,
            ids,
            key_offsets,
            tagged_keys,
            states,
        }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.sort_keys.len()
    }

    #[inline]
    pub fn states(&self) -> &C {
        match &self.states {
            States::Owned(states) => states,
            States::Shared(state) => &state.states,
        }
    }

    /// Returns the values of rows that were created by [`Self::with_capacity`].
    pub fn states_mut(&mut self) -> &mut C {
        match &mut self.states {
            States::Owned(states) => states,
            States::Shared(_) => unreachable!("rows that share a state are not modified"),
        }
    }

    #[inline]
    pub fn get_key(&self, row: usize) -> &[u8] {
        &self.tagged_keys[self.key_offsets[row] + 1..self.key_offsets[row + 1]]
    }

    #[inline]
    pub fn is_tombstone(&self, row: usize) -> bool {
        self.tagged_keys[self.key_offsets[row]] == RowKind::Tombstone as u8
    }

    /// Returns the time by which `row` expires.
    #[inline]
    pub fn get_time(&self, order: KeyOrder, row: usize) -> i64 {
        match order {
            KeyOrder::ByTime => read_leading_timestamp(self.get_key(row)),
            _ => self.states().get_update_time(self.ids[row]),
        }
    }

    /// Returns the size of the tagged keys of `rows`.
    pub fn count_key_bytes(&self, rows: Range<usize>) -> usize {
        self.key_offsets[rows.end] - self.key_offsets[rows.start]
    }

    /// Appends a row, and returns its id. The caller must then resize the states.
    #[inline]
    pub fn push_key(&mut self, sort_key: u64, kind: RowKind, key: &[u8]) -> u32 {
        let id = self.len() as u32;
        self.sort_keys.push(sort_key);
        self.ids.push(id);
        self.tagged_keys.push(kind as u8);
        self.tagged_keys.extend_from_slice(key);
        self.key_offsets.push(self.tagged_keys.len());
        id
    }

    /// Decodes the key of each row.
    pub fn decode_keys(&self, format: &RunFormat<C>) -> Result<Keys, CellError> {
        let mut keys = Keys::new(format.empty_state.key_types().clone());
        keys.reserve(self.len());
        for row in 0..self.len() {
            keys.push_bytes(self.get_key(row))
                .ok_or_else(create_corruption_error)?;
        }
        Ok(keys)
    }

    /// Converts merged rows without tombstones to a state in which the id of each key is its row.
    pub fn into_state(self, format: &RunFormat<C>) -> Result<KeyedState<C>, CellError> {
        let keys = self.decode_keys(format)?;
        let states = match self.states {
            States::Owned(states) => states,
            States::Shared(state) => state.states.take(&self.ids),
        };
        Ok(KeyedState::from_distinct_keys(keys, states))
    }

    /// Appends the block of `rows` to `output`. Its keys must be shorter than 4 GiB in total.
    pub fn encode_block(&self, rows: Range<usize>, output: &mut Vec<u8>) -> Result<(), CellError> {
        output.extend_from_slice(&(rows.len() as u32).to_le_bytes());
        let sort_keys = self.sort_keys[rows.clone()].iter();
        output.extend(sort_keys.flat_map(|sort_key| sort_key.to_le_bytes()));
        let start = self.key_offsets[rows.start];
        let ends = self.key_offsets[rows.start + 1..=rows.end].iter();
        output.extend(ends.flat_map(|end| ((end - start) as u32).to_le_bytes()));
        output.extend_from_slice(&self.tagged_keys[start..self.key_offsets[rows.end]]);
        state::encode_into(&self.states().save(&self.ids[rows])?, output)
    }

    /// Appends the rows of `block`, which must follow the current rows in the order of a run.
    pub fn append_block(&mut self, block: &Block<'_>) -> Result<(), CellError> {
        let first_row = self.len();
        let base_offset = self.tagged_keys.len();
        let sort_keys = block.sort_keys.iter();
        self.sort_keys
            .extend(sort_keys.map(|&bytes| u64::from_le_bytes(bytes)));
        let ends = block.key_ends.iter();
        self.key_offsets
            .extend(ends.map(|&bytes| base_offset + u32::from_le_bytes(bytes) as usize));
        self.tagged_keys.extend_from_slice(block.tagged_keys);
        self.ids.extend(first_row as u32..self.len() as u32);
        let ids = self.ids[first_row..].to_vec();
        let row_count = self.len();
        let states = self.states_mut();
        states.resize(row_count);
        states.load(&ids, state::decode(block.saved_states)?)
    }
}

/// An encoded block whose checksum has been verified.
pub(crate) struct Block<'a> {
    sort_keys: &'a [[u8; 8]],
    key_ends: &'a [[u8; 4]],
    tagged_keys: &'a [u8],
    saved_states: &'a [u8],
}

impl<'a> Block<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, CellError> {
        Self::split_sections(bytes).ok_or_else(create_corruption_error)
    }

    fn split_sections(bytes: &'a [u8]) -> Option<Self> {
        let (&row_count, mut bytes) = bytes.split_first_chunk()?;
        let row_count = u32::from_le_bytes(row_count) as usize;
        let sort_keys = bytes.split_off(..row_count * 8)?.as_chunks().0;
        let key_ends = bytes.split_off(..row_count * 4)?.as_chunks().0;
        let tagged_keys = bytes.split_off(..u32::from_le_bytes(*key_ends.last()?) as usize)?;
        Some(Self {
            sort_keys,
            key_ends,
            tagged_keys,
            saved_states: bytes,
        })
    }

    pub fn len(&self) -> usize {
        self.sort_keys.len()
    }

    pub fn get_sort_key(&self, row: usize) -> u64 {
        u64::from_le_bytes(self.sort_keys[row])
    }

    /// Returns the offset in `tagged_keys` at which `row` starts, or at which the last row ends.
    fn get_key_offset(&self, row: usize) -> usize {
        let get_end = |row: usize| u32::from_le_bytes(self.key_ends[row]) as usize;
        row.checked_sub(1).map_or(0, get_end)
    }

    pub fn is_tombstone(&self, row: usize) -> bool {
        self.tagged_keys.get(self.get_key_offset(row)) == Some(&(RowKind::Tombstone as u8))
    }

    /// Returns the row with `sort_key` and the encoded `key`. The block must have no tombstones.
    pub fn find_row(&self, sort_key: u64, key: &[u8]) -> Option<u32> {
        let first_row = self
            .sort_keys
            .partition_point(|&bytes| u64::from_le_bytes(bytes) < sort_key);
        for row in first_row..self.len() {
            if self.get_sort_key(row) != sort_key {
                break;
            }
            let key_range = self.get_key_offset(row) + 1..self.get_key_offset(row + 1);
            if self.tagged_keys.get(key_range) == Some(key) {
                return Some(row as u32);
            }
        }
        None
    }

    /// Overwrites the first values of `states` with those of the block's rows.
    pub fn load_states<C: MergeableColumns>(&self, states: &mut C) -> Result<(), CellError> {
        let row_count = self.sort_keys.len();
        states.resize(row_count);
        states.load(&all_ids(row_count), state::decode(self.saved_states)?)
    }
}
