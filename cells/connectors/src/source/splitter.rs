//! Splits a file or a pipe into request bodies of complete records, for `weir send`.

use std::io;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};

use weir_formats::csv::find_last_record_end;
use weir_formats::json::JsonLinesConverter;
use weir_formats::{Availability, ByteStream, FileType, MAX_RECORD_BYTES, fill_block};

use super::input::{get_regular_file_length, open_input};

/// The default capacity of a pipe.
const PIPE_BYTES: usize = 1 << 16;

/// Starts a thread that reads about `body_bytes` ahead while a request is being sent. Of complete
/// input, only the last block is short.
fn spawn_reader(
    mut stream: ByteStream,
    body_bytes: usize,
    availability: Availability,
) -> io::Result<Receiver<io::Result<Vec<u8>>>> {
    let block_bytes = match availability {
        Availability::Live => body_bytes.min(PIPE_BYTES),
        Availability::Complete => body_bytes,
    };
    let (sender, receiver) = mpsc::sync_channel(body_bytes / block_bytes);
    let read_blocks = move || {
        loop {
            let mut block = vec![0; block_bytes];
            let result = fill_block(&mut stream, &mut block, availability);
            let is_last = !matches!(result, Ok(1..));
            block.truncate(*result.as_ref().unwrap_or(&0));
            if sender.send(result.map(|_| block)).is_err() || is_last {
                return;
            }
        }
    };
    std::thread::Builder::new()
        .name("weir-read".into())
        .spawn(read_blocks)?;
    Ok(receiver)
}

/// The formats whose record boundaries a client can find without knowing the source's settings.
#[derive(Clone, Copy)]
enum BodyFormat {
    Csv,
    JsonLines,
    /// It is never split.
    Arrow,
}

/// Produces the request bodies for one input.
pub struct RequestSplitter {
    format: BodyFormat,
    /// Whether the input had a byte-order mark. The bodies have none, so their content type must
    /// state the encoding.
    is_known_utf8: bool,
    blocks: Receiver<io::Result<Vec<u8>>>,
    /// Whether a body is whatever has arrived, so that the same input may be split differently when
    /// it is sent again.
    pub is_live: bool,
    body_bytes: usize,
    pending: Vec<u8>,
}

impl RequestSplitter {
    /// Opens a file, or standard input for `-`. `format` is a file extension. It defaults to that
    /// of `path`, and then to what the first bytes suggest. A body has about `body_bytes`, but with
    /// `is_eager`, a body from a pipe has whatever has arrived.
    ///
    /// # Errors
    ///
    /// Fails if the input cannot be opened or read.
    pub fn open(
        path: &Path,
        format: Option<&str>,
        body_bytes: usize,
        is_eager: bool,
    ) -> io::Result<Self> {
        let mut input = open_input(path, None)?;
        let is_live = is_eager && get_regular_file_length(path)?.is_none();
        let start = input.find_text_start()?;
        let head = input.head()[start..].trim_ascii_start();
        let has_arrow_magic = head.starts_with(&[0xff; 4]) || head.starts_with(b"ARROW1");
        let file_type = FileType::from_path(path);
        let format = match format.unwrap_or(&file_type.extension) {
            _ if has_arrow_magic => BodyFormat::Arrow,
            "arrow" | "arrows" | "feather" => BodyFormat::Arrow,
            "csv" | "tsv" => BodyFormat::Csv,
            "jsonl" | "ndjson" => BodyFormat::JsonLines,
            extension if extension == "json" || matches!(head, [b'[' | b'{', ..]) => {
                input = input.map_text(JsonLinesConverter::new)?;
                BodyFormat::JsonLines
            }
            _ => BodyFormat::Csv,
        };
        let start = input.find_text_start()?;
        let availability = if is_live {
            Availability::Live
        } else {
            Availability::Complete
        };
        Ok(Self {
            format,
            is_known_utf8: input.has_byte_order_mark,
            blocks: spawn_reader(input.into_stream(start), body_bytes, availability)?,
            is_live,
            body_bytes,
            pending: Vec::new(),
        })
    }

    /// Returns the content type of each body.
    pub fn content_type(&self) -> String {
        let media_type = match self.format {
            BodyFormat::Csv => "text/csv",
            BodyFormat::JsonLines => "application/x-ndjson",
            BodyFormat::Arrow => "application/vnd.apache.arrow.stream",
        };
        if self.is_known_utf8 {
            format!("{media_type}; charset=utf-8")
        } else {
            media_type.to_owned()
        }
    }

    /// Returns the end of the last complete record in `pending`.
    fn find_last_boundary(&self) -> Option<usize> {
        match self.format {
            BodyFormat::Csv => find_last_record_end(&self.pending),
            BodyFormat::JsonLines => memchr::memrchr(b'\n', &self.pending).map(|index| index + 1),
            BodyFormat::Arrow => None,
        }
    }

    /// Waits for one block, and from live input also takes the blocks that are already queued.
    /// Returns whether the input has ended.
    fn receive_blocks(&mut self) -> io::Result<bool> {
        let Ok(mut result) = self.blocks.recv() else {
            return Ok(true);
        };
        loop {
            let block = result?;
            self.pending.extend_from_slice(&block);
            if !self.is_live {
                return Ok(block.len() < self.body_bytes);
            }
            if self.pending.len() < self.body_bytes
                && let Ok(next_result) = self.blocks.try_recv()
            {
                result = next_result;
            } else {
                return Ok(block.is_empty());
            }
        }
    }

    /// Returns the next body, or `None` at the end of the input.
    ///
    /// # Errors
    ///
    /// Fails if the input cannot be read.
    pub fn read_body(&mut self) -> io::Result<Option<Vec<u8>>> {
        loop {
            let has_ended = self.receive_blocks()?;
            // A record that never ends is sent too, so that the daemon reports the error.
            let is_oversized = self.pending.len() > 4 * MAX_RECORD_BYTES + self.body_bytes;
            let boundary = if has_ended || is_oversized {
                Some(self.pending.len())
            } else {
                self.find_last_boundary()
            };
            if let Some(boundary) = boundary {
                let remainder = self.pending.split_off(boundary);
                let body = std::mem::replace(&mut self.pending, remainder);
                return Ok((!body.is_empty()).then_some(body));
            }
        }
    }
}

/// Returns the number of lines in a request body, including an unterminated last line.
pub fn count_lines(body: &[u8]) -> u64 {
    let newline = if body.contains(&b'\n') { b'\n' } else { b'\r' };
    let has_unterminated_line = body.last().is_some_and(|&last| last != newline);
    (bytecount::count(body, newline) + usize::from(has_unterminated_line)) as u64
}
