//! The state directory. Its lock file records where the store is, so that a start with the wrong
//! `--store` fails instead of starting empty.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use crate::error::StoreError;

/// Starts the name of a temporary backup in the state directory. Opening the store deletes those.
pub const BACKUP_FILE_PREFIX: &str = ".backup-";
const LOCK_FILE: &str = "lock";
// The markers are part of the stored format.
const LOCAL_MARKER: &str = "This folder holds the state of Weir.\n";
const REMOTE_MARKER_PREFIX: &str = "The state of Weir is in ";

pub struct StateDirectory {
    pub path: PathBuf,
    /// Whether the database has not been created yet.
    pub is_new: bool,
    marker_text: String,
    _lock: File,
}

/// Calls `try_lock` for up to two seconds, since the previous process may still be exiting.
pub fn retry_lock(
    mut try_lock: impl FnMut() -> Result<bool, StoreError>,
) -> Result<bool, StoreError> {
    let start_time = Instant::now();
    while !try_lock()? {
        if start_time.elapsed() > Duration::from_secs(2) {
            return Ok(false);
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    Ok(true)
}

impl StateDirectory {
    /// Creates and locks the directory. The store is in it, unless `server` has an address.
    pub fn lock(path: &Path, server: Option<String>) -> Result<Self, StoreError> {
        let to_store_error = |error| StoreError::Failed(format!("{}: {error}", path.display()));
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(path)
            .map_err(to_store_error)?;
        let lock = File::options()
            .append(true)
            .create(true)
            .open(path.join(LOCK_FILE))
            .map_err(to_store_error)?;
        let try_lock = || match lock.try_lock() {
            Err(TryLockError::Error(error)) => Err(to_store_error(error)),
            result => Ok(result.is_ok()),
        };
        if !retry_lock(try_lock)? {
            return Err(StoreError::InUse(path.display().to_string(), "`--state`"));
        }
        let stored_marker = fs::read_to_string(path.join(LOCK_FILE)).map_err(to_store_error)?;
        let path_name = path.display();
        let directory = Self {
            path: path.into(),
            is_new: stored_marker.is_empty(),
            marker_text: server.as_ref().map_or(LOCAL_MARKER.into(), |server| {
                format!("{REMOTE_MARKER_PREFIX}{server}\n")
            }),
            _lock: lock,
        };
        match (stored_marker.strip_prefix(REMOTE_MARKER_PREFIX), server) {
            (Some(address), None) => Err(StoreError::WrongLocation(format!(
                "the state of {path_name} is in {}; give that `--store`, or another `--state` to start empty",
                address.trim()
            ))),
            (None, Some(_)) if directory.database_path().exists() => {
                Err(StoreError::WrongLocation(format!(
                    "{path_name} holds state of its own, which `--store` would leave behind; give another `--state` to start empty"
                )))
            }
            _ => Ok(directory),
        }
    }

    /// Returns the path of the SQLite database.
    pub fn database_path(&self) -> PathBuf {
        self.path.join("weir.db")
    }

    /// Deletes the temporary files of backups that a crash has interrupted.
    pub fn remove_incomplete_backups(&self) -> Result<(), StoreError> {
        for entry in fs::read_dir(&self.path)? {
            let entry = entry?;
            if entry
                .file_name()
                .to_string_lossy()
                .starts_with(BACKUP_FILE_PREFIX)
            {
                fs::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// Records that the database has been created.
    pub fn mark_initialized(&self) -> Result<(), StoreError> {
        if self.is_new {
            fs::write(self.path.join(LOCK_FILE), &self.marker_text)?;
            File::open(&self.path)?.sync_all()?;
        }
        Ok(())
    }
}
