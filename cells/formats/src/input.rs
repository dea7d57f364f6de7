//! Decompresses a byte stream and transcodes it to UTF-8, with lookahead for headers.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use encoding_rs::{Encoding, UTF_8};
use weir_core::ConfigError;

use crate::shared_file::SharedFile;

/// A source of bytes.
pub type ByteStream = Box<dyn Read + Send>;

/// Creates an anonymous temporary file.
pub type SpoolFactory = fn() -> io::Result<File>;

const BUFFER_BYTES: usize = 256 << 10;

/// Whether a read may have to wait for a writer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Availability {
    /// All bytes exist already, as in a regular file.
    Complete,
    /// Bytes arrive over time, as in a pipe.
    Live,
}

/// A decompressed and transcoded input, positioned at its start.
pub struct Input {
    stream: ByteStream,
    /// The bytes that have been read ahead from `stream`.
    head: Vec<u8>,
    is_exhausted: bool,
    /// The file, if its stored bytes are the text itself, so that it can be read at any offset.
    seekable_file: Option<File>,
    /// The length of the file as stored, if known.
    pub stored_length: Option<u64>,
    /// Whether the stored bytes are compressed.
    pub is_compressed: bool,
    /// Whether the stored text starts with a byte-order mark, which overrides any given encoding.
    pub has_byte_order_mark: bool,
    /// Whether a read may have to wait for a writer.
    pub availability: Availability,
    /// The number of stored bytes that have been read.
    bytes_read: Arc<AtomicU64>,
}

/// The part of an [`Input`] that remains to be decoded.
pub(crate) enum RemainingInput {
    Seekable {
        file: File,
        start: u64,
        end: u64,
    },
    Stream {
        stream: ByteStream,
        availability: Availability,
        bytes_read: Arc<AtomicU64>,
    },
}

struct CountingReader {
    inner: ByteStream,
    bytes_read: Arc<AtomicU64>,
}

impl Read for CountingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.inner.read(buffer)?;
        self.bytes_read.fetch_add(byte_count as u64, Relaxed);
        Ok(byte_count)
    }
}

/// Turns each U+FFFD into invalid UTF-8, so that a field that contains it is rejected. A transcoder
/// replaces every invalid sequence with U+FFFD, which would merge distinct keys.
struct ReplacementInvalidator<R>(R);

impl<R: Read> Read for ReplacementInvalidator<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.0.read(buffer)?;
        let offsets: Vec<_> =
            memchr::memmem::find_iter(&buffer[..byte_count], "\u{fffd}").collect();
        for offset in offsets {
            buffer[offset] = 0xff;
        }
        Ok(byte_count)
    }
}

/// Parses the value of the key `encoding`, or of a `charset` parameter.
///
/// # Errors
///
/// Fails if `name` is not a known encoding label.
pub fn parse_encoding(name: &str) -> Result<&'static Encoding, ConfigError> {
    let label = name.to_lowercase().replace("latin-", "latin");
    Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(|| {
        ConfigError::new(format!("unknown encoding `{name}`"))
            .with_hint("try `windows-1252` or `utf-16le`")
    })
}

impl Input {
    /// Reads a regular file from its start, up to its current length. See [`Self::from_stream`].
    ///
    /// # Errors
    ///
    /// Fails if the first bytes cannot be read.
    pub fn from_file(file: File, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let length = file.metadata()?.len();
        // The files in `/proc` report a length of 0, although they have contents.
        if length == 0 {
            return Self::from_stream(Box::new(file), Availability::Complete, encoding);
        }
        let stream = SharedFile::new(file.try_clone()?)?.take(length);
        let mut input = Self::new(Box::new(stream), Availability::Complete);
        input.seekable_file = Some(file);
        input.stored_length = Some(length);
        input.decompress()?.transcode(encoding)
    }

    /// Reads bytes from memory. See [`Self::from_stream`].
    ///
    /// # Errors
    ///
    /// Fails if `bytes` start with a corrupt compressed frame.
    pub fn from_bytes(bytes: Vec<u8>, encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let stream = Box::new(Cursor::new(bytes));
        Self::from_stream(stream, Availability::Complete, encoding)
    }

    /// Reads `stream`. Gzip and zstd are detected from the first bytes. The text is transcoded from
    /// the encoding of its byte-order mark, or else from `encoding`.
    ///
    /// # Errors
    ///
    /// Fails if the first bytes cannot be read.
    pub fn from_stream(
        stream: ByteStream,
        availability: Availability,
        encoding: Option<&'static Encoding>,
    ) -> io::Result<Self> {
        let input = Self::new(stream, availability);
        input.decompress()?.transcode(encoding)
    }

    fn new(inner: ByteStream, availability: Availability) -> Self {
        let bytes_read = Arc::new(AtomicU64::new(0));
        Self {
            stream: Box::new(CountingReader {
                inner,
                bytes_read: bytes_read.clone(),
            }),
            head: Vec::new(),
            is_exhausted: false,
            seekable_file: None,
            stored_length: None,
            is_compressed: false,
            has_byte_order_mark: false,
            availability,
            bytes_read,
        }
    }

    fn decompress(mut self) -> io::Result<Self> {
        let mut input = match self.read_magic_bytes()? {
            [0x1f, 0x8b, ..] => {
                self.wrap_reader(|reader| Ok(flate2::bufread::MultiGzDecoder::new(reader)))?
            }
            // The second pattern is a skippable zstd frame.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                self.wrap_reader(zstd::Decoder::with_buffer)?
            }
            _ => return Ok(self),
        };
        input.is_compressed = true;
        Ok(input)
    }

    fn transcode(mut self, default_encoding: Option<&'static Encoding>) -> io::Result<Self> {
        let (bom_encoding, _) = Encoding::for_bom(self.read_magic_bytes()?).unzip();
        self.has_byte_order_mark = bom_encoding.is_some();
        let encoding = bom_encoding.or(default_encoding).unwrap_or(UTF_8);
        if encoding == UTF_8 {
            return Ok(self);
        }
        self.wrap_reader(|reader| {
            let transcoder = encoding_rs_io::DecodeReaderBytesBuilder::new()
                .encoding(Some(encoding))
                .build(reader);
            // With a large buffer, the transcoder never splits a character between two reads.
            let invalidator = ReplacementInvalidator(transcoder);
            Ok(BufReader::with_capacity(BUFFER_BYTES, invalidator))
        })
    }

    /// Returns the bytes that have been read ahead.
    pub fn head(&self) -> &[u8] {
        &self.head
    }

    /// Whether [`Self::head`] is the entire input.
    pub fn is_exhausted(&self) -> bool {
        self.is_exhausted
    }

    /// Extends [`Self::head`] with the available bytes, at most doubling its length.
    ///
    /// # Errors
    ///
    /// Fails if the stream cannot be read.
    pub fn read_ahead(&mut self) -> io::Result<()> {
        let length = self.head.len();
        self.head.resize(length + length.max(4096), 0);
        let byte_count = fill_block(
            &mut self.stream,
            &mut self.head[length..],
            self.availability,
        )?;
        self.head.truncate(length + byte_count);
        self.is_exhausted = byte_count == 0;
        Ok(())
    }

    /// Returns the offset at which the text starts, after any byte-order mark.
    ///
    /// # Errors
    ///
    /// Fails if the stream cannot be read.
    pub fn find_text_start(&mut self) -> io::Result<usize> {
        Ok(Encoding::for_bom(self.read_magic_bytes()?).map_or(0, |(_, length)| length))
    }

    fn read_magic_bytes(&mut self) -> io::Result<&[u8]> {
        while self.head.len() < 4 && !self.is_exhausted {
            self.read_ahead()?;
        }
        Ok(&self.head)
    }

    /// Passes the text, without its byte-order mark, through the reader that `adapter` creates.
    ///
    /// # Errors
    ///
    /// Fails if the stream cannot be read.
    pub fn map_text<R: Read + Send + 'static>(
        mut self,
        adapter: impl FnOnce(BufReader<ByteStream>) -> R,
    ) -> io::Result<Self> {
        let start = self.find_text_start()?;
        self.head.drain(..start);
        self.wrap_reader(|reader| Ok(adapter(reader)))
    }

    fn wrap_reader<R: Read + Send + 'static>(
        mut self,
        adapter: impl FnOnce(BufReader<ByteStream>) -> io::Result<R>,
    ) -> io::Result<Self> {
        let reader = BufReader::with_capacity(BUFFER_BYTES, self.take_stream(0));
        Ok(Self {
            stream: Box::new(adapter(reader)?),
            head: Vec::new(),
            is_exhausted: false,
            seekable_file: None,
            ..self
        })
    }

    fn take_stream(&mut self, start: usize) -> ByteStream {
        let head = Cursor::new(self.head.split_off(start.min(self.head.len())));
        let stream = std::mem::replace(&mut self.stream, Box::new(io::empty()));
        // Reading an exhausted terminal again would wait for a second end of input.
        if self.is_exhausted {
            Box::new(head)
        } else {
            Box::new(head.chain(stream))
        }
    }

    /// Returns the bytes from `start`, an offset in [`Self::head`], to the end of the input.
    pub fn into_stream(mut self, start: usize) -> ByteStream {
        self.take_stream(start)
    }

    /// Returns the input as a seekable file. Unless it is stored as one, it is first copied to a
    /// file from `create_spool`.
    ///
    /// # Errors
    ///
    /// Fails if the copy fails.
    pub fn into_file(mut self, create_spool: SpoolFactory) -> io::Result<File> {
        if let Some(file) = self.seekable_file.take() {
            return Ok(file);
        }
        let mut spool = create_spool()?;
        io::copy(&mut self.into_stream(0), &mut spool)?;
        Ok(spool)
    }

    /// Returns the input from `skipped_bytes` after `start`, an offset in [`Self::head`].
    pub(crate) fn into_remaining(
        mut self,
        start: usize,
        skipped_bytes: u64,
    ) -> io::Result<RemainingInput> {
        if let Some(end) = self.stored_length
            && let Some(file) = self.seekable_file.take()
        {
            let start = end.min(start as u64 + skipped_bytes);
            return Ok(RemainingInput::Seekable { file, start, end });
        }
        let mut stream = self.take_stream(start);
        io::copy(&mut (&mut stream).take(skipped_bytes), &mut io::sink())?;
        Ok(RemainingInput::Stream {
            stream,
            availability: self.availability,
            bytes_read: self.bytes_read,
        })
    }
}

/// Reads until `block` is full or `stream` ends, and returns the byte count. From a live stream, it
/// returns after the first successful read.
///
/// # Errors
///
/// Fails if `stream` cannot be read.
pub fn fill_block(
    stream: &mut ByteStream,
    block: &mut [u8],
    availability: Availability,
) -> io::Result<usize> {
    let mut filled = 0;
    while filled < block.len() && !(availability == Availability::Live && filled > 0) {
        match stream.read(&mut block[filled..]) {
            Ok(0) => break,
            Ok(byte_count) => filled += byte_count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(filled)
}
