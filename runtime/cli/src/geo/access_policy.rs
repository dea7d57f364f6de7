//! Restricts the files and endpoints that a request in the store may read and write.

use std::path::{Component, Path, PathBuf};

use spargebra::{Query, SparqlParser};
use weir_core::ConfigError;
use weir_core::text::quote_text;

use super::args::is_endpoint;

const MAX_QUERY_KIB: usize = 64;
/// The parser's running time is exponential in the depth of some kinds of nesting.
const MAX_QUERY_DEPTH: usize = 12;

pub struct AccessPolicy {
    /// Canonical paths. A relative path in a request is resolved against the first.
    directories: Vec<PathBuf>,
    endpoints: Vec<String>,
}

impl AccessPolicy {
    pub fn new(directories: &[PathBuf], endpoints: Vec<String>) -> Result<Self, ConfigError> {
        let mut canonical_directories = Vec::new();
        for directory in directories {
            let canonical = directory.canonicalize().map_err(|error| {
                ConfigError::new(format!("cannot find {}: {error}", directory.display()))
            })?;
            canonical_directories.push(canonical);
        }
        Ok(Self {
            directories: canonical_directories,
            endpoints,
        })
    }

    /// Returns `requested` with symbolic links resolved, if it is inside an allowed directory.
    pub fn authorize_path(&self, requested: &str) -> Result<String, ConfigError> {
        self.resolve_allowed_path(requested).ok_or_else(|| {
            ConfigError::new(format!(
                "{} is not in a directory that the master was given with `--folder`",
                quote_text(requested)
            ))
        })
    }

    fn resolve_allowed_path(&self, requested: &str) -> Option<String> {
        let requested = requested.strip_prefix("file://").unwrap_or(requested);
        let path = canonicalize_existing_prefix(&self.directories.first()?.join(requested))?;
        let text = path.to_str()?;
        // A glob could match a symbolic link that points outside the directories.
        let is_glob = !path.exists() && text.contains(['*', '?', '[']);
        let is_inside = self
            .directories
            .iter()
            .any(|directory| path.starts_with(directory));
        (is_inside && !is_glob).then(|| text.to_owned())
    }

    /// Returns the allowed endpoint or regular file that `requested` names.
    pub fn authorize_input(&self, requested: &str) -> Result<String, ConfigError> {
        if is_endpoint(requested) {
            if self.endpoints.iter().any(|endpoint| endpoint == requested) {
                return Ok(requested.to_owned());
            }
            return Err(ConfigError::new(format!(
                "{} is not an endpoint that the master was given with `--endpoint`",
                quote_text(requested)
            )));
        }
        let path = self.authorize_path(requested)?;
        // Reading a pipe could occupy one of the master's job slots indefinitely.
        if !Path::new(&path).is_file() {
            return Err(ConfigError::new(format!(
                "{} is not a file",
                quote_text(requested)
            )));
        }
        Ok(path)
    }
}

/// Canonicalizes the longest prefix of `path` that exists. Returns `None` if the rest has `..`.
fn canonicalize_existing_prefix(path: &Path) -> Option<PathBuf> {
    let prefix = path
        .ancestors()
        .find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let mut resolved = prefix.canonicalize().ok()?;
    for component in path.strip_prefix(prefix).ok()?.components() {
        let Component::Normal(name) = component else {
            return None;
        };
        resolved.push(name);
    }
    Some(resolved)
}

/// Rejects a query that is too expensive to parse, or that would make the store contact a server.
pub fn authorize_query(text: &str) -> Result<(), ConfigError> {
    if text.len() > MAX_QUERY_KIB << 10 || get_max_bracket_depth(text) > MAX_QUERY_DEPTH {
        return Err(ConfigError::new(format!(
            "a query can have {MAX_QUERY_KIB} KiB, and brackets {MAX_QUERY_DEPTH} deep"
        )));
    }
    let query = SparqlParser::new()
        .parse_query(text)
        .map_err(|error| ConfigError::new(format!("the query is invalid: {error}")))?;
    if matches!(query, Query::Select { dataset: None, .. }) && !query.to_sse().contains("(service ")
    {
        Ok(())
    } else {
        Err(ConfigError::new(
            "the query must be a SELECT without SERVICE or FROM",
        ))
    }
}

fn get_max_bracket_depth(text: &str) -> usize {
    let mut depth: usize = 0;
    let mut max_depth = 0;
    for byte in text.bytes() {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        max_depth = max_depth.max(depth);
    }
    max_depth
}
