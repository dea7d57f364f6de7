//! Replaces a partitioned directory atomically.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use tempfile::TempDir;

use crate::sink::destination::{TEMPORARY_PREFIX, sync_parent_directory};

/// The name of a data file, before its number and its extensions.
pub const FILE_STEM: &str = "part";

/// A hidden directory that replaces `path` on commit, and is deleted if it is dropped.
pub struct StagingDirectory {
    temporary_directory: TempDir,
    path: PathBuf,
}

/// Whether a sink could have written a file with this `name`.
fn is_sink_file_name(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default();
    let is_part_number = |text: &str| text.len() >= 8 && text.bytes().all(|b| b.is_ascii_digit());
    name.starts_with(TEMPORARY_PREFIX)
        || match stem.split_once('-') {
            Some((stem, number)) => stem == FILE_STEM && is_part_number(number),
            None => stem == FILE_STEM,
        }
}

/// Fails if `directory` has anything other than partition directories and, unless `is_root`, the
/// files of a sink.
fn check_replaceable(directory: &Path, is_root: bool) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let file_type = entry.file_type()?;
        let name = entry.file_name();
        let name = name.to_string_lossy();
        if file_type.is_dir() && name.contains('=') {
            check_replaceable(&entry.path(), false)?;
        } else if is_root || !file_type.is_file() || !is_sink_file_name(&name) {
            return Err(io::Error::other(format!(
                "replacing the directory would delete {}, which is not the output of a `file_sink`; \
                 move it, or write to a new directory",
                entry.path().display()
            )));
        }
    }
    Ok(())
}

/// Makes `directory` and everything in it durable.
fn sync_tree(directory: &Path) -> io::Result<()> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            sync_tree(&entry.path())?;
        } else {
            File::open(entry.path())?.sync_all()?;
        }
    }
    sync_parent_directory(&directory.join(FILE_STEM))
}

fn create_sibling_directory(path: &Path) -> io::Result<TempDir> {
    let parent = path.parent().unwrap_or(path);
    fs::create_dir_all(parent)?;
    let mut builder = tempfile::Builder::new();
    builder
        .prefix(TEMPORARY_PREFIX)
        .suffix(".part")
        .tempdir_in(parent)
}

impl StagingDirectory {
    /// Fails if `path` exists, and is not an empty directory or the output of a partitioned sink.
    pub fn create(path: &Path) -> io::Result<Self> {
        // A symbolic link stays, and its target is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let temporary_directory = create_sibling_directory(&path)?;
        if let Ok(metadata) = path.metadata() {
            check_replaceable(&path, true)?;
            fs::set_permissions(&temporary_directory, metadata.permissions())?;
        }
        Ok(Self {
            temporary_directory,
            path,
        })
    }

    /// The directory to write to.
    pub fn staging_path(&self) -> &Path {
        self.temporary_directory.path()
    }

    pub fn sync(&self) -> io::Result<()> {
        sync_tree(self.staging_path())
    }

    /// Moves the directory to its final path, and deletes the previous one.
    pub fn commit(self) -> io::Result<()> {
        let staging_path = self.staging_path();
        if !self.path.exists() {
            fs::rename(staging_path, &self.path)?;
            return sync_parent_directory(&self.path);
        }
        // A file may have been added during the run.
        check_replaceable(&self.path, true)?;
        if renameat_with(CWD, staging_path, CWD, &self.path, RenameFlags::EXCHANGE).is_ok() {
            return sync_parent_directory(&self.path);
        }
        // Some file systems, such as NFS, cannot exchange two names.
        let previous_output = create_sibling_directory(&self.path)?;
        fs::rename(&self.path, &previous_output)?;
        if let Err(error) = fs::rename(staging_path, &self.path) {
            fs::rename(previous_output.keep(), &self.path)?;
            return Err(error);
        }
        sync_parent_directory(&self.path)
    }
}
