//! Parses a timestamp with a template. Unlike in PostgreSQL, the text must have every field of the
//! template and nothing else.

use super::item::{DAY_NAMES, Item, MONTH_NAMES, NumberField, TextField};
use crate::time::{DAY, Date, HOUR, MINUTE, SECOND, Zone};

/// Returns whether `items` have a year, and only fields that can be read.
pub(super) fn can_read(items: &[Item]) -> bool {
    let is_year = |item: &Item| {
        matches!(
            item,
            Item::Number {
                field: NumberField::Year,
                ..
            }
        )
    };
    let is_readable = |item: &Item| match *item {
        Item::Literal(_) => true,
        Item::Number { field, width, .. } => ParsedFields::default()
            .set_number(field, width, "1")
            .is_some(),
        Item::Text { field, .. } => {
            !matches!(field, TextField::Offset | TextField::ZoneAbbreviation)
        }
    };
    items.iter().any(is_year) && items.iter().all(is_readable)
}

#[derive(Default)]
struct ParsedFields {
    year: u32,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    /// The time of day, without the 12 hours of `PM`.
    micros: i64,
    is_afternoon: bool,
    has_24_hour_clock: bool,
    offset: Option<i64>,
    is_offset_negative: bool,
}

/// Returns the instant that `text` denotes, or `None` if it does not match `items`.
pub(super) fn read_items(text: &str, items: &[Item], zone: &Zone) -> Option<i64> {
    let mut fields = ParsedFields::default();
    let mut rest = text.trim();
    for (index, &item) in items.iter().enumerate() {
        rest = match item {
            Item::Literal(literal) if literal.is_alphanumeric() => rest.strip_prefix(literal)?,
            // A separator matches any separator or none, but not the sign of an offset.
            Item::Literal(_) => {
                let precedes_offset = matches!(
                    items.get(index + 1),
                    Some(Item::Number {
                        field: NumberField::OffsetHour,
                        ..
                    })
                );
                let is_separator = |character: char| {
                    !(character.is_alphanumeric()
                        || precedes_offset && matches!(character, '+' | '-'))
                };
                rest.strip_prefix(is_separator).unwrap_or(rest)
            }
            Item::Number {
                field,
                width,
                ordinal,
                ..
            } => {
                let mut rest = rest.trim_start();
                if field == NumberField::OffsetHour {
                    fields.is_offset_negative = rest.starts_with('-');
                    rest = rest.strip_prefix(['+', '-']).unwrap_or(rest);
                }
                let digit_count = rest
                    .bytes()
                    .take(width)
                    .take_while(u8::is_ascii_digit)
                    .count();
                let (digits, rest) = rest.split_at(digit_count);
                fields.set_number(field, width, digits)?;
                if ordinal.is_some() {
                    rest.get(2..)?
                } else {
                    rest
                }
            }
            Item::Text { field, .. } => fields.read_text(field, rest.trim_start())?,
        };
    }
    rest.is_empty().then(|| fields.to_instant(zone))?
}

/// Finds the one of `names` that starts `text`, ignoring case, and truncated to `max_length`.
/// Returns its index and the remaining text.
fn read_name<'a>(text: &'a str, names: &[&str], max_length: usize) -> Option<(usize, &'a str)> {
    names.iter().enumerate().find_map(|(index, name)| {
        let (prefix, rest) = text.split_at_checked(name.len().min(max_length))?;
        prefix
            .eq_ignore_ascii_case(&name[..prefix.len()])
            .then_some((index, rest))
    })
}

impl ParsedFields {
    fn set_number(&mut self, field: NumberField, width: usize, digits: &str) -> Option<()> {
        let value: u32 = digits.parse().ok()?;
        let count = i64::from(value);
        match (field, value) {
            (NumberField::Year, 1..) if width == 4 => self.year = value,
            (NumberField::Year, 70..) if width == 2 => self.year = 1900 + value,
            (NumberField::Year, _) if width == 2 => self.year = 2000 + value,
            (NumberField::Month, _) => self.month = Some(value),
            (NumberField::Day, _) => self.day = Some(value),
            (NumberField::DayOfYear, 1..) => self.day_of_year = Some(value),
            (NumberField::Hour24, ..24) => {
                self.has_24_hour_clock = true;
                self.micros += count * HOUR;
            }
            (NumberField::Hour12, 1..=12) => self.micros += count % 12 * HOUR,
            (NumberField::Minute, ..60) => self.micros += count * MINUTE,
            (NumberField::Second, ..60) => self.micros += count * SECOND,
            (NumberField::Fraction, _) => {
                self.micros += count * 10_i64.pow(6 - digits.len() as u32)
            }
            (NumberField::OffsetHour, ..16) => *self.offset.get_or_insert(0) += count * HOUR,
            (NumberField::OffsetMinute, ..60) => *self.offset.get_or_insert(0) += count * MINUTE,
            _ => return None,
        }
        Some(())
    }

    /// Reads `field` from the start of `text`, and returns the remaining text.
    fn read_text<'a>(&mut self, field: TextField, text: &'a str) -> Option<&'a str> {
        let is_short = matches!(field, TextField::ShortMonth | TextField::ShortDay);
        let max_length = if is_short { 3 } else { usize::MAX };
        match field {
            TextField::Month | TextField::ShortMonth => {
                let (index, rest) = read_name(text, &MONTH_NAMES, max_length)?;
                self.month = Some(index as u32 + 1);
                Some(rest.trim_start())
            }
            TextField::Day | TextField::ShortDay => {
                read_name(text, &DAY_NAMES, max_length).map(|(_, rest)| rest.trim_start())
            }
            TextField::Meridiem => {
                let (index, rest) = read_name(text, &["AM", "PM"], max_length)?;
                self.is_afternoon = index == 1;
                Some(rest)
            }
            TextField::Offset | TextField::ZoneAbbreviation => None,
        }
    }

    fn to_instant(&self, zone: &Zone) -> Option<i64> {
        let date = Date {
            year: self.year,
            month: self.month.unwrap_or(1),
            day: self.day.unwrap_or(1),
        };
        let mut midnight = date.to_wall_time()?;
        if let (Some(day_of_year), None, None) = (self.day_of_year, self.month, self.day) {
            midnight += i64::from(day_of_year - 1) * DAY;
            if Date::from_epoch_days(midnight.div_euclid(DAY)).year != self.year {
                return None;
            }
        }
        let afternoon_micros = if self.is_afternoon && !self.has_24_hour_clock {
            12 * HOUR
        } else {
            0
        };
        let wall_time = midnight + self.micros + afternoon_micros;
        Some(match self.offset {
            Some(offset) if self.is_offset_negative => wall_time + offset,
            Some(offset) => wall_time - offset,
            None => zone.resolve_wall_time(wall_time).later,
        })
    }
}
