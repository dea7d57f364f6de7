//! The ordered half of `file_sink`. A run writes one output through [`Sink`], and a daemon delivers
//! independent batches through [`PositionedSink`].

use std::io;
use std::path::PathBuf;

use weir_core::state::StoredBatch;
use weir_core::{BuildContext, CellError, Delivery, PositionedSink, Sink};
use weir_formats::Encoder;

use super::append;
use super::destination::{Destination, is_special_file};
use super::stage::{OutputFormat, StagedBatch};

pub struct FileSink {
    /// `None` for standard output.
    path: Option<PathBuf>,
    output: OutputFormat,
    encoder: Encoder,
    destination: Option<Destination>,
    /// In a run, the header until it is written.
    pending_header: Vec<u8>,
    /// In a run, whether a batch of an `OutputKind::Document` has been written.
    has_rows: bool,
    /// In a daemon, the last header that was written to the current `destination`.
    delivered_header: Option<Vec<u8>>,
    is_serving: bool,
}

impl FileSink {
    pub fn new(
        path: Option<PathBuf>,
        output: OutputFormat,
        encoder: Encoder,
        context: &BuildContext<'_>,
    ) -> Self {
        let pending_header = match &encoder {
            Encoder::Rows(encoder) => encoder.encode_header(),
            Encoder::Document(_) => Vec::new(),
        };
        Self {
            path,
            output,
            encoder,
            destination: None,
            pending_header,
            has_rows: false,
            delivered_header: None,
            is_serving: context.is_serving,
        }
    }

    fn wrap_error(&self, error: io::Error) -> CellError {
        match &self.path {
            Some(path) => CellError::io("write", path.display())(error),
            None => CellError::io("write", "standard output")(error),
        }
    }

    fn open_destination(&self) -> Result<Destination, CellError> {
        Destination::open(self.path.as_deref()).map_err(|error| self.wrap_error(error))
    }

    fn write_bytes(&mut self, bytes: &[u8]) -> Result<(), CellError> {
        let Some(destination) = &mut self.destination else {
            return Ok(());
        };
        let result = destination.write(bytes);
        result.map_err(|error| self.wrap_error(error))
    }

    fn compress_and_write(&mut self, bytes: Vec<u8>) -> Result<(), CellError> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.write_bytes(&self.output.compress(bytes)?)
    }

    fn write_pending_header(&mut self) -> Result<(), CellError> {
        let header = std::mem::take(&mut self.pending_header);
        self.compress_and_write(header)
    }

    /// Delivers to standard output, a pipe or a device, where no position can be checked.
    fn deliver_to_stream(&mut self, header: Vec<u8>, body: &[u8]) -> Result<Delivery, CellError> {
        if self.destination.is_none() {
            self.destination = Some(self.open_destination()?);
        }
        let is_header_written = self.delivered_header.as_ref() == Some(&header);
        let prefix: &[u8] = if is_header_written { &[] } else { &header };
        if let Err(error) = self.write_bytes(&[prefix, body].concat()) {
            // The next reader of a pipe gets the header and this batch again.
            self.destination = None;
            self.delivered_header = None;
            return Err(error);
        }
        self.delivered_header = Some(header);
        Ok(Delivery::Done(Vec::new()))
    }
}

impl Sink for FileSink {
    type Batch = StagedBatch;

    fn open(&mut self) -> Result<(), CellError> {
        match self.path.as_deref().filter(|_| self.is_serving) {
            None => self.destination = Some(self.open_destination()?),
            // Opening a pipe would block until it has a reader.
            Some(path) if is_special_file(path) => {}
            // A daemon opens the file for each delivery, so this only checks that it is writable.
            Some(path) if self.output.is_appendable() => {
                append::open_for_append(path).map_err(|error| self.wrap_error(error))?;
            }
            Some(_) => drop(self.open_destination()?),
        }
        Ok(())
    }

    fn write(&mut self, batch: StagedBatch) -> Result<(), CellError> {
        self.write_pending_header()?;
        match (batch, &mut self.encoder) {
            (StagedBatch::Final(bytes), _) => self.write_bytes(&bytes),
            (StagedBatch::Uncompressed(mut bytes), Encoder::Rows(encoder)) => {
                if !self.has_rows && !bytes.is_empty() {
                    encoder.adjust_first_batch(&mut bytes);
                    self.has_rows = true;
                }
                self.compress_and_write(bytes)
            }
            (StagedBatch::Records(records), Encoder::Document(encoder)) => {
                let bytes = encoder.write_batch(&records)?;
                self.compress_and_write(bytes)
            }
            _ => Err(CellError::Internal(
                "the stage and the encoder of a `file_sink` disagree".into(),
            )),
        }
    }

    fn flush(&mut self) -> Result<(), CellError> {
        let Encoder::Document(encoder) = &mut self.encoder else {
            return Ok(());
        };
        let bytes = encoder.flush();
        self.compress_and_write(bytes)
    }

    fn finish(&mut self) -> Result<(), CellError> {
        self.write_pending_header()?;
        let footer = match &mut self.encoder {
            Encoder::Rows(encoder) => encoder.encode_footer(self.has_rows),
            Encoder::Document(encoder) => encoder.finish()?,
        };
        // An empty footer is compressed too, so that an output without rows is a valid archive.
        self.write_bytes(&self.output.compress(footer)?)?;
        match &self.destination {
            Some(destination) => destination.sync().map_err(|error| self.wrap_error(error)),
            None => Ok(()),
        }
    }

    fn commit(&mut self) -> Result<(), CellError> {
        match self.destination.take() {
            Some(destination) => destination.commit().map_err(|error| self.wrap_error(error)),
            None => Ok(()),
        }
    }

    fn as_positioned(&mut self) -> Option<&mut dyn PositionedSink> {
        Some(self)
    }
}

impl PositionedSink for FileSink {
    fn deliver(&mut self, batch: &StoredBatch, position: &[u8]) -> Result<Delivery, CellError> {
        // The batch may be from before a reload, so its fields may differ from the sink's.
        let encoded = self.output.encode_stored_batch(batch)?;
        let result = match self.path.as_deref() {
            Some(path) if !self.output.is_appendable() || !is_special_file(path) => {
                self.output.deliver_to_file(path, position, encoded)
            }
            _ => return self.deliver_to_stream(encoded.header, &encoded.body),
        };
        result.map_err(|error| self.wrap_error(error))
    }
}
