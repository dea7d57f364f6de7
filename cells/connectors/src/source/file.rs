//! The bounded `file_source`, which has one partition for each file.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use weir_core::{
    CellError, ChunkedSource, FileOffset, Partition, PartitionPrefix, PartitionReader,
};
use weir_formats::FileType;

use super::input::{get_regular_file_length, open_input};
use super::opener::{FileOpener, ReadRequest};

const PREFIX_BYTES: u64 = 4096;

pub struct FileSource {
    pub paths: Vec<PathBuf>,
    pub opener: FileOpener,
}

impl FileSource {
    fn format_name(&self, path: &Path) -> String {
        self.opener.input_names.format_name(path)
    }
}

impl ChunkedSource for FileSource {
    fn list_partitions(&self) -> Result<Vec<Partition>, CellError> {
        let mut partitions = Vec::new();
        for path in &self.paths {
            if path.is_dir() {
                return Err(CellError::Data(format!(
                    "{0} is a directory; name its files, as in `{0}/*.csv`",
                    path.display()
                )));
            }
            partitions.push(Partition {
                name: self.format_name(path),
                byte_count: get_regular_file_length(path)
                    .map_err(CellError::io("read", self.format_name(path)))?,
            });
        }
        Ok(partitions)
    }

    fn open_partition(
        &self,
        partition: usize,
        from: FileOffset,
        chunk_bytes: usize,
    ) -> Result<Arc<dyn PartitionReader>, CellError> {
        let path = &self.paths[partition];
        let format = self.opener.select_format_id(path);
        let input = open_input(path, self.opener.get_file_encoding(format))
            .map_err(CellError::io("read", self.format_name(path)))?;
        let request = ReadRequest {
            path,
            format,
            partition: partition as u32,
            from,
            chunk_bytes,
            tail: None,
        };
        self.opener.open_reader(input, request)
    }

    fn compute_fingerprint(&self, partition: usize, byte_count: u64) -> Result<u64, CellError> {
        let path = &self.paths[partition];
        hash_file_prefix(path, byte_count).map_err(CellError::io("read", self.format_name(path)))
    }

    fn read_prefix(&self, partition: usize) -> Result<PartitionPrefix, CellError> {
        let path = &self.paths[partition];
        let mut bytes = Vec::new();
        open_input(path, self.opener.encoding)
            .and_then(|input| {
                let mut prefix = input.into_stream(0).take(PREFIX_BYTES);
                prefix.read_to_end(&mut bytes)
            })
            .map_err(CellError::io("read", self.format_name(path)))?;
        Ok(PartitionPrefix {
            bytes,
            is_compressed: FileType::from_path(path).compression.is_some(),
        })
    }

    fn save_schema_stats(&self) -> Vec<u8> {
        self.opener.context.json.save_key_stats()
    }

    fn restore_schema_stats(&self, stats: &[u8]) {
        self.opener.context.json.restore_key_stats(stats);
    }

    fn finish(&self) -> Result<(), CellError> {
        let Err(error) = self.opener.context.json.check_required_keys() else {
            return Ok(());
        };
        let location = match &self.paths[..] {
            [] => String::new(),
            [path] => self.format_name(path),
            [first, ..] => format!("{} and the files after it", self.format_name(first)),
        };
        Err(CellError::Data(format!("{location}: {error}")))
    }
}

/// Hashes samples of the first `byte_count` bytes of a file. Reading all of them would take as long
/// as restarting the run. The hash also changes if the line at `byte_count` has been extended.
fn hash_file_prefix(path: &Path, byte_count: u64) -> io::Result<u64> {
    const SAMPLE_COUNT: u64 = 64;
    const MAX_SAMPLE_BYTES: u64 = 64 << 10;
    let file = File::open(path)?;
    let mut hasher = xxhash_rust::xxh3::Xxh3::new();
    let sample_bytes = byte_count.div_ceil(SAMPLE_COUNT - 1).min(MAX_SAMPLE_BYTES);
    let mut sample = vec![0; sample_bytes as usize];
    for index in 0..SAMPLE_COUNT {
        let start = (byte_count - sample_bytes) * index / (SAMPLE_COUNT - 1);
        file.read_exact_at(&mut sample, start)?;
        hasher.update(&sample);
    }
    // At the end of the file, nothing is read and the line feed remains.
    let mut next_byte = [b'\n'];
    file.read_at(&mut next_byte, byte_count)?;
    let is_line_content = |byte: &u8| !b"\r\n\0".contains(byte);
    let is_line_extended = FileType::from_path(path).compression.is_none()
        && sample.last().is_some_and(is_line_content)
        && is_line_content(&next_byte[0]);
    Ok(hasher.digest() ^ u64::from(is_line_extended))
}
