//! The files that the key `path` names.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use weir_core::ConfigError;

/// Name prefixes of the uncommitted output and the metadata that Spark, Hadoop, Hive, Impala, Delta
/// Lake, macOS and Microsoft Office put beside data files.
const AUXILIARY_PREFIXES: [&str; 13] = [
    "_temporary",
    "_tmp.",
    "_task_tmp.",
    "_impala_insert_staging",
    "_SUCCESS",
    "_started_",
    "_committed_",
    "_metadata",
    "_common_metadata",
    "_spark_metadata",
    "_delta_log",
    "__MACOSX",
    "~$",
];
/// The suffix of a file that `hadoop fs -put` is still writing.
const AUXILIARY_SUFFIX: &str = "._COPYING_";

/// A file path or a glob.
#[derive(Clone)]
pub struct PathPattern {
    /// The directory against which a relative `text` is resolved.
    pub base_directory: PathBuf,
    pub text: String,
}

impl PathPattern {
    /// Returns the path without expanding wildcards.
    pub fn to_literal_path(&self) -> PathBuf {
        if self.text == "-" {
            "-".into()
        } else {
            self.base_directory.join(&self.text)
        }
    }

    /// Returns a hash of `text`, which checkpoints store.
    pub fn compute_hash(&self) -> u64 {
        xxhash_rust::xxh3::xxh3_64(self.text.as_bytes())
    }

    /// Returns the matching files, sorted by name. A path that exists as written is not a glob.
    pub fn list_files(&self) -> Result<Vec<PathBuf>, ConfigError> {
        let text = &self.text;
        let literal_path = self.to_literal_path();
        if !text.contains(['*', '?', '[']) || literal_path.exists() {
            return Ok(vec![literal_path]);
        }
        let escaped_directory = glob::Pattern::escape(&self.base_directory.to_string_lossy());
        let pattern = Path::new(&escaped_directory).join(text);
        // Hidden files are usually temporary files of a sink or an editor.
        let options = glob::MatchOptions {
            require_literal_leading_dot: true,
            ..glob::MatchOptions::new()
        };
        let entries = glob::glob_with(&pattern.to_string_lossy(), options).map_err(|error| {
            ConfigError::new(format!("`{text}` is not a glob: {}", error.msg))
                .with_hint("write it like `logs/*.csv`")
        })?;
        let mut files = Vec::new();
        let mut canonical_paths = HashSet::new();
        for entry in entries {
            let path = match entry {
                Ok(path) if path.is_dir() => continue,
                Ok(path) => path,
                // A directory that cannot be listed counts as a file, so that reading it fails.
                Err(error) => error.path().into(),
            };
            // A symbolic link such as `latest` must not cause a file to be read twice.
            if !self.is_auxiliary(&path)
                && canonical_paths.insert(path.canonicalize().unwrap_or_else(|_| path.clone()))
            {
                files.push(path);
            }
        }
        Ok(files)
    }

    /// Whether `file`, or a directory that a wildcard matched on the way to it, has an auxiliary
    /// name that the glob does not spell out.
    fn is_auxiliary(&self, file: &Path) -> bool {
        let pattern = self.to_literal_path();
        let has_prefix = |path: &Path, prefix: &str| {
            path.iter()
                .any(|name| name.to_string_lossy().starts_with(prefix))
        };
        let has_auxiliary_prefix = AUXILIARY_PREFIXES
            .iter()
            .any(|prefix| has_prefix(file, prefix) && !has_prefix(&pattern, prefix));
        let has_auxiliary_suffix = file
            .iter()
            .any(|name| name.to_string_lossy().ends_with(AUXILIARY_SUFFIX));
        has_auxiliary_prefix || (has_auxiliary_suffix && !self.text.contains(AUXILIARY_SUFFIX))
    }
}

/// Returns the files that a path or a glob matches. If there are none, returns the path itself.
pub fn list_files(path: &str) -> Result<Vec<PathBuf>, ConfigError> {
    let pattern = PathPattern {
        base_directory: PathBuf::new(),
        text: path.to_owned(),
    };
    let mut files = pattern.list_files()?;
    if files.is_empty() {
        files.push(pattern.to_literal_path());
    }
    Ok(files)
}
