//! Type erasure for sinks, and the defaults for a sink that tracks no position.

use std::sync::Arc;

use weir_expr::Fields;

use super::{Delivery, Fence, PositionedSink, Sink};
use crate::cell::{DynStage, ErasedBatch, Output, Port};
use crate::error::CellError;
use crate::key_condition::KeyValues;
use crate::records::Records;
use crate::state::StoredBatch;

/// A sink of any batch type, as the runtime holds it. It has the methods of [`Sink`] and of
/// [`PositionedSink`], whether or not the wrapped sink tracks a position.
pub struct DynSink(Box<dyn Sink<Batch = ErasedBatch>>);

impl DynSink {
    /// Wraps a sink whose batch type is the output of its stage, or with no stage, the input as it
    /// was routed. It works in a daemon only if it implements [`PositionedSink`].
    pub fn new(sink: impl Sink + 'static) -> Self {
        Self::from_erased(DowncastingSink(sink))
    }

    /// Wraps a sink that has no stage, and whose input has `fields`.
    pub fn from_row_sink(fields: Fields, sink: impl Sink<Batch = StoredBatch> + 'static) -> Self {
        Self::from_erased(RowSink { fields, sink })
    }

    /// Wraps a sink that accepts erased batches, such as a decorator of another `DynSink`.
    pub fn from_erased(sink: impl Sink<Batch = ErasedBatch> + 'static) -> Self {
        Self(Box::new(sink))
    }

    /// Passes `batch` through `stage`, and writes the result. `origin_name` names the rows' origin.
    ///
    /// # Errors
    ///
    /// Returns the error of the stage or of [`Sink::write`].
    pub fn write_stored_batch(
        &mut self,
        stage: Option<&DynStage>,
        batch: &StoredBatch,
        origin_name: &Arc<str>,
    ) -> Result<(), CellError> {
        let records = batch.to_records(&batch.fields, origin_name, 1);
        let Some(stage) = stage else {
            return self.write(ErasedBatch::new(records));
        };
        match stage.prepare(Port::Main, records, &mut Output::default())? {
            Some(prepared) => self.write(prepared.value),
            None => Ok(()),
        }
    }

    /// See [`Sink::open`].
    pub fn open(&mut self) -> Result<(), CellError> {
        self.0.open()
    }

    /// See [`Sink::write`].
    pub fn write(&mut self, batch: ErasedBatch) -> Result<(), CellError> {
        self.0.write(batch)
    }

    /// See [`Sink::delete_rows`].
    pub fn delete_rows(&mut self, keys: &KeyValues) -> Result<(), CellError> {
        self.0.delete_rows(keys)
    }

    /// See [`Sink::flush`].
    pub fn flush(&mut self) -> Result<(), CellError> {
        self.0.flush()
    }

    /// See [`Sink::finish`].
    pub fn finish(&mut self) -> Result<(), CellError> {
        self.0.finish()
    }

    /// See [`Sink::commit`].
    pub fn commit(&mut self) -> Result<(), CellError> {
        self.0.commit()
    }

    /// See [`PositionedSink::deliver`].
    pub fn deliver(&mut self, batch: &StoredBatch, position: &[u8]) -> Result<Delivery, CellError> {
        match self.0.as_positioned() {
            Some(sink) => sink.deliver(batch, position),
            None => Err(CellError::Data(
                "this type of sink does not work in a daemon".into(),
            )),
        }
    }

    /// See [`PositionedSink::create_position`].
    pub fn create_position(&mut self) -> Result<Vec<u8>, CellError> {
        match self.0.as_positioned() {
            Some(sink) => sink.create_position(),
            None => Ok(Vec::new()),
        }
    }

    /// See [`PositionedSink::count_refused_rows`].
    pub fn count_refused_rows(&mut self, position: &[u8]) -> u64 {
        match self.0.as_positioned() {
            Some(sink) => sink.count_refused_rows(position),
            None => 0,
        }
    }

    /// See [`PositionedSink::set_run_position`].
    pub fn set_run_position(&mut self, position: &[u8]) {
        if let Some(sink) = self.0.as_positioned() {
            sink.set_run_position(position);
        }
    }

    /// See [`PositionedSink::set_fence`].
    pub fn set_fence(&mut self, fence: Fence) {
        if let Some(sink) = self.0.as_positioned() {
            sink.set_fence(fence);
        }
    }

    /// See [`PositionedSink::probe`].
    pub fn probe(&mut self) -> Result<(), CellError> {
        match self.0.as_positioned() {
            Some(sink) => sink.probe(),
            None => Ok(()),
        }
    }
}

/// Downcasts each batch to the batch type of `S`.
struct DowncastingSink<S>(S);

impl<S: Sink> Sink for DowncastingSink<S> {
    type Batch = ErasedBatch;

    fn open(&mut self) -> Result<(), CellError> {
        self.0.open()
    }

    fn write(&mut self, batch: ErasedBatch) -> Result<(), CellError> {
        self.0.write(batch.downcast()?)
    }

    fn delete_rows(&mut self, keys: &KeyValues) -> Result<(), CellError> {
        self.0.delete_rows(keys)
    }

    fn flush(&mut self) -> Result<(), CellError> {
        self.0.flush()
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.0.finish()
    }

    fn commit(&mut self) -> Result<(), CellError> {
        self.0.commit()
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        self.0.as_positioned()
    }
}

/// Attaches `fields` to routed records. If `sink` tracks no position, it also delivers the batches
/// of the outbox at least once.
struct RowSink<S> {
    fields: Fields,
    sink: S,
}

impl<S: Sink<Batch = StoredBatch>> Sink for RowSink<S> {
    type Batch = ErasedBatch;

    fn open(&mut self) -> Result<(), CellError> {
        self.sink.open()
    }

    fn write(&mut self, batch: ErasedBatch) -> Result<(), CellError> {
        let records: Records = batch.downcast()?;
        self.sink
            .write(StoredBatch::from_records(&self.fields, &records))
    }

    fn delete_rows(&mut self, keys: &KeyValues) -> Result<(), CellError> {
        self.sink.delete_rows(keys)
    }

    fn flush(&mut self) -> Result<(), CellError> {
        self.sink.flush()
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.sink.finish()
    }

    fn commit(&mut self) -> Result<(), CellError> {
        self.sink.commit()
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        if self.sink.as_positioned().is_some() {
            self.sink.as_positioned()
        } else {
            Some(self)
        }
    }
}

impl<S: Sink<Batch = StoredBatch>> PositionedSink for RowSink<S> {
    fn deliver(&mut self, batch: &StoredBatch, _position: &[u8]) -> Result<Delivery, CellError> {
        self.sink.write(batch.clone())?;
        self.sink.flush()?;
        Ok(Delivery::Done(Vec::new()))
    }
}
