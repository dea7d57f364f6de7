//! Reads the new records of one followed file.

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use weir_core::{Backoff, CellError, Message, PartitionReader};
use weir_formats::{GrowingTail, Input};

use super::MAX_BATCH_BYTES;
use super::fingerprint::{CandidateFile, FileFingerprint, FileStat, hash_samples};
use crate::source::opener::{FileOpener, ReadRequest};

/// For this long after a write, a file that cannot be decoded may just be incomplete.
pub const WRITE_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// How often a file is read again while a quoted cell at its end may yet be closed.
const OPEN_QUOTE_POLL_INTERVAL: Duration = Duration::from_millis(200);

/// A record with a quoted cell that was still open at the end of the file.
#[derive(Clone, Copy)]
struct OpenQuote {
    record_offset: u64,
    first_seen: Instant,
}

/// One read of a file, up to the length that it had when the pass began.
struct ReadPass {
    reader: Arc<dyn PartitionReader>,
    stat: FileStat,
    /// [`hash_samples`] of the whole file, which detects a replacement during the pass.
    content_hash: u64,
    tail: Option<Arc<GrowingTail>>,
}

pub struct FollowedFile {
    pub fingerprint: FileFingerprint,
    /// Whether `fingerprint` may differ from the stored offset.
    pub is_dirty: bool,
    /// An open file can still be read after it is deleted, or moved to another directory.
    pub handle: Option<File>,
    /// The metadata at the last scan.
    pub stat: Option<FileStat>,
    /// Since when the file has neither matched the pattern nor changed.
    pub unmatched_since: Option<Instant>,
    /// Whether the file will not grow any more, so that its last line needs no line break.
    pub is_complete: bool,
    /// The error of the last read.
    pub error: Option<String>,
    pass: Option<ReadPass>,
    open_quote: Option<OpenQuote>,
    next_read: Instant,
    backoff: Backoff,
}

impl FollowedFile {
    pub fn new(fingerprint: FileFingerprint) -> Self {
        Self {
            fingerprint,
            is_dirty: true,
            handle: None,
            stat: None,
            unmatched_since: None,
            is_complete: false,
            error: None,
            pass: None,
            open_quote: None,
            next_read: Instant::now(),
            backoff: Backoff::default(),
        }
    }

    pub fn is_caught_up(&self) -> bool {
        self.pass.is_none() && self.stat == self.fingerprint.stat_at_end
    }

    pub fn is_read_due(&self) -> bool {
        !self.fingerprint.is_retired
            && self.stat.is_some()
            && !self.is_caught_up()
            && Instant::now() >= self.next_read
    }

    /// Returns the number of bytes that have not been consumed, an incomplete line included.
    pub fn compute_lag(&self) -> u64 {
        let fingerprint = &self.fingerprint;
        let is_active =
            !fingerprint.is_retired && (fingerprint.has_started() || !self.is_caught_up());
        match self.stat {
            Some(stat) if is_active => stat.length.saturating_sub(fingerprint.offset.read),
            _ => 0,
        }
    }

    /// Stops following the file, and keeps only its fingerprint.
    pub fn retire(&mut self) {
        *self = Self::new(self.fingerprint.to_retired());
    }

    /// Continues in `copy`, which has this file's content.
    pub fn continue_in(&mut self, copy: &CandidateFile) -> io::Result<()> {
        *self = Self {
            stat: Some(copy.stat),
            ..Self::new(self.fingerprint.transfer_to(copy)?)
        };
        Ok(())
    }

    /// Appends the next records to `messages`, and returns the number of bytes consumed. An error
    /// is stored in `self.error`, so that it delays no other file.
    pub fn read_records(
        &mut self,
        opener: &FileOpener,
        partition: u32,
        messages: &mut Vec<Message>,
    ) -> u64 {
        let start = self.fingerprint.offset.read;
        match self.continue_pass(opener, partition) {
            Ok(mut new_messages) => {
                messages.append(&mut new_messages);
                self.error = None;
                self.backoff = Backoff::default();
            }
            Err(error) => {
                let may_be_incomplete = self.error.is_none()
                    && self
                        .stat
                        .is_some_and(|stat| stat.is_modified_within(WRITE_GRACE_PERIOD));
                self.error = (!may_be_incomplete).then(|| error.to_string());
                self.next_read = Instant::now() + self.backoff.next_delay();
            }
        }
        self.fingerprint.offset.read.saturating_sub(start)
    }

    fn convert_error(&self, error: io::Error) -> CellError {
        CellError::io("read", self.fingerprint.path.display())(error)
    }

    /// Returns `None` if the file no longer matches its fingerprint.
    fn start_pass(
        &mut self,
        opener: &FileOpener,
        partition: u32,
    ) -> Result<Option<ReadPass>, CellError> {
        let stored_handle = self.handle.take();
        let fingerprint = &self.fingerprint;
        let convert_error = |error| CellError::io("read", fingerprint.path.display())(error);
        let handle = match stored_handle {
            Some(handle) => handle,
            None => File::open(&fingerprint.path).map_err(convert_error)?,
        };
        let stat = FileStat::from_metadata(&handle.metadata().map_err(convert_error)?);
        let content_hash = hash_samples(&handle, stat.length).map_err(convert_error)?;
        let encoding = opener.get_file_encoding(fingerprint.format);
        let input = handle
            .try_clone()
            .and_then(|clone| Input::from_file(clone, encoding))
            .map_err(convert_error)?;

        let is_same_inode = stat.id == fingerprint.id;
        let is_intact = is_same_inode && fingerprint.matches_file(&handle);
        self.handle = is_same_inode.then_some(handle);
        if !is_intact {
            // The next scan finds out whether the file was rotated or truncated.
            self.stat = None;
            return Ok(None);
        }
        self.stat = Some(stat);

        let may_grow = !self.is_complete
            && !input.is_compressed
            && opener.can_read_growing_file(fingerprint.format);
        let is_quote_overdue = self
            .open_quote
            .is_some_and(|quote| quote.first_seen.elapsed() >= WRITE_GRACE_PERIOD);
        let tail = may_grow.then(|| {
            Arc::new(GrowingTail {
                is_quote_overdue,
                ..GrowingTail::default()
            })
        });
        let range = ReadRequest {
            path: &fingerprint.path,
            format: fingerprint.format,
            partition,
            from: fingerprint.offset,
            chunk_bytes: MAX_BATCH_BYTES as usize,
            tail: tail.clone(),
        };
        Ok(Some(ReadPass {
            reader: opener.open_reader(input, range)?,
            stat,
            content_hash,
            tail,
        }))
    }

    /// Reads a few chunks of the current pass, or of a new pass. After an error, the fingerprint is
    /// unchanged and the pass is dropped.
    fn continue_pass(
        &mut self,
        opener: &FileOpener,
        partition: u32,
    ) -> Result<Vec<Message>, CellError> {
        let pass = match self.pass.take() {
            Some(pass) => Some(pass),
            None => self.start_pass(opener, partition)?,
        };
        let (Some(pass), Some(handle)) = (pass, &self.handle) else {
            return Ok(Vec::new());
        };
        let start = self.fingerprint.offset.read;
        let mut fingerprint = self.fingerprint.clone();
        let mut messages = Vec::new();
        let mut buffer = Vec::new();
        let mut is_at_end = false;
        while fingerprint.offset.read.saturating_sub(start) < MAX_BATCH_BYTES / 2
            && messages.len() < 2
        {
            let Some(chunk) = pass.reader.next(&mut buffer) else {
                is_at_end = true;
                break;
            };
            for output in chunk.outputs {
                messages.extend(output?.messages);
            }
            fingerprint
                .advance_to(handle, chunk.end)
                .map_err(|error| self.convert_error(error))?;
        }
        if hash_samples(handle, pass.stat.length).ok() != Some(pass.content_hash) {
            return Err(self.convert_error(io::Error::other("it changed while it was read")));
        }
        self.open_quote
            .take_if(|quote| quote.record_offset != fingerprint.offset.bytes);
        self.fingerprint = fingerprint;
        self.is_dirty = true;
        if is_at_end {
            self.finish_pass(&pass);
        } else {
            self.pass = Some(pass);
        }
        Ok(messages)
    }

    fn finish_pass(&mut self, pass: &ReadPass) {
        let must_wait_for_quote = pass.tail.as_ref().is_some_and(|tail| {
            tail.has_open_quote.load(Relaxed)
                && (self.open_quote.is_none() || !tail.is_quote_overdue)
        });
        if !must_wait_for_quote {
            self.fingerprint.stat_at_end = Some(pass.stat);
            return;
        }
        // The file is read again, even if it does not grow, until a pass treats the quote as
        // overdue.
        self.open_quote.get_or_insert(OpenQuote {
            record_offset: self.fingerprint.offset.bytes,
            first_seen: Instant::now(),
        });
        self.next_read = Instant::now() + OPEN_QUOTE_POLL_INTERVAL;
        self.fingerprint.stat_at_end = None;
    }
}
