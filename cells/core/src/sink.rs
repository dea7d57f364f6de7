//! The protocol between a sink and the runtime. Sinks run on dedicated threads, so their calls may
//! block.

mod erased;

pub use erased::DynSink;

use crate::error::CellError;
use crate::key_condition::KeyValues;
use crate::state::StoredBatch;

/// An output of a system. Only [`write`](Self::write) is required.
///
/// | Caller | Calls after `open` |
/// |---|---|
/// | A run | `write` for each batch, `flush` while live input is idle, `finish`, `commit` |
/// | A daemon | `write` and `flush` for each batch of the outbox, until both succeed |
///
/// A daemon thus delivers at least once, to any sink built with
/// [`BuiltCell::sink`](crate::BuiltCell::sink). Implement [`PositionedSink`] for exactly once.
pub trait Sink: Send {
    /// The input of [`write`](Self::write): a [`StoredBatch`], or the output of the sink's stage.
    type Batch: Send + 'static;

    /// Prepares the destination. It is called before any input is read, so that a bad destination
    /// fails early.
    ///
    /// # Errors
    ///
    /// An error prevents the system from starting.
    fn open(&mut self) -> Result<(), CellError> {
        Ok(())
    }

    /// Writes or buffers `batch`.
    ///
    /// # Errors
    ///
    /// An error ends a run. A daemon retries the batch with back-off.
    fn write(&mut self, batch: Self::Batch) -> Result<(), CellError>;

    /// Deletes the rows that have the values of a row of `keys`, because their groups have
    /// disappeared. It is called in order with [`write`](Self::write), if the sink
    /// [`accepts_deletions`](crate::CellProperties::accepts_deletions). In a daemon it must be
    /// durable and idempotent.
    ///
    /// # Errors
    ///
    /// See [`write`](Self::write).
    fn delete_rows(&mut self, _keys: &KeyValues) -> Result<(), CellError> {
        Ok(())
    }

    /// Writes all buffered rows. A daemon then deletes them from its outbox, so they must be
    /// durable.
    ///
    /// # Errors
    ///
    /// See [`write`](Self::write).
    fn flush(&mut self) -> Result<(), CellError> {
        Ok(())
    }

    /// Completes the output at the end of a run's input. The default calls [`flush`](Self::flush).
    ///
    /// # Errors
    ///
    /// An error ends the run before any sink commits.
    fn finish(&mut self) -> Result<(), CellError> {
        self.flush()
    }

    /// Publishes the output of a run, once every cell has finished. A transactional sink that is
    /// dropped before this call must leave its destination unchanged.
    ///
    /// # Errors
    ///
    /// An error fails the run.
    fn commit(&mut self) -> Result<(), CellError> {
        Ok(())
    }

    /// Returns this sink if it tracks a position.
    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        None
    }
}

/// The capability of a sink to resume at a position, which the runtime stores atomically with the
/// removal of rows from the outbox. Only the sink interprets the bytes of a position.
pub trait PositionedSink {
    /// Writes `batch` at `position`, which is the last position that this sink returned. A daemon
    /// calls this instead of the sink's stage, [`Sink::write`] and [`Sink::flush`].
    ///
    /// After a crash the same arguments may be passed again, so delivery is exactly once if the
    /// sink can detect how much of `batch` it has written.
    ///
    /// # Errors
    ///
    /// After an error, the daemon retries with back-off.
    fn deliver(&mut self, batch: &StoredBatch, position: &[u8]) -> Result<Delivery, CellError>;

    /// Creates the initial position. It is stored before the first row, so every backup has it.
    ///
    /// # Errors
    ///
    /// Fails if the position cannot be encoded.
    fn create_position(&self) -> Result<Vec<u8>, CellError> {
        Ok(Vec::new())
    }

    /// Returns the number of rows that were reported as refused up to `position`.
    fn count_refused_rows(&self, _position: &[u8]) -> u64 {
        0
    }

    /// Called before the first [`Sink::write`] of a resumable run. `position` is from
    /// [`create_position`](Self::create_position), and is the same each time the run is resumed,
    /// so the sink can detect output that it has already committed.
    fn set_run_position(&mut self, _position: &[u8]) {}

    /// Called in a group of daemons, where a member that was suspended may deliver rows that
    /// another member has since delivered. An exactly-once sink locks out the other members, and
    /// then passes its position to `fence` before it writes.
    fn set_fence(&mut self, _fence: Fence) {}

    /// Checks that the destination is reachable. While its outbox is empty, a daemon repeats this
    /// call until it succeeds.
    ///
    /// # Errors
    ///
    /// The error appears in the sink's status.
    fn probe(&mut self) -> Result<(), CellError> {
        Ok(())
    }
}

/// Returns whether a position is still the sink's stored position.
pub type Fence = Box<dyn Fn(&[u8]) -> bool + Send>;

/// The outcome of [`PositionedSink::deliver`].
pub enum Delivery {
    /// The batch is durably written. The value is the position for the next batch.
    Done(Vec<u8>),
    /// The batch is incomplete. The caller stores this position, and delivers the batch again.
    Moved(Vec<u8>),
    /// The destination has permanently refused some rows. They are stored as rejected rows,
    /// atomically with `position`.
    Refused {
        /// The new position.
        position: Vec<u8>,
        /// Whether the other rows are as in [`Delivery::Done`], rather than [`Delivery::Moved`].
        is_done: bool,
        /// The rows that were refused since the previous position.
        rows: Vec<RefusedRow>,
    },
}

/// A row that a destination will not accept, however often it is sent.
#[derive(Clone, Debug)]
pub struct RefusedRow {
    /// The index of the row in its batch.
    pub index: usize,
    /// The destination's error message.
    pub cause: String,
}
