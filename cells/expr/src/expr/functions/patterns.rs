//! Regular expression functions.
//!
//! Each batch uses a clone of the compiled pattern. A clone has its own search cache, for which
//! threads would otherwise contend.

use std::cell::RefCell;

use regex::{Regex, RegexBuilder};

use super::bind::{BindResult, bind_batch, get_constant_text};
use super::distinct_text::TextParameter;
use super::signature::Function;
use super::strings::check_result_size;
use crate::error::ConfigError;
use crate::expr::arguments::TextArg;
use crate::expr::kernel::RowResult;
use crate::expr::operator::CaseSensitivity;
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new(
        "regexp_like(string, string, 'flags'?)",
        "Whether the pattern matches anywhere; the flag `i` ignores letter case",
        bind_regexp_like,
    ),
    Function::new(
        "regexp_full_match(string, 'pattern')",
        "Whether the pattern matches the whole string",
        bind_regexp_full_match,
    ),
    Function::new(
        "regexp_count(string, 'pattern')",
        "The number of matches",
        |arguments| {
            let pattern = compile_pattern(&arguments, CaseSensitivity::Sensitive)?;
            bind_search(
                Type::Int,
                arguments[0].clone(),
                pattern,
                |pattern, text, _| Ok(Value::Int(pattern.find_iter(text).count() as i64)),
            )
        },
    ),
    Function::new(
        "regexp_substr(string, 'pattern')",
        "The first match; null if there is none",
        bind_regexp_extract,
    ),
    Function::new(
        "regexp_extract(string, 'pattern', int?)",
        "The first match, or a capture group of it; null if there is no match",
        bind_regexp_extract,
    ),
    Function::new(
        "regexp_replace(string, 'pattern', 'text', 'flags'?)",
        "With the first match replaced, or every match with the flag `g`; `\\1` is the first \
         capture group",
        bind_regexp_replace,
    ),
];

/// Compiles the second of `arguments`.
fn compile_pattern(arguments: &[Expr], case: CaseSensitivity) -> Result<Regex, ConfigError> {
    let options = RegexOptions {
        case,
        dot_matches_newline: false,
    };
    compile_regex(get_constant_text(arguments, 1).unwrap_or_default(), options)
}

/// The modes of a regular expression.
#[derive(Clone, Copy)]
pub(super) struct RegexOptions {
    pub case: CaseSensitivity,
    pub dot_matches_newline: bool,
}

pub(super) fn compile_regex(pattern: &str, options: RegexOptions) -> Result<Regex, ConfigError> {
    let mut builder = RegexBuilder::new(pattern);
    builder.case_insensitive(options.case == CaseSensitivity::Insensitive);
    builder.dot_matches_new_line(options.dot_matches_newline);
    builder.build().map_err(|error| {
        // `regex` describes a syntax error only as text. All but the last line quote the pattern.
        let description = error.to_string();
        let cause = description.lines().last().unwrap_or_default();
        ConfigError::new(format!("`{pattern}` is not a regular expression"))
            .with_hint(cause.trim_start_matches("error: "))
    })
}

/// Builds a call whose `body` receives `pattern`, the value of `text`, and a scratch string.
fn bind_search(
    result_type: Type,
    text: Expr,
    pattern: Regex,
    body: impl for<'a> Fn(&Regex, &'a str, &'a mut String) -> RowResult<'a> + Send + Sync + 'static,
) -> BindResult {
    bind_batch(result_type, vec![text], move |context| {
        let pattern = pattern.clone();
        context.map_rows::<TextArg>(&|row, scratch| body(&pattern, row[0].as_text(), scratch))
    })
}

/// Builds a call that tests whether `pattern`, which `compile` compiles, matches in `text`.
pub(super) fn bind_match(
    text: Expr,
    pattern: Expr,
    compile: impl Fn(&str) -> Result<Regex, ConfigError> + Send + Sync + 'static,
) -> BindResult {
    const CACHE_CAPACITY: usize = 64;
    let parameter = TextParameter {
        text: pattern,
        cache_capacity: CACHE_CAPACITY,
        parse: compile,
    };
    parameter.bind(Type::Bool, vec![text], |context, pattern: &Regex| {
        context.map_rows::<TextArg>(&|row, _| Ok(Value::Bool(pattern.is_match(row[0].as_text()))))
    })
}

fn bind_regexp_like(arguments: Vec<Expr>) -> BindResult {
    let case = match get_constant_text(&arguments, 2).unwrap_or_default() {
        "" | "c" => CaseSensitivity::Sensitive,
        "i" => CaseSensitivity::Insensitive,
        flags => {
            return Err(ConfigError::new(format!("unknown flags `{flags}`"))
                .with_hint("`i` ignores letter case"));
        }
    };
    let options = RegexOptions {
        case,
        dot_matches_newline: false,
    };
    bind_match(arguments[0].clone(), arguments[1].clone(), move |pattern| {
        compile_regex(pattern, options)
    })
}

fn bind_regexp_full_match(arguments: Vec<Expr>) -> BindResult {
    let pattern = compile_pattern(&arguments, CaseSensitivity::Sensitive)?;
    let anchored = Expr::from_text(&format!("^(?:{pattern})$"));
    bind_regexp_like(vec![arguments[0].clone(), anchored])
}

fn bind_regexp_extract(arguments: Vec<Expr>) -> BindResult {
    let pattern = compile_pattern(&arguments, CaseSensitivity::Sensitive)?;
    let group = match arguments.get(2) {
        Some(group) => group
            .as_constant()
            .and_then(|value| usize::try_from(value.as_int()).ok()),
        None => Some(0),
    };
    let Some(group) = group.filter(|group| *group < pattern.captures_len()) else {
        return Err(ConfigError::new("the pattern has no such group")
            .with_hint("give a constant: 0 is the match, 1 its first group"));
    };
    bind_capture(arguments[0].clone(), pattern, group)
}

/// Builds a call that returns the capture `group` of the first match of `pattern` in `text`.
pub(super) fn bind_capture(text: Expr, pattern: Regex, group: usize) -> BindResult {
    bind_batch(Type::String, vec![text], move |context| {
        let pattern = pattern.clone();
        let locations = RefCell::new(pattern.capture_locations());
        context.map_rows::<TextArg>(&|row, _| {
            let text = row[0].as_text();
            let matched = if group == 0 {
                pattern.find(text).map(|found| found.as_str())
            } else {
                let locations = &mut *locations.borrow_mut();
                let span = pattern
                    .captures_read(locations, text)
                    .and_then(|_| locations.get(group));
                span.map(|(start, end)| &text[start..end])
            };
            Ok(matched.map_or(Value::Null, Value::Text))
        })
    })
}

/// Converts a SQL `replacement`, in which `\1` is a group, to the template syntax of `regex`.
fn build_template(replacement: &str, pattern: &Regex) -> Result<String, ConfigError> {
    let mut template = replacement.replace('$', "$$");
    for group in 0..10 {
        let reference = format!("\\{group}");
        if group >= pattern.captures_len() && replacement.contains(&reference) {
            let message =
                format!("the replacement has `{reference}`, but the pattern has no group {group}");
            return Err(ConfigError::new(message).with_hint(
                "a group is a part of the pattern in parentheses; `\\0` is the whole match",
            ));
        }
        template = template.replace(&reference, &format!("${{{group}}}"));
    }
    Ok(template)
}

fn bind_regexp_replace(arguments: Vec<Expr>) -> BindResult {
    let mut max_replacements = 1;
    let mut case = CaseSensitivity::Sensitive;
    let flags = get_constant_text(&arguments, 3).unwrap_or_default();
    for flag in flags.chars() {
        match flag {
            'g' => max_replacements = usize::MAX,
            'i' => case = CaseSensitivity::Insensitive,
            _ => {
                return Err(ConfigError::new(format!("unknown flags `{flags}`"))
                    .with_hint("`g` replaces all, and `i` ignores letter case"));
            }
        }
    }
    let pattern = compile_pattern(&arguments, case)?;
    let replacement = get_constant_text(&arguments, 2)
        .unwrap_or_default()
        .to_owned();
    let template = build_template(&replacement, &pattern)?;
    // Finding the capture groups costs several times as much as finding the match.
    let needs_captures = template != replacement;
    let text = arguments[0].clone();
    bind_search(
        Type::String,
        text,
        pattern,
        move |pattern, text, scratch| {
            let mut copied_length = 0;
            for found in pattern.find_iter(text).take(max_replacements) {
                scratch.push_str(&text[copied_length..found.start()]);
                copied_length = found.end();
                if needs_captures && let Some(captures) = pattern.captures_at(text, found.start()) {
                    captures.expand(&template, scratch);
                } else {
                    scratch.push_str(&replacement);
                }
                check_result_size(scratch.len())?;
            }
            scratch.push_str(&text[copied_length..]);
            check_result_size(scratch.len())?;
            Ok(Value::Text(scratch))
        },
    )
}

#[cfg(test)]
mod tests {
    use crate::expr::Sql;
    use crate::field::Fields;

    #[test]
    fn regexp_replace_stops_as_soon_as_the_result_exceeds_the_size_limit() {
        // The text is 499,999 spaces and an `a`, and the replacement is 500,000 spaces.
        let compute_length = |pattern: &str| {
            let sql = format!(
                "length(regexp_replace(lpad('a', 500000), '{pattern}', lpad('', 500000), 'g'))"
            );
            let expr = Sql(sql).compile(&mut Fields::default());
            expr.map(|expr| expr.as_constant().unwrap().as_int())
        };
        assert_eq!(compute_length("a"), Ok(999_999));
        assert!(compute_length(" ").unwrap_err().message.contains("16 MiB"));
    }
}
