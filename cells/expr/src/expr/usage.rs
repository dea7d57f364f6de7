//! Finds how an expression uses each name, before any type is known.

use sqlparser::ast::{self, BinaryOperator as Op, Expr as Ast};

use super::compile::CastTarget;
use super::functions::{self, Function, ParameterType};
use super::parser::{Sql, join_identifier};
use super::tree::MAX_DEPTH;
use crate::error::ConfigError;
use crate::field::Type;

/// What an expression requires of a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    /// Any type is accepted, as in `count(x)` or `cast(x as int)`.
    Any,
    /// The value becomes a result, as in `first(x)`.
    Output,
    /// Equal values are merged, as in a key or `count(distinct x)`.
    Identity,
    /// Values are ordered, as in `max(x)` or `x < y`.
    Order,
    /// The value must be a number.
    Number,
    /// The value must be a timestamp.
    Timestamp,
    /// The value must be a bool.
    Condition,
    /// The value is read as text, as in `length(x)`.
    Text,
    /// The value is compared for equality with this string literal.
    TextEquality(String),
}

/// One occurrence of a name in an expression.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NameUse {
    /// The name, with dots between its parts.
    pub name: String,
    /// What is required of its value.
    pub usage: Usage,
    /// Whether the name is inside an aggregate call.
    pub is_aggregated: bool,
}

impl Sql {
    /// Lists the uses of names, given the `usage` of the expression's own value.
    ///
    /// # Errors
    /// Fails on a syntax error.
    pub fn find_name_uses(&self, usage: &Usage) -> Result<Vec<NameUse>, ConfigError> {
        Ok(UsageCollector::collect_uses(
            &self.parse_expression()?,
            usage,
        ))
    }

    /// Lists the uses of names in an entry of `order_by`.
    ///
    /// # Errors
    /// Fails on a syntax error.
    pub fn find_sort_key_uses(&self) -> Result<Vec<NameUse>, ConfigError> {
        Ok(UsageCollector::collect_uses(
            &self.parse_sort_key()?.expr,
            &Usage::Order,
        ))
    }
}

#[derive(Default)]
struct UsageCollector {
    uses: Vec<NameUse>,
    is_aggregated: bool,
    depth: usize,
}

/// Returns what a comparison with `other` requires of a value, if the syntax of `other` shows its
/// type.
fn get_operand_usage(other: &Ast) -> Option<Usage> {
    match other {
        Ast::Nested(inner) => get_operand_usage(inner),
        Ast::UnaryOp {
            op: ast::UnaryOperator::Minus | ast::UnaryOperator::Plus,
            ..
        } => Some(Usage::Number),
        Ast::TypedString(_) => Some(Usage::Timestamp),
        Ast::Value(literal) => match &literal.value {
            ast::Value::Number(..) => Some(Usage::Number),
            ast::Value::Boolean(_) => Some(Usage::Condition),
            ast::Value::SingleQuotedString(text) => Some(Usage::TextEquality(text.clone())),
            _ => None,
        },
        _ => None,
    }
}

/// Returns the overload of the scalar function `name` that the syntax of `arguments` indicates.
fn select_overload(name: &str, arguments: &[&Ast]) -> Option<&'static Function> {
    let overloads = functions::find_overloads(name);
    let get_text = |index: usize| match get_operand_usage(arguments.get(index)?)? {
        Usage::TextEquality(text) => Some(text),
        _ => None,
    };
    let is_second_overload = match name {
        "to_timestamp" => get_text(1).is_some_and(|text| text.contains(['Y', 'y'])),
        "date_sub" | "datesub" => {
            get_text(0).is_some_and(|text| text.starts_with(char::is_alphabetic))
        }
        _ => false,
    };
    overloads.get(usize::from(is_second_overload)).copied()
}

impl UsageCollector {
    fn collect_uses(tree: &Ast, usage: &Usage) -> Vec<NameUse> {
        let mut collector = Self::default();
        collector.visit(tree, usage);
        collector.uses
    }

    fn visit(&mut self, tree: &Ast, usage: &Usage) {
        // A deeper expression does not compile.
        if self.depth <= MAX_DEPTH {
            self.depth += 1;
            self.visit_node(tree, usage);
            self.depth -= 1;
        }
    }

    fn visit_all<'a>(&mut self, trees: impl IntoIterator<Item = &'a Ast>, usage: &Usage) {
        for tree in trees {
            self.visit(tree, usage);
        }
    }

    fn add_name(&mut self, name: String, usage: &Usage) {
        self.uses.push(NameUse {
            name,
            usage: usage.clone(),
            is_aggregated: self.is_aggregated,
        });
    }

    fn visit_node(&mut self, tree: &Ast, usage: &Usage) {
        match tree {
            Ast::Identifier(name) => self.add_name(name.value.clone(), usage),
            Ast::CompoundIdentifier(parts) => self.add_name(join_identifier(parts), usage),
            Ast::Nested(inner) => self.visit(inner, usage),
            Ast::BinaryOp { left, op, right } => self.visit_binary(left, op, right),
            Ast::Function(function) => self.visit_call(function, usage),
            Ast::UnaryOp {
                op: ast::UnaryOperator::Not,
                expr,
            }
            | Ast::IsTrue(expr)
            | Ast::IsNotTrue(expr)
            | Ast::IsFalse(expr)
            | Ast::IsNotFalse(expr) => self.visit(expr, &Usage::Condition),
            Ast::UnaryOp { expr, .. } | Ast::Ceil { expr, .. } | Ast::Floor { expr, .. } => {
                self.visit(expr, &Usage::Number);
            }
            Ast::IsUnknown(expr) | Ast::IsNotUnknown(expr) => self.visit(expr, &Usage::Condition),
            Ast::Interval(interval) if interval.leading_field.is_none() => {
                self.visit(&interval.value, &Usage::Text)
            }
            Ast::Interval(interval) => self.visit(&interval.value, &Usage::Number),
            Ast::AtTimeZone {
                timestamp,
                time_zone,
            } => {
                self.visit(timestamp, &Usage::Timestamp);
                self.visit(time_zone, &Usage::Text);
            }
            Ast::Tuple(members) => self.visit_all(members, usage),
            Ast::Array(array) => self.visit_all(&array.elem, usage),
            Ast::AnyOp {
                left,
                compare_op,
                right,
                ..
            }
            | Ast::AllOp {
                left,
                compare_op,
                right,
            } => {
                if let Ast::Array(array) = &**right {
                    for item in &array.elem {
                        self.visit_binary(left, compare_op, item);
                    }
                }
            }
            Ast::Overlay {
                expr,
                overlay_what,
                overlay_from,
                overlay_for,
            } => {
                self.visit_all([&**expr, overlay_what], &Usage::Text);
                self.visit_all(
                    overlay_for.as_deref().into_iter().chain([&**overlay_from]),
                    &Usage::Number,
                );
            }
            Ast::IsNull(expr) | Ast::IsNotNull(expr) => self.visit(expr, &Usage::Any),
            Ast::IsDistinctFrom(left, right) | Ast::IsNotDistinctFrom(left, right) => {
                self.visit_equality(left, right)
            }
            Ast::In {
                expr,
                target: ast::InTarget::List(list),
                ..
            } => {
                for item in list {
                    self.visit_equality(expr, item);
                }
            }
            Ast::Between {
                expr, low, high, ..
            } => self.visit_alternatives(&[expr, low, high], &Usage::Order),
            Ast::Like { expr, pattern, .. }
            | Ast::ILike { expr, pattern, .. }
            | Ast::SimilarTo { expr, pattern, .. } => {
                self.visit_all([&**expr, pattern], &Usage::Text);
            }
            Ast::Case {
                operand,
                conditions,
                else_result,
                ..
            } => {
                for arm in conditions {
                    match operand {
                        Some(operand) => self.visit_equality(operand, &arm.condition),
                        None => self.visit(&arm.condition, &Usage::Condition),
                    }
                }
                let results: Vec<_> = conditions
                    .iter()
                    .map(|arm| &arm.result)
                    .chain(else_result.as_deref())
                    .collect();
                self.visit_alternatives(&results, usage);
            }
            Ast::Cast {
                expr, data_type, ..
            } => {
                let is_text = matches!(
                    CastTarget::from_data_type(data_type),
                    Ok(CastTarget::Field(Type::String) | CastTarget::Char(_))
                );
                self.visit(expr, if is_text { &Usage::Text } else { &Usage::Any });
            }
            Ast::Extract { expr, .. } => self.visit(expr, &Usage::Timestamp),
            Ast::Position { expr, r#in } => self.visit_all([&**expr, r#in], &Usage::Text),
            Ast::Substring {
                expr,
                substring_from,
                substring_for,
                ..
            } => {
                self.visit(expr, &Usage::Text);
                self.visit_all(
                    substring_from
                        .as_deref()
                        .into_iter()
                        .chain(substring_for.as_deref()),
                    &Usage::Number,
                );
            }
            Ast::Trim {
                expr,
                trim_what,
                trim_characters,
                ..
            } => {
                self.visit_normalized_text(expr, usage);
                self.visit_all(
                    trim_what
                        .as_deref()
                        .into_iter()
                        .chain(trim_characters.iter().flatten()),
                    &Usage::Text,
                );
            }
            _ => {}
        }
    }

    fn visit_binary(&mut self, left: &Ast, op: &Op, right: &Ast) {
        let has_interval = matches!(left, Ast::Interval(_)) || matches!(right, Ast::Interval(_));
        match op {
            Op::And | Op::Or => {
                // A long chain is one level, as it is for the compiler.
                let mut first = left;
                self.visit(right, &Usage::Condition);
                while let Ast::BinaryOp {
                    left,
                    op: Op::And | Op::Or,
                    right,
                } = first
                {
                    self.visit(right, &Usage::Condition);
                    first = left;
                }
                self.visit(first, &Usage::Condition);
            }
            Op::Eq | Op::NotEq => self.visit_equality(left, right),
            Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => {
                self.visit_alternatives(&[left, right], &Usage::Order)
            }
            Op::StringConcat
            | Op::PGRegexMatch
            | Op::PGRegexIMatch
            | Op::PGRegexNotMatch
            | Op::PGRegexNotIMatch
            | Op::PGLikeMatch
            | Op::PGILikeMatch
            | Op::PGNotLikeMatch
            | Op::PGNotILikeMatch => self.visit_all([left, right], &Usage::Text),
            Op::Arrow | Op::LongArrow | Op::HashArrow | Op::HashLongArrow | Op::Question => {
                self.visit_all([left, right], &Usage::Any);
            }
            Op::Plus | Op::Minus if has_interval => {
                self.visit_all([left, right], &Usage::Timestamp)
            }
            _ => self.visit_all([left, right], &Usage::Number),
        }
    }

    fn visit_equality(&mut self, left: &Ast, right: &Ast) {
        self.visit(left, &get_operand_usage(right).unwrap_or(Usage::Any));
        self.visit(right, &get_operand_usage(left).unwrap_or(Usage::Any));
    }

    /// Visits operands that are converted to one type, which a literal among them may determine.
    fn visit_alternatives(&mut self, operands: &[&Ast], usage: &Usage) {
        let first_index = self.uses.len();
        let literal_usage = operands
            .iter()
            .find_map(|operand| get_operand_usage(operand));
        match literal_usage {
            Some(Usage::TextEquality(_)) | None => self.visit_all(operands.iter().copied(), usage),
            Some(literal_usage) => {
                self.visit_all(operands.iter().copied(), &literal_usage);
                if *usage == Usage::Identity {
                    let identities = self.uses[first_index..].to_vec();
                    self.uses.extend(identities.into_iter().map(|name| NameUse {
                        usage: Usage::Identity,
                        ..name
                    }));
                }
            }
        }
    }

    /// Visits the operand of a function such as `trim`, after which numbers would still be ordered
    /// as text.
    fn visit_normalized_text(&mut self, operand: &Ast, usage: &Usage) {
        self.visit(
            operand,
            if *usage == Usage::Order {
                usage
            } else {
                &Usage::Text
            },
        );
    }

    fn visit_call(&mut self, function: &ast::Function, usage: &Usage) {
        let ast::FunctionArguments::List(list) = &function.args else {
            return;
        };
        let arguments = list.args.iter().filter_map(|argument| match argument {
            ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(tree))
            | ast::FunctionArg::Named {
                arg: ast::FunctionArgExpr::Expr(tree),
                ..
            } => Some(tree),
            _ => None,
        });
        let arguments: Vec<_> = arguments.collect();
        let name = function.name.to_string().to_lowercase();
        if let Some(scalar) = select_overload(&name, &arguments) {
            return self.visit_scalar_call(scalar, &arguments, usage);
        }
        let was_aggregated = std::mem::replace(&mut self.is_aggregated, true);
        let is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        if is_distinct {
            self.visit_all(arguments.iter().copied(), &Usage::Identity);
        }
        if !is_distinct || name != "count" {
            self.visit_aggregate_call(&name, &arguments, usage);
        }
        for key in &function.within_group {
            self.visit(&key.expr, &Usage::Order);
            if matches!(name.as_str(), "mode" | "percentile_cont") {
                self.visit_aggregate_call(&name, &[&key.expr], usage);
            }
        }
        for clause in &list.clauses {
            if let ast::FunctionArgumentClause::OrderBy(keys) = clause {
                self.visit_all(keys.iter().map(|key| &key.expr), &Usage::Order);
            }
        }
        self.visit_all(function.filter.as_deref(), &Usage::Condition);
        self.is_aggregated = was_aggregated;
    }

    fn visit_aggregate_call(&mut self, name: &str, arguments: &[&Ast], usage: &Usage) {
        let Some((value, others)) = arguments.split_first() else {
            return;
        };
        match name {
            "count" => self.visit(value, &Usage::Any),
            "approx_distinct" => self.visit(value, &Usage::Identity),
            "list" | "array_agg" | "json_agg" | "jsonb_agg" => self.visit(value, &Usage::Output),
            "string_agg" | "group_concat" | "listagg" => self.visit(value, &Usage::Text),
            "bool_and" | "bool_or" | "every" | "count_if" | "countif" => {
                self.visit(value, &Usage::Condition)
            }
            "first" | "last" | "min_by" | "max_by" => self.visit(value, usage),
            "min" | "max" | "mode" => {
                self.visit(
                    value,
                    if name == "mode" {
                        &Usage::Identity
                    } else {
                        &Usage::Order
                    },
                );
                if matches!(usage, Usage::Number | Usage::Timestamp)
                    || (name == "mode" && *usage == Usage::Order)
                {
                    self.visit(value, usage);
                }
            }
            "sum" | "avg" | "mean" | "wmean" | "filled_sum" | "stddev" | "variance" | "median"
            | "quantile" | "approx_quantile" | "percentile_cont" | "stddev_pop" | "var_pop"
            | "corr" | "covar_samp" | "covar_pop" | "regr_slope" | "regr_intercept" => {
                return self.visit_all(arguments.iter().copied(), &Usage::Number);
            }
            // A function that a program has registered may do anything with its arguments.
            _ => self.visit(value, &Usage::Order),
        }
        self.visit_all(others.iter().copied(), &Usage::Order);
    }

    fn visit_scalar_call(&mut self, function: &Function, arguments: &[&Ast], usage: &Usage) {
        match (function.name(), arguments) {
            ("coalesce", _) => self.visit_alternatives(arguments, usage),
            ("greatest" | "least", _) => self.visit_alternatives(arguments, &Usage::Order),
            ("to_char", [value, ..]) => {
                // The value is a timestamp or a number.
                self.visit(value, &Usage::Order);
                self.visit_all(arguments[1..].iter().copied(), &Usage::Text);
            }
            // The third argument is a zone, an origin or an offset.
            ("time_bucket", [width, timestamp, others @ ..]) => {
                self.visit(timestamp, &Usage::Timestamp);
                self.visit_all(others.iter().copied().chain([*width]), &Usage::Any);
            }
            ("to_json" | "json_build_array" | "json_build_object", _) => {
                self.visit_all(arguments.iter().copied(), &Usage::Output);
            }
            ("concat" | "concat_ws", _) => self.visit_all(arguments.iter().copied(), &Usage::Text),
            ("if", [condition, results @ ..]) => {
                self.visit(condition, &Usage::Condition);
                self.visit_alternatives(results, usage);
            }
            ("nullif", [value, other]) => {
                self.visit_equality(value, other);
                self.visit(value, usage);
            }
            ("lower" | "upper" | "trim" | "ltrim" | "rtrim" | "replace", [text, others @ ..]) => {
                self.visit_normalized_text(text, usage);
                self.visit_all(others.iter().copied(), &Usage::Text);
            }
            _ => {
                let parameters = function.parse_parameters();
                for (index, argument) in arguments.iter().enumerate() {
                    let usage = match parameters.get(index).map(|parameter| parameter.ty) {
                        Some(ParameterType::Number | ParameterType::Float | ParameterType::Int) => {
                            Usage::Number
                        }
                        Some(ParameterType::Timestamp) => Usage::Timestamp,
                        Some(
                            ParameterType::String | ParameterType::Zone | ParameterType::Interval,
                        ) => Usage::Text,
                        _ => Usage::Any,
                    };
                    self.visit(argument, &usage);
                }
            }
        }
    }
}
