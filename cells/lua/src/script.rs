//! A script with its settings and its source files.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use weir_core::text::quote_text;
use weir_core::{Fields, Type};

use crate::compiled_file::CompiledFile;
use crate::owned_value::OwnedValue;

const MAX_SOURCE_BYTES: u64 = 4 << 20;
const UTF8_BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// The reason why a source file cannot be loaded.
#[derive(Debug, thiserror::Error)]
pub enum SourceError {
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("the module {} is not in the script's directory", quote_text(.0))]
    OutsideDirectory(String),
}

/// The definition that all interpreters of one cell share.
pub struct Script {
    pub cell_name: String,
    /// The directory of the main file, which is also the root of the modules.
    pub directory: PathBuf,
    /// The name of the main file.
    pub file_name: String,
    /// The global function that builds the operator chain.
    pub function_name: String,
    pub arguments: Vec<OwnedValue>,
    pub input_fields: Fields,
    /// In bytes, for each interpreter.
    pub memory_limit: usize,
    /// The time limit for one record.
    pub timeout: Duration,
    /// The source text by file name. Each file is read once, so all interpreters run the same code.
    pub sources: Mutex<HashMap<String, Arc<[u8]>>>,
    /// The compiled code by file name.
    pub compiled_files: Mutex<HashMap<String, Arc<CompiledFile>>>,
}

fn read_source_file(path: &Path) -> io::Result<Vec<u8>> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_SOURCE_BYTES {
        return Err(io::Error::other("expected a regular file of at most 4 MiB"));
    }
    std::fs::read(path)
}

fn is_module_name_component(component: &str) -> bool {
    let is_allowed = |character: char| character.is_alphanumeric() || "_-".contains(character);
    !component.is_empty() && component.chars().all(is_allowed)
}

impl Script {
    /// Whether an input field has a decimal type.
    pub fn has_decimals(&self) -> bool {
        self.input_fields
            .iter()
            .any(|field| matches!(field.ty, Type::Decimal { .. } | Type::Wide))
    }

    /// Returns the text of `file_name`, which is relative to the script's directory.
    pub fn read_source(&self, file_name: &str) -> Result<Arc<[u8]>, SourceError> {
        let mut sources = self.sources.lock();
        if let Some(source) = sources.get(file_name) {
            return Ok(source.clone());
        }
        let path = self.directory.join(file_name);
        let bytes =
            read_source_file(&path).map_err(|cause| SourceError::Unreadable { path, cause })?;
        let source: Arc<[u8]> = bytes
            .strip_prefix(UTF8_BYTE_ORDER_MARK)
            .unwrap_or(&bytes)
            .into();
        sources.insert(file_name.to_owned(), source.clone());
        Ok(source)
    }

    /// Returns the file name of the module `name`. After symbolic links are resolved, the file must
    /// be in the script's directory or a subdirectory.
    pub fn resolve_module(&self, name: &str) -> Result<String, SourceError> {
        if !name.split(['.', '/']).all(is_module_name_component) {
            return Err(SourceError::OutsideDirectory(name.to_owned()));
        }
        let file_name = name.replace('.', "/") + ".lua";
        // The join makes an empty path refer to the current directory.
        let root = self.directory.join(".").canonicalize().unwrap_or_default();
        match self.directory.join(&file_name).canonicalize() {
            Ok(path) if !path.starts_with(root) => {
                Err(SourceError::OutsideDirectory(name.to_owned()))
            }
            // A missing file is reported by `read_source`.
            _ => Ok(file_name),
        }
    }
}
