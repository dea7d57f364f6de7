//! Maintains the set of followed files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io::{self, ErrorKind};
use std::path::Path;

use weir_core::{CellError, SourceOffsets};

use super::Follow;
use super::file::{FollowedFile, WRITE_GRACE_PERIOD};
use super::fingerprint::{CandidateFile, FileFingerprint, FileStat};
use super::rotation::{FileEntry, Scan};

/// The maximum number of idle files that stay open.
const MAX_OPEN_FILES: usize = 200;
/// The maximum number of retired files whose fingerprints are kept.
const MAX_RETIRED_FILES: usize = 10_000;

pub(super) struct FileTracker {
    /// By partition index. Files are indexed in the order of discovery, and read in that order.
    pub files: BTreeMap<u32, FollowedFile>,
}

fn describe_read_error(path: &Path, error: &io::Error) -> Option<String> {
    let is_deleted = error.kind() == ErrorKind::NotFound;
    (!is_deleted).then(|| format!("cannot read {}: {error}", path.display()))
}

/// Adds the files that match the pattern to `scan`. Returns why one of them cannot be followed.
fn list_matching_files(source: &Follow, scan: &mut Scan) -> Option<String> {
    let mut last_error = None;
    for path in source.pattern.list_files().unwrap_or_default() {
        match path.metadata() {
            Ok(metadata) if metadata.is_file() => {
                let stat = FileStat::from_metadata(&metadata);
                scan.unclaimed
                    .entry(stat.id)
                    .or_insert(FileEntry { path, stat });
            }
            Ok(_) => {
                let path = path.display();
                last_error = Some(format!("cannot follow {path}: it is not a regular file"));
            }
            Err(error) => last_error = describe_read_error(&path, &error).or(last_error),
        }
    }
    last_error
}

impl FileTracker {
    pub fn restore(offsets: &SourceOffsets) -> Result<Self, CellError> {
        let mut files = BTreeMap::new();
        for (&partition, offset) in offsets {
            files.insert(partition, FollowedFile::new(offset.decode()?));
        }
        Ok(Self { files })
    }

    /// Updates the followed files from the file system. Returns why a file cannot be followed.
    pub fn scan_files(&mut self, source: &Follow) -> Option<String> {
        let mut scan = Scan {
            pattern_hash: source.pattern.compute_hash(),
            unclaimed: HashMap::new(),
            followed_ids: HashSet::new(),
        };
        let mut scan_error = list_matching_files(source, &mut scan);
        for file in self.files.values() {
            if !file.fingerprint.is_retired {
                scan.followed_ids.insert(file.fingerprint.id);
            }
        }
        for file in self.files.values_mut() {
            if !file.fingerprint.is_retired {
                file.refresh_location(&mut scan);
            }
        }
        let mut new_paths: Vec<_> = scan
            .unclaimed
            .into_values()
            .map(|entry| entry.path)
            .collect();
        new_paths.sort();
        for path in new_paths {
            if let Err(error) = self.add_file(source, &path) {
                scan_error = scan_error.or(describe_read_error(&path, &error));
            }
        }
        self.close_idle_files();
        self.evict_retired_files();
        scan_error
    }

    /// Follows the unclaimed file at `path`: as a new partition, or in place of a known file that
    /// has reappeared, or has been compressed or replaced.
    fn add_file(&mut self, source: &Follow, path: &Path) -> io::Result<()> {
        let candidate = CandidateFile::open(path)?;
        let is_being_compressed =
            candidate.prefix.is_compressed && candidate.stat.is_modified_within(WRITE_GRACE_PERIOD);
        if candidate.stat.length == 0 || is_being_compressed {
            return Ok(());
        }
        let mut files = self.files.values_mut();
        if let Some(original) = files.rfind(|file| file.is_replaced_by(&candidate)) {
            return original.continue_in(&candidate);
        }
        if self
            .files
            .values()
            .any(|file| file.is_being_copied_to(&candidate))
        {
            return Ok(());
        }
        let format = source.opener.select_format_id(path);
        let mut file = FollowedFile::new(FileFingerprint::new(
            &candidate,
            format,
            source.pattern.compute_hash(),
        ));
        file.stat = Some(candidate.stat);
        let partition = self.files.last_key_value().map_or(0, |(last, _)| last + 1);
        self.files.insert(partition, file);
        Ok(())
    }

    /// Closes the oldest idle files beyond [`MAX_OPEN_FILES`].
    fn close_idle_files(&mut self) {
        let idle_files = self.files.values_mut().filter(|file| {
            file.handle.is_some() && file.unmatched_since.is_none() && file.is_caught_up()
        });
        for file in idle_files.rev().skip(MAX_OPEN_FILES) {
            file.handle = None;
        }
    }

    /// Removes the oldest retired files beyond [`MAX_RETIRED_FILES`].
    fn evict_retired_files(&mut self) {
        let mut retired_partitions = Vec::new();
        for (&partition, file) in self.files.iter().rev() {
            if file.fingerprint.is_retired {
                retired_partitions.push(partition);
            }
        }
        for partition in retired_partitions.iter().skip(MAX_RETIRED_FILES) {
            self.files.remove(partition);
        }
    }
}
