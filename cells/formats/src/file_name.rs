//! Derives the format, the compression and the display name of a file from its path.

use std::io::{self, Write};
use std::path::Path;

/// The names of input files, in messages and in the metadata `@file`.
///
/// A command that reads a temporary copy of its input inserts this into the extensions of the
/// `Registry`.
#[derive(Clone, Debug, Default)]
pub struct InputNames {
    /// The name that replaces the path of the only input file.
    pub alias: Option<String>,
}

impl InputNames {
    /// Returns the name of the input at `path`. The path `-` is standard input.
    pub fn format_name(&self, path: &Path) -> String {
        match &self.alias {
            Some(alias) => alias.clone(),
            None if path == Path::new("-") => "standard input".to_owned(),
            None => path.display().to_string(),
        }
    }
}

/// A compression codec for whole files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    /// The extension `.gz`.
    Gzip,
    /// The extensions `.zst` and `.zstd`.
    Zstd,
}

impl Compression {
    /// Compresses `bytes` as one frame. In both codecs, concatenated frames are a valid file.
    ///
    /// # Errors
    ///
    /// Fails if the codec reports an internal error.
    pub fn compress(self, bytes: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Zstd => zstd::bulk::compress(bytes, 0),
            Self::Gzip => {
                let level = flate2::Compression::default();
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
                encoder.write_all(bytes)?;
                encoder.finish()
            }
        }
    }
}

/// The extensions of a file name.
#[derive(Clone, Debug, Default)]
pub struct FileType {
    /// The extension that selects the format, in lower case. It is empty if there is none.
    pub extension: String,
    /// The codec that the last extension selects.
    pub compression: Option<Compression>,
}

impl FileType {
    /// Parses the file name of `path`. A number or date that log rotation has appended, as in
    /// `app.jsonl.1` or `app.csv-20260504.gz`, is ignored.
    pub fn from_path(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default();
        let name = name.to_string_lossy().to_lowercase();
        let (mut name, compression) = match name.rsplit_once('.') {
            Some((stem, "gz")) => (stem, Some(Compression::Gzip)),
            Some((stem, "zst" | "zstd")) => (stem, Some(Compression::Zstd)),
            _ => (name.as_str(), None),
        };
        let base_name = name.trim_end_matches(|c: char| c.is_ascii_digit() || ".-_".contains(c));
        if name[base_name.len()..].starts_with(['.', '-', '_']) {
            name = base_name;
        }
        let extension = Path::new(name).extension().unwrap_or_default();
        Self {
            extension: extension.to_string_lossy().into(),
            compression,
        }
    }
}
