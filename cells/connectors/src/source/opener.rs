//! Creates the reader for one file of a `file_source`.

use std::path::Path;
use std::sync::Arc;

use encoding_rs::Encoding;
use weir_core::{CellError, CellId, Chunk, FileOffset, Origin, PartitionId, PartitionReader};
use weir_formats::{
    BatchChunkReader, ChunkReader, DecodeContext, Format, FormatError, FormatRegistry, GrowingTail,
    Input, InputKind, InputNames, ReadOptions, TextInput,
};

use super::format_id::FormatId;

/// Selects the format of each file of a source.
#[derive(Clone)]
pub struct FormatSelector {
    /// The formats that can be read.
    pub registry: FormatRegistry,
    /// The format that the key `format` names. It overrides the extension.
    pub explicit_format: Option<Arc<dyn Format>>,
}

impl FormatSelector {
    pub fn select_format(&self, path: &Path) -> Arc<dyn Format> {
        match &self.explicit_format {
            Some(format) => format.clone(),
            None => self.registry.find_by_path(path),
        }
    }
}

/// The settings that all files of a source share.
#[derive(Clone)]
pub struct FileOpener {
    pub formats: FormatSelector,
    pub encoding: Option<&'static Encoding>,
    pub context: DecodeContext,
    pub input_names: InputNames,
}

/// Which part of a file to read, and how.
pub struct ReadRequest<'a> {
    pub path: &'a Path,
    pub format: FormatId,
    pub partition: u32,
    pub from: FileOffset,
    pub chunk_bytes: usize,
    /// Set if the file may end in the middle of a record that is still being written.
    pub tail: Option<Arc<GrowingTail>>,
}

/// The reader of a file that has no rows and no header.
struct EmptyReader;

impl PartitionReader for EmptyReader {
    fn next(&self, _buffer: &mut Vec<u8>) -> Option<Chunk> {
        None
    }
}

impl FileOpener {
    pub fn select_format_id(&self, path: &Path) -> FormatId {
        FormatId::from_format(&*self.formats.select_format(path))
    }

    fn find_format(&self, id: FormatId) -> Option<&dyn Format> {
        let mut formats = self.formats.registry.iter().map(|format| &**format);
        formats.rfind(|format| FormatId::from_format(*format) == id)
    }

    fn get_input_kind(&self, format: FormatId) -> Option<InputKind> {
        self.find_format(format)?.descriptor().input
    }

    /// Whether a file in this format can be read while it is being written.
    pub fn can_read_growing_file(&self, format: FormatId) -> bool {
        self.get_input_kind(format) == Some(InputKind::Lines)
    }

    /// Returns the encoding from which the bytes of a file in this format are transcoded.
    pub fn get_file_encoding(&self, format: FormatId) -> Option<&'static Encoding> {
        self.encoding
            .filter(|_| self.get_input_kind(format) != Some(InputKind::Batches))
    }

    pub fn open_reader(
        &self,
        input: Input,
        request: ReadRequest<'_>,
    ) -> Result<Arc<dyn PartitionReader>, CellError> {
        let name = self.input_names.format_name(request.path);
        self.create_reader(input, &name, request)
            .map_err(|error| error.into_cell_error(&name))
    }

    fn create_reader(
        &self,
        input: Input,
        name: &str,
        request: ReadRequest<'_>,
    ) -> Result<Arc<dyn PartitionReader>, FormatError> {
        // A followed file keeps the format with which an earlier run started to read it.
        let format = self.find_format(request.format).ok_or_else(|| {
            FormatError::malformed("the file was started in a format that is not registered")
        })?;
        let schema = &self.context.schema;
        let origin = Origin {
            name: name.into(),
            unit: Some(match format.descriptor().input {
                Some(InputKind::Batches) => "row",
                Some(InputKind::Document) => "record",
                _ => "line",
            }),
            partition: PartitionId {
                cell: CellId::from_name(&schema.cell_name),
                index: request.partition,
            },
        };
        if format.descriptor().has_binary_input() {
            let file_length = input.stored_length.unwrap_or(0);
            let batches = format.open_batches(input, tempfile::tempfile)?;
            let reader = BatchChunkReader::new(batches, schema, origin, request.from, file_length)?;
            return Ok(Arc::new(reader));
        }
        let mut input = format.convert_to_lines(input)?;
        let text_input = match request.tail {
            Some(_) => TextInput::GrowingFile(&mut input),
            None => TextInput::File(&mut input),
        };
        let Some(start) = format.create_decoder(text_input, &self.context)? else {
            if request.tail.is_none() && self.context.csv.has_header {
                tracing::warn!("{name} is empty: it has no header");
            }
            return Ok(Arc::new(EmptyReader));
        };
        let options = ReadOptions {
            cell_name: &schema.cell_name,
            origin,
            start_offset: request.from,
            chunk_bytes: request.chunk_bytes,
            tail: request.tail,
        };
        Ok(Arc::new(ChunkReader::new(input, start, options)?))
    }
}
