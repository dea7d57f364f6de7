//! Compiles a syntax tree to a type-checked [`Expr`].

mod calls;
mod casts;
mod literals;
mod operators;
mod predicates;
mod temporal;

use std::fmt;

use sqlparser::ast::{self, Expr as Ast};

use super::build::WhenClause;
use super::operator::{CastMode, Comparison};
use super::parser::{Sql, join_identifier};
use super::tree::{Expr, MAX_DEPTH, create_size_limit_error};
use crate::error::{ConfigError, ConfigErrorKind};
use crate::expr::functions;
use crate::field::Fields;
use crate::quote::quote_text;

pub(super) use casts::CastTarget;

/// Resolves the names in an expression.
pub trait Scope {
    /// Returns the expression that `name` stands for. A compound name such as `agg.total` is
    /// passed with its dot.
    ///
    /// # Errors
    /// Fails if `name` is undefined, or cannot be used in this scope.
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError>;

    /// Compiles a call to a function that the scope defines, such as an aggregate function.
    /// Returns `None` for any other function.
    fn compile_call(&mut self, _call: &Call<'_>) -> Option<Result<Expr, ConfigError>> {
        None
    }

    /// Returns the names of the functions that the scope defines, for suggestions.
    fn list_functions(&self) -> Vec<&'static str> {
        Vec::new()
    }

    /// Returns whether a division by zero gives null, as it does over aggregates, instead of
    /// failing the row.
    fn is_division_by_zero_null(&self) -> bool {
        false
    }
}

impl Scope for Fields {
    fn resolve_name(&mut self, name: &str) -> Result<Expr, ConfigError> {
        let column = self.find(name)?;
        Ok(Expr::column(column, self[column].ty))
    }
}

/// A function call whose arguments are not yet compiled.
pub struct Call<'a> {
    /// The name of the function, in lowercase.
    pub name: String,
    /// The arguments. `count(*)` has none.
    pub arguments: Vec<Syntax<'a>>,
    /// Whether the arguments are preceded by `distinct`.
    pub distinct: bool,
    /// The condition of the `filter (where …)` clause.
    pub filter: Option<Syntax<'a>>,
    /// The keys of an `order by` inside the parentheses.
    pub order_by: Vec<CallSortKey<'a>>,
    /// The keys of the `within group (order by …)` clause.
    pub within_group: Vec<CallSortKey<'a>>,
}

/// A sort key of a [`Call`].
#[derive(Clone, Copy)]
pub struct CallSortKey<'a> {
    /// The value to sort by.
    pub syntax: Syntax<'a>,
    /// Whether the greatest value comes first.
    pub descending: bool,
    /// Whether nulls come first, if the key specifies that.
    pub nulls_first: Option<bool>,
}

/// An expression with a sort direction, as in `total desc nulls first`.
pub struct SortKey {
    /// The value to sort by.
    pub expr: Expr,
    /// Whether the greatest value comes first.
    pub descending: bool,
    /// Whether nulls come first. By default, they come last in both directions.
    pub nulls_first: bool,
}

impl Sql {
    /// Parses and type-checks the expression. `scope` resolves its names.
    ///
    /// # Errors
    /// Fails on a syntax error, or if [`Syntax::compile`] fails.
    pub fn compile(&self, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
        self.compile_tree(&self.parse_expression()?, scope)
    }

    /// Parses and type-checks an entry of `order_by`. `scope` resolves its names.
    ///
    /// # Errors
    /// Fails on a syntax error, or if [`Syntax::compile`] fails.
    pub fn compile_sort_key(&self, scope: &mut dyn Scope) -> Result<SortKey, ConfigError> {
        let key = self.parse_sort_key()?;
        Ok(SortKey {
            expr: self.compile_tree(&key.expr, scope)?,
            descending: key.options.sort == Some(ast::OrderBySort::Desc),
            nulls_first: key.options.nulls_first == Some(true),
        })
    }

    fn compile_tree(&self, tree: &Ast, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
        let root = Syntax { tree, depth: 0 };
        Ok(root.compile(scope)?.with_label(&self.0))
    }
}

/// A parsed expression whose names are not yet resolved.
///
/// The `Display` text is independent of the whitespace in the source. It identifies aggregate calls
/// in checkpoints, so it must not change.
#[derive(Clone, Copy)]
pub struct Syntax<'a> {
    tree: &'a Ast,
    /// The distance from the root of the expression.
    depth: usize,
}

impl fmt::Display for Syntax<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.tree.fmt(formatter)
    }
}

fn create_unsupported_error(syntax: impl ToString) -> ConfigError {
    ConfigError::new(format!(
        "{} is not supported",
        quote_text(syntax.to_string())
    ))
    .with_hint("`weir cells expressions` lists the supported syntax")
}

/// Creates the error for the unsupported `tree`, with a hint that names the form to use.
fn create_syntax_error(tree: &Ast) -> ConfigError {
    let error = create_unsupported_error(tree);
    error.with_hint(match tree {
        Ast::Subquery(_) | Ast::Exists { .. } | Ast::In { .. } => {
            "`in` takes a list of values; a `join` cell looks up rows of another source"
        }
        Ast::Tuple(_) => "compare each value, as in `a = 1 and b = 2`",
        Ast::Array(_) => "arrays are JSON; use `json_build_array(a, b)`, or `x in (a, b)`",
        Ast::AnyOp { .. } | Ast::AllOp { .. } | Ast::Like { .. } | Ast::ILike { .. } => {
            "list the values, as in `x = any (array[1, 2])` or `x in (1, 2)`"
        }
        Ast::CompoundFieldAccess { .. } | Ast::JsonAccess { .. } => {
            "use `j -> 'key'` or `j -> 0` for JSON, and `substr` or `split_part` for text"
        }
        Ast::RLike { .. } => "use `text ~ 'pattern'`",
        Ast::Collate { .. } => "text is compared by code point; use `lower(text)` to ignore case",
        Ast::Ceil { .. } | Ast::Floor { .. } => "use `date_trunc('hour', ts)`, or `round(x, 2)`",
        Ast::Convert { .. } => "use `cast(x as type)`",
        _ => "`weir cells expressions` lists the supported syntax",
    })
}

impl<'a> Syntax<'a> {
    /// Returns the members of a row such as `(a, b)`, or `None` for any other syntax.
    pub fn split_tuple(self) -> Option<Vec<Self>> {
        match self.tree {
            Ast::Tuple(members) => {
                Some(members.iter().map(|member| self.to_child(member)).collect())
            }
            _ => None,
        }
    }

    /// Type-checks the expression. `scope` resolves its names.
    ///
    /// # Errors
    /// Fails on an undefined name, a type mismatch, unsupported syntax, a constant subexpression
    /// without a result, or an expression that is too large.
    pub fn compile(self, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
        if self.depth > MAX_DEPTH {
            return Err(create_size_limit_error());
        }
        match self.tree {
            Ast::Identifier(identifier) => compile_identifier(identifier, scope),
            Ast::CompoundIdentifier(parts) => scope.resolve_name(&join_identifier(parts)),
            Ast::Nested(inner) => self.compile_child(inner, scope),
            Ast::Value(literal) => literals::compile_literal(&literal.value),
            Ast::TypedString(literal) => literals::compile_typed_literal(literal),
            Ast::Interval(interval) => self.compile_interval(interval, scope),
            Ast::UnaryOp { op, expr } => self.compile_unary(op, expr, scope),
            Ast::BinaryOp { left, op, right } => self.compile_binary(left, op, right, scope),
            Ast::Function(function) => self.compile_function(function, scope),
            Ast::Case {
                operand,
                conditions,
                else_result,
                ..
            } => self.compile_case(
                operand.as_deref(),
                conditions,
                else_result.as_deref(),
                scope,
            ),
            Ast::Cast {
                kind,
                expr,
                data_type,
                format: None,
            } => self.compile_cast(kind, expr, data_type, scope),
            Ast::Ceil { .. }
            | Ast::Floor { .. }
            | Ast::Position { .. }
            | Ast::Substring { .. }
            | Ast::Overlay { .. }
            | Ast::AtTimeZone { .. }
            | Ast::Trim { .. }
            | Ast::Extract { .. } => self.compile_keyword_function(scope),
            _ => self.compile_predicate(scope),
        }
    }

    fn to_child(self, tree: &'a Ast) -> Self {
        Self {
            tree,
            depth: self.depth + 1,
        }
    }

    fn compile_child(self, tree: &'a Ast, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
        self.to_child(tree).compile(scope)
    }

    fn compile_children(
        self,
        trees: impl IntoIterator<Item = &'a Ast>,
        scope: &mut dyn Scope,
    ) -> Result<Vec<Expr>, ConfigError> {
        trees
            .into_iter()
            .map(|tree| self.compile_child(tree, scope))
            .collect()
    }

    fn compile_case(
        self,
        operand: Option<&'a Ast>,
        clauses: &'a [ast::CaseWhen],
        else_result: Option<&'a Ast>,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        let operand = match operand {
            Some(operand) => Some(self.compile_child(operand, scope)?),
            None => None,
        };
        let mut branches = Vec::with_capacity(clauses.len());
        for clause in clauses {
            let mut condition = self.compile_child(&clause.condition, scope)?;
            if let Some(operand) = &operand {
                condition = operand.clone().compare(Comparison::Equal, condition)?;
            }
            let result = self.compile_child(&clause.result, scope)?;
            branches.push(WhenClause { condition, result });
        }
        let otherwise = match else_result {
            Some(result) => self.compile_child(result, scope)?,
            None => Expr::null(),
        };
        Expr::case(branches, otherwise)
    }

    fn compile_cast(
        self,
        kind: &ast::CastKind,
        operand: &'a Ast,
        data_type: &ast::DataType,
        scope: &mut dyn Scope,
    ) -> Result<Expr, ConfigError> {
        let mode = match kind {
            ast::CastKind::TryCast | ast::CastKind::SafeCast => CastMode::NullOnError,
            _ => CastMode::Strict,
        };
        CastTarget::from_data_type(data_type)?.build_cast(self.compile_child(operand, scope)?, mode)
    }
}

fn compile_identifier(identifier: &ast::Ident, scope: &mut dyn Scope) -> Result<Expr, ConfigError> {
    let name = &identifier.value;
    scope.resolve_name(name).map_err(|error| {
        if identifier.quote_style == Some('"') && error.kind != ConfigErrorKind::MisspelledName {
            error.with_hint(format!("if you mean text, use single quotes: '{name}'"))
        } else if error.kind != ConfigErrorKind::Invalid
            && let name = name.to_lowercase()
            && (name.starts_with("current_") || name.starts_with("localtime"))
            && let Some(alternative) = functions::find_alternative(&name)
        {
            error.with_hint(alternative)
        } else {
            error
        }
    })
}
