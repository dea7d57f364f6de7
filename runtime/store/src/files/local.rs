//! The state files in the state directory, at `files/SYSTEM_ID/NAME`.

use std::collections::HashSet;
use std::fs::{self, DirBuilder, File};
use std::io::{self, Seek};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use weir_core::CellError;
use weir_core::state::StateFile;

use super::entry::FileEntry;
use crate::error::StoreError;

/// The directory of state files, and which of them this process is using.
pub(crate) struct LocalFiles {
    root: PathBuf,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    open_files: Vec<OpenFile>,
    /// The systems whose last change to the list of files may or may not have been committed.
    systems_in_doubt: HashSet<i64>,
    pin_count: usize,
    /// The files to delete when `pin_count` returns to 0.
    deferred_deletions: Vec<PathBuf>,
}

struct OpenFile {
    name: String,
    file: Weak<StateFile>,
    is_durable: bool,
}

impl Registry {
    fn add_file(&mut self, file: Arc<StateFile>, is_durable: bool) -> Arc<StateFile> {
        self.remove_closed_files();
        self.open_files.push(OpenFile {
            name: file.name().to_owned(),
            file: Arc::downgrade(&file),
            is_durable,
        });
        file
    }

    fn remove_closed_files(&mut self) {
        self.open_files.retain(|open| open.file.strong_count() > 0);
    }
}

/// Defers all deletions until it is dropped.
pub(crate) struct FilePin<'a>(&'a LocalFiles);

impl Drop for FilePin<'_> {
    fn drop(&mut self) {
        let mut registry = self.0.registry.lock();
        registry.pin_count -= 1;
        let deferred = std::mem::take(&mut registry.deferred_deletions);
        drop(registry);
        for path in deferred {
            self.0.delete_path(path);
        }
    }
}

/// Returns the paths in `directory`, which may not exist.
fn list_directory(directory: &Path) -> io::Result<Vec<PathBuf>> {
    match fs::read_dir(directory) {
        Ok(entries) => entries.map(|entry| Ok(entry?.path())).collect(),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(error) => Err(error),
    }
}

fn remove_if_present(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

impl LocalFiles {
    pub fn new(state_directory: &Path) -> Self {
        Self {
            root: state_directory.join("files"),
            registry: Mutex::default(),
        }
    }

    fn get_directory(&self, system_id: i64) -> PathBuf {
        self.root.join(system_id.to_string())
    }

    fn get_path(&self, entry: &FileEntry) -> PathBuf {
        self.get_directory(entry.system_id).join(&entry.name)
    }

    fn create_directory(&self, system_id: i64) -> io::Result<PathBuf> {
        let directory = self.get_directory(system_id);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)?;
        Ok(directory)
    }

    /// Syncs the directory of a system, and its ancestors up to the state directory.
    pub fn sync_directory(&self, system_id: i64) -> io::Result<()> {
        let directory = self.get_directory(system_id);
        let mut directories = directory.ancestors().take(3);
        directories.try_for_each(|directory| File::open(directory)?.sync_all())
    }

    /// Creates an empty file, which is deleted on drop unless it is passed to [`Self::mark_durable`].
    pub fn create_file(&self, system_id: i64) -> Result<Arc<StateFile>, CellError> {
        let directory = self
            .create_directory(system_id)
            .map_err(CellError::io("create a directory in", self.root.display()))?;
        // Without the lock, `list_closed_files` could see the file before it is registered.
        let mut registry = self.registry.lock();
        Ok(registry.add_file(StateFile::create_in(&directory)?.into(), false))
    }

    /// Opens a listed file. Fails with [`StoreError::Corrupt`] if it is missing or has another size.
    pub fn open_file(&self, entry: &FileEntry) -> Result<Arc<StateFile>, StoreError> {
        let path = self.get_path(entry);
        let problem = match path.metadata() {
            Ok(metadata) if metadata.len() == entry.byte_count => {
                let file = StateFile::open_in(&self.get_directory(entry.system_id), &entry.name)?;
                return Ok(self.registry.lock().add_file(file.into(), true));
            }
            Ok(metadata) => format!(
                "has {} bytes instead of {}",
                metadata.len(),
                entry.byte_count
            ),
            Err(error) if error.kind() == io::ErrorKind::NotFound => "is missing".into(),
            Err(error) => return Err(CellError::io("open", path.display())(error).into()),
        };
        Err(StoreError::Corrupt(format!("{} {problem}", path.display())))
    }

    /// Creates or replaces the file of `entry` atomically and durably.
    pub fn write_file(
        &self,
        entry: &FileEntry,
        write_contents: impl FnOnce(&File) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let temporary = self.create_file(entry.system_id)?;
        write_contents(temporary.as_file())?;
        temporary.as_file().sync_all()?;
        let temporary_path = self.get_directory(entry.system_id).join(temporary.name());
        fs::rename(temporary_path, self.get_path(entry))?;
        Ok(self.sync_directory(entry.system_id)?)
    }

    /// Returns whether a checkpoint may list `file`.
    pub fn is_durable(&self, file: &StateFile) -> bool {
        let registry = self.registry.lock();
        let mut open_files = registry.open_files.iter();
        open_files.any(|open| open.is_durable && std::ptr::eq(open.file.as_ptr(), file))
    }

    /// Records that a checkpoint may list `file`. From now on the store deletes it.
    pub fn mark_durable(&self, file: &Arc<StateFile>) {
        file.keep();
        self.registry.lock().add_file(file.clone(), true);
    }

    /// Sets whether the outcome of a system's last change to its list of files is unknown.
    pub fn set_in_doubt(&self, system_id: i64, is_in_doubt: bool) {
        let systems = &mut self.registry.lock().systems_in_doubt;
        if is_in_doubt {
            systems.insert(system_id);
        } else {
            systems.remove(&system_id);
        }
    }

    /// Returns the names of a system's files that are not open, and so cannot become listed. There
    /// are none while a commit is in doubt, since it may list any of them.
    pub fn list_closed_files(&self, system_id: i64) -> io::Result<Vec<String>> {
        let mut registry = self.registry.lock();
        if registry.systems_in_doubt.contains(&system_id) {
            return Ok(Vec::new());
        }
        registry.remove_closed_files();
        let paths = list_directory(&self.get_directory(system_id))?;
        let names = paths.iter().filter_map(|path| path.file_name()?.to_str());
        let closed = names.filter(|name| registry.open_files.iter().all(|open| open.name != *name));
        Ok(closed.map(str::to_owned).collect())
    }

    /// Keeps all files in the directory until the result is dropped.
    pub fn pin_files(&self) -> FilePin<'_> {
        self.registry.lock().pin_count += 1;
        FilePin(self)
    }

    /// Deletes a file that is not listed. Readers that have it open are not affected.
    pub fn delete_file(&self, system_id: i64, name: &str) {
        self.delete_path(self.get_directory(system_id).join(name));
    }

    fn delete_path(&self, path: PathBuf) {
        let mut registry = self.registry.lock();
        if registry.pin_count > 0 {
            return registry.deferred_deletions.push(path);
        }
        drop(registry);
        if let Err(error) = remove_if_present(&path) {
            tracing::warn!("cannot delete {}: {error}", path.display());
        }
    }

    /// Deletes a system's files that are not listed, even if they are open.
    pub fn purge_files(
        &self,
        system_id: i64,
        is_listed: impl Fn(&str) -> bool,
    ) -> Result<(), StoreError> {
        if self.registry.lock().pin_count > 0 {
            return Err(StoreError::Failed("a backup is in progress".into()));
        }
        for path in list_directory(&self.get_directory(system_id))? {
            if !is_listed(&path.file_name().unwrap_or_default().to_string_lossy()) {
                remove_if_present(&path)?;
            }
        }
        Ok(())
    }

    /// Syncs a complete file. If [`Self::purge_files`] has deleted it, it is written again.
    pub fn sync_file(&self, entry: &FileEntry, file: &File) -> Result<(), StoreError> {
        if self.get_path(entry).try_exists()? {
            return Ok(file.sync_all()?);
        }
        self.write_file(entry, |mut copy| {
            let mut original = file;
            original.rewind()?;
            io::copy(&mut original, &mut copy)?;
            Ok(())
        })
    }

    /// Deletes the files of all systems, except `listed`.
    pub fn retain_files(&self, listed: &[FileEntry]) -> io::Result<()> {
        let listed_paths: HashSet<_> = listed.iter().map(|entry| self.get_path(entry)).collect();
        for directory in list_directory(&self.root)? {
            if !directory.is_dir() {
                continue;
            }
            for path in list_directory(&directory)? {
                if path.extension().is_some_and(|extension| extension == "run")
                    && !listed_paths.contains(&path)
                {
                    self.delete_path(path);
                }
            }
        }
        Ok(())
    }
}
