//! The traits that a cell implements.
//!
//! A cell has up to two halves. Its [`Stage`] processes each batch independently, on any worker
//! thread. Its [`Cell`] receives the stage's output in input order, and owns the [`CellState`].

mod erased;
mod output;
mod state;

pub use erased::{DynCell, DynStage, ErasedBatch, erase_cell, erase_stage};
pub use output::{Output, RecordCounts};
pub use state::{
    CellState, IterationPlan, IterativeCell, MergeableState, QueryableState, ResultStream,
    StateQuery, stream_messages,
};

use crate::error::CellError;
use crate::message::{Control, Signal};
use crate::records::Records;
use crate::sides::Side;
use crate::workers::Workers;

/// The input of a cell on which a batch arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Port {
    /// Any ordinary route.
    Main,
    /// The route from the cell named in [`CellDependencies::table`](crate::CellDependencies::table).
    Table,
}

/// The stateless half of a cell. It runs on the thread that produced the batch, while the batch is
/// in that core's cache.
///
/// Batches arrive concurrently and in any order. The engine restores the input order of the
/// messages that a stage sends and of the values that it returns.
pub trait Stage: Send + Sync {
    /// The value that the stage passes to its [`Cell`]. A stage with no cell uses
    /// [`Infallible`](std::convert::Infallible).
    type Output: Send + 'static;

    /// Sends to `output` the messages that need no state, and returns the cell's input, if any.
    ///
    /// # Errors
    ///
    /// An error stops the system. Send a bad record to `output` as a rejected row instead.
    fn prepare(
        &self,
        port: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<Self::Output>>, CellError>;
}

/// The output of a [`Stage`], with its size for flow control.
pub struct Prepared<T> {
    /// The value for the cell.
    pub value: T,
    /// The memory that `value` occupies while it is queued.
    pub byte_count: usize,
}

impl<T> Prepared<T> {
    /// Wraps a `value` of approximately `byte_count` bytes.
    pub fn new(value: T, byte_count: usize) -> Self {
        Self { value, byte_count }
    }
}

/// A message for a [`Cell`] whose batches have the type `B`.
pub enum Input<B> {
    /// A batch of records, as the cell's stage returned it.
    Data(B),
    /// A release or reset.
    Control(Control),
    /// Information about an input stream. The engine also forwards it downstream.
    Signal(Signal),
}

/// The stateful half of a cell: a synchronous state machine that reads no clock and does no I/O.
///
/// An error from any method stops the system. A daemon then restores it from its last checkpoint.
pub trait Cell: Send {
    /// The [`Stage::Output`] of the cell's stage, or [`Records`] if it has no stage.
    type Batch: Send + 'static;

    /// Processes one message.
    ///
    /// # Errors
    /// Fails only if the cell cannot continue. An invalid record is rejected in the output instead.
    fn handle_input(
        &mut self,
        input: Input<Self::Batch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError>;

    /// Advances to [`Context::now`]. It is called after the last message of each epoch.
    ///
    /// # Errors
    /// Fails only if the cell cannot continue.
    fn advance_time(&mut self, _context: &mut Context<'_>) -> Result<(), CellError> {
        Ok(())
    }

    /// Declares that `side` of a cell with [`sides`](crate::CellDependencies::sides) will never have
    /// another record. It is not called in a system with checkpoints, which may resume with more input.
    fn end_side(&mut self, _side: Side) {}

    /// Processes the end of all inputs.
    ///
    /// # Errors
    /// Fails only if the cell cannot continue.
    fn finish(&mut self, _context: &mut Context<'_>) -> Result<(), CellError> {
        Ok(())
    }

    /// Sends the next part of a large output, and returns whether there was one.
    ///
    /// After each of the calls above, the engine repeats this call until it returns `false`, and
    /// waits for downstream capacity in between.
    ///
    /// # Errors
    /// Fails only if the cell cannot continue.
    fn poll_output(&mut self, _context: &mut Context<'_>) -> Result<bool, CellError> {
        Ok(false)
    }

    /// Returns the state, for checkpoints and queries. The engine uses it only between epochs.
    fn state(&mut self) -> &mut dyn CellState;
}

/// The environment of one call to a [`Cell`].
pub struct Context<'a> {
    /// Collects the cell's messages and record counts.
    pub output: &'a mut Output,
    /// The time of the epoch, in microseconds since 1970. It is the arrival time of its records.
    pub now: i64,
    /// The clock for expiry, in microseconds. It stops while the system cannot accept records, and
    /// never decreases. Only differences between its values are meaningful.
    pub active_time: i64,
    /// The thread pool for parallel work.
    pub workers: &'a Workers,
}
