//! Writes each batch to a separate file exactly once, for formats that cannot be appended to. A
//! position is the number of the next file.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use weir_core::Delivery;

use super::destination::{
    Destination, create_durable_directory, insert_name_suffix, sync_parent_directory,
};

/// For `bills.parquet`, the parts are `bills-00000001.parquet` and so on.
pub fn format_part_path(path: &Path, number: u64) -> PathBuf {
    insert_name_suffix(path, &format!("-{number:08}"))
}

/// Moves the position to the first unused number, starting from `number`.
fn skip_existing_parts(path: &Path, mut number: u64) -> Delivery {
    while format_part_path(path, number).exists() {
        number += 1;
    }
    Delivery::Moved(number.to_le_bytes().into())
}

/// Writes `bytes` to the part that `position` names, unless that part has other contents.
pub fn write_part(path: &Path, position: &[u8], bytes: &[u8]) -> io::Result<Delivery> {
    let Ok(number) = position.try_into().map(u64::from_le_bytes) else {
        return Ok(skip_existing_parts(path, 1));
    };
    let part_path = std::path::absolute(format_part_path(path, number))?;
    if !part_path.exists() {
        create_durable_directory(part_path.parent().unwrap_or(&part_path))?;
        let mut destination = Destination::open(Some(&part_path))?;
        destination.write(bytes)?;
        destination.sync()?;
        destination.commit()?;
    } else if fs::read(&part_path)? == bytes {
        // The part was written before a crash, but its name may not be durable yet.
        sync_parent_directory(&part_path)?;
    } else {
        return Ok(skip_existing_parts(path, number));
    }
    Ok(Delivery::Done((number + 1).to_le_bytes().into()))
}
