//! The release and reset protocol, for every cell that accumulates until it receives a command.

mod checkpoint;
mod command;
mod pending_output;
mod provisional;
mod sent_keys;

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use checkpoint::GroupCounts;
pub use checkpoint::{restore_release_number, save_release_number};
use command::Cause;
use pending_output::PendingOutput;
use provisional::{ProvisionalInput, Retraction};
use sent_keys::SentKeys;
use serde::{Deserialize, Serialize};
use weir_core::state::StateStorage;
use weir_core::{
    Cell, CellError, CellState, Context, Control, Input, MergeableState, QueryableState, ReleaseId,
    ResultStream, SequenceNumber, Signal, StateQuery, Workers,
};

use crate::aggregate_state::AggregateState;
use crate::key_filter::{KeyFilter, KeyLayout};
use crate::release::{Release, ResultView};

/// The field order is part of the store format.
#[derive(Clone, Default, Serialize, Deserialize)]
struct ReleaseHistory {
    last_release_number: u64,
    /// Whether any row of a cumulative release may not have been retracted.
    has_outstanding_release: bool,
    /// Whether records have arrived since the last release or reset of all groups.
    has_unreleased_records: bool,
    /// Whether the end of input has triggered a release. A daemon's file sources end again after
    /// each restart.
    has_released_at_end: bool,
    /// Cumulative upstream releases whose rows this cell has sent in a release with reset.
    finalized_inputs: BTreeSet<ReleaseId>,
}

/// How an [`AggregateCell`] ends and resets.
#[derive(Clone, Copy)]
pub struct ReleaseOptions {
    /// Whether the end of input triggers a release with reset.
    pub releases_at_end: bool,
    /// Whether a store archives the groups that each reset discards, as in a daemon. A reset then
    /// takes a release number too.
    pub archives_resets: bool,
}

/// A cell that accumulates its input into an [`AggregateState`], sends the results on a release
/// command, and discards them on a reset command.
pub struct AggregateCell<S: AggregateState> {
    name: Arc<str>,
    state: S,
    options: ReleaseOptions,
    key_layout: KeyLayout,
    /// The cumulative releases of upstream aggregates. These batches are not accumulated into
    /// `state`, so that a retraction can remove them.
    provisional: ProvisionalInput<S>,
    /// Present if a cell upstream has an `id`.
    sent_keys: Option<SentKeys>,
    storage: StateStorage,
    /// Cached by the last checkpoint that had provisional batches.
    group_counts: Option<GroupCounts>,
    history: ReleaseHistory,
    pending_steps: VecDeque<PendingStep>,
    /// Whether more groups may have expired than `pending_steps` releases.
    is_expiring: bool,
    /// Input that must follow the expiry.
    deferred_input: Option<Input<S::Input>>,
    /// Whether the cell computes a partial state, whose groups expire only after their merge.
    is_first_phase: bool,
}

/// The remaining work of a command.
enum PendingStep {
    Output(PendingOutput),
    /// Deletes the selected groups.
    Remove(Arc<KeyFilter>),
    MarkReleased(Arc<KeyFilter>),
}

impl<S: AggregateState> AggregateCell<S> {
    /// Creates the cell `name`, which has had no release.
    pub fn new(name: &str, state: S, options: ReleaseOptions) -> Self {
        Self {
            name: name.into(),
            key_layout: state.key_layout(),
            state,
            options,
            provisional: ProvisionalInput::new(),
            sent_keys: None,
            storage: StateStorage::default(),
            group_counts: None,
            history: ReleaseHistory::default(),
            pending_steps: VecDeque::new(),
            is_expiring: false,
            deferred_input: None,
            is_first_phase: false,
        }
    }

    /// Counts the groups including the provisional batches, if the state can.
    fn count_groups(&mut self, workers: &Workers) -> Result<Option<u64>, CellError> {
        self.state
            .count_groups(&self.provisional.list_batches(), workers)
    }

    fn process_input(
        &mut self,
        input: Input<S::Input>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        match input {
            Input::Data(batch) => self.handle_batch(batch, context),
            Input::Control(command) => self.apply_command(command, Cause::Input, context),
            Input::Signal(signal) => self.handle_signal(signal),
        }
    }

    /// Continues an expiry, and processes the deferred input after it. Returns false if there is
    /// nothing to do.
    fn resume_input(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        if self.is_expiring {
            self.is_expiring = self.expire_groups(context)?;
        } else if let Some(input) = self.deferred_input.take() {
            self.process_input(input, context)?;
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn handle_batch(
        &mut self,
        input: S::Input,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.history.has_unreleased_records = true;
        let (batch, upstream_release) = self.state.unpack_input(input, context)?;
        let Some(release) = upstream_release else {
            return self.state.accumulate_batch(batch, context);
        };
        self.provisional.add_batch(&self.state, batch, release);
        self.provisional.enforce_budget(&self.state)
    }

    fn track_sent_keys(&mut self) -> &mut SentKeys {
        self.sent_keys
            .get_or_insert_with(|| SentKeys::new(&self.key_layout.fields))
    }

    fn handle_signal(&mut self, signal: Signal) -> Result<(), CellError> {
        if matches!(signal, Signal::Deletion { .. }) && self.state.passes_deletions() {
            self.track_sent_keys();
        }
        let Signal::Retraction {
            release,
            condition,
            replaced,
            ..
        } = signal
        else {
            return Ok(());
        };
        if let Some(sent_keys) = self.sent_keys.as_mut().filter(|_| !replaced) {
            sent_keys.close_keys(condition.as_ref())?;
        }
        let mut retraction = Retraction {
            last_release: release,
            condition: condition.as_ref(),
            filter: None,
        };
        self.provisional
            .retract_rows(&self.state, &mut retraction)?;
        let finalized_inputs = &mut self.history.finalized_inputs;
        let has_finalized_rows = self
            .provisional
            .retract_finalized_rows(&mut retraction, finalized_inputs)?;
        if has_finalized_rows && replaced {
            let message = "the cell was released with reset, and an upstream aggregate now sends \
                           the same records again in its cumulative totals; route the reset to \
                           that aggregate too";
            return Err(CellError::Data(message.into()));
        }
        Ok(())
    }
}

impl<S: AggregateState> Cell for AggregateCell<S> {
    type Batch = S::Input;

    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        self.is_expiring = self.expire_groups(context)?;
        if self.is_expiring {
            self.deferred_input = Some(input);
            return Ok(());
        }
        self.process_input(input, context)
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.state.end_epoch(context.workers)?;
        self.is_expiring = self.expire_groups(context)?;
        Ok(())
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        let has_unreleased_records = self.history.has_unreleased_records;
        if !self.options.releases_at_end {
            if has_unreleased_records
                && !self.state.has_readers()
                && !self.options.archives_resets
                && self.count_groups(context.workers)? != Some(0)
            {
                tracing::warn!(
                    "cell `{}` ends with records that no release has sent; see \
                     `release_on_end_data`",
                    self.name
                );
            }
            return Ok(());
        }
        if self.history.has_released_at_end && !has_unreleased_records {
            return Ok(());
        }
        self.history.has_released_at_end = true;
        self.apply_command(Control::new(true, true), Cause::Input, context)
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        match self.pending_steps.pop_front() {
            None => return self.resume_input(context),
            Some(PendingStep::Output(mut pending)) => {
                let messages = (pending.stream)(context.workers)?;
                let is_finished = messages.is_empty();
                for message in messages {
                    let sent_keys = self.sent_keys.as_mut();
                    pending.forward_message(message, &self.key_layout, sent_keys, context.output);
                }
                if !is_finished {
                    self.pending_steps.push_front(PendingStep::Output(pending));
                }
            }
            Some(PendingStep::Remove(filter)) => {
                self.state.remove_groups(&filter, context.workers)?;
                self.group_counts = None;
            }
            Some(PendingStep::MarkReleased(filter)) => {
                self.state.mark_released(&filter, context.workers)?;
            }
        }
        Ok(true)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self
    }
}

impl<S: AggregateState> QueryableState for AggregateCell<S> {
    fn query_state(
        &mut self,
        query: &StateQuery,
        workers: &Workers,
    ) -> Result<ResultStream, CellError> {
        let next_release = Release {
            cell: self.name.clone(),
            number: self.history.last_release_number + 1,
            cumulative: true,
            sequence_number: SequenceNumber::END,
            may_expire: self.state.has_ttl(),
            key_filter: None,
            storage: self.storage.clone(),
        };
        let provisional = self.provisional.list_batches();
        self.state.stream_results(
            &provisional,
            ResultView::Query(query),
            next_release,
            workers,
        )
    }
}

impl<S: AggregateState> MergeableState for AggregateCell<S> {
    fn begin_first_phase(&mut self) {
        self.is_first_phase = true;
    }

    fn split_state(
        &mut self,
        shard_count: usize,
        workers: &Workers,
    ) -> Result<Vec<Vec<u8>>, CellError> {
        self.state.split_state(shard_count, workers)
    }

    fn merge_state(&mut self, partial: &[u8], context: &mut Context<'_>) -> Result<(), CellError> {
        self.history.has_unreleased_records = true;
        self.state.merge_state(partial, context)
    }
}
