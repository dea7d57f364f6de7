//! String functions. Positions and lengths count characters, not bytes.

use super::bind::{
    BindResult, bind_batch, bind_rows, bind_variadic, pad_arguments, reduce_balanced,
};
use super::signature::Function;
use crate::expr::arguments::{AnyArg, IntArg, TextArg};
use crate::expr::kernel::{KernelError, NullHandling, RowResult};
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::value::Value;

pub(super) const FUNCTIONS: &[Function] = &[
    Function::new("length(string)", "The number of characters", |arguments| {
        bind_rows::<TextArg>(Type::Int, arguments, |row, _| {
            Ok(Value::Int(count_characters(row[0].as_text())))
        })
    }),
    Function::new("lower(string)", "Converted to lowercase", |arguments| {
        bind_rows::<TextArg>(Type::String, arguments, convert_to_lowercase)
    }),
    Function::new("upper(string)", "Converted to uppercase", |arguments| {
        bind_rows::<TextArg>(Type::String, arguments, convert_to_uppercase)
    }),
    Function::new(
        "trim(string, string?)",
        "Without whitespace, or the given characters, at both ends",
        bind_trim::<true, true>,
    ),
    Function::new(
        "ltrim(string, string?)",
        "As `trim`, at the start only",
        bind_trim::<true, false>,
    ),
    Function::new(
        "rtrim(string, string?)",
        "As `trim`, at the end only",
        bind_trim::<false, true>,
    ),
    Function::new(
        "substr(string, int, int?)",
        "The substring at a position (from 1), with an optional maximum length",
        bind_substr,
    ),
    Function::new(
        "left(string, int)",
        "The first n characters; for a negative n, all but the last -n",
        |arguments| bind_rows::<(TextArg, IntArg)>(Type::String, arguments, take_prefix),
    ),
    Function::new(
        "right(string, int)",
        "The last n characters; for a negative n, all but the first -n",
        |arguments| bind_rows::<(TextArg, IntArg)>(Type::String, arguments, take_suffix),
    ),
    Function::new(
        "lpad(string, int, string?)",
        "Padded at the start, or truncated, to the given length",
        bind_pad::<true>,
    ),
    Function::new(
        "rpad(string, int, string?)",
        "Padded at the end, or truncated, to the given length",
        bind_pad::<false>,
    ),
    Function::new(
        "concat(any, …)",
        "The arguments joined as text; a null is skipped, whereas `||` gives null",
        bind_concat,
    ),
    Function::new(
        "concat_ws(string, any, …)",
        "The other arguments joined with the first as the separator; a null is skipped",
        bind_concat_with_separator,
    ),
    Function::new("repeat(string, int)", "Repeated n times", |arguments| {
        bind_rows::<(TextArg, IntArg)>(Type::String, arguments, repeat_text)
    }),
    Function::new(
        "reverse(string)",
        "The characters in reverse order",
        |arguments| {
            bind_rows::<TextArg>(Type::String, arguments, |row, scratch| {
                scratch.extend(row[0].as_text().chars().rev());
                Ok(Value::Text(scratch))
            })
        },
    ),
    Function::new(
        "initcap(string)",
        "With the first letter of each word in uppercase, and the others in lowercase",
        |arguments| bind_rows::<TextArg>(Type::String, arguments, capitalize_words),
    ),
    Function::new(
        "translate(string, string, string)",
        "With each character of the second argument replaced by the corresponding one of the \
         third, or removed if there is none",
        |arguments| {
            bind_rows::<(TextArg, TextArg, TextArg)>(Type::String, arguments, translate_characters)
        },
    ),
    Function::new(
        "replace(string, string, string)",
        "With each occurrence of the second argument replaced by the third",
        |arguments| bind_rows::<(TextArg, TextArg, TextArg)>(Type::String, arguments, replace_all),
    ),
    Function::new(
        "split_part(string, string, int)",
        "The nth part between separators; a negative n counts from the end",
        |arguments| bind_rows::<(TextArg, TextArg, IntArg)>(Type::String, arguments, select_part),
    ),
    Function::new(
        "strpos(string, string)",
        "The position (from 1) of the second argument in the first, or 0",
        |arguments| bind_rows::<(TextArg, TextArg)>(Type::Int, arguments, find_position),
    ),
    Function::new(
        "contains(string, string)",
        "Whether the first argument contains the second",
        |arguments| bind_predicate(arguments, |text, part| find_substring(text, part).is_some()),
    ),
    Function::new(
        "starts_with(string, string)",
        "Whether the first argument starts with the second",
        |arguments| bind_predicate(arguments, |text, prefix| text.starts_with(prefix)),
    ),
    Function::new(
        "ends_with(string, string)",
        "Whether the first argument ends with the second",
        |arguments| bind_predicate(arguments, |text, suffix| text.ends_with(suffix)),
    ),
];

/// Fails if a result of `byte_count` bytes exceeds the limit for computed strings.
#[inline(always)]
pub(super) fn check_result_size(byte_count: usize) -> Result<(), KernelError> {
    const MAX_RESULT_BYTES: usize = 16 << 20;
    if byte_count <= MAX_RESULT_BYTES {
        Ok(())
    } else {
        Err(KernelError::new("the text would be longer than 16 MiB"))
    }
}

/// Splits `text` after `count` characters. `count` is clamped to the length of `text`.
#[inline(always)]
fn split_at_character(text: &str, count: i64) -> (&str, &str) {
    let count = text.len().min(count.max(0) as usize);
    if count == text.len() || text.as_bytes()[..count].is_ascii() {
        return text.split_at(count);
    }
    let offset = text
        .char_indices()
        .nth(count)
        .map_or(text.len(), |(offset, _)| offset);
    text.split_at(offset)
}

#[inline(always)]
fn count_characters(text: &str) -> i64 {
    if text.is_ascii() {
        text.len() as i64
    } else {
        text.chars().count() as i64
    }
}

/// Returns the byte offset of the first occurrence of `needle` in `text`. For short text,
/// `str::find` takes longer to set up than this takes to search.
#[inline(always)]
fn find_substring(text: &str, needle: &str) -> Option<usize> {
    let text = text.as_bytes();
    match needle.as_bytes() {
        &[byte] => memchr::memchr(byte, text),
        needle @ &[first_byte, ..] if text.len() <= 256 => {
            memchr::memchr_iter(first_byte, text).find(|&offset| text[offset..].starts_with(needle))
        }
        needle => memchr::memmem::find(text, needle),
    }
}

/// Splits `text` at each `separator`, which must not be empty.
#[inline(always)]
fn split_by_separator<'a>(text: &'a str, separator: &str) -> impl Iterator<Item = &'a str> {
    let mut remaining = Some(text);
    std::iter::from_fn(move || {
        let text = remaining?;
        let end = find_substring(text, separator);
        remaining = end.map(|end| &text[end + separator.len()..]);
        Some(&text[..end.unwrap_or(text.len())])
    })
}

fn bind_predicate(
    arguments: Vec<Expr>,
    predicate: impl Fn(&str, &str) -> bool + Send + Sync + 'static,
) -> BindResult {
    bind_rows::<(TextArg, TextArg)>(Type::Bool, arguments, move |row, _| {
        Ok(Value::Bool(predicate(row[0].as_text(), row[1].as_text())))
    })
}

#[inline(always)]
fn convert_to_lowercase<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    if text.is_ascii() {
        scratch.push_str(text);
        scratch.make_ascii_lowercase();
    } else {
        *scratch = text.to_lowercase();
    }
    Ok(Value::Text(scratch))
}

#[inline(always)]
fn convert_to_uppercase<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    if text.is_ascii() {
        scratch.push_str(text);
        scratch.make_ascii_uppercase();
    } else {
        *scratch = text.to_uppercase();
    }
    Ok(Value::Text(scratch))
}

fn bind_trim<const AT_START: bool, const AT_END: bool>(arguments: Vec<Expr>) -> BindResult {
    if arguments.len() == 1 {
        return bind_rows::<TextArg>(Type::String, arguments, |row, _| {
            trim_matching::<AT_START, AT_END>(row[0].as_text(), char::is_whitespace)
        });
    }
    bind_rows::<(TextArg, TextArg)>(Type::String, arguments, |row, _| {
        let is_trimmed = |character| row[1].as_text().chars().any(|other| other == character);
        trim_matching::<AT_START, AT_END>(row[0].as_text(), is_trimmed)
    })
}

#[inline(always)]
fn trim_matching<const AT_START: bool, const AT_END: bool>(
    mut text: &str,
    is_trimmed: impl Fn(char) -> bool,
) -> RowResult<'_> {
    if AT_START {
        text = text.trim_start_matches(&is_trimmed);
    }
    if AT_END {
        text = text.trim_end_matches(is_trimmed);
    }
    Ok(Value::Text(text))
}

fn bind_substr(arguments: Vec<Expr>) -> BindResult {
    let arguments = pad_arguments(arguments, 3, Expr::from_int(i64::MAX));
    bind_rows::<(TextArg, IntArg, IntArg)>(Type::String, arguments, take_substring)
}

#[inline(always)]
fn take_substring<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let start_index = row[1].as_int().saturating_sub(1);
    let length = row[2].as_int();
    if length < 0 {
        return Err(KernelError::new(format!("the length {length} is negative")));
    }
    let (_, suffix) = split_at_character(row[0].as_text(), start_index);
    // Positions before the first character count towards the length.
    let (substring, _) = split_at_character(suffix, length.saturating_add(start_index.min(0)));
    Ok(Value::Text(substring))
}

#[inline(always)]
fn take_prefix<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    let count = row[1].as_int();
    let end_index = if count < 0 {
        count_characters(text) + count
    } else {
        count
    };
    let (prefix, _) = split_at_character(text, end_index);
    Ok(Value::Text(prefix))
}

#[inline(always)]
fn take_suffix<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    let count = row[1].as_int();
    let start_index = if count < 0 {
        count.saturating_neg()
    } else {
        count_characters(text) - count
    };
    let (_, suffix) = split_at_character(text, start_index);
    Ok(Value::Text(suffix))
}

fn bind_pad<const AT_START: bool>(arguments: Vec<Expr>) -> BindResult {
    let arguments = pad_arguments(arguments, 3, Expr::from_text(" "));
    bind_rows::<(TextArg, IntArg, TextArg)>(Type::String, arguments, pad_text::<AT_START>)
}

#[inline(always)]
fn pad_text<'a, const AT_START: bool>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let width = row[1].as_int().max(0);
    check_result_size(width as usize)?;
    let (text, _) = split_at_character(row[0].as_text(), width);
    let padding = row[2].as_text();
    let padding_length = (width - count_characters(text)) as usize;
    if !AT_START {
        scratch.push_str(text);
    }
    match padding.as_bytes() {
        // A one-byte string is ASCII. The mask lets the compiler omit the UTF-8 encoding.
        &[byte] => scratch.extend(std::iter::repeat_n(char::from(byte & 0x7f), padding_length)),
        _ => scratch.extend(padding.chars().cycle().take(padding_length)),
    }
    if AT_START {
        scratch.push_str(text);
    }
    Ok(Value::Text(scratch))
}

/// Builds `left || right`, which is null if either operand is null.
pub(in crate::expr) fn build_concat_operator(left: Expr, right: Expr) -> BindResult {
    let arguments = vec![left.cast(Type::String)?, right.cast(Type::String)?];
    bind_rows::<(TextArg, TextArg)>(Type::String, arguments, concat_pair)
}

fn bind_concat(arguments: Vec<Expr>) -> BindResult {
    let texts = arguments
        .into_iter()
        .map(|argument| argument.cast(Type::String))
        .collect::<Result<_, _>>()?;
    // A single argument is joined with the empty string, which replaces its nulls.
    let texts = pad_arguments(texts, 2, Expr::from_text(""));
    reduce_balanced(texts, &|left, right| {
        bind_batch(Type::String, vec![left, right], |context| {
            if context
                .arguments
                .iter()
                .all(|array| array.null_count() == 0)
            {
                context.map_rows::<(TextArg, TextArg)>(&concat_pair)
            } else {
                context.map_rows_with::<(AnyArg, AnyArg)>(NullHandling::PassToBody, &concat_pair)
            }
        })
    })
}

/// Joins two strings. A null counts as the empty string.
#[inline(always)]
fn concat_pair<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let left = row[0].as_text();
    let right = row[1].as_text();
    check_result_size(left.len() + right.len())?;
    scratch.push_str(left);
    scratch.push_str(right);
    Ok(Value::Text(scratch))
}

#[inline(always)]
fn replace_all<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let needle = row[1].as_text();
    let replacement = row[2].as_text();
    if needle.is_empty() {
        return Ok(row[0]);
    }
    for (index, part) in split_by_separator(row[0].as_text(), needle).enumerate() {
        if index > 0 {
            scratch.push_str(replacement);
        }
        scratch.push_str(part);
        check_result_size(scratch.len())?;
    }
    Ok(Value::Text(scratch))
}

/// Returns the part at `index` between occurrences of the ASCII `separator`. Parts are usually
/// short, so one pass over words is faster than one search for each part.
#[inline(always)]
fn find_nth_part(text: &str, separator: u8, index: usize) -> Option<&str> {
    const LOW_BITS: u64 = u64::from_le_bytes([0x7f; 8]);
    let mut remaining_count = index;
    let mut start = 0;
    // Returns whether the separator at `offset` ends the part.
    let mut is_part_end = |offset: usize| {
        let is_end = remaining_count == 0;
        if !is_end {
            remaining_count -= 1;
            start = offset + 1;
        }
        is_end
    };
    let (words, tail) = text.as_bytes().as_chunks::<8>();
    let end = 'search: {
        for (word_index, word) in words.iter().enumerate() {
            let difference = u64::from_le_bytes(*word) ^ u64::from_le_bytes([separator; 8]);
            // The high bit of each byte that equals `separator`.
            let mut matches = !(((difference & LOW_BITS) + LOW_BITS) | difference | LOW_BITS);
            while matches != 0 {
                let offset = 8 * word_index + matches.trailing_zeros() as usize / 8;
                if is_part_end(offset) {
                    break 'search Some(offset);
                }
                matches &= matches - 1;
            }
        }
        (text.len() - tail.len()..text.len())
            .find(|&offset| text.as_bytes()[offset] == separator && is_part_end(offset))
    };
    (remaining_count == 0).then(|| &text[start..end.unwrap_or(text.len())])
}

#[inline(always)]
fn select_part<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    let position = row[2].as_int();
    let Some(index) = (position.unsigned_abs() as usize).checked_sub(1) else {
        return Err(KernelError::new("parts count from 1, not 0"));
    };
    let part = match row[1].as_text() {
        "" => (index == 0).then_some(text),
        separator if position > 0 && separator.len() == 1 => {
            find_nth_part(text, separator.as_bytes()[0], index)
        }
        separator if position > 0 => split_by_separator(text, separator).nth(index),
        separator => text.rsplit(separator).nth(index),
    };
    Ok(Value::Text(part.unwrap_or_default()))
}

#[inline(always)]
fn find_position<'a>(row: &[Value<'a>], _: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    Ok(Value::Int(match find_substring(text, row[1].as_text()) {
        Some(offset) => count_characters(&text[..offset]) + 1,
        None => 0,
    }))
}

fn bind_concat_with_separator(arguments: Vec<Expr>) -> BindResult {
    let texts = arguments
        .into_iter()
        .map(|argument| argument.cast(Type::String))
        .collect::<Result<_, _>>()?;
    bind_variadic(
        Type::String,
        texts,
        NullHandling::PassToBody,
        |row, scratch| {
            let Value::Text(separator) = row.get(0) else {
                return Ok(Value::Null);
            };
            let parts = row.iter().skip(1).filter(|part| !part.is_null());
            for (index, part) in parts.enumerate() {
                if index > 0 {
                    scratch.push_str(separator);
                }
                scratch.push_str(part.as_text());
                check_result_size(scratch.len())?;
            }
            Ok(Value::Text(scratch))
        },
    )
}

fn repeat_text<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let text = row[0].as_text();
    let count = if text.is_empty() {
        0
    } else {
        row[1].as_int().max(0) as usize
    };
    check_result_size(text.len().saturating_mul(count))?;
    scratch.extend(std::iter::repeat_n(text, count));
    Ok(Value::Text(scratch))
}

fn capitalize_words<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    let mut is_in_word = false;
    for character in row[0].as_text().chars() {
        if is_in_word {
            scratch.extend(character.to_lowercase());
        } else {
            scratch.extend(character.to_uppercase());
        }
        is_in_word = character.is_alphanumeric();
    }
    Ok(Value::Text(scratch))
}

fn translate_characters<'a>(row: &[Value<'a>], scratch: &'a mut String) -> RowResult<'a> {
    for character in row[0].as_text().chars() {
        match row[1]
            .as_text()
            .chars()
            .position(|other| other == character)
        {
            Some(index) => scratch.extend(row[2].as_text().chars().nth(index)),
            None => scratch.push(character),
        }
    }
    Ok(Value::Text(scratch))
}
