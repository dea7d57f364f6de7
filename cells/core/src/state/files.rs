//! Immutable files that hold the part of a cell's state that is not in memory.

use std::collections::HashMap;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::MemoryPool;
use crate::CellError;

/// The resources with which a cell keeps its state within the memory budget.
#[derive(Clone)]
pub struct StateStorage {
    /// The memory that all cells share.
    pub memory: Arc<MemoryPool>,
    /// The cell's files.
    pub files: Arc<dyn StateFiles>,
    /// The number of threads that may write one file.
    pub thread_count: usize,
}

impl Default for StateStorage {
    fn default() -> Self {
        Self {
            memory: Arc::default(),
            files: Arc::new(TemporaryFiles::default()),
            thread_count: 1,
        }
    }
}

/// Creates and opens the [`StateFile`]s of a cell.
pub trait StateFiles: Send + Sync {
    /// Creates an empty file with a unique name.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be created.
    fn create_file(&self) -> Result<Arc<StateFile>, CellError>;

    /// Opens the file `name`, which the last checkpoint lists in
    /// [`StateWriter::files`](super::StateWriter::files).
    ///
    /// # Errors
    ///
    /// Fails if the file is missing or incomplete.
    fn open_file(&self, name: &str) -> Result<Arc<StateFile>, CellError>;
}

/// A file that is written once, possibly by a background thread, and then only read.
///
/// It stays readable while this value exists, even if it has been deleted from its directory.
pub struct StateFile {
    name: String,
    file: File,
    /// `None` for an anonymous temporary file.
    path: Option<PathBuf>,
    /// Whether a checkpoint may refer to the file. Otherwise it is deleted on drop.
    is_kept: AtomicBool,
    /// The size in bytes, or the writer's error.
    write_result: OnceLock<Result<u64, WriteFailure>>,
}

#[derive(Clone)]
struct WriteFailure {
    kind: io::ErrorKind,
    message: String,
}

fn generate_file_name() -> String {
    let random = RandomState::new();
    let (high, low) = (random.hash_one(0), random.hash_one(1));
    format!("{high:016x}{low:016x}.run")
}

impl StateFile {
    /// Creates an empty file with a unique name in `directory`.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be created.
    pub fn create_in(directory: &Path) -> Result<Self, CellError> {
        let name = generate_file_name();
        let path = directory.join(&name);
        let file = File::create_new(&path).map_err(CellError::io("create", path.display()))?;
        Ok(Self::new(name, file, Some(path)))
    }

    /// Opens the complete file `name` in `directory`. It is not deleted on drop.
    ///
    /// # Errors
    ///
    /// Fails if the file cannot be opened.
    pub fn open_in(directory: &Path, name: &str) -> Result<Self, CellError> {
        let path = directory.join(name);
        let file = File::open(&path).map_err(CellError::io("open", path.display()))?;
        let metadata = file
            .metadata()
            .map_err(CellError::io("open", path.display()))?;
        let opened = Self::new(name.to_owned(), file, Some(path));
        opened.keep();
        opened.finish_writing(Ok(metadata.len()));
        Ok(opened)
    }

    fn new(name: String, file: File, path: Option<PathBuf>) -> Self {
        Self {
            name,
            file,
            path,
            is_kept: AtomicBool::new(false),
            write_result: OnceLock::new(),
        }
    }

    /// Returns the name by which [`StateFiles::open_file`] finds the file.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the open file. Threads share it, so they must use positioned reads and writes.
    pub fn as_file(&self) -> &File {
        &self.file
    }

    /// Returns whether a checkpoint may make the file outlive the process.
    pub fn is_durable(&self) -> bool {
        self.path.is_some()
    }

    /// Describes the location of the file, for error messages.
    pub fn describe_location(&self) -> String {
        match &self.path {
            Some(path) => path.display().to_string(),
            None => format!("a temporary file in {}", std::env::temp_dir().display()),
        }
    }

    /// Publishes the size of the complete file, or the error of its writer.
    pub fn finish_writing(&self, result: Result<u64, &CellError>) {
        let _ = self.write_result.set(result.map_err(|error| WriteFailure {
            kind: error.io_kind().unwrap_or(io::ErrorKind::Other),
            message: error.to_string(),
        }));
    }

    /// Blocks until [`Self::finish_writing`] has been called, and returns the size in bytes. The
    /// file is not synced.
    ///
    /// # Errors
    ///
    /// Returns the error of the writer.
    pub fn wait_until_written(&self) -> Result<u64, CellError> {
        let result = self.write_result.wait().clone();
        result.map_err(|WriteFailure { kind, message }| {
            CellError::io("move", "state to disk")(io::Error::new(kind, message))
        })
    }

    /// Prevents the deletion of the file on drop. The caller becomes responsible for deleting it.
    pub fn keep(&self) {
        self.is_kept.store(true, Relaxed);
    }
}

impl Drop for StateFile {
    fn drop(&mut self) {
        if let Some(path) = &self.path
            && !self.is_kept.load(Relaxed)
        {
            // The owner of the directory deletes any remaining file at its next start.
            let _ = std::fs::remove_file(path);
        }
    }
}

/// Anonymous files in the system's temporary directory, which disappear with the process.
#[derive(Default)]
pub struct TemporaryFiles {
    files_by_name: Mutex<HashMap<String, Weak<StateFile>>>,
}

impl StateFiles for TemporaryFiles {
    fn create_file(&self) -> Result<Arc<StateFile>, CellError> {
        let file = tempfile::tempfile().map_err(|error| {
            CellError::io("create a file in", std::env::temp_dir().display())(error)
                .with_hint("set `TMPDIR` to a writable directory, or raise `memory_budget`")
        })?;
        let file = Arc::new(StateFile::new(generate_file_name(), file, None));
        let mut files_by_name = self.files_by_name.lock();
        files_by_name.retain(|_, file| file.strong_count() > 0);
        files_by_name.insert(file.name.clone(), Arc::downgrade(&file));
        Ok(file)
    }

    fn open_file(&self, name: &str) -> Result<Arc<StateFile>, CellError> {
        let file = self.files_by_name.lock().get(name).and_then(Weak::upgrade);
        file.ok_or_else(|| CellError::State(format!("the file {name} is missing")))
    }
}
