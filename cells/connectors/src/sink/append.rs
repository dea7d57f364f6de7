//! Appends batches to a file exactly once.
//!
//! A position is the file's length before the batch, and its canonical path. Any bytes after that
//! length are either a prefix of the batch, written before a crash, or another writer's. The file
//! is never truncated.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::Path;

use weir_core::Delivery;
use weir_formats::{Compression, EncodedBatch};

use super::destination::{create_durable_directory, insert_name_suffix};

/// Opens or creates the file at `path`. A new file's directory entry is made durable.
pub fn open_for_append(path: &Path) -> io::Result<File> {
    let path = std::path::absolute(path)?;
    let directory = path.parent().unwrap_or(&path);
    let is_new = !path.exists();
    create_durable_directory(directory)?;
    let file = File::options()
        .read(true)
        .append(true)
        .create(true)
        .open(&path)?;
    if is_new {
        File::open(directory)?.sync_all()?;
    }
    Ok(file)
}

/// Whether the bytes of `file` from `offset` equal `expected`, up to the end of either.
fn matches_at(file: &File, file_length: u64, offset: u64, expected: &[u8]) -> io::Result<bool> {
    let mut actual = vec![0; expected.len().min((file_length - offset) as usize)];
    file.read_exact_at(&mut actual, offset)?;
    Ok(expected.starts_with(&actual))
}

/// Renames `bills.csv` to `bills.1.csv`, or to the next unused number.
fn rotate_file(path: &Path) -> io::Result<()> {
    let mut number = 1;
    let mut new_path = insert_name_suffix(path, ".1");
    while new_path.exists() {
        number += 1;
        new_path = insert_name_suffix(path, &format!(".{number}"));
    }
    tracing::warn!(
        "{} has other columns than the rows to add, and is now {}",
        path.display(),
        new_path.display()
    );
    fs::rename(path, new_path)
}

/// Appends the body of `batch`, after its header if the file is empty. Both are already compressed
/// with `compression`. The file is reopened for each batch, so it may be rotated externally.
pub fn append_batch(
    path: &Path,
    position: &[u8],
    batch: &EncodedBatch,
    compression: Option<Compression>,
) -> io::Result<Delivery> {
    let mut file = open_for_append(path)?;
    let canonical_path = path.canonicalize()?;
    let length = file.metadata()?.len();
    let encode_position =
        |offset: u64| [&offset.to_le_bytes(), canonical_path.as_os_str().as_bytes()].concat();
    if !matches_at(&file, length, 0, &batch.header)? {
        rotate_file(path)?;
        return Ok(Delivery::Moved(encode_position(0)));
    }
    if let Some(offset) = position.first_chunk().copied().map(u64::from_le_bytes)
        && offset <= length
        && encode_position(offset) == position
    {
        let header: &[u8] = if offset == 0 { &batch.header } else { &[] };
        let bytes = [header, &batch.body].concat();
        if matches_at(&file, length, offset, &bytes)? {
            let written_count = bytes.len().min((length - offset) as usize);
            file.write_all(&bytes[written_count..])?;
            file.sync_data()?;
            return Ok(Delivery::Done(encode_position(offset + bytes.len() as u64)));
        }
    }
    // The position is not valid for this file. The batch will go at its end, on a new line.
    if compression.is_none() && length > 0 && !matches_at(&file, length, length - 1, b"\n")? {
        file.write_all(b"\n")?;
    }
    Ok(Delivery::Moved(encode_position(file.metadata()?.len())))
}
