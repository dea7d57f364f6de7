//! The groups that have left the interpreter.

use weir_aggregate::KeyFilter;
use weir_core::CellError;
use weir_core::state::{self, Bytes};
use weir_state::{KeyedPage, KeyedPages, MergeableColumns, StateColumns, retain_values};

use crate::chains::Chains;

/// An encoded result of [`Chains::export_group`] for each key, or no bytes for a key
/// without a group. Merging overwrites the older value.
#[derive(Clone, Default)]
pub struct EncodedGroups(Vec<Bytes>);

impl EncodedGroups {
    /// Encodes the groups `ids` of `chains`. Returns `None` if the script has variables, which may
    /// refer to the accumulators, or if an accumulator is not plain data.
    pub fn export(chains: &Chains, ids: &[u32]) -> Result<Option<Self>, CellError> {
        let mut groups = Vec::with_capacity(ids.len());
        for &id in ids {
            let group = chains.export_group(id)?;
            if chains.interpreter.has_variables() {
                return Ok(None);
            }
            let bytes = group.as_ref().map(state::encode).transpose()?;
            groups.push(bytes.unwrap_or_default().into());
        }
        Ok((!chains.interpreter.has_variables()).then_some(Self(groups)))
    }

    pub fn has_group(&self, row: u32) -> bool {
        !self.0[row as usize].is_empty()
    }

    /// Creates the group `id` of `chains` from `row`, if that has a group.
    pub fn import(&self, row: u32, chains: &mut Chains, id: u32) -> Result<(), CellError> {
        if self.has_group(row) {
            chains.import_group(id, state::decode(&self.0[row as usize])?)?;
        }
        Ok(())
    }
}

impl StateColumns for EncodedGroups {
    type Saved = Vec<Bytes>;

    fn resize(&mut self, key_count: usize) {
        self.0.resize(key_count, Bytes::new());
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        retain_values(&mut self.0, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok(self.take(ids).0)
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        for (&id, bytes) in ids.iter().zip(saved) {
            self.0[id as usize] = bytes;
        }
        Ok(())
    }
}

impl MergeableColumns for EncodedGroups {
    fn merge(&mut self, target_ids: &[u32], source: &Self, source_ids: &[u32], _: u64) {
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            self.0[target_id as usize].clone_from(&source.0[source_id as usize]);
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self(ids.iter().map(|&id| self.0[id as usize].clone()).collect())
    }

    fn memory_size(&self) -> usize {
        let sizes = self.0.iter().map(|bytes| size_of::<Bytes>() + bytes.len());
        sizes.sum()
    }
}

/// Loads the pages of a spilled state into an interpreter of its own, one at a time.
pub struct GroupReader {
    pub pages: KeyedPages<EncodedGroups>,
    /// Has the groups of the current page, with the ids of that page.
    pub chains: Chains,
}

impl GroupReader {
    /// Loads the groups of the next page that match `filter`, if there is one, and returns them.
    pub fn load_next_page(
        &mut self,
        filter: Option<&KeyFilter>,
    ) -> Result<Option<KeyedPage<EncodedGroups>>, CellError> {
        let Some(mut page) = self.pages.next().transpose()? else {
            return Ok(None);
        };
        if let Some(filter) = filter {
            filter.retain_ids(page.state.keys(), &mut page.ids)?;
        }
        self.chains.clear()?;
        for &id in &page.ids {
            page.state.states.import(id, &mut self.chains, id)?;
        }
        Ok(Some(page))
    }
}
