//! Finds routes on which re-emitted totals would be counted twice.

use weir_core::MessageType::{AggregationRelease, AggregationReset};
use weir_core::{BuiltCell, ConfigError, Contract, Port, Role};

use super::Checker;
use crate::diagnostics::Diagnostics;
use crate::graph::Edge;

/// How the rows of a stream supersede earlier rows. `Upsert` is the stronger, so it compares greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum UpdateMode {
    /// Each release replaces the entire previous release.
    Snapshot,
    /// Individual rows replace earlier rows.
    Upsert,
}

/// A stream whose rows supersede earlier rows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct UpdatingStream {
    mode: UpdateMode,
    /// The cell that computes the rows.
    origin: usize,
}

/// An edge that carries an updating stream to a cell that cannot process updates.
struct DoubleCount<'a> {
    edge: &'a Edge,
    stream: UpdatingStream,
}

fn accepts_updates(receiver: &BuiltCell, contract: Contract, port: Port, mode: UpdateMode) -> bool {
    if !matches!(receiver.role, Role::Cell(_)) {
        return true;
    }
    port == Port::Main
        && receiver.properties.accepts_cumulative
        && (mode == UpdateMode::Snapshot || !contract.is_aggregate())
}

impl<'a> Checker<'a> {
    pub(super) fn check_double_counting(&self, diagnostics: &mut Diagnostics) {
        for DoubleCount { edge, stream } in self.find_double_counts(None) {
            let hint = match stream.mode {
                UpdateMode::Snapshot => {
                    "send them to a sink or to an `aggregate` with no `emit`, or reset with each release: give `reset_when` the same text as `release_when`"
                }
                UpdateMode::Upsert => {
                    "send them to a sink, or remove `emit = \"changes\"` and `late = \"update\"`"
                }
            };
            let error = ConfigError::new(format!(
                "`{}` sends totals that it later sends again, so they would be counted twice here",
                self.configs[stream.origin].name
            ))
            .with_hint(hint);
            diagnostics.add_for_cell(&self.configs[edge.to].name, edge.span.clone(), error);
        }
    }

    /// Returns for each cell why a daemon must refuse to release it without a reset, if it must.
    pub fn list_double_count_reasons(&self) -> Vec<Option<String>> {
        let find_reason = |cell: usize| {
            if !self.is_serving || !self.get_built_cell(cell)?.properties.is_releasable {
                return None;
            }
            let DoubleCount { edge, .. } = self.find_double_counts(Some(cell)).pop()?;
            Some(format!(
                "`{}` would count these totals again at the next release; release with reset",
                self.configs[edge.to].name
            ))
        };
        (0..self.configs.len()).map(find_reason).collect()
    }

    /// Returns whether `edge` may carry a release that no reset accompanies.
    pub(super) fn is_release_without_reset(&self, edge: &Edge) -> bool {
        let always_resets = self
            .get_built_cell(edge.from)
            .is_none_or(|sender| sender.properties.always_resets);
        let routes_reset = self
            .graph
            .input_edges(edge.to)
            .any(|other| other.from == edge.from && other.message == AggregationReset);
        edge.message == AggregationRelease && !(always_resets && routes_reset)
    }

    /// Propagates updating streams through the graph. `released_cell` is treated as if it also
    /// received a release without a reset.
    fn find_double_counts(&self, released_cell: Option<usize>) -> Vec<DoubleCount<'a>> {
        let mut double_counts = Vec::new();
        let mut outputs: Vec<Option<UpdatingStream>> = vec![None; self.configs.len()];
        let mut rejections = outputs.clone();
        for &cell in &self.graph.order {
            let (Some(built), Some(contract)) =
                (self.get_built_cell(cell), self.configs[cell].contract)
            else {
                continue;
            };
            for edge in self.graph.input_edges(cell) {
                let stream = if edge.message.is_control() {
                    None
                } else if edge.message.is_data() {
                    outputs[edge.from]
                } else {
                    rejections[edge.from]
                };
                let Some(stream) = stream else {
                    continue;
                };
                rejections[cell] = rejections[cell].max(Some(stream));
                if !accepts_updates(built, contract, edge.port, stream.mode) {
                    double_counts.push(DoubleCount { edge, stream });
                } else if !contract.is_aggregate() {
                    outputs[cell] = outputs[cell].max(Some(stream));
                }
            }
            let properties = &built.properties;
            let mut inputs = self.graph.input_edges(cell);
            let is_cumulative = properties.is_releasable
                && (released_cell == Some(cell)
                    || inputs.any(|edge| self.is_release_without_reset(edge)));
            let mode = if properties.revises_rows || (is_cumulative && properties.sends_changes) {
                UpdateMode::Upsert
            } else if is_cumulative {
                UpdateMode::Snapshot
            } else {
                continue;
            };
            outputs[cell] = Some(UpdatingStream { mode, origin: cell });
        }
        double_counts
    }
}
