//! The stored identity and offset of a followed file, which identify it after a rename, a copy or
//! compression.
//!
//! The fields of the serializable types are stored in the order of their declaration.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use weir_core::FileOffset;
use weir_formats::Input;
use xxhash_rust::xxh3::xxh3_64;

use crate::source::format_id::FormatId;

/// The size of each range of a file that is compared.
const SAMPLE_BYTES: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    device: u64,
    inode: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ModificationTime {
    seconds: i64,
    nanoseconds: i64,
}

/// The metadata of a file at one time.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct FileStat {
    pub id: FileId,
    pub length: u64,
    pub modified: ModificationTime,
}

impl FileStat {
    pub fn from_metadata(metadata: &Metadata) -> Self {
        Self {
            id: FileId {
                device: metadata.dev(),
                inode: metadata.ino(),
            },
            length: metadata.len(),
            modified: ModificationTime {
                seconds: metadata.mtime(),
                nanoseconds: metadata.mtime_nsec(),
            },
        }
    }

    /// Returns whether the modification time is within `interval` of the system clock.
    pub fn is_modified_within(&self, interval: Duration) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let modified = self.modified.seconds as f64 + self.modified.nanoseconds as f64 / 1e9;
        (now.as_secs_f64() - modified).abs() < interval.as_secs_f64()
    }
}

/// Returns a hash of the start and the end of the first `byte_count` bytes of `file`.
pub fn hash_samples(file: &File, byte_count: u64) -> io::Result<u64> {
    let sample_bytes = byte_count.min(SAMPLE_BYTES);
    let mut samples = vec![0; 2 * sample_bytes as usize];
    let (start, end) = samples.split_at_mut(sample_bytes as usize);
    file.read_exact_at(start, 0)?;
    file.read_exact_at(end, byte_count - sample_bytes)?;
    Ok(xxh3_64(&samples))
}

/// The start of a file's content, after decompression.
pub struct FilePrefix {
    bytes: Vec<u8>,
    pub is_compressed: bool,
}

fn read_prefix(file: &File) -> io::Result<FilePrefix> {
    let input = Input::from_file(file.try_clone()?, None)?;
    let mut prefix = FilePrefix {
        bytes: Vec::new(),
        is_compressed: input.is_compressed,
    };
    // A compressed file that is still being written may end anywhere.
    let mut stream = input.into_stream(0).take(SAMPLE_BYTES);
    let _ = stream.read_to_end(&mut prefix.bytes);
    Ok(prefix)
}

/// A file that may be a copy of a followed file.
pub struct CandidateFile {
    pub path: PathBuf,
    pub stat: FileStat,
    pub prefix: FilePrefix,
    handle: File,
}

impl CandidateFile {
    pub fn open(path: &Path) -> io::Result<Self> {
        let handle = File::open(path)?;
        Ok(Self {
            path: path.to_owned(),
            stat: FileStat::from_metadata(&handle.metadata()?),
            prefix: read_prefix(&handle)?,
            handle,
        })
    }
}

/// The content of a followed file's [`SourceOffset`](weir_core::SourceOffset).
#[derive(Clone, Serialize, Deserialize)]
pub struct FileFingerprint {
    /// The path at the last scan.
    pub path: PathBuf,
    /// The format that the file's first name implied.
    pub format: FormatId,
    pub id: FileId,
    pub offset: FileOffset,
    /// [`hash_samples`] of the bytes before `offset`.
    consumed_hash: u64,
    prefix_length: usize,
    prefix_hash: u64,
    /// The prefix itself, if it has been read since the daemon started.
    #[serde(skip)]
    prefix: Vec<u8>,
    /// The hash of the key `path` that last matched the file.
    pub pattern_hash: u64,
    /// The metadata when the file was last read to its end.
    pub stat_at_end: Option<FileStat>,
    /// Whether the file is no longer followed. Its fingerprint is kept, so that it is not counted
    /// again if it reappears.
    pub is_retired: bool,
}

impl FileFingerprint {
    pub fn new(file: &CandidateFile, format: FormatId, pattern_hash: u64) -> Self {
        Self {
            path: file.path.clone(),
            format,
            id: file.stat.id,
            offset: FileOffset::default(),
            consumed_hash: xxh3_64(&[]),
            prefix_length: 0,
            prefix_hash: 0,
            prefix: Vec::new(),
            pattern_hash,
            stat_at_end: None,
            is_retired: false,
        }
    }

    pub fn to_retired(&self) -> Self {
        Self {
            is_retired: true,
            stat_at_end: None,
            prefix: Vec::new(),
            ..self.clone()
        }
    }

    /// Returns the fingerprint of the same offset in `copy`, which has this file's content.
    pub fn transfer_to(&self, copy: &CandidateFile) -> io::Result<Self> {
        let mut fingerprint = Self {
            path: copy.path.clone(),
            id: copy.stat.id,
            is_retired: false,
            stat_at_end: None,
            ..self.clone()
        };
        let read = if copy.prefix.is_compressed {
            copy.stat.length
        } else {
            copy.stat.length.min(self.offset.read)
        };
        fingerprint.advance_to(
            &copy.handle,
            FileOffset {
                read,
                ..self.offset
            },
        )?;
        Ok(fingerprint)
    }

    /// Records that `file` has been read up to `offset`.
    pub fn advance_to(&mut self, file: &File, offset: FileOffset) -> io::Result<()> {
        if self.prefix_length < SAMPLE_BYTES as usize {
            self.prefix = read_prefix(file)?.bytes;
            self.prefix_length = self.prefix.len();
            self.prefix_hash = xxh3_64(&self.prefix);
        }
        self.consumed_hash = hash_samples(file, offset.read)?;
        self.offset = offset;
        Ok(())
    }

    pub fn has_started(&self) -> bool {
        self.offset.lines > 0
    }

    /// Returns whether `file` starts with the bytes that were consumed.
    pub fn matches_file(&self, file: &File) -> bool {
        hash_samples(file, self.offset.read).is_ok_and(|hash| hash == self.consumed_hash)
    }

    /// Returns whether `candidate` has all content that was consumed, plain or compressed.
    pub fn has_complete_copy_in(&self, candidate: &CandidateFile) -> bool {
        self.matches_prefix(candidate)
            && (candidate.prefix.is_compressed || self.matches_file(&candidate.handle))
    }

    /// Returns whether `candidate` is a complete copy, or a plain copy that ends before the offset.
    pub fn has_copy_in(&self, candidate: &CandidateFile) -> bool {
        let FilePrefix {
            bytes,
            is_compressed,
        } = &candidate.prefix;
        let has_same_start =
            self.matches_prefix(candidate) || (!bytes.is_empty() && self.prefix.starts_with(bytes));
        let is_shorter = !is_compressed && candidate.stat.length < self.offset.read;
        self.has_complete_copy_in(candidate) || (has_same_start && is_shorter)
    }

    fn matches_prefix(&self, candidate: &CandidateFile) -> bool {
        let start = candidate.prefix.bytes.get(..self.prefix_length);
        self.has_started() && start.map(xxh3_64) == Some(self.prefix_hash)
    }
}
