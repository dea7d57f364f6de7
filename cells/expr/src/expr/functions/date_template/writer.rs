//! Formats a timestamp with a template.

use super::item::{DAY_NAMES, Item, LetterCase, MONTH_NAMES, NumberField, TextField};
use crate::expr::kernel::KernelError;
use crate::time::{DAY, Date, HOUR, MINUTE, SECOND, Zone, to_civil_time};

/// The Julian day of 1970-01-01.
const EPOCH_JULIAN_DAY: i64 = 2_440_588;
/// The length of the longest name of a month or a day.
const NAME_WIDTH: usize = 9;

struct LocalTime {
    wall_time: i64,
    offset: i64,
    date: Date,
}

pub(super) fn write_items(
    output: &mut String,
    items: &[Item],
    instant: i64,
    offset: i64,
    zone: &Zone,
) -> Result<(), KernelError> {
    let wall_time = instant + offset;
    let time = LocalTime {
        wall_time,
        offset,
        date: Date::from_epoch_days(wall_time.div_euclid(DAY)),
    };
    for &item in items {
        match item {
            Item::Literal(character) => output.push(character),
            Item::Number {
                field,
                width,
                is_padded,
                ordinal,
            } => {
                let value = time.get_number(field, width);
                if field == NumberField::OffsetHour {
                    output.push(if offset < 0 { '-' } else { '+' });
                }
                let is_padded = is_padded || field == NumberField::Fraction;
                write_number(output, value, if is_padded { width } else { 0 });
                if let Some(case) = ordinal {
                    let start = output.len();
                    output.push_str(get_ordinal_suffix(value));
                    convert_case(&mut output[start..], case);
                }
            }
            Item::Text {
                field,
                case,
                is_padded,
            } => {
                let start = output.len();
                match field {
                    TextField::Month => output.push_str(time.get_month_name()),
                    TextField::ShortMonth => output.push_str(&time.get_month_name()[..3]),
                    TextField::Day => output.push_str(time.get_day_name()),
                    TextField::ShortDay => output.push_str(&time.get_day_name()[..3]),
                    TextField::Meridiem if wall_time.rem_euclid(DAY) < 12 * HOUR => {
                        output.push_str("AM")
                    }
                    TextField::Meridiem => output.push_str("PM"),
                    TextField::Offset => write_offset(output, offset, is_padded),
                    TextField::ZoneAbbreviation => zone
                        .format_instant(instant, "%Z", output)
                        .map_err(|error| KernelError::new(error.to_string()))?,
                }
                convert_case(&mut output[start..], case);
                if is_padded && matches!(field, TextField::Month | TextField::Day) {
                    output.extend(std::iter::repeat_n(' ', start + NAME_WIDTH - output.len()));
                }
            }
        }
    }
    Ok(())
}

impl LocalTime {
    /// Returns the days since Sunday. 1970-01-01 was a Thursday.
    fn get_weekday(&self) -> i64 {
        (self.wall_time.div_euclid(DAY) + 4).rem_euclid(7)
    }

    fn get_day_name(&self) -> &'static str {
        DAY_NAMES[self.get_weekday() as usize]
    }

    fn get_month_name(&self) -> &'static str {
        MONTH_NAMES[self.date.month as usize - 1]
    }

    #[inline]
    fn get_number(&self, field: NumberField, width: usize) -> i64 {
        let micros = self.wall_time.rem_euclid(DAY);
        let to_civil = || to_civil_time(self.wall_time);
        let truncate_year = |year: i64| {
            if width < 4 {
                year % 10_i64.pow(width as u32)
            } else {
                year
            }
        };
        match field {
            NumberField::Year => truncate_year(self.date.year.into()),
            NumberField::IsoYear => truncate_year(to_civil().iso_week_date().year().into()),
            NumberField::Century => self.date.year.div_ceil(100).into(),
            NumberField::Quarter => self.date.month.div_ceil(3).into(),
            NumberField::Month => self.date.month.into(),
            NumberField::IsoWeek => to_civil().iso_week_date().week().into(),
            NumberField::WeekOfYear => i64::from(to_civil().day_of_year() + 6) / 7,
            NumberField::WeekOfMonth => self.date.day.div_ceil(7).into(),
            NumberField::JulianDay => self.wall_time.div_euclid(DAY) + EPOCH_JULIAN_DAY,
            NumberField::DayOfYear => to_civil().day_of_year().into(),
            NumberField::Day => self.date.day.into(),
            NumberField::DayOfWeek => self.get_weekday() + 1,
            NumberField::IsoDayOfWeek => (self.get_weekday() + 6) % 7 + 1,
            NumberField::Hour24 => micros / HOUR,
            NumberField::Hour12 => (micros / HOUR + 11) % 12 + 1,
            NumberField::Minute => micros / MINUTE % 60,
            NumberField::Second => micros / SECOND % 60,
            NumberField::SecondOfDay => micros / SECOND,
            NumberField::Fraction => micros % SECOND / 10_i64.pow(6 - width as u32),
            NumberField::OffsetHour => self.offset.abs() / HOUR,
            NumberField::OffsetMinute => self.offset.abs() / MINUTE % 60,
        }
    }
}

/// Appends `value`, with leading zeros up to `width` digits.
#[inline]
fn write_number(output: &mut String, value: i64, width: usize) {
    if width == 2 && (0..100).contains(&value) {
        output.push(char::from(b'0' + value as u8 / 10));
        return output.push(char::from(b'0' + value as u8 % 10));
    }
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(value);
    output.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    output.push_str(digits);
}

/// Appends `offset` as `+02`, or as `+05:30` if it has minutes.
fn write_offset(output: &mut String, offset: i64, is_padded: bool) {
    output.push(if offset < 0 { '-' } else { '+' });
    write_number(output, offset.abs() / HOUR, if is_padded { 2 } else { 0 });
    if offset % HOUR != 0 {
        output.push(':');
        write_number(output, offset.abs() / MINUTE % 60, 2);
    }
}

fn get_ordinal_suffix(value: i64) -> &'static str {
    match (value / 10 % 10, value % 10) {
        (1, _) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
        _ => "th",
    }
}

fn convert_case(text: &mut str, case: LetterCase) {
    match case {
        LetterCase::Upper => text.make_ascii_uppercase(),
        LetterCase::Lower => text.make_ascii_lowercase(),
        LetterCase::Capitalized => {}
    }
}
