//! Closes windows early, on a release with reset.

use weir_aggregate::KeyFilter;
use weir_core::{AppliedCommand, CellError, Context, Control, Message, SequenceNumber};

use super::WindowCell;
use crate::buckets::GroupFilter;
use crate::window::carry::ScanSource;
use crate::window::scan::WindowScan;

/// The windows that a command has closed, and that have not been emitted completely.
pub(super) struct PendingClose {
    scan: WindowScan,
    /// The sequence number of the command.
    sequence_number: SequenceNumber,
}

impl WindowCell {
    /// Removes the windows that `command` selects, and queues their results.
    pub(super) fn close_windows(
        &mut self,
        command: Control,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        if !(command.release && command.reset) {
            let message = "a window accepts only a release with reset";
            return Err(CellError::Data(message.into()));
        }
        let query = self.stage.query().clone();
        let bind_condition = |condition| KeyFilter::bind(condition, &query.key_fields());
        let condition = command.condition.as_ref().map(bind_condition).transpose()?;
        self.close_records(condition.as_ref(), context.workers)?;
        let filter = condition.map(|condition| GroupFilter::from_condition(condition, &query));
        self.finalize_event_times(filter.as_ref(), context.workers)?;
        let firing_time = self.get_firing_time();
        if self.late_router.is_some() {
            let batches = self.scan_open_windows(filter.clone(), context.workers)?;
            if let Some(router) = &mut self.late_router {
                router.insert_closed_groups(batches, context.workers)?;
            }
        }
        let snapshot = self.create_overlap_snapshot(filter.as_ref(), context.workers)?;
        let mut batches =
            self.store
                .close_windows(filter.as_ref(), firing_time, context.workers)?;
        if let Some(integrator) = &mut self.integrator {
            batches =
                integrator.scan_windows(ScanSource { batches, snapshot }, filter.as_deref())?;
            integrator.reset_keys(filter.as_deref())?;
        }
        self.pending_close = Some(PendingClose {
            scan: self.evaluator.start_scan(batches, None),
            sequence_number: command.sequence_number,
        });
        self.command_count += 1;
        if self.archives_commands {
            let applied = AppliedCommand {
                number: self.command_count,
                release: true,
                reset: true,
                has_discards: false,
                condition: command.condition.as_ref().map(ToString::to_string),
            };
            let messages = &mut context.output.messages;
            messages.push(Message::AppliedCommand(applied));
        }
        Ok(())
    }

    /// Emits some of the windows that a command has closed. Returns whether a command was pending.
    pub(super) fn emit_closed_windows(
        &mut self,
        context: &mut Context<'_>,
    ) -> Result<bool, CellError> {
        let Some(close) = &mut self.pending_close else {
            return Ok(false);
        };
        let batches = close.scan.poll_results(context.workers)?;
        let output = &mut *context.output;
        if batches.is_empty() {
            self.pending_close = None;
            self.emitter.end_closed_windows(output);
            if self.archives_commands {
                output.messages.push(Message::EndOfCommand);
            }
            return Ok(true);
        }
        for results in batches {
            let first_message = output.messages.len();
            self.emitter
                .emit_closed_windows(results, close.sequence_number, output);
            if self.archives_commands
                && let Some(Message::Rejected(rejected)) = output.messages.get(first_message)
            {
                let archived = Message::RejectedResults(rejected.clone());
                output.messages.push(archived);
            }
        }
        Ok(true)
    }
}
