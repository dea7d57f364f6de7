//! The messages between cells, and the contracts that declare them.

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::ids::{CellId, PartitionId, ReleaseId};
use crate::key_condition::{KeyCondition, KeyValues};
use crate::records::Records;
use crate::sequence_number::SequenceNumber;

/// The message types that specs route by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MessageType {
    /// Data records.
    Record,
    /// The rows that an aggregate releases.
    AggregationResult,
    /// Commands an aggregate to emit its results.
    AggregationRelease,
    /// Commands an aggregate to discard its state.
    AggregationReset,
    /// Records that a cell rejected, with the reason.
    Rejected,
}

impl MessageType {
    /// All message types.
    pub const ALL: [Self; 5] = [
        Self::Record,
        Self::AggregationResult,
        Self::AggregationRelease,
        Self::AggregationReset,
        Self::Rejected,
    ];

    /// Returns the name that a spec uses in `route`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Record => "Record",
            Self::AggregationResult => "AggregationResult",
            Self::AggregationRelease => "AggregationRelease",
            Self::AggregationReset => "AggregationReset",
            Self::Rejected => "Rejected",
        }
    }

    /// Returns whether it is a control message, which has no rows.
    pub fn is_control(self) -> bool {
        matches!(self, Self::AggregationRelease | Self::AggregationReset)
    }

    /// Returns whether it is `Record` or `AggregationResult`.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Record | Self::AggregationResult)
    }
}

impl fmt::Display for MessageType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

/// The message types that a cell type receives and sends.
#[derive(Clone, Copy, Debug)]
pub struct Contract {
    /// The types that may be routed to it.
    pub receives: &'static [MessageType],
    /// The types that it may route.
    pub sends: &'static [MessageType],
}

impl Contract {
    /// The contract of a source.
    pub const SOURCE: Self = Self {
        receives: &[],
        sends: &[MessageType::Record, MessageType::Rejected],
    };
    /// The contract of a cell that transforms or filters records.
    pub const TRANSFORM: Self = Self {
        receives: &[MessageType::Record],
        ..Self::SOURCE
    };
    /// The contract of a cell that aggregates records and emits results on release.
    pub const AGGREGATE: Self = Self {
        receives: &[
            MessageType::Record,
            MessageType::AggregationRelease,
            MessageType::AggregationReset,
        ],
        sends: &[MessageType::AggregationResult, MessageType::Rejected],
    };
    /// The contract of a sink.
    pub const SINK: Self = Self {
        receives: &[MessageType::Record],
        sends: &[],
    };

    /// Returns whether the cell emits aggregation results instead of forwarding its input.
    pub fn is_aggregate(&self) -> bool {
        self.sends.contains(&MessageType::AggregationResult)
    }

    /// Returns whether `message` may be routed to the cell. A receiver of `Record` accepts all rows.
    pub fn accepts(&self, message: MessageType) -> bool {
        self.receives.contains(&if message.is_control() {
            message
        } else {
            MessageType::Record
        })
    }
}

/// A release, a reset, or both atomically.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    /// Whether to emit the results.
    pub release: bool,
    /// Whether to discard the state, after the release if there is one.
    pub reset: bool,
    /// The sequence number of the record that triggered it.
    pub sequence_number: SequenceNumber,
    /// Restricts the command to some groups. Only a cell that has
    /// [`CellProperties::key_fields`](crate::CellProperties::key_fields) receives one.
    pub condition: Option<KeyCondition>,
}

impl Control {
    /// Creates a command for all groups, which follows all other input of its epoch.
    pub fn new(release: bool, reset: bool) -> Self {
        Self {
            release,
            reset,
            sequence_number: SequenceNumber::END,
            condition: None,
        }
    }

    /// Sets the condition.
    pub fn with_condition(self, condition: Option<KeyCondition>) -> Self {
        Self { condition, ..self }
    }
}

/// Stream metadata. It follows the route of the rows, through every cell that forwards them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Signal {
    /// An aggregate retracts its cumulative releases, because a newer one follows or it was reset.
    Retraction {
        /// The last of the retracted releases.
        release: ReleaseId,
        /// Restricts the retraction to the rows whose
        /// [`CumulativeRelease::keys`](crate::CumulativeRelease::keys) match.
        condition: Option<KeyCondition>,
        /// Whether rows follow that count the same records again.
        replaced: bool,
        /// The sequence number of the message that caused it.
        sequence_number: SequenceNumber,
    },
    /// Corrections have removed some groups that an aggregate has sent in a cumulative release. It
    /// follows the first release without those groups.
    Deletion {
        /// The aggregate.
        cell: CellId,
        /// The fields that identify each group's row.
        keys: KeyValues,
        /// The sequence number of the message that caused it.
        sequence_number: SequenceNumber,
    },
    /// A partition has a new status.
    Partition(PartitionId, PartitionStatus),
    /// A window with live input reports how far its results have advanced, also when it has no rows to send.
    Watermark(Watermark),
}

/// The progress of a window's results in event time. It follows the rows that it covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Watermark {
    /// The window's results.
    pub partition: PartitionId,
    /// The earliest `window_start` that a later row can have.
    pub next_start: i64,
    /// The greatest `window_start` among the rows sent so far.
    pub last_start: i64,
}

/// Whether more records can be expected of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PartitionStatus {
    /// It has unread records, so it is never considered idle.
    Backlogged,
    /// It delivers records in real time, so it is idle while it delivers none.
    Live,
    /// It has delivered all its records.
    Ended,
}

/// Data of a typed topology: Rust values, which are opaque to the engine.
#[derive(Clone)]
pub struct NativeBatch {
    /// The values.
    pub payload: Arc<dyn Any + Send + Sync>,
    /// The number of records in `payload`.
    pub row_count: usize,
    /// The estimated memory size of `payload`.
    pub byte_count: usize,
}

/// One item of a channel between two cells.
#[derive(Clone)]
pub enum Message {
    /// `Record` or `AggregationResult`, whichever the sender's contract has.
    Records(Records),
    /// Records or results of a typed topology.
    Native(NativeBatch),
    /// `Rejected`.
    Rejected(Records),
    /// `AggregationRelease` and `AggregationReset`.
    Control(Control),
    /// Stream metadata.
    Signal(Signal),
    /// In a daemon: the rows that follow are of this release or reset. It goes to the store, and to no cell.
    AppliedCommand(AppliedCommand),
    /// In a daemon: the rows that follow are not of the last [`Message::AppliedCommand`]. Only a cell that also sends rows
    /// without a command needs it.
    EndOfCommand,
    /// In a daemon: with [`AppliedCommand::has_discards`], all groups that a reset discards. Otherwise, those that its release
    /// rejected.
    Discarded(Records),
    /// In a daemon: the `Rejected` rows for the groups of this release or reset whose results cannot be computed. They
    /// are stored with it, and go to no cell.
    RejectedResults(Records),
}

/// A release or reset that a cell has applied.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppliedCommand {
    /// The release number, starting at 1.
    pub number: u64,
    /// Whether results were sent.
    pub release: bool,
    /// Whether the state was discarded.
    pub reset: bool,
    /// Whether [`Message::Discarded`] has the groups.
    pub has_discards: bool,
    /// The text of the condition, if the command had one.
    pub condition: Option<String>,
}
