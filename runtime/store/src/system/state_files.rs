//! The life cycle of a system's state files: creation, durability, listing and deletion.

use std::io;
use std::sync::Arc;

use weir_core::CellError;
use weir_core::state::{StateFile, StateFiles};
use weir_sql::Dialect;

use super::{Commit, SystemStore};
use crate::error::StoreError;
use crate::files::{self, FileEntry, FileListChange};

impl SystemStore {
    /// Makes `files` durable, so that [`Commit::save_cell`] can list them. It waits until each new
    /// file is written, syncs it, and uploads it if the store is in PostgreSQL.
    ///
    /// Call it before [`Self::commit`], and after the system's previous checkpoint has ended. It
    /// does not block other users of the store.
    ///
    /// # Errors
    ///
    /// Fails if a file could not be written, synced or uploaded.
    pub fn persist_files<'a>(
        &self,
        files: impl IntoIterator<Item = &'a Arc<StateFile>>,
    ) -> Result<(), StoreError> {
        let local_files = self.store.files();
        let files = files.into_iter();
        let new_files: Vec<_> = files.filter(|file| !local_files.is_durable(file)).collect();
        if new_files.is_empty() {
            return Ok(());
        }
        for file in &new_files {
            let entry = FileEntry {
                system_id: self.id,
                name: file.name().to_owned(),
                byte_count: file.wait_until_written()?,
            };
            local_files.sync_file(&entry, file.as_file())?;
            if self.dialect == Dialect::Postgres {
                files::upload_file(&*self.store.open_reader()?, &entry, file.as_file())?;
            }
        }
        local_files.sync_directory(self.id)?;
        for file in new_files {
            local_files.mark_durable(file);
        }
        Ok(())
    }

    fn open_listed_file(&self, name: &str) -> Result<Arc<StateFile>, StoreError> {
        let reader = self.store.open_reader()?;
        let Some(listed) = files::read_file_list(&reader, self.id)?.remove(name) else {
            return Err(StoreError::Corrupt(format!(
                "the checkpoint does not list the state file {name}"
            )));
        };
        let local_files = self.store.files();
        match local_files.open_file(&listed.entry) {
            Err(StoreError::Corrupt(_)) if self.dialect == Dialect::Postgres => {
                files::download_file(&reader, &listed.entry, local_files)?;
                local_files.open_file(&listed.entry)
            }
            result => result,
        }
    }

    /// Deletes the files that `change` has removed, unless its commit failed with `error`.
    pub(super) fn finish_file_change(&self, change: &FileListChange, error: Option<&StoreError>) {
        let local_files = self.store.files();
        match error {
            _ if change.is_empty() => return,
            Some(StoreError::DiskFull) => return,
            Some(_) => return local_files.set_in_doubt(self.id, true),
            None => local_files.set_in_doubt(self.id, false),
        }
        for entry in change.list_removed() {
            local_files.delete_file(self.id, &entry.name);
            if self.dialect == Dialect::Postgres
                && let Err(error) = self.delete_chunks(entry)
            {
                tracing::warn!("cannot delete the state file {}: {error}", entry.name);
            }
        }
        self.remove_orphan_files();
    }

    fn delete_chunks(&self, entry: &FileEntry) -> Result<(), StoreError> {
        files::delete_unlisted_chunks(&*self.store.open_reader()?, entry)
    }

    /// Deletes the local files that are neither open nor listed, as after a failed checkpoint or a
    /// change of leader. A failure only wastes space, so it is logged.
    pub(super) fn remove_orphan_files(&self) {
        if let Err(error) = self.try_remove_orphan_files() {
            tracing::warn!(
                "cannot delete the unused state files of `{}`: {error}",
                self.name
            );
        }
    }

    fn try_remove_orphan_files(&self) -> Result<(), StoreError> {
        let local_files = self.store.files();
        // In the other order, a file could be listed and closed between the two steps.
        let closed_names = local_files.list_closed_files(self.id)?;
        if closed_names.is_empty() {
            return Ok(());
        }
        let listed = files::read_file_list(&*self.store.lock_writer()?, self.id)?;
        for name in closed_names {
            if !listed.contains_key(&name) {
                local_files.delete_file(self.id, &name);
            }
        }
        Ok(())
    }
}

impl StateFiles for SystemStore {
    fn create_file(&self) -> Result<Arc<StateFile>, CellError> {
        self.store.files().create_file(self.id)
    }

    fn open_file(&self, name: &str) -> Result<Arc<StateFile>, CellError> {
        self.open_listed_file(name).map_err(|error| match error {
            StoreError::Corrupt(message) => CellError::State(message),
            StoreError::DiskFull => CellError::io("open", name)(io::ErrorKind::StorageFull.into()),
            error => CellError::io("open", name)(io::Error::other(error)),
        })
    }
}

impl Commit<'_> {
    pub(super) fn load_file_change(&mut self) -> Result<&mut FileListChange, StoreError> {
        let change = match self.file_change.take() {
            Some(change) => change,
            None => FileListChange::begin(self.transaction.reader(), self.system.id)?,
        };
        Ok(self.file_change.insert(change))
    }

    pub(super) fn set_cell_files(
        &mut self,
        cell: &str,
        files: Vec<Arc<StateFile>>,
    ) -> Result<(), StoreError> {
        let local_files = self.system.store.files();
        if let Some(file) = files.iter().find(|file| !local_files.is_durable(file)) {
            return Err(StoreError::Failed(format!(
                "the state file {} of cell `{cell}` was not passed to `persist_files`",
                file.name()
            )));
        }
        self.load_file_change()?.set_cell_files(cell, files)
    }
}
