//! The hash table that the build side and the probe side of a join share.

use std::sync::{Arc, OnceLock};

use arrow_array::ArrayRef;
use parking_lot::RwLock;
use weir_core::{CellError, Type};
use weir_state::{KeyedState, Keys, SavedKeys, StateColumns, all_ids};

use super::as_of_index::AsOfIndex;

pub type SharedTable = Arc<RwLock<KeyedState<TableValues>>>;

/// The non-key columns of the table, by key id. Rows are only appended, never overwritten.
pub struct TableValues {
    /// [`Keys`] serves as a compact row encoding here.
    rows: Keys,
    /// `rows` in columnar form, decoded at the first probe after a change.
    arrays: OnceLock<Vec<ArrayRef>>,
    /// With `as_of`, it is built at the same time.
    as_of_index: OnceLock<AsOfIndex>,
}

impl TableValues {
    pub fn new(types: Arc<[Type]>) -> Self {
        Self {
            rows: Keys::new(types),
            arrays: OnceLock::new(),
            as_of_index: OnceLock::new(),
        }
    }

    fn invalidate_caches(&mut self) {
        self.arrays.take();
        self.as_of_index.take();
    }

    /// Appends `row` of `source` as the values of the next key id.
    #[inline]
    pub fn push_row(&mut self, source: &Keys, row: usize) {
        self.rows.push(source, row);
        self.invalidate_caches();
    }

    /// Returns one array for each column, indexed by key id.
    pub fn as_arrays(&self) -> &[ArrayRef] {
        self.arrays
            .get_or_init(|| self.rows.decode(&all_ids(self.rows.row_count())))
    }
}

impl StateColumns for TableValues {
    type Saved = SavedKeys;

    /// A row has no initial value. The code that inserts a key calls [`Self::push_row`].
    fn resize(&mut self, _key_count: usize) {}

    fn retain_ids(&mut self, ids: &[u32]) {
        self.rows = self.rows.take(ids);
        self.invalidate_caches();
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok(self.rows.save(ids))
    }

    /// Appends the rows of `saved`. A checkpoint has each key once, so `ids` are the next ids.
    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        let rows = Keys::load(self.rows.types(), saved)?;
        for row in 0..ids.len() {
            self.push_row(&rows, row);
        }
        Ok(())
    }
}

/// Returns the index of an as-of `table`, whose keys are a key of `key_types` and a `valid_from`.
pub fn get_as_of_index<'a>(
    table: &'a KeyedState<TableValues>,
    key_types: &Arc<[Type]>,
) -> &'a AsOfIndex {
    let index = &table.states.as_of_index;
    index.get_or_init(|| AsOfIndex::new(table.keys(), key_types))
}
