//! Refuses records before the disk of the state directory is full.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use parking_lot::Mutex;

const MEASURE_INTERVAL: Duration = Duration::from_millis(250);
/// The space for the log and the checkpoints that follow the last accepted record.
const MAX_MARGIN_BYTES: u64 = 1 << 30;
/// On a small disk, the margin is this fraction of it.
const MARGIN_DIVISOR: u64 = 10;

#[derive(Clone, Copy)]
struct DiskSpace {
    total_bytes: u64,
    available_bytes: u64,
}

impl DiskSpace {
    /// Returns `None` if the file system does not report its size.
    fn measure(directory: &Path) -> Option<Self> {
        let stats = rustix::fs::statvfs(directory).ok()?;
        (stats.f_blocks > 0).then(|| Self {
            total_bytes: stats.f_blocks.saturating_mul(stats.f_frsize),
            available_bytes: stats.f_bavail.saturating_mul(stats.f_frsize),
        })
    }

    /// Returns the space that must stay free. A compaction writes a second copy of the state.
    fn get_reserve(self, state_bytes: u64) -> u64 {
        state_bytes + MAX_MARGIN_BYTES.min(self.total_bytes / MARGIN_DIVISOR)
    }
}

struct Measurement {
    time: Instant,
    space: Option<DiskSpace>,
}

/// Tracks the free space of the disk that holds a directory.
pub(crate) struct DiskBudget {
    directory: PathBuf,
    last_measurement: Mutex<Measurement>,
}

impl DiskBudget {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            last_measurement: Mutex::new(Measurement {
                time: Instant::now(),
                space: DiskSpace::measure(directory),
            }),
        }
    }

    /// Describes the shortage, if the disk lacks the reserve for a state of `state_bytes`.
    pub fn find_shortage(&self, state_bytes: u64) -> Option<String> {
        let mut last = self.last_measurement.lock();
        if last.time.elapsed() > MEASURE_INTERVAL {
            last.space = DiskSpace::measure(&self.directory);
            last.time = Instant::now();
        }
        let space = last.space?;
        let reserve = space.get_reserve(state_bytes);
        (space.available_bytes < reserve).then(|| {
            format!(
                "the disk of {} has less than the {} free that checkpoints and compaction need",
                self.directory.display(),
                ByteSize(reserve)
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserve_is_the_state_size_plus_a_margin() {
        let get_reserve = |total_bytes| {
            let space = DiskSpace {
                total_bytes,
                available_bytes: 0,
            };
            space.get_reserve(500)
        };
        assert_eq!(get_reserve(10_000), 1500);
        assert_eq!(get_reserve(1 << 40), 500 + MAX_MARGIN_BYTES);
    }

    #[test]
    fn state_larger_than_the_free_space_is_a_shortage() {
        let directory = tempfile::tempdir().unwrap();
        let shortage = DiskBudget::new(directory.path()).find_shortage(1 << 62);
        assert!(shortage.unwrap().contains("compaction"));
    }
}
