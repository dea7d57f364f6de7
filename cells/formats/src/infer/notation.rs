//! Chooses the decimal mark and the thousands separator of a file.

use std::net::Ipv4Addr;

use weir_core::Type;

use super::Hints;
use super::sample::{Sample, SampledValue, Syntax};
use crate::schema::Notation;

/// The values of the keys `decimal` and `thousands`.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Marks {
    decimal: char,
    thousands: Option<char>,
}

const DEFAULT_MARKS: Marks = Marks {
    decimal: '.',
    thousands: None,
};
const CANDIDATE_MARKS: [Marks; 8] = [
    DEFAULT_MARKS,
    Marks {
        decimal: ',',
        thousands: None,
    },
    Marks {
        decimal: '.',
        thousands: Some(','),
    },
    Marks {
        decimal: ',',
        thousands: Some('.'),
    },
    Marks {
        decimal: '.',
        thousands: Some(' '),
    },
    Marks {
        decimal: ',',
        thousands: Some(' '),
    },
    Marks {
        decimal: '.',
        thousands: Some('\''),
    },
    Marks {
        decimal: '.',
        thousands: Some('’'),
    },
];

impl Marks {
    /// Parses all `values`, or returns the first that is not a number in this notation.
    fn parse_all(self, values: &[SampledValue]) -> Result<Vec<String>, &SampledValue> {
        let notation = Notation {
            decimal: Some(self.decimal as u8),
            thousands: self.thousands.map(String::from),
            ..Notation::default()
        };
        values
            .iter()
            .map(|value| normalize_number(value, &notation).ok_or(value))
            .collect()
    }
}

/// The number with a decimal point and no thousands separators.
fn normalize_number(value: &SampledValue, notation: &Notation) -> Option<String> {
    let text = value.text.trim_ascii();
    let number = match value.syntax {
        Syntax::Json => text.to_owned(),
        Syntax::CsvCell | Syntax::JsonString => {
            String::from_utf8(notation.normalize_number(text.as_bytes())?.into_owned()).ok()?
        }
    };
    weir_core::number::parse(number.as_bytes(), Type::Float)
        .is_ok()
        .then_some(number)
}

/// Why the values of a column are not all numbers.
pub enum NumberError<'a> {
    /// They would be in some other notation, or their meaning depends on the notation.
    Ambiguous(&'a SampledValue),
    Invalid(&'a SampledValue),
}

/// The notation of a file.
pub struct NotationChoice {
    marks: Marks,
    /// The notations that agree with the user's flags and read the most columns as numbers.
    best_marks: Vec<Marks>,
    /// Whether two of `best_marks` read some column differently.
    pub has_tie: bool,
    /// Whether a point is taken for the decimal mark although another notation fits equally well.
    /// Files with semicolons mostly come from locales in which it separates thousands.
    prefers_decimal_point: bool,
}

/// Whether the notation matters to a column, so that the column is evidence for it.
fn is_evidence(values: &[SampledValue]) -> bool {
    let has_mark = |value: &SampledValue| {
        value
            .text
            .trim()
            .contains([',', '.', ' ', '\'', '’', '\u{a0}', '\u{202f}'])
    };
    values.iter().any(has_mark)
        && values.iter().all(|value| value.syntax == Syntax::CsvCell)
        && !values
            .iter()
            .all(|value| value.text.parse::<Ipv4Addr>().is_ok())
}

/// Chooses the notation that agrees with `hints` and reads the most columns of `sample` as numbers.
pub fn choose_notation(sample: &Sample, hints: &Hints) -> NotationChoice {
    let is_allowed = |marks: &Marks| {
        hints.decimal.is_none_or(|given| given == marks.decimal)
            && hints
                .thousands
                .is_none_or(|given| Some(given) == marks.thousands)
    };
    choose_among(
        CANDIDATE_MARKS.into_iter().filter(is_allowed),
        sample,
        hints,
    )
}

fn choose_among(
    candidates: impl Iterator<Item = Marks>,
    sample: &Sample,
    hints: &Hints,
) -> NotationChoice {
    let columns: Vec<_> = sample
        .columns
        .iter()
        .filter(|values| is_evidence(values))
        .collect();
    let mut best_marks = Vec::new();
    let mut best_numbers: Vec<Option<Vec<String>>> = Vec::new();
    let mut has_tie = false;
    for marks in candidates {
        let numbers: Vec<_> = columns
            .iter()
            .map(|values| marks.parse_all(values).ok())
            .collect();
        let column_count = numbers.iter().flatten().count();
        let best_count = best_numbers.iter().flatten().count();
        if best_marks.is_empty() || column_count > best_count {
            best_marks = vec![marks];
            best_numbers = numbers;
            has_tie = false;
        } else if column_count == best_count {
            best_marks.push(marks);
            has_tie |= numbers != best_numbers;
        }
    }
    let implied_decimal = if hints.thousands == Some('.') {
        ','
    } else {
        '.'
    };
    let given = Marks {
        decimal: hints.decimal.unwrap_or(implied_decimal),
        thousands: hints.thousands,
    };
    let marks = best_marks
        .first()
        .copied()
        .filter(|_| !has_tie)
        .unwrap_or(given);
    NotationChoice {
        marks,
        best_marks,
        has_tie,
        prefers_decimal_point: hints.delimiter.as_deref() != Some(";"),
    }
}

impl NotationChoice {
    /// Resolves a tie with a sample of more columns.
    pub fn refine(self, sample: &Sample, hints: &Hints) -> Self {
        let refined = choose_among(self.best_marks.iter().copied(), sample, hints);
        // An empty sample has no tie either.
        if refined.has_tie || refined.best_marks.len() == self.best_marks.len() {
            self
        } else {
            refined
        }
    }

    /// Sets `decimal` and `thousands` in `hints`, unless they have their default values.
    pub fn apply(&self, hints: &mut Hints) {
        if self.marks != DEFAULT_MARKS {
            hints.decimal = Some(self.marks.decimal);
            hints.thousands = self.marks.thousands;
        }
    }

    /// Parses all `values` into numbers with a decimal point and no thousands separators.
    pub fn parse_all<'a>(
        &self,
        values: &'a [SampledValue],
    ) -> Result<Vec<String>, NumberError<'a>> {
        let numbers = self.marks.parse_all(values).map_err(|value| {
            match CANDIDATE_MARKS
                .iter()
                .any(|marks| marks.parse_all(values).is_ok())
            {
                true => NumberError::Ambiguous(value),
                false => NumberError::Invalid(value),
            }
        })?;
        let gives_other_numbers = |marks: &Marks| {
            marks
                .parse_all(values)
                .is_ok_and(|others| others != numbers)
        };
        if self.has_tie
            && !self.prefers_decimal_point
            && self.best_marks.iter().any(gives_other_numbers)
            && let Some(value) = values.iter().find(|value| value.text.contains(['.', ',']))
        {
            return Err(NumberError::Ambiguous(value));
        }
        Ok(numbers)
    }
}
