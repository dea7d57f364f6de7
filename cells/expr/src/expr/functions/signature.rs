//! The declaration of a scalar function, and the check of a call against its signature.

use std::fmt;

use super::bind::BindResult;
use crate::error::ConfigError;
use crate::expr::tree::Expr;
use crate::field::Type;

/// A scalar function.
#[derive(Clone, Copy)]
pub struct Function {
    /// The name and the parameter types, as in `round(number, int?)`. A `?` marks an optional
    /// parameter, a name in single quotes marks a string constant, and a final `…` allows any
    /// number of further arguments. Functions with the same name are overloads: a call uses the
    /// first that accepts its arguments.
    pub signature: &'static str,
    /// The description of the result, for the reference.
    pub doc: &'static str,
    /// Builds a call from arguments that have been checked against the signature and converted.
    bind: fn(Vec<Expr>) -> BindResult,
}

/// The arguments that a parameter accepts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::expr) enum ParameterType {
    /// Any type, unconverted.
    Any,
    /// Any numeric type, unconverted.
    Number,
    /// Any numeric type, converted to float.
    Float,
    /// An int, or a wide int that is converted to int.
    Int,
    String,
    /// A timestamp, or a string constant that is parsed as one.
    Timestamp,
    /// A string that names a time zone.
    Zone,
    /// An interval, or a string that is parsed as one.
    Interval,
    /// A string constant that is not null. The field is its quoted name, such as `'unit'`.
    Constant(&'static str),
}

/// One parameter of a signature.
pub(in crate::expr) struct Parameter {
    pub ty: ParameterType,
    is_optional: bool,
}

impl Function {
    pub(super) const fn new(
        signature: &'static str,
        doc: &'static str,
        bind: fn(Vec<Expr>) -> BindResult,
    ) -> Self {
        Self {
            signature,
            doc,
            bind,
        }
    }

    /// Returns the name of the function.
    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }

    /// Returns the parameters of the signature, without a final `…`.
    pub(in crate::expr) fn parse_parameters(&self) -> Vec<Parameter> {
        let list = self.signature[self.name().len()..].trim_matches(['(', ')']);
        let mut parameters = Vec::new();
        for text in list.split(", ") {
            let ty = match text.trim_end_matches('?') {
                "" | "…" => continue,
                "any" => ParameterType::Any,
                "number" => ParameterType::Number,
                "float" => ParameterType::Float,
                "int" => ParameterType::Int,
                "string" => ParameterType::String,
                "timestamp" => ParameterType::Timestamp,
                "zone" => ParameterType::Zone,
                "interval" => ParameterType::Interval,
                name if name.starts_with('\'') => ParameterType::Constant(name),
                name => unreachable!("`{}` has the unknown type `{name}`", self.signature),
            };
            parameters.push(Parameter {
                ty,
                is_optional: text.ends_with('?'),
            });
        }
        parameters
    }

    /// Returns whether the signature allows `argument_count` arguments.
    pub(super) fn accepts_count(&self, argument_count: usize) -> bool {
        let parameters = self.parse_parameters();
        let required_count = parameters
            .iter()
            .filter(|parameter| !parameter.is_optional)
            .count();
        let is_variadic = self.signature.ends_with("…)");
        argument_count >= required_count && (argument_count <= parameters.len() || is_variadic)
    }

    /// Returns whether the signature allows the number and the types of `arguments`.
    pub(super) fn accepts(&self, arguments: &[Expr]) -> bool {
        let mut pairs = self.parse_parameters().into_iter().zip(arguments);
        self.accepts_count(arguments.len())
            && pairs.all(|(parameter, argument)| parameter.ty.find_conversion(argument).is_some())
    }

    /// Checks and converts `arguments`, and builds the call. `hint` lists the valid signatures.
    pub(super) fn build_call(&self, arguments: Vec<Expr>, hint: &str) -> BindResult {
        let create_error = |predicate: String| {
            ConfigError::new(format!("`{}` {predicate}", self.name())).with_hint(hint)
        };
        let parameters = self.parse_parameters();
        let count = arguments.len();
        if !self.accepts_count(count) {
            return Err(create_error(format!("cannot take {count} arguments")));
        }
        let mut converted = Vec::with_capacity(count);
        for (index, argument) in arguments.into_iter().enumerate() {
            let expected = parameters
                .get(index)
                .map_or(ParameterType::Any, |parameter| parameter.ty);
            let create_argument_error = |detail: String| {
                create_error(format!(
                    "needs as argument {} {expected}{detail}",
                    index + 1
                ))
            };
            let Some(target) = expected.find_conversion(&argument) else {
                return Err(create_argument_error(match expected {
                    ParameterType::Constant(_) => " in single quotes".to_owned(),
                    _ if argument.as_interval().is_some() => ", not interval".to_owned(),
                    _ => format!(", not {}", argument.ty()),
                }));
            };
            if expected == ParameterType::Interval {
                converted.push(argument.into_interval()?);
                continue;
            }
            let argument = argument
                .cast(target)
                .map_err(|error| create_argument_error(format!(": {}", error.message)))?;
            converted.push(argument);
        }
        (self.bind)(converted)
    }
}

impl ParameterType {
    /// Returns the type to which `argument` is converted, or `None` if it is not accepted.
    fn find_conversion(self, argument: &Expr) -> Option<Type> {
        let actual = argument.ty();
        let is_string_constant = argument.is_text_constant();
        match (self, actual) {
            (Self::Any, _) => Some(actual),
            (Self::Number, _) if actual.is_number() => Some(actual),
            (Self::Float, _) if actual.is_number() => Some(Type::Float),
            (Self::Int, Type::Null | Type::Int | Type::Wide) => Some(Type::Int),
            (Self::String | Self::Zone | Self::Interval, Type::Null | Type::String) => {
                Some(Type::String)
            }
            (Self::Interval, _) if argument.as_interval().is_some() => Some(actual),
            (Self::Timestamp, Type::Null | Type::Timestamp) => Some(Type::Timestamp),
            (Self::Timestamp, _) if is_string_constant => Some(Type::Timestamp),
            (Self::Constant(_), _) if is_string_constant => Some(Type::String),
            _ => None,
        }
    }
}

impl fmt::Display for ParameterType {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Any => "any",
            Self::Number => "number",
            Self::Float => "float",
            Self::Int => "int",
            Self::String => "string",
            Self::Timestamp => "timestamp",
            Self::Zone => "the name of a time zone",
            Self::Interval => "interval",
            Self::Constant(name) => return write!(formatter, "a constant {name}"),
        })
    }
}
