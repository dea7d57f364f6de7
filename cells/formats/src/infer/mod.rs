//! Infers the fields of text that has no spec, from a sample of its values and from how a query
//! uses each column. The caller opens the files.

mod ambiguity;
mod header;
mod notation;
mod sample;
mod text_columns;
mod types;
mod usage;

pub use ambiguity::Ambiguity;
pub use header::find_column_names;
pub use sample::SourceFactory;
pub use text_columns::infer_text_columns;
use weir_core::expr::{NameUse, Usage};
use weir_core::{CellError, ConfigError, Type};

use crate::file_name::InputNames;
use crate::schema::find_column_index;

/// Keys of `file_source`. Those that are `None` are inferred, or keep their default.
#[derive(Clone, Default, serde::Serialize)]
pub struct Hints {
    /// The key `format`.
    pub format: Option<String>,
    /// The key `delimiter`.
    pub delimiter: Option<String>,
    /// The key `header`.
    pub header: Option<bool>,
    /// The key `escape`.
    pub escape: Option<char>,
    /// The key `encoding`.
    pub encoding: Option<String>,
    /// The key `decimal`.
    pub decimal: Option<char>,
    /// The key `thousands`.
    pub thousands: Option<char>,
    /// The key `total_rows`.
    pub total_rows: Option<String>,
    /// The key `nulls`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nulls: Vec<String>,
}

/// What to infer.
pub struct Request<'a> {
    /// A regular file, or a glob.
    pub path: &'a str,
    /// The names of the files in error messages.
    pub input_names: &'a InputNames,
    /// The keys that the user has given.
    pub hints: Hints,
    /// How a query uses columns. With `None`, every column is inferred for a use that is not yet
    /// known.
    pub uses: Option<&'a [NameUse]>,
    /// The columns whose type the user has given.
    pub declared_names: &'a [&'a str],
}

/// The inferred field of one column.
#[derive(Clone)]
pub struct InferredColumn {
    /// The column name in the file. A nested JSON key is a dotted path.
    pub name: String,
    /// The type of the field.
    pub ty: Type,
    /// The `format` of its timestamps, if they need one.
    pub format: Option<&'static str>,
    /// The key `canonical`: whether values past the sample must be checked for a second spelling.
    pub canonical: bool,
    /// Whether all sampled values are spelled as a sink would write them.
    pub has_canonical_sample: bool,
    /// Whether it is a string whose sampled values are all numbers.
    pub is_numeric_text: bool,
    /// The first sampled value.
    pub example: Option<String>,
    /// The number of distinct values in the sample.
    pub distinct: usize,
    /// Why `ty` may not be the intended type.
    pub ambiguity: Option<Ambiguity>,
}

/// How a file stores its values.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    /// Untyped text cells.
    Csv,
    /// Objects, in which any key may be absent.
    Json,
    /// Columns whose types the file declares.
    Typed,
}

/// What a `file_source` needs in order to read the input.
pub struct Inferred {
    /// The columns, in the file's order. A column that is not used, or whose type is declared, is a
    /// string.
    pub columns: Vec<InferredColumn>,
    /// The given and the inferred keys.
    pub hints: Hints,
    /// The storage of the first file.
    pub storage: Storage,
}

/// Why the fields cannot be inferred.
#[derive(Debug, thiserror::Error)]
pub enum InferError {
    /// An option is invalid, or a file's schema cannot be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A file cannot be read.
    #[error(transparent)]
    Read(#[from] CellError),
    /// The result would depend on a guess about a value.
    #[error(transparent)]
    Ambiguous(#[from] Box<Ambiguity>),
}

impl InferredColumn {
    /// Creates a field without any evidence from a sample.
    pub fn new(name: &str, ty: Type) -> Self {
        Self {
            name: name.to_owned(),
            ty,
            format: None,
            canonical: false,
            has_canonical_sample: false,
            is_numeric_text: false,
            example: None,
            distinct: 0,
            ambiguity: None,
        }
    }
}

impl Inferred {
    /// The index of the column with this name, or of the only one that differs from it in letter
    /// case.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        find_column_index(self.columns.iter().map(|column| column.name.as_str()), name)
    }
}

/// A column whose type is to be inferred.
struct Target {
    index: usize,
    /// Empty if the uses are not yet known.
    usages: Vec<Usage>,
}

impl Request<'_> {
    /// Returns the names of the columns that are used, and whose type is not declared.
    pub fn list_columns_to_infer(&self, inferred: &Inferred) -> Vec<String> {
        let mut names = Vec::new();
        for target in self.find_targets(inferred) {
            if !self.is_declared(inferred, target.index) {
                names.push(inferred.columns[target.index].name.clone());
            }
        }
        names
    }

    fn find_targets(&self, inferred: &Inferred) -> Vec<Target> {
        let mut targets: Vec<_> = (0..inferred.columns.len())
            .map(|index| Target {
                index,
                usages: Vec::new(),
            })
            .collect();
        if let Some(uses) = self.uses {
            for name_use in uses {
                if let Some(index) = inferred.find_column(&name_use.name) {
                    targets[index].usages.push(name_use.usage.clone());
                }
            }
            targets.retain(|target| !target.usages.is_empty());
        }
        targets
    }

    fn is_declared(&self, inferred: &Inferred, index: usize) -> bool {
        self.declared_names
            .iter()
            .any(|name| inferred.find_column(name) == Some(index))
    }
}
