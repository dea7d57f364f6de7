//! The machinery that text formats share. A [`Decoder`] locates the values in a [`TextChunk`], and
//! a [`RecordsBuilder`] converts them to columns.

mod builder;
mod chunk;
mod column;
mod metadata;

use std::any::Any;
use std::ops::Range;

pub(crate) use builder::MalformedRecord;
pub use builder::RecordsBuilder;
pub use chunk::TextChunk;
pub use column::ValueSyntax;
pub use metadata::{MessageMetadata, MetadataValue};
use weir_core::{CellError, Output};

use crate::error::MessageError;

/// The maximum length of a record in bytes. It also bounds the search for a closing quote.
pub const MAX_RECORD_BYTES: usize = 16 << 20;
/// How many bytes of a longer record are kept in the rejected record.
pub const OVERSIZED_PREFIX_BYTES: usize = 1024;
/// The rejection message for a record that exceeds [`MAX_RECORD_BYTES`].
pub const OVERSIZED_MESSAGE: &str = "the record is longer than the limit of 16 MiB";
/// The number of bytes that follow the text of a chunk, so that vector loads stay in bounds.
pub const PADDING: usize = 64;

/// The byte range of a record or a value in a [`TextChunk`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// The offset of the first byte.
    pub start: u32,
    /// The offset after the last byte.
    pub end: u32,
}

impl Span {
    /// The span of a value that a record does not have.
    pub const ABSENT: Self = Self { start: 0, end: 0 };

    /// Creates a span from offsets that fit 32 bits, as all offsets in a chunk do.
    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Self {
        Self {
            start: start as u32,
            end: end as u32,
        }
    }

    /// Converts to a range for indexing.
    #[inline(always)]
    pub fn to_range(self) -> Range<usize> {
        self.start as usize..self.end as usize
    }
}

/// The progress of [`Decoder::scan_records`] through a record that spans several blocks.
#[derive(Default)]
pub struct ScanState(Option<Box<dyn Any + Send>>);

impl ScanState {
    /// Returns the decoder's state, which starts as `T::default()`.
    pub fn get_or_default<T: Any + Send + Default>(&mut self) -> &mut T {
        self.0.take_if(|state| !state.is::<T>());
        let state = self.0.get_or_insert_with(|| Box::new(T::default()));
        state.downcast_mut().expect("the state has type `T`")
    }
}

/// Decodes the text of one input. All workers call it concurrently, once for each chunk.
///
/// The provided methods suit a format with one record on each line.
pub trait Decoder: Send + Sync {
    /// Returns the records and rejected records of `chunk`.
    ///
    /// # Errors
    ///
    /// Fails only for an internal error. A malformed record is rejected in the output.
    fn decode(&self, chunk: &TextChunk<'_>) -> Result<Output, CellError>;

    /// Returns the byte that ends a line.
    fn newline(&self) -> u8 {
        b'\n'
    }

    /// Returns an offset near the end of `block` that is certain to be a record boundary. `pending`
    /// is the text between the previous boundary and `block`.
    fn find_boundary(&self, _pending: &[u8], block: &[u8]) -> Option<usize> {
        memchr::memrchr(b'\n', block).map(|index| index + 1)
    }

    /// Returns the length of the complete records at the start of `text`, in which
    /// [`Self::find_boundary`] has found no boundary. The next call with this `state` must get the
    /// remainder of `text`, followed by new input.
    fn scan_records(&self, _state: &mut ScanState, _text: &[u8]) -> usize {
        0
    }

    /// Appends `body`, a broker message that is not blank, to `text` as input for [`Self::decode`].
    /// Records that could corrupt the next message are omitted and added to `malformed`.
    ///
    /// # Errors
    ///
    /// Fails if `body` cannot be split into records. The whole message is then rejected.
    fn append_message(
        &self,
        body: &[u8],
        text: &mut Vec<u8>,
        _malformed: &mut Vec<MalformedText>,
    ) -> Result<(), MessageError> {
        text.extend_from_slice(body);
        Ok(())
    }
}

/// A record that [`Decoder::append_message`] has removed from a message.
pub struct MalformedText {
    /// The text of the record.
    pub record: Vec<u8>,
    /// The rejection message.
    pub message: String,
}
