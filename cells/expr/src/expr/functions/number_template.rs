//! PostgreSQL's templates for numbers, as in `to_char(x, 'FM999,990.00')`.

use std::cell::RefCell;
use std::io::Write;

use super::bind::{BindResult, bind_batch, get_constant_text};
use super::round::bind_round;
use crate::decimal::Rounding;
use crate::error::ConfigError;
use crate::expr::arguments::AnyArg;
use crate::expr::tree::Expr;
use crate::field::Type;
use crate::text::write_plain;
use crate::value::Value;

struct NumberTemplate {
    /// False after the prefix `FM`, which removes blanks and optional trailing zeros.
    is_padded: bool,
    /// Whether a positive number has a sign too, for the pattern `S`.
    has_plus_sign: bool,
    prefix: String,
    /// The `9`, `0` and `,` before the decimal point.
    integer_part: String,
    /// The `9` and `0` after the decimal point, if there is one.
    fraction_part: Option<String>,
    suffix: String,
}

pub(super) fn bind_number_to_char(arguments: Vec<Expr>) -> BindResult {
    let text = get_constant_text(&arguments, 1).unwrap_or_default();
    let template = NumberTemplate::parse(text).ok_or_else(|| {
        ConfigError::new(format!("the number template `{text}` is not supported")).with_hint(
            "use `9`, `0`, `,` and `.`, with an optional `FM` or `S` before them, as in \
             `FM999,990.00`; for an interval, use `cast(x as text)` or `extract`",
        )
    })?;
    let places = template.fraction_part.as_ref().map_or(0, String::len);
    let number = match arguments[0].ty() {
        Type::Float => arguments[0].clone(),
        Type::Null => arguments[0].clone().cast(Type::Int)?,
        _ => bind_round(
            vec![arguments[0].clone(), Expr::from_int(places as i64)],
            Rounding::HalfAway,
        )?,
    };
    bind_batch(Type::String, vec![number], move |context| {
        let buffer = RefCell::new(Vec::new());
        context.map_rows::<AnyArg>(&|row, scratch| {
            let digits = &mut *buffer.borrow_mut();
            digits.clear();
            match row[0] {
                // Writing to a vector cannot fail.
                Value::Float(value) => drop(write!(digits, "{value:.places$}")),
                value => write_plain(digits, value, None),
            }
            template.write(scratch, std::str::from_utf8(digits).unwrap_or_default());
            Ok(Value::Text(scratch))
        })
    })
}

impl NumberTemplate {
    fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_uppercase();
        let is_padded = !text.contains("FM");
        let text = text
            .replacen("FM", "", 1)
            .replace('G', ",")
            .replace('D', ".");
        let is_symbol =
            |character: char| !character.is_alphanumeric() && !",.\"".contains(character);
        let body = text.trim_start_matches(is_symbol);
        let prefix = &text[..text.len() - body.len()];
        let number = body.trim_end_matches(is_symbol);
        let suffix = &body[number.len()..];
        let unsigned = number.strip_prefix('S').unwrap_or(number);
        let (integer_part, fraction_part) = match unsigned.split_once('.') {
            Some((integer_part, fraction_part)) => (integer_part, Some(fraction_part)),
            None => (unsigned, None),
        };
        let is_valid = unsigned.contains(['9', '0'])
            && integer_part
                .chars()
                .all(|character| "90,".contains(character))
            && fraction_part
                .is_none_or(|part| !part.is_empty() && part.trim_matches(['9', '0']).is_empty());
        is_valid.then(|| Self {
            is_padded,
            has_plus_sign: unsigned.len() < number.len(),
            prefix: prefix.to_owned(),
            integer_part: integer_part.to_owned(),
            fraction_part: fraction_part.map(str::to_owned),
            suffix: suffix.to_owned(),
        })
    }

    /// Appends `number`, which is decimal text with at most the template's decimal places.
    fn write(&self, output: &mut String, number: &str) {
        let magnitude = number.trim_start_matches('-');
        let (integer_digits, fraction_digits) =
            magnitude.split_once('.').unwrap_or((magnitude, ""));
        let fraction_part = self.fraction_part.as_deref().unwrap_or_default();
        let position_count = self.integer_part.matches(['9', '0']).count();
        let fraction_length = if self.is_padded {
            fraction_part.len()
        } else {
            let required_length = fraction_part.trim_end_matches('9').len();
            fraction_digits
                .trim_end_matches('0')
                .len()
                .max(required_length)
        };
        // A zero before the decimal point is omitted if any digit follows.
        let integer_digits = match integer_digits {
            "0" if fraction_length > 0 || position_count == 0 => "",
            digits => digits,
        };
        let is_overflow = integer_digits.len() > position_count;
        let zero_count = position_count.saturating_sub(integer_digits.len());
        let mut digits = std::iter::repeat_n('0', zero_count).chain(integer_digits.chars());

        output.push_str(&self.prefix);
        let mut blank_count = 0;
        let mut skipped_digit_count = 0;
        for pattern in self.integer_part.chars() {
            if pattern == '0' || (pattern == '9' && skipped_digit_count == zero_count) {
                break;
            }
            if pattern == '9' {
                skipped_digit_count += 1;
                digits.next();
            }
            blank_count += 1;
        }
        if self.is_padded {
            output.extend(std::iter::repeat_n(' ', blank_count));
        }
        if number.starts_with('-') {
            output.push('-');
        } else if self.has_plus_sign {
            output.push('+');
        } else if self.is_padded {
            output.push(' ');
        }
        for pattern in self.integer_part[blank_count..].chars() {
            match pattern {
                ',' => output.push(','),
                _ if is_overflow => output.push('#'),
                _ => output.extend(digits.next()),
            }
        }
        if self.fraction_part.is_some() {
            output.push('.');
            if is_overflow {
                output.extend(std::iter::repeat_n('#', fraction_part.len()));
            } else {
                output.extend(
                    fraction_digits
                        .chars()
                        .chain(std::iter::repeat('0'))
                        .take(fraction_length),
                );
            }
        }
        output.push_str(&self.suffix);
    }
}
