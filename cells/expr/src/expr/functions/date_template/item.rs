//! Splits a template into patterns and literal text.

use crate::error::ConfigError;

pub(super) const MONTH_NAMES: [&str; 12] = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
];
pub(super) const DAY_NAMES: [&str; 7] = [
    "Sunday",
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
];

/// A part of a timestamp that is written as a number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum NumberField {
    Year,
    IsoYear,
    Century,
    Quarter,
    Month,
    IsoWeek,
    WeekOfYear,
    WeekOfMonth,
    JulianDay,
    DayOfYear,
    Day,
    DayOfWeek,
    IsoDayOfWeek,
    Hour24,
    Hour12,
    Minute,
    Second,
    SecondOfDay,
    Fraction,
    OffsetHour,
    OffsetMinute,
}

/// A part of a timestamp that is written as text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TextField {
    Month,
    ShortMonth,
    Day,
    ShortDay,
    Meridiem,
    Offset,
    ZoneAbbreviation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LetterCase {
    Upper,
    Capitalized,
    Lower,
}

#[derive(Clone, Copy)]
pub(super) enum Item {
    Literal(char),
    Number {
        field: NumberField,
        /// The number of digits.
        width: usize,
        /// False after the prefix `FM`.
        is_padded: bool,
        /// The case of the suffix `TH`, which writes an ordinal number.
        ordinal: Option<LetterCase>,
    },
    Text {
        field: TextField,
        case: LetterCase,
        is_padded: bool,
    },
}

#[derive(Clone, Copy)]
enum Pattern {
    /// A field and its number of digits.
    Number(NumberField, usize),
    Text(TextField),
    Unsupported,
}

/// Each pattern precedes those that are its prefixes.
const PATTERNS: &[(&str, Pattern)] = &[
    ("Y,YYY", Pattern::Unsupported),
    ("YYYY", Pattern::Number(NumberField::Year, 4)),
    ("YYY", Pattern::Number(NumberField::Year, 3)),
    ("YY", Pattern::Number(NumberField::Year, 2)),
    ("Y", Pattern::Number(NumberField::Year, 1)),
    ("IYYY", Pattern::Number(NumberField::IsoYear, 4)),
    ("IYY", Pattern::Number(NumberField::IsoYear, 3)),
    ("IY", Pattern::Number(NumberField::IsoYear, 2)),
    ("IW", Pattern::Number(NumberField::IsoWeek, 2)),
    ("IDDD", Pattern::Unsupported),
    ("ID", Pattern::Number(NumberField::IsoDayOfWeek, 1)),
    ("I", Pattern::Number(NumberField::IsoYear, 1)),
    ("CC", Pattern::Number(NumberField::Century, 2)),
    ("Q", Pattern::Number(NumberField::Quarter, 1)),
    ("MONTH", Pattern::Text(TextField::Month)),
    ("MON", Pattern::Text(TextField::ShortMonth)),
    ("MM", Pattern::Number(NumberField::Month, 2)),
    ("MI", Pattern::Number(NumberField::Minute, 2)),
    ("MS", Pattern::Number(NumberField::Fraction, 3)),
    ("US", Pattern::Number(NumberField::Fraction, 6)),
    ("FF1", Pattern::Number(NumberField::Fraction, 1)),
    ("FF2", Pattern::Number(NumberField::Fraction, 2)),
    ("FF3", Pattern::Number(NumberField::Fraction, 3)),
    ("FF4", Pattern::Number(NumberField::Fraction, 4)),
    ("FF5", Pattern::Number(NumberField::Fraction, 5)),
    ("FF6", Pattern::Number(NumberField::Fraction, 6)),
    ("WW", Pattern::Number(NumberField::WeekOfYear, 2)),
    ("W", Pattern::Number(NumberField::WeekOfMonth, 1)),
    ("J", Pattern::Number(NumberField::JulianDay, 1)),
    ("DAY", Pattern::Text(TextField::Day)),
    ("DY", Pattern::Text(TextField::ShortDay)),
    ("DDD", Pattern::Number(NumberField::DayOfYear, 3)),
    ("DD", Pattern::Number(NumberField::Day, 2)),
    ("D", Pattern::Number(NumberField::DayOfWeek, 1)),
    ("HH24", Pattern::Number(NumberField::Hour24, 2)),
    ("HH12", Pattern::Number(NumberField::Hour12, 2)),
    ("HH", Pattern::Number(NumberField::Hour12, 2)),
    ("SSSSS", Pattern::Number(NumberField::SecondOfDay, 1)),
    ("SSSS", Pattern::Number(NumberField::SecondOfDay, 1)),
    ("SS", Pattern::Number(NumberField::Second, 2)),
    ("AM", Pattern::Text(TextField::Meridiem)),
    ("PM", Pattern::Text(TextField::Meridiem)),
    ("TZH", Pattern::Number(NumberField::OffsetHour, 2)),
    ("TZM", Pattern::Number(NumberField::OffsetMinute, 2)),
    ("TZ", Pattern::Text(TextField::ZoneAbbreviation)),
    ("OF", Pattern::Text(TextField::Offset)),
    ("A.M.", Pattern::Unsupported),
    ("P.M.", Pattern::Unsupported),
    ("A.D.", Pattern::Unsupported),
    ("B.C.", Pattern::Unsupported),
    ("AD", Pattern::Unsupported),
    ("BC", Pattern::Unsupported),
    ("RM", Pattern::Unsupported),
    ("FX", Pattern::Unsupported),
    ("TM", Pattern::Unsupported),
];

/// If `text` starts with the uppercase `name` in one of the three cases, returns that case.
fn match_case(text: &str, name: &str) -> Option<LetterCase> {
    let prefix = text
        .get(..name.len())
        .filter(|prefix| prefix.eq_ignore_ascii_case(name))?;
    let lowercase = name.to_ascii_lowercase();
    if prefix == name {
        Some(LetterCase::Upper)
    } else if prefix == lowercase {
        Some(LetterCase::Lower)
    } else {
        (prefix[1..] == lowercase[1..] && matches!(name, "MONTH" | "MON" | "DAY" | "DY"))
            .then_some(LetterCase::Capitalized)
    }
}

pub(super) fn parse_items(template: &str) -> Result<Vec<Item>, ConfigError> {
    if template.contains("%Y") || template.contains("%H") {
        return Err(
            ConfigError::new(format!("`{template}` is a `strftime` pattern")).with_hint(
                "use `strftime` or `strptime`, or a template such as `YYYY-MM-DD HH24:MI`",
            ),
        );
    }
    let mut items = Vec::new();
    let mut rest = template;
    while !rest.is_empty() {
        let is_padded = match_case(rest, "FM").is_none();
        if !is_padded {
            rest = &rest[2..];
        }
        let found = PATTERNS
            .iter()
            .find_map(|&(name, pattern)| Some((name, pattern, match_case(rest, name)?)));
        let Some((name, pattern, case)) = found else {
            rest = parse_literal(rest, &mut items);
            continue;
        };
        rest = &rest[name.len()..];
        let ordinal = match_case(rest, "TH");
        if ordinal.is_some() {
            rest = &rest[2..];
        }
        items.push(match pattern {
            Pattern::Number(field, width) => Item::Number { field, width, is_padded, ordinal },
            Pattern::Text(field) => Item::Text { field, case, is_padded },
            Pattern::Unsupported => {
                return Err(ConfigError::new(format!("the template pattern `{name}` is not supported"))
                    .with_hint("put literal text in double quotes, as in `YYYY-MM-DD\"T\"HH24:MI`, or use `strftime`"));
            }
        });
    }
    Ok(items)
}

/// Adds the character or the quoted text at the start of `text` to `items`, and returns the rest.
fn parse_literal<'a>(text: &'a str, items: &mut Vec<Item>) -> &'a str {
    let mut characters = text
        .strip_prefix('\\')
        .filter(|rest| rest.starts_with('"'))
        .unwrap_or(text)
        .chars();
    let first = characters.next();
    if !text.starts_with('"') {
        items.extend(first.map(Item::Literal));
        return characters.as_str();
    }
    while let Some(character) = characters.next() {
        match character {
            '"' => break,
            '\\' => items.extend(characters.next().map(Item::Literal)),
            _ => items.push(Item::Literal(character)),
        }
    }
    characters.as_str()
}
