//! Runs the cells of one actor, epoch by epoch.
//!
//! A task usually has one cell. It has more if other cells read that cell's state, as a
//! `rollup_join` reads its `rollup`.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use weir_core::{
    CellError, Context, DynCell, DynSink, ErasedBatch, Input, Message, Output, PartitionId,
    PartitionStatus, Port, RecordCounts, Side, Signal,
};

use crate::channel::{Boundary, Channel, Envelope, Epoch};
use crate::error::{RunError, call_cell};
use crate::merge::{Destination, MergeInput, SequenceAssigner, merge_inputs};
use crate::monitor::{CompletionGuard, Monitor};
use crate::routing::{Item, RoutedOutput, Router};

/// A sink, which the system commits or drops after its task has finished with it.
pub(crate) type SharedSink = Arc<Mutex<Option<DynSink>>>;

/// The ordered half of a cell.
pub(crate) enum Operator {
    /// There is none: the task only forwards the output of the stage or source.
    Stateless,
    Cell(Box<DynCell>),
    Sink(SharedSink),
    /// A sink whose rows are kept for the next checkpoint.
    Outbox,
}

/// One cell of a task.
pub(crate) struct CellSlot {
    /// The index of the cell in the plan.
    pub cell: usize,
    pub operator: Operator,
    /// One channel for each route.
    pub channels: Vec<Channel>,
    /// Present if the cell may derive several rows from one message.
    pub sequence_assigner: Option<SequenceAssigner>,
    /// The counts of the current epoch.
    pub counts: RecordCounts,
}

/// The receiving end of a channel.
pub(crate) struct ChannelReceiver {
    destination: Destination,
    queue: VecDeque<Envelope>,
    /// The boundary of the last envelope that was processed in the current epoch.
    boundary: Boundary,
    has_ended: bool,
    /// The side of a stream join that the channel feeds, until its end has been reported to the cell.
    pub open_side: Option<Side>,
    /// The items of the current epoch, if the task merges its inputs.
    unmerged_items: Vec<Item>,
}

impl ChannelReceiver {
    pub fn new(destination: Destination) -> Self {
        Self {
            destination,
            queue: VecDeque::new(),
            boundary: Boundary::Continues,
            has_ended: false,
            open_side: None,
            unmerged_items: Vec::new(),
        }
    }

    /// Returns the next envelope of the current epoch. Those of later epochs keep their credit.
    fn pop_current_envelope(&mut self) -> Option<Envelope> {
        self.queue
            .pop_front_if(|_| self.boundary == Boundary::Continues)
    }
}

pub(crate) struct Task {
    pub slots: Vec<CellSlot>,
    pub receivers: Vec<ChannelReceiver>,
    pub router: Arc<Router>,
    pub monitor: Monitor,
    pub has_started: bool,
    /// Dropped when all inputs have ended and been processed.
    pub running_guard: Option<Arc<CompletionGuard>>,
}

/// The system must stop even if the engine's own code panics.
impl Drop for Task {
    fn drop(&mut self) {
        let cell = self.cell_name(0).to_owned();
        self.monitor.fail(RunError::Panic {
            cell,
            message: "its actor stopped".into(),
        });
    }
}

impl Task {
    /// Queues `envelope` and processes all that it can. Returns false if the system has failed.
    pub async fn receive_envelope(&mut self, envelope: Envelope) -> bool {
        self.receivers[envelope.receiver_index]
            .queue
            .push_back(envelope);
        match self.process_envelopes().await {
            Ok(()) => true,
            Err(error) => {
                self.monitor.fail(error);
                false
            }
        }
    }

    fn cell_name(&self, slot: usize) -> &str {
        &self.router.cells[self.slots[slot].cell].name
    }

    async fn process_envelopes(&mut self) -> Result<(), RunError> {
        let merges_inputs = self.router.cells[self.slots[0].cell].merges_inputs;
        while let Some(envelope) = self
            .receivers
            .iter_mut()
            .find_map(ChannelReceiver::pop_current_envelope)
        {
            let Envelope {
                receiver_index,
                items,
                epoch,
                boundary,
                credit,
            } = envelope;
            self.monitor.check()?;
            if !self.has_started {
                self.has_started = true;
                self.announce_results(PartitionStatus::Backlogged, &epoch)
                    .await?;
            }
            let receiver = &mut self.receivers[receiver_index];
            receiver.boundary = boundary;
            receiver.has_ended |= boundary == Boundary::EndOfData;
            if merges_inputs {
                receiver.unmerged_items.extend(items);
            } else {
                let destination = receiver.destination;
                for item in items {
                    self.process_item(destination, item, &epoch).await?;
                }
            }
            drop(credit);
            if self
                .receivers
                .iter()
                .all(|receiver| receiver.boundary != Boundary::Continues)
            {
                self.end_epoch(&epoch).await?;
            }
        }
        Ok(())
    }

    async fn end_epoch(&mut self, epoch: &Epoch) -> Result<(), RunError> {
        self.process_unmerged_items(epoch).await?;
        self.report_ended_sides();
        let is_end_of_data = self.running_guard.is_some()
            && self.receivers.iter().all(|receiver| receiver.has_ended);
        for slot in 0..self.slots.len() {
            let destination = Destination {
                slot,
                port: Port::Main,
            };
            if let Some(input) = &epoch.direct_input
                && input.cell == self.slots[slot].cell
            {
                self.process_item(destination, input.to_item(), epoch)
                    .await?;
            }
            if let Some(command) = &epoch.command
                && command.cell == self.slots[slot].cell
            {
                self.process_item(destination, Item::Control(command.control.clone()), epoch)
                    .await?;
            }
            self.run_cell(slot, epoch, |cell, context| cell.advance_time(context))
                .await?;
            if is_end_of_data {
                self.run_cell(slot, epoch, |cell, context| cell.finish(context))
                    .await?;
                self.run_sink(slot, |sink| sink.finish())?;
            } else if epoch.is_clock_tick {
                self.run_sink(slot, |sink| sink.flush())?;
            }
        }
        if is_end_of_data {
            self.announce_results(PartitionStatus::Ended, epoch).await?;
        }

        let boundary = if is_end_of_data {
            Boundary::EndOfData
        } else {
            Boundary::EndOfEpoch
        };
        for slot in &mut self.slots {
            let name = &self.router.cells[slot.cell].name;
            if let (Some(barrier_task), Operator::Cell(cell)) =
                (&epoch.barrier_task, &mut slot.operator)
            {
                call_cell(name, || {
                    barrier_task(slot.cell, cell.state(), &self.router.workers)
                })?;
            }
            if let Some(counter) = &epoch.counter {
                counter.add_counts(slot.counts);
            }
            self.monitor
                .add_counts(name, std::mem::take(&mut slot.counts));
            if let Some(assigner) = &mut slot.sequence_assigner {
                *assigner = SequenceAssigner::default();
            }
            for channel in &mut slot.channels {
                channel.flush_if_due(epoch, boundary).await?;
            }
        }
        for receiver in &mut self.receivers {
            receiver.boundary = Boundary::Continues;
        }
        if is_end_of_data {
            tracing::debug!(cell = self.cell_name(0), "ended");
            self.running_guard = None;
        }
        Ok(())
    }

    fn report_ended_sides(&mut self) {
        for receiver in &mut self.receivers {
            if receiver.has_ended
                && let Some(side) = receiver.open_side.take()
                && let Operator::Cell(cell) = &mut self.slots[receiver.destination.slot].operator
            {
                cell.end_side(side);
            }
        }
    }

    async fn process_unmerged_items(&mut self, epoch: &Epoch) -> Result<(), RunError> {
        let mut inputs = Vec::new();
        for (index, receiver) in self.receivers.iter_mut().enumerate() {
            if !receiver.unmerged_items.is_empty() {
                let items = std::mem::take(&mut receiver.unmerged_items);
                inputs.push(MergeInput::new(index, receiver.destination, items));
            }
        }
        let merged = call_cell(self.cell_name(0), || {
            merge_inputs(inputs, self.router.batch_rows)
        })?;
        for (destination, item) in merged {
            self.process_item(destination, item, epoch).await?;
        }
        Ok(())
    }

    /// Sends the `status` of each aggregate's result stream downstream.
    async fn announce_results(
        &mut self,
        status: PartitionStatus,
        epoch: &Epoch,
    ) -> Result<(), RunError> {
        for slot in 0..self.slots.len() {
            if self.router.cells[self.slots[slot].cell].is_aggregate {
                let partition = PartitionId::for_results(self.cell_name(slot));
                self.send_signal(slot, Signal::Partition(partition, status), epoch)
                    .await?;
            }
        }
        Ok(())
    }

    async fn process_item(
        &mut self,
        destination: Destination,
        item: Item,
        epoch: &Epoch,
    ) -> Result<(), RunError> {
        let Destination { slot, port } = destination;
        let output = match item {
            Item::Unstaged(records) => {
                self.router
                    .run_stage(self.slots[slot].cell, port, records)?
            }
            Item::Routed(output) => *output,
            Item::Control(control) => {
                return self.send_input(slot, Input::Control(control), epoch).await;
            }
            Item::Signal(signal) => {
                if let Signal::Deletion { keys, .. } = &signal {
                    self.run_sink(slot, |sink| sink.delete_rows(keys))?;
                    if let Operator::Outbox = self.slots[slot].operator {
                        let messages = vec![Message::Signal(signal.clone())];
                        self.monitor
                            .add_pending_output(self.slots[slot].cell, messages);
                    }
                }
                self.send_input(slot, Input::Signal(signal.clone()), epoch)
                    .await?;
                return self.send_signal(slot, signal, epoch).await;
            }
        };
        let Some(batch) = self.forward_output(slot, output, epoch).await? else {
            return Ok(());
        };
        let CellSlot {
            cell,
            operator,
            counts,
            ..
        } = &mut self.slots[slot];
        match operator {
            Operator::Sink(_) => {
                counts.absorbed = counts.received;
                self.run_sink(slot, |sink| sink.write(batch))
            }
            Operator::Outbox => {
                counts.absorbed = counts.received;
                let records = call_cell(&self.router.cells[*cell].name, || batch.downcast())?;
                self.monitor
                    .add_pending_output(*cell, vec![Message::Records(records)]);
                Ok(())
            }
            Operator::Cell(_) | Operator::Stateless => {
                self.send_input(slot, Input::Data(batch), epoch).await
            }
        }
    }

    async fn send_input(
        &mut self,
        slot: usize,
        input: Input<ErasedBatch>,
        epoch: &Epoch,
    ) -> Result<(), RunError> {
        self.run_cell(slot, epoch, |cell, context| {
            cell.handle_input(input, context)
        })
        .await
    }

    /// Applies `call` to the sink in `slot`, if it is one.
    fn run_sink(
        &self,
        slot: usize,
        call: impl FnOnce(&mut DynSink) -> Result<(), CellError>,
    ) -> Result<(), RunError> {
        let Operator::Sink(sink) = &self.slots[slot].operator else {
            return Ok(());
        };
        call_cell(self.cell_name(slot), || {
            sink.lock().as_mut().map_or(Ok(()), call)
        })
    }

    /// Applies `call` to the stateful cell in `slot`, if it is one, and sends all resulting output.
    async fn run_cell(
        &mut self,
        slot: usize,
        epoch: &Epoch,
        call: impl FnOnce(&mut DynCell, &mut Context<'_>) -> Result<(), CellError>,
    ) -> Result<(), RunError> {
        let mut first_call = Some(call);
        loop {
            let CellSlot {
                cell,
                operator: Operator::Cell(operator),
                sequence_assigner,
                ..
            } = &mut self.slots[slot]
            else {
                return Ok(());
            };
            let mut output = Output::default();
            let mut context = Context {
                output: &mut output,
                now: epoch.now,
                active_time: epoch.active_time,
                workers: &self.router.workers,
            };
            let may_have_more =
                call_cell(&self.router.cells[*cell].name, || match first_call.take() {
                    Some(call) => call(&mut **operator, &mut context).map(|()| true),
                    None => operator.poll_output(&mut context),
                })?;
            if let Some(assigner) = sequence_assigner {
                assigner.assign_numbers(*cell, &mut output);
            }
            self.send_output(slot, output, epoch).await?;
            if !may_have_more {
                return Ok(());
            }
            self.monitor.check()?;
        }
    }

    async fn send_signal(
        &mut self,
        slot: usize,
        signal: Signal,
        epoch: &Epoch,
    ) -> Result<(), RunError> {
        let output = Output {
            messages: vec![Message::Signal(signal)],
            ..Output::default()
        };
        self.send_output(slot, output, epoch).await
    }

    async fn send_output(
        &mut self,
        slot: usize,
        output: Output,
        epoch: &Epoch,
    ) -> Result<(), RunError> {
        let output = self
            .router
            .route_output_in_parallel(self.slots[slot].cell, output)?;
        self.forward_output(slot, output, epoch).await?;
        Ok(())
    }

    /// Sends the outgoing items of `output`, and returns the batch for the cell in `slot` itself.
    async fn forward_output(
        &mut self,
        slot: usize,
        output: RoutedOutput,
        epoch: &Epoch,
    ) -> Result<Option<ErasedBatch>, RunError> {
        let slot = &mut self.slots[slot];
        slot.counts += output.counts;
        self.monitor
            .add_pending_output(slot.cell, output.pending_output);
        for (route_index, item) in output.outgoing {
            let channel = &mut slot.channels[route_index];
            channel.push(item);
            channel.flush_if_due(epoch, Boundary::Continues).await?;
        }
        Ok(output.batch)
    }
}
