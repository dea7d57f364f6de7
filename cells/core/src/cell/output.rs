//! The messages that a cell sends, and the counts that account for its records.

use std::ops::AddAssign;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::records::Records;

/// The messages and record counts of one call to a stage or a cell.
#[derive(Default)]
pub struct Output {
    /// The messages, in the order in which they were sent.
    pub messages: Vec<Message>,
    /// The outcome of each input record.
    pub counts: RecordCounts,
}

impl Output {
    /// Sends input records downstream, modified or not, and counts them as passed.
    pub fn pass_records(&mut self, records: Records) {
        self.counts.passed += records.row_count as u64;
        self.emit_records(records);
    }

    /// Sends rows that the cell computed, such as results.
    pub fn emit_records(&mut self, records: Records) {
        if records.row_count > 0 {
            self.counts.sent += records.row_count as u64;
            self.messages.push(Message::Records(records));
        }
    }

    /// Adds the messages and counts of `other`, such as those that a stage deferred to its cell.
    pub fn append(&mut self, mut other: Self) {
        self.messages.append(&mut other.messages);
        self.counts += other.counts;
    }
}

/// The outcomes of a cell's input records.
// Checkpoints store the fields in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Tally")]
pub struct RecordCounts {
    /// Input records. Each is counted in exactly one of the next five fields.
    pub received: u64,
    /// Records that were sent downstream.
    pub passed: u64,
    /// Records that were added to state, converted to a command, or written by a sink.
    pub absorbed: u64,
    /// Records that a condition excluded.
    pub filtered: u64,
    /// Records that were dropped as duplicates.
    pub duplicates: u64,
    /// Records that were sent as `Rejected`.
    pub rejected: u64,
    /// Rows that were sent as `Record` or `AggregationResult`.
    pub sent: u64,
}

impl RecordCounts {
    /// Returns whether every received record has exactly one outcome.
    pub fn is_balanced(&self) -> bool {
        self.received
            == self.passed + self.absorbed + self.filtered + self.duplicates + self.rejected
    }
}

impl AddAssign for RecordCounts {
    fn add_assign(&mut self, other: Self) {
        self.received += other.received;
        self.passed += other.passed;
        self.absorbed += other.absorbed;
        self.filtered += other.filtered;
        self.duplicates += other.duplicates;
        self.rejected += other.rejected;
        self.sent += other.sent;
    }
}
