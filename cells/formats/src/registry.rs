//! The formats that specs can name.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use weir_core::{BuildContext, ConfigError, Registry};

use crate::error::FormatError;
use crate::file_name::FileType;
use crate::format::{Format, FormatDescriptor};
use crate::{arrow, csv, json, nupic, parquet, table};

/// Extensions that would otherwise be read as CSV, although they never are.
const UNSUPPORTED_EXTENSIONS: [&str; 7] = ["xlsx", "xls", "ods", "avro", "zip", "bz2", "xz"];

/// A set of formats. If several match a lookup, the most recently added one is returned.
#[derive(Clone)]
pub struct FormatRegistry {
    formats: Vec<Arc<dyn Format>>,
}

impl FormatRegistry {
    /// Returns the formats that come with Weir.
    pub fn builtin() -> &'static Self {
        static BUILTIN: LazyLock<FormatRegistry> = LazyLock::new(|| FormatRegistry {
            formats: vec![
                Arc::new(csv::CsvFormat),
                Arc::new(json::JsonLinesFormat),
                Arc::new(json::JsonFormat),
                Arc::new(nupic::NupicFormat),
                Arc::new(table::TableFormat),
                Arc::new(parquet::ParquetFormat),
                Arc::new(arrow::ArrowFormat),
            ],
        });
        &BUILTIN
    }

    /// Returns the formats that are available to the cell that is being built.
    pub fn from_context(context: &BuildContext<'_>) -> Self {
        context.extensions.get().unwrap_or(Self::builtin()).clone()
    }

    /// Iterates over the formats in the order in which they were added.
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<dyn Format>> {
        self.formats.iter()
    }

    /// Returns the JSON Schema of a key that names one of these formats.
    pub fn to_json_schema(&self) -> schemars::Schema {
        let names: Vec<_> = self.iter().map(|format| format.descriptor().name).collect();
        schemars::json_schema!({ "type": "string", "enum": names })
    }

    /// Returns the formats that can be read.
    pub fn select_readable(&self) -> Self {
        self.select(|descriptor| descriptor.input.is_some())
    }

    /// Returns the formats that can be written.
    pub fn select_writable(&self) -> Self {
        self.select(|descriptor| descriptor.output.is_some())
    }

    pub(crate) fn select(&self, predicate: impl Fn(&FormatDescriptor) -> bool) -> Self {
        let selected = self.iter().filter(|format| predicate(format.descriptor()));
        Self {
            formats: selected.cloned().collect(),
        }
    }

    fn find(&self, predicate: impl Fn(&FormatDescriptor) -> bool) -> Option<&Arc<dyn Format>> {
        self.iter().rfind(|format| predicate(format.descriptor()))
    }

    /// Returns the format with this name or alias.
    ///
    /// # Errors
    ///
    /// Fails if there is none. The hint suggests a similar name, or lists all names.
    pub fn find_by_name(&self, name: &str) -> Result<&Arc<dyn Format>, ConfigError> {
        self.find(|descriptor| descriptor.name == name || descriptor.aliases.contains(&name))
            .ok_or_else(|| {
                let names = self.iter().map(|format| format.descriptor().name);
                ConfigError::unknown_name("format", name, names)
            })
    }

    /// Returns the format for `media_type`, which is in lower case and has no parameters.
    pub fn find_by_content_type(&self, media_type: &str) -> Option<&Arc<dyn Format>> {
        self.find(|descriptor| descriptor.content_types.contains(&media_type))
    }

    /// Returns the format that the extension of `path` selects. The default is CSV.
    pub fn find_by_path(&self, path: &Path) -> Arc<dyn Format> {
        match self.find_by_extension(&FileType::from_path(path).extension) {
            Some(format) => format.clone(),
            None => Arc::new(csv::CsvFormat),
        }
    }

    fn find_by_extension(&self, extension: &str) -> Option<&Arc<dyn Format>> {
        self.find(|descriptor| descriptor.extensions.contains(&extension))
    }

    /// Checks that [`Self::find_by_path`] gives a usable format for `path`.
    ///
    /// # Errors
    ///
    /// Fails if the extension belongs to a well-known format that this build does not have.
    pub fn check_extension(&self, path: &Path) -> Result<(), ConfigError> {
        let extension = FileType::from_path(path).extension;
        let format = self.find_by_extension(&extension);
        let is_parquet = format.is_some_and(|format| format.descriptor().name == "parquet");
        if is_parquet && !cfg!(feature = "parquet") {
            let error = FormatError::MissingFeature("parquet");
            return Err(ConfigError::new(error.to_string()));
        }
        if format.is_none() && UNSUPPORTED_EXTENSIONS.contains(&extension.as_str()) {
            let hint = "use Parquet or Arrow, or CSV or JSON Lines, plain or with gzip or zstd";
            let message = format!("`.{extension}` files are not supported");
            return Err(ConfigError::new(message).with_hint(hint));
        }
        Ok(())
    }
}

/// Adds formats to a [`Registry`].
pub trait RegisterFormat {
    /// Makes `format` available to all sources and sinks. It takes precedence over earlier formats
    /// with the same name, extension or content type.
    fn add_format(&mut self, format: impl Format + 'static) -> &mut Self;
}

impl RegisterFormat for Registry {
    fn add_format(&mut self, format: impl Format + 'static) -> &mut Self {
        let extensions = self.extensions_mut();
        let current = extensions.get().unwrap_or(FormatRegistry::builtin());
        let mut formats = current.formats.clone();
        formats.push(Arc::new(format));
        extensions.insert(FormatRegistry { formats });
        self
    }
}
