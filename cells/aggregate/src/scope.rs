//! Resolves the names and aggregate calls in `select`, `having` and `order_by`.

use indexmap::{IndexMap, IndexSet};
use weir_core::expr::{Call, Expr, Scope, Syntax};
use weir_core::{ConfigError, Field};

use crate::binder::{Argument, Binder, OrderKey, format_arguments};
use crate::functions::{AGGREGATE_FUNCTIONS, AggregateFunction, bind_latest, find_function};

/// The scope of an expression over groups. The columns of a group are its `group_fields`, then its
/// selected results, then the result of each aggregate call.
pub(crate) struct GroupScope {
    pub binder: Binder,
    /// The leading fields and the keys.
    pub group_fields: Vec<Field>,
    /// The `select` results that have been compiled so far.
    pub results: IndexMap<String, Expr>,
    /// Whether a result name refers to the output column and shadows an input field, as it does in
    /// `having` and `order_by`.
    pub results_shadow_inputs: bool,
    /// Whether an input field outside any aggregate call means its latest value.
    pub has_implicit_latest: bool,
    /// Whether a composite function shares no accumulator with other calls. Otherwise an `avg` that
    /// a reload adds would divide an existing sum by a new count.
    pub isolates_composite_calls: bool,
}

impl GroupScope {
    fn compile_argument(&self, syntax: Syntax<'_>) -> Result<Argument, ConfigError> {
        let expr = syntax.compile(&mut self.binder.input_fields().clone())?;
        Ok(Argument::new(syntax.to_string(), expr))
    }

    /// Compiles the row `tuple` to a value that is never null, and is equal only for equal rows.
    fn compile_tuple(
        &self,
        tuple: Syntax<'_>,
        members: Vec<Syntax<'_>>,
    ) -> Result<Argument, ConfigError> {
        let mut values = Vec::new();
        let mut types = Vec::new();
        for member in members {
            let value = self.compile_argument(member)?.expr;
            types.push(value.ty().storage_type().to_string());
            values.push(value);
        }
        // The types are part of the text, because they determine how a value is written.
        let text = format!("{tuple} as ({})", types.join(", "));
        Ok(Argument::new(text, Expr::call("json_build_array", values)?))
    }

    fn bind_call(
        &mut self,
        call: &Call<'_>,
        function: &AggregateFunction,
    ) -> Result<Expr, ConfigError> {
        let bind = function.select_binding(call)?;
        let mut arguments = Vec::new();
        for syntax in function.list_arguments(call) {
            arguments.push(match syntax.split_tuple() {
                Some(members) if function.accepts_tuple() => self.compile_tuple(syntax, members)?,
                _ => self.compile_argument(syntax)?,
            });
        }
        let mut order = Vec::new();
        for key in call.order_by.iter().chain(&call.within_group) {
            order.push(OrderKey {
                value: self.compile_argument(key.syntax)?,
                descending: key.descending,
                nulls_first: key.nulls_first,
            });
        }
        let filter = match call.filter {
            Some(syntax) => Some(self.compile_argument(syntax)?.to_condition()?),
            None => None,
        };
        let mut call_binder = self.binder.begin_call();
        call_binder.filter = filter;
        call_binder.order = order;
        if self.isolates_composite_calls && function.is_composite() {
            let text = format!("{}({})", function.name(), format_arguments(&arguments));
            call_binder.enclosing_call = Some(text);
        }
        let result = bind(&mut call_binder, &arguments)?;
        match arguments.first() {
            Some(value) if function.preserves_unit() => {
                result.inherit_temporal_kind(std::slice::from_ref(&value.expr))
            }
            _ => Ok(result),
        }
    }

    fn create_unknown_name_error(&self, name: &str) -> ConfigError {
        let mut names = IndexSet::new();
        names.extend(self.group_fields.iter().map(|field| field.name.as_str()));
        names.extend(self.results.keys().map(String::as_str));
        names.extend(self.binder.input_fields().names());
        ConfigError::unknown_name("field", name, names)
    }
}

impl Scope for GroupScope {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        if let Some(column) = self
            .group_fields
            .iter()
            .position(|field| field.name == name)
        {
            return Ok(Expr::column(column, self.group_fields[column].ty));
        }
        let input_column = self.binder.input_fields().index_of(name);
        if let Some((index, _, result)) = self.results.get_full(name) {
            if self.results_shadow_inputs {
                // The output column has the value that is sent: rounded, or replaced by `fill`.
                return Ok(Expr::column(self.group_fields.len() + index, result.ty()));
            }
            if !self.has_implicit_latest || input_column.is_none() {
                return Ok(result.clone());
            }
        }
        match input_column {
            Some(column) if self.has_implicit_latest => {
                let field = Argument::from_field(self.binder.input_fields(), column);
                Ok(bind_latest(&mut self.binder.begin_call(), &field))
            }
            Some(_) => {
                let hint = format!("add it to `group_by`, or choose one, as in `last({name})`");
                Err(
                    ConfigError::new(format!("`{name}` has many values in a group"))
                        .with_hint(hint),
                )
            }
            None => Err(self.create_unknown_name_error(name)),
        }
    }

    fn compile_call(&mut self, call: &Call<'_>) -> Option<Result<Expr, ConfigError>> {
        Some(self.bind_call(call, find_function(&call.name)?))
    }

    fn list_functions(&self) -> Vec<&'static str> {
        AGGREGATE_FUNCTIONS
            .iter()
            .map(AggregateFunction::name)
            .collect()
    }

    fn is_division_by_zero_null(&self) -> bool {
        true
    }
}
