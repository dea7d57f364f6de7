//! Follows files as they grow, are rotated and appear. Each file is one partition, even if it is
//! renamed.

mod file;
mod fingerprint;
mod rotation;
mod tracker;

use std::sync::Arc;
use std::time::{Duration, Instant};

use weir_core::{
    CellError, OffsetUpdate, Source, SourceBatch, SourceOffset, SourceOffsets, SourceReader,
};

use self::file::FollowedFile;
use self::tracker::FileTracker;
use super::opener::FileOpener;
use super::paths::PathPattern;

/// The minimum interval between two scans of the file system.
const MIN_SCAN_INTERVAL: Duration = Duration::from_millis(50);
/// A batch reads no further file once it has this size.
const MAX_BATCH_BYTES: u64 = 4 << 20;

/// A `file_source` with `follow = true`, in a daemon.
pub struct Follow {
    pub pattern: PathPattern,
    pub opener: FileOpener,
}

impl Source for Follow {
    fn is_bounded(&self) -> bool {
        false
    }

    fn open_reader(
        self: Arc<Self>,
        offsets: &SourceOffsets,
    ) -> Result<Box<dyn SourceReader>, CellError> {
        Ok(Box::new(FollowReader {
            tracker: FileTracker::restore(offsets)?,
            source: self,
            reported_offsets: offsets.clone(),
            next_scan: Instant::now(),
            last_batch_bytes: 0,
            scan_error: None,
        }))
    }
}

struct FollowReader {
    source: Arc<Follow>,
    tracker: FileTracker,
    /// The offsets after the last batch.
    reported_offsets: SourceOffsets,
    next_scan: Instant,
    last_batch_bytes: u64,
    /// The error of the last scan.
    scan_error: Option<String>,
}

impl FollowReader {
    /// Scans the file system if a scan is due. Scans take at most about a tenth of the time.
    fn scan_if_due(&mut self) {
        let started = Instant::now();
        if started >= self.next_scan {
            self.scan_error = self.tracker.scan_files(&self.source);
            self.next_scan = Instant::now() + MIN_SCAN_INTERVAL.max(10 * started.elapsed());
        }
    }

    fn compute_lag(&self) -> u64 {
        let files = self.tracker.files.values();
        files.map(FollowedFile::compute_lag).sum()
    }

    /// Returns the changes to `reported_offsets`, and applies them.
    fn collect_offset_updates(&mut self) -> Result<Vec<OffsetUpdate>, CellError> {
        let files = &mut self.tracker.files;
        let mut updates = Vec::new();
        for &partition in self.reported_offsets.keys() {
            if !files.contains_key(&partition) {
                updates.push(OffsetUpdate {
                    partition,
                    offset: None,
                });
            }
        }
        for (&partition, file) in files {
            if std::mem::take(&mut file.is_dirty) {
                let offset = SourceOffset::encode(&file.fingerprint)?;
                if self.reported_offsets.get(&partition) != Some(&offset) {
                    updates.push(OffsetUpdate::new(partition, offset));
                }
            }
        }
        for update in &updates {
            update.apply_to(&mut self.reported_offsets);
        }
        Ok(updates)
    }
}

impl SourceReader for FollowReader {
    fn fetch(&mut self) -> Result<SourceBatch, CellError> {
        if !self.tracker.files.values().any(FollowedFile::is_read_due) {
            let until_scan = self.next_scan.saturating_duration_since(Instant::now());
            std::thread::sleep(until_scan.min(2 * MIN_SCAN_INTERVAL));
        }
        self.scan_if_due();
        let mut batch = SourceBatch {
            error: self.scan_error.clone(),
            ..SourceBatch::default()
        };
        self.last_batch_bytes = 0;
        for (&partition, file) in &mut self.tracker.files {
            if self.last_batch_bytes < MAX_BATCH_BYTES && file.is_read_due() {
                self.last_batch_bytes +=
                    file.read_records(&self.source.opener, partition, &mut batch.messages);
            }
            if !file.fingerprint.is_retired {
                batch.partitions.insert(partition, file.is_caught_up());
                if batch.error.is_none() {
                    batch.error = file.error.clone();
                }
            }
        }
        batch.offsets = self.collect_offset_updates()?;
        batch.lag = self.compute_lag();
        Ok(batch)
    }

    fn pause(&mut self) -> Result<u64, CellError> {
        self.scan_if_due();
        Ok(self.compute_lag() + self.last_batch_bytes)
    }
}
