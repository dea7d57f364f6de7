//! Compiles the `fill` setting.

use indexmap::IndexMap;
use weir_aggregate::Query;
use weir_core::expr::{Expr, Sql};
use weir_core::{BuildContext, ConfigError, Field, Fields, Type};

/// The value of one result in a filled row.
pub struct FillValue {
    /// The index of the result among the window's columns.
    pub column: usize,
    /// An expression over the window's columns, in which each result has its previous value.
    pub expression: Expr,
}

pub struct FillValues {
    /// The window's columns. The results of `select` are last.
    fields: Fields,
    /// The index of the first result in `fields`.
    pub first_result_column: usize,
    pub values: Vec<FillValue>,
}

impl FillValues {
    /// Compiles `fill` for a `query` whose `select` has `result_count` results, and reports errors
    /// to `context`. Returns `None` if `fill` is empty.
    pub fn compile(
        fill: &IndexMap<String, Sql>,
        result_count: usize,
        query: &Query,
        context: &mut BuildContext<'_>,
    ) -> Option<Self> {
        if fill.is_empty() {
            return None;
        }
        let fields: Fields = query.selection.result_fields().iter().cloned().collect();
        let mut compiled = Self {
            first_result_column: fields.len() - result_count,
            fields,
            values: Vec::new(),
        };
        for (name, sql) in fill {
            let value = compiled.compile_value(name, sql);
            if let Some(value) = context.ok_or_report(&["fill", name], value) {
                compiled.values.push(value);
            }
        }
        Some(compiled)
    }

    pub fn result_fields(&self) -> &[Field] {
        &self.fields[self.first_result_column..]
    }

    fn compile_value(&self, name: &str, sql: &Sql) -> Result<FillValue, ConfigError> {
        let result_names = || self.fields.names().skip(self.first_result_column);
        let result_index = result_names()
            .position(|result_name| result_name == name)
            .ok_or_else(|| ConfigError::unknown_name("result", name, result_names()))?;
        let column = self.first_result_column + result_index;
        let result_type = self.fields[column].ty;
        let expression = match sql.0.trim() {
            "previous" => Expr::column(column, result_type),
            _ => sql.compile(&mut self.fields.clone())?,
        };
        if result_type == Type::Null {
            let expression = Expr::null();
            return Ok(FillValue { column, expression });
        }
        if !is_assignable(&expression, result_type) {
            let message = format!(
                "`{name}` is {result_type}, but its `fill` value is {}",
                expression.ty()
            );
            return Err(ConfigError::new(message).with_hint("give a value of the result's type"));
        }
        let expression = expression.cast(result_type)?;
        Ok(FillValue { column, expression })
    }
}

/// Returns whether `expression` may be cast implicitly to `target_type`. A decimal target also
/// accepts any numeric constant and any other decimal type.
fn is_assignable(expression: &Expr, target_type: Type) -> bool {
    let is_decimal = |ty: Type| matches!(ty, Type::Decimal { .. });
    let source_type = expression.ty();
    let is_numeric_constant = expression.as_constant().is_some() && source_type.is_number();
    target_type.common_type(source_type) == Some(target_type)
        || (is_decimal(target_type) && (is_numeric_constant || is_decimal(source_type)))
}
