//! Hands out numbered blocks of an input to concurrent workers.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::input::{Availability, ByteStream, RemainingInput, fill_block};

pub enum BlockSource {
    /// Workers read in parallel, at offsets that follow from the block number.
    Seekable {
        file: File,
        range: Range<u64>,
        next_number: AtomicU64,
    },
    /// Workers read one at a time.
    Stream {
        /// `None` after the last block.
        cursor: Mutex<Option<StreamCursor>>,
        availability: Availability,
        bytes_read: Arc<AtomicU64>,
    },
}

pub struct StreamCursor {
    stream: ByteStream,
    next_number: u64,
}

pub struct Block {
    pub number: u64,
    pub length: io::Result<usize>,
    pub is_last: bool,
    /// How many stored bytes of the input have been read, including this block.
    pub stored_bytes_read: u64,
}

impl BlockSource {
    pub fn new(input: RemainingInput) -> Self {
        match input {
            RemainingInput::Seekable { file, start, end } => Self::Seekable {
                file,
                range: start..end,
                next_number: AtomicU64::new(0),
            },
            RemainingInput::Stream {
                stream,
                availability,
                bytes_read,
            } => Self::Stream {
                cursor: Mutex::new(Some(StreamCursor {
                    stream,
                    next_number: 0,
                })),
                availability,
                bytes_read,
            },
        }
    }

    pub fn is_seekable(&self) -> bool {
        matches!(self, Self::Seekable { .. })
    }

    /// Reduces `block_bytes` for a small file. The block stays one byte larger than the file, since
    /// a block that is not full marks the end.
    pub fn limit_block_size(&self, block_bytes: usize) -> usize {
        match self {
            Self::Seekable { range, .. } => block_bytes.min((range.end - range.start) as usize + 1),
            Self::Stream { .. } => block_bytes,
        }
    }

    /// Reads the next block into `buffer`, which must have the same length in every call.
    pub fn read_block(&self, buffer: &mut [u8]) -> Option<Block> {
        match self {
            Self::Seekable {
                file,
                range,
                next_number,
            } => {
                let number = next_number.fetch_add(1, Relaxed);
                let start = range.start + number * buffer.len() as u64;
                let length = buffer.len().min(range.end.checked_sub(start)? as usize);
                let result = file.read_exact_at(&mut buffer[..length], start);
                Some(Block {
                    number,
                    length: result.map(|()| length),
                    is_last: length < buffer.len(),
                    stored_bytes_read: start + length as u64,
                })
            }
            Self::Stream {
                cursor,
                availability,
                bytes_read,
            } => {
                let mut guard = cursor.lock();
                let mut cursor = guard.take()?;
                let number = cursor.next_number;
                let length = fill_block(&mut cursor.stream, buffer, *availability);
                let is_last = !matches!(length, Ok(1..));
                if !is_last {
                    cursor.next_number += 1;
                    *guard = Some(cursor);
                }
                Some(Block {
                    number,
                    length,
                    is_last,
                    stored_bytes_read: bytes_read.load(Relaxed),
                })
            }
        }
    }
}
