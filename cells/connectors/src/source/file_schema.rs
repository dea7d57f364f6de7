//! Derives the fields of a source from files that declare them.

use std::path::{Path, PathBuf};

use arrow_schema::{DataType, SchemaRef};
use encoding_rs::Encoding;
use weir_core::{ConfigError, Field, Type};
use weir_formats::arrow::to_field_type;
use weir_formats::csv::CsvOptions;
use weir_formats::{Format, FormatError, Input, InputNames, find_column_index};

use super::input::{get_regular_file_length, open_input};
use super::opener::FormatSelector;

/// A column, with the type that holds its values in all files.
pub struct MergedColumn {
    pub name: String,
    pub ty: Type,
    /// Whether `ty` is `float` and some file has integers, which must then not be rounded.
    pub canonical: bool,
    /// The file that last changed `ty`.
    type_origin: PathBuf,
}

/// How the files after the first affect a column's type.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MergePolicy {
    /// The type holds the values of all files.
    Widen,
    /// The first file in which the column has a type decides, so that a new file does not change
    /// the fields of saved state.
    KeepFirst,
}

/// Opens the file at `path` and passes it to `read`, unless the file can be read only once.
fn inspect_file<T>(
    path: &Path,
    input_names: &InputNames,
    encoding: Option<&'static Encoding>,
    read: impl FnOnce(Input) -> Result<T, FormatError>,
) -> Result<T, ConfigError> {
    let open_and_read = || match get_regular_file_length(path)? {
        Some(_) => read(open_input(path, encoding)?),
        None => Err(FormatError::malformed("it can be read only once")),
    };
    open_and_read().map_err(|cause| {
        let message = format!(
            "cannot take the fields from {}: {cause}",
            input_names.format_name(path)
        );
        ConfigError::new(message).with_hint("repair the file, or give `fields`")
    })
}

/// Returns the fields that the text file at `path` declares.
pub fn read_declared_fields(
    path: &Path,
    input_names: &InputNames,
    format: &dyn Format,
    encoding: Option<&'static Encoding>,
    options: CsvOptions,
) -> Result<Vec<Field>, ConfigError> {
    inspect_file(path, input_names, encoding, |input| {
        format.read_fields(input, options)
    })
}

fn read_arrow_schema(
    path: &Path,
    input_names: &InputNames,
    format: &dyn Format,
) -> Result<SchemaRef, ConfigError> {
    inspect_file(path, input_names, None, |input| {
        Ok(format.open_batches(input, tempfile::tempfile)?.schema())
    })
}

/// Returns the column names of the binary file at `path`.
pub fn read_column_names(
    path: &Path,
    input_names: &InputNames,
    format: &dyn Format,
) -> Result<Vec<String>, ConfigError> {
    let schema = read_arrow_schema(path, input_names, format)?;
    let names = schema.fields().iter().map(|column| column.name().clone());
    Ok(names.collect())
}

/// Returns the field type of `column`, which is [`Type::Null`] if the file gives it no type.
fn get_field_type(column: &arrow_schema::Field, file_name: &str) -> Result<Type, ConfigError> {
    match column.data_type() {
        DataType::Null => Ok(Type::Null),
        _ if column.extension_type_name() == Some("arrow.json") => Ok(Type::Json),
        data_type => to_field_type(data_type).ok_or_else(|| {
            ConfigError::new(format!(
                "{file_name}: column `{}` has the unsupported type {data_type}",
                column.name()
            ))
            .with_hint("cast it to text or a number, or leave it out")
        }),
    }
}

impl MergedColumn {
    /// Widens the type so that it also holds `ty`, the column's type in the file at `path`.
    fn merge_type(&mut self, ty: Type, path: &Path) -> Result<(), ConfigError> {
        let merged_type = match (self.ty, ty) {
            // Their common type would turn decimals into floats.
            (Type::Float, Type::Decimal { .. }) | (Type::Decimal { .. }, Type::Float) => None,
            _ => self.ty.common_type(ty),
        };
        let Some(merged_type) = merged_type else {
            let name = &self.name;
            let message = format!(
                "column `{name}` is {} in {}, but {ty} in {}",
                self.ty,
                self.type_origin.display(),
                path.display()
            );
            let hint = format!("declare its type in `fields`, or with `--type {name}=TYPE`");
            return Err(ConfigError::new(message).with_hint(hint));
        };
        self.canonical |= merged_type == Type::Float && [self.ty, ty].contains(&Type::Int);
        if merged_type != self.ty {
            self.ty = merged_type;
            self.type_origin = path.into();
        }
        Ok(())
    }
}

/// Returns the columns of the first of `paths` that satisfy `is_needed`, with their types merged
/// over all of `paths`.
pub fn merge_schemas(
    paths: &[PathBuf],
    input_names: &InputNames,
    formats: &FormatSelector,
    policy: MergePolicy,
    is_needed: &dyn Fn(&str) -> bool,
) -> Result<Vec<MergedColumn>, ConfigError> {
    let Some((first_path, later_paths)) = paths.split_first() else {
        return Ok(Vec::new());
    };
    let read_schema =
        |path: &Path| read_arrow_schema(path, input_names, &*formats.select_format(path));
    let mut columns = Vec::new();
    for field in read_schema(first_path)?.fields() {
        if is_needed(field.name()) {
            columns.push(MergedColumn {
                name: field.name().clone(),
                ty: get_field_type(field, &input_names.format_name(first_path))?,
                canonical: false,
                type_origin: first_path.clone(),
            });
        }
    }
    let may_change =
        |column: &MergedColumn| policy == MergePolicy::Widen || column.ty == Type::Null;
    for path in later_paths {
        if !columns.iter().any(may_change) {
            break;
        }
        // An unreadable file or a missing column is reported when the file is read.
        let Ok(schema) = read_schema(path) else {
            continue;
        };
        for column in columns.iter_mut().filter(|column| may_change(column)) {
            let names = schema.fields().iter().map(|field| field.name().as_str());
            if let Some(index) = find_column_index(names, &column.name) {
                let ty = get_field_type(schema.field(index), &input_names.format_name(path))?;
                column.merge_type(ty, path)?;
            }
        }
    }
    for column in &mut columns {
        if column.ty == Type::Null {
            column.ty = Type::String;
        }
    }
    Ok(columns)
}
