//! Describes one request for the results of an aggregate.

use std::sync::Arc;

use arrow_array::ArrayRef;
use weir_core::state::StateStorage;
use weir_core::{
    CumulativeRelease, Message, Origin, Output, PartitionId, Records, ReleaseId, SequenceNumber,
    SequenceNumbers, StateQuery,
};

use crate::failures::{FailedGroup, reject_groups};
use crate::key_filter::KeyFilter;

/// Which results are requested.
#[derive(Clone, Copy)]
pub enum ResultView<'a> {
    /// The results of a release.
    Release,
    /// The results that a release of all groups would have. Rows that the query's filter excludes
    /// may be omitted.
    Query(&'a StateQuery),
    /// Every group, regardless of `having`, `limit` and `emit`.
    AllGroups,
}

/// One release of a cell.
#[derive(Clone)]
pub struct Release {
    /// The cell's name.
    pub cell: Arc<str>,
    /// The release number, from 1.
    pub number: u64,
    /// Whether a later release may count the same records again.
    pub cumulative: bool,
    /// Whether the cell has a `ttl`.
    pub may_expire: bool,
    /// The sequence number of the command that requested the release.
    pub sequence_number: SequenceNumber,
    /// Selects the groups of a command that has a condition.
    pub key_filter: Option<Arc<KeyFilter>>,
    /// The memory and the files with which the rows are sorted.
    pub storage: StateStorage,
}

impl Release {
    fn to_origin(&self) -> Origin {
        Origin {
            name: format!("release {} of `{}`", self.number, self.cell).into(),
            unit: None,
            partition: PartitionId::for_results(&self.cell),
        }
    }

    /// Wraps `columns`, which have `row_count` rows, as a batch of this release.
    pub fn build_records(&self, columns: Vec<ArrayRef>, row_count: usize) -> Records {
        let origin = self.to_origin();
        let release_id = ReleaseId {
            cell: origin.partition.cell,
            number: self.number,
        };
        Records {
            columns,
            row_count,
            origin,
            sequence_numbers: SequenceNumbers::constant(self.sequence_number),
            cumulative: self.cumulative.then_some(CumulativeRelease {
                id: release_id,
                keys: None,
                may_expire: self.may_expire,
            }),
        }
    }

    /// Returns the `Rejected` rows that replace the results of `groups` in this release.
    pub fn reject_groups(&self, groups: &[FailedGroup]) -> Vec<Message> {
        let mut output = Output::default();
        reject_groups(
            &self.cell,
            &self.to_origin(),
            groups,
            |_| self.sequence_number,
            &mut output,
        );
        output.messages
    }
}
