//! Finds conflicting uses of files, standard input and standard output.

use std::path::{Path, PathBuf};

use weir_core::{CellProperties, ConfigError, StdoutFormat};

use super::Checker;
use crate::cell_config::CellConfig;
use crate::diagnostics::Diagnostics;

struct FileUse {
    canonical_path: PathBuf,
    /// Completes the sentence "the file …".
    description: String,
}

/// Resolves symbolic links, also if the file does not exist yet but its directory does.
fn canonicalize_path(path: &Path) -> PathBuf {
    let resolve_in_directory = || {
        let directory = std::path::absolute(path)
            .ok()?
            .parent()?
            .canonicalize()
            .ok()?;
        Some(directory.join(path.file_name()?))
    };
    let canonical = path.canonicalize().ok().or_else(resolve_in_directory);
    canonical.unwrap_or_else(|| path.to_owned())
}

fn is_stdin(path: &Path) -> bool {
    path == Path::new("-") || path == Path::new("/dev/stdin")
}

impl Checker<'_> {
    pub(super) fn check_files(&self, spec_path: &Path, diagnostics: &mut Diagnostics) {
        self.check_stdin(diagnostics);
        self.check_stdout(diagnostics);
        self.check_output_paths(spec_path, diagnostics);
    }

    fn list_properties(&self) -> impl Iterator<Item = (&CellConfig<'_>, &CellProperties)> {
        let cells = self.configs.iter().zip(self.cells);
        cells.filter_map(|(config, cell)| Some((config, &cell.as_ref()?.built.properties)))
    }

    fn check_stdin(&self, diagnostics: &mut Diagnostics) {
        let mut reader = None;
        for (config, properties) in self.list_properties() {
            for path in &properties.input_paths {
                if is_stdin(path)
                    && let Some(previous) = reader.replace(&config.name)
                {
                    let error =
                        ConfigError::new(format!("`{previous}` reads standard input already"))
                            .with_hint("read it once, and route it to both");
                    config.report(&["path"], error, diagnostics);
                }
            }
        }
    }

    fn check_stdout(&self, diagnostics: &mut Diagnostics) {
        let mut writers = Vec::new();
        let mut can_interleave = true;
        for (config, properties) in self.list_properties() {
            if let Some(format) = properties.stdout_format {
                writers.push(config);
                can_interleave &= format == StdoutFormat::Lines;
            }
        }
        if let [first, .., last] = writers[..]
            && !can_interleave
        {
            let error = ConfigError::new(format!(
                "`{}` writes to standard output already, and the two would be mixed",
                first.name
            ))
            .with_hint("give one a `path`, such as `/dev/stderr`");
            last.report(&["path"], error, diagnostics);
        }
    }

    /// Checks that no sink overwrites the spec, an input, or the output of another sink.
    fn check_output_paths(&self, spec_path: &Path, diagnostics: &mut Diagnostics) {
        let mut uses = vec![FileUse {
            canonical_path: canonicalize_path(spec_path),
            description: "is the spec".to_owned(),
        }];
        for (config, properties) in self.list_properties() {
            for path in properties.input_paths.iter().filter(|path| !is_stdin(path)) {
                uses.push(FileUse {
                    canonical_path: canonicalize_path(path),
                    description: format!("is read by `{}`", config.name),
                });
            }
        }
        for (config, properties) in self.list_properties() {
            let Some(path) = &properties.output_path else {
                continue;
            };
            let canonical_path = canonicalize_path(path);
            // The output of a partitioned sink is a directory.
            let is_nested = |other: &&FileUse| other.canonical_path.starts_with(&canonical_path);
            if let Some(other) = uses.iter().find(is_nested) {
                let replaced_path = match other.canonical_path == canonical_path {
                    true => path,
                    false => &other.canonical_path,
                };
                let error = ConfigError::new(format!(
                    "it would replace {}, which {}",
                    replaced_path.display(),
                    other.description
                ))
                .with_hint("write to another path");
                config.report(&["path"], error, diagnostics);
            }
            uses.push(FileUse {
                canonical_path,
                description: format!("is written by `{}`", config.name),
            });
        }
    }
}
