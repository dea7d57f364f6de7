//! Finds a followed file after log rotation. A file is identified by its inode while that has the
//! consumed bytes, and otherwise by its content.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::file::{FollowedFile, WRITE_GRACE_PERIOD};
use super::fingerprint::{CandidateFile, FileId, FileStat};

/// A file that no longer matches the pattern is followed until it has not grown for this long.
const ROTATED_IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const BACKUP_SUFFIXES: [&str; 9] = [
    ".old", ".gz", ".zst", ".bak", ".backup", ".orig", ".copy", ".save", "~",
];

#[derive(Clone)]
pub struct FileEntry {
    pub path: PathBuf,
    pub stat: FileStat,
}

/// The state of one scan of the file system.
pub struct Scan {
    pub pattern_hash: u64,
    /// The files that match the pattern, and that no followed file has claimed yet.
    pub unclaimed: HashMap<FileId, FileEntry>,
    /// The files that were followed when the scan began.
    pub followed_ids: HashSet<FileId>,
}

/// Returns the regular files in the directory of `path`.
fn list_siblings(path: &Path) -> impl Iterator<Item = FileEntry> {
    let directory = match path.parent() {
        Some(parent) if parent != Path::new("") => parent,
        _ => Path::new("."),
    };
    let entries = directory.read_dir().into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let metadata = entry.metadata().ok()?;
        metadata.is_file().then(|| FileEntry {
            path: path.with_file_name(entry.file_name()),
            stat: FileStat::from_metadata(&metadata),
        })
    })
}

/// Returns whether `path` is named like `original` with a number or a date inserted, or with the
/// suffix of a backup.
fn is_rotated_name(path: &Path, original: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let original_name = original.file_name().unwrap_or_default().to_string_lossy();
    let stem = original_name.split('.').next().unwrap_or_default();
    let Some(suffix) = name.strip_prefix(stem) else {
        return false;
    };
    let has_digit = suffix.contains(|c: char| c.is_ascii_digit());
    let is_backup = BACKUP_SUFFIXES
        .iter()
        .any(|backup| suffix.ends_with(backup));
    suffix.starts_with(['.', '-', '_']) && (has_digit || is_backup)
}

impl FollowedFile {
    /// Updates the file's path and metadata, and claims the file in `scan`.
    pub fn refresh_location(&mut self, scan: &mut Scan) {
        let Some(FileEntry { path, stat }) = self.find_inode(scan) else {
            return self.continue_in_copy_or_retire(scan);
        };
        let matches_pattern = scan.unclaimed.remove(&self.fingerprint.id).is_some();
        let has_pattern_changed = self.fingerprint.pattern_hash != scan.pattern_hash;
        if !matches_pattern && has_pattern_changed {
            // The spec has changed, rather than the file's name.
            return self.retire();
        }
        self.is_dirty |= has_pattern_changed || self.fingerprint.path != path;
        self.fingerprint.pattern_hash = scan.pattern_hash;
        self.fingerprint.path = path;
        let has_changed = self.stat.replace(stat) != Some(stat);

        if matches_pattern {
            self.unmatched_since = None;
            self.is_complete = false;
            return;
        }
        if self.error.is_some() {
            // Moving an undecodable file away is how an operator clears its error.
            return self.retire();
        }
        let idle_since = match self.unmatched_since {
            Some(since) if !has_changed => since,
            _ => Instant::now(),
        };
        self.unmatched_since = Some(idle_since);
        if idle_since.elapsed() <= ROTATED_IDLE_TIMEOUT {
            self.is_complete = false;
        } else if !self.is_complete {
            // One more pass reads a last line that has no line break.
            self.is_complete = true;
            self.fingerprint.stat_at_end = None;
        } else if self.is_caught_up() {
            self.retire();
        }
    }

    /// Returns the current entry of the file's inode, if that still has the consumed bytes.
    fn find_inode(&self, scan: &Scan) -> Option<FileEntry> {
        let fingerprint = &self.fingerprint;
        let entry = match (scan.unclaimed.get(&fingerprint.id), &self.handle) {
            (Some(entry), _) => entry.clone(),
            (None, Some(handle)) => FileEntry {
                path: fingerprint.path.clone(),
                stat: FileStat::from_metadata(&handle.metadata().ok()?),
            },
            (None, None) => {
                list_siblings(&fingerprint.path).find(|entry| entry.stat.id == fingerprint.id)?
            }
        };
        if Some(entry.stat) == self.stat.or(fingerprint.stat_at_end) {
            return Some(entry);
        }
        let is_intact = match &self.handle {
            Some(handle) => fingerprint.matches_file(handle),
            None => match File::open(&entry.path) {
                Ok(handle) => fingerprint.matches_file(&handle),
                // The next read reports the error.
                Err(_) => true,
            },
        };
        is_intact.then_some(entry)
    }

    /// Rotation may have copied or compressed the file, together with unread lines.
    fn continue_in_copy_or_retire(&mut self, scan: &mut Scan) {
        let path = &self.fingerprint.path;
        let newest_copy = list_siblings(path)
            .filter(|entry| {
                !scan.followed_ids.contains(&entry.stat.id) && is_rotated_name(&entry.path, path)
            })
            .filter_map(|entry| CandidateFile::open(&entry.path).ok())
            .filter(|candidate| self.fingerprint.has_copy_in(candidate))
            .max_by_key(|copy| copy.stat.modified);
        if let Some(copy) = newest_copy
            && self.continue_in(&copy).is_ok()
        {
            scan.unclaimed.remove(&copy.stat.id);
            return;
        }
        let lag = self.compute_lag();
        if lag > 0 {
            let path = self.fingerprint.path.display();
            tracing::warn!("{path} was deleted or truncated, with {lag} bytes unread");
        }
        self.retire();
    }

    /// Returns whether `candidate` has this file's content, and takes over from this file.
    pub fn is_replaced_by(&self, candidate: &CandidateFile) -> bool {
        let is_deleted = |handle: &File| handle.metadata().is_ok_and(|stat| stat.nlink() == 0);
        let is_replaceable = self.fingerprint.is_retired
            || (self.unmatched_since.is_some()
                && (candidate.prefix.is_compressed
                    || self.handle.as_ref().is_some_and(is_deleted)));
        is_replaceable && self.fingerprint.has_complete_copy_in(candidate)
    }

    /// Returns whether `candidate` may be a copy that rotation is making of this file.
    pub fn is_being_copied_to(&self, candidate: &CandidateFile) -> bool {
        let path = &self.fingerprint.path;
        let has_rotated_name = is_rotated_name(&candidate.path, path)
            && candidate.path.as_os_str().len() > path.as_os_str().len();
        // An older file with any other name may be unrelated, and merely have the same lines.
        !self.fingerprint.is_retired
            && (has_rotated_name || candidate.stat.is_modified_within(WRITE_GRACE_PERIOD))
            && self.fingerprint.has_copy_in(candidate)
    }
}
