//! The `unnest` cell, which is only a [`Stage`](weir_core::Stage).

mod elements;
mod stage;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use weir_core::{
    BuildContext, BuiltCell, CellDependencies, CellKind, ConfigError, Field, Fields, Type,
};
use weir_formats::{FieldSpec, Notation, SourceSchema};

use self::elements::ElementDecoder;
use self::stage::UnnestStage;

/// What happens to a record whose array is empty or null.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum EmptyPolicy {
    /// The record is dropped, and counted as filtered.
    #[default]
    Drop,
    /// The record is passed on once, with nulls for `index` and `fields`.
    Keep,
}

/// Emits one record for each element of a JSON array. It has the other fields of the input record,
/// then `index`, then `fields`.
///
/// If the value is not an array, or one of its elements is invalid, the whole input record is
/// rejected, and none of its elements is emitted.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UnnestSettings {
    /// The `json` field that has the array.
    field: String,
    /// The fields to read from each element, declared as in a source. `from = "$"` reads the element
    /// itself, as for an array of strings.
    fields: IndexMap<String, FieldSpec>,
    /// The name of a field for the position of the element, from 0.
    index: Option<String>,
    /// How to handle a record whose array is empty or null.
    #[serde(default)]
    empty: EmptyPolicy,
}

fn find_array_column(input: &Fields, name: &str) -> Result<usize, ConfigError> {
    let column = input.find(name)?;
    match input[column].ty {
        Type::Json => Ok(column),
        other => Err(ConfigError::new(format!("`{name}` is {other}, not json"))
            .with_hint("declare it as `json` in the source")),
    }
}

/// Appends `field` to `fields`, and reports a duplicate name at `key_path` in the spec.
fn add_output_field(
    fields: &mut Vec<Field>,
    field: Field,
    key_path: &[&str],
    context: &mut BuildContext<'_>,
) {
    if fields.iter().any(|other| other.name == field.name) {
        let message = format!("the output would have two fields called `{}`", field.name);
        let hint = "choose another name; in `fields`, `from` gives the key in the element";
        context.report_error(key_path, ConfigError::new(message).with_hint(hint));
    }
    fields.push(field);
}

impl CellKind for UnnestSettings {
    fn dependencies(&self) -> CellDependencies {
        CellDependencies::reading([&self.field], [])
    }

    fn build(&self, context: &mut BuildContext<'_>) -> Option<BuiltCell> {
        if self.fields.is_empty() {
            let error = ConfigError::new("`fields` is empty")
                .with_hint("list the fields of an element, as in `fields = { sku = \"string\" }`");
            context.report_error(&["fields"], error);
        }
        SourceSchema::check_paths(&self.fields, context);
        let schema = SourceSchema::build(&self.fields, Notation::default(), context);
        let array_column = find_array_column(&context.input, &self.field);
        let array_column = context.ok_or_report(&["field"], array_column)?;

        let mut output_fields = context.input.to_vec();
        output_fields.remove(array_column);
        if let Some(name) = &self.index {
            add_output_field(
                &mut output_fields,
                Field::new(name, Type::Int),
                &["index"],
                context,
            );
        }
        for field in schema.to_fields().iter() {
            add_output_field(
                &mut output_fields,
                field.clone(),
                &["fields", &field.name],
                context,
            );
        }
        let stage = UnnestStage {
            array_column,
            array_name: self.field.clone(),
            decoder: ElementDecoder::new(schema),
            has_index: self.index.is_some(),
            keeps_empty: self.empty == EmptyPolicy::Keep,
            rejecter: context.create_rejecter(),
        };
        Some(BuiltCell::stateless(
            output_fields.into_iter().collect(),
            stage,
        ))
    }
}
