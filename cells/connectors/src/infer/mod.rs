//! Infers the `file_source` for files that have no spec. This module opens the files, and
//! [`weir_formats::infer`] examines their contents.

mod columns;

use std::path::PathBuf;
use std::sync::Arc;

use columns::Layout;
use serde_json::json;
use weir_core::{BuildContext, CellKind, ChunkedSource, ConfigError};
use weir_formats::HintStyle;
use weir_formats::infer::infer_text_columns;
pub use weir_formats::infer::{
    Ambiguity, Hints, InferError, Inferred, InferredColumn, Request, Storage,
};

use crate::source::{FileSourceSettings, MergePolicy, list_files, merge_schemas};

/// Infers the keys and the fields of a `file_source`.
///
/// # Errors
///
/// Fails if a hint is invalid, a file cannot be read, or the result would depend on a guess.
pub fn infer(request: &Request<'_>) -> Result<Inferred, InferError> {
    let paths = list_files(request.path)?;
    let mut hints = request.hints.clone();
    let Layout { format, columns } = columns::read_layout(&paths, &mut hints, request)?;
    let storage = match format.descriptor().name {
        "csv" => Storage::Csv,
        "json" | "jsonl" => Storage::Json,
        _ => Storage::Typed,
    };
    let mut inferred = Inferred {
        columns,
        hints,
        storage,
    };
    if format.descriptor().has_binary_input() {
        merge_column_types(request, &paths, &mut inferred)?;
    } else if storage != Storage::Typed {
        infer_text_columns(request, &mut inferred, &|inferred, names| {
            build_sampling_source(request, inferred, names)
        })?;
    }
    Ok(inferred)
}

fn merge_column_types(
    request: &Request<'_>,
    paths: &[PathBuf],
    inferred: &mut Inferred,
) -> Result<(), InferError> {
    let names = request.list_columns_to_infer(inferred);
    let is_needed = |name: &str| names.iter().any(|needed| needed == name);
    let formats = columns::build_format_selector(&inferred.hints)?;
    for merged in merge_schemas(
        paths,
        request.input_names,
        &formats,
        MergePolicy::Widen,
        &is_needed,
    )? {
        if let Some(index) = inferred.find_column(&merged.name) {
            inferred.columns[index] = InferredColumn {
                canonical: merged.canonical,
                ..InferredColumn::new(&merged.name, merged.ty)
            };
        }
    }
    Ok(())
}

/// Builds a source that reads the columns called `names` without converting them.
fn build_sampling_source(
    request: &Request<'_>,
    inferred: &Inferred,
    names: &[&str],
) -> Result<Arc<dyn ChunkedSource>, ConfigError> {
    let path = request.path;
    let mut keys = json!(inferred.hints);
    keys["path"] = json!(path);
    for &name in names {
        keys["fields"][name] = match inferred.storage {
            Storage::Json => json!({ "type": "json", "required": false }),
            _ => json!("string"),
        };
    }
    let settings: FileSourceSettings =
        serde_json::from_value(keys).map_err(|error| ConfigError::new(error.to_string()))?;
    let mut context = BuildContext::default();
    context.extensions.insert(HintStyle::Flags);
    context.extensions.insert(request.input_names.clone());
    let cell = settings.build(&mut context);
    if let Some((_, error)) = context.errors.into_iter().next() {
        return Err(error);
    }
    cell.and_then(|cell| cell.role.as_source()?.clone().into_chunked())
        .ok_or_else(|| ConfigError::new(format!("cannot sample {path}")))
}
