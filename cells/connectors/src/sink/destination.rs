//! Where a sink's bytes go. A regular file is replaced atomically.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// Starts the name of each temporary file and directory.
pub const TEMPORARY_PREFIX: &str = ".weir-";
/// Writeback starts each time that this many bytes have been written to a file.
const WRITEBACK_BYTES: usize = 4 << 20;

/// An open output.
pub enum Destination {
    /// The standard output of the process.
    StandardOutput,
    /// A device or a pipe.
    SpecialFile(File),
    /// A regular file that is replaced on commit.
    AtomicFile {
        /// A hidden file beside `path`, which is deleted if it is dropped.
        temporary_file: NamedTempFile,
        /// The final path.
        path: PathBuf,
        /// The number of bytes written since writeback was last started.
        dirty_bytes: usize,
    },
}

static BEFORE_TERMINAL_OUTPUT: Mutex<Option<Box<dyn FnOnce() + Send>>> = Mutex::new(None);

/// Registers `callback` to run before a sink first writes to a terminal, or to a pipe that may end
/// at one, so that a progress bar can be cleared.
pub fn before_terminal_output(callback: impl FnOnce() + Send + 'static) {
    let may_be_visible = !Path::new("/dev/stdout").is_file();
    *BEFORE_TERMINAL_OUTPUT.lock() = may_be_visible.then(|| Box::new(callback) as _);
}

/// Whether `path` is written directly, instead of being replaced.
pub fn is_special_file(path: &Path) -> bool {
    // These are links to inherited descriptors, which may be regular files.
    let is_inherited = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|prefix| path.starts_with(prefix));
    is_inherited || path.metadata().is_ok_and(|metadata| !metadata.is_file())
}

/// Inserts `suffix` into the file name of `path`, before all of its extensions.
pub fn insert_name_suffix(path: &Path, suffix: &str) -> PathBuf {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let (stem, extensions) = name.split_at(name.find('.').unwrap_or(name.len()));
    path.with_file_name(format!("{stem}{suffix}{extensions}"))
}

impl Destination {
    /// Opens `path`, or standard output for `None`. Missing directories are created.
    ///
    /// # Errors
    ///
    /// Fails if `path` or its directory is not writable.
    pub fn open(path: Option<&Path>) -> io::Result<Self> {
        let Some(path) = path else {
            return Ok(Self::StandardOutput);
        };
        if is_special_file(path) {
            return Ok(Self::SpecialFile(File::options().append(true).open(path)?));
        }
        // A symbolic link stays, and its target is replaced.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().unwrap_or(&path);
        fs::create_dir_all(directory)?;
        let old_permissions = path.metadata().ok().map(|metadata| metadata.permissions());
        let default_permissions = Permissions::from_mode(0o666);
        let temporary_file = tempfile::Builder::new()
            .prefix(TEMPORARY_PREFIX)
            .suffix(".part")
            .permissions(old_permissions.clone().unwrap_or(default_permissions))
            .tempfile_in(directory)?;
        // The umask has been applied, but a replaced file keeps its exact permissions.
        if let Some(permissions) = old_permissions {
            temporary_file.as_file().set_permissions(permissions)?;
        }
        Ok(Self::AtomicFile {
            temporary_file,
            path,
            dirty_bytes: 0,
        })
    }

    /// Appends `bytes`.
    ///
    /// # Errors
    ///
    /// Fails if the write fails.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        match self {
            Self::StandardOutput => {
                let mut stdout = io::stdout().lock();
                if !bytes.is_empty()
                    && let Some(callback) = BEFORE_TERMINAL_OUTPUT.lock().take()
                {
                    callback();
                }
                stdout.write_all(bytes)?;
                stdout.flush()
            }
            Self::SpecialFile(file) => file.write_all(bytes),
            Self::AtomicFile {
                temporary_file,
                dirty_bytes,
                ..
            } => {
                temporary_file.as_file().write_all(bytes)?;
                *dirty_bytes += bytes.len();
                if *dirty_bytes >= WRITEBACK_BYTES {
                    *dirty_bytes = 0;
                    start_writeback(temporary_file.as_file());
                }
                Ok(())
            }
        }
    }

    /// Makes a temporary file durable, so that a power failure cannot replace the old file with an
    /// empty one.
    ///
    /// # Errors
    ///
    /// Fails if `fsync` fails.
    pub fn sync(&self) -> io::Result<()> {
        match self {
            Self::AtomicFile { temporary_file, .. } => temporary_file.as_file().sync_all(),
            _ => Ok(()),
        }
    }

    /// Renames a temporary file to its final path.
    ///
    /// # Errors
    ///
    /// Fails if the rename fails, or cannot be made durable.
    pub fn commit(self) -> io::Result<()> {
        let Self::AtomicFile {
            temporary_file,
            path,
            ..
        } = self
        else {
            return Ok(());
        };
        temporary_file.persist(&path).map_err(|error| error.error)?;
        sync_parent_directory(&path)
    }
}

/// Starts writing the dirty pages of `file` to disk, so that a later `fsync` has little to wait for.
/// That `fsync` reports any error.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn start_writeback(file: &File) {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open, and the call accesses no memory of this process.
    unsafe { libc::sync_file_range(file.as_raw_fd(), 0, 0, libc::SYNC_FILE_RANGE_WRITE) };
}

/// Does nothing, because only Linux can start writeback without waiting for it.
#[cfg(not(target_os = "linux"))]
pub fn start_writeback(_file: &File) {}

/// Creates the directory `path` and its missing ancestors, and makes their entries durable.
pub fn create_durable_directory(path: &Path) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let ancestors = path.ancestors();
    let missing: Vec<_> = ancestors.take_while(|path| !path.exists()).collect();
    fs::create_dir_all(&path)?;
    missing.into_iter().try_for_each(sync_parent_directory)
}

/// Makes the directory entry of `path` durable, unless the directory is unreadable or its file
/// system does not support that.
pub fn sync_parent_directory(path: &Path) -> io::Result<()> {
    let directory = File::open(path.parent().unwrap_or(path));
    let result = directory.and_then(|directory| directory.sync_all());
    match result.as_ref().map_err(io::Error::kind) {
        Err(ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => Ok(()),
        _ => result,
    }
}
