//! The check behind the field key `canonical`.

use weir_core::Type;

/// A float represents every integer up to this magnitude.
pub const MAX_EXACT_FLOAT_INTEGER: u64 = 1 << 53;

/// Whether `text`, a valid value of type `ty`, keeps its identity as that type.
///
/// An int, a decimal or a bool must be spelled as a sink writes it. A float must not be an integer
/// that needs rounding, and a timestamp must have no digits past the microsecond.
#[inline]
pub fn is_canonical(text: &[u8], ty: Type) -> bool {
    match ty {
        Type::Bool => matches!(text, b"true" | b"false"),
        Type::Int | Type::Wide | Type::Decimal { .. } => {
            is_canonical_number(text, ty.scale().into())
        }
        Type::Float => !is_rounded_integer(text),
        Type::Timestamp => !has_submicrosecond_digits(text),
        Type::Null | Type::String | Type::Json => true,
    }
}

#[inline]
fn is_canonical_number(text: &[u8], scale: usize) -> bool {
    let magnitude = text.strip_prefix(b"-").unwrap_or(text);
    let integer_length = magnitude
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count();
    let (integer, fraction) = magnitude.split_at(integer_length);
    let has_exact_scale = match fraction {
        [] => scale == 0,
        [b'.', digits @ ..] => {
            scale > 0 && digits.len() == scale && digits.iter().all(u8::is_ascii_digit)
        }
        _ => false,
    };
    let is_negative_zero =
        magnitude.len() < text.len() && magnitude.iter().all(|byte| matches!(byte, b'0' | b'.'));
    has_exact_scale && matches!(integer, [b'0'] | [b'1'..=b'9', ..]) && !is_negative_zero
}

fn is_rounded_integer(text: &[u8]) -> bool {
    let integer = std::str::from_utf8(text)
        .ok()
        .and_then(|text| text.parse::<i128>().ok());
    integer.is_some_and(|integer| integer as f64 as i128 != integer)
}

fn has_submicrosecond_digits(text: &[u8]) -> bool {
    let Some(point_index) = text.iter().rposition(|&byte| byte == b'.') else {
        return false;
    };
    text[point_index + 1..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .skip(6)
        .any(|&digit| digit != b'0')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_canonical_number_is_one_that_is_written_back_unchanged(
            text in "[-+]?[01]{0,3}(\\.[01]{0,3})?(e[01])?",
            scale in 0_u8..3,
        ) {
            let ty = Type::decimal(scale);
            if let Ok(value) = weir_core::number::parse(text.as_bytes(), ty) {
                prop_assert_eq!(is_canonical(text.as_bytes(), ty), value.to_string() == text);
            }
        }
    }
}
