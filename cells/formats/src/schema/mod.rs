//! The fields that a source declares, and the rules for converting one value to a field's type.

mod canonical;
mod error;
mod field;
mod field_spec;
mod hint_style;
mod location;
mod notation;

pub use canonical::{MAX_EXACT_FLOAT_INTEGER, is_canonical};
pub use error::ValueError;
pub use field::{SourceField, Token};
pub use field_spec::FieldSpec;
pub use hint_style::HintStyle;
use indexmap::IndexMap;
pub use location::{FieldLocation, SourceKind, find_column_index, is_similar_name};
pub use notation::{Notation, TotalRows, has_leading_zero};
use weir_core::{BuildContext, ConfigError, Field, Fields};

/// What a decoder needs to know about its source.
pub struct SourceSchema {
    /// The name of the source cell, for rejected records.
    pub cell_name: String,
    /// The declared fields, in output order.
    pub fields: Vec<SourceField>,
    /// How the source writes nulls and numbers.
    pub notation: Notation,
}

impl SourceSchema {
    /// Validates `specs`, the key `fields`, and reports errors to `context`.
    pub fn build(
        specs: &IndexMap<String, FieldSpec>,
        mut notation: Notation,
        context: &mut BuildContext<'_>,
    ) -> Self {
        notation.hint_style = context.extensions.get().copied().unwrap_or_default();
        let mut fields = Vec::new();
        for (name, spec) in specs {
            let options = spec.to_options();
            fields.push(SourceField::build(
                name,
                &options,
                notation.source_kind,
                context,
            ));
        }
        Self {
            cell_name: context.name.to_owned(),
            fields,
            notation,
        }
    }

    /// Like [`Self::build`], for a source that cannot derive its fields from its input. Reports an
    /// error and returns `None` if `specs` is empty.
    pub fn build_required(
        specs: &IndexMap<String, FieldSpec>,
        notation: Notation,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        if specs.is_empty() {
            context.report_error(&["fields"], Self::create_missing_fields_error());
            return None;
        }
        Self::check_paths(specs, context);
        Some(Self::build(specs, notation, context))
    }

    /// Reports each `from` in `specs` that uses unsupported path syntax.
    pub fn check_paths(specs: &IndexMap<String, FieldSpec>, context: &mut BuildContext<'_>) {
        for (name, spec) in specs {
            if let Some(from) = &spec.to_options().from {
                context.ok_or_report(&["fields", name, "from"], FieldLocation::check_path(from));
            }
        }
    }

    /// Returns the error for a source that needs the key `fields` and lacks it.
    pub fn create_missing_fields_error() -> ConfigError {
        ConfigError::new("the source has no `fields`").with_hint(
            "list the columns to read, as in `fields = { customer = \"string\", units = \"int\" }`",
        )
    }

    /// Returns the names and types of the fields.
    pub fn to_fields(&self) -> Fields {
        self.fields
            .iter()
            .map(|field| Field::new(&field.name, field.ty))
            .collect()
    }
}
