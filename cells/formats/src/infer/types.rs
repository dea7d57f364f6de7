//! Finds the type that all sampled values of a column have, whatever the column is used for.

use std::collections::HashMap;
use std::sync::LazyLock;

use regex::RegexSet;
use weir_core::decimal::MAX_DIGITS;
use weir_core::time::TimeFormat;
use weir_core::{Type, Value, number};

use super::InferredColumn;
use super::ambiguity::{Ambiguity, Cause};
use super::notation::{NotationChoice, NumberError};
use super::sample::{SampledValue, Syntax, is_bool_word};
use crate::schema::{has_leading_zero, is_canonical};

/// Patterns that differ only in whether the day or the month comes first.
const DAY_OR_MONTH_FIRST: [[&str; 2]; 6] = [
    ["%d/%m/%Y", "%m/%d/%Y"],
    ["%d/%m/%Y %H:%M", "%m/%d/%Y %H:%M"],
    ["%d/%m/%Y %H:%M:%S", "%m/%d/%Y %H:%M:%S"],
    ["%d/%m/%Y %I:%M %p", "%m/%d/%Y %I:%M %p"],
    ["%d/%m/%Y %I:%M:%S %p", "%m/%d/%Y %I:%M:%S %p"],
    ["%d-%m-%Y", "%m-%d-%Y"],
];
/// Up to this scale, a column without exponents is assumed to have a fixed number of decimal
/// places.
const MAX_FIXED_SCALE: usize = 9;
/// The scale of a column whose values past the sample may have more decimal places.
const OPEN_SCALE: usize = 18;
/// A number with more significant digits was probably computed as a float.
const MAX_EXACT_FLOAT_DIGITS: usize = 15;
/// The digits of a decimal that are left for a sum to grow into.
const SUM_HEADROOM_DIGITS: usize = 8;

const UNIT_PATTERN_INDEX: usize = 0;
/// Text that a reader would order by its numeric or calendar value.
static QUANTITY_PATTERNS: LazyLock<RegexSet> = LazyLock::new(|| {
    let patterns = [
        r"^([A-Z]{3} ?)?[-+]?[0-9][0-9.,]* ?[a-zA-Zµ°/]{0,7}$",
        r"^[\p{Sc}\s(<>~.+−-]*\d[\d\s.,．，'’:/+-]*([eE][-+]?[0-9]+)?[\p{Sc}\s%)]*$",
        r"^[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|^[0-9]{1,2}:[0-9]{2}",
        r"(?i-u)^([a-z]{3,9},? )?([0-9]{1,2}[-/. ]*)?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/.,' ]+[0-9]",
    ];
    RegexSet::new(patterns).expect("the patterns are valid")
});

/// The sample of one column.
pub struct Column<'a> {
    pub name: &'a str,
    pub values: &'a [SampledValue],
    pub notation: &'a NotationChoice,
    /// Whether `values` has every value of the input.
    pub is_complete: bool,
}

/// A type that all sampled values of a column can be read as.
pub struct ColumnType {
    pub ty: Type,
    pub format: Option<&'static str>,
    /// For a numeric type, each value with a decimal point and no thousands separators.
    pub numbers: Vec<String>,
}

impl ColumnType {
    fn new(ty: Type) -> Self {
        Self {
            ty,
            format: None,
            numbers: Vec::new(),
        }
    }
}

fn has_exponent(number: &str) -> bool {
    number.contains(['e', 'E'])
}

fn get_significant_digits(number: &str) -> String {
    let mantissa = number.split(['e', 'E']).next().unwrap_or_default();
    mantissa
        .matches(|c: char| c.is_ascii_digit())
        .collect::<String>()
        .trim_matches('0')
        .to_owned()
}

/// The number of decimal places that `number` has when it is written without an exponent.
fn get_scale(number: &str) -> usize {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let fraction_length = mantissa
        .split_once('.')
        .map_or(0, |(_, fraction)| fraction.len());
    fraction_length.saturating_add_signed(
        exponent
            .parse::<isize>()
            .unwrap_or(isize::MIN)
            .saturating_neg(),
    )
}

fn survives_float(number: &str) -> bool {
    let digits = get_significant_digits(number);
    number.parse().is_ok_and(|float: f64| match digits.len() {
        1..=MAX_EXACT_FLOAT_DIGITS => float.is_normal(),
        // C's `%.17g` prints more digits than the shortest form has.
        length => [
            Value::Float(float).to_string(),
            format!("{float:.*e}", length.saturating_sub(1)),
        ]
        .iter()
        .any(|printed| get_significant_digits(printed) == digits),
    })
}

impl Column<'_> {
    pub fn to_inferred_column(&self, ty: Type) -> InferredColumn {
        let example = self.values.first().map(|value| value.text.clone());
        InferredColumn {
            example,
            distinct: self.values.len(),
            ..InferredColumn::new(self.name, ty)
        }
    }

    pub fn create_ambiguity(&self, value: &SampledValue, cause: Cause) -> Box<Ambiguity> {
        let location = value.origin.describe_location(value.sequence_number);
        Box::new(Ambiguity {
            column: self.name.to_owned(),
            location,
            value: value.text.clone(),
            cause,
        })
    }

    pub fn find_json_string(&self) -> Option<&SampledValue> {
        self.values
            .iter()
            .find(|value| value.syntax == Syntax::JsonString)
    }

    /// The type of all values, which are not empty. The error names a value that does not fit.
    pub fn find_type(&self) -> Result<ColumnType, Box<Ambiguity>> {
        if self
            .values
            .iter()
            .any(|value| value.syntax == Syntax::Json && value.text.starts_with(['[', '{']))
        {
            return Ok(ColumnType::new(Type::Json));
        }
        if self
            .values
            .iter()
            .all(|value| value.syntax != Syntax::JsonString && is_bool_word(&value.text))
        {
            return Ok(ColumnType::new(Type::Bool));
        }
        match self.notation.parse_all(self.values) {
            Ok(numbers) => self.find_number_type(numbers),
            Err(NumberError::Ambiguous(value)) => {
                Err(self.create_ambiguity(value, Cause::AmbiguousNotation))
            }
            Err(NumberError::Invalid(value)) => self.find_time_format(value),
        }
    }

    fn find_number_type(&self, numbers: Vec<String>) -> Result<ColumnType, Box<Ambiguity>> {
        let all_fit = |ty: &Type| {
            numbers
                .iter()
                .all(|text| number::parse(text.as_bytes(), *ty).is_ok())
        };
        let find_decimal = |scale: usize, headroom: usize| {
            let scale = u8::try_from(scale).ok()?;
            let precision = u8::try_from(usize::from(MAX_DIGITS) - headroom)
                .ok()
                .filter(|&digits| digits >= scale)?;
            all_fit(&Type::Decimal { precision, scale }).then_some(Type::decimal(scale))
        };
        let scale = numbers
            .iter()
            .map(|number| get_scale(number))
            .max()
            .unwrap_or(0);
        let ty = if scale <= MAX_FIXED_SCALE && !numbers.iter().any(|number| has_exponent(number)) {
            // The JSON decoder accepts a string for a decimal, but not for an int.
            let int = Some(Type::Int)
                .filter(|int| scale == 0 && self.find_json_string().is_none() && all_fit(int));
            int.or_else(|| find_decimal(scale, 0))
        } else {
            let open_scale = if self.is_complete {
                scale
            } else {
                scale.max(OPEN_SCALE)
            };
            let is_short = numbers
                .iter()
                .all(|number| get_significant_digits(number).len() <= MAX_EXACT_FLOAT_DIGITS);
            let fits_float = self.find_json_string().is_none()
                && numbers.iter().all(|number| survives_float(number));
            let exact = find_decimal(open_scale, SUM_HEADROOM_DIGITS).filter(|_| is_short);
            exact
                .or(fits_float.then_some(Type::Float))
                .or_else(|| find_decimal(scale, 0))
        };
        let longest = self
            .values
            .iter()
            .max_by_key(|value| value.text.len())
            .unwrap_or(&self.values[0]);
        let ty = ty.ok_or_else(|| self.create_ambiguity(longest, Cause::TooManyDigits))?;
        match numbers
            .iter()
            .position(|number| has_leading_zero(number.as_bytes()))
        {
            Some(index) => Err(self.create_ambiguity(&self.values[index], Cause::LeadingZero(ty))),
            None => Ok(ColumnType {
                ty,
                format: None,
                numbers,
            }),
        }
    }

    /// `non_number` is the first value that is not a number.
    fn find_time_format(&self, non_number: &SampledValue) -> Result<ColumnType, Box<Ambiguity>> {
        let find_mismatch = |pattern: Option<&str>| {
            let format = TimeFormat {
                pattern: pattern.map(str::to_owned),
                ..TimeFormat::default()
            };
            self.values
                .iter()
                .position(|value| format.parse(value.text.trim_ascii().as_bytes()).is_err())
        };
        for [day_first, month_first] in DAY_OR_MONTH_FIRST {
            let format = match (
                find_mismatch(Some(day_first)),
                find_mismatch(Some(month_first)),
            ) {
                (None, None) => {
                    return Err(
                        self.create_ambiguity(&self.values[0], Cause::AmbiguousDate(day_first))
                    );
                }
                (None, Some(_)) => day_first,
                (Some(_), None) => month_first,
                (Some(_), Some(_)) => continue,
            };
            return Ok(ColumnType {
                format: Some(format),
                ..ColumnType::new(Type::Timestamp)
            });
        }
        let Some(mismatch_index) = find_mismatch(None) else {
            return match self.find_non_canonical(Type::Timestamp) {
                Some(value) => Err(self.create_ambiguity(value, Cause::TooManyDigits)),
                None => Ok(ColumnType::new(Type::Timestamp)),
            };
        };
        let is_word = |value: &&SampledValue| !value.has_digit();
        Err(
            match self
                .values
                .iter()
                .find(|value| is_word(value) && !is_bool_word(&value.text))
            {
                Some(word) => self.create_ambiguity(word, Cause::Placeholder),
                None if mismatch_index > 0 => {
                    self.create_ambiguity(&self.values[mismatch_index], Cause::Unrecognized)
                }
                None => self.create_ambiguity(non_number, Cause::Unrecognized),
            },
        )
    }

    pub fn find_non_canonical(&self, ty: Type) -> Option<&SampledValue> {
        self.values
            .iter()
            .find(|value| ty == Type::Float || !is_canonical(value.text.as_bytes(), ty))
    }

    /// Two values that differ as written but are equal as numbers or bools.
    pub fn find_collision(&self, typed: &ColumnType) -> Option<Box<Ambiguity>> {
        let mut spellings = HashMap::new();
        for (index, value) in self.values.iter().enumerate() {
            let converted = match typed.numbers.get(index) {
                Some(text) => number::parse(text.as_bytes(), typed.ty).ok()?.to_string(),
                None if typed.ty == Type::Bool => value.text.trim_ascii().to_lowercase(),
                None => return None,
            };
            if let Some(other) = spellings
                .insert(converted, &value.text)
                .filter(|other| **other != value.text)
            {
                return Some(
                    self.create_ambiguity(value, Cause::Collision(other.clone(), typed.ty)),
                );
            }
        }
        None
    }

    /// Whether the numbers may be identifiers, such as `+4930123`, `12E3` or a 20-digit id.
    pub fn may_be_identifiers(&self, typed: &ColumnType) -> bool {
        let numbers = || typed.numbers.iter();
        let is_phone_number = |number: &String| number.starts_with('+') && !number.contains('.');
        let has_only_unsigned_integers = !numbers().any(|number| number.contains(['.', '-', '+']));
        typed.ty.is_number()
            && (numbers().any(is_phone_number)
                || (has_only_unsigned_integers && typed.ty != Type::Int)
                || self.find_json_string().is_some())
    }

    /// Whether any value looks like a number, a date or a time, or at least half look like numbers
    /// with a unit.
    pub fn has_quantities(&self) -> bool {
        let mut with_unit_count = 0;
        for value in self.values.iter().filter(|value| value.has_digit()) {
            let matches = QUANTITY_PATTERNS.matches(value.text.trim());
            if matches.iter().any(|index| index != UNIT_PATTERN_INDEX) {
                return true;
            }
            with_unit_count += usize::from(matches.matched_any());
        }
        with_unit_count > 0 && 2 * with_unit_count >= self.values.len()
    }
}
