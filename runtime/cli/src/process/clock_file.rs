//! Saves a recent clock reading in the state directory, so that a restart during a jump of the wall
//! clock ignores the jump.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use serde::{Deserialize, Serialize};
use weir_engine::{ClockReading, FilteredClock};

const FILE_NAME: &str = "clock";
const SAVE_INTERVAL: Duration = Duration::from_secs(30);
/// Readings of the monotonic clock are comparable only while this file is unchanged.
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Serialize, Deserialize)]
struct SavedReading {
    boot_id: String,
    reading: ClockReading,
}

struct ClockFile {
    path: PathBuf,
    boot_id: String,
}

impl ClockFile {
    /// Returns `None` if the file is missing, incomplete, or from another boot.
    fn load_reading(&self) -> Option<ClockReading> {
        let saved: SavedReading = serde_json::from_slice(&fs::read(&self.path).ok()?).ok()?;
        (saved.boot_id == self.boot_id).then_some(saved.reading)
    }

    fn save_reading(&self, reading: ClockReading) -> io::Result<()> {
        fs::write(
            &self.path,
            serde_json::to_vec(&SavedReading {
                boot_id: self.boot_id.clone(),
                reading,
            })?,
        )
    }
}

/// Resumes the global clock from the file in `state_directory`, and updates that file until the
/// process exits.
pub fn synchronize_clock_file(state_directory: &Path) {
    let Ok(boot_id) = fs::read_to_string(BOOT_ID_PATH) else {
        return;
    };
    let file = ClockFile {
        path: state_directory.join(FILE_NAME),
        boot_id,
    };
    let clock = FilteredClock::get_global();
    if let Some(reading) = file.load_reading() {
        clock.resume_from(reading);
    }
    let save_periodically = move || {
        loop {
            if let Err(error) = file.save_reading(clock.read()) {
                tracing::debug!(%error, "cannot write {}", file.path.display());
            }
            thread::sleep(SAVE_INTERVAL);
        }
    };
    if let Err(error) = thread::Builder::new()
        .name("weir-clock".into())
        .spawn(save_periodically)
    {
        tracing::warn!(%error, "cannot start the thread that saves the clock");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reading_is_loaded_only_in_the_same_boot() -> io::Result<()> {
        let directory = tempfile::tempdir()?;
        let open_file = |boot_id: &str| ClockFile {
            path: directory.path().join(FILE_NAME),
            boot_id: boot_id.into(),
        };
        open_file("first").save_reading(ClockReading {
            time: 7,
            monotonic_time: 3,
        })?;
        assert_eq!(
            open_file("first")
                .load_reading()
                .map(|reading| reading.time),
            Some(7)
        );
        assert!(open_file("second").load_reading().is_none());
        Ok(())
    }
}
