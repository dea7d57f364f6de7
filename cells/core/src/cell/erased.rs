//! Type erasure, so that the engine can carry the batches of any cell.
//!
//! The constructors of [`BuiltCell`](crate::BuiltCell) check at compile time that a stage and its
//! cell agree on the batch type, and then erase it here.

use std::any::{Any, type_name};
use std::sync::Arc;

use super::output::Output;
use super::state::CellState;
use super::{Cell, Context, Input, Port, Prepared, Stage};
use crate::error::CellError;
use crate::records::Records;
use crate::sides::Side;

/// A stage of any output type.
pub type DynStage = dyn Stage<Output = ErasedBatch>;

/// A cell of any batch type.
pub type DynCell = dyn Cell<Batch = ErasedBatch>;

/// A batch in transit between a stage and its cell.
pub struct ErasedBatch(Box<dyn Any + Send>);

impl ErasedBatch {
    /// Erases the type of `value`.
    pub fn new(value: impl Any + Send) -> Self {
        Self(Box::new(value))
    }

    /// Returns the value.
    ///
    /// # Errors
    ///
    /// Fails if the value is not a `T`.
    pub fn downcast<T: Any>(self) -> Result<T, CellError> {
        match self.0.downcast() {
            Ok(value) => Ok(*value),
            Err(_) => Err(CellError::Internal(format!(
                "expected a batch of type {}",
                type_name::<T>()
            ))),
        }
    }
}

/// Erases the output type of `stage`.
pub fn erase_stage<S: Stage + 'static>(stage: Arc<S>) -> Arc<DynStage> {
    Arc::new(ErasedStage(stage))
}

/// Erases the batch type of `cell`.
pub fn erase_cell(cell: impl Cell + 'static) -> Box<DynCell> {
    Box::new(ErasedCell(cell))
}

struct ErasedStage<S>(Arc<S>);

impl<S: Stage> Stage for ErasedStage<S> {
    type Output = ErasedBatch;

    fn prepare(
        &self,
        port: Port,
        records: Records,
        output: &mut Output,
    ) -> Result<Option<Prepared<ErasedBatch>>, CellError> {
        let prepared = self.0.prepare(port, records, output)?;
        Ok(prepared.map(|batch| Prepared::new(ErasedBatch::new(batch.value), batch.byte_count)))
    }
}

struct ErasedCell<C>(C);

impl<C: Cell> Cell for ErasedCell<C> {
    type Batch = ErasedBatch;

    fn handle_input(
        &mut self,
        input: Input<ErasedBatch>,
        context: &mut Context<'_>,
    ) -> Result<(), CellError> {
        let input = match input {
            Input::Data(batch) => Input::Data(batch.downcast()?),
            Input::Control(control) => Input::Control(control),
            Input::Signal(signal) => Input::Signal(signal),
        };
        self.0.handle_input(input, context)
    }

    fn advance_time(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.0.advance_time(context)
    }

    fn end_side(&mut self, side: Side) {
        self.0.end_side(side);
    }

    fn finish(&mut self, context: &mut Context<'_>) -> Result<(), CellError> {
        self.0.finish(context)
    }

    fn poll_output(&mut self, context: &mut Context<'_>) -> Result<bool, CellError> {
        self.0.poll_output(context)
    }

    fn state(&mut self) -> &mut dyn CellState {
        self.0.state()
    }
}
