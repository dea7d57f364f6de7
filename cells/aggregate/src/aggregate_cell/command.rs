//! Applies a release or a reset.

use std::sync::Arc;

use weir_core::{
    AppliedCommand, CellError, CellId, Context, Control, KeyCondition, Message, Output, ReleaseId,
    SequenceNumber, Signal,
};

use super::pending_output::PendingOutput;
use super::{AggregateCell, PendingStep};
use crate::aggregate_state::AggregateState;
use crate::key_filter::KeyFilter;
use crate::release::{Release, ResultView};
use crate::retention::append_deletions;

/// The condition that past releases show for an expiry. A list of the keys could be large.
const EXPIRY_CONDITION: &str = "ttl expired";

/// What has caused a command.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Cause {
    /// A message, or the end of input.
    Input,
    /// The expiry of groups. It does not apply to provisional rows, which upstream cells own.
    Expiry,
}

impl<S: AggregateState> AggregateCell<S> {
    /// Starts a release with reset of some expired groups, and returns whether there are any.
    pub(super) fn expire_groups(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        if self.is_first_phase {
            return Ok(false);
        }
        let Some(keys) = self.state.find_expired_keys(context)? else {
            return Ok(false);
        };
        let command = Control {
            release: true,
            reset: true,
            // Time is constant within an epoch, so an expiry precedes all of its input.
            sequence_number: SequenceNumber::from_line(0),
            condition: Some(KeyCondition::from_values(keys)),
        };
        self.apply_command(command, Cause::Expiry, context)?;
        Ok(true)
    }

    pub(super) fn apply_command(
        &mut self,
        command: Control,
        cause: Cause,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let key_filter = match &command.condition {
            Some(condition) => Some(Arc::new(KeyFilter::bind(
                condition,
                &self.key_layout.fields,
            )?)),
            None => None,
        };
        let filter = key_filter.as_deref();
        if self.history.has_outstanding_release {
            // An upstream aggregate still has the provisional rows, and will send them again.
            let replaced = command.release || self.provisional.has_rows(&self.state, filter)?;
            self.retract_releases(&command, replaced, context.output);
        }
        if filter.is_none() {
            self.history.has_outstanding_release = false;
            self.history.has_unreleased_records = false;
        }
        self.history.has_outstanding_release |= !command.reset;
        if command.release || self.options.archives_resets {
            self.history.last_release_number += 1;
        }
        self.queue_results(&command, cause, key_filter.clone(), context)?;
        if !command.reset {
            self.pending_steps
                .extend(key_filter.map(PendingStep::MarkReleased));
            return Ok(());
        }
        if cause == Cause::Input {
            let removed = self.provisional.remove_groups(&self.state, filter)?;
            if command.release {
                // The upstream expiry would count these records twice, and cannot be refused.
                if self.options.archives_resets && removed.iter().any(|rows| rows.may_expire) {
                    let message = "an upstream aggregate with `ttl` will send these records again \
                                   when its groups expire; release that aggregate with reset first";
                    return Err(CellError::Data(message.into()));
                }
                let finalized_inputs = &mut self.history.finalized_inputs;
                self.provisional.finalize_rows(removed, finalized_inputs);
            }
        }
        match key_filter {
            // The result streams share the state, which a deletion before their end would copy.
            Some(filter) => self.pending_steps.push_back(PendingStep::Remove(filter)),
            None => self.state.reset(),
        }
        Ok(())
    }

    fn retract_releases(&self, command: &Control, replaced: bool, output: &mut Output) {
        let release = ReleaseId {
            cell: CellId::from_name(&self.name),
            number: self.history.last_release_number,
        };
        output.messages.push(Message::Signal(Signal::Retraction {
            release,
            condition: command.condition.clone(),
            replaced,
            sequence_number: command.sequence_number,
        }));
    }

    /// Queues the release that `command` requests, and the groups that the store must archive.
    fn queue_results(
        &mut self,
        command: &Control,
        cause: Cause,
        key_filter: Option<Arc<KeyFilter>>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let release = Release {
            cell: self.name.clone(),
            number: self.history.last_release_number,
            cumulative: !command.reset,
            sequence_number: command.sequence_number,
            may_expire: self.state.has_ttl(),
            key_filter,
            storage: self.storage.clone(),
        };
        let has_discards = self.options.archives_resets
            && command.reset
            && (!command.release || self.state.may_omit_groups());
        if self.options.archives_resets {
            let applied = AppliedCommand {
                number: release.number,
                release: command.release,
                reset: command.reset,
                has_discards,
                condition: match cause {
                    Cause::Input => command.condition.as_ref().map(ToString::to_string),
                    Cause::Expiry => Some(EXPIRY_CONDITION.to_owned()),
                },
            };
            let messages = &mut context.output.messages;
            messages.push(Message::AppliedCommand(applied));
        }
        let provisional = match cause {
            Cause::Input => self.provisional.list_batches(),
            Cause::Expiry => Vec::new(),
        };
        let mut deletion_candidates = None;
        if let Some(sent_keys) = &mut self.sent_keys {
            deletion_candidates = Some(sent_keys.take_keys(release.key_filter.as_deref())?);
        }
        if command.release {
            let stream = self.state.stream_results(
                &provisional,
                ResultView::Release,
                release.clone(),
                context.workers,
            )?;
            let stream = append_deletions(stream, deletion_candidates, &release);
            self.pending_steps
                .push_back(PendingStep::Output(PendingOutput {
                    stream,
                    is_archive_only: false,
                    archives_rejected_rows: self.options.archives_resets,
                    archives_failed_groups: self.options.archives_resets && !has_discards,
                }));
        }
        if has_discards {
            let stream = self.state.stream_results(
                &provisional,
                ResultView::AllGroups,
                release,
                context.workers,
            )?;
            self.pending_steps
                .push_back(PendingStep::Output(PendingOutput {
                    stream,
                    is_archive_only: true,
                    archives_rejected_rows: !command.release,
                    archives_failed_groups: false,
                }));
        }
        Ok(())
    }
}
