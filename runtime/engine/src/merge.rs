//! Restores the input order of items that reach an actor by several routes in one epoch.

use std::collections::VecDeque;
use std::ops::Range;

use weir_core::{CellError, Message, Output, Port, Records, SequenceNumber, Signal};

use crate::routing::Item;

/// One input of one cell of a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Destination {
    /// The index of the cell within its task.
    pub slot: usize,
    pub port: Port,
}

/// The order of items that have the same sequence number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Priority {
    /// A retraction precedes the rows that replace the retracted release.
    Retraction,
    Rows,
    /// A command must see those rows.
    Release,
    /// A reset with another condition than a release of the same record must follow it.
    Reset,
    /// The status or watermark of a partition.
    Progress,
}

/// Returns the position in the epoch of `item`, or for records that of the row with index `row`.
fn get_sort_key(item: &Item, row: usize) -> (SequenceNumber, Priority) {
    match item {
        Item::Signal(
            Signal::Retraction {
                sequence_number, ..
            }
            | Signal::Deletion {
                sequence_number, ..
            },
        ) => (*sequence_number, Priority::Retraction),
        Item::Unstaged(records) => (records.sequence_numbers.get(row), Priority::Rows),
        Item::Routed(_) => (SequenceNumber::END, Priority::Rows),
        Item::Control(control) if control.release => (control.sequence_number, Priority::Release),
        Item::Control(control) => (control.sequence_number, Priority::Reset),
        Item::Signal(Signal::Partition(..) | Signal::Watermark(_)) => {
            (SequenceNumber::END, Priority::Progress)
        }
    }
}

/// Gives distinct, ascending sequence numbers to the messages that a cell derives from one input.
#[derive(Default)]
pub(crate) struct SequenceAssigner {
    last_parent: Option<SequenceNumber>,
    child_index: usize,
}

impl SequenceAssigner {
    /// Renumbers the `output` of the cell with the index `cell`.
    pub fn assign_numbers(&mut self, cell: usize, output: &mut Output) {
        for message in &mut output.messages {
            match message {
                Message::Records(records) => {
                    records.sequence_numbers = (0..records.row_count)
                        .map(|row| self.next_child(cell, records.sequence_numbers.get(row)))
                        .collect();
                }
                Message::Signal(
                    Signal::Retraction {
                        sequence_number, ..
                    }
                    | Signal::Deletion {
                        sequence_number, ..
                    },
                ) => *sequence_number = self.next_child(cell, *sequence_number),
                _ => {}
            }
        }
    }

    #[inline]
    fn next_child(&mut self, cell: usize, parent: SequenceNumber) -> SequenceNumber {
        let is_same_parent = self.last_parent.replace(parent) == Some(parent);
        self.child_index = if is_same_parent {
            self.child_index + 1
        } else {
            0
        };
        parent.derive_child(cell, self.child_index)
    }
}

/// The items of one channel that remain to be merged.
pub(crate) struct MergeInput {
    channel: usize,
    destination: Destination,
    items: VecDeque<Item>,
    /// The first row of the first item that has not been merged.
    next_row: usize,
}

impl MergeInput {
    pub fn new(channel: usize, destination: Destination, items: Vec<Item>) -> Self {
        Self {
            channel,
            destination,
            items: items.into(),
            next_row: 0,
        }
    }
}

/// Merges `inputs` by sequence number. Consecutive rows for one destination become one batch, which
/// ends once it has `batch_rows` rows.
pub(crate) fn merge_inputs(
    mut inputs: Vec<MergeInput>,
    batch_rows: usize,
) -> Result<Vec<(Destination, Item)>, CellError> {
    let mut merged = Vec::new();
    let mut pending = PendingBatch::default();
    let mut last_channel = 0;
    loop {
        inputs.retain(|input| !input.items.is_empty());
        let list_heads = || {
            inputs
                .iter()
                .enumerate()
                .map(|(index, input)| (get_sort_key(&input.items[0], input.next_row), index))
        };
        let Some(first_head) = list_heads().min() else {
            break;
        };
        let second_head = list_heads().filter(|head| *head != first_head).min();
        let (_, index) = first_head;
        let input = &mut inputs[index];

        let Item::Unstaged(records) = &input.items[0] else {
            pending.flush_into(&mut merged)?;
            match (merged.last_mut(), input.items.pop_front()) {
                // A release and a reset for one record are one command, even from two triggers.
                (Some((destination, Item::Control(first))), Some(Item::Control(second)))
                    if *destination == input.destination
                        && first.sequence_number == second.sequence_number
                        && first.condition == second.condition
                        && last_channel != input.channel =>
                {
                    first.release |= second.release;
                    first.reset |= second.reset;
                }
                (_, item) => merged.extend(item.map(|item| (input.destination, item))),
            }
            last_channel = input.channel;
            continue;
        };

        if pending.rows.len() >= batch_rows || !pending.can_append(input.destination, records) {
            pending.flush_into(&mut merged)?;
        }
        let precedes_others = |&row: &usize| {
            second_head.is_none_or(|head| (get_sort_key(&input.items[0], row), index) < head)
        };
        let end_row = input.next_row
            + (input.next_row..records.row_count)
                .take_while(precedes_others)
                .count();
        pending.append_rows(input, records, input.next_row..end_row);
        input.next_row = end_row;
        if end_row == records.row_count {
            pending
                .open_batches
                .retain(|open| open.channel != input.channel);
            input.items.pop_front();
            input.next_row = 0;
        }
    }
    pending.flush_into(&mut merged)?;
    Ok(merged)
}

/// A batch that is being assembled for one destination, from the rows of several input batches.
#[derive(Default)]
struct PendingBatch {
    destination: Option<Destination>,
    batches: Vec<Records>,
    open_batches: Vec<OpenBatch>,
    /// The index in `batches` and the row, as [`Records::interleave`] takes them.
    rows: Vec<(usize, usize)>,
}

/// An input batch that has more rows to merge.
struct OpenBatch {
    channel: usize,
    batch_index: usize,
}

impl PendingBatch {
    fn can_append(&self, destination: Destination, records: &Records) -> bool {
        let is_compatible = |first: &Records| {
            first.origin == records.origin && first.cumulative_id() == records.cumulative_id()
        };
        self.destination == Some(destination) && self.batches.first().is_some_and(is_compatible)
    }

    fn append_rows(&mut self, input: &MergeInput, records: &Records, rows: Range<usize>) {
        let batch_index = match self
            .open_batches
            .iter()
            .find(|open| open.channel == input.channel)
        {
            Some(open) => open.batch_index,
            None => {
                let batch_index = self.batches.len();
                self.open_batches.push(OpenBatch {
                    channel: input.channel,
                    batch_index,
                });
                self.batches.push(records.clone());
                batch_index
            }
        };
        self.destination = Some(input.destination);
        self.rows.extend(rows.map(|row| (batch_index, row)));
    }

    fn flush_into(&mut self, merged: &mut Vec<(Destination, Item)>) -> Result<(), CellError> {
        let Self {
            destination: Some(destination),
            batches,
            rows,
            ..
        } = std::mem::take(self)
        else {
            return Ok(());
        };
        let records = match &batches[..] {
            [only] => only.slice(rows[0].1, rows.len()),
            _ => Records::interleave(&batches, &rows)?,
        };
        merged.push((destination, Item::Unstaged(records)));
        Ok(())
    }
}
