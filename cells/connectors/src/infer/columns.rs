//! Finds the format of the input and the names of its columns.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::value::RawValue;
use weir_core::{CellError, ConfigError, Type};
use weir_formats::csv::CsvOptions;
use weir_formats::infer::{Hints, InferError, InferredColumn, Request, find_column_names};
use weir_formats::json::JsonLinesConverter;
use weir_formats::{Format, FormatRegistry, InputKind, InputNames, parse_encoding};

use crate::source::{FormatSelector, open_input, read_column_names, read_declared_fields};

const MAX_HEAD_BYTES: usize = 4 << 20;
const MAX_JSON_RECORDS: usize = 20_000;
const MAX_JSON_DEPTH: usize = 8;

pub struct Layout {
    pub format: Arc<dyn Format>,
    /// Only the columns of a NuPIC file have their types yet.
    pub columns: Vec<InferredColumn>,
}

pub fn build_format_selector(hints: &Hints) -> Result<FormatSelector, ConfigError> {
    let registry = FormatRegistry::builtin().select_readable();
    let explicit_format = match hints
        .format
        .as_deref()
        .map(|name| registry.find_by_name(name))
    {
        None => None,
        Some(Ok(format)) => Some(format.clone()),
        Some(Err(error)) => {
            return Err(ConfigError::new(format!(
                "invalid `--input-format`: {error}"
            )));
        }
    };
    Ok(FormatSelector {
        registry,
        explicit_format,
    })
}

fn parse_encoding_hint(
    hints: &Hints,
) -> Result<Option<&'static encoding_rs::Encoding>, ConfigError> {
    hints.encoding.as_deref().map(parse_encoding).transpose()
}

/// Reads the first `limit` bytes of a file's text. If that is all of it, a line break is appended.
fn read_head(
    path: &Path,
    input_names: &InputNames,
    encoding: Option<&'static encoding_rs::Encoding>,
    limit: usize,
) -> Result<Vec<u8>, CellError> {
    let read = || {
        let mut input = open_input(path, encoding)?;
        let start = input.find_text_start()?;
        let mut head = Vec::new();
        input
            .into_stream(start)
            .take(limit as u64)
            .read_to_end(&mut head)?;
        if head.len() < limit {
            head.push(b'\n');
        }
        Ok(head)
    };
    read().map_err(CellError::io("read", input_names.format_name(path)))
}

/// The format that the first bytes of a file show, if it is not CSV.
fn detect_format(path: &Path, input_names: &InputNames) -> Result<Option<&'static str>, CellError> {
    Ok(
        match read_head(path, input_names, None, 4096)?.trim_ascii_start() {
            [b'P', b'A', b'R', b'1', ..] => Some("parquet"),
            [b'A', b'R', b'R', b'O', b'W', b'1', ..] | [0xff, 0xff, 0xff, 0xff, ..] => {
                Some("arrow")
            }
            [b'{', ..] => Some("json"),
            [b'[', rest @ ..] if rest.trim_ascii_start().starts_with(b"{") => Some("json"),
            _ => None,
        },
    )
}

fn collect_keys(path: &str, object: &RawValue, depth: usize, keys: &mut IndexSet<String>) {
    let Ok(members) = serde_json::from_str::<IndexMap<String, &RawValue>>(object.get()) else {
        return;
    };
    for (key, member) in members {
        let member_path = if depth == 1 {
            key
        } else {
            format!("{path}.{key}")
        };
        if depth < MAX_JSON_DEPTH && member.get().starts_with('{') {
            collect_keys(&member_path, member, depth + 1, keys);
        } else {
            keys.insert(member_path);
        }
    }
}

/// The dotted paths of the values in the first records of `paths`.
fn read_json_keys(
    paths: &[PathBuf],
    input_names: &InputNames,
    input_kind: Option<InputKind>,
    hints: &Hints,
) -> Result<Vec<String>, InferError> {
    let mut keys = IndexSet::new();
    let mut remaining_bytes = MAX_HEAD_BYTES;
    for path in paths {
        let mut text = read_head(
            path,
            input_names,
            parse_encoding_hint(hints)?,
            MAX_HEAD_BYTES,
        )?;
        remaining_bytes = remaining_bytes.saturating_sub(text.len());
        if input_kind == Some(InputKind::Document) {
            let mut lines = Vec::new();
            // The head may end in the middle of a record.
            let _ = JsonLinesConverter::new(&text[..]).read_to_end(&mut lines);
            text = lines;
        }
        for line in text.split(|&byte| byte == b'\n').take(MAX_JSON_RECORDS) {
            if let Ok(record) = serde_json::from_slice(line) {
                collect_keys("", record, 1, &mut keys);
            }
        }
        if remaining_bytes == 0 {
            break;
        }
    }
    if keys.is_empty() {
        let hint = match input_kind {
            Some(InputKind::Lines) => {
                "; for an array, or objects over several lines, give `--input-format json`"
            }
            _ => "",
        };
        return Err(CellError::Data(format!(
            "{}: it has no JSON object with a key{hint}",
            input_names.format_name(&paths[0])
        ))
        .into());
    }
    Ok(keys.into_iter().collect())
}

/// The column names of the first of `paths` that is not empty.
fn read_csv_names(
    paths: &[PathBuf],
    hints: &mut Hints,
    request: &Request<'_>,
) -> Result<Vec<String>, InferError> {
    for path in paths {
        let head = read_head(
            path,
            request.input_names,
            parse_encoding_hint(hints)?,
            1 << 20,
        )?;
        if !head.trim_ascii().is_empty() {
            return find_column_names(&head, path, hints, request);
        }
    }
    let name = request.input_names.format_name(&paths[0]);
    Err(CellError::Data(format!("{name}: it is empty")).into())
}

/// Adds to `hints` the format and the delimiter, where the source would not find them by itself.
/// `paths` is not empty.
pub fn read_layout(
    paths: &[PathBuf],
    hints: &mut Hints,
    request: &Request<'_>,
) -> Result<Layout, InferError> {
    let first_path = &paths[0];
    let input_names = request.input_names;
    let registry = FormatRegistry::builtin();
    registry
        .check_extension(first_path)
        .map_err(|error| CellError::Data(format!("{}: {error}", first_path.display())))?;
    let detected_format = detect_format(first_path, input_names)?;
    if hints.format.is_none() && registry.find_by_path(first_path).descriptor().name == "csv" {
        hints.format = detected_format.map(str::to_owned);
    }
    let format = build_format_selector(hints)?.select_format(first_path);
    let to_data_error = |error: ConfigError| CellError::Data(error.message);
    let names = match format.descriptor().name {
        "csv" => read_csv_names(paths, hints, request)?,
        "json" | "jsonl" => read_json_keys(paths, input_names, format.descriptor().input, hints)?,
        _ if format.descriptor().has_binary_input() => {
            read_column_names(first_path, input_names, &*format).map_err(to_data_error)?
        }
        _ => {
            let encoding = parse_encoding_hint(hints)?;
            let fields = read_declared_fields(
                first_path,
                input_names,
                &*format,
                encoding,
                CsvOptions::default(),
            )
            .map_err(to_data_error)?;
            let columns = fields
                .iter()
                .map(|field| InferredColumn::new(&field.name, field.ty))
                .collect();
            return Ok(Layout { format, columns });
        }
    };
    let columns = names
        .iter()
        .map(|name| InferredColumn::new(name, Type::String))
        .collect();
    Ok(Layout { format, columns })
}
