//! The state columns of the groups in a run.

use weir_aggregate::{Accumulators, SavedAccumulators};
use weir_core::CellError;
use weir_state::{KeyedState, MergeableColumns, StateColumns, retain_values};

use super::table::TimeIndexedGroups;

/// The accumulators and the rank of each group.
#[derive(Clone)]
pub(super) struct RankedAccumulators {
    accumulators: Accumulators,
    ranks: Vec<u64>,
}

pub(super) type RankedGroups = KeyedState<RankedAccumulators>;

impl From<TimeIndexedGroups> for RankedGroups {
    fn from(table: TimeIndexedGroups) -> Self {
        let (groups, ranks) = table.into_ranked_groups();
        groups.map_states(|accumulators| RankedAccumulators {
            accumulators,
            ranks,
        })
    }
}

impl From<RankedGroups> for TimeIndexedGroups {
    fn from(mut groups: RankedGroups) -> Self {
        let ranks = std::mem::take(&mut groups.states.ranks);
        Self::from_ranked_groups(groups.map_states(|states| states.accumulators), ranks)
    }
}

impl RankedAccumulators {
    fn copy_ranks(&self, ids: &[u32]) -> Vec<u64> {
        ids.iter().map(|&id| self.ranks[id as usize]).collect()
    }
}

impl StateColumns for RankedAccumulators {
    type Saved = (SavedAccumulators, Vec<u64>);

    fn resize(&mut self, key_count: usize) {
        self.accumulators.resize(key_count);
        self.ranks.resize(key_count, u64::MAX);
    }

    fn retain_ids(&mut self, ids: &[u32]) {
        self.accumulators.retain_ids(ids);
        retain_values(&mut self.ranks, ids, 1);
    }

    fn save(&self, ids: &[u32]) -> Result<Self::Saved, CellError> {
        Ok((self.accumulators.save(ids)?, self.copy_ranks(ids)))
    }

    fn load(&mut self, ids: &[u32], saved: Self::Saved) -> Result<(), CellError> {
        let (accumulators, ranks) = saved;
        for (&id, rank) in ids.iter().zip(ranks) {
            self.ranks[id as usize] = rank;
        }
        self.accumulators.load(ids, &accumulators)
    }
}

impl MergeableColumns for RankedAccumulators {
    fn merge(
        &mut self,
        target_ids: &[u32],
        source: &Self,
        source_ids: &[u32],
        arrival_offset: u64,
    ) {
        self.accumulators
            .merge(target_ids, &source.accumulators, source_ids, arrival_offset);
        for (&target_id, &source_id) in target_ids.iter().zip(source_ids) {
            let source_rank = source.ranks[source_id as usize].saturating_add(arrival_offset);
            let rank = &mut self.ranks[target_id as usize];
            *rank = source_rank.min(*rank);
        }
    }

    fn take(&self, ids: &[u32]) -> Self {
        Self {
            accumulators: self.accumulators.take(ids),
            ranks: self.copy_ranks(ids),
        }
    }

    fn memory_size(&self) -> usize {
        self.accumulators.memory_size() + self.ranks.capacity() * size_of::<u64>()
    }
}
