//! The `position` setting, which `grid` and `kmeans` share.

use weir_core::{BuildContext, ConfigError, Type};

pub fn default_position() -> Vec<String> {
    vec!["latitude".into(), "longitude".into()]
}

/// Returns the input column of each of `names`. Reports an error if `names` is empty or a field is
/// not numeric.
pub fn resolve_position(context: &mut BuildContext<'_>, names: &[String]) -> Option<Vec<usize>> {
    let columns = context.resolve_columns("position", names)?;
    if columns.is_empty() {
        let error = ConfigError::new("`position` must list at least one field");
        context.report_error(&["position"], error);
    }
    for (index, &column) in columns.iter().enumerate() {
        let ty = context.input[column].ty;
        if !matches!(
            ty,
            Type::Float | Type::Int | Type::Wide | Type::Decimal { .. }
        ) {
            let error = ConfigError::new(format!("`{}` is {ty}, not a number", names[index]))
                .with_hint("declare the field as `float` in the source");
            context.report_error(&["position", &index.to_string()], error);
        }
    }
    Some(columns)
}
