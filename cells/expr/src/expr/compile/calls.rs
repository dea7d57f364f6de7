//! Compiles function calls.

use sqlparser::ast::{self, Expr as Ast, FunctionArg, FunctionArgExpr};

use super::{Call, CallSortKey, Scope, Syntax, create_syntax_error, create_unsupported_error};
use crate::error::ConfigError;
use crate::expr::functions::{self, INTERVAL_PARAMETER_NAMES};
use crate::expr::operator::Arithmetic;
use crate::expr::tree::Expr;
use crate::value::Value;

impl<'a> Syntax<'a> {
    /// Compiles a call to a function of `scope`, or else to a scalar function.
    pub(super) fn compile_function(
        self,
        function: &'a ast::Function,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        if function.over.is_some() {
            return Err(create_unsupported_error(function).with_hint(
                "use a `running` cell, without `over`: its `group_by` is the partition, and `rows` or `range` the frame",
            ));
        }
        if let Some(arguments) = self.compile_named_arguments(function, scope)? {
            return functions::build_call("make_interval", arguments);
        }
        let call = self
            .parse_call(function)
            .ok_or_else(|| create_unsupported_error(function))?;
        if let Some(result) = scope.compile_call(&call) {
            return result;
        }
        if functions::find_overloads(&call.name).is_empty() {
            return Err(functions::create_unknown_function_error(
                &call.name,
                &scope.list_functions(),
            ));
        }
        if call.distinct
            || call.filter.is_some()
            || !call.order_by.is_empty()
            || !call.within_group.is_empty()
        {
            let message = format!(
                "`{}` takes no `distinct`, `filter` or `order by`",
                call.name
            );
            return Err(ConfigError::new(message).with_hint("only aggregate functions do"));
        }
        let mut arguments = Vec::with_capacity(call.arguments.len());
        for argument in call.arguments {
            arguments.push(argument.compile(scope)?);
        }
        functions::build_call(&call.name, arguments)
    }

    /// Returns the positional arguments of a call such as `make_interval(days => n)`, or `None` if
    /// `function` is not such a call.
    fn compile_named_arguments(
        self,
        function: &'a ast::Function,
        scope: &mut dyn Scope,
    ) -> Result<Option<Vec<Expr>>, ConfigError> {
        let ast::FunctionArguments::List(list) = &function.args else {
            return Ok(None);
        };
        let is_named = |argument: &FunctionArg| matches!(argument, FunctionArg::Named { .. });
        if !function
            .name
            .to_string()
            .eq_ignore_ascii_case("make_interval")
            || !list.args.iter().any(is_named)
        {
            return Ok(None);
        }
        let mut arguments = vec![None; INTERVAL_PARAMETER_NAMES.len()];
        for (position, argument) in list.args.iter().enumerate() {
            let (index, tree) = match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => (position, tree),
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(tree),
                    ..
                } => {
                    let index = INTERVAL_PARAMETER_NAMES
                        .iter()
                        .position(|known_name| name.value.eq_ignore_ascii_case(known_name))
                        .ok_or_else(|| {
                            ConfigError::unknown_name(
                                "parameter",
                                &name.value,
                                INTERVAL_PARAMETER_NAMES,
                            )
                        })?;
                    (index, tree)
                }
                _ => return Ok(None),
            };
            match arguments.get_mut(index) {
                Some(slot @ None) => *slot = Some(self.compile_child(tree, scope)?),
                _ => return Ok(None),
            }
        }
        let arguments = arguments
            .into_iter()
            .map(|argument| argument.unwrap_or_else(|| Expr::from_int(0)));
        Ok(Some(arguments.collect()))
    }

    /// Returns `None` if `function` has unsupported syntax, such as a named argument.
    fn parse_call(self, function: &'a ast::Function) -> Option<Call<'a>> {
        let ast::FunctionArguments::List(list) = &function.args else {
            return None;
        };
        if function.null_treatment.is_some() {
            return None;
        }
        let name = function.name.to_string().to_lowercase();
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(tree)) => {
                    arguments.push(self.to_child(tree))
                }
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" => {}
                _ => return None,
            }
        }
        let order_by = match &list.clauses[..] {
            [] => Vec::new(),
            [ast::FunctionArgumentClause::OrderBy(keys)] => self.parse_sort_keys(keys)?,
            _ => return None,
        };
        Some(Call {
            name,
            arguments,
            distinct: list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct),
            filter: function
                .filter
                .as_deref()
                .map(|filter| self.to_child(filter)),
            order_by,
            within_group: self.parse_sort_keys(&function.within_group)?,
        })
    }

    /// Returns `None` if one of `keys` has `using`.
    fn parse_sort_keys(self, keys: &'a [ast::OrderByExpr]) -> Option<Vec<CallSortKey<'a>>> {
        let parse_key = |key: &'a ast::OrderByExpr| {
            let descending = match key.options.sort {
                None | Some(ast::OrderBySort::Asc) => false,
                Some(ast::OrderBySort::Desc) => true,
                Some(ast::OrderBySort::Using(_)) => return None,
            };
            Some(CallSortKey {
                syntax: self.to_child(&key.expr),
                descending,
                nulls_first: key.options.nulls_first,
            })
        };
        keys.iter().map(parse_key).collect()
    }

    /// Compiles a function that has keywords among its arguments, as in `extract(day from ts)`.
    pub(super) fn compile_keyword_function(
        self,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        const NO_UNIT: ast::CeilFloorKind =
            ast::CeilFloorKind::DateTimeField(ast::DateTimeField::NoDateTime);
        let (name, arguments): (&str, Vec<&Ast>) = match self.tree {
            Ast::Ceil { expr, field } if *field == NO_UNIT => ("ceil", vec![expr]),
            Ast::Floor { expr, field } if *field == NO_UNIT => ("floor", vec![expr]),
            Ast::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            Ast::AtTimeZone {
                timestamp,
                time_zone,
            } => ("timezone", vec![time_zone, timestamp]),
            Ast::Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } if substring_from.is_some() || substring_for.is_some() => {
                let text = self.compile_child(expr, scope)?;
                let start = match substring_from {
                    Some(start) => self.compile_child(start, scope)?,
                    None => Expr::from_int(1),
                };
                if let (Some(Value::Text(pattern)), None) = (start.as_constant(), substring_for) {
                    return functions::build_regex_substring(text, pattern);
                }
                let mut arguments = vec![text, start];
                arguments.extend(self.compile_children(substring_for.as_deref(), scope)?);
                return functions::build_call("substr", arguments);
            }
            Ast::Overlay {
                expr,
                overlay_what,
                overlay_from,
                overlay_for,
            } => {
                let text = self.compile_child(expr, scope)?;
                let replacement = self.compile_child(overlay_what, scope)?;
                let start = self.compile_child(overlay_from, scope)?;
                let length = match overlay_for {
                    Some(length) => self.compile_child(length, scope)?,
                    None => functions::build_call("length", vec![replacement.clone()])?,
                };
                return build_overlay(text, replacement, start, length);
            }
            Ast::Trim {
                trim_where,
                trim_what,
                expr,
                trim_characters,
            } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let mut arguments = vec![&**expr];
                arguments.extend(trim_what.as_deref());
                arguments.extend(trim_characters.iter().flatten());
                (name, arguments)
            }
            Ast::Extract { field, expr, .. } => {
                let part = Expr::from_text(field.to_string().trim_matches('\''));
                let timestamp = self.compile_child(expr, scope)?;
                return functions::build_call("date_part", vec![part, timestamp]);
            }
            other => return Err(create_syntax_error(other)),
        };
        functions::build_call(name, self.compile_children(arguments, scope)?)
    }
}

/// Builds `overlay(text placing replacement from start for length)`.
fn build_overlay(
    text: Expr,
    replacement: Expr,
    start: Expr,
    length: Expr,
) -> Result<Expr, ConfigError> {
    let prefix_length = start
        .clone()
        .arithmetic(Arithmetic::Subtract, Expr::from_int(1))?;
    let prefix = functions::build_call(
        "substr",
        vec![text.clone(), Expr::from_int(1), prefix_length],
    )?;
    let suffix = functions::build_call(
        "substr",
        vec![text, start.arithmetic(Arithmetic::Add, length)?],
    )?;
    functions::build_concat_operator(
        functions::build_concat_operator(prefix, replacement)?,
        suffix,
    )
}
