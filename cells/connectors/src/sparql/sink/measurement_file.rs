//! The CSV file with the measurements of one aggregation.

use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;
use weir_core::state::StoredBatch;
use weir_core::{CellError, Fields};
use weir_formats::{PageOptions, TextFormat};

/// A hidden temporary file until it is published. It is open only during a write, since a run may
/// have thousands.
pub struct MeasurementFile {
    pub path: PathBuf,
    temporary_path: TempPath,
}

impl MeasurementFile {
    /// Creates the file of the aggregation `id`, and writes the header for `fields`.
    pub fn create(directory: &Path, id: &str, fields: &Fields) -> Result<Self, CellError> {
        let path = directory.join(format!("{id}.csv"));
        let temporary_path = directory.join(format!(".{id}.draft"));
        let no_rows = StoredBatch::concat(fields, [].iter())?;
        let temporary_path = std::fs::write(
            &temporary_path,
            TextFormat::Csv.encode_page(&no_rows, PageOptions::FIRST),
        )
        .and_then(|()| TempPath::try_from_path(&temporary_path))
        .map_err(CellError::io("write", path.display()))?;
        Ok(Self {
            path,
            temporary_path,
        })
    }

    pub fn append_rows(&self, rows: &StoredBatch) -> Result<(), CellError> {
        let file = OpenOptions::new().append(true).open(&self.temporary_path);
        file.and_then(|mut file| {
            file.write_all(&TextFormat::Csv.encode_page(rows, PageOptions::CONTINUATION))
        })
        .map_err(CellError::io("write", self.path.display()))
    }

    /// Syncs the file, and renames it to `path`.
    pub fn publish(self) -> Result<(), CellError> {
        File::open(&self.temporary_path)
            .and_then(|file| file.sync_all())
            .and_then(|()| {
                self.temporary_path
                    .persist(&self.path)
                    .map_err(io::Error::from)
            })
            .map_err(CellError::io("write", self.path.display()))
    }
}
