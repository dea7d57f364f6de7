//! The ordered channel from one cell to another, bounded in bytes.

use std::collections::HashMap;
use std::sync::Arc;

use actix::Recipient;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use weir_core::{CellError, CellState, Control, RecordCounts, Records, Signal, Workers};

use crate::error::RunError;
use crate::monitor::{CHANNEL_CAPACITY_BYTES, CompletionGuard};
use crate::routing::Item;

/// The minimum cost of an envelope in credits, which bounds the number of queued envelopes.
const MIN_ENVELOPE_BYTES: usize = 32 << 10;

/// A function that each actor applies to its stateful cells at the end of an epoch. Its first
/// parameter is the index of the cell.
pub(crate) type BarrierTask =
    Arc<dyn Fn(usize, &mut dyn CellState, &Workers) -> Result<(), CellError> + Send + Sync>;

/// A release or reset that is addressed to one cell.
#[derive(Clone)]
pub(crate) struct Command {
    pub cell: usize,
    pub control: Control,
}

/// Input that is addressed to one cell, and bypasses the routes to it.
pub(crate) struct DirectInput {
    pub cell: usize,
    pub item: DirectItem,
}

pub(crate) enum DirectItem {
    Records(Records),
    Signal(Signal),
}

impl DirectInput {
    pub fn to_item(&self) -> Item {
        match &self.item {
            DirectItem::Records(records) => Item::Unstaged(records.clone()),
            DirectItem::Signal(signal) => Item::Signal(signal.clone()),
        }
    }
}

/// Sums the record counts of all cells over some epochs. Clones share the sum.
#[derive(Clone, Default)]
pub struct EpochCounter(Arc<Mutex<RecordCounts>>);

impl EpochCounter {
    /// Returns the sum, which is complete once the cells have processed the epochs.
    pub fn get_counts(&self) -> RecordCounts {
        *self.0.lock()
    }

    pub(crate) fn add_counts(&self, counts: RecordCounts) {
        *self.0.lock() += counts;
    }
}

/// One step of a system.
#[derive(Clone, Default)]
pub(crate) struct Epoch {
    pub now: i64,
    pub active_time: i64,
    /// It is applied after all other input of its cell in this epoch.
    pub command: Option<Command>,
    /// It follows the routed input of its cell in this epoch.
    pub direct_input: Option<Arc<DirectInput>>,
    pub counter: Option<EpochCounter>,
    pub barrier_task: Option<BarrierTask>,
    /// Whether the epoch only advances time.
    pub is_clock_tick: bool,
    /// Present if a caller waits until every actor has finished this epoch.
    pub completion: Option<Arc<CompletionGuard>>,
}

/// What follows the items of an envelope.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Boundary {
    /// More items of the same epoch.
    Continues,
    EndOfEpoch,
    /// The end of the epoch and of all data. Later epochs still carry commands and barriers.
    EndOfData,
}

/// The message that a [`Channel`] sends to an actor.
pub(crate) struct Envelope {
    /// The index of the channel among the actor's receivers.
    pub receiver_index: usize,
    pub items: Vec<Item>,
    pub epoch: Epoch,
    pub boundary: Boundary,
    /// Returns to the channel when it is dropped.
    pub credit: OwnedSemaphorePermit,
}

impl actix::Message for Envelope {
    type Result = ();
}

/// The sending end of a channel. An actix mailbox is unbounded, so credits provide backpressure.
pub(crate) struct Channel {
    /// The index of the receiving task.
    target_task: usize,
    /// The actor of that task, once it has started.
    recipient: Option<Recipient<Envelope>>,
    receiver_index: usize,
    credits: Arc<Semaphore>,
    /// Whether the receiver aligns epochs, and so needs the end of an epoch that has no items.
    sends_empty_epochs: bool,
    buffered_items: Vec<Item>,
    buffered_bytes: usize,
    /// Whether part of the current epoch has been sent.
    is_epoch_open: bool,
}

impl Channel {
    pub fn new(
        target_task: usize,
        receiver_index: usize,
        credits: Arc<Semaphore>,
        sends_empty_epochs: bool,
    ) -> Self {
        Self {
            target_task,
            recipient: None,
            receiver_index,
            credits,
            sends_empty_epochs,
            buffered_items: Vec::new(),
            buffered_bytes: 0,
            is_epoch_open: false,
        }
    }

    /// Connects the channel to its task's actor. `recipients` has the actors by task index.
    pub fn connect(&mut self, recipients: &HashMap<usize, Recipient<Envelope>>) {
        self.recipient = recipients.get(&self.target_task).cloned();
    }

    pub fn push(&mut self, item: Item) {
        self.buffered_bytes += item.memory_size() + size_of::<Item>();
        self.buffered_items.push(item);
    }

    /// Sends the buffered items if `boundary` or their size requires it, after waiting for credit.
    pub async fn flush_if_due(
        &mut self,
        epoch: &Epoch,
        boundary: Boundary,
    ) -> Result<(), RunError> {
        let is_due = match boundary {
            Boundary::Continues => self.buffered_bytes >= CHANNEL_CAPACITY_BYTES / 4,
            Boundary::EndOfEpoch => {
                self.sends_empty_epochs
                    || epoch.is_clock_tick
                    || epoch.completion.is_some()
                    || epoch.direct_input.is_some()
                    || self.is_epoch_open
                    || !self.buffered_items.is_empty()
            }
            Boundary::EndOfData => true,
        };
        if !is_due {
            return Ok(());
        }
        let byte_count = std::mem::take(&mut self.buffered_bytes);
        let cost = byte_count.clamp(MIN_ENVELOPE_BYTES, CHANNEL_CAPACITY_BYTES) as u32;
        let credit = self.credits.clone().acquire_many_owned(cost).await;
        // The semaphore is closed, or the task is gone, only after another failure was recorded.
        let (Ok(credit), Some(recipient)) = (credit, &self.recipient) else {
            return Err(RunError::Cancelled);
        };
        recipient.do_send(Envelope {
            receiver_index: self.receiver_index,
            items: std::mem::take(&mut self.buffered_items),
            epoch: epoch.clone(),
            boundary,
            credit,
        });
        self.is_epoch_open = boundary == Boundary::Continues;
        Ok(())
    }
}
