//! Resolves the names and calls in the `select` of a `running` cell.
//!
//! The expressions read these columns: the input fields, the `select` results, the row number, the
//! result of each `lag`, and the result of each aggregate call.

use indexmap::IndexMap;
use weir_aggregate::RunningCallCompiler;
use weir_core::expr::{Call, Expr, Scope, Sql};
use weir_core::{BuildContext, ConfigError, Fields, Type, Value};

use super::lag::Lag;

const LAG: &str = "lag";
const ROW_NUMBER: &str = "row_number";

/// The indexes of the first column of each kind.
#[derive(Clone, Copy)]
pub struct ColumnLayout {
    pub first_result: usize,
    pub row_number: usize,
    pub first_lag: usize,
    /// There may be unused columns before it, because equal `lag` calls share one.
    pub first_call: usize,
}

pub struct RunningScope {
    pub layout: ColumnLayout,
    input_fields: Fields,
    /// The `select` results that have been compiled so far.
    pub results: IndexMap<String, Expr>,
    pub lags: Vec<Lag>,
    pub aggregates: RunningCallCompiler,
}

impl RunningScope {
    pub fn new(select: &IndexMap<String, Sql>, context: &BuildContext<'_>) -> Self {
        let identifiers = select.values().flat_map(Sql::list_identifiers);
        let max_lag_count = identifiers
            .filter(|name| name.eq_ignore_ascii_case(LAG))
            .count();
        let row_number = context.input.len() + select.len();
        let layout = ColumnLayout {
            first_result: context.input.len(),
            row_number,
            first_lag: row_number + 1,
            first_call: row_number + 1 + max_lag_count,
        };
        Self {
            layout,
            input_fields: context.input.clone(),
            results: IndexMap::new(),
            lags: Vec::new(),
            aggregates: RunningCallCompiler::new(layout.first_call, context),
        }
    }

    fn compile_row_number(&self, call: &Call<'_>) -> Result<Expr, ConfigError> {
        check_call(call, call.arguments.is_empty(), "row_number()")?;
        Ok(Expr::column(self.layout.row_number, Type::Int))
    }

    fn compile_lag(&mut self, call: &Call<'_>) -> Result<Expr, ConfigError> {
        check_call(call, matches!(call.arguments.len(), 1 | 2), "lag(x, n?)")?;
        let text = call.arguments[0].to_string();
        let value = call.arguments[0].compile(&mut self.input_fields)?;
        let mut offset = 1;
        if let Some(syntax) = call.arguments.get(1) {
            offset = match syntax.compile(&mut self.input_fields)?.as_constant() {
                Some(Value::Int(offset @ 0..)) => offset as usize,
                _ => {
                    let message =
                        format!("the offset `{syntax}` is not a constant int of 0 or more");
                    return Err(ConfigError::new(message).with_hint("write it as in `lag(x, 2)`"));
                }
            };
        }
        let ty = value.ty();
        let lag = Lag {
            identity: format!("lag({text}, {offset}) of {}", ty.storage_type()),
            value: value.with_label(&text),
            offset,
        };
        let existing = self
            .lags
            .iter()
            .position(|other| other.identity == lag.identity);
        let index = existing.unwrap_or_else(|| {
            self.lags.push(lag);
            self.lags.len() - 1
        });
        Ok(Expr::column(self.layout.first_lag + index, ty))
    }
}

fn check_call(call: &Call<'_>, has_valid_count: bool, signature: &str) -> Result<(), ConfigError> {
    let message = if !has_valid_count {
        format!(
            "`{}` cannot take {} arguments",
            call.name,
            call.arguments.len()
        )
    } else if call.distinct || call.filter.is_some() {
        format!("`{}` takes no `distinct` and no `filter`", call.name)
    } else if !call.order_by.is_empty() || !call.within_group.is_empty() {
        format!("`{}` takes no `order by`", call.name)
    } else {
        return Ok(());
    };
    Err(ConfigError::new(message).with_hint(format!("call it as `{signature}`")))
}

impl Scope for RunningScope {
    /// As in `map`, an input field takes precedence over the result that replaces it.
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        if self.input_fields.index_of(name).is_some() {
            return self.input_fields.resolve_name(name);
        }
        if let Some((index, _, result)) = self.results.get_full(name) {
            return Ok(result.to_reference(self.layout.first_result + index));
        }
        let names = self.input_fields.names();
        let names = names.chain(self.results.keys().map(String::as_str));
        Err(ConfigError::unknown_name("field", name, names))
    }

    fn compile_call(&mut self, call: &Call<'_>) -> Option<Result<Expr, ConfigError>> {
        match call.name.as_str() {
            LAG => Some(self.compile_lag(call)),
            ROW_NUMBER => Some(self.compile_row_number(call)),
            _ => self.aggregates.compile_call(call),
        }
    }

    fn list_functions(&self) -> Vec<&'static str> {
        [self.aggregates.list_functions(), vec![LAG, ROW_NUMBER]].concat()
    }

    fn is_division_by_zero_null(&self) -> bool {
        true
    }
}
