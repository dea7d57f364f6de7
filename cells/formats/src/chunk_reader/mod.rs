//! Splits a text input into chunks of complete records, for all workers concurrently.
//!
//! Each worker reads a block into its own buffer. Then, in block order, each worker prepends the
//! partial record that the previous block ended with, and saves its own. Only this framing step is
//! serial; reading a seekable file and decoding run in parallel.

mod blocks;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use blocks::{Block, BlockSource};
use parking_lot::{Condvar, Mutex};
use weir_core::{
    CellError, Chunk, FileOffset, Origin, Output, PartitionReader, RejectReason, RejectedBuilder,
    SequenceNumber,
};

use crate::decode::{
    Decoder, MAX_RECORD_BYTES, OVERSIZED_MESSAGE, OVERSIZED_PREFIX_BYTES, PADDING, ScanState,
    TextChunk,
};
use crate::format::DecoderStart;
use crate::input::Input;

/// Free bytes before a block, in which a partial record fits without moving the block.
const HEADROOM: usize = 4096;

/// The state that passes from each block to the next.
#[derive(Default)]
struct FramingState {
    next_block_number: u64,
    partial_record: Vec<u8>,
    scan_state: ScanState,
    /// Replaces `partial_record` while the rest of an oversized line is skipped.
    oversized_line: Option<OversizedLine>,
    /// The line on which `partial_record` starts.
    line: u64,
    /// The offset at which `partial_record` starts.
    offset: FileOffset,
    has_failed: bool,
}

/// A line longer than [`MAX_RECORD_BYTES`], which is not kept in memory.
struct OversizedLine {
    prefix: Vec<u8>,
    byte_count: u64,
}

/// The complete records that one block contributes.
struct Frame {
    /// The prefix of an oversized line that directly precedes `range`.
    oversized_prefix: Option<Vec<u8>>,
    range: Range<usize>,
    first_line: u64,
    line_count: u64,
}

/// The end of a file that is still being written. A partial record there is left for a later
/// reader.
#[derive(Default)]
pub struct GrowingTail {
    /// Whether the writer has had time to close a quoted cell that an earlier reader found open.
    pub is_quote_overdue: bool,
    /// Set by the reader if it leaves complete lines unread because they are inside a quoted cell.
    pub has_open_quote: AtomicBool,
}

/// The part of an input to read, and how to label its records.
pub struct ReadOptions<'a> {
    /// The name of the source cell, for rejected records.
    pub cell_name: &'a str,
    /// The origin of the records.
    pub origin: Origin,
    /// Where to start, relative to the first record.
    pub start_offset: FileOffset,
    /// The approximate size of a chunk.
    pub chunk_bytes: usize,
    /// Set if the input may end in the middle of a record that is still being written.
    pub tail: Option<Arc<GrowingTail>>,
}

/// Reads a text input.
pub struct ChunkReader {
    blocks: BlockSource,
    block_bytes: usize,
    decoder: Arc<dyn Decoder>,
    cell_name: String,
    origin: Origin,
    framing: Mutex<FramingState>,
    block_framed: Condvar,
    tail: Option<Arc<GrowingTail>>,
}

impl ChunkReader {
    /// Creates a reader for `input`, from which `start` was created.
    ///
    /// # Errors
    ///
    /// Fails if `input` cannot be read up to `options.start_offset`.
    pub fn new(
        mut input: Input,
        start: DecoderStart,
        options: ReadOptions<'_>,
    ) -> std::io::Result<Self> {
        let data_start = match start.header_end {
            Some(offset) => offset,
            None => input.find_text_start()?,
        };
        let header = &input.head()[..data_start.min(input.head().len())];
        let header_line_count = bytecount::count(header, start.decoder.newline()) as u64;
        let offset = options.start_offset;
        let blocks = BlockSource::new(input.into_remaining(data_start, offset.bytes)?);
        Ok(Self {
            block_bytes: blocks.limit_block_size(options.chunk_bytes),
            blocks,
            decoder: start.decoder,
            cell_name: options.cell_name.to_owned(),
            origin: options.origin,
            framing: Mutex::new(FramingState {
                line: 1 + header_line_count + offset.lines,
                offset,
                ..FramingState::default()
            }),
            block_framed: Condvar::new(),
            tail: options.tail,
        })
    }

    /// Joins the block in `buffer` with the partial record, and leaves complete records in
    /// `buffer`.
    fn frame_block(
        &self,
        block: Block,
        buffer: &mut Vec<u8>,
        state: &mut FramingState,
    ) -> Result<Frame, CellError> {
        let newline = self.decoder.newline();
        let is_final = block.is_last && self.tail.is_none();
        let length = block
            .length
            .map_err(CellError::io("read", &self.origin.name))?;
        let mut range = HEADROOM..HEADROOM + length;

        let mut oversized_line = None;
        if let Some(line) = &mut state.oversized_line {
            let line_end = memchr::memchr(newline, &buffer[range.clone()]);
            let skipped = line_end.map_or(range.len(), |index| index + 1);
            line.byte_count += skipped as u64;
            range.start += skipped;
            if line_end.is_some() || is_final {
                oversized_line = state.oversized_line.take();
            }
        }

        let partial_record = &mut state.partial_record;
        let scan_state = &mut state.scan_state;
        let input = &buffer[range.clone()];
        let boundary = if is_final {
            Some(input.len())
        } else {
            self.decoder.find_boundary(partial_record, input)
        };
        if let Some(boundary) = boundary {
            *scan_state = ScanState::default();
            let length = boundary + self.decoder.scan_records(scan_state, &input[boundary..]);
            let prefix = std::mem::replace(partial_record, input[length..].to_vec());
            let start = range.start.saturating_sub(prefix.len());
            buffer.splice(start..range.start, prefix.iter().copied());
            range = start..start + prefix.len() + length;
        } else {
            partial_record.extend_from_slice(input);
            let length = self.decoder.scan_records(scan_state, partial_record);
            buffer.splice(..0, partial_record.drain(..length));
            range = 0..length;
        }
        if let Some(tail) = &self.tail
            && block.is_last
        {
            let length = self.resolve_open_quote(tail, partial_record)?;
            buffer.splice(range.end..range.end, partial_record.drain(..length));
            range.end += length;
        }
        let oversized_bytes = oversized_line.as_ref().map_or(0, |line| line.byte_count);
        let byte_count = range.len() as u64 + oversized_bytes;
        if is_final && !range.is_empty() && buffer[range.end - 1] != newline {
            buffer[range.end] = newline;
            range.end += 1;
        }
        // The additional byte may be the carriage return of CRLF.
        if partial_record.len() > MAX_RECORD_BYTES + 1
            && memchr::memchr(newline, partial_record).is_none()
        {
            let line = std::mem::take(partial_record);
            *scan_state = ScanState::default();
            state.oversized_line = Some(OversizedLine {
                prefix: line[..OVERSIZED_PREFIX_BYTES].to_vec(),
                byte_count: line.len() as u64,
            });
        }

        let line_count = bytecount::count(&buffer[range.clone()], newline) as u64;
        let consumed_lines = line_count + u64::from(oversized_line.is_some());
        let pending_bytes = match &state.oversized_line {
            // The stored bytes of a stream do not correspond to the bytes of its text.
            _ if !self.blocks.is_seekable() => 0,
            Some(line) => line.byte_count,
            None => state.partial_record.len() as u64,
        };
        state.line += consumed_lines;
        state.offset.bytes += byte_count;
        state.offset.lines += consumed_lines;
        state.offset.read = block.stored_bytes_read - pending_bytes;
        Ok(Frame {
            oversized_prefix: oversized_line.map(|line| line.prefix),
            range,
            first_line: state.line - line_count,
            line_count,
        })
    }

    /// Returns how many bytes of `partial_record` to decode at the end of a growing file.
    ///
    /// Complete lines there follow a quote that is still open. It is a stray quote if it is overdue
    /// and most of these lines are valid records; otherwise it starts a multi-line cell that is
    /// partly written.
    fn resolve_open_quote(
        &self,
        tail: &GrowingTail,
        partial_record: &[u8],
    ) -> Result<usize, CellError> {
        let newline = self.decoder.newline();
        let Some(last_break) = memchr::memrchr(newline, partial_record) else {
            return Ok(0);
        };
        if tail.is_quote_overdue {
            let padded = [&partial_record[..=last_break], &[0; PADDING]].concat();
            let line_count = bytecount::count(partial_record, newline) as u64;
            let chunk = TextChunk::new(&padded, 1, line_count, &self.origin);
            let counts = self.decoder.decode(&chunk)?.counts;
            // The line with the quote is one of the rejected records.
            if 2 * counts.rejected <= counts.received {
                return Ok(last_break + 1);
            }
        }
        tail.has_open_quote.store(true, Relaxed);
        Ok(0)
    }

    fn decode_frame(&self, frame: Frame, buffer: &[u8]) -> Vec<Result<Output, CellError>> {
        let mut outputs = Vec::new();
        if let Some(prefix) = frame.oversized_prefix {
            let line = frame.first_line - 1;
            outputs.push(Ok(self.reject_oversized_line(line, &prefix)));
        }
        if frame.range.is_empty() {
            outputs.push(Ok(Output::default()));
        } else {
            let padded = &buffer[frame.range.start..frame.range.end + PADDING];
            let chunk = TextChunk::new(padded, frame.first_line, frame.line_count, &self.origin);
            outputs.push(self.decoder.decode(&chunk));
        }
        outputs
    }

    fn reject_oversized_line(&self, line: u64, prefix: &[u8]) -> Output {
        let mut output = Output::default();
        output.counts.received = 1;
        let mut rejected = RejectedBuilder::new(&self.cell_name, &self.origin);
        let number = SequenceNumber::from_line(line);
        rejected.push(number, RejectReason::Limit, OVERSIZED_MESSAGE, prefix);
        rejected.send(&mut output);
        output
    }
}

impl PartitionReader for ChunkReader {
    fn next(&self, buffer: &mut Vec<u8>) -> Option<Chunk> {
        // The additional byte is for a line break after the last record.
        buffer.resize(HEADROOM + self.block_bytes + 1 + PADDING, 0);
        let block_buffer = &mut buffer[HEADROOM..][..self.block_bytes];
        let block = self.blocks.read_block(block_buffer)?;
        let number = block.number;
        let progress = block.stored_bytes_read;

        let mut state = self.framing.lock();
        self.block_framed
            .wait_while(&mut state, |state| state.next_block_number != number);
        let frame = (!state.has_failed).then(|| self.frame_block(block, buffer, &mut state));
        state.next_block_number = number + 1;
        state.has_failed = !matches!(frame, Some(Ok(_)));
        let end = state.offset;
        drop(state);
        self.block_framed.notify_all();

        let outputs = match frame? {
            Ok(frame) => self.decode_frame(frame, buffer),
            Err(error) => vec![Err(error)],
        };
        Some(Chunk {
            number,
            progress,
            end,
            outputs: Box::new(outputs.into_iter()),
        })
    }
}
