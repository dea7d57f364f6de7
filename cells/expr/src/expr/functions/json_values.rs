//! Functions that create JSON values.

use super::bind::{BindResult, bind_variadic};
use super::signature::Function;
use super::strings::check_result_size;
use crate::error::ConfigError;
use crate::expr::kernel::{KernelError, NullHandling, RowResult};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::text::write_json;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "to_json(any)",
        "The value as JSON; a string becomes a JSON string",
        bind_to_json,
    ),
    Function::new(
        "json_build_array(any, …)",
        "The arguments as a JSON array",
        |arguments| bind_container(arguments, false),
    ),
    Function::new(
        "json_build_object(any, any, …)",
        "The alternating keys and values as a JSON object",
        bind_json_build_object,
    ),
];

/// Returns the JSON text that `write` produces in the allocation of `scratch`.
fn write_result<'a>(scratch: &'a mut String, write: impl FnOnce(&mut Vec<u8>)) -> RowResult<'a> {
    let mut bytes = std::mem::take(scratch).into_bytes();
    write(&mut bytes);
    check_result_size(bytes.len())?;
    *scratch = String::from_utf8(bytes).unwrap_or_default();
    Ok(Value::Text(scratch))
}

fn bind_to_json(arguments: Vec<Expr>) -> BindResult {
    let ty = arguments[0].ty();
    bind_variadic(
        Type::Json,
        arguments,
        NullHandling::Propagate,
        move |row, scratch| write_result(scratch, |bytes| write_json(bytes, row.get(0), ty, None)),
    )
}

fn bind_json_build_object(mut arguments: Vec<Expr>) -> BindResult {
    if !arguments.len().is_multiple_of(2) {
        return Err(
            ConfigError::new("`json_build_object` needs a value for each key")
                .with_hint("as in `json_build_object('id', id, 'total', total)`"),
        );
    }
    for key in arguments.iter_mut().step_by(2) {
        *key = key.clone().cast(Type::String)?;
    }
    bind_container(arguments, true)
}

/// Builds an array of `arguments`, or if `is_object` an object of alternating keys and values.
fn bind_container(arguments: Vec<Expr>, is_object: bool) -> BindResult {
    let types: Vec<Type> = arguments.iter().map(Expr::ty).collect();
    let [opening, closing] = if is_object { *b"{}" } else { *b"[]" };
    bind_variadic(
        Type::Json,
        arguments,
        NullHandling::PassToBody,
        move |row, scratch| {
            if is_object && row.iter().step_by(2).any(Value::is_null) {
                return Err(KernelError::new("a key of the object is null"));
            }
            write_result(scratch, |bytes| {
                for (index, (value, &ty)) in row.iter().zip(&types).enumerate() {
                    bytes.push(match index {
                        0 => opening,
                        _ if is_object && index % 2 == 1 => b':',
                        _ => b',',
                    });
                    write_json(bytes, value, ty, None);
                }
                bytes.push(closing);
            })
        },
    )
}
