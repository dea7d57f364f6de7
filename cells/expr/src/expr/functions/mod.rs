//! The scalar functions.
//!
//! To add a function, add one entry to `FUNCTIONS` in the module of its category:
//!
//! ```text
//! Function::new("asinh(float)", "The inverse hyperbolic sine", |arguments| {
//!     bind_floats(arguments, |[x]| x.asinh())
//! }),
//! ```
//!
//! The signature determines the argument checks and implicit casts, and appears with the
//! description in the generated reference. The `bind` module has the helpers that turn a closure
//! over one row into a kernel.

mod alternatives;
pub(super) mod bind;
mod bits;
mod buckets;
mod conditional;
mod date_arithmetic;
mod date_parts;
mod date_template;
mod dates;
mod distinct_text;
mod encodings;
mod json;
mod json_values;
mod math;
mod number_template;
mod pattern_operators;
mod patterns;
mod round;
mod signature;
mod strings;

use std::sync::LazyLock;

use super::tree::Expr;
use crate::error::{ConfigError, find_closest_name};

pub(super) use alternatives::find_alternative;
pub(super) use bits::{BitOperator, build_bit_operator};
pub(super) use date_arithmetic::INTERVAL_PARAMETER_NAMES;
pub(super) use json::{build_has_key, build_json_child, build_json_path_operator};
pub(super) use math::build_integer_division;
pub(super) use pattern_operators::{
    build_like, build_regex_match, build_regex_substring, build_similar_to,
};
pub use signature::Function;
pub(super) use signature::ParameterType;
pub(super) use strings::build_concat_operator;

/// Every scalar function. Unless its description says otherwise, a null argument gives null.
pub static FUNCTIONS: LazyLock<Vec<Function>> = LazyLock::new(|| {
    let categories = [
        conditional::FUNCTIONS,
        math::FUNCTIONS,
        strings::FUNCTIONS,
        encodings::FUNCTIONS,
        patterns::FUNCTIONS,
        json::FUNCTIONS,
        json_values::FUNCTIONS,
        buckets::FUNCTIONS,
        date_parts::FUNCTIONS,
        date_arithmetic::FUNCTIONS,
        dates::FUNCTIONS,
    ];
    categories.concat()
});

/// Maps the name of a function in another SQL dialect to its name in Weir.
fn resolve_alias(name: &str) -> &str {
    match name {
        "btrim" => "trim",
        "ceiling" => "ceil",
        "char_length" | "character_length" | "len" => "length",
        "datepart" => "date_part",
        "date_subtract" | "datesub" => "date_sub",
        "datetrunc" => "date_trunc",
        "dayofmonth" => "day",
        "ifnull" | "nvl" => "coalesce",
        "iif" => "if",
        "instr" => "strpos",
        "json_array" | "jsonb_build_array" => "json_build_array",
        "json_object" | "jsonb_build_object" => "json_build_object",
        "jsonb_array_length" => "json_array_length",
        "jsonb_extract_path" => "json_extract_path",
        "jsonb_extract_path_text" => "json_extract_path_text",
        "jsonb_typeof" => "json_typeof",
        "lcase" => "lower",
        "pow" => "power",
        "prefix" => "starts_with",
        "regexp_matches" => "regexp_like",
        "strlen" => "octet_length",
        "substring" => "substr",
        "suffix" => "ends_with",
        "to_jsonb" => "to_json",
        "ucase" => "upper",
        "unicode" => "ascii",
        "weekday" => "dayofweek",
        "weekofyear" => "week",
        _ => name,
    }
}

/// Returns the overloads of the scalar function with the lowercase `name` or alias.
pub(super) fn find_overloads(name: &str) -> Vec<&'static Function> {
    let name = resolve_alias(name);
    FUNCTIONS
        .iter()
        .filter(|function| function.name() == name)
        .collect()
}

/// Creates the error for the unknown function `name`. It may suggest one of `scope_functions`.
pub(super) fn create_unknown_function_error(
    name: &str,
    scope_functions: &[&'static str],
) -> ConfigError {
    let error = ConfigError::new(format!("there is no function `{name}` here"));
    if let Some(alternative) = find_alternative(name) {
        return error.with_hint(alternative);
    }
    let known_names = FUNCTIONS
        .iter()
        .map(Function::name)
        .chain(scope_functions.iter().copied());
    match find_closest_name(name, known_names) {
        Some(similar_name) => error.with_suggestion(similar_name),
        None => error.with_hint(
            "`weir cells expressions` lists the functions; aggregate functions work only in the \
             `select`, `having` and `order_by` of an aggregate, and not inside each other",
        ),
    }
}

/// Builds a call to the scalar function `name`.
pub(super) fn build_call(name: &str, arguments: Vec<Expr>) -> Result<Expr, ConfigError> {
    let overloads = find_overloads(name);
    let function = overloads
        .iter()
        .find(|function| function.accepts(&arguments))
        .or_else(|| {
            overloads
                .iter()
                .find(|function| function.accepts_count(arguments.len()))
        })
        .or(overloads.first())
        .ok_or_else(|| create_unknown_function_error(name, &[]))?;
    let signatures: Vec<_> = overloads
        .iter()
        .map(|function| function.signature)
        .collect();
    function.build_call(
        arguments,
        &format!("call it as `{}`", signatures.join("` or `")),
    )
}

impl Expr {
    /// Builds a call to the scalar function `name`.
    ///
    /// # Errors
    /// Fails if there is no such function, or if it does not accept `arguments`.
    pub fn call(name: &str, arguments: Vec<Self>) -> Result<Self, ConfigError> {
        build_call(name, arguments)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_signature_parses() {
        for function in FUNCTIONS.iter() {
            function.parse_parameters();
        }
    }

    #[test]
    fn no_function_is_hidden_by_an_alias() {
        for function in FUNCTIONS.iter() {
            assert_eq!(resolve_alias(function.name()), function.name());
        }
    }
}
