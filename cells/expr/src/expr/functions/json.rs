//! The functions and operators that read JSON.

use jiter::{Jiter, JiterError, Peek};

use super::bind::{BindResult, bind_rows, get_constant_text};
use super::signature::Function;
use crate::error::ConfigError;
use crate::expr::arguments::{IntArg, TextArg};
use crate::expr::kernel::{KernelError, RowResult};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::json_path;
use crate::text::{compact_json, quote_text};
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "json_extract(any, 'path')",
        "The JSON value at a path such as `a.b.0` or `$.a[0].\"b.c\"`; null if there is none. \
         Wildcards, slices, filters and negative indexes are not supported",
        bind_json_extract,
    ),
    Function::new(
        "json_extract(any, int)",
        "The same as `json -> index`",
        |arguments| build_json_child(arguments[0].clone(), arguments[1].clone()),
    ),
    Function::new(
        "json_extract_string(any, any)",
        "The value at a key, an index, or a path that starts with `$` or `/`, as text without quotes",
        bind_json_extract_string,
    ),
    Function::new(
        "json_extract_path(any, string, …)",
        "The JSON value at a sequence of keys or indexes",
        bind_json_extract_path,
    ),
    Function::new(
        "json_extract_path_text(any, string, …)",
        "The same, as text without quotes",
        |arguments| bind_json_extract_path(arguments)?.cast(Type::String),
    ),
    Function::new(
        "json_array_length(any, 'path'?)",
        "The number of elements of an array",
        bind_json_array_length,
    ),
    Function::new(
        "json_typeof(any)",
        "`object`, `array`, `string`, `number` or `boolean`",
        bind_json_typeof,
    ),
    Function::new(
        "json_valid(string)",
        "Whether the text is JSON",
        |arguments| {
            bind_rows::<TextArg>(Type::Bool, arguments, |row, _| {
                let result = serde_json::from_str::<serde::de::IgnoredAny>(row[0].as_text());
                Ok(Value::Bool(result.is_ok()))
            })
        },
    ),
];

/// Selects a member of an object, an element of an array, or whichever of them applies.
#[derive(Clone, Copy)]
struct Selector<'a> {
    key: Option<&'a str>,
    /// A negative index counts from the end.
    index: Option<i64>,
}

impl<'a> Selector<'a> {
    fn from_key(key: &'a str) -> Self {
        Self {
            key: Some(key),
            index: None,
        }
    }

    /// Creates the selector for one step of a path, in which a number is also an index.
    fn from_step(step: &'a str) -> Self {
        Self {
            key: Some(step),
            index: step.parse().ok(),
        }
    }
}

/// Converts `document` to JSON text. A string needs no cast, because [`find_child`] validates it.
fn to_document(document: Expr) -> BindResult {
    match document.ty() {
        Type::String => Ok(document),
        _ => document.cast(Type::Json),
    }
}

#[cold]
fn create_syntax_error(document: &str, error: &JiterError) -> KernelError {
    KernelError::new(format!("{} is not JSON: {error}", quote_text(document)))
}

/// Returns the value that `selectors` lead to in `document`. A JSON `null` is null.
fn extract_value<'a, 's>(
    document: &str,
    selectors: impl IntoIterator<Item = Selector<'s>>,
    scratch: &'a mut String,
) -> RowResult<'a> {
    let mut current = document;
    for selector in selectors {
        match find_child(current, selector)
            .map_err(|error| create_syntax_error(document, &error))?
        {
            Some(child) => current = child,
            None => return Ok(Value::Null),
        }
    }
    if current == "null" {
        return Ok(Value::Null);
    }
    compact_json(current, scratch);
    Ok(Value::Text(scratch))
}

fn bind_steps(document: Expr, steps: Vec<String>) -> BindResult {
    if steps.is_empty() {
        return document.cast(Type::Json);
    }
    bind_rows::<TextArg>(
        Type::Json,
        vec![to_document(document)?],
        move |row, scratch| {
            extract_value(
                row[0].as_text(),
                steps.iter().map(|step| Selector::from_step(step)),
                scratch,
            )
        },
    )
}

fn bind_json_extract(arguments: Vec<Expr>) -> BindResult {
    let path = get_constant_text(&arguments, 1).unwrap_or_default();
    let steps = json_path::parse(path).map_err(|error| error.to_config_error(path))?;
    bind_steps(arguments[0].clone(), steps)
}

fn bind_json_extract_string(arguments: Vec<Expr>) -> BindResult {
    let document = arguments[0].clone();
    let value = match get_constant_text(&arguments, 1).and_then(|path| path.strip_prefix('/')) {
        Some(pointer) => {
            let steps = pointer
                .split('/')
                .map(|step| step.replace("~1", "/").replace("~0", "~"));
            bind_steps(document, steps.collect())
        }
        None => build_json_child(document, arguments[1].clone()),
    };
    value?.cast(Type::String)
}

fn bind_json_extract_path(arguments: Vec<Expr>) -> BindResult {
    let mut current = arguments[0].clone();
    for step in &arguments[1..] {
        let operands = vec![to_document(current)?, step.clone().cast(Type::String)?];
        current = bind_rows::<(TextArg, TextArg)>(Type::Json, operands, |row, scratch| {
            extract_value(
                row[0].as_text(),
                [Selector::from_step(row[1].as_text())],
                scratch,
            )
        })?;
    }
    Ok(current)
}

/// Builds `document -> selector`, where `selector` is a key, an index, or as in DuckDB a constant
/// path that starts with `$`.
pub(in crate::expr) fn build_json_child(document: Expr, selector: Expr) -> BindResult {
    if let Some(Value::Text(path)) = selector.as_constant()
        && (path == "$" || path.starts_with("$.") || path.starts_with("$["))
    {
        return bind_json_extract(vec![document, selector]);
    }
    let document = to_document(document)?;
    match selector.ty() {
        Type::Null | Type::String => {
            let operands = vec![document, selector.cast(Type::String)?];
            bind_rows::<(TextArg, TextArg)>(Type::Json, operands, |row, scratch| {
                extract_value(row[0].as_text(), [Selector::from_key(row[1].as_text())], scratch)
            })
        }
        Type::Int | Type::Wide => {
            let operands = vec![document, selector.cast(Type::Int)?];
            bind_rows::<(TextArg, IntArg)>(Type::Json, operands, |row, scratch| {
                let selector = Selector { key: None, index: Some(row[1].as_int()) };
                extract_value(row[0].as_text(), [selector], scratch)
            })
        }
        ty => Err(ConfigError::new(format!("a JSON key or index is string or int, not {ty}"))
            .with_hint("a cast applies to the key unless there are parentheses, as in `(j ->> 'n')::float`")),
    }
}

/// Builds `document #> path`, where `path` is a constant such as `'{a,0,b}'`.
pub(in crate::expr) fn build_json_path_operator(document: Expr, path: &Expr) -> BindResult {
    let list = path.as_constant().map(Value::as_text);
    let Some(list) = list
        .and_then(|text| text.trim().strip_prefix('{')?.strip_suffix('}'))
        .filter(|list| !list.contains(['"', '\\', '{']))
    else {
        return Err(ConfigError::new(
            "`#>` needs a constant list of unquoted keys, such as '{a,0,b}'",
        )
        .with_hint("for other keys, use `j -> 'a' -> 0 -> 'b'`"));
    };
    let steps = list
        .split_terminator(',')
        .map(|step| step.trim().to_owned());
    bind_steps(document, steps.collect())
}

/// Builds `document ? key`: whether `key` is a key of an object, an element of an array, or the
/// string itself.
pub(in crate::expr) fn build_has_key(document: Expr, key: Expr) -> BindResult {
    let operands = vec![document.cast(Type::Json)?, key.cast(Type::String)?];
    bind_rows::<(TextArg, TextArg)>(Type::Bool, operands, |row, _| {
        let document = row[0].as_text();
        let key = row[1].as_text();
        let is_key = |json: &str| {
            Jiter::new(json.as_bytes())
                .next_str()
                .is_ok_and(|text| text == key)
        };
        let mut is_found = is_key(document);
        visit_children(document, Some(key), |child| {
            is_found |= child.has_key || (child.index.is_some() && is_key(child.json));
        })
        .map_err(|error| create_syntax_error(document, &error))?;
        Ok(Value::Bool(is_found))
    })
}

fn bind_json_array_length(arguments: Vec<Expr>) -> BindResult {
    let array = match arguments.len() {
        1 => arguments[0].clone().cast(Type::Json)?,
        _ => bind_json_extract(arguments)?,
    };
    bind_rows::<TextArg>(Type::Int, vec![array], |row, _| {
        let json = row[0].as_text();
        if !json.starts_with('[') {
            return Err(KernelError::new(format!(
                "{} is not an array",
                quote_text(json)
            )));
        }
        Ok(Value::Int(
            count_elements(json).map_err(|error| create_syntax_error(json, &error))?,
        ))
    })
}

fn bind_json_typeof(arguments: Vec<Expr>) -> BindResult {
    bind_rows::<TextArg>(
        Type::String,
        vec![arguments[0].clone().cast(Type::Json)?],
        |row, _| {
            Ok(Value::Text(match row[0].as_text().bytes().next() {
                Some(b'{') => "object",
                Some(b'[') => "array",
                Some(b'"') => "string",
                Some(b't' | b'f') => "boolean",
                _ => "number",
            }))
        },
    )
}

/// A member of an object, or an element of an array.
struct Child<'a> {
    json: &'a str,
    /// Whether this is a member with the requested key.
    has_key: bool,
    /// The index, if this is an element.
    index: Option<i64>,
}

/// Calls `visit` for each child of `json`, and validates all of `json`.
fn visit_children<'a>(
    json: &'a str,
    key: Option<&str>,
    mut visit: impl FnMut(Child<'a>),
) -> Result<(), JiterError> {
    let mut parser = Jiter::new(json.as_bytes());
    let skip_value = |parser: &mut Jiter<'_>| -> Result<&'a str, JiterError> {
        let peek = parser.peek()?;
        let start = parser.current_index();
        parser.known_skip(peek)?;
        Ok(&json[start..parser.current_index()])
    };
    match parser.peek()? {
        Peek::Object => {
            let mut next_has_key = parser.known_object()?.map(|name| Some(name) == key);
            while let Some(has_key) = next_has_key {
                visit(Child {
                    json: skip_value(&mut parser)?,
                    has_key,
                    index: None,
                });
                next_has_key = parser.next_key()?.map(|name| Some(name) == key);
            }
        }
        Peek::Array => {
            let mut index = 0;
            let mut has_element = parser.known_array()?.is_some();
            while has_element {
                visit(Child {
                    json: skip_value(&mut parser)?,
                    has_key: false,
                    index: Some(index),
                });
                has_element = parser.array_step()?.is_some();
                index += 1;
            }
        }
        _ => _ = skip_value(&mut parser)?,
    }
    parser.finish()
}

fn count_elements(json: &str) -> Result<i64, JiterError> {
    let mut count = 0;
    visit_children(json, None, |_| count += 1)?;
    Ok(count)
}

/// Returns the child of `json` that `selector` selects, or the last if a key is repeated.
fn find_child<'a>(json: &'a str, selector: Selector<'_>) -> Result<Option<&'a str>, JiterError> {
    let index = match selector.index {
        Some(index @ ..0) => Some(index + count_elements(json)?),
        index => index,
    };
    let mut selected = None;
    visit_children(json, selector.key, |child| {
        if child.has_key || (index.is_some() && child.index == index) {
            selected = Some(child.json);
        }
    })?;
    Ok(selected)
}
