//! Opens files and standard input.

use std::fs::File;
use std::io;
use std::path::Path;

use encoding_rs::Encoding;
use weir_formats::{Availability, Input};

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

/// Returns the length of a regular file, or `None` for standard input, a pipe or a device.
pub fn get_regular_file_length(path: &Path) -> io::Result<Option<u64>> {
    if is_stdin(path) {
        return Ok(None);
    }
    let metadata = path.metadata()?;
    Ok(metadata.is_file().then_some(metadata.len()))
}

/// Opens `path`, or standard input for `-`. See [`Input::from_stream`] for `encoding`.
pub fn open_input(path: &Path, encoding: Option<&'static Encoding>) -> io::Result<Input> {
    if is_stdin(path) {
        enlarge_stdin_pipe();
        return Input::from_stream(Box::new(io::stdin()), Availability::Live, encoding);
    }
    match get_regular_file_length(path)? {
        Some(_) => Input::from_file(File::open(path)?, encoding),
        None => Input::from_stream(Box::new(File::open(path)?), Availability::Live, encoding),
    }
}

/// With the default pipe buffer of 64 KiB, context switches between the reader and the writer would
/// dominate. A failure is harmless.
fn enlarge_stdin_pipe() {
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    // SAFETY: the call takes only integers, and fails if the descriptor is not a pipe.
    unsafe {
        libc::fcntl(libc::STDIN_FILENO, libc::F_SETPIPE_SZ, 1 << 20)
    };
}
